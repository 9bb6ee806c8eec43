// What calls have cost, by day and by who or what made them.
import { all } from "../api.js";
import { columns } from "../chart.js";
import { download } from "../content.js";
import { div, fill, h, span } from "../dom.js";
import { searchBox, select } from "../form.js";
import { count, matches, word } from "../text.js";
import { button, empty, header, panel, table, tabs, tile } from "../ui.js";
import { budgets } from "./budgets.js";

const DAY_MS = 86_400_000;
const MAX_SHOWN = 100;
const MONTHS_BACK = 12;
/** The label, and the columns by their names in CSV. @type {Record<string, [string, string[]]>} */
const GROUPINGS = { capability: ["By capability", ["capability"]], tool: ["By tool", ["capability", "tool"]], subject: ["By subject", ["subject"]] };
/** What an empty cell stands for. @type {Record<string, string>} */
const UNNAMED = { capability: "Charged by your backend", subject: "Anonymous visitors", tool: "–" };

/** @param {number} ms */
const dayOf = (ms) => new Date(ms).toISOString().slice(0, 10);

/** Each with its first and last day, by the UTC clock. */
function periods() {
  const now = new Date();
  const month = (/** @type {number} */ back) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back);
  const months = Array.from({ length: MONTHS_BACK + 1 }, (_, back) => ({
    name: dayOf(month(back)).slice(0, 7),
    label: new Date(month(back)).toLocaleString(undefined, { month: "long", year: "numeric", timeZone: "UTC" }),
    days: [month(back), month(back - 1) - DAY_MS].map(dayOf),
  }));
  const recent = [7, 30, 90].map((days) => ({ name: `${days}d`, label: `Last ${days} days`, days: [+now - (days - 1) * DAY_MS, +now].map(dayOf) }));
  return [months[0], ...recent, ...months.slice(1)];
}

/** @param {View} view */
export async function usage(view) {
  return [
    header("Usage", "What calls have cost, and the budgets that cap it."),
    tabs(view, "usage", [["", "Usage"], ["budgets", "Budgets"]]),
    await (view.path[0] === "budgets" ? budgets : report)(view),
  ];
}

/** @param {UsageRow} row @param {string} column */
const cellOf = (row, column) => (column === "capability" ? row.capabilityId : row[/** @type {keyof UsageRow} */ (column)]);

/** As `capmesh usage --csv` writes it: a cell that a spreadsheet would run gets a quote in front. @param {string[]} names @param {UsageRow[]} rows */
function csv(names, rows) {
  const cell = (/** @type {string} */ text) => text.replace(/^[=+\-@\t\r]/, "'$&").replace(/^.*[",\r\n].*$/s, (whole) => `"${whole.replaceAll('"', '""')}"`);
  return [names, ...rows.map((row) => names.map((name) => cell(cellOf(row, name))))].map((line) => `${line.join(",")}\n`).join("");
}

/** @param {View} view @returns {Promise<Child>} */
async function report(view) {
  const period = periods().find(({ name }) => name === view.query.get("period")) ?? periods()[0];
  const by = Object.keys(GROUPINGS).find((name) => name === view.query.get("by")) ?? "capability";
  const [[firstDay, lastDay], [label, names]] = [period.days, GROUPINGS[by]];
  const read = (/** @type {string[]} */ groupBy) => all("GetUsage", "rows", { tenant: view.tenant, firstDay, lastDay, groupBy });
  const [daily, grouped] = await Promise.all([read(["day"]), read(names)]);
  const pickers = [
    select(periods().map((each) => [each.name, each.label]), period.name, { ariaLabel: "Period" }),
    select(Object.entries(GROUPINGS).map(([name, [text]]) => [name, text]), by, { ariaLabel: "Grouping" }),
  ];
  for (const picker of pickers) picker.onchange = () => view.go(view.link(["usage"], { period: pickers[0].value, by: pickers[1].value }));
  const save = button("Download CSV", async () =>
    download(`usage-${view.tenant}-${firstDay}-${lastDay}.csv`, csv(["day", ...names, "calls", "credits"], await read(["day", ...names]))));
  const toolbar = div("toolbar start", pickers, span("muted grow", "Days are UTC. The CSV has a line for each day."), save);
  if (!daily.length) return [toolbar, panel({}, empty("gauge", "No usage in this period", "Each call that runs is counted, whatever its outcome."))];

  const days = Array.from({ length: (Date.parse(lastDay) - Date.parse(firstDay)) / DAY_MS + 1 }, (_, at) => dayOf(Date.parse(firstDay) + at * DAY_MS));
  const total = (/** @type {"calls" | "credits"} */ key) => daily.reduce((sum, row) => sum + BigInt(row[key]), 0n).toLocaleString();
  const chart = (/** @type {"calls" | "credits"} */ key, /** @type {string} */ name) => panel({ title: `${name} a day` }, columns({
    label: `${name} by day: ${total(key)} in all`,
    times: days,
    days: true,
    format: (value) => value.toLocaleString(),
    series: [{ name, tone: "info", values: days.map((day) => Number(daily.find((row) => row.day === day)?.[key] ?? 0)) }],
  }));
  const [body, sorted] = [div("dense"), grouped.toSorted((one, other) => Number(other.credits) - Number(one.credits) || Number(other.calls) - Number(one.calls))];
  const show = (/** @type {string} */ search) => {
    const found = sorted.filter((row) => matches(search, ...names.map((name) => cellOf(row, name))));
    const rows = found.slice(0, MAX_SHOWN).map((row) => [
      ...names.map((name) => (cellOf(row, name) ? span("mono", cellOf(row, name)) : span("muted", UNNAMED[name]))),
      ...[row.calls, row.credits].map((number) => BigInt(number).toLocaleString()),
    ]);
    const rest = found.length > MAX_SHOWN && h("footer", { className: "muted" }, `These are the ${MAX_SHOWN} costliest of ${found.length.toLocaleString()}. A search or the CSV has the others.`);
    fill(body, table([...names.map((name) => word(name)), "Calls", "Credits"], rows), rest);
  };
  show("");
  return [
    toolbar,
    div("tiles", tile("Credits", total("credits"), period.label), tile("Calls", total("calls"), `on ${count(daily.length, "day")}`)),
    div("columns", chart("credits", "Credits"), chart("calls", "Calls")),
    panel({ title: label, actions: searchBox("Search", "", show) }, body),
  ];
}
