// Forms that show each of the API's complaints at the field that it is about.
import { Refusal } from "./api.js";
import { code, div, fill, h, newId, span } from "./dom.js";
import { prose } from "./text.js";
import { busy, messageOf, notice } from "./ui.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

/** @param {Partial<HTMLInputElement>} properties */
export const input = (properties = {}) => h("input", { autocomplete: "off", spellcheck: false, ...properties });

/** Filters a list while the user types. @param {string} label @param {string} value @param {(text: string) => unknown} filter */
export function searchBox(label, value, filter) {
  const control = input({ type: "search", value, placeholder: label, ariaLabel: label });
  control.oninput = () => filter(control.value.trim());
  control.onkeydown = (event) => event.key === "Enter" && event.preventDefault();
  return control;
}

/** A box to tick, with its words. @param {Child} label */
export function tick(label, checked = false) {
  const control = h("input", { type: "checkbox", checked });
  return { control, node: h("label", { className: "row tick" }, control, span("", label)) };
}

/** @param {string} label */
export const optional = (label) => [label, span("muted", " optional")];

/** Names, one a line. @param {string[]} items @param {Partial<HTMLTextAreaElement>} properties */
export function listInput(items, properties = {}) {
  const rows = Math.min(8, Math.max(2, items.length));
  return h("textarea", { value: items.join("\n"), rows, spellcheck: false, ...properties });
}

/** @param {string[][]} options Values with their labels, and perhaps the name of a group. @param {string} value @param {Partial<HTMLSelectElement>} properties */
export function select(options, value, properties = {}) {
  const groups = [...Map.groupBy(options, ([, , group]) => group)].map(([label, members]) => {
    const items = members.map(([each, text]) => h("option", { value: each, selected: each === value }, text ?? each));
    return label ? h("optgroup", { label }, items) : items;
  });
  const control = h("select", properties, groups);
  if (options.some(([each]) => each === value)) control.value = value;
  return control;
}

/** @param {boolean} checked @param {Partial<HTMLInputElement>} properties */
export const toggle = (checked, properties = {}) => h("input", { type: "checkbox", role: "switch", checked, ...properties });

/**
 * @param {Child} label @param {Control | HTMLFieldSetElement} control
 * @param {{help?: Child, at?: string, after?: Child}} more `at` is the JSON pointer by which the API names the field.
 */
export function field(label, control, { help, at, after } = {}) {
  control.id = newId();
  const caption = h("label", { id: newId(), htmlFor: control.id }, label);
  const [hint, error] = ["hint", "error"].map((className) => h("p", { className, id: newId() }));
  control.setAttribute("aria-labelledby", caption.id);
  control.setAttribute("aria-describedby", `${hint.id} ${error.id}`);
  const whole = div("field", div("caption", caption, fill(hint, help)), div("control", control, error, after));
  if (at) whole.dataset.at = at;
  return whole;
}

/** Boxes to tick. `chosen` gives the ticked values, the earlier ones first. @param {string[][]} options @param {string[]} ticked */
export function checklist(options, ticked, none = "") {
  const boxes = options.map(([value]) => h("input", { type: "checkbox", value, checked: ticked.includes(value) }));
  const labels = boxes.map((box, at) => h("label", {}, box, box.value, span("muted", options[at][1])));
  const chosen = () => {
    const now = boxes.filter((box) => box.checked).map((box) => box.value);
    return [...new Set([...ticked.filter((value) => now.includes(value)), ...now])];
  };
  return { control: h("fieldset", { className: "checklist" }, labels.length ? labels : span("muted", none)), chosen };
}

/** @param {string} label @param {Partial<HTMLButtonElement>} properties */
export const submit = (label, properties = {}) => h("button", { className: "primary", ...properties }, label);

/** @param {() => unknown} work @param {Child} fields @param {Child[]} actions */
export function form(work, fields, ...actions) {
  const general = div("general");
  const whole = h("form", { noValidate: true }, div("fields", fields), general, actions.some(Boolean) && h("footer", {}, actions));
  whole.onsubmit = (event) => {
    event.preventDefault();
    for (const shown of [general, ...whole.querySelectorAll(".field .error")]) fill(shown);
    for (const control of whole.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
    busy(whole, work, (error) => show(error, whole, general));
  };
  return whole;
}

/** Puts each complaint at the nearest field, with the rest of its path, and the others below. @param {unknown} error @param {HTMLFormElement} whole @param {Element} general */
function show(error, whole, general) {
  const fields = /** @type {HTMLElement[]} */ ([...whole.querySelectorAll("[data-at]:not([hidden])")]);
  fields.sort((one, other) => String(other.dataset.at).length - String(one.dataset.at).length);
  const violations = error instanceof Refusal ? error.violations : [];
  const unplaced = violations.flatMap(({ field: at, description }) => {
    // A connector's missing setting is reported at the object that lacks it.
    const lacking = /^missing field `(\w+)`/.exec(description)?.[1];
    const [path, missing] = [lacking ? `${at}/${lacking}` : at.replace(/^\/$/, ""), lacking || description.endsWith(" is a required property")];
    const found = fields.find((each) => `${path}/`.startsWith(`${each.dataset.at}/`));
    const rest = path.slice(found?.dataset.at?.length);
    const words = span("", rest && [code(rest), " "], missing ? "This is required." : prose(description));
    found?.querySelector(":scope > .control > .error")?.append(words);
    found?.querySelector("[aria-describedby]")?.setAttribute("aria-invalid", "true");
    return found ? [] : div("", words);
  });
  if (unplaced.length || !violations.length) fill(general, notice("bad", unplaced.length ? unplaced : messageOf(error)));
  const first = whole.querySelector("[aria-invalid]");
  /** @type {HTMLElement | null | undefined} */ (first?.querySelector("input, select, textarea") ?? first)?.focus();
  (first?.parentElement?.querySelector(":scope > .error") ?? general).scrollIntoView({ block: "nearest" });
}

/** A complaint of the console's own, about the field `at`. @param {string} at @param {string} description */
export function complaint(at, description) {
  return Object.assign(new Refusal({ message: description }), { violations: [{ field: at, description }] });
}
