// Fields for a JSON Schema. The mesh checks the values; these only help to type them.
import { div, fill, h, span } from "./dom.js";
import { listEditor, numberEditor, textEditor } from "./editors.js";
import { complaint, field, optional, select, tick } from "./form.js";
import { isObject, parseExact, pointer, pretty } from "./json.js";
import { shapeOf } from "./schema.js";
import { button } from "./ui.js";

/** @typedef {import("./editors.js").Editor & {isEmpty: () => boolean, hint?: string}} Editor */

/** Deeper values, and those past this many fields, are typed as JSON. A schema may refer to itself. */
const [MAX_DEPTH, MAX_FIELDS] = [8, 400];
/** The kinds that have an empty value, with that value and its name. @type {Record<string, [unknown, string]>} */
const EMPTY = { string: ["", "Send empty text"], array: [[], "Send an empty list"] };

/** The form and the JSON are two views of one object, which `json` gives. @param {unknown} schema @param {Record<string, unknown>} values */
export function schemaFields(schema, values = {}) {
  const node = div("fields");
  /** @type {() => Record<string, unknown>} */
  let read;
  const showForm = (/** @type {Record<string, unknown>} */ given) => {
    const editor = new Form(schema).properties(shapeOf(schema, schema).schema, given, 0);
    fill(node, editor.nodes.length ? editor.nodes : h("p", { className: "muted" }, "It declares no arguments."));
    read = () => editor.read("");
  };
  const showJson = (/** @type {Record<string, unknown>} */ given) => {
    const editor = jsonEditor(given, 8);
    fill(node, field("Arguments", editor.control));
    read = () => {
      const typed = editor.isEmpty() ? {} : editor.read("");
      if (!isObject(typed)) throw complaint("", "The arguments must be a JSON object.");
      return typed;
    };
  };
  let isJson = false;
  const flip = () => {
    (isJson ? showForm : showJson)(read());
    isJson = !isJson;
    fill(mode, isJson ? "Back to the form" : "Edit as JSON");
  };
  const mode = button("Edit as JSON", flip, { className: "quiet" });
  showForm(parseExact(JSON.stringify(values)));
  return { node, mode, toJson: () => isJson || flip(), read: () => read(), json: () => JSON.stringify(read()) };
}

class Form {
  #fields = 0;

  /** @param {unknown} root */
  constructor(root) {
    this.root = root;
  }

  /** A value that the schema does not name gets a field too. @param {any} schema @param {Record<string, unknown>} values @param {number} depth */
  properties(schema, values, depth) {
    const [declared, given] = [new Map(Object.entries(schema.properties ?? {})), new Map(Object.entries(values))];
    const fields = [...new Set([...declared.keys(), ...given.keys()])].map((name) =>
      ({ name, ...this.#property(name, declared.get(name), schema.required.includes(name), given.get(name), depth) }));
    const read = (/** @type {string} */ at) =>
      Object.fromEntries(fields.map(({ name, read }) => [name, read(at + pointer(name))]).filter(([, value]) => value !== undefined));
    return { nodes: fields.map(({ node }) => node), read };
  }

  /** @param {string} name @param {unknown} schema @param {boolean} required @param {unknown} value @param {number} depth */
  #property(name, schema, required, value, depth) {
    const shape = shapeOf(schema, this.root);
    const blanks = new Map(/** @type {[string, unknown][]} */ ([["Leave it out", undefined]]));
    if (EMPTY[shape.kind]) blanks.set(EMPTY[shape.kind][1], EMPTY[shape.kind][0]);
    if (shape.nullable) blanks.set("Send null", null);
    const [chosen] = [...blanks].find(([, blank]) => JSON.stringify(blank) === JSON.stringify(value)) ?? [];
    const editor = this.#editor(shape, chosen ? undefined : value, required, depth);
    const blank = select([...blanks.keys()].map((label) => [label]), chosen ?? "", { className: "blank", ariaLabel: "While it is empty" });
    const follow = () => (blank.hidden = blanks.size < 2 || !editor.isEmpty());
    editor.control.addEventListener("input", follow);
    follow();
    const help = [shape.schema.description, editor.hint].filter((text) => typeof text === "string").join(" ");
    const node = field(required ? name : optional(name), editor.control, { help, after: [editor.after, blank] });
    if (required) editor.control.ariaRequired = "true";
    const read = (/** @type {string} */ at) => ((node.dataset.at = at), editor.isEmpty() ? blanks.get(blank.value) : editor.read(at));
    return { node, read };
  }

  /** A value that does not fit its shape stays JSON. @param {import("./schema.js").Shape} shape @param {any} value @param {boolean} required @param {number} depth @returns {Editor} */
  #editor({ kind, schema, choices }, value, required, depth) {
    const shown = (/** @type {unknown} */ each) => (typeof each === "string" ? each : (JSON.stringify(each) ?? ""));
    const [placeholder, isNew] = [shown(schema.default ?? undefined), value === undefined];
    const hasRoom = this.#fields++ < MAX_FIELDS && depth < MAX_DEPTH;
    const filled = (/** @type {import("./editors.js").Editor & {control: {value: string}}} */ editor) => ({ ...editor, isEmpty: () => !editor.control.value });
    const options = choices.map((choice) => [JSON.stringify(choice), shown(choice) || "(empty text)"]);
    if (kind === "choice" && (isNew || options.some(([json]) => json === JSON.stringify(value)))) {
      const control = select([["", placeholder && `Default: ${placeholder}`], ...options], JSON.stringify(value) ?? "");
      return filled({ control, read: () => parseExact(control.value) });
    }
    if ((kind === "integer" || kind === "number") && (isNew || JSON.isRawJSON(value))) {
      const bounds = [schema.minimum !== undefined && `At least ${schema.minimum}.`, schema.maximum !== undefined && `At most ${schema.maximum}.`];
      return { ...filled(numberEditor(shown(value), { whole: false, placeholder, className: "" })), hint: bounds.filter(Boolean).join(" ") };
    }
    if (kind === "string" && (isNew || typeof value === "string")) return filled(textEditor(value ?? "", { placeholder }));
    if (kind === "array" && hasRoom && (isNew || Array.isArray(value))) return listEditor(value ?? [], (item) => this.#item(schema.items, item, depth + 1));
    if (kind === "object" && hasRoom && (isNew || isObject(value))) return this.#object(schema, value, required, depth + 1);
    return jsonEditor(value, 2);
  }

  /** @param {unknown} schema @param {unknown} value @param {number} depth @returns {import("./editors.js").Editor} */
  #item(schema, value, depth) {
    const shape = shapeOf(schema, this.root);
    const editor = this.#editor(shape, value, true, depth);
    const read = (/** @type {string} */ at) => {
      if (editor.isEmpty() && !EMPTY[shape.kind]) throw complaint(at, "Fill this item in, or remove it.");
      return editor.isEmpty() ? EMPTY[shape.kind][0] : editor.read(at);
    };
    return { ...editor, read };
  }

  /** The fields of one that may be left out are made when it is asked for. @param {any} schema @param {any} value @param {boolean} required @param {number} depth @returns {Editor} */
  #object(schema, value, required, depth) {
    const [include, box] = [tick("Include it", required || value !== undefined), div("fields nested")];
    /** @type {ReturnType<Form["properties"]> | undefined} */
    let inner;
    const follow = () => {
      box.hidden = !include.control.checked;
      if (box.hidden || inner) return;
      inner = this.properties(schema, value ?? {}, depth);
      fill(box, inner.nodes.length ? inner.nodes : span("muted", "It has no fields."));
    };
    include.control.oninput = follow;
    follow();
    const control = h("fieldset", { className: "object" }, !required && include.node, box);
    return { control, read: (at) => inner?.read(at), isEmpty: () => !include.control.checked };
  }
}

/** @param {unknown} value @param {number} rows @returns {Editor} */
function jsonEditor(value, rows) {
  const control = h("textarea", { className: "mono", rows, spellcheck: false, value: pretty(JSON.stringify(value) ?? "") });
  const read = (/** @type {string} */ at) => {
    try {
      return parseExact(control.value);
    } catch (error) {
      throw complaint(at, `This is not JSON: ${/** @type {Error} */ (error).message}`);
    }
  };
  return { control, hint: "As JSON.", read, isEmpty: () => !control.value.trim() };
}
