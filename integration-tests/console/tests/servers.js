// Adding servers, and connecting accounts. ACCOUNTS is the origin of a server with OAuth, and the mesh's npm registry has mcp-probe.
import assert from "node:assert/strict";
import { actAs, call, go, press } from "../drive.js";
import { box, newTenant, row, see, signIn, test } from "./support.js";

test("a package is added with its secret, answers a call, and is removed", async (t) => {
  const { page } = await signIn(t, newTenant({}).key);
  await go(page, "Capabilities", "Add a server");
  await box(page, "Server").fill("npm:mcp-probe@4.0.0");
  await press(page, "Add a secret");
  await box(page, "Name of the secret").fill("PROBE_KEY");
  await box(page, "Value of the secret").fill("tiger");
  await press(page, "Add an argument");
  await page.keyboard.type("a b");
  await page.getByLabel("Open to all").check();
  await press(page, "Add");
  await page.getByRole("alert").getByText("the installer failed").waitFor({ timeout: 120_000 });
  await box(page, "Server").fill("npm:mcp-probe");
  await press(page, "Add");
  await page.getByRole("heading", { name: "mcp-probe" }).waitFor({ timeout: 120_000 });
  await see(page, "Ready");

  await actAs(page, "An anonymous visitor");
  const answer = await call(page, "probe_about");
  for (const text of ['"version": "2.0.0"', '"PROBE_KEY": "tiger"', '"a b"']) await see(answer, text);
  await go(page, "Capabilities", "mcp-probe");
  await press(page, "Remove");
  await press(page.getByRole("dialog"), "Remove");
  await page.getByRole("heading", { name: "Capabilities" }).waitFor();
  assert.equal(await row(page, "probe").count(), 0);
});

test("a remote server is added by its URL, and an account is connected to it and disconnected", async (t) => {
  const { page } = await signIn(t, newTenant({}).key);
  const dialog = page.getByRole("dialog");
  await go(page, "Capabilities", "Add a server");
  await box(page, "Server").fill(`${process.env.ACCOUNTS}/mcp`);
  await box(page, "Id").fill("desk");
  await page.getByLabel("Open to all").check();
  await press(page, "Add");
  await page.getByRole("link", { name: "Connect one" }).click();
  await press(page, "Connect an account");
  await dialog.getByRole("combobox", { name: "Subject" }).fill("user:ann");
  await press(dialog, "Make a link");
  const [person] = await Promise.all([page.context().waitForEvent("page"), page.getByRole("link", { name: "Open it" }).click()]);
  await person.getByLabel("Name").fill("ann");
  await press(person, "Sign in");
  await press(person, "Connect");
  await person.waitForURL("**/oauth/confirm");
  await person.close();
  await press(dialog, "Close");
  await see(row(page, "user:ann"), "Connected");

  await actAs(page, "user:ann");
  await see(await call(page, "desk_whoami"), "ann");
  await go(page, "Connections");
  await press(page, "Disconnect desk for user:ann");
  await press(dialog, "Disconnect");
  await see(page, "No account is connected here");
});
