// What is typed arrives as it was typed, and is not dropped without a question.
import assert from "node:assert/strict";
import { actAs, apply, call, counterAs, go, install, press, send } from "../drive.js";
import { box, fieldOf, region, see, test, visit, withCounter } from "./support.js";

const valuesOf = async (rpc, scope) =>
  Object.fromEntries((await rpc("config.v1.ConfigService/GetSettings", { capabilityId: "counter", scope })).settings.map((each) => [each.key, [each.valueJson, each.source]]));

/** What the tool `order` has got. */
async function ordered(page) {
  const shown = (await send(page)).locator("pre").first();
  return (await shown.textContent()).replace(/\n */g, "").replaceAll('": ', '":');
}

test("settings keep spaces and line breaks, offer their choices, and take no half-erased time for a reset", async (t) => {
  const { page, rpc, tenant } = await withCounter(t, { capabilities: { counter: { config: { opens: "10:30", phrases: [" a ", "", "b\r\nc"] } } } });
  await visit(page, "settings?capability=counter");
  await box(page, "Greeting").focus();
  await page.keyboard.insertText("Hello,\n  you");
  await press(page, "Add an item");
  await page.keyboard.type(" d ");
  await page.getByRole("combobox", { name: "Tone" }).selectOption({ label: "lively" });
  await box(page, "Opens at").press("Backspace");
  await press(page, "Save");
  await see(fieldOf(page, "Opens at"), "Fill this in");
  await box(page, "Opens at").fill("11:00");
  await press(page, "Save");
  await see(page, "Saved 4 settings");
  const { greeting, phrases, opens, tone } = await valuesOf(rpc, {});
  assert.deepEqual([greeting, phrases, opens, tone].map(([json]) => JSON.parse(json)), ["Hello,\n  you", [" a ", "", "b\r\nc", " d "], "11:00", "lively"]);

  const secret = { acl: "always", config: [{ key: "token", label: "Token", type: "secret" }] };
  install(tenant, "counter", counterAs("keyed", { secrets: { TOKEN: "{token}" } }, secret));
  await visit(page, "settings?capability=keyed");
  await box(page, "Token").focus();
  await page.keyboard.insertText("good\nMIIB\n-----END KEY-----");
  await press(page, "Save");
  await see(page, "Saved 1 setting");
  await actAs(page, "user:ann");
  await press(page, "keyed_order");
  await page.getByLabel("size").selectOption("small");
  assert.match(await ordered(page), /"token":\["MIIB","-----END KEY-----"\]/);
});

test("a role can be given the value that it inherits, and a subject's roles keep their order", async (t) => {
  const { page, rpc } = await withCounter(t, { roles: { aide: {}, zealot: {} }, capabilities: { counter: { config: { calls: 5 } } } });
  await visit(page, "settings?role=clerk&capability=counter");
  await press(page, "Set Calls here");
  await see(page, "Saved 1 setting");
  assert.deepEqual((await valuesOf(rpc, { role: "clerk" })).calls, ["5", "SOURCE_ROLE"]);

  await go(page, "Access", "Subjects");
  await press(page, "Edit user:ann");
  for (const role of ["zealot", "aide"]) {
    await press(page, "Add a role");
    await page.getByLabel("One role").last().selectOption(role);
  }
  await page.getByRole("button", { name: "Move this role down" }).first().click();
  await press(page, "Save");
  await see(page, "user:ann is saved");
  assert.deepEqual((await rpc("AccessService/ListSubjects")).subjects[0].roles, ["zealot", "clerk", "aide"]);
});

test("arguments go between the form and JSON unchanged, and can be empty or null", async (t) => {
  const { page } = await withCounter(t);
  await actAs(page, "user:ann");
  await press(page, "counter_order");
  await press(page, "Edit as JSON");
  const given = '{"size":"large","address":{"street":" a\\nb ","zip":9007199254740993},"note":"","tags":[],"unknown":[1.5]}';
  await box(page, "Arguments").fill(given);
  await press(page, "Back to the form");
  assert.equal(await box(page, "zip").inputValue(), "9007199254740993");
  assert.ok((await ordered(page)).startsWith(`{"got":${given}`));

  await page.locator('.field[data-at="/note"]').getByLabel("While it is empty").selectOption("Send null");
  await page.getByLabel("Include it").uncheck();
  await press(page.locator('.field[data-at="/tags"]'), "Add an item");
  await page.keyboard.type(" x ");
  await page.locator(".editor form[aria-busy]").waitFor({ state: "detached" });
  assert.ok((await ordered(page)).startsWith('{"got":{"size":"large","note":null,"tags":[" x "],"unknown":[1.5]}'));

  await call(page, "counter_bump");
  await press(page, "counter_order");
  assert.equal(await box(page, "One item").inputValue(), " x ");
});

test("unsaved edits and notes are dropped only after a question", async (t) => {
  const { page, run, tenant } = await withCounter(t);
  apply({ tenant, owner: { full_name: "Front desk" } });
  const asked = [];
  let isDropped = false;
  page.on("dialog", (question) => (asked.push(question.type()), isDropped ? question.accept() : question.dismiss()));
  const leave = () => page.getByRole("link", { name: "Monitor" }).click();
  await go(page, "Settings");
  await box(region(page, "Counter"), "Greeting").fill("Unsaved");
  await leave();
  await page.getByLabel("Settings for").selectOption({ label: "clerk" });
  await Promise.all([page.waitForEvent("dialog"), page.evaluate(() => history.back())]);
  await page.waitForURL("**/settings");
  assert.deepEqual([await box(page, "Greeting").inputValue(), await page.getByLabel("Settings for").inputValue()], ["Unsaved", `#/${tenant}/settings`]);
  isDropped = true;
  run("held");
  await go(page, "Approvals");

  isDropped = false;
  await page.getByLabel("Note").fill("Why");
  await press(page, "Refresh");
  await leave();
  assert.equal(await page.getByLabel("Note").inputValue(), "Why");
  await page.getByLabel("Note").fill("");
  await go(page, "Access", "Roles");
  await press(page, "New role");
  await box(page, "Name").fill("half");
  await page.keyboard.press("Escape");
  assert.equal(await box(page, "Name").inputValue(), "half");
  assert.deepEqual(asked, Array(7).fill("confirm"));
});
