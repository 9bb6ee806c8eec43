// The audit log, newest first.
import { rpc } from "../api.js";
import { dialog } from "../dialog.js";
import { code, div, h, span } from "../dom.js";
import { complaint, field, form, input, submit } from "../form.js";
import { jsonBlock } from "../json.js";
import { duration, moment } from "../text.js";
import { badge, button, empty, facts, linkButton, panel, resultBadge, table } from "../ui.js";

const PAGE_SIZE = 50;
const COLUMNS = ["Time", "Action", "Subject", "About", "Result", "Took", ""];
/** The request's field, its label, and an example. One without an example is a time. */
const FILTERS = [
  ["callId", "Id", "Of a call or an entry"],
  ["action", "Action", "call"],
  ["subject", "Subject", "user:1"],
  ["capabilityId", "Capability", "Its id"],
  ["tool", "Tool", "Either of its names"],
  ["result", "Result", "QUOTA_EXHAUSTED"],
  ["sessionId", "Session", "Its id"],
  ["since", "From"],
  ["until", "Before"],
];
/** The keys of a change's detail that name what it has changed. */
const OBJECTS = ["changes", "role", "subject", "name", "changed", "deleted", "tools", "kind", "key", "call_id", "delivery", "conversation_id"];

/** @param {string} time */
const localTime = (time) => time && new Date(Date.parse(time) - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

/** @param {View} view @returns {Promise<Child>} */
export async function audit(view) {
  const filter = Object.fromEntries(FILTERS.map(([name]) => [name, view.query.get(name) ?? ""]).filter(([, value]) => value));
  for (const name of ["since", "until"]) if (Number.isNaN(Date.parse(filter[name]))) delete filter[name];
  const filtered = Object.keys(filter).length > 0;
  const read = (pageToken = "") => rpc("ListAuditEntries", { tenant: view.tenant, ...filter, pageSize: PAGE_SIZE, pageToken });
  let page = await read();
  const rows = () => table(COLUMNS, page.entries.map((entry) => row(view, entry)));
  const list = rows();
  const more = h("footer", { hidden: !page.nextPageToken }, button("Show older entries", async () => {
    page = await read(page.nextPageToken);
    list.querySelector("tbody")?.append(...rows().querySelectorAll("tbody tr"));
    more.hidden = !page.nextPageToken;
  }));

  const inputs = FILTERS.map(([name, , placeholder]) =>
    input(placeholder ? { name, placeholder, value: filter[name] ?? "" } : { name, type: "datetime-local", step: "1", value: localTime(filter[name] ?? "") }));
  const search = async () => {
    const query = Object.fromEntries(inputs.map(({ name, type, value, validity }) => {
      if (validity.badInput) throw complaint(`/${name}`, "Fill in the whole date and time.");
      return [name, type === "datetime-local" && value ? new Date(value).toISOString() : value.trim()];
    }));
    if (query.callId && !/^[\da-f-]{32,36}$/i.test(query.callId)) throw complaint("/callId", "Paste the whole id.");
    const known = query.tool ? await ownName(view, query.tool, query.capabilityId) : {};
    view.go(view.link(["monitor", "audit"], { ...query, ...known, result: query.result.toUpperCase().replaceAll(" ", "_") }));
  };
  const clear = filtered && linkButton(view.link(["monitor", "audit"]), "Clear", "quiet");
  const none = filtered ? empty("chart", "No entries match", "Each filter must match exactly.") : empty("chart", "No entries yet", "Every call, refusal and change shows here.");
  const fields = inputs.map((control, at) => field(FILTERS[at][1], control, { at: `/${control.name}` }));
  return [div("filters", form(search, fields, submit("Filter", { className: "" }), clear)), panel({}, page.entries.length ? [div("dense", list), more] : none)];
}

/** The log has a tool under its server's own name, while people know the one that a model sees. @param {View} view @param {string} tool @param {string} capabilityId @returns {Promise<Record<string, string>>} */
async function ownName({ tenant }, tool, capabilityId) {
  const explained = await rpc("Explain", { tenant, tool }).catch(() => undefined);
  const own = explained?.tool === tool && explained.grant.slice(explained.capabilityId.length + 1);
  return own && own !== tool ? { tool: own, capabilityId: capabilityId || explained.capabilityId } : {};
}

/** What an entry is about, a line for each thing. @param {AuditEntry} entry @returns {string[]} */
function objectsOf({ action, tool, capabilityId, detailJson }) {
  const detail = JSON.parse(detailJson || "{}");
  if (tool) return [[capabilityId, tool].filter(Boolean).join("/")];
  if (action.startsWith("session.")) return [];
  if (action === "capability.switch") return [`${capabilityId} ${detail.enabled ? "on" : "off"}`];
  const named = OBJECTS.flatMap((key) => detail[key] ?? []).filter((each) => each && typeof each === "string");
  return detail.changes ? named : [[capabilityId, ...named].filter(Boolean).join(" ")].filter(Boolean);
}

/** @param {View} view @param {AuditEntry} entry */
function row(view, entry) {
  const { ms, owner, replay_of: first, approval_of: held } = JSON.parse(entry.detailJson || "{}");
  const [about, ...more] = objectsOf(entry);
  const open = entry.action === "call"
    ? linkButton(view.link(["monitor", "call", held ?? entry.id]), "Details", "quiet")
    : button("Details", () => details(view, entry), { className: "quiet" });
  return [
    span("nowrap muted", moment(entry.time, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" })),
    span("nowrap", entry.action, " ", first && badge("plain", "Replay"), held && !first && badge("plain", "Approved")),
    entry.subject || span("muted", owner ? "Owner" : "–"),
    about && h("div", { className: "about-entry", title: about }, span("mono clip", about), more.length > 0 && span("hint nowrap", `and ${more.length} more`)),
    entry.result && resultBadge(entry.result),
    typeof ms === "number" && span("nowrap muted", duration(ms)),
    div("row end", open),
  ];
}

/** @param {View} view @param {AuditEntry} entry */
function details(view, entry) {
  const { sessionId } = entry;
  const callId = JSON.parse(entry.detailJson || "{}").call_id;
  dialog(entry.action, () => [
    facts([
      ["Time", moment(entry.time)],
      ["Id", code(entry.id)],
      ["Result", entry.result && resultBadge(entry.result)],
      ["Capability", entry.capabilityId],
      ["Tool", entry.tool],
      ["Call", callId && h("a", { href: view.link(["monitor", "call", callId]), className: "mono" }, callId)],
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
