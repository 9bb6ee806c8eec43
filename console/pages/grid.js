// Tools by role, in a grid whose cells say why and lead to a remedy.
import { all, rpc } from "../api.js";
import { div, fill, h, icon, link, redraw, span } from "../dom.js";
import { explain, whyHidden } from "../explain.js";
import { searchBox, select } from "../form.js";
import { hasReset } from "../quota.js";
import { count, matches } from "../text.js";
import { busy, button, empty, notice, panel } from "../ui.js";
import { identify, nameOf, subjectFinder } from "../who.js";

/** A filter reaches the rest. */
const [MAX_ROLES, MAX_TOOLS] = [40, 300];
const DENIED = "PERMISSION_DENIED";
/** Which rows to show, by the reasons of their cells, the owner's apart. @type {Record<string, [string, (reasons: (string | undefined)[]) => boolean]>} */
const SHOWN = {
  "": ["All tools", () => true],
  exposed: ["Exposed to a role", (reasons) => reasons.includes("")],
  blocked: ["Granted, but hidden", (reasons) => reasons.some((reason) => reason && ![DENIED, "CAPABILITY_DISABLED"].includes(reason))],
};

/** `reasons` is by capability and tool, and empty for an exposed one. @typedef {{label: string, who: Who, listing: Listing, reasons: Map<string, string>}} Column */

/** @param {View} view @returns {Promise<Child>} */
export async function grid(view) {
  const { tenant } = view;
  const query = Object.fromEntries(["subject", "tool", "role", "show"].map((name) => [name, view.query.get(name) ?? ""]));
  const [roles, compared] = await Promise.all([all("ListRoles", "roles", { tenant }), query.subject ? identify(view, query.subject) : undefined]);
  const [box, summary] = [div("scroll grid-box"), span("muted grow")];
  /** @type {Map<string, Promise<Column>>} */
  const read = new Map();
  const column = (/** @type {[string, Who]} */ [label, who]) => {
    const key = JSON.stringify(who);
    const reading = read.get(key) ?? columnOf(view, label, who).catch((error) => (read.delete(key), Promise.reject(error)));
    return read.set(key, reading).get(key) ?? reading;
  };
  /** @type {Column[]} */
  let columns = [];
  let drawing = 0;
  const draw = async () => {
    const [mine, found] = [++drawing, roles.filter(({ name }) => matches(query.role, name))];
    /** @type {[string, Who][]} */
    const wanted = found.slice(0, MAX_ROLES).map(({ name }) => [name, { roles: [name] }]);
    if (compared) wanted.unshift([query.subject, compared.who]);
    const loaded = await Promise.all([...wanted, ["No role", {}], ["Owner", { owner: true }]].map((each) => column(/** @type {[string, Who]} */ (each))));
    if (mine !== drawing) return;
    columns = loaded;
    const rows = rowsOf(columns, query);
    const part = (/** @type {number} */ most, /** @type {number} */ length, /** @type {string} */ noun) => (length > most ? `the first ${most} of ` : "") + count(length, noun);
    fill(summary, `Showing ${part(MAX_TOOLS, rows.length, "tool")} and ${part(MAX_ROLES, found.length, "role")}. Open a cell to see why, and to change it.`);
    const none = empty("shield", "No tools here", query.tool || query.show ? "None passes these filters." : "Add a capability, and its tools show here.");
    redraw(box, rows.length ? tableOf(view, columns, rows.slice(0, MAX_TOOLS), reload) : none);
  };
  const reload = () => (read.clear(), draw());
  const filter = (/** @type {string} */ name) => (/** @type {string} */ value) => {
    view.remember(Object.assign(query, { [name]: value }));
    return busy(span(""), draw);
  };
  await draw();
  view.every(5, async () => columns.some(({ listing }) => hasReset(listing)) && reload());
  const show = select(Object.entries(SHOWN).map(([value, [label]]) => [value, label]), query.show, { ariaLabel: "Show" });
  show.onchange = () => filter("show")(show.value);
  const compare = subjectFinder(view, "Add a subject's column", (subject) => view.link(["access"], { ...query, subject }));
  return [
    div("toolbar start", searchBox("Filter tools", query.tool, filter("tool")), searchBox("Filter roles", query.role, filter("role")), show, compare),
    compared?.note && notice("info", compared.note),
    panel({}, box),
    summary,
  ];
}

/** @param {View} view @param {string} label @param {Who} who @returns {Promise<Column>} */
async function columnOf({ tenant }, label, who) {
  const listing = await rpc("ListTools", { tenant, ...who });
  const tools = [...listing.hiddenTools, ...listing.tools.map((tool) => ({ ...tool, reason: "" }))];
  return { label, who, listing, reasons: new Map(tools.map(({ capabilityId, name, reason }) => [`${capabilityId} ${name}`, reason])) };
}

/** Each is a capability and a tool. The capabilities that some role is granted come first. @param {Column[]} columns @param {Record<string, string>} query */
function rowsOf(columns, query) {
  const keys = [...new Set(columns.flatMap(({ reasons }) => [...reasons.keys()]))].sort();
  const reasonsOf = (/** @type {string} */ key) => columns.slice(0, -1).map(({ reasons }) => reasons.get(key));
  const inUse = new Set(keys.filter((key) => [SHOWN.exposed, SHOWN.blocked].some(([, test]) => test(reasonsOf(key)))).map((key) => key.split(" ")[0]));
  const [, passes] = Object.hasOwn(SHOWN, query.show) ? SHOWN[query.show] : SHOWN[""];
  const rows = keys.filter((key) => matches(query.tool, key) && passes(reasonsOf(key))).map((key) => key.split(" "));
  return rows.sort(([one], [other]) => Number(inUse.has(other)) - Number(inUse.has(one)));
}

/** @param {View} view @param {Column[]} columns @param {string[][]} rows @param {() => unknown} changed */
function tableOf(view, columns, rows, changed) {
  /** @param {string} id @param {string} name @param {Column} column */
  const cell = (id, name, { who, reasons }) => {
    const reason = reasons.get(`${id} ${name}`);
    if (reason === undefined) return h("td", { className: "muted", title: "Offered under another name" }, "·");
    const [state, denied] = [reason ? whyHidden(reason) : "Exposed", reason === DENIED];
    const properties = { className: `cell ${denied ? "" : reason ? "warn" : "good"}`, title: state, ariaLabel: `${name} for ${nameOf(who)}: ${state}`, tabIndex: -1 };
    return h("td", {}, button(denied ? "–" : reason ? state : icon("check"), () => explain(view, name, who, { changed }), properties));
  };
  const groups = [...Map.groupBy(rows, ([id]) => id)].map(([id, tools]) => {
    const heading = h("th", { colSpan: columns.length + 1, scope: "rowgroup" }, link(view.link(["capabilities", id]), id));
    const row = (/** @type {string[]} */ [, name]) => h("tr", {}, h("th", { scope: "row", className: "mono", title: name }, name), columns.map((column) => cell(id, name, column)));
    return h("tbody", {}, h("tr", { className: "group" }, heading), tools.map(row));
  });
  const head = h("thead", {}, h("tr", {}, ["Tool", ...columns.map(({ label }) => label)].map((label) => h("th", { scope: "col" }, label))));
  const table = h("table", { className: "grid", onkeydown: moveInGrid }, head, groups);
  // Tab reaches one cell, and the arrow keys the others.
  table.querySelector("button")?.removeAttribute("tabindex");
  return table;
}

/** @param {KeyboardEvent} event */
function moveInGrid(event) {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  const cell = /** @type {Element} */ (event.target).closest("td");
  if (!step || !cell) return;
  event.preventDefault();
  const { rows } = /** @type {HTMLTableElement} */ (event.currentTarget);
  let [row, column] = [/** @type {HTMLTableRowElement} */ (cell.parentElement).rowIndex, cell.cellIndex];
  while (rows[(row += step[0])] && (column += step[1]) > 0 && column < rows[0].cells.length) {
    const next = rows[row].cells[column]?.querySelector("button");
    if (next) return next.focus();
  }
}
