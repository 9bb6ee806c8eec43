// Roles, and what each grants.
import { Refusal, all, refusedWith, rpc } from "../api.js";
import { apply } from "../changes.js";
import { expectDialog, formDialog, removeButton } from "../dialog.js";
import { div, fill, h } from "../dom.js";
import { checklist, complaint, field, input, listInput, searchBox, submit } from "../form.js";
import { pointer } from "../json.js";
import { lines, matches } from "../text.js";
import { badge, button, chips, empty, linkButton, panel, table, toast } from "../ui.js";

/** @param {View} view @returns {Promise<Child>} */
export async function roles(view) {
  const { tenant, canChange } = view;
  const list = await all("ListRoles", "roles", { tenant });
  const row = (/** @type {Role} */ role) => [
    div("row wrap name", h("strong", {}, role.name), role.shared && badge("plain", "Shared")),
    chips(role.capabilities),
    chips(role.permissions),
    div(
      "row end",
      linkButton(view.link(["settings"], { role: role.name }), "Settings", "quiet"),
      canChange && button("Edit", () => edit(view, role.name), { className: "quiet", ariaLabel: `Edit ${role.name}` }),
      canChange && !role.shared && removeButton("Delete", role.name, "Its settings go with it. Open sessions keep their grants.", async () => {
        await rpc("DeleteRole", { tenant, role: role.name });
        await view.refresh();
      }),
    ),
  ];
  const add = canChange && button("New role", () => edit(view), { className: "primary" });
  if (!list.length) return panel({}, empty("shield", "No roles yet", "A role grants capabilities. Make one, then give it to a subject.", add));
  const body = div("");
  const show = (/** @type {string} */ search) => {
    const found = list.filter(({ name, capabilities, permissions }) => matches(search, name, ...capabilities, ...permissions));
    fill(body, found.length ? table(["Role", "Grants", "Permissions", ""], found.map(row)) : empty("shield", "No role matches", "Names, grants and permissions are searched."));
  };
  const search = searchBox("Search roles", view.query.get("search") ?? "", (search) => (view.remember({ search }), show(search)));
  show(search.value);
  return panel({ title: "Roles", lead: "A session keeps the grants that its roles had when it opened.", actions: [search, add] }, body);
}

/** The role is read again, since the list may have been open for a while. @param {View} view @param {string} [existing] */
async function edit(view, existing) {
  const { tenant } = view;
  const isWanted = expectDialog();
  const [listed, known] = await Promise.all([all("ListCapabilities", "capabilities", { tenant }), all("ListRoles", "roles", { tenant })]);
  if (!isWanted()) return;
  const role = known.find(({ name }) => name === existing);
  if (existing && !role) throw (await view.refresh(), new Refusal({ message: `The role \`${existing}\` has been deleted.` }));
  const [capabilities, granted] = [listed.filter(({ reach }) => reach), role?.capabilities ?? []];
  const name = input({ value: role?.name ?? "", disabled: !!role });
  const whole = checklist(capabilities.map(({ id, title }) => [id, title]), granted, "There are no capabilities yet.");
  const single = listInput(granted.filter((grant) => !capabilities.some(({ id }) => id === grant)));
  const permissions = listInput(role?.permissions ?? []);
  const issuers = listInput(role?.issuedBy ?? []);
  const fields = {
    name: field("Name", name, { at: "/name", help: role?.shared && "What you change here stops following the shared role." }),
    whole: field("Capabilities", whole.control),
    single: field("Single tools", single, { help: "One per line, as capability/tool." }),
    permissions: field("Permissions", permissions, { help: "One per line, such as data:read." }),
    issuers: field("Issued by", issuers, { help: "One per line: the capabilities that may give out invitation codes with this role." }),
  };
  formDialog(role ? `Edit ${role.name}` : "New role", Object.values(fields), submit("Save"), async () => {
    const id = role?.name ?? name.value.trim();
    if (!id) throw complaint("/name", "Give it a name.");
    fields.single.dataset.at = pointer("roles", id, "capabilities");
    fields.permissions.dataset.at = pointer("roles", id, "permissions");
    fields.issuers.dataset.at = pointer("roles", id, "issued_by");
    const changed = (/** @type {string[]} */ names, /** @type {string[]} */ before = []) => (String(names.toSorted()) === String(before.toSorted()) ? undefined : { names });
    const spec = {
      capabilities: changed([...whole.chosen(), ...lines(single.value)], granted),
      permissions: changed(lines(permissions.value), role?.permissions),
      issuedBy: changed(lines(issuers.value), role?.issuedBy),
      ifRevision: role?.revision ?? "",
    };
    await apply(view, { roles: { [id]: spec } }).catch((error) => {
      throw refusedWith(error, "CONFLICT") ? complaint("/name", "There is a role of this name already.") : error;
    });
    toast(`The role ${id} is saved.`);
    await view.refresh();
  });
}
