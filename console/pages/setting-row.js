// One declared setting: its control, where its value comes from, and the ways to pin or reset it.
import { formDialog } from "../dialog.js";
import { div, fill, h, span } from "../dom.js";
import { listEditor, numberEditor, secretEditor, textEditor } from "../editors.js";
import { complaint, field, input, select, submit, toggle } from "../form.js";
import { pointer } from "../json.js";
import { prose } from "../text.js";
import { badge, button } from "../ui.js";

const UNFILLED = "Fill this in. To remove its value, use Reset.";
/** @type {Record<string, string>} */
const SOURCES = { SOURCE_TENANT: "the tenant", SOURCE_PLAN: "the plan", SOURCE_SHARED: "the operator" };

/** @param {Setting} setting @param {Scope} scope */
export const isSetHere = ({ source }, scope) => source === (scope.subject ? "SOURCE_SUBJECT" : scope.role ? "SOURCE_ROLE" : "SOURCE_TENANT");

/** @param {View} view @param {Setting} setting @param {Scope} scope @param {(value: unknown) => Promise<unknown>} write Saves this one alone. */
export function settingRow(view, setting, scope, write) {
  const [editor, at, label] = [editorOf(setting), pointer(setting.key), setting.label || setting.key];
  const disabled = (editor.control.disabled = !view.canChange || (setting.operatorOnly && !view.isAdmin));
  const read = () => editor.read(at) ?? unfilled(at);
  const [setHere, isSecret] = [isSetHere(setting, scope), setting.type === "secret"];
  const deleteSecret = () => {
    const effect = "It cannot be read back, so you will need its value to set it again. Tools that need it are hidden, unless a wider scope has one.";
    formDialog(`Delete the secret ${label}?`, h("p", {}, effect), submit("Delete", { className: "danger" }), () => write(null));
  };
  const small = (/** @type {string} */ verb, /** @type {string} */ ariaLabel, /** @type {() => unknown} */ work) => !disabled && button(verb, work, { className: "text", ariaLabel });
  const about = div(
    "row wrap hint",
    setHere ? badge("info", "Set here") : setting.isSet && badge("plain", `From ${setting.sourceRole ? `the role ${setting.sourceRole}` : SOURCES[setting.source]}`),
    setting.operatorOnly && badge("plain", "Operator only"),
    !isSecret && span("", `Default: ${[JSON.parse(setting.defaultJson) ?? []].flat().join(", ") || "none"}`),
    (setHere || setting.problem) && (isSecret ? small("Delete", `Delete ${label}`, deleteSecret) : small("Reset", `Reset ${label}`, () => write(null))),
    !setHere && !isSecret && setting.valueJson !== "null" && small("Set it here", `Set ${label} here`, () => write(read())),
  );
  const range = [setting.min && `at least ${setting.min}`, setting.max && `at most ${setting.max}`].filter(Boolean).join(", ");
  const node = field(label, editor.control, { help: [prose(setting.description), range && [" ", prose(`${range}.`)]], at, after: [editor.after, about] });
  if (setting.problem) fill(/** @type {Element} */ (node.querySelector(".error")), prose(setting.problem));

  const controls = () => /** @type {HTMLInputElement[]} */ ([...node.querySelectorAll("input, select, textarea")]);
  const typed = () => JSON.stringify(controls().map(({ value, checked, validity }) => [value, checked, validity.badInput]));
  let saved = typed();
  const keepAsEdit = (/** @type {Setting} */ now) => ([saved, setting.valueJson] = ["", now.valueJson]);
  return { node, setting, read, typed, keepAsEdit, isEdited: () => typed() !== saved };
}

/** @param {string} at @returns {never} */
function unfilled(at) {
  throw complaint(at, UNFILLED);
}

/** It reads `undefined` where nothing whole is typed. @param {Setting} setting @returns {import("../editors.js").Editor} */
function editorOf({ type, valueJson, isSet, choices }) {
  const value = valueJson ? JSON.parse(valueJson) : null;
  /** @param {string} [text] @returns {import("../editors.js").Editor} */
  const ofText = (text) => {
    if (!choices.length) return textEditor(text ?? "");
    const offered = [...new Set([...choices, ...(text === undefined ? [] : [text])])].map((choice) => [JSON.stringify(choice), choice]);
    const control = select(text === undefined ? [["", "Choose one"], ...offered] : offered, JSON.stringify(text) ?? "");
    return { control, read: (at) => (control.value ? JSON.parse(control.value) : unfilled(at)) };
  };
  switch (type) {
    case "bool": {
      const control = toggle(value === true);
      return { control, read: () => control.checked };
    }
    case "string_list":
      return listEditor(value ?? [], ofText);
    case "int":
      return numberEditor(value === null ? "" : valueJson);
    case "time": {
      const control = input({ type, value: value ?? "", className: "short" });
      return { control, read: () => control.value || undefined };
    }
    case "secret":
      return secretEditor(isSet ? "Stored. Type to replace it" : "Not set");
    default:
      return ofText(value ?? undefined);
  }
}
