// Fills the tenant `acme` of a fresh mesh, and saves a picture of every page, light and dark, in the given folder.
import { actAs, apply, book, browser, call, capmesh, go, open, press, slots } from "./drive.js";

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
const { page, problems } = await open(key, { viewport: { width: 1440, height: 860 } });

async function shoot(name) {
  await page.mouse.move(0, 0);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.waitForTimeout(200);
    await page.screenshot({ path: `${folder}/${name}-${colorScheme}.png`, fullPage: true });
  }
}

async function visit(name, ...links) {
  await go(page, ...links);
  await shoot(name);
}

await visit("approvals-empty", "Approvals");
await visit("monitor-empty", "Monitor");
await visit("playground-start", "Playground");
await actAs(page, "code:spring");
await book(page, await slots(page), "09:00", "Product tour");
await book(page, await slots(page), "14:00", "Pricing questions");
await page.getByLabel("The model's answer").fill("I've booked Monday at 14:00 for you.");
await press(page, "Judge");
await page.getByText("passes the claim gate").waitFor();
await shoot("playground");
await page.getByRole("button", { name: "Why calendar_book" }).click();
await page.getByRole("dialog").waitFor();
await shoot("explain");
await page.keyboard.press("Escape");

capmesh(["install", `${import.meta.dirname}/../fixtures/markup`, "--tenant", "acme"]);
await go(page, "Monitor");
await go(page, "Playground");
for (const [tool, values] of [["markup_refund", { amount: 120 }], ["markup_change"]]) {
  await (await call(page, tool, values)).getByText("Running").waitFor({ state: "detached" });
}
await visit("capabilities", "Capabilities");
await visit("capability", "Capabilities", "Book a meeting");
await visit("capability-changed", "Capabilities", "Title");
await visit("settings", "Settings");
await visit("owner", "Settings", "Owner");
await visit("connectors", "Settings", "Connectors");
await press(page, "Connect mail");
await press(page, "Test and save");
await page.locator("dialog :is([aria-invalid], .notice)").first().waitFor();
await shoot("connector-form");
await page.keyboard.press("Escape");
await visit("access", "Access");
for (const name of ["Roles", "Subjects", "Keys"]) await visit(name.toLowerCase(), "Access", name);
await visit("approvals", "Approvals");
await visit("approvals-history", "Approvals", "History");
await visit("monitor", "Monitor");
await visit("audit", "Monitor", "Audit log");
await press(page, "Sign out");
await page.getByLabel("Key").waitFor();
await shoot("sign-in");
await browser.close();
if (problems.length) throw new Error(problems.join("\n"));
