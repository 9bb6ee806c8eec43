// What has to be seen can be seen.
import assert from "node:assert/strict";
import { apply, counterAs, go, install, press } from "../drive.js";
import { PATHS, box, fieldOf, see, test, visit, withCounter } from "./support.js";

const isInView = (control) => control.evaluate((it) => {
  const { x, y, width, height } = it.getBoundingClientRect();
  return [y + 2, y + height - 2].every((at) => it.contains(document.elementFromPoint(x + width / 2, at)));
});

test("a primary button keeps its colour under the pointer, and a dialog's error and Save stay on a small screen", async (t) => {
  const { page } = await withCounter(t);
  await page.setViewportSize({ width: 1366, height: 700 });
  await go(page, "Settings", "Connectors");
  await press(page, "Connect mail");
  const [dialog, save] = [page.getByRole("dialog"), page.getByRole("button", { name: "Test and save" })];
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    const background = () => save.evaluate((it) => getComputedStyle(it).backgroundColor);
    await page.mouse.move(0, 0);
    const usual = await background();
    await save.hover();
    assert.equal(await background(), usual);
  }
  for (const [name, value] of [["Host", "127.0.0.1"], ["From", "desk@example.com"], ["Port", "0"]]) await box(dialog, name).fill(value);
  await save.click();
  await see(dialog, "Write a whole number from 1 to 65535");
  assert.equal(await isInView(dialog.getByText("Write a whole number")), true);
  await box(dialog, "Port").fill("1");
  await save.click();
  await see(dialog, "The test failed");
  assert.deepEqual([await isInView(dialog.getByRole("alert")), await isInView(save)], [true, true]);
});

test("on a phone no page is wider than the screen, the switches are in reach, and no chip breaks", async (t) => {
  const long = { capabilities: ["summarize_conversation", "corpus.retrieval", "calendar.book"], permissions: ["summarize_conversation:read"] };
  const { page, run } = await withCounter(t, { roles: { "a-role-with-a-rather-long-name": long } });
  for (const tool of ["bump", "held"]) run(tool);
  await page.setViewportSize({ width: 375, height: 700 });
  for (const path of PATHS) {
    await visit(page, path);
    const faults = await page.evaluate(() => [
      document.documentElement.scrollWidth > innerWidth && "the page is too wide",
      [...document.querySelectorAll("main :is([role=switch], button:not(.cell))")].some((it) => it.getBoundingClientRect().right > innerWidth) && "a control is off the screen",
      [...document.querySelectorAll(".chips > code")].some((it) => it.offsetHeight > 30) && "a chip is broken",
      [...document.querySelectorAll(".toolbar select")].some((it) => it.offsetWidth < 150) && "a select is too narrow",
    ].filter(Boolean));
    assert.deepEqual(faults, [], path);
  }
});

test("an error that comes while a dialog is open shows above it", async (t) => {
  const { page, tenant } = await withCounter(t);
  await go(page, "Access");
  await page.setViewportSize({ width: 375, height: 600 });
  await press(page, "counter_bump for the role clerk: Exposed");
  await page.getByRole("dialog").waitFor();
  apply({ tenant, roles: { clerk: { permissions: ["data:write"] } } });
  await press(page, "Take all of counter from the role clerk");
  const error = page.locator(".notice.bad", { hasText: "has been changed since you read it" });
  await error.waitFor();
  assert.equal(await isInView(error), true);
});

test("the names in a setting's description are shown as code", async (t) => {
  const { page, tenant } = await withCounter(t);
  install(tenant, "counter", counterAs("noted", {}, { config: [{ key: "branch", label: "Branch", type: "string", description: "It follows a `#`." }] }));
  await visit(page, "settings?capability=noted");
  assert.deepEqual(await fieldOf(page, "Branch").locator(".hint code").allTextContents(), ["#"]);
});
