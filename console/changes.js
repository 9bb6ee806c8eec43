// Writes to a tenant that cannot undo somebody else's: each names the revision that the user has seen.
import { Refusal, refusedWith, rpc } from "./api.js";
import { removeButton } from "./dialog.js";
import { div } from "./dom.js";
import { button, toast } from "./ui.js";

/** @param {View} view @param {object} request Of `Apply`, with an `ifRevision` in it. */
export async function apply(view, request) {
  try {
    return await rpc("Apply", { tenant: view.tenant, ...request });
  } catch (error) {
    if (!refusedWith(error, "CONFLICT") || error.message.includes("exists already")) throw error;
    throw new Refusal({ message: `${error.message}. Open it again to see how it is now.` });
  }
}

/** The tenant's rules, budgets or webhooks, which the API takes as a whole list. @template T */
export class TenantList {
  /** @param {View} view @param {"rules" | "budgets" | "webhooks"} key @param {T[]} items @param {string} revision */
  constructor(view, key, items, revision) {
    this.view = view;
    this.key = key;
    this.items = items;
    this.revision = revision;
  }

  /** Draws the page again also after a refusal, which may be due to a newer list. @param {T[]} items */
  async #save(items) {
    try {
      await apply(this.view, { [this.key]: { [this.key]: items }, ifRevision: this.revision });
    } finally {
      await this.view.refresh();
    }
  }

  /** `at` is past the end for a new item. @param {number} at @param {T} item */
  async put(at, item) {
    await this.#save(this.items.toSpliced(at, 1, item));
    toast("Saved. It holds at once, in open sessions too.");
  }

  /** @param {number} at */
  moveUp(at) {
    return this.#save(this.items.toSpliced(at - 1, 2, this.items[at], this.items[at - 1]));
  }

  /** The buttons of one row. @param {number} at @param {string} name @param {string} effect Of deleting it. @param {() => unknown} edit @param {Child} [more] */
  actions(at, name, effect, edit, more) {
    const remove = removeButton("Delete", name, effect, () => this.#save(this.items.toSpliced(at, 1)));
    return this.view.canChange && div("row end", more, button("Edit", edit, { className: "quiet", ariaLabel: `Edit ${name}` }), remove);
  }
}
