// Forms that show each of the API's complaints at the field that it is about.
import { Refusal } from "./api.js";
import { div, fill, h, newId, span } from "./dom.js";
import { prose } from "./text.js";
import { busy, button, dialog, messageOf, notice } from "./ui.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

/** @param {Partial<HTMLInputElement>} properties */
export const input = (properties = {}) => h("input", { autocomplete: "off", spellcheck: false, ...properties });

/** One item a line. @param {string[]} items @param {Partial<HTMLTextAreaElement>} properties */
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
    busy(whole, work, (error) => place(error, whole) || fill(general, notice("bad", messageOf(error))));
  };
  return whole;
}

/** Whether every complaint found its field. @param {unknown} error @param {HTMLFormElement} whole */
function place(error, whole) {
  const fields = /** @type {HTMLElement[]} */ ([...whole.querySelectorAll("[data-at]")]);
  fields.sort((one, other) => String(other.dataset.at).length - String(one.dataset.at).length);
  const placed = (error instanceof Refusal ? error.violations : []).map(({ field: at, description }) => {
    // A missing field is reported at the object that lacks it.
    const path = [at, /^missing field `(\w+)`/.exec(description)?.[1]].filter(Boolean).join("/");
    const found = fields.find((each) => `${path}/`.startsWith(`${each.dataset.at}/`));
    found?.querySelector(".error")?.append(span("", prose(description)));
    found?.querySelector("[aria-describedby]")?.setAttribute("aria-invalid", "true");
    return found;
  });
  /** @type {HTMLElement | null} */ (whole.querySelector("[aria-invalid]"))?.focus();
  return placed.length > 0 && placed.every(Boolean);
}

/** A complaint of the console's own, about the field `at`. @param {string} at @param {string} description */
export function complaint(at, description) {
  return Object.assign(new Refusal({ message: description }), { violations: [{ field: at, description }] });
}

/** A form in a dialog, which closes once the work is done. @param {Child} title @param {Child} fields @param {HTMLButtonElement} action @param {() => unknown} work */
export function formDialog(title, fields, action, work) {
  dialog(title, (close) => form(async () => (await work(), close()), fields, button("Cancel", close), action));
}

/** A button that asks before it does something for good. @param {string} verb @param {string} name @param {string} effect @param {() => unknown} work */
export function removeButton(verb, name, effect, work) {
  const ask = () => formDialog(`${verb} ${name}?`, h("p", {}, effect), submit(verb, { className: "danger" }), work);
  return button(verb, ask, { className: "quiet", ariaLabel: `${verb} ${name}` });
}
