// Fills the tenant `acme` of a fresh mesh, and saves a picture of every page in the given folder: light, dark and on a phone.
import { actAs, apply, book, browser, call, capmesh, counterAs, enlarge, go, install, open, press, slots } from "./drive.js";
import { PATHS, visit } from "./tests/support.js";

const folder = process.argv[2];
const limit = (max_bookings) => ({ role: "guest", config: { "calendar.book": { max_bookings } } });
apply({
  tenant: "acme",
  owner: { full_name: "Acme Sales", email: "sales@acme.example", timezone: "UTC" },
  connectors: { calendar: { kind: "builtin" } },
  capabilities: { "calendar.book": { config: { buffer_min: 10 } } },
  roles: {
    guest: { capabilities: ["calendar.book", "corpus.retrieval"] },
    member: { capabilities: ["calendar.book", "corpus.retrieval", "mail.send", "summarize_conversation"], permissions: ["data:read"] },
  },
  subjects: { "code:spring": limit(2), "code:autumn": limit(5), "user:1": { role: "member", deny: ["mail.send"] } },
});
const key = capmesh(["keys", "create", "--tenant", "acme", "--owner", "--label", "Acme Sales"]);
const [WIDE, PHONE] = [{ width: 1440, height: 860 }, { width: 390, height: 800 }];
const { page, problems } = await open(key, { viewport: WIDE });

async function shoot(name) {
  await page.mouse.move(0, 0);
  for (const [look, colorScheme, viewport] of [["phone", "light", PHONE], ["dark", "dark", WIDE], ["light", "light", WIDE]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(viewport);
    await page.waitForTimeout(200);
    await page.screenshot({ path: `${folder}/${name}-${look}.png`, fullPage: !(await page.getByRole("dialog").count()) });
  }
}

async function shootDialog(name, path, opener) {
  await visit(page, path);
  await page.getByRole("button", { name: opener }).first().click();
  await page.getByRole("dialog").waitFor();
  await shoot(name);
  await page.keyboard.press("Escape");
}

await actAs(page, "code:spring");
await book(page, await slots(page), "09:00", "Product tour");
await book(page, await slots(page), "14:00", "Pricing questions");
await page.getByLabel("The model's answer").fill("I've booked Monday at 14:00 for you.");
await press(page, "Judge");
await page.getByText("passes the claim gate").waitFor();
await shoot("playground-booked");
await shootDialog("explain", "playground", "Why calendar_book");

for (const fixture of ["markup", "counter"]) install("acme", fixture);
install("acme", "counter", counterAs("tracker", { secrets: { TOKEN: "{token}" } }, { title: "Tracker", config: [{ key: "token", label: "Token", type: "secret" }] }));
install("acme", "counter", { id: "wiki", title: "Wiki", transport: { kind: "sandbox_stdio", command: "/bin/true", env: { TOKEN: "{access_token}" }, auth: { kind: "oauth", issuer: "https://id.example" } } });
enlarge("acme");
apply(JSON.parse(`{
  "tenant": "acme", "record": {"arguments": true, "results": true}, "costs": {"counter/bump": 3},
  "roles": {"guest": {"capabilities": ["calendar.book", "corpus.retrieval", "counter"]}},
  "rules": [
    {"name": "large-amounts", "tool": "counter/bump", "roles": ["guest"], "when": "has(args.amount) && args.amount > 100", "then": "deny", "message": "Ask a manager."},
    {"tool": "warehouse", "set": {"customer": "subject.name"}, "redact": ["email", "card"]}
  ],
  "budgets": [{"name": "monthly", "credits": 100, "window": "month"}, {"name": "each-user", "credits": 50, "window": "day", "scope": "subject"}],
  "webhooks": [{"url": "http://127.0.0.1:9/hooks", "secret": "whsec_${"A".repeat(32)}", "events": ["approval.pending", "quota.threshold"]}]
}`));
await press(page, "End session");
await page.getByText("Start a session").waitFor();
await actAs(page, "code:autumn");
const calls = [["markup_refund", { amount: 120 }], ["counter_held", { amount: 1 }], ["counter_held"], ["markup_change"], ["counter_bump", { amount: 500 }], ["counter_bump", { amount: 5 }], ["counter_media"]];
for (const [tool, values] of calls) await (await call(page, tool, values)).getByText("Running").waitFor({ state: "detached" });
await press(page, "counter_order");
await page.getByLabel("Include it").check();
await shoot("playground-form");
await page.getByRole("article").last().getByRole("link", { name: "Details" }).click();
await page.getByText("Who made it").waitFor();
await shoot("call");
await go(page, "Playground");
await press(page, "End session");
await page.getByText("Start a session").waitFor();
await go(page, "Approvals");
await page.getByRole("button", { name: "Approve call" }).first().click();
await page.getByText("Succeeded").waitFor();
await shoot("approvals-decided");

for (const path of [...PATHS, "capabilities/markup", "capabilities/tracker"]) {
  await visit(page, path);
  await shoot(path.replace("/", "-"));
}
await shootDialog("connector-form", "settings/connectors", "Connect mail");
await shootDialog("remedies", "access", "warehouse_filler_001 for the role team-001");
await shootDialog("subject-form", "access/subjects", "Edit user:1");
await shootDialog("rule-form", "rules", "Edit large-amounts");
await shootDialog("webhook-form", "webhooks", "New webhook");
await press(page, "Sign out");
await page.getByLabel("Key").waitFor();
await shoot("sign-in");
await browser.close();
if (problems.length) throw new Error(problems.join("\n"));
