// Roles, and what each grants.
import { all, rpc } from "../api.js";
import { div, h } from "../dom.js";
import { checklist, complaint, field, formDialog, input, listInput, removeButton, submit } from "../form.js";
import { lines, pointer } from "../text.js";
import { badge, button, chips, empty, panel, table, toast } from "../ui.js";

/** @param {View} view @returns {Promise<Child>} */
export async function roles(view) {
  const { tenant, canChange } = view;
  const list = await all("ListRoles", "roles", { tenant });
  const rows = list.map((role) => [
    div("row", h("strong", {}, role.name), role.shared && badge("plain", "Shared")),
    chips(role.capabilities),
    chips(role.permissions),
    div(
      "row end",
      h("a", { className: "button quiet", href: view.link(["settings"], { role: role.name }) }, "Settings"),
      canChange && button("Edit", () => edit(view, list, role), { className: "quiet", ariaLabel: `Edit ${role.name}` }),
      canChange && !role.shared && removeButton("Delete", role.name, "Its settings go with it. Open sessions keep their grants.", async () => {
        await rpc("DeleteRole", { tenant, role: role.name });
        await view.refresh();
      }),
    ),
  ]);
  const add = canChange && button("New role", () => edit(view, list), { className: "primary" });
  if (!rows.length) return panel({}, empty("shield", "No roles yet", "A role grants capabilities. Make one, then give it to a subject.", add));
  const lead = "A session keeps the grants that its roles had when it opened.";
  return panel({ title: "Roles", lead, actions: add }, table(["Role", "Grants", "Permissions", ""], rows));
}

/** @param {View} view @param {Role[]} known @param {Role} [role] */
async function edit(view, known, role) {
  const capabilities = (await all("ListCapabilities", "capabilities", { tenant: view.tenant })).filter(({ reach }) => reach);
  const granted = role?.capabilities ?? [];
  const name = input({ value: role?.name ?? "", disabled: !!role });
  const whole = checklist(capabilities.map(({ id, title }) => [id, title]), granted, "There are no capabilities yet.");
  const single = listInput(granted.filter((grant) => !capabilities.some(({ id }) => id === grant)));
  const permissions = listInput(role?.permissions ?? []);
  const issuers = listInput(role?.issuedBy ?? []);
  const fields = {
    name: field("Name", name, { at: "/name", help: role?.shared && "Saving gives this tenant its own copy of the shared role." }),
    whole: field("Capabilities", whole.control),
    single: field("Single tools", single, { help: "One per line, as capability/tool." }),
    permissions: field("Permissions", permissions, { help: "One per line, such as data:read." }),
    issuers: field("Issued by", issuers, { help: "One per line: the capabilities that may give out invitation codes with this role." }),
  };
  formDialog(role ? `Edit ${role.name}` : "New role", Object.values(fields), submit("Save"), async () => {
    const id = role?.name ?? name.value.trim();
    if (!role && known.some((each) => each.name === id)) throw complaint("/name", "There is a role of this name already.");
    fields.single.dataset.at = pointer("roles", id, "capabilities");
    fields.permissions.dataset.at = pointer("roles", id, "permissions");
    fields.issuers.dataset.at = pointer("roles", id, "issued_by");
    const spec = {
      capabilities: { names: [...whole.chosen(), ...lines(single.value)] },
      permissions: { names: lines(permissions.value) },
      issuedBy: { names: lines(issuers.value) },
    };
    await rpc("Apply", { tenant: view.tenant, roles: { [id]: spec } });
    toast(`The role ${id} is saved.`);
    await view.refresh();
  });
}
