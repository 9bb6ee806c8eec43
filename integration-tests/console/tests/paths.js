// The plain paths through the pages, and what keeps tenants, keys and cards apart.
import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";
import { actAs, book, browser, call, capmesh, go, install, press, slots } from "../drive.js";
import { BOOKING, PATHS, newTenant, region, see, signIn, test } from "./support.js";

const markup = (word) => `<img src=x onerror=alert(1)><b>${word}</b>`;

function withMarkup() {
  const made = newTenant({});
  install(made.tenant, "markup");
  return made;
}

test("changed working hours change the slots, and a bad value is refused at its field", async (t) => {
  const { page } = await signIn(t, newTenant(BOOKING).key);
  const times = async () => (await slots(page)).getByRole("button").allTextContents();
  await actAs(page, "code:spring");
  assert.deepEqual(await times(), ["09:00", "10:00", "11:00", "12:00", "13:00", "14:00", "15:00", "16:00", "17:00"]);

  await go(page, "Settings");
  const form = region(page, "Book a meeting");
  await see(form, "Default: 09:00");
  await form.getByRole("textbox", { name: "Working hours start" }).fill("13:00");
  await form.getByRole("textbox", { name: "Working hours end" }).fill("15:00");
  await form.getByRole("textbox", { name: "Buffer" }).fill("999");
  await press(form, "Save");
  await see(form.locator(".field:has(:focus[aria-invalid])", { hasText: "Buffer" }).locator(".error"), "240");
  await form.getByRole("textbox", { name: "Buffer" }).fill("15");
  await page.keyboard.press("Enter");
  await see(page, "Saved 2 settings");

  await go(page, "Playground");
  assert.deepEqual(await times(), ["13:00", "14:00"]);
});

test("booking through the card spends the quota, which hides the tool and says why", async (t) => {
  const { page } = await signIn(t, newTenant(BOOKING).key);
  const judge = async (verdict) => {
    await page.getByLabel("The model's answer").fill("I've booked it for you.");
    await press(page, "Judge");
    await see(page, verdict);
  };
  await actAs(page, "code:spring");
  await judge("Unbacked claim");
  assert.match(await page.getByText("Correction:").textContent(), /^Correction: the answer says/);
  await book(page, await slots(page), "09:00", "First");
  await judge("passes the claim gate");
  await see(page, "1 of 2 used, 1 left");
  await book(page, await slots(page), "11:00", "Second");

  await press(page, "Why calendar_book is hidden: Quota spent");
  const why = page.getByRole("dialog");
  await see(why, "QUOTA_EXHAUSTED");
  const verdicts = await why.getByRole("img").evaluateAll((marks) => marks.map((mark) => mark.ariaLabel));
  assert.deepEqual(verdicts, ["holds", "holds", "holds", "holds", "fails"]);
  await see(why, "2 of 2 used, 0 left");
  assert.equal(await page.getByRole("button", { name: "calendar_book", exact: true }).count(), 0);

  await why.getByRole("link", { name: "Change the limit" }).click();
  await page.getByRole("textbox", { name: "Bookings allowed" }).fill("3");
  await press(region(page, "Book a meeting"), "Save");
  await see(page, "Saved 1 setting");
  await go(page, "Playground");
  await page.getByRole("button", { name: "calendar_book", exact: true }).waitFor();

  await go(page, "Monitor");
  await page.getByRole("img", { name: "4 succeeded, 0 refused, 0 failed" }).waitFor();
  await see(region(page, "Live children"), "calendar.book");
  await go(page, "Monitor", "Audit log");
  await page.getByLabel("Result").fill("claim unbacked");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "Clear" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 1);
});

test("a capability that speaks HTML is shown as text, and its changed tool can be accepted", async (t) => {
  const { page } = await signIn(t, withMarkup().key);
  const seeText = async (...texts) => {
    for (const text of texts) await see(page, text);
    assert.equal(await page.locator("main :is(img, b)").count(), 0);
  };
  await seeText(markup("Title"));
  await go(page, "Settings");
  await seeText(markup("Title"), "<b>Label</b>", "<b>Help</b>", "<b>Default</b>");
  await actAs(page, "An anonymous visitor");
  await call(page, "markup_show");
  await seeText(markup("Description"), markup("Argument"), markup("Result"));
  await call(page, "markup_count", { amount: 1 });
  await seeText(markup("Halfway"));

  await see(await call(page, "markup_change"), "Succeeded");
  await page.getByRole("button", { name: "Why markup_show is hidden" }).waitFor();
  await go(page, "Capabilities", "Title");
  await seeText(markup("Title"), markup("Log"), markup("Changed"), "*.example.com", "example.org:8443");
  assert.match(await page.locator("del").textContent(), /<b>Description/);
  await press(page, "Accept changes");
  await see(page, "The changes are accepted");
  await go(page, "Playground");
  await see(await call(page, "markup_show"), "Succeeded");
});

test("a card reaches its own tools through the pipeline, and neither the key nor the network", async (t) => {
  const { tenant, key } = withMarkup();
  const { page } = await signIn(t, key);
  let contacts = 0;
  const tcp = createServer((socket) => (contacts++, socket.destroy())).listen(0, "127.0.0.1");
  const udp = createSocket("udp4", () => contacts++).bind(0, "127.0.0.1");
  await Promise.all([once(tcp, "listening"), once(udp, "listening")]);
  t.after(() => [tcp, udp].forEach((socket) => socket.close()));
  await actAs(page, "An anonymous visitor");
  const card = (await call(page, "markup_card")).frameLocator("iframe").getByText("An empty card");

  const callTool = (name, values) =>
    card.evaluate((_, params) => new Promise((resolve) => {
      addEventListener("message", ({ data }) => resolve(data), { once: true });
      parent.postMessage({ jsonrpc: "2.0", id: 1, method: "tools/call", params }, "*");
    }), { name, arguments: values });
  assert.equal((await callTool("show", {})).result.content[0].text, markup("Result"));
  assert.match((await callTool("count", { amount: 0 })).error.message, /amount/);
  assert.match((await callTool("ask_visitor", {})).error.message, /has no tool/);
  const { entries } = JSON.parse(capmesh(["audit", "--tenant", tenant, "--action", "call", "--json"]));
  assert.deepEqual(entries.map(({ result }) => result), ["UNKNOWN_TOOL", "INVALID_INPUT", "SUCCEEDED", "SUCCEEDED"]);

  const tryEverything = async (_, [url, stun]) => {
    const attempts = [() => parent.sessionStorage.length, () => sessionStorage.length, () => parent.document.title, () => fetch(location.href)];
    const outcomes = await Promise.allSettled(attempts.map(async (attempt) => attempt()));
    const peer = new RTCPeerConnection({ iceServers: [{ urls: stun }] });
    peer.createDataChannel("out");
    await Promise.allSettled([fetch(url), Object.assign(new Image(), { src: url }).decode(), peer.setLocalDescription()]);
    return outcomes.map(({ status }) => status);
  };
  const targets = [`http://127.0.0.1:${tcp.address().port}/`, `stun:127.0.0.1:${udp.address().port}`];
  assert.deepEqual(await card.evaluate(tryEverything, targets), Array(4).fill("rejected"));
  await Promise.all([page.waitForEvent("framenavigated"), card.evaluate((_, url) => void (location.href = url), targets[0])]);
  assert.equal(contacts, 0);

  // A page without the card's policy reaches both, so the listeners work.
  const plain = await browser.newPage();
  t.after(() => plain.close());
  await plain.goto(new URL("../nothing", page.url()).href);
  await Promise.all([once(tcp, "connection"), once(udp, "message"), plain.locator("body").evaluate(tryEverything, targets)]);
});

test("a card of the older kind gets its data, calls a tool, and speaks for the visitor", async (t) => {
  const { page } = await signIn(t, withMarkup().key);
  await actAs(page, "An anonymous visitor");
  const entry = await call(page, "markup_older");
  const card = entry.frameLocator("iframe");
  await card.getByText('{"type":"mcp-ui:data","data":{},"tool":"older"').waitFor();
  await page.locator('iframe[style*="222px"]').waitFor();
  await card.getByRole("button", { name: "Go on" }).click();
  await card.getByText('{"type":"mcp-ui:tool-result","requestId":7,"result":{"again":true}}').waitFor();
  await see(page, "The second");
  assert.equal(await page.getByRole("link", { name: "example.com/report" }).getAttribute("href"), "https://example.com/report");
});

test("a call waits for approval with its arguments, and runs only once approved", async (t) => {
  const { page } = await signIn(t, withMarkup().key);
  await actAs(page, "An anonymous visitor");
  await call(page, "markup_refund", { amount: 0 });
  await see(page.locator(".editor .field .error"), "minimum");
  for (const amount of ["9007199254740993", "7"]) await see(await call(page, "markup_refund", { amount }), "Pending");

  await go(page, "Approvals");
  const pending = (amount) => region(page, "refund").filter({ hasText: `"amount": ${amount}` });
  await pending("7").getByLabel("Note").fill("Too small");
  await pending("7").getByRole("button", { name: "Deny" }).click();
  await see(pending("7"), "The tool did not run");
  await pending("9007199254740993").getByRole("button", { name: "Approve" }).click();
  await see(pending("9007199254740993"), "Succeeded");
  await press(page, "Refresh");
  await see(page, "Nothing is waiting");

  await go(page, "Playground");
  const [approved, denied] = await page.getByRole("article").all();
  await see(approved, '"amount": 9007199254740993');
  await see(denied, "Too small");
});

test("an owner sets up a connector, a role and a subject, and the grid follows", async (t) => {
  const { page } = await signIn(t, newTenant({}).key);
  const dialog = page.getByRole("dialog");
  await go(page, "Access", "Roles");
  await press(page, "New role");
  await dialog.getByLabel("Name").fill("guest");
  await dialog.getByRole("checkbox", { name: "calendar.book" }).check();
  await dialog.getByLabel("Issued by").fill("aplications");
  await press(dialog, "Save");
  await dialog.locator("[aria-invalid]").fill("applications");
  await press(dialog, "Save");
  await see(page, "The role guest is saved");
  await press(page, "Edit guest");
  assert.equal(await dialog.getByLabel("Issued by").inputValue(), "applications");
  await page.keyboard.press("Escape");
  await go(page, "Access", "Subjects");
  await press(page, "New subject");
  await dialog.getByLabel("Subject").fill("nobody");
  await press(dialog, "Add a role");
  await dialog.getByLabel("One role").selectOption("guest");
  await press(dialog, "Save");
  await dialog.locator("[aria-invalid]").fill("user:1");
  await press(dialog, "Save");
  await page.getByRole("link", { name: "user:1" }).waitFor();

  await go(page, "Access");
  await page.getByRole("button", { name: "calendar_book for the role guest: Needs setup" }).focus();
  await page.keyboard.press("ArrowRight");
  await page.keyboard.press("Enter");
  await see(dialog, "PERMISSION_DENIED");
  await page.keyboard.press("Escape");

  await go(page, "Settings", "Connectors");
  await press(page, "Connect calendar");
  await press(dialog, "Test and save");
  await press(page, "Test connection to calendar");
  await see(page, "The connection works");
  await go(page, "Access");
  await page.getByRole("button", { name: "calendar_book for the role guest: Exposed" }).waitFor();

  await go(page, "Capabilities");
  await page.getByRole("switch", { name: "calendar.book" }).click();
  await see(page, "is switched off");
  await go(page, "Access");
  await page.getByRole("button", { name: "calendar_book for the role guest: Off" }).waitFor();
});

test("an owner sees nothing of another tenant", async (t) => {
  const rival = newTenant({ roles: { "secret-role": {} } });
  const own = newTenant({});
  const { page } = await signIn(t, own.key);
  assert.deepEqual(await page.getByLabel("Tenant").getByRole("option").allTextContents(), [own.tenant]);
  for (const path of PATHS.filter((path) => path !== "add-server")) {
    await page.evaluate((hash) => (location.hash = hash), `#/${rival.tenant}/${path}`);
    await see(page.locator(`main[data-path$="/${path}"]`), "belongs to another tenant");
  }
  const admin = (await signIn(t)).page;
  await admin.getByLabel("Tenant", { exact: true }).selectOption(rival.tenant);
  await admin.locator(`main[data-path^="#/${rival.tenant}/"]`).waitFor();
  await go(admin, "Access", "Roles");
  await see(admin, "secret-role");
});

test("a link signs in once, a pasted key signs in too, and a viewer changes nothing", async (t) => {
  const { key } = newTenant(BOOKING, "--viewer");
  const { page, link } = await signIn(t, key);
  assert.doesNotMatch(page.url(), /code=/);
  await page.reload();
  await press(page, "Sign out");
  await see(page, "Sign in to capmesh");
  await page.goto(link);
  await see(page, "has been used");
  await page.getByLabel("Key").fill(key);
  await page.keyboard.press("Enter");
  await see(page, "Viewer key");
  await go(page, "Settings");
  await see(page, "Working hours start");
  assert.equal(await page.locator("main .panel :is(button, input, textarea):enabled").count(), 0);
});
