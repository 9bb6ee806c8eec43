// Asks before anything that was typed and not saved is dropped.

/** @type {WeakMap<Element, () => boolean>} */
const checks = new WeakMap();

/** @template {HTMLElement} E @param {E} element @param {() => boolean} isEdited */
export function guard(element, isEdited) {
  checks.set(element, isEdited);
  element.dataset.guarded = "";
  return element;
}

/** Guards a form's controls as they are now. Call it again once they are saved. @param {HTMLFormElement} form */
export function guardControls(form) {
  const controls = () => /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("input:not([type=search]), select, textarea")]);
  const state = () => JSON.stringify(controls().map(({ value, checked }) => [value, checked]));
  const saved = state();
  return guard(form, () => state() !== saved);
}

/** A dialog is removed only some time after it has closed. @param {ParentNode} within */
const hasEdits = (within) => [...within.querySelectorAll("[data-guarded]:not(dialog:not([open]) *)")].some((each) => checks.get(each)?.());

/** @param {ParentNode} within */
export const mayDrop = (within = document) => !hasEdits(within) || confirm("What you have typed here is not saved. Drop it?");

addEventListener("beforeunload", (event) => hasEdits(document) && event.preventDefault());
