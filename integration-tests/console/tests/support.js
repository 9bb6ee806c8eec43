// What the tests share.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { api, apply, capmesh, install, open } from "../drive.js";

export const tests = [];
export const test = (name, run) => tests.push([name, run]);

export const BOOKING = {
  connectors: { calendar: { kind: "builtin" } },
  roles: { guest: { capabilities: ["calendar.book"] } },
  subjects: { "code:spring": { role: "guest", config: { "calendar.book": { max_bookings: 2 } } } },
};
/** Every page that needs no id. */
export const PATHS = [
  "capabilities", "add-server", "settings", "settings/connectors", "settings/owner", "settings/recording", "access", "access/roles", "access/subjects",
  "access/keys", "rules", "connections", "playground", "approvals", "approvals/history", "monitor", "monitor/audit", "usage", "usage/budgets", "webhooks",
];

export const see = (within, text) => within.getByText(text).filter({ visible: true }).first().waitFor();
export const region = (page, name) => page.getByRole("region", { name });
export const box = (within, name) => within.getByRole("textbox", { name, exact: true });
export const fieldOf = (within, name) => within.locator(`.field:has(> .caption > label:text-is("${name}"))`);
export const row = (page, text) => page.getByRole("row").filter({ hasText: text });

export function newTenant(file, kind = "--owner") {
  const tenant = `t-${randomUUID().slice(0, 8)}`;
  apply({ tenant, ...file });
  return { tenant, key: capmesh(["keys", "create", "--tenant", tenant, kind, "--label", "Front desk"]) };
}

/** `rpc` calls the API with the same key, as somebody in another tab would. */
export async function signIn(t, key, options) {
  const { page, link, problems } = await open(key, options);
  t.after(async () => {
    await page.close();
    assert.deepEqual(problems, []);
  });
  return { page, link, rpc: (method, request = {}) => api(link, key, method, request) };
}

/** A tenant with `fixtures/counter`, which the role clerk and so user:ann have, and its owner's console. */
export async function withCounter(t, more = {}) {
  const { tenant, key } = newTenant({});
  install(tenant, "counter");
  apply({ tenant, ...more, roles: { clerk: { capabilities: ["counter"] }, ...more.roles }, subjects: { "user:ann": { role: "clerk" }, ...more.subjects } });
  const run = (tool, values = {}, subject = "user:ann") => {
    try {
      return capmesh(["call", `counter_${tool}`, JSON.stringify(values), "--tenant", tenant, "--subject", subject]);
    } catch (error) {
      // A call that waits for approval or fails is one too.
      return error.stdout + error.stderr;
    }
  };
  return { tenant, key, run, ...(await signIn(t, key)) };
}

export async function visit(page, path, tenant) {
  const address = `#/${tenant ?? (await page.getByLabel("Tenant", { exact: true }).inputValue())}/${path}`;
  await page.evaluate((hash) => new Promise((resolve) => (location.hash === hash ? resolve() : (addEventListener("hashchange", resolve), (location.hash = hash)))), address);
  await page.locator(`main[data-path="${address.split("?")[0]}"]:not([aria-busy])`).waitFor();
}

/** Keeps the page's requests of one method back, until the function that it gives is called. */
export async function holdBack(page, method) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route(`**/${method}`, (route) => released.then(() => route.continue()).catch(() => {}));
  return release;
}

/** The mesh gets the page's next request of this method, and the page gets no answer. */
export const loseAnswer = (page, method) => page.route(`**/${method}`, (route) => route.fetch().then(() => route.abort()), { times: 1 });

/** An SMTP server that takes anything. It greets once `greeting` has resolved. */
export async function smtp(t, greeting) {
  const server = createServer(async (socket) => {
    socket.on("error", () => {}).on("data", (line) => socket.write(String(line).startsWith("QUIT") ? "221 bye\r\n" : "250 ok\r\n"));
    await greeting;
    socket.write("220 ready\r\n");
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close());
  return { server, settings: { kind: "smtp", host: "127.0.0.1", port: server.address().port, tls: "none", from: "desk@example.com" } };
}
