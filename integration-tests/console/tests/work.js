// What an owner has to do can be done, also in a large tenant.
import assert from "node:assert/strict";
import { actAs, apply, call, enlarge, go, press, send } from "../drive.js";
import { box, region, row, see, test, visit, withCounter } from "./support.js";

test("a large grid keeps its headers and can be filtered, and a subject can be searched for", async (t) => {
  const { page, tenant } = await withCounter(t);
  enlarge(tenant);
  await go(page, "Access");
  await page.getByRole("button", { name: "warehouse_filler_199 for the role team-029" }).scrollIntoViewIfNeeded();
  const isOnTop = (header) => header.evaluate((it) => {
    const { x, y, width, height } = it.getBoundingClientRect();
    return document.elementFromPoint(x + width / 2, y + height / 2) === it;
  });
  assert.deepEqual(await Promise.all(["team-029", "warehouse_filler_199"].map((text) => isOnTop(page.locator(`th:text-is("${text}")`)))), [true, true]);
  await page.getByLabel("Filter roles").fill("team-02");
  await page.getByLabel("Filter tools").fill("filler_19");
  await see(page, "Showing 10 tools and 10 roles");
  await page.reload();
  await see(page, "Showing 10 tools and 10 roles");

  await go(page, "Access", "Subjects");
  await page.getByLabel("Search subjects").fill("BER-29");
  await row(page, "user:member-299").waitFor();
  assert.equal(await page.locator("tbody tr").count(), 10);
});

test("access is mended from the grid, by the remedies that help and no others", async (t) => {
  const { page } = await withCounter(t, { roles: { aide: {} }, subjects: { "user:ann": { role: "clerk", deny: ["counter/ask"] } } });
  const remedies = page.getByRole("dialog").locator(".remedies").locator("button, a");
  const mend = async (cell, remedy, after) => {
    await press(page, cell);
    await page.getByRole("dialog").waitFor();
    assert.deepEqual(await remedies.allTextContents(), remedy ? [remedy] : []);
    await (remedy ? remedies.click() : page.keyboard.press("Escape"));
    await page.getByRole("button", { name: cell.replace(/: [^:]*$/, `: ${after}`) }).waitFor();
  };
  await visit(page, "access?subject=user:ann");
  await mend("counter_bump for the role aide: No access", "Grant it to the role aide", "Exposed");
  await mend("counter_bump for the role aide: Exposed", "Take it from the role aide", "No access");
  await mend("counter_guarded for the role clerk: No access", "Give clerk the permission data:write", "Exposed");
  await mend("counter_ask for user:ann: No access", "Lift the denial of counter/ask", "Exposed");
  await mend("counter_bump for an anonymous visitor: No access", undefined, "No access");
  await mend("counter_bump for the owner: No access", undefined, "No access");
});

test("a call is found by its tool, time or id and shown in full, and a change names its object", async (t) => {
  const { page, run } = await withCounter(t, { record: { arguments: true, results: true } });
  run("bump", { amount: 41 });
  run("media");
  await go(page, "Monitor", "Audit log");
  await see(row(page, "tenant.apply").first(), /add (record|role clerk)/);
  const filter = async (values, rows) => {
    for (const [name, value] of Object.entries(values)) await box(page, name).fill(value);
    await press(page, "Filter");
    await page.waitForFunction((rows) => document.querySelectorAll("main:not([aria-busy]) tbody tr").length === rows && !document.querySelector("[aria-busy]"), rows);
  };
  await filter({ Tool: "counter_bump", From: "2020-01-01T00:00" }, 1);
  await filter({ Before: "2021-01-01T00:00" }, 0);
  await filter({ Before: "" }, 1);
  await page.getByRole("link", { name: "Details" }).click();
  await see(region(page, "Arguments"), '"amount": 41');
  await see(region(page, "Result"), "Run 1 of bump");
  await see(region(page, "Who made it"), "user:ann");
  const id = page.url().split("/").at(-1);
  await go(page, "Monitor", "Audit log");
  await filter({ Id: id }, 1);
});

test("the playground outlasts a reload and a failed request, and its waiting calls can still be approved", async (t) => {
  const { page } = await withCounter(t);
  await actAs(page, "user:ann");
  await see(await call(page, "counter_held", { amount: 1 }), "Pending");
  await page.getByLabel("fail").selectOption("true");
  await see(await call(page, "counter_held", { amount: 2 }), "Pending");
  await page.reload();
  await see(page, "Acting as user:ann");
  await go(page, "Approvals");
  await region(page, "held").filter({ hasText: '"amount": 1' }).getByRole("button", { name: "Approve" }).click();
  await see(page, "Succeeded");
  await page.route("**/GetSession", (route) => route.abort(), { times: 1 });
  await go(page, "Playground");
  await see(page, "may be out of date");
  await see(page, "Run 1 of held");

  await press(page, "End session");
  await see(page, "Start a session");
  await go(page, "Approvals");
  await page.getByRole("button", { name: "Approve call" }).click();
  await see(page, "The till is empty");
  await go(page, "Approvals", "History");
  for (const text of ["The till is empty", "By Front desk, just now"]) await see(row(page, "Failed"), text);
  await row(page, "Failed").getByRole("link", { name: "Details" }).click();
  await see(region(page, "Who made it"), "By Front desk");
  await see(region(page, "Result"), "The till is empty");
});

test("the key that made a call is not offered its approval", async (t) => {
  const { page, rpc, tenant } = await withCounter(t);
  apply({ tenant, rules: JSON.parse('[{"tool": "*", "then": "approve"}]') });
  const { sessionId, tools } = await rpc("SessionService/OpenSession", { owner: true });
  const { name } = tools.find(({ inputSchemaJson }) => !JSON.parse(inputSchemaJson).required?.length);
  assert.equal((await rpc("SessionService/CallTool", { sessionId, tool: name })).outcome, "OUTCOME_PENDING");
  await go(page, "Approvals");
  await see(page, "another owner or admin key has to decide it");
  assert.equal(await page.getByRole("button", { name: "Approve call" }).count(), 0);
});

test("nested, optional and referenced arguments get fields, errors keep their path, and every result is readable", async (t) => {
  const { page } = await withCounter(t);
  await actAs(page, "user:ann");
  assert.equal(await page.locator(".tools button").first().getAttribute("class"), null);
  await press(page, "counter_order");
  assert.equal(await page.locator(".editor textarea.mono").count(), 0);
  await press(page, "Call");
  await see(page.locator('.field[data-at="/size"]'), "This is required");
  await page.getByLabel("size").selectOption("small");
  await page.getByLabel("Include it").check();
  await box(page, "street").fill("Main");
  await box(page, "zip").fill("7");
  await press(page.locator('.field[data-at="/stops"]'), "Add an item");
  await page.keyboard.type("Side");
  await press(page, "Call");
  await see(page.locator('.field[data-at="/address/zip"]'), "minimum of 1000");
  await see(page.locator('.field[data-at="/stops/0/zip"]'), "This is required");
  await press(page, "Edit as JSON");
  await press(page, "Call");
  await see(page.locator(".editor .general"), "/address/zip");
  await press(page, "Back to the form");
  for (const zip of await box(page, "zip").all()) await zip.fill("1234");
  await see(await send(page), '"street": "Side"');

  const media = await call(page, "counter_media");
  for (const text of ['"only_here": 1', "file:///notes.txt", "Second line", "audio/wav, 46 bytes"]) await see(media, text);
  await page.waitForFunction(() => document.querySelector("audio").duration > 0);
});
