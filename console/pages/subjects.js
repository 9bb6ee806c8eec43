// Registered subjects, with their roles and what is left of their allowances.
import { all, rpc } from "../api.js";
import { div, h, link, span } from "../dom.js";
import { checklist, field, formDialog, input, listInput, removeButton, submit } from "../form.js";
import { lines, pointer } from "../text.js";
import { button, chips, empty, messageOf, meter, panel, table, toast } from "../ui.js";

const PAGE_SIZE = 20;

/** @param {View} view @returns {Promise<Child>} */
export async function subjects(view) {
  const { tenant, canChange } = view;
  const pageToken = view.query.get("page") ?? "";
  const { subjects, nextPageToken } = await rpc("ListSubjects", { tenant, pageSize: PAGE_SIZE, pageToken });
  const row = async (/** @type {Subject} */ it) => {
    const { subject } = it;
    return [
      div("name", link(view.link(["access"], { subject }), subject)),
      chips(it.roles),
      chips(it.deny),
      await rpc("ListTools", { tenant, subject }).then(allowances, messageOf),
      div(
        "row end",
        h("a", { className: "button quiet", href: view.link(["settings"], { subject }) }, "Settings"),
        canChange && button("Edit", () => edit(view, it), { className: "quiet", ariaLabel: `Edit ${subject}` }),
        canChange && removeButton("Delete", subject, "Its roles and settings are removed. Its records and keys stay.", async () => {
          await rpc("DeleteSubject", { tenant, subject });
          await view.refresh();
        }),
      ),
    ];
  };
  const add = canChange && button("New subject", () => edit(view), { className: "primary" });
  const lead = "A subject is whoever uses up an allowance: an invitation code, an API key or a user.";
  if (!subjects.length && !pageToken) return panel({}, empty("shield", "No subjects yet", `${lead} A backend can also name one without registering it.`, add));
  const turn = (/** @type {string} */ label, /** @type {string} */ page) => h("a", { className: "button", href: view.link(["access", "subjects"], { page }) }, label);
  return panel(
    { title: "Subjects", lead, actions: add },
    table(["Subject", "Roles", "Denied", "Quota", ""], await Promise.all(subjects.map(row))),
    (pageToken || nextPageToken) && h("footer", {}, pageToken && turn("First page", ""), nextPageToken && turn("Next page", nextPageToken)),
  );
}

/** The quotas that have a limit or a use. @param {Listing} listing */
export function meters({ capabilities }) {
  return capabilities.flatMap(({ id, quotas }) =>
    quotas.filter(({ limit, used }) => limit !== undefined || used !== "0").map((quota) => meter(quota, quotas.length > 1 ? `${id} ${quota.name}` : id)),
  );
}

/** @param {Listing} listing */
function allowances(listing) {
  const shown = meters(listing);
  return shown.length ? div("meters", shown) : span("muted", "No limit");
}

/** @param {View} view @param {Subject} [it] */
async function edit(view, it) {
  const known = await all("ListRoles", "roles", { tenant: view.tenant });
  const name = input({ value: it?.subject ?? "", disabled: !!it, placeholder: "code:spring" });
  const roles = checklist(known.map((role) => [role.name]), it?.roles ?? [], "There are no roles yet.");
  const deny = listInput(it?.deny ?? []);
  const fields = {
    deny: field("Denied", deny, { help: "Capabilities or tools that it never gets, one per line." }),
    name: field("Subject", name, { help: "code:<id>, api_key:<id> or user:<id>" }),
  };
  formDialog(it ? `Edit ${it.subject}` : "New subject", [fields.name, field("Roles", roles.control), fields.deny], submit("Save"), async () => {
    const id = it?.subject ?? name.value.trim();
    fields.deny.dataset.at = pointer("subjects", id, "deny");
    fields.name.dataset.at = pointer("subjects", id);
    const denied = it || deny.value ? { names: lines(deny.value) } : undefined;
    await rpc("Apply", { tenant: view.tenant, subjects: { [id]: { roles: { names: roles.chosen() }, deny: denied } } });
    toast(`${id} is saved.`);
    await view.refresh();
  });
}
