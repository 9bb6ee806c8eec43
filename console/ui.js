// The parts that pages are made of.
import { Refusal } from "./api.js";
import { code, div, h, icon, newId, span } from "./dom.js";
import { prose, relative, word } from "./text.js";

/** @param {Child} title @param {Child} lead @param {Child[]} actions */
export function header(title, lead, ...actions) {
  const words = div("grow", h("h1", { tabIndex: -1 }, title), h("p", { className: "muted" }, lead));
  return h("header", { className: "page-head" }, words, div("row", actions));
}

/** Links to the parts of a page. The first has no name in the address. @param {View} view @param {string} page @param {string[][]} parts */
export function tabs(view, page, parts) {
  const tab = (/** @type {string[]} */ [name, label]) =>
    h("a", { href: view.link([page, name]), ariaCurrent: name === (view.path[0] ?? "") ? "page" : null }, label);
  return h("nav", { className: "tabs", ariaLabel: word(page) }, parts.map(tab));
}

/** @param {{title?: Child, lead?: Child, actions?: Child}} head @param {Child[]} children */
export function panel({ title, lead, actions }, ...children) {
  const heading = h("h2", { id: newId() }, title);
  const words = div("grow", heading, lead && h("p", { className: "muted" }, lead));
  const section = h("section", { className: "panel" }, title && h("header", {}, words, div("row", actions)), children);
  if (title) section.setAttribute("aria-labelledby", heading.id);
  return section;
}

/** @param {Child[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  const head = h("tr", {}, columns.map((column) => h("th", { scope: "col" }, column)));
  return div("scroll", h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(tableRow))));
}

/** @param {Child[]} cells */
export const tableRow = (cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)));

/** Names with their values. Those without a value are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const rows = pairs.map(([name, value]) => value && div("", h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { className: "facts" }, rows);
}

/** @param {Tone} tone @param {Child[]} children */
export const badge = (tone, ...children) => span(`badge ${tone}`, children);

/** @type {Record<string, Tone>} */
const RESULT_TONES = {
  SUCCEEDED: "good", OK: "good", CONFLICT: "plain", PENDING: "info", INPUT_REQUIRED: "info",
  FAILED: "bad", UNKNOWN: "bad", TIMEOUT: "bad", CAPABILITY_CRASHED: "bad", CANCELLED: "bad", INTERNAL: "bad",
};

/** For an outcome, a verdict or the reason of a refusal. @param {string} result */
export function resultBadge(result) {
  const name = result.replace(/^(OUTCOME|VERDICT)_/, "");
  return badge(RESULT_TONES[name] ?? "warn", name === "OK" ? name : word(name));
}

/** @param {string[]} names */
export function chips(names, none = "None") {
  return names.length ? div("chips", names.map(code)) : span("muted", none);
}

/** @param {Tone} tone @param {Child[]} children */
export function notice(tone, ...children) {
  const body = div("grow", children);
  return h("div", { className: `notice ${tone}`, role: tone === "bad" ? "alert" : null }, icon(tone === "good" ? "check" : "alert"), body);
}

/** @param {unknown} error */
export const messageOf = (error) => prose(error instanceof Error ? error.message : String(error));

/** @param {import("./dom.js").Icon} picture @param {string} title @param {Child} advice @param {Child} [action] */
export function empty(picture, title, advice, action) {
  return div("empty", span("disc", icon(picture)), h("h3", {}, title), h("p", { className: "muted" }, advice), action);
}

/** @param {Quota} quota */
export function meter({ name, used, limit, remaining, resetsAt }, label = name) {
  const left = limit === undefined ? `${used} used, no limit` : `${used} of ${limit} used, ${remaining} left`;
  const bar = span(remaining === "0" ? "warn" : "info");
  bar.style.width = `${remaining === "0" ? 100 : (100 * Number(used)) / Number(limit)}%`;
  const words = div("row spread", span("", label), span("muted", left, resetsAt && ["; resets ", relative(resetsAt)]));
  return div("meter", words, limit !== undefined && div("track", bar));
}

const TOAST_MS = 6000;

/** @param {Child} message @param {Tone} tone */
export function toast(message, tone = "good") {
  const shown = notice(tone, message);
  document.getElementById("toasts")?.append(shown);
  setTimeout(() => shown.remove(), tone === "bad" ? 2 * TOAST_MS : TOAST_MS);
}

/**
 * Runs a control's work, one at a time. The control is not disabled meanwhile, which would cost it the focus.
 * @param {HTMLElement} control @param {() => unknown} work @param {(error: unknown) => void} report
 */
export async function busy(control, work, report = (error) => toast(messageOf(error), "bad")) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    if (!(error instanceof Refusal)) console.error(error);
    report(error);
  } finally {
    control.ariaBusy = null;
  }
}

/** @param {Child} label @param {() => unknown} work @param {Partial<HTMLButtonElement>} properties */
export function button(label, work, properties = {}) {
  const control = h("button", { type: "button", ...properties }, label);
  control.onclick = () => busy(control, work);
  return control;
}

/** Opens a modal dialog. `content` gets the function that closes it. @param {Child} title @param {(close: () => void) => Child} content */
export function dialog(title, content) {
  const box = h("dialog", { onclose: () => box.remove() });
  const close = () => box.close();
  const heading = h("h2", { id: newId(), className: "grow" }, title);
  box.setAttribute("aria-labelledby", heading.id);
  const cross = button(icon("cross"), close, { className: "quiet square", ariaLabel: "Close" });
  box.append(h("header", {}, heading, cross), div("body", content(close)));
  document.body.append(box);
  box.showModal();
  /** @type {HTMLElement | null} */ (box.querySelector(".body :is(input, select, textarea):enabled"))?.focus();
}
