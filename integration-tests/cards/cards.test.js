// Shows each built-in's card in Chromium, with the MCP Apps reference host on the other side of the frame.
// After `cargo build`: `npm install && npm test`. CHROMIUM names the browser; SCREENSHOTS, a folder for pictures.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { build } from "esbuild";
import { chromium } from "playwright-core";

const MARKUP = `<img src=x onerror="parent.postMessage('ran','*')"> & <b>more</b>`;
const binary = process.env.CAPMESH ?? `${import.meta.dirname}/../../target/debug/capmesh`;
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

const { outputFiles: [bridge] } = await build({
  stdin: { contents: `export * from "@modelcontextprotocol/ext-apps/app-bridge"`, resolveDir: import.meta.dirname },
  bundle: true,
  write: false,
  globalName: "apps",
});

function ask(builtin, method, params) {
  const hello = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "test", version: "1" } };
  const messages = [{ id: 1, method: "initialize", params: hello }, { method: "notifications/initialized" }, { id: 2, method, params }];
  const input = messages.map((message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`).join("");
  return JSON.parse(execFileSync(binary, ["builtin", builtin], { input, encoding: "utf8" }).trim().split("\n").at(-1)).result;
}

/** Shows `result` in the card of a tool. `said()` waits for the message that the card sends to the chat. */
async function show(t, builtin, tool, result, { theme = "light", refuse = false } = {}) {
  const uri = ask(builtin, "tools/list", {}).tools.find(({ name }) => name === tool)._meta.ui.resourceUri;
  const html = ask(builtin, "resources/read", { uri }).contents[0].text;
  const page = await browser.newPage({ viewport: { width: 480, height: 420 } });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  await page.setContent(`<body style="margin:0"><iframe sandbox="allow-scripts" style="border:0;width:100%;height:1px"></iframe>`);
  await page.addScriptTag({ content: bridge.text });
  await page.evaluate(async ({ html, result, theme, refuse }) => {
    const frame = document.querySelector("iframe");
    const hostContext = { theme, locale: "en-GB", timeZone: "America/New_York" };
    const host = (window.host = new apps.AppBridge(null, { name: "test", version: "1" }, { message: { text: {} } }, { hostContext }));
    host.onmessage = async ({ content }) => ((window.said = content[0].text), { isError: refuse });
    host.onsizechange = ({ height }) => (frame.style.height = `${height}px`);
    const initialized = new Promise((resolve) => (host.oninitialized = resolve));
    await host.connect(new apps.PostMessageTransport(frame.contentWindow, frame.contentWindow));
    frame.srcdoc = html;
    await initialized;
    await host.sendToolInput({ arguments: {} });
    await host.sendToolResult({ content: [{ type: "text", text: JSON.stringify(result) }], structuredContent: result });
  }, { html, result, theme, refuse });
  const card = page.frameLocator("iframe").locator("main");
  await card.locator("> div").waitFor();
  const { height } = await card.boundingBox();
  await page.waitForFunction((height) => document.querySelector("iframe").offsetHeight >= height, height);
  if (process.env.SCREENSHOTS) await page.locator("iframe").screenshot({ path: `${process.env.SCREENSHOTS}/${t.name}.png` });
  assert.equal(await card.locator("img, script").count(), 0);
  t.after(async () => {
    await page.evaluate(() => window.host.teardownResource({}));
    assert.deepEqual(errors, []);
  });
  return { card, said: async () => (await page.waitForFunction(() => window.said)).jsonValue() };
}

const question = (args) => ask("ask_visitor", "tools/call", { name: "ask_visitor", arguments: args }).structuredContent;

test("a picked answer becomes the next message", async (t) => {
  const asked = question({ question: MARKUP, kind: "radio", options: ["Tea", MARKUP] });
  const { card, said } = await show(t, "ask_visitor", "ask_visitor", asked);
  assert.equal(await card.locator("h1").textContent(), MARKUP);
  await card.getByRole("button").last().click();
  assert.equal(await said(), MARKUP);
  assert.equal(await card.locator("button:enabled").count(), 0);
});

test("several answers go in one message", async (t) => {
  const asked = question({ question: "What do you need?", kind: "multi", options: ["Prices", "A trial", "Support"], allow_chat: true });
  const { card, said } = await show(t, "ask_visitor", "ask_visitor", asked, { theme: "dark" });
  await card.getByLabel("Prices").check();
  await card.getByLabel("Support").check();
  await card.getByRole("button", { name: "Send" }).click();
  assert.equal(await said(), "Prices; Support");
});

test("an answer that the chat refuses can be given again", async (t) => {
  const asked = question({ question: "Go on?", kind: "yes_no", allow_chat: true });
  const { card, said } = await show(t, "ask_visitor", "ask_visitor", asked, { refuse: true });
  await card.getByRole("textbox").fill("Perhaps");
  await card.getByRole("textbox").press("Enter");
  assert.equal(await said(), "Perhaps");
  await card.getByRole("alert").waitFor();
  assert.ok(await card.getByRole("button", { name: "Yes" }).isEnabled());
});

const slots = ["07T15", "07T16", "07T17", "08T15"].map((at) => ({ start: `2030-01-${at}:00:00+01:00`, end: `2030-01-${at}:30:00+01:00` }));

test("slots are shown in the visitor's time zone", async (t) => {
  const { card, said } = await show(t, "calendar.book", "calendar_list_slots", { ok: true, slots, can_book: true });
  assert.deepEqual(await card.getByRole("button").allTextContents(), ["09:00", "10:00", "11:00", "09:00"]);
  await card.getByRole("button").nth(1).click();
  assert.match(await said(), /30 minutes .* \(2030-01-07T16:00:00\+01:00\)/);
});

test("slots that cannot be booked cannot be picked", async (t) => {
  const { card } = await show(t, "calendar.book", "calendar_list_slots", { ok: true, slots, can_book: false });
  assert.equal(await card.locator("button:disabled").count(), slots.length);
});

test("a booking offers to cancel itself", async (t) => {
  const booked = { ok: true, event_id: "e1", ...slots[0], topic: MARKUP, invited_email: "visitor@example.com" };
  const { card, said } = await show(t, "calendar.book", "calendar_book", booked);
  assert.equal(await card.locator("h1").textContent(), `Booked: ${MARKUP}`);
  await card.getByRole("button", { name: "Cancel" }).click();
  assert.match(await said(), /cancel booking e1/);
});

test("a conflict never looks like a booking", async (t) => {
  const { card } = await show(t, "calendar.book", "calendar_book", { ok: false, conflict: "all_busy", detail: "It is not free." });
  assert.equal(await card.textContent(), "It is not free.");
});

test("hits show their text as text", async (t) => {
  const hits = [{ path: "public/refunds", title: "Refunds", summary: "Within 30 days." }, { path: "odd", title: MARKUP, summary: MARKUP }];
  const { card } = await show(t, "corpus.retrieval", "corpus_search", { hits });
  assert.deepEqual(await card.locator("h2").allTextContents(), ["Refunds", MARKUP]);
});

test("a report keeps its structure and nothing else", async (t) => {
  const html = `<h1 onclick="x()">Summary</h1><p>They asked about refunds.</p><ul><li>One ${MARKUP}</li><li>Two</li></ul>`;
  const { card } = await show(t, "summarize_conversation", "summarize_conversation", { ok: true, report_id: "r", html });
  const kept = "<h1>Summary</h1><p>They asked about refunds.</p><ul><li>One  &amp; <b>more</b></li><li>Two</li></ul>";
  assert.equal(await card.locator("> div").innerHTML(), kept);
});
