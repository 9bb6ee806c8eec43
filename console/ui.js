// The parts that pages are made of.
import { Refusal } from "./api.js";
import { div, h, icon, newId, span } from "./dom.js";
import { prose, word } from "./text.js";

/** @param {Child} title @param {Child} lead @param {Child[]} actions */
export function header(title, lead, ...actions) {
  const words = div("grow", h("h1", { tabIndex: -1 }, title), h("p", { className: "muted" }, lead));
  return h("header", { className: "page-head" }, words, div("row", actions));
}

/** Links to the parts of a page. The first has no name in the address. @param {View} view @param {string} page @param {string[][]} parts */
export function tabs(view, page, parts) {
  const current = view.path[0] ?? "";
  const tab = (/** @type {string[]} */ [name, label]) =>
    h("a", { href: view.link([page, name]), ariaCurrent: name === current ? "page" : null }, label);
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

/** On a narrow screen each row becomes a card, with the columns' names beside its cells. @param {string[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  const head = h("tr", {}, columns.map((column) => h("th", { scope: "col" }, column)));
  const cell = (/** @type {Child} */ content, /** @type {number} */ at) => {
    const made = h("td", {}, content);
    made.dataset.label = columns[at];
    return made;
  };
  const body = h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map(cell))));
  return div("scroll", h("table", { className: "list" }, h("thead", {}, head), body));
}

/** @param {string} href @param {Child} label */
export const linkButton = (href, label, className = "") => h("a", { href, className: `button ${className}` }, label);

/** Links to the first and the next page of a list, if it has them. @param {View} view @param {string[]} path @param {string} next */
export function pager(view, path, next, [first, later] = ["First page", "Next page"]) {
  const to = (/** @type {string} */ page) => view.link(path, { ...Object.fromEntries(view.query), page });
  return (view.query.get("page") || next) && div("row pager", view.query.get("page") && linkButton(to(""), first), next && linkButton(to(next), later));
}

/** @param {string} name @param {string} value @param {string} note */
export function tile(name, value, note) {
  return h("div", { className: "panel tile", role: "group", ariaLabel: name }, span("muted", name), h("strong", {}, value), span("hint", note));
}

/** Names with their values. Those without a value are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const rows = pairs.map(([name, value]) => value && div("", h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { className: "facts" }, rows);
}

/** @param {Tone} tone @param {Child[]} children */
export const badge = (tone, ...children) => span(`badge ${tone}`, children);

/** @type {Record<string, Tone>} */
const RESULT_TONES = {
  SUCCEEDED: "good", OK: "good", CONFLICT: "plain", PENDING: "info", INPUT_REQUIRED: "info", RUNNING: "info",
  FAILED: "bad", UNKNOWN: "bad", TIMEOUT: "bad", CAPABILITY_CRASHED: "bad", CANCELLED: "bad", INTERNAL: "bad",
};

/** For an outcome, a verdict or the reason of a refusal. @param {string} result */
export function resultBadge(result) {
  const name = result.replace(/^(OUTCOME|VERDICT)_/, "");
  return badge(RESULT_TONES[name] ?? "warn", name === "OK" ? name : word(name));
}

const CHIPS_SHOWN = 12;

/** A long list shows its start, and the rest on request. @param {string[]} names */
export function chips(names, none = "None") {
  const chip = (/** @type {string} */ name) => h("code", { title: name }, name);
  const more = button(`${names.length - CHIPS_SHOWN} more`, () => more.replaceWith(...names.slice(CHIPS_SHOWN).map(chip)), { className: "text" });
  return names.length ? div("chips", names.slice(0, CHIPS_SHOWN).map(chip), names.length > CHIPS_SHOWN && more) : span("muted", none);
}

/** @param {Tone} tone @param {Child[]} children */
export function notice(tone, ...children) {
  const body = div("grow lines", children);
  return h("div", { className: `notice ${tone}`, role: tone === "bad" ? "alert" : null }, icon(tone === "good" ? "check" : "alert"), body);
}

/** @param {unknown} error */
export const messageOf = (error) => prose(error instanceof Error ? error.message : String(error));

/** @param {import("./dom.js").Icon} picture @param {string} title @param {Child} advice @param {Child} [action] */
export function empty(picture, title, advice, action) {
  return div("empty", span("disc", icon(picture)), h("h3", {}, title), h("p", { className: "muted lines" }, advice), action);
}

const TOAST_MS = 6000;

/** An error goes into the open dialog, which would cover it otherwise. @param {Child} message @param {Tone} tone */
export function toast(message, tone = "good") {
  const shown = notice(tone, message);
  const covering = tone === "bad" ? [...document.querySelectorAll("dialog[open]")].at(-1) : undefined;
  (covering ?? document.getElementById("toasts"))?.append(shown);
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

/** @param {import("./dom.js").Icon} picture @param {string} title @param {() => unknown} work */
export const iconButton = (picture, title, work) => button(icon(picture), work, { className: "quiet square", ariaLabel: title, title });

/** A text to copy. @param {string} label @param {string} value */
export function copyable(label, value) {
  const shown = h("input", { value, readOnly: true, className: "mono", ariaLabel: label, onfocus: () => shown.select() });
  // Browsers offer the clipboard only over HTTPS and on localhost.
  const copy = isSecureContext && button("Copy", async () => {
    await navigator.clipboard.writeText(value);
    if (copy) copy.textContent = "Copied";
  });
  return div("row", shown, copy);
}

// Nobody chose the second half of a double click, or the repeats of a held key. By then another control may be in that
// place. Within `.repeats` they only edit a form.
addEventListener("click", (event) => {
  const control = /** @type {Element} */ (event.target).closest("a, button, [role=switch]");
  if (event.detail > 1 && control && !control.closest(".repeats")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);
addEventListener("keydown", (event) => event.key === "Enter" && event.repeat && event.preventDefault(), true);
