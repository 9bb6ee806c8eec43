// Modal dialogs. One that is saving cannot be closed, so Cancel always means that nothing is saved.
import { Refusal } from "./api.js";
import { div, h, newId } from "./dom.js";
import { form, submit } from "./form.js";
import { button, iconButton } from "./ui.js";
import { guardControls, mayDrop } from "./unsaved.js";

/** @typedef {<T>(step: (signal: AbortSignal) => Promise<T>) => Promise<T>} Cancellable Runs a step that changes nothing. */

export const isSaving = () => !!document.querySelector("dialog[data-saving]");

/** Counts what the user has asked for. A dialog that is still loading opens only if it is the latest. */
let wishes = 0;

/** Call it before reading what a dialog needs. What it gives says whether the user still waits for that dialog. */
export function expectDialog() {
  const mine = ++wishes;
  return () => mine === wishes;
}

/** Those that are still loading too, since they would act on a tenant or a page that is no longer shown. */
export function closeDialogs() {
  wishes++;
  for (const open of document.querySelectorAll("dialog")) open.close();
}

/** @param {Child} title @param {(box: HTMLDialogElement) => Child} content */
export function dialog(title, content) {
  const box = h("dialog");
  const leave = () => box.dataset.saving === undefined && mayDrop(box) && box.close();
  const heading = h("h2", { id: newId(), className: "grow" }, title);
  box.setAttribute("aria-labelledby", heading.id);
  box.addEventListener("close", () => box.remove());
  // Browsers close a dialog on a second Escape whatever `cancel` says, so the key is handled here.
  box.setAttribute("closedby", "none");
  box.onkeydown = (event) => event.key === "Escape" && (event.preventDefault(), leave());
  box.append(h("header", {}, heading, iconButton("cross", "Close", leave)), div("body", content(box)));
  document.body.append(box);
  box.showModal();
  /** @type {HTMLElement | null} */ (box.querySelector(".body :is(input, select, textarea):enabled"))?.focus();
}

/**
 * A form in a dialog, which closes once the work is done.
 * @param {Child} title @param {Child} fields @param {HTMLButtonElement} action @param {(cancellable: Cancellable) => unknown} work
 */
export function formDialog(title, fields, action, work) {
  dialog(title, (box) => {
    const [cancel, closed] = [button("Cancel", () => box.close()), new AbortController()];
    box.addEventListener("close", () => closed.abort());
    const lock = (/** @type {boolean} */ saving) => {
      cancel.disabled = box.toggleAttribute("data-saving", saving);
    };
    /** @type {Cancellable} */
    const cancellable = async (step) => {
      lock(false);
      const result = await step(closed.signal);
      if (!box.open) throw new Refusal({ message: "It was cancelled." });
      lock(true);
      return result;
    };
    const save = async () => {
      lock(true);
      try {
        await work(cancellable);
      } finally {
        lock(false);
      }
      box.close();
    };
    return guardControls(form(save, fields, cancel, action));
  });
}

/** A button that asks before it does something for good. @param {string} verb @param {string} name @param {Child} effect @param {() => unknown} work */
export function removeButton(verb, name, effect, work) {
  const ask = () => formDialog(`${verb} ${name}?`, h("p", {}, effect), submit(verb, { className: "danger" }), work);
  return button(verb, ask, { className: "quiet", ariaLabel: `${verb} ${name}` });
}
