// Drives the console of a running mesh, which the `capmesh` command finds as it always does.
// CAPMESH_BIN names that command, and CHROMIUM the browser.
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const binary = process.env.CAPMESH_BIN ?? `${import.meta.dirname}/../../target/debug/capmesh`;
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
export const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });

/** Runs a command, with the admin's key unless another is given. */
export function capmesh(args, { input, key } = {}) {
  const env = { ...process.env, ...(key && { CAPMESH_KEY: key }) };
  return execFileSync(binary, args, { input, env, encoding: "utf8", stdio: "pipe" }).trim();
}

export const apply = (file) => capmesh(["apply", "-f", "-"], { input: JSON.stringify(file) });

/** A new tab, at a link for this key. `problems` gathers what no page may do: throw, or ask another host. */
export async function open(key, options) {
  const link = capmesh(["console"], { key });
  const page = await browser.newPage({ locale: "en-GB", timezoneId: "UTC", viewport: { width: 1440, height: 900 }, ...options });
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("console", (message) => message.type() === "error" && /^\w*Error/.test(message.text()) && problems.push(message.text()));
  page.on("response", (response) => new URL(response.url()).origin !== new URL(link).origin && problems.push(response.url()));
  await page.goto(link);
  await page.locator("main h1").waitFor();
  return { page, link, problems };
}

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();

/** Follows the link to a page, and then those within it. */
export async function go(page, ...names) {
  for (const [at, name] of names.entries()) {
    const link = page.locator(at ? "main" : "aside").getByRole("link", { name }).first();
    const path = (await link.getAttribute("href")).split("?")[0];
    await link.click();
    await page.locator(`main[data-path="${path}"]:not([aria-busy])`).waitFor();
  }
}

export async function actAs(page, label) {
  await go(page, "Playground");
  await page.getByLabel("Act as").selectOption({ label });
  await press(page, "Start session");
  await page.getByText("Pick a tool").waitFor();
}

/** Sends the open form, and gives the call's entry in the conversation. */
export async function send(page) {
  const earlier = await page.getByRole("article").count();
  await press(page, "Call");
  return page.getByRole("article").nth(earlier);
}

export async function call(page, tool, values = {}) {
  await page.locator(".editor form[aria-busy]").waitFor({ state: "detached" });
  await press(page, tool);
  for (const [name, value] of Object.entries(values)) await page.locator(".editor").getByLabel(name).fill(String(value));
  return send(page);
}

/** Asks for the slots of a Monday that is at least a week away, and gives their card. */
export async function slots(page) {
  const day = new Date();
  day.setUTCDate(day.getUTCDate() + 15 - day.getUTCDay());
  const at = (time) => `${day.toISOString().slice(0, 10)}T${time}:00Z`;
  const entry = await call(page, "calendar_list_slots", { from_rfc3339: at("00:00"), until_rfc3339: at("23:59"), duration_min: 30, step_min: 60 });
  const card = entry.frameLocator("iframe");
  await card.getByRole("button").first().waitFor();
  return card;
}

/** Picks a slot on its card, and makes the call that the card suggests. */
export async function book(page, card, time, topic) {
  await card.getByRole("button", { name: time }).click();
  await page.getByLabel("topic").fill(topic);
  await (await send(page)).frameLocator("iframe").getByText(`Booked: ${topic}`).waitFor();
}
