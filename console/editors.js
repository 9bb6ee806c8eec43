// Controls that give back exactly what was typed, or what they were given if nothing was.
import { div, fill, h, span } from "./dom.js";
import { complaint, input } from "./form.js";
import { exactNumber } from "./json.js";
import { button, iconButton } from "./ui.js";

/**
 * `read` gets the JSON pointer of the value, for its complaints.
 * @template [T=any]
 * @typedef {{control: import("./form.js").Control | HTMLFieldSetElement, after?: Child, read: (at: string) => T}} Editor
 */

const MAX_ROWS = 8;

/**
 * Any text. An `input` would lose line breaks. While it has one line Enter sends the form, and Shift+Enter adds a line.
 * @param {string} value @param {Partial<HTMLTextAreaElement>} properties @returns {Editor<string> & {control: HTMLTextAreaElement}}
 */
export function textEditor(value, properties = {}) {
  const control = h("textarea", { value, spellcheck: false, autocomplete: "off", ...properties });
  const [untouched, after] = [control.value, span("hint")];
  const fit = () => {
    control.rows = Math.min(MAX_ROWS, control.value.split("\n").length);
    fill(after, control.value !== control.value.trim() && "It starts or ends with a space or a line break, which is kept.");
  };
  control.addEventListener("input", fit);
  control.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || control.value.includes("\n")) return;
    event.preventDefault();
    if (!event.repeat) control.form?.requestSubmit();
  };
  fit();
  // The browser has turned each carriage return into a line feed.
  return { control, after, read: () => (control.value === untouched ? value : control.value) };
}

/** @param {string} placeholder */
export const secretEditor = (placeholder = "") => textEditor("", { className: "secret", placeholder });

/** Gives `undefined` while it is empty. @param {string} value @param {Partial<HTMLInputElement> & {whole?: boolean}} options @returns {Editor & {control: HTMLInputElement}} */
export function numberEditor(value, { whole = true, ...properties } = {}) {
  const control = input({ value, inputMode: whole ? "numeric" : "decimal", className: "short", ...properties });
  const read = (/** @type {string} */ at) => {
    const number = exactNumber(control.value);
    if (control.value.trim() && (!number || (whole && !Number.isInteger(Number(control.value))))) {
      throw complaint(at, whole ? "Write a whole number." : "Write a number.");
    }
    return number;
  };
  return { control, read };
}

/**
 * A list with an editor for each item. `make` gets `undefined` for a new one.
 * @template T @param {T[]} values @param {(value: T | undefined) => Editor<T>} make @param {{noun?: string, ordered?: boolean}} options
 * @returns {Editor<T[]> & {control: HTMLFieldSetElement, isEmpty: () => boolean}}
 */
export function listEditor(values, make, { noun = "item", ordered = false } = {}) {
  /** @type {WeakMap<Element, Editor<T>>} */
  const editors = new WeakMap();
  const rows = div("items");
  const changed = () => control.dispatchEvent(new Event("input", { bubbles: true }));
  const add = (/** @type {T | undefined} */ value) => {
    const editor = make(value);
    editor.control.ariaLabel ??= `One ${noun}`;
    // The neighbour moves, so that the button keeps the focus.
    const up = iconButton("up", `Move this ${noun} up`, () => (row.previousElementSibling && row.after(row.previousElementSibling), changed()));
    const down = iconButton("down", `Move this ${noun} down`, () => (row.nextElementSibling && row.before(row.nextElementSibling), changed()));
    const remove = iconButton("cross", `Remove this ${noun}`, () => (row.remove(), more.focus(), changed()));
    const row = div("item", div("control", editor.control, editor.after), ordered && span("row repeats", up, down), remove);
    editors.set(row, editor);
    return rows.appendChild(row);
  };
  const append = () => {
    /** @type {HTMLElement | null} */ (add(undefined).querySelector("input, select, textarea"))?.focus();
    changed();
  };
  const more = button(`Add ${/^[aeiou]/.test(noun) ? "an" : "a"} ${noun}`, append, { className: "text" });
  const control = h("fieldset", { className: "list-editor" }, rows, more);
  values.forEach(add);
  const read = (/** @type {string} */ at) => [...rows.children].map((row, index) => /** @type {Editor<T>} */ (editors.get(row)).read(`${at}/${index}`));
  return { control, read, isEmpty: () => !rows.childElementCount };
}

/**
 * Names with their values.
 * @param {Record<string, string>} values
 * @param {{noun: string, name: string, value: (text: string) => Editor<string>}} options `name` is an example.
 * @returns {Editor<Record<string, string>>}
 */
export function pairsEditor(values, { noun, name: example, value: valueEditor }) {
  /** @param {string[]} [pair] @returns {Editor<string[]>} */
  const row = ([key, text] = ["", ""]) => {
    const [name, value] = [input({ value: key, placeholder: example, ariaLabel: `Name of the ${noun}`, className: "mono" }), valueEditor(text)];
    value.control.ariaLabel = `Value of the ${noun}`;
    return { control: h("fieldset", { className: "pair" }, name, value.control), after: value.after, read: (at) => [name.value.trim(), value.read(at)] };
  };
  const list = listEditor(/** @type {string[][]} */ (Object.entries(values)), row, { noun });
  const read = (/** @type {string} */ at) => {
    const pairs = list.read(at).filter(([name, value]) => name || value);
    if (pairs.some(([name]) => !name)) throw complaint(at, "Each needs a name.");
    if (new Set(pairs.map(([name]) => name)).size < pairs.length) throw complaint(at, "Two have the same name.");
    return Object.fromEntries(pairs);
  };
  return { control: list.control, read };
}
