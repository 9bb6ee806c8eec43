// Drives the console of a running mesh, which the `capmesh` command finds as it always does.
// CAPMESH_BIN names that command, and CHROMIUM the browser.
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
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

/** Installs a folder of `fixtures` for a tenant, perhaps with another manifest. */
export function install(tenant, fixture, manifest) {
  const folder = mkdtempSync(`${tmpdir()}/console-`);
  try {
    cpSync(`${import.meta.dirname}/../fixtures/${fixture}`, folder, { recursive: true });
    writeFileSync(`${folder}/manifest.yaml`, manifest ? JSON.stringify(manifest) : readFileSync(`${folder}/manifest.yaml`));
    capmesh(["install", folder, "--tenant", tenant]);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** A manifest for the server of `fixtures/counter`. */
export const counterAs = (id, transport, more) =>
  ({ id, transport: { kind: "sandbox_stdio", command: "/usr/bin/python3", args: ["/plugin/server.py"], sandbox: { state: true }, ...transport }, ...more });

/** Calls the API as JSON, at the console of this link. */
export async function api(link, key, method, request) {
  const [service, name] = method.split("/");
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const path = `/api/rpc/capmesh.${service.includes(".") ? service : `registry.v1.${service}`}/${name}`;
  return (await fetch(new URL(path, link), { method: "POST", headers, body: JSON.stringify(request) })).json();
}

/** Gives a tenant 30 roles, 300 subjects and over 200 tools. */
export function enlarge(tenant) {
  install(tenant, "counter", counterAs("warehouse", { env: { FILLERS: "200" } }, { title: "Warehouse" }));
  const number = (at) => String(at).padStart(3, "0");
  const many = (length, entry) => Object.fromEntries(Array.from({ length }, (_, at) => entry(at)));
  const grants = (at) => (at % 3 ? Array.from({ length: at }, (_, tool) => `warehouse/filler_${number(tool * 5)}`) : ["warehouse"]);
  apply({
    tenant,
    roles: many(30, (at) => [`team-${number(at)}`, { capabilities: grants(at) }]),
    subjects: many(300, (at) => [`user:member-${number(at)}`, { role: `team-${number(at % 30)}` }]),
  });
}

/** A new tab, at a link for this key. `problems` gathers what no page may do: throw, or ask another host. */
export async function open(key, options) {
  const link = capmesh(["console"], { key });
  const page = await browser.newPage({ locale: "en-GB", timezoneId: "UTC", viewport: { width: 1440, height: 900 }, ...options });
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("console", (message) => message.type() === "error" && /^\w*Error/.test(message.text()) && problems.push(message.text()));
  page.on("response", (response) => ![new URL(link).origin, "null"].includes(new URL(response.url()).origin) && problems.push(response.url()));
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

/** `who` is a subject, or another of the choices. */
export async function actAs(page, who) {
  await go(page, "Playground");
  if (who.includes(":")) await page.getByLabel("Subject", { exact: true }).fill(who);
  else await page.getByLabel("Act as").selectOption({ label: who });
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
