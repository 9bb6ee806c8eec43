// Charts over time, and rankings.
import { div, h, span, svg } from "./dom.js";
import { moment } from "./text.js";

/** @typedef {{name: string, tone: Tone, values: (number | undefined)[]}} Series */
/** @typedef {{label: string, times: string[], series: Series[], format: (value: number) => string, days?: boolean}} Chart With `days`, each period is a UTC day. */

const DAY_MS = 86_400_000;

/** Stacked columns. @param {Chart} chart */
export function columns(chart) {
  const { times, series } = chart;
  const top = roundUp(Math.max(...times.map((_, at) => series.reduce((sum, { values }) => sum + (values[at] ?? 0), 0))));
  const marks = (/** @type {number} */ at) =>
    series.map(({ tone, values }) => !!values[at] && sized(span(`bar ${tone}`), "height", values[at] / top));
  return frame(chart, top, marks);
}

/** Lines, which break where a period has no value. @param {Chart} chart */
export function curves(chart) {
  const { times, series } = chart;
  const top = roundUp(Math.max(...series.flatMap(({ values }) => values.map((value) => value ?? 0))));
  const paths = series.flatMap(({ tone, values }) => {
    const points = values.map((value, at) => (value === undefined ? "" : `${at + 0.5} ${1 - value / top}`));
    const line = points.map((point, at) => point && `${points[at - 1] ? "L" : "M"}${point}`).join("");
    const dots = points.map((point) => point && `M${point}h0`).join("");
    return [svg("path", { class: tone, d: line }), svg("path", { class: `${tone} dots`, d: dots })];
  });
  return frame(chart, top, () => [], svg("svg", { viewBox: `0 0 ${times.length} 1`, preserveAspectRatio: "none" }, paths));
}

/** Bars, the longest first. @param {[Child, number][]} rows @param {Tone} tone */
export function ranking(rows, tone) {
  const sorted = rows.toSorted(([, one], [, other]) => other - one);
  const row = (/** @type {[Child, number]} */ [label, value]) =>
    h("li", { className: "meter" }, div("row spread", label, h("strong", {}, value.toLocaleString())), div("track", sized(span(tone), "width", value / sorted[0][1])));
  return h("ul", { className: "ranking" }, sorted.map(row));
}

/** @param {Chart} chart @param {number} top @param {(at: number) => Child} marks @param {Child} [overlay] */
function frame({ label, times, series, format, days }, top, marks, overlay) {
  const long = Date.parse(times[times.length - 1]) - Date.parse(times[0]) > DAY_MS;
  const clock = (/** @type {string} */ time) =>
    moment(time, days ? { month: "short", day: "numeric", timeZone: "UTC" } : { weekday: long ? "short" : undefined, hour: "numeric", minute: "2-digit" });
  const entry = (/** @type {Series} */ { name, tone }, /** @type {Child} */ value) => span("key", span(`swatch ${tone}`), name, value);
  const periods = times.map((time, at) => {
    const values = series.map((each) => entry(each, h("strong", {}, each.values[at] === undefined ? "–" : format(each.values[at]))));
    return div("period", marks(at), div(`tip ${at < times.length / 2 ? "right" : "left"}`, h("strong", {}, clock(time)), values));
  });
  const ticks = [...new Set([0, 1, 2, 3].map((part) => Math.round((part * (times.length - 1)) / 3)))].map((at) => span("", clock(times[at])));
  return h(
    "div",
    { className: "chart", role: "img", ariaLabel: label },
    div("y", [top, top / 2, 0].map((value) => span("", format(value)))),
    div("plot", overlay, periods),
    div("x", ticks),
    div("legend", series.map((each) => entry(each, null))),
  );
}

/** A round number at or above `value`, whose half is whole. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return unit * ([2, 4, 6, 8].find((factor) => factor * unit >= value) ?? 10);
}

/** @param {HTMLElement} element @param {"width" | "height"} side @param {number} share */
function sized(element, side, share) {
  element.style[side] = `${100 * share}%`;
  return element;
}
