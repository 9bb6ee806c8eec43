// Nothing happens that the user did not choose.
import assert from "node:assert/strict";
import { once } from "node:events";
import { actAs, apply, call, capmesh, go, press } from "../drive.js";
import { BOOKING, box, fieldOf, holdBack, loseAnswer, newTenant, region, row, see, signIn, smtp, test, visit, withCounter } from "./support.js";

const settingsOf = async (rpc, scope) =>
  Object.fromEntries((await rpc("config.v1.ConfigService/GetSettings", { capabilityId: "counter", scope })).settings.map((each) => [each.key, each]));

/** The second click comes once the first has had its effect. */
async function slowDoubleClick(page, control, effect) {
  await control.click();
  await effect();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
}

test("a double click approves one call, and the others stay in their places", async (t) => {
  const { page, rpc, run } = await withCounter(t);
  for (const amount of [1, 2]) run("held", { amount });
  await go(page, "Approvals");
  const [first, second] = await page.getByRole("button", { name: "Approve call" }).all();
  const place = await second.boundingBox();
  await slowDoubleClick(page, first, () => see(page, "Succeeded"));
  assert.match(page.url(), /approvals$/);
  assert.deepEqual(await first.boundingBox(), place);
  assert.equal(await page.getByText("Expires").filter({ visible: true }).count(), 1);
  assert.deepEqual((await rpc("ApprovalService/ListApprovals")).approvals.map((each) => each.argumentsJson), ['{"amount":1}']);
});

test("a tool runs once for a double click, and once for a call that is repeated after a lost answer", async (t) => {
  const { page } = await withCounter(t);
  await actAs(page, "user:ann");
  await press(page, "counter_bump");
  const idle = async () => (await see(page, "Run 1 of bump"), page.locator(".editor form[aria-busy]").waitFor({ state: "detached" }));
  await slowDoubleClick(page, page.getByRole("button", { name: "Call", exact: true }), idle);

  await loseAnswer(page, "StreamToolCall");
  await see(await call(page, "counter_bump"), "No answer");
  const repeated = await call(page, "counter_bump");
  await see(repeated, "Run 2 of bump");
  await see(repeated, "did not run again");

  await loseAnswer(page, "StreamToolCall");
  await see(await call(page, "counter_bump"), "No answer");
  await page.reload();
  const lost = page.getByRole("article").last();
  await press(lost, "Ask again");
  await see(lost, "Run 3 of bump");
  await see(await call(page, "counter_bump"), "Run 4 of bump");
});

test("a question is answered once, and a card does not start again after another page or a reload", async (t) => {
  const { page, run } = await withCounter(t);
  await actAs(page, "user:ann");
  const asked = await call(page, "counter_ask");
  await asked.getByLabel("colour").fill("green");
  await press(asked, "Answer");
  await see(page, '"colour": "green"');
  await see(asked, "You answered");
  assert.equal(await asked.getByRole("button").count(), 0);

  const card = (await call(page, "counter_card")).frameLocator("iframe").getByText("A card");
  await see(page, "Run 1 of bump");
  await card.evaluate(() => (window.mark = "the same"));
  await go(page, "Monitor");
  await go(page, "Playground");
  assert.equal(await card.evaluate(() => window.mark), "the same");
  await page.reload();
  await page.getByRole("button", { name: "Show its card" }).waitFor();
  await see(page, "You answered");
  assert.match(run("bump"), /Run 2 of bump/);
});

test("a form takes no input once another tenant is chosen", async (t) => {
  const { rpc, tenant } = await withCounter(t);
  const other = newTenant({}).tenant;
  const { page } = await signIn(t);
  await visit(page, "settings?capability=counter", tenant);
  const calls = await box(page, "Calls").boundingBox();
  const release = await holdBack(page, "ListCapabilities");
  const asked = page.waitForRequest("**/ListCapabilities");
  await page.getByLabel("Tenant", { exact: true }).selectOption(other);
  await asked;
  await page.mouse.click(calls.x + 100, calls.y + 10);
  await page.keyboard.type("7\n");
  release();
  await box(page, "Greeting").waitFor({ state: "detached" });
  assert.equal((await settingsOf(rpc, {})).calls.isSet, false);
});

test("a form takes no input once another scope is chosen, and a deleted role has none", async (t) => {
  const { page, rpc } = await withCounter(t, { roles: { gone: {} } });
  await visit(page, "settings?capability=counter");
  const calls = await box(page, "Calls").boundingBox();
  const release = await holdBack(page, "GetSettings");
  await page.getByLabel("Settings for").selectOption({ label: "gone" });
  await page.mouse.click(calls.x + 100, calls.y + 10);
  await page.keyboard.type("7\n");
  release();
  await box(page, "Greeting").waitFor({ state: "detached" });
  assert.equal((await settingsOf(rpc, {})).calls.isSet, false);

  await rpc("AccessService/DeleteRole", { role: "gone" });
  await box(page, "Calls").fill("7");
  await press(page, "Save");
  await see(page, "has been deleted, so nothing was saved");
  page.once("dialog", (asked) => asked.accept());
  await page.reload();
  await see(page, "There is no such role");
  assert.equal(await page.getByRole("button", { name: "Save" }).count(), 0);
  assert.equal((await settingsOf(rpc, { role: "gone" })).calls.isSet, false);
});

test("a new subject or role replaces none, and an edit undoes nobody's change", async (t) => {
  const { page, rpc, tenant } = await withCounter(t, { roles: { extra: {} } });
  const dialog = page.getByRole("dialog");
  const ann = async () => (await rpc("AccessService/ListSubjects")).subjects.map(({ roles, deny }) => [roles, deny])[0];
  await go(page, "Access", "Subjects");
  await press(page, "New subject");
  await box(dialog, "Subject").fill("user:ann");
  await press(dialog, "Save");
  await see(dialog, "registered already");
  await press(dialog, "Cancel");

  apply({ tenant, subjects: { "user:ann": { deny: ["counter/ask"] } } });
  await press(page, "Edit user:ann");
  assert.equal(await box(dialog, "Denied").inputValue(), "counter/ask");
  apply({ tenant, subjects: { "user:ann": { roles: ["clerk", "extra"] } } });
  await box(dialog, "Denied").fill("");
  await press(dialog, "Save");
  await see(dialog, "has been changed since you read it");
  await press(dialog, "Cancel");
  assert.deepEqual(await ann(), [["clerk", "extra"], ["counter/ask"]]);

  await go(page, "Access", "Roles");
  await press(page, "New role");
  apply({ tenant, roles: { late: { capabilities: ["counter"] } } });
  await box(dialog, "Name").fill("late");
  await press(dialog, "Save");
  await see(dialog, "a role of this name already");
  const asksAfterCancel = (cancel) => (cancel.click(), !dispatchEvent(new Event("beforeunload", { cancelable: true })));
  assert.equal(await dialog.getByRole("button", { name: "Cancel" }).evaluate(asksAfterCancel), false);

  await visit(page, "settings?capability=counter");
  await box(page, "Greeting").fill("Mine");
  apply({ tenant, capabilities: { counter: { config: { greeting: "Theirs" } } } });
  await press(page, "Save");
  await see(fieldOf(page, "Greeting"), "Someone has changed this");
  assert.equal((await settingsOf(rpc, {})).greeting.valueJson, '"Theirs"');
});

test("Cancel during a connector's test saves nothing, and a dialog that is saving cannot be cancelled", async (t) => {
  const { page, rpc } = await withCounter(t);
  let greet;
  const { server, settings } = await smtp(t, new Promise((resolve) => (greet = resolve)));
  const dialog = page.getByRole("dialog");
  await go(page, "Settings", "Connectors");
  await press(page, "Connect mail");
  for (const [name, value] of [["Host", settings.host], ["From", settings.from], ["Port", settings.port]]) await box(dialog, name).fill(String(value));
  await dialog.getByLabel("TLS", { exact: true }).selectOption("none");
  const sent = [];
  page.on("request", (request) => request.url().endsWith("SetConnectors") && sent.push(request.postDataJSON().validateOnly));
  const [[socket]] = await Promise.all([once(server, "connection"), press(dialog, "Test and save")]);
  // Cancel itself may close it.
  const ended = once(socket, "close").catch(() => {});
  await press(dialog, "Cancel");
  greet();
  await ended;
  await go(page, "Access", "Roles");
  assert.deepEqual([sent, (await rpc("providers.v1.ConnectorService/ListConnectors")).connectors], [[true], []]);

  await press(page, "New role");
  await box(dialog, "Name").fill("slow");
  const release = await holdBack(page, "Apply");
  await press(dialog, "Save");
  assert.equal(await dialog.getByRole("button", { name: "Cancel" }).isDisabled(), true);
  for (const key of ["Escape", "Escape"]) await page.keyboard.press(key);
  assert.equal(await dialog.isVisible(), true);
  release();
  await see(page, "The role slow is saved");
});

test("deleting a secret or a subject says what it does, and asks first", async (t) => {
  const file = { capabilities: { counter: { config: { pem: "kept" } } }, subjects: { "user:ann": { role: "clerk", deny: ["counter/ask"] } } };
  const { page, rpc, tenant } = await withCounter(t, file);
  const dialog = page.getByRole("dialog");
  await go(page, "Settings");
  await press(region(page, "Counter"), "Delete Private key");
  await press(dialog, "Cancel");
  assert.equal((await settingsOf(rpc, {})).pem.isSet, true);
  await press(region(page, "Counter"), "Delete Private key");
  await press(dialog, "Delete");
  await see(page, "Saved 1 setting");
  assert.equal((await settingsOf(rpc, {})).pem.isSet, false);

  capmesh(["keys", "create", "--tenant", tenant, "--subject", "user:ann"]);
  await go(page, "Access", "Subjects");
  await press(page, "Delete user:ann");
  await see(dialog, "Its denials are lifted");
  await see(dialog, "Revoke its 1 key");
  await press(dialog, "Delete");
  await row(page, "user:ann").waitFor({ state: "detached" });
  assert.ok((await rpc("AccessService/ListKeys")).keys.find(({ subject }) => subject).revokedAt);
});

test("a dialog that was slow to load does not open over another tenant", async (t) => {
  const [one, other] = [1, 2].map(() => newTenant({ roles: { clerk: {} }, subjects: { "user:ann": { role: "clerk" } }, rules: [{ name: "mask", tool: "*", redact: ["email"] }] }).tenant);
  const { page } = await signIn(t);
  const openers = [
    ["access/roles", "Edit clerk", "ListCapabilities"],
    ["access/subjects", "Edit user:ann", "ListRoles"],
    ["access/subjects", "Delete user:ann", "ListKeys"],
    ["settings/connectors", "Connect mail", "ListConnectors"],
    ["rules", "Edit mask", "ListCapabilities"],
    ["access", /^calendar_book for the role clerk/, "Explain"],
  ];
  for (const [path, name, method] of openers) {
    await visit(page, path, one);
    const release = await holdBack(page, method);
    const opener = await page.getByRole("button", { name }).elementHandle();
    await opener.click();
    await visit(page, "webhooks", other);
    release();
    await page.waitForFunction((it) => !it.ariaBusy, opener);
    assert.equal(await page.getByRole("dialog").count(), 0, String(name));
  }
});

test("a playground that was slow to load does not take the place of another tenant's", async (t) => {
  const [one, other] = [1, 2].map(() => newTenant(BOOKING).tenant);
  const { page } = await signIn(t);
  for (const [tenant, who] of [[one, "An anonymous visitor"], [other, "code:spring"]]) {
    await visit(page, "webhooks", tenant);
    await actAs(page, who);
  }
  const release = await holdBack(page, "ListCapabilities");
  const [slow] = await Promise.all([page.waitForRequest("**/ListCapabilities"), page.getByLabel("Tenant", { exact: true }).selectOption(one)]);
  await visit(page, "playground", other);
  release();
  await (await slow.response()).finished();
  await page.waitForTimeout(300);
  assert.equal(await page.getByRole("button", { name: "calendar_book", exact: true }).count(), 1);
});
