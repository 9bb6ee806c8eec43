import assert from "node:assert/strict";
import { test } from "node:test";
import { SessionExpired, UnknownTool } from "capmesh";
import { all, connectAccount, newTenant, stateFile } from "./support/mesh.mjs";

const names = (tools) => tools.map(({ name }) => name);

test("a session is opened with who it is for, and is resumed with its options", async () => {
  const { open, client } = await newTenant({}, ["shop", "papers"]);
  const session = await open({
    conversationId: "chat-1",
    caller: { kind: "user", userId: "ann" },
    visitor: { name: "Ann" },
    ttlMs: 600_000,
    capabilities: ["shop"],
    dialect: "openai",
    omitHiddenTools: true,
  });
  assert.ok(session.expiresAt > new Date() && session.expiresAt - new Date() <= 600_000);
  assert.match(session.prompt, /euros/);
  assert.deepEqual([...new Set(session.tools.map(({ capabilityId }) => capabilityId))], ["shop"]);
  assert.deepEqual(session.hiddenTools, []);
  const { conversation_id, caller, visitor_name } = (await session.call("shop_who")).data.session;
  assert.deepEqual([conversation_id, caller.user_id, visitor_name], ["chat-1", "ann", "Ann"]);

  const resumed = await client.resumeSession(session.id);
  assert.deepEqual([resumed.dialect, resumed.conversationId, resumed.tools], ["openai", "chat-1", session.tools]);
  await resumed.close();
  await assert.rejects(session.call("shop_who"), SessionExpired);
  await open();
  assert.equal(await client.closeSessions({ subject: "user:ann" }), 1);
});

test("an option that would be ignored is refused", async () => {
  const { open } = await newTenant();
  await assert.rejects(open({ capabilites: ["shop"] }), /no option `capabilites`/);
  await assert.rejects(open({ dialect: "llama" }), /llama/);
  await assert.rejects(open({ secrets: { shop: { token: "t" } } }), { name: "InvalidInput", message: /token/ });
});

test("refresh lists again only after a change", async () => {
  const { open, admin, tenant } = await newTenant();
  const session = await open();
  const before = session.tools;
  assert.equal(await session.refresh(), false);
  assert.equal(session.tools, before);
  await admin.apply({ tenant, capabilities: { shop: { enabled: false } } });
  assert.equal(await session.refresh(), true);
  assert.deepEqual(session.tools, []);
  assert.equal(await session.refresh({ force: true }), false);
});

test("search finds a tool that is not listed", async () => {
  const session = await (await newTenant()).open({ search: true, pinnedTools: ["shop_order"] });
  assert.deepEqual(names(session.tools).sort(), ["capmesh_call_tool", "capmesh_search_tools", "shop_order"]);
  const found = await session.search("money back", { limit: 1 });
  assert.deepEqual([names(found), found[0].inputSchema.required], [["shop_refund"], ["item"]]);
});

test("a large result is stored, and can be read as a whole", async () => {
  const session = await (await newTenant()).open({ maxResultBytes: 2000 });
  const start = await session.call("shop_echo", { text: "é", times: 1_500_000 });
  assert.ok(start.resultJson.length < 4000);
  assert.ok((await session.storedResult(start.storedResultId)).content[0].text === "é".repeat(1_500_000));
});

test("judge counts only the calls of this turn", async () => {
  const session = await (await newTenant()).open();
  await session.call("shop_order", { item: "tea" });
  assert.deepEqual(await session.judge("I have ordered tea."), { ok: true, violations: [], correction: "" });
  session.newTurn();
  const { ok, violations, correction } = await session.judge("I have ordered tea.");
  assert.deepEqual([ok, violations[0].phrase, correction], [false, "i have ordered", violations[0].correction]);
  await assert.rejects(session.call("shop_nothing"), UnknownTool);
});

test("an account is connected, used and removed", async () => {
  const { open, client } = await newTenant({}, ["crm"]);
  const [session, ann] = [await open(), { subject: "user:ann" }];
  await assert.rejects(session.call("crm_token"), { name: "AuthRequired", capabilityId: "crm" });
  assert.ok((await session.connectLink("crm")).includes(encodeURIComponent(stateFile("url"))));
  assert.equal((await connectAccount(client, ann)).usable, true);
  assert.equal((await session.call("crm_token")).text, "the-token");
  assert.deepEqual((await all(client.connections.list())).map(({ subject }) => subject), ["user:ann"]);
  assert.equal(await client.connections.delete("crm", ann), false);
  assert.deepEqual(await all(client.connections.list()), []);
});
