// Fields for a JSON Schema. The mesh checks the values; these only help to type them.
import { div, fill, h, span } from "./dom.js";
import { complaint, field, input, listInput, select } from "./form.js";
import { jsonNumber, jsonObject, lines, pointer, pretty } from "./text.js";
import { button } from "./ui.js";

/** @typedef {{control: import("./form.js").Control, hint?: string, json: () => string}} Editor */

const LONG_TEXT = 300;

/** `json` gives the object as text, without the fields that are empty. @param {any} schema @param {Record<string, unknown>} values */
export function schemaFields(schema, values = {}) {
  const editors = Object.entries(schema?.properties ?? {}).map(([name, property]) => {
    const at = pointer(name);
    const editor = editorFor(property ?? {}, Object.hasOwn(values, name) ? values[name] : undefined, at);
    const required = Array.isArray(schema.required) && schema.required.includes(name);
    editor.control.required = required;
    const help = [property?.description, editor.hint].filter((text) => typeof text === "string").join(" ");
    return { name, ...editor, node: field([name, !required && span("muted", " optional")], editor.control, { help, at }) };
  });
  const whole = h("textarea", { className: "mono", rows: 10, spellcheck: false });
  const box = div("fields");
  const fromFields = () => jsonObject(editors.filter(({ control }) => control.value !== "").map(({ name, json }) => [name, json()]));
  const fields = editors.length ? editors.map(({ node }) => node) : h("p", { className: "muted" }, "It declares no arguments.");
  const mode = button("Edit as JSON", () => {
    const toJson = !box.contains(whole);
    if (toJson) whole.value = pretty(fromFields());
    fill(box, toJson ? field("Arguments", whole) : fields);
    fill(mode, toJson ? "Back to the form" : "Edit as JSON");
  }, { className: "quiet" });
  return { node: fill(box, fields), mode, json: () => (box.contains(whole) ? whole.value : fromFields()) };
}

/** @param {any} schema @param {unknown} value @param {string} at @returns {Editor} */
function editorFor(schema, value, at) {
  const types = [schema.type].flat().filter((type) => type !== "null");
  const type = types.length === 1 ? types[0] : undefined;
  const text = (/** @type {unknown} */ each) => (typeof each === "string" ? each : (JSON.stringify(each) ?? ""));
  const given = { value: text(value), placeholder: text(schema.default ?? undefined) };
  const choices = choicesOf(schema) ?? (type === "boolean" ? [true, false] : undefined);
  if (choices) {
    const options = choices.map((choice) => [JSON.stringify(choice), text(choice)]);
    const control = select([["", given.placeholder && `Default: ${given.placeholder}`], ...options], JSON.stringify(value) ?? "");
    return { control, json: () => control.value };
  }
  if (type === "integer" || type === "number") {
    const control = input({ ...given, inputMode: "decimal" });
    const bounded = schema.minimum !== undefined && schema.maximum !== undefined;
    const hint = bounded ? `From ${schema.minimum} to ${schema.maximum}.` : undefined;
    return { control, hint, json: () => jsonNumber(control.value) };
  }
  if (type === "string") {
    const control = schema.maxLength > LONG_TEXT ? h("textarea", { ...given, rows: 2 }) : input(given);
    return { control, json: () => JSON.stringify(control.value) };
  }
  if (type === "array" && schema.items?.type === "string") {
    const control = listInput(Array.isArray(value) ? value.map(text) : []);
    return { control, hint: "One per line.", json: () => JSON.stringify(lines(control.value)) };
  }
  const control = h("textarea", { className: "mono", rows: 3, spellcheck: false, value: JSON.stringify(value) ?? "" });
  const json = () => {
    try {
      JSON.parse(control.value);
    } catch (error) {
      throw complaint(at, /** @type {Error} */ (error).message);
    }
    return control.value;
  };
  return { control, hint: "As JSON.", json };
}

/** @param {any} schema @returns {unknown[] | undefined} */
function choicesOf(schema) {
  if (Array.isArray(schema.enum)) return schema.enum;
  const variants = schema.oneOf ?? schema.anyOf;
  if (Array.isArray(variants) && variants.every((variant) => variant?.const !== undefined)) {
    return variants.map((variant) => variant.const);
  }
}
