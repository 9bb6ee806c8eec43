import assert from "node:assert/strict";
import { test } from "node:test";
import { SessionExpired, Toolkit } from "capmesh";
import { AnthropicToolkit } from "capmesh/anthropic";
import { AuditService } from "capmesh/stubs/registry/v1/audit_pb";
import { connectAccount, newTenant, orders, until } from "./support/mesh.mjs";

const tea = { item: "tea" };
const names = (toolkit) => toolkit.listing().map(({ name }) => name);

async function open(options, capabilities) {
  const tenant = await newTenant({}, capabilities);
  const toolkit = await Toolkit.open(tenant.client, { ...tenant.ann, ...options });
  let calls = 0;
  const told = async (name, args = {}, signal) => {
    const { parts, isError } = await toolkit.run({ id: `call_${calls++}`, name, arguments: args }, signal);
    return `${isError ? "error" : "fine"}: ${parts.map(({ text }) => text).join("\n")}`;
  };
  return { ...tenant, toolkit, told };
}

test("a call's id runs once in its step, and again in another step, turn or conversation", async () => {
  const { toolkit, client, ann } = await open();
  const call = { id: "call_0", name: "shop_order", arguments: tea, step: "a" };
  const ordersAfter = async (each, changes) => (await each.run({ ...call, ...changes }), orders(each.session));
  await toolkit.newTurn("turn-1");
  assert.deepEqual([await ordersAfter(toolkit), await ordersAfter(toolkit)], [1, 1]);
  const restarted = new Toolkit(await client.resumeSession(toolkit.session.id));
  await restarted.newTurn("turn-1");
  assert.equal(await ordersAfter(restarted), 1);

  assert.equal(await ordersAfter(toolkit, { step: "b" }), 2);
  assert.equal(await ordersAfter(toolkit, { arguments: { item: "rum" } }), 3);
  await toolkit.newTurn();
  assert.equal(await ordersAfter(toolkit), 4);
  const other = await Toolkit.open(client, ann);
  await other.newTurn("turn-1");
  assert.equal(await ordersAfter(other), 5);
  assert.deepEqual([await ordersAfter(other, { id: "" }), await ordersAfter(other, { id: "" })], [6, 7]);
});

test("a model hears of what it can act on, and the application of the rest", async () => {
  const { toolkit, told } = await open();
  assert.equal(await told("shop_fail"), "error: out of stock");
  assert.match(await told("shop_order", "{not json"), /^error: The tool did not run. INVALID_INPUT/);
  assert.match(await told("shop_made_up"), /^error: .*UNKNOWN_TOOL/);
  assert.match(await told("shop_ask"), /^error: /);
  assert.match(await told("shop_echo", { text: "", times: 1 }), /^fine: .*no output/);
  assert.match(await told("shop_crash"), /^error: .*may have had its effect/);
  await toolkit.session.close();
  await assert.rejects(told("shop_count"), SessionExpired);
});

test("a spent tool stays listed", async () => {
  const { toolkit, told } = await open();
  assert.equal(await told("shop_coupon"), "fine: 10% off");
  await toolkit.newTurn();
  assert.ok(names(toolkit).includes("shop_coupon"));
  assert.match(await told("shop_coupon"), /^error: .*QUOTA_EXHAUSTED/);
});

test("a model neither sees nor calls a card's tool", async () => {
  const { toolkit, told } = await open();
  assert.equal((await toolkit.session.call("shop_card")).text, "for a card");
  assert.ok(!names(toolkit).includes("shop_card"));
  for (const name of ["shop_card", "card"]) assert.match(await told(name), /^error: The tool did not run/);
  const searching = await open({ search: true });
  assert.match(await searching.told("capmesh_call_tool", { name: "shop_coupon", arguments: {} }), /10% off/);
  assert.match(await searching.told("capmesh_call_tool", { name: "shop_card", arguments: {} }), /^error: /);
  assert.match(await searching.told("shop_card"), /^error: /);
});

test("a model is told of a pending approval, or the application has it wait", async () => {
  assert.match(await (await open()).told("shop_refund", tea), /^fine: .*must approve/);
  assert.equal(await (await open({ onApproval: () => "Ask Bob." })).told("shop_refund", tea), "fine: Ask Bob.");

  let pending;
  const onApproval = (session, { callId }, signal) => session.wait((pending = callId), { signal });
  const { told, admin } = await open({ onApproval });
  const reply = told("shop_refund", tea);
  await admin.approvals.approve(await until("the hook is called", () => pending));
  assert.equal(await reply, 'fine: {"item":"tea","orders":1}');
});

test("a model gets the link for an account, and the tools once it is connected", async () => {
  const links = [];
  const { toolkit, told, client, ann } = await open({ onConnect: (_, ...link) => void links.push(link) }, ["crm"]);
  assert.deepEqual(names(toolkit), ["capmesh_connect"]);
  const offer = await told("capmesh_connect", { capability: "crm" });
  assert.ok(offer.startsWith("fine: ") && offer.endsWith(links[0][1]) && links[0][0] === "crm", offer);
  assert.match(await told("capmesh_connect", "[oops"), /^error: .*\["crm"\]/);

  await connectAccount(client, { subject: ann.subject });
  await toolkit.newTurn();
  assert.deepEqual([names(toolkit), await told("crm_token")], [["crm_token"], "fine: the-token"]);
  await client.connections.delete("crm", { subject: ann.subject });
  assert.match(await told("crm_token"), /^error: .*this link: http/);
  const reworded = await open({ onConnect: () => "See settings." }, ["crm"]);
  assert.equal(await reworded.told("crm_token"), "error: See settings.");
});

test("a long tool runs in the background, and a signal cancels it", async () => {
  const [seen, results] = [[], []];
  const hooks = { onProgress: (_, call) => seen.push(call.name), onResult: (result) => void results.push(result.ok) };
  const { toolkit, told, admin, tenant } = await open(hooks);
  const stop = new AbortController();
  const stopped = told("shop_report", tea, stop.signal);
  await until("progress is reported", () => seen.length);
  stop.abort();
  await assert.rejects(stopped, { name: "AbortError" });
  await until("the first call is audited as cancelled", async () => {
    const { entries } = await admin.stub(AuditService).listAuditEntries({ tenant });
    return entries.some(({ result }) => result === "CANCELLED");
  });
  await toolkit.session.call("shop_release");
  assert.match(await told("shop_report", tea), /^fine: .*"orders":2/);
  assert.deepEqual([seen[0], results], ["shop_report", [true]]);
});

test("a model hears of the files that a tool wrote", async () => {
  const { toolkit, told } = await open({}, ["papers"]);
  const { path } = await toolkit.session.files.put("quiet.txt", "hello");
  assert.match(await told("papers_shout", { path }), /\/files\/loud.txt/);
});

test("for Anthropic, only the named tools are strict, and only in its dialect", async () => {
  const { client, ann } = await newTenant();
  const strictIn = (toolkit) => toolkit.tools().filter(({ strict }) => strict).map(({ name }) => name);
  const strictTools = ["shop_order"];
  assert.deepEqual(strictIn(await AnthropicToolkit.open(client, ann)), []);
  assert.deepEqual(strictIn(await AnthropicToolkit.open(client, { ...ann, strictTools })), strictTools);
  assert.deepEqual(strictIn(await AnthropicToolkit.open(client, { ...ann, strictTools, dialect: "openai" })), []);
});
