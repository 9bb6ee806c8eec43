// Rules, usage, budgets, recording and webhooks.
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { apply, capmesh, go, press } from "../drive.js";
import { box, fieldOf, holdBack, region, row, see, test, withCounter } from "./support.js";

test("a rule is written, refused at its field, tried with arguments, and holds for real calls", async (t) => {
  const { page, run, tenant } = await withCounter(t);
  const [dialog, trial] = [page.getByRole("dialog"), region(page, "Try a call")];
  await go(page, "Rules");
  await press(page, "New rule");
  await dialog.getByRole("combobox", { name: "Tool" }).fill("counter/bump");
  await dialog.getByLabel("Then").selectOption("Let it run");
  await press(dialog, "Save");
  await see(fieldOf(dialog, "Then"), "would do nothing");
  await dialog.getByLabel("Then").selectOption("Deny the call");
  await dialog.getByLabel("When").fill("args.amuont > 100");
  await dialog.getByLabel("Message").fill("Ask a manager.");
  await press(dialog, "Save");
  await see(dialog.locator('[data-at="/rules/0/when"]'), "amount");
  await dialog.getByLabel("When").fill("args.amount > 100");
  await press(dialog, "Save");
  await see(row(page, "rules[0]"), "Ask a manager.");

  await trial.getByRole("combobox", { name: "Subject" }).fill("user:ann");
  await trial.getByRole("combobox", { name: "Tool" }).fill("counter_bump");
  await page.keyboard.press("Tab");
  for (const [amount, verdict] of [["5", "The rules allow it"], ["500", "It is denied"]]) {
    await trial.getByLabel("amount").fill(amount);
    await press(trial, "Try");
    await see(trial, verdict);
  }
  const release = await holdBack(page, "Explain");
  await press(trial, "Try");
  await trial.getByLabel("amount").fill("6");
  release();
  await trial.locator("form[aria-busy]").waitFor({ state: "detached" });
  assert.equal(await trial.getByText("It is denied").isVisible(), false);
  assert.match(run("bump", { amount: 500 }), /Ask a manager/);
  assert.match(run("bump", { amount: 5 }), /Run 1 of bump/);

  apply({ tenant, rules: [{ name: "theirs", tool: "*", redact: ["email"] }] });
  await press(page, "Delete rules[0]");
  await press(dialog, "Delete");
  await see(dialog, "has been changed since you read it");
  await press(dialog, "Cancel");
  await see(row(page, "theirs"), "email");
});

test("usage is charted and downloaded as the command writes it, and a budget is set and used up", async (t) => {
  const { page, run, tenant } = await withCounter(t, { costs: { "counter/bump": 3 }, subjects: { "user:a,b": { role: "clerk" } } });
  for (const subject of ["user:ann", "user:ann", "user:a,b"]) run("bump", {}, subject);
  await go(page, "Usage");
  await page.getByLabel("Period").selectOption("7d");
  await page.waitForURL("**period=7d**");
  await page.getByLabel("Grouping").selectOption("subject");
  await see(row(page, "user:ann"), /^6$/);
  await page.getByRole("img", { name: "Credits by day: 9 in all" }).waitFor();
  const [file] = await Promise.all([page.waitForEvent("download"), press(page, "Download CSV")]);
  assert.equal(readFileSync(await file.path(), "utf8").trim(), capmesh(["usage", "--tenant", tenant, "--since", "2020-01-01", "--by", "day,subject", "--csv"]));

  await go(page, "Usage", "Budgets");
  await press(page, "New budget");
  await box(page, "Name").fill("each");
  await box(page, "Credits").fill("4");
  await page.getByRole("dialog").getByLabel("For", { exact: true }).selectOption("subject");
  await page.getByLabel("Starts again").selectOption("Never");
  await press(page, "Save");
  await see(row(page, "each"), "Each subject");
  assert.match(run("bump") + run("bump"), /Run 4 of bump[^]*budget/);
  await page.getByLabel("For a subject").fill("ann");
  await page.keyboard.press("Enter");
  await see(page, "Write the whole subject");
  await page.getByLabel("For a subject").fill("user:ann");
  await page.keyboard.press("Enter");
  await see(region(page, "What is left"), "3 of 4 used, 1 left");
});

test("recording is switched on, and the owner is saved", async (t) => {
  const { page, rpc } = await withCounter(t);
  await go(page, "Settings", "Recording");
  await page.getByLabel("Record results").check();
  await box(page, "Days to keep them").fill("2");
  await press(page, "Save");
  await see(page, "What is kept of each call");
  await go(page, "Settings", "Owner");
  await box(page, "Time zone").fill("Europe/Berln");
  await press(page, "Save");
  await see(fieldOf(page, "Time zone"), "Europe/Berlin");
  await box(page, "Time zone").fill("Europe/Berlin");
  await Promise.all([page.waitForResponse("**/Apply"), press(page, "Save")]);
  const { record, tenant } = await rpc("AccessService/GetTenant");
  assert.deepEqual([record, tenant.owner.timezone], [{ arguments: false, results: true, ttl: "172800s" }, "Europe/Berlin"]);
});

test("a webhook gets signed events, keeps its secret through an edit, and shows a delivery that fails", async (t) => {
  const { page, run } = await withCounter(t);
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close());
  const dialog = page.getByRole("dialog");
  await go(page, "Webhooks");
  await press(page, "New webhook");
  await box(dialog, "URL").fill(`http://127.0.0.1:${server.address().port}/hook`);
  const secret = Buffer.from((await dialog.getByLabel("The secret").inputValue()).slice("whsec_".length), "base64");
  await press(dialog, "Save");
  await press(page, "Edit 127.0.0.1");
  await dialog.getByRole("checkbox", { name: "approval.pending" }).check();
  await press(dialog, "Save");
  await see(row(page, "127.0.0.1"), "approval.pending");

  const arrived = once(server, "request");
  run("held");
  const [request, response] = await arrived;
  const signed = `${request.headers["webhook-id"]}.${request.headers["webhook-timestamp"]}.${await text(request)}`;
  assert.equal(request.headers["webhook-signature"], `v1,${createHmac("sha256", secret).update(signed).digest("base64")}`);
  server.on("request", (_, later) => later.writeHead(503).end());
  response.writeHead(503).end();
  const failed = region(page, "Not delivered").getByText("HTTP 503");
  for (let tries = 0; tries < 100 && !(await failed.isVisible()); tries++) await press(page, "Refresh").then(() => page.waitForTimeout(200));
  await failed.waitFor();
});
