// The accounts that are connected with OAuth, and the links that connect more.
import { all, rpc } from "../api.js";
import { dialog, expectDialog, formDialog, removeButton } from "../dialog.js";
import { code, div, h, link, span } from "../dom.js";
import { field, optional, select, submit } from "../form.js";
import { prose, relative } from "../text.js";
import { badge, button, chips, copyable, empty, header, pager, panel, table, toast } from "../ui.js";
import { subjectFinder, subjectInput } from "../who.js";
import { connectorsOf } from "./health.js";

const PAGE_SIZE = 50;

/** @param {View} view */
export async function connections(view) {
  const { tenant } = view;
  const [subject, capabilityId, pageToken] = ["subject", "capability", "page"].map((name) => view.query.get(name) ?? "");
  const [{ connections, nextPageToken }, capabilities, connectors = []] = await Promise.all([
    rpc("ListConnections", { tenant, subject, capabilityId, pageSize: PAGE_SIZE, pageToken }),
    all("ListCapabilities", "capabilities", { tenant }),
    connectorsOf(view),
  ]);
  /** Who connects an account, by what it is connected to. */
  const holders = new Map(capabilities.flatMap(({ id, reach }) => (reach?.accountHolder ? [[id, reach.accountHolder]] : [])));
  for (const { name, settingsJson } of connectors) if (JSON.parse(settingsJson).auth) holders.set(`connector:${name}`, "tenant");
  const head = header("Connections", "The accounts in which servers act. No page or key can read their tokens.", view.canChange && holders.size > 0 && button("Connect an account", () => connect(view, holders), { className: "primary" }));
  if (!holders.size && !connections.length && !subject && !capabilityId) {
    return [head, panel({}, empty("link", "No server uses OAuth yet", ["A remote server that asks for a sign-in shows here once you ", link(view.link(["add-server"]), "add it"), "."]))];
  }
  const picker = select([["", "All servers"], ...[...new Set([...holders.keys(), capabilityId])].filter(Boolean).map((id) => [id])], capabilityId, { ariaLabel: "Server" });
  picker.onchange = () => view.go(view.link(["connections"], { subject, capability: picker.value }));
  const finder = subjectFinder(view, "Of a subject", (name) => view.link(["connections"], { subject: name, capability: capabilityId }));
  const rows = connections.map((each) => row(view, each));
  return [
    head,
    div("toolbar start", picker, finder, span("grow"), button("Refresh", view.refresh)),
    panel({}, rows.length ? table(["Server", "Whose", "State", "Scopes", "Connected", ""], rows) : empty("link", "No account is connected here", "Whoever has the account opens a link, signs in and confirms.")),
    pager(view, ["connections"], nextPageToken),
  ];
}

/** @param {View} view @param {Connection} connection */
function row(view, { capabilityId, subject, tenantHeld, usable, problem, issuer, scopes, missingScopes, connectedAt }) {
  const whose = subject || (tenantHeld ? "the whole tenant" : "the owner");
  const remove = removeButton("Disconnect", `${capabilityId} for ${whose}`, "Its tokens are removed, and the issuer is asked to revoke them.", async () => {
    const { revoked, problem } = await rpc("DeleteConnection", { tenant: view.tenant, subject, capabilityId });
    toast(revoked ? "Disconnected, and revoked at the issuer." : ["Disconnected, but the issuer has not confirmed it. ", prose(problem)], revoked ? "good" : "warn");
    await view.refresh();
  });
  const isWhole = usable && !missingScopes.length;
  const again = !isWhole && button("Connect again", () => start(view, capabilityId, subject), { className: "quiet", ariaLabel: `Connect ${capabilityId} again for ${whose}` });
  const state = !usable ? badge("bad", "Must be connected again") : isWhole && !problem ? badge("good", "Connected") : badge("warn", isWhole ? "Cannot refresh" : "Lacks scopes");
  return [
    div("name", h("strong", {}, capabilityId), div("hint", issuer)),
    subject ? code(subject) : prose(whose),
    div("name", state, problem && div("hint", prose(problem))),
    [chips(scopes), missingScopes.length > 0 && div("hint", `Also wanted: ${missingScopes.join(", ")}`)],
    relative(connectedAt),
    view.canChange && div("row end", again, remove),
  ];
}

/** @param {View} view @param {Map<string, string>} holders */
function connect(view, holders) {
  const server = select([...holders.keys()].map((id) => [id]), view.query.get("capability") ?? "");
  const subject = subjectInput(view, { value: view.query.get("subject") ?? "" });
  const whose = field(optional("Subject"), subject.control, { after: subject.list, help: "Without one, it is for the owner's own sessions." });
  const shared = span("hint", "All of the tenant's sessions will act in this account.");
  const follow = () => (shared.hidden = !(whose.hidden = holders.get(server.value) === "tenant"));
  server.onchange = follow;
  follow();
  formDialog("Connect an account", [field("Server", server), whose, shared], submit("Make a link"), () => start(view, server.value, whose.hidden ? "" : subject.control.value.trim()));
}

/** @param {View} view @param {string} capabilityId @param {string} subject */
async function start(view, capabilityId, subject) {
  const isWanted = expectDialog();
  const { url, expiresAt } = await rpc("StartConnection", { tenant: view.tenant, subject, capabilityId });
  if (!isWanted()) return;
  dialog(`Connect ${capabilityId}${subject && ` for ${subject}`}`, (box) => {
    box.addEventListener("close", () => view.refresh());
    return [
      h("p", {}, "Whoever opens this link signs in to the account, and confirms. It works once, and expires ", relative(expiresAt), "."),
      copyable("The link", url),
      /^https?:/.test(url) && div("row end", h("a", { href: url, target: "_blank", rel: "noopener noreferrer", className: "button primary" }, "Open it")),
    ];
  });
}
