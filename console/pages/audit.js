// The audit log, newest first.
import { rpc } from "../api.js";
import { code, div, h, span } from "../dom.js";
import { field, form, input, submit } from "../form.js";
import { duration, jsonBlock, moment } from "../text.js";
import { button, dialog, empty, facts, panel, resultBadge, table, tableRow } from "../ui.js";

const PAGE_SIZE = 50;
/** The request's field, its label, and an example. */
const FILTERS = [
  ["action", "Action", "call"],
  ["subject", "Subject", "user:1"],
  ["capabilityId", "Capability", "Its id"],
  ["result", "Result", "QUOTA_EXHAUSTED"],
  ["sessionId", "Session", "Its id"],
];

/** @param {View} view */
export async function audit(view) {
  const filter = Object.fromEntries(FILTERS.map(([name]) => [name, view.query.get(name) ?? ""]));
  const filtered = Object.values(filter).some(Boolean);
  const read = (pageToken = "") => rpc("ListAuditEntries", { tenant: view.tenant, ...filter, pageSize: PAGE_SIZE, pageToken });
  let page = await read();
  const list = table(["Time", "Action", "Subject", "About", "Result", "Took", ""], page.entries.map((entry) => row(view, entry)));
  const more = h("footer", { hidden: !page.nextPageToken }, button("Show older entries", async () => {
    page = await read(page.nextPageToken);
    list.querySelector("tbody")?.append(...page.entries.map((entry) => tableRow(row(view, entry))));
    more.hidden = !page.nextPageToken;
  }));

  const inputs = FILTERS.map(([name, , placeholder]) => input({ name, placeholder, value: filter[name] }));
  const search = () => {
    const query = Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim()]));
    history.pushState(null, "", view.link(["monitor", "audit"], { ...query, result: query.result.toUpperCase().replaceAll(" ", "_") }));
    return view.refresh();
  };
  const clear = filtered && h("a", { className: "button quiet", href: view.link(["monitor", "audit"]) }, "Clear");
  const none = filtered ? empty("chart", "No entries match", "Each filter must match exactly.") : empty("chart", "No entries yet", "Every call, refusal and change shows here.");
  return [
    div("filters", form(search, inputs.map((control, at) => field(FILTERS[at][1], control)), submit("Filter", { className: "" }), clear)),
    panel({}, page.entries.length ? [div("dense", list), more] : none),
  ];
}

/** @param {View} view @param {AuditEntry} entry */
function row(view, entry) {
  const { ms, owner } = JSON.parse(entry.detailJson || "{}");
  return [
    span("nowrap muted", moment(entry.time, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" })),
    span("nowrap", entry.action),
    entry.subject || span("muted", owner ? "Owner" : "–"),
    span("mono", entry.tool || entry.capabilityId),
    entry.result && resultBadge(entry.result),
    typeof ms === "number" && span("nowrap muted", duration(ms)),
    div("row end", button("Details", () => details(view, entry), { className: "quiet" })),
  ];
}

/** @param {View} view @param {AuditEntry} entry */
function details(view, entry) {
  const { sessionId } = entry;
  dialog(entry.action, () => [
    facts([
      ["Time", moment(entry.time)],
      ["Id", code(entry.id)],
      ["Result", entry.result && resultBadge(entry.result)],
      ["Capability", entry.capabilityId],
      ["Tool", entry.tool],
      ["Subject", entry.subject],
      ["Caller", entry.caller && `${entry.caller.kind} ${entry.caller.userId}`],
      ["Key", entry.keyId && code(entry.keyId)],
      ["Session", sessionId && h("a", { href: view.link(["monitor", "audit"], { sessionId }), className: "mono" }, sessionId)],
      ["Conversation", entry.conversationId && code(entry.conversationId)],
      ["Turn", entry.turnId],
    ]),
    jsonBlock(entry.detailJson),
  ]);
}
