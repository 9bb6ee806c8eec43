// What the pages say is true.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { actAs, api, apply, book, call, capmesh, counterAs, go, install, press, slots } from "../drive.js";
import { BOOKING, box, fieldOf, newTenant, region, row, see, signIn, smtp, test, visit, withCounter } from "./support.js";

test("a tool comes back by itself when its quota's window ends", async (t) => {
  const { page } = await withCounter(t);
  await actAs(page, "user:ann");
  while (new Date().getSeconds() > 45) await sleep(500);
  await call(page, "counter_timed");
  await page.getByRole("button", { name: "Why counter_timed is hidden: Quota spent" }).waitFor();
  await page.getByRole("button", { name: "counter_timed", exact: true }).waitFor({ timeout: 120_000 });
});

test("a server is called ready only once it has started, and what it lacks has a badge", async (t) => {
  const { server, settings } = await smtp(t);
  const { tenant, key } = newTenant({});
  install(tenant, "counter", counterAs("keyed", { secrets: { TOKEN: "{token}" }, env: { FILLERS: "1" } }, { config: [{ key: "token", label: "Token", type: "secret" }] }));
  const { page, rpc } = await signIn(t, key);
  await see(row(page, "keyed"), "Needs 1 secret");
  await see(row(page, "keyed"), "Not started yet");
  for (const [token, health] of [["bad", "Unavailable"], ["good", "Ready"]]) {
    apply({ tenant, capabilities: { keyed: { config: { token } } } });
    await page.reload();
    await see(row(page, "keyed"), health);
  }

  await rpc("providers.v1.ConnectorService/SetConnectors", { connectorsJson: JSON.stringify({ mail: settings }) });
  server.close();
  await go(page, "Settings", "Connectors");
  await press(page, "Edit mail");
  await press(page, "Test and save");
  await see(page.getByRole("dialog"), "The test failed");
  await press(page, "Cancel");
  await go(page, "Capabilities");
  await see(row(page, "mail.send"), "Mail is failing");
});

test("the admin reads why the operator's server is broken, and a refused twin leads to its own cause", async (t) => {
  const { tenant } = newTenant({});
  const { page } = await signIn(t);
  await page.getByLabel("Tenant", { exact: true }).selectOption(tenant);
  await visit(page, "capabilities/broken");
  await see(region(page, "Recent log"), "No module named 'lost_module'");
  assert.match(await page.getByRole("alert").innerText(), /Traceback.*\n.*File.*\n(.*\n)*ModuleNotFoundError/);
  await go(page, "Capabilities");
  await press(row(page, "Refused"), "calendar.book");
  await see(page.getByRole("dialog"), "which a built-in has already");
});

test("a quota is shown with its real limit and its real holder, and is changed where it is set", async (t) => {
  const roles = { clerk: { capabilities: ["counter"], config: { counter: { calls: 1 } } } };
  const { page, run, tenant } = await withCounter(t, { roles, subjects: { "user:bob": { role: "clerk" } } });
  const dialog = page.getByRole("dialog");
  run("bump");
  await go(page, "Access");
  await press(page, "counter_bump for the role clerk: Exposed");
  await see(dialog, "1 for each subject");
  await see(dialog.locator(".meter", { hasText: "for the whole tenant" }), "1 of 900 used");
  await page.keyboard.press("Escape");

  await go(page, "Access", "Subjects");
  await see(row(page, "user:bob"), "0 of 1 used");
  assert.doesNotMatch(await row(page, "user:bob").textContent(), /900/);
  await see(region(page, "all subjects share"), "1 of 900 used");

  capmesh(["call", "counter_bump", "--tenant", tenant, "--subject", "user:guest", "--role", "clerk"]);
  await visit(page, "access?subject=user:guest");
  await see(page, "those of its latest session: clerk");
  await press(page, "counter_bump for user:guest: Quota spent");
  await dialog.getByRole("link", { name: "Change the limit" }).click();
  await see(fieldOf(page, "Calls"), "Set here");
  assert.deepEqual([await page.getByLabel("Settings for").locator(":checked").textContent(), await box(page, "Calls").inputValue()], ["clerk", "1"]);

  apply({ tenant, capabilities: { counter: { enabled: false } } });
  await go(page, "Access", "Subjects");
  await see(page, "Switched off, so their quotas are not shown");
  assert.doesNotMatch(await page.getByRole("table").textContent(), /no limit/i);
});

test("an unregistered subject's settings are those that its role gives it", async (t) => {
  const { tenant, key } = newTenant({ roles: { guest: { capabilities: [] } } });
  const setting = [{ key: "calls", label: "Calls", type: "int", default: 50 }];
  install(tenant, "counter", counterAs("counter", {}, { acl: "always", role_config: setting, code_config: setting }));
  apply({ tenant, roles: { guest: { config: { counter: { calls: 2 } } } } });
  capmesh(["call", "counter_bump", "--tenant", tenant, "--subject", "user:guest", "--role", "guest"]);
  const { page } = await signIn(t, key);
  await visit(page, "settings?subject=user:guest&capability=counter");
  await see(page, "From the role guest");
  assert.equal(await box(page, "Calls").inputValue(), "2");
});

test("Monitor counts an approved call once, says what it leaves out, and goes on under the focus", async (t) => {
  const { page, link, rpc, tenant, run } = await withCounter(t);
  install(tenant, "counter", counterAs("many", { env: { FILLERS: "21" } }, { acl: "always" }));
  const backend = (method, request) => api(link, key, `SessionService/${method}`, request);
  const key = capmesh(["keys", "create", "--tenant", tenant, "--backend"]);
  const { sessionId } = await backend("OpenSession", { subject: "user:ann" });
  const held = () => backend("CallTool", { sessionId, tool: "counter_held", idempotencyKey: "once" });
  const { callId } = await held();
  await held();
  await rpc("ApprovalService/ApproveCall", { callId });
  await Promise.all([held(), backend("GetCall", { callId, sessionId, turnId: "1" })]);
  for (let at = 0; at < 21; at++) await backend("CallTool", { sessionId, tool: `many_filler_${String(at).padStart(3, "0")}` });
  await visit(page, "monitor?range=15m");
  await see(page.getByRole("group", { name: "Calls" }), /^22$/);
  await see(page, "The 20 busiest of 22");
  await region(page, "Busiest tools").getByRole("link", { name: "held" }).focus();
  run("bump");
  await see(page.getByRole("group", { name: "Calls" }), /^23$/);
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "held");
});

test("an emptied later page of approvals does not say that nothing waits", async (t) => {
  const { page, link, rpc, tenant } = await withCounter(t);
  const key = capmesh(["keys", "create", "--tenant", tenant, "--backend"]);
  const { sessionId } = await api(link, key, "SessionService/OpenSession", { subject: "user:ann" });
  const ids = [];
  while (ids.length < 21) ids.push((await api(link, key, "SessionService/CallTool", { sessionId, tool: "counter_held" })).callId);
  await go(page, "Approvals");
  await rpc("ApprovalService/DenyCall", { callId: ids[0] });
  await page.getByRole("link", { name: "Older calls" }).click();
  await see(page, "No older calls");
  await page.getByRole("link", { name: "Newest calls" }).click();
  await page.getByRole("button", { name: `Approve call ${ids[20]}` }).waitFor();
});

test("a cancelled booking's card no longer shows, and a link's token ends with Sign out", async (t) => {
  const { page, link, rpc } = await signIn(t, newTenant(BOOKING).key);
  await actAs(page, "code:spring");
  await book(page, await slots(page), "09:00", "Tour");
  assert.equal(await page.locator(".tools .meter").count(), 1);
  const booking = page.getByRole("article", { name: "calendar_book" });
  await booking.frameLocator("iframe").getByRole("button", { name: "Cancel the meeting" }).click();
  await region(page, "calendar_cancel").waitFor();
  await press(page, "Call");
  await see(booking, "as it was before calendar_cancel ran");
  assert.equal(await booking.locator("iframe").isVisible(), false);

  const token = await page.evaluate(() => sessionStorage.getItem("capmesh.key"));
  assert.ok((await api(link, token, "AccessService/GetOwnKey", {})).key);
  await press(page, "Sign out");
  await see(page, "Sign in to capmesh");
  assert.equal((await api(link, token, "AccessService/GetOwnKey", {})).code, "unauthenticated");
  assert.ok((await rpc("AccessService/ListKeys")).keys.find(({ label }) => label === "Console playground").revokedAt);
});
