// What the tenant's tools are doing, from the audit log and the supervisor.
import { all, rpc } from "../api.js";
import { columns, curves, ranking } from "../chart.js";
import { div, fill, h, link, redraw, span } from "../dom.js";
import { select } from "../form.js";
import { count, duration, moment, word } from "../text.js";
import { empty, header, linkButton, messageOf, notice, panel, table, tabs, tile } from "../ui.js";
import { audit } from "./audit.js";
import { call } from "./call.js";

const RANGES = [
  { name: "15m", label: "Last 15 minutes", step: 30, steps: 30, refresh: 5 },
  { name: "1h", label: "Last hour", step: 120, steps: 30, refresh: 10 },
  { name: "24h", label: "Last 24 hours", step: 1800, steps: 48, refresh: 60 },
  { name: "7d", label: "Last 7 days", step: 21600, steps: 28, refresh: 60 },
];

/** @param {View} view */
export async function monitor(view) {
  if (view.path[0] === "call") return call(view, view.path[1] ?? "");
  return [
    header("Monitor", "Real calls, how long they took, and what was refused."),
    tabs(view, "monitor", [["", "Overview"], ["audit", "Audit log"]]),
    await (view.path[0] === "audit" ? audit : overview)(view),
  ];
}

/** @param {View} view */
async function overview(view) {
  const { tenant } = view;
  const range = RANGES.find(({ name }) => name === view.query.get("range")) ?? RANGES[1];
  const picker = select(RANGES.map(({ name, label }) => [name, label]), range.name, { ariaLabel: "Period" });
  picker.onchange = () => view.go(view.link(["monitor"], { range: picker.value }));
  const [body, updated] = [div("stack"), span("muted")];
  const read = async () => {
    const request = { tenant, step: `${range.step}s`, steps: range.steps };
    const [stats, capabilities] = await Promise.all([rpc("GetCallStats", request), all("ListCapabilities", "capabilities", { tenant })]);
    redraw(body, figures(view, stats, capabilities));
    fill(updated, `Updated at ${moment(new Date().toISOString(), { timeStyle: "medium" })}`);
  };
  await read();
  view.every(range.refresh, () => read().catch((error) => fill(updated, "Out of date. ", messageOf(error))));
  return [div("toolbar", picker, updated), body];
}

/** @param {View} view @param {Responses["GetCallStats"]} stats @param {Capability[]} capabilities */
function figures(view, { total, periods, tools, refusals, truncated, toolCount }, capabilities) {
  const share = (/** @type {number} */ part) => (total.calls ? `${+((100 * part) / total.calls).toFixed(1)}%` : "–");
  const live = capabilities.filter(({ children }) => children > 0);
  const tiles = [
    ["Calls", total.calls.toLocaleString(), `${total.failed.toLocaleString()} failed`],
    ["Succeeded", share(total.succeeded), count(total.succeeded, "call")],
    ["Refused", share(total.refused), count(total.refused, "call")],
    ["Median latency", duration(total.p50Ms), `95th percentile: ${duration(total.p95Ms)}`],
    ["Live children", String(live.reduce((sum, { children }) => sum + children, 0)), `in ${count(live.length, "capability", "capabilities")}`],
  ];
  const times = periods.map(({ start }) => start);
  /** @param {string} name @param {Tone} tone @param {(stats: CallStats) => number | undefined} pick */
  const series = (name, tone, pick) => ({ name, tone, values: periods.map(({ stats }) => pick(stats)) });
  const calls = columns({
    label: `Calls over time: ${total.succeeded} succeeded, ${total.refused} refused, ${total.failed} failed`,
    times,
    format: (value) => value.toLocaleString(),
    series: [
      series("Succeeded", "info", (each) => each.succeeded),
      series("Conflict or waiting", "plain", (each) => each.calls - each.succeeded - each.refused - each.failed),
      series("Refused", "warn", (each) => each.refused),
      series("Failed", "bad", (each) => each.failed),
    ],
  });
  const latency = curves({
    label: `Latency over time: the median is ${duration(total.p50Ms)}`,
    times,
    format: duration,
    series: [series("95th percentile", "plain", (each) => each.p95Ms), series("Median", "info", (each) => each.p50Ms)],
  });
  const log = (/** @type {Record<string, string>} */ filter) => view.link(["monitor", "audit"], { action: "call", ...filter });
  const reasons = ranking(Object.entries(refusals).map(([result, number]) => [link(log({ result }), word(result)), number]), "warn");
  const children = ranking(live.map(({ id, children }) => [link(view.link(["capabilities", id]), id), children]), "info");
  const busiest = tools.map(({ capabilityId, tool, stats }) => [
    span("mono", link(log({ capabilityId, tool }), tool)),
    capabilityId,
    ...[stats.calls, stats.refused, stats.failed].map((number) => number.toLocaleString()),
    duration(stats.p50Ms),
    duration(stats.p95Ms),
  ]);
  const none = (/** @type {string} */ text) => h("p", { className: "body muted" }, text);
  const more = [`The ${tools.length} busiest of ${toolCount} that were called. `, link(view.link(["usage"], { by: "tool" }), "Usage"), " has them all."];
  const start = linkButton(view.link(["playground"]), "Open the playground");
  return [
    truncated && notice("warn", `Only the newest ${total.calls.toLocaleString()} calls are counted. Pick a shorter period.`),
    div("tiles", tiles.map(([name, value, note]) => tile(name, value, note))),
    total.calls
      ? div("columns", panel({ title: "Calls" }, calls), panel({ title: "Latency" }, latency))
      : panel({}, empty("chart", "No calls in this period", "Pick a longer period, or make a call yourself.", start)),
    div(
      "columns",
      panel({ title: "Refusals by reason" }, total.refused ? reasons : none("No call was refused.")),
      panel({ title: "Live children" }, live.length ? children : none("None. A child starts with its first call, and ends when it is idle.")),
    ),
    busiest.length > 0 && panel({ title: "Busiest tools", lead: toolCount > tools.length && more }, table(["Tool", "Capability", "Calls", "Refused", "Failed", "Median", "95th percentile"], busiest)),
  ];
}
