// Who gets which tool: a grid whose cells say why.
import { all, rpc } from "../api.js";
import { div, h, icon, link, span } from "../dom.js";
import { explain, nameOf } from "../explain.js";
import { input } from "../form.js";
import { word } from "../text.js";
import { button, empty, header, panel, tabs } from "../ui.js";
import { keys } from "./keys.js";
import { roles } from "./roles.js";
import { subjects } from "./subjects.js";

const ROLES_SHOWN = 8;
/** @type {Record<string, string>} */
const REASONS = {
  PERMISSION_DENIED: "No access",
  CAPABILITY_DISABLED: "Off",
  DEPENDENCY_UNMET: "Needs setup",
  AUTH_REQUIRED: "Not connected",
  CREDENTIALS_REJECTED: "Secret refused",
  QUOTA_EXHAUSTED: "Quota spent",
  TOOL_WITHHELD: "Withheld",
  CAPABILITY_UNAVAILABLE: "Unavailable",
  UNKNOWN_TOOL: "Missing",
};

/** A few words for why a tool is hidden. @param {string} reason */
export const whyHidden = (reason) => REASONS[reason] ?? word(reason);

/** @param {View} view */
export async function access(view) {
  const part = new Map([["roles", roles], ["subjects", subjects], ["keys", keys]]).get(view.path[0]) ?? grid;
  return [
    header("Access", "Who gets which tool, and why."),
    tabs(view, "access", [["", "Tools by role"], ["roles", "Roles"], ["subjects", "Subjects"], ["keys", "Keys"]]),
    await part(view),
  ];
}

/** @param {View} view @returns {Promise<Child>} */
async function grid(view) {
  const { tenant } = view;
  const [subject, from] = [view.query.get("subject") ?? "", Number(view.query.get("from")) || 0];
  const names = (await all("ListRoles", "roles", { tenant })).map(({ name }) => name);
  /** @type {[string, Who][]} */
  const columns = names.slice(from, from + ROLES_SHOWN).map((name) => [name, { roles: [name] }]);
  columns.push(["No role", {}], ["Owner", { owner: true }]);
  if (subject) columns.unshift([subject, { subject }]);
  const listings = await Promise.all(columns.map(([, who]) => rpc("ListTools", { tenant, ...who })));

  /** @param {string} capabilityId @param {string} name @param {number} at */
  const cell = (capabilityId, name, at) => {
    const same = (/** @type {{name: string, capabilityId: string}} */ tool) => tool.name === name && tool.capabilityId === capabilityId;
    const [who, reason] = [columns[at][1], listings[at].hiddenTools.find(same)?.reason];
    if (!reason && !listings[at].tools.some(same)) return h("td", { className: "muted", title: "Offered under another name" }, "·");
    const state = reason ? whyHidden(reason) : "Exposed";
    const denied = reason === "PERMISSION_DENIED";
    const properties = { className: `cell ${denied ? "" : reason ? "warn" : "good"}`, title: state, ariaLabel: `${name} for ${nameOf(who)}: ${state}` };
    return h("td", {}, button(denied ? icon("dash") : reason ? state : icon("check"), () => explain(view, name, who), properties));
  };
  const byCapability = Map.groupBy(listings.flatMap(({ tools, hiddenTools }) => [...tools, ...hiddenTools]), (tool) => tool.capabilityId);
  const groups = listings[0].capabilities.map(({ id }) => {
    const tools = [...new Set(byCapability.get(id)?.map(({ name }) => name))].sort();
    const heading = h("th", { colSpan: columns.length + 1, scope: "rowgroup" }, link(view.link(["capabilities", id]), id));
    const rows = tools.map((name) => h("tr", {}, h("th", { scope: "row", className: "mono" }, name), columns.map((_, at) => cell(id, name, at))));
    return tools.length > 0 && h("tbody", {}, h("tr", { className: "group" }, heading), rows);
  });
  if (!groups.some(Boolean)) return panel({}, empty("shield", "No tools yet", "Add a capability, and its tools show here."));

  const head = h("thead", {}, h("tr", {}, ["Tool", ...columns.map(([label]) => label)].map((label) => h("th", { scope: "col" }, label))));
  const compare = input({ type: "search", value: subject, placeholder: "Add a subject, such as user:1", ariaLabel: "Add a subject", pattern: "(code|api_key|user):.+" });
  const search = h("form", {}, compare);
  search.onsubmit = (event) => (event.preventDefault(), (location.hash = view.link(["access"], { subject: compare.value.trim() })));
  const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
    to >= 0 && to < names.length && h("a", { className: "button", href: view.link(["access"], { subject, from: String(to) }) }, label);
  return [
    div("toolbar", span("muted grow", "Open any cell to see the five terms behind it."), turn("Earlier roles", from - ROLES_SHOWN), turn("More roles", from + ROLES_SHOWN), search),
    panel({}, div("scroll", h("table", { className: "grid", onkeydown: moveInGrid }, head, groups))),
  ];
}

/** Lets the arrow keys move from cell to cell. @param {KeyboardEvent} event */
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
