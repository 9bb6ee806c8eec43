// Registered subjects, with their roles and what is left of their allowances.
import { Refusal, all, refusedWith, rpc } from "../api.js";
import { apply } from "../changes.js";
import { expectDialog, formDialog } from "../dialog.js";
import { code, div, h, link, redraw, span } from "../dom.js";
import { listEditor } from "../editors.js";
import { complaint, field, input, listInput, searchBox, select, submit, tick } from "../form.js";
import { pointer } from "../json.js";
import { isTenantWide, quotaMeter } from "../quota.js";
import { count, lines, prose } from "../text.js";
import { badge, busy, button, chips, empty, linkButton, messageOf, notice, pager, panel, table, toast } from "../ui.js";
import { registration } from "../who.js";
import { endOf } from "./keys.js";

const PAGE_SIZE = 20;
const TYPING_MS = 200;
const LEAD = "A subject is whoever uses up an allowance: an invitation code, an API key or a user.";

/** @param {View} view @returns {Promise<Child>} */
export async function subjects(view) {
  const { tenant, canChange } = view;
  const metered = (await all("ListCapabilities", "capabilities", { tenant })).filter(({ quotas }) => quotas.length);
  const body = div("");
  let drawing = 0;
  const draw = async (/** @type {string} */ contains, /** @type {string} */ pageToken) => {
    const mine = ++drawing;
    const { subjects, nextPageToken } = await rpc("ListSubjects", { tenant, contains, pageSize: PAGE_SIZE, pageToken });
    const rows = await Promise.all(subjects.map((it) => row(view, it, metered)));
    const none = contains || pageToken
      ? empty("shield", "No subject here", contains ? "No registered subject has this in its name." : "The list now ends before this page.")
      : empty("shield", "No subjects yet", "A backend can also name a subject without registering it.");
    const pages = pager({ ...view, query: new URLSearchParams({ search: contains, page: pageToken }) }, ["access", "subjects"], nextPageToken);
    if (mine === drawing) redraw(body, rows.length ? table(["Subject", "Roles", "Denied", "Quotas", ""], rows) : none, pages && h("footer", {}, pages));
  };
  let timer = 0;
  const search = searchBox("Search subjects", view.query.get("search") ?? "", (text) => {
    view.remember({ search: text });
    clearTimeout(timer);
    timer = setTimeout(() => busy(span(""), () => draw(text, "")), TYPING_MS);
  });
  const [shared] = await Promise.all([ofTenant(view, metered), draw(search.value, view.query.get("page") ?? "")]);
  const add = canChange && button("New subject", () => edit(view), { className: "primary" });
  return [panel({ title: "Subjects", lead: LEAD, actions: [search, add] }, body), shared];
}

/** @param {View} view @param {Subject} it @param {Capability[]} metered */
async function row(view, { subject, roles, deny }, metered) {
  return [
    div("name", link(view.link(["access"], { subject }), subject)),
    chips(roles),
    chips(deny),
    await allowances(view, subject, metered).catch(messageOf),
    div(
      "row end",
      linkButton(view.link(["settings"], { subject }), "Settings", "quiet"),
      view.canChange && button("Edit", () => edit(view, subject), { className: "quiet", ariaLabel: `Edit ${subject}` }),
      view.canChange && button("Delete", () => remove(view, subject), { className: "quiet", ariaLabel: `Delete ${subject}` }),
    ),
  ];
}

/** Of the capabilities that it is granted, and that are on. @param {View} view @param {string} subject @param {Capability[]} metered */
async function allowances({ tenant }, subject, metered) {
  const own = metered.filter(({ enabled, quotas }) => enabled && quotas.some(({ tenantWide }) => !tenantWide));
  const options = { capabilities: own.map(({ id }) => id), search: true, omitHiddenTools: true };
  const states = own.length ? (await rpc("ListTools", { tenant, subject, options })).capabilities : [];
  const meters = own.flatMap((capability) => {
    const state = states.find(({ id }) => id === capability.id);
    if (state?.reason === "CHECK_FAILED") return [div("", badge("bad", "Unknown"), " ", prose(state.detail))];
    return (state?.quotas ?? []).filter(({ name }) => !isTenantWide(capability, name)).map((quota) => quotaMeter(capability, quota, { subject }));
  });
  return meters.length ? div("meters", meters) : span("muted", "–");
}

/** What holds for all subjects together. @param {View} view @param {Capability[]} metered */
async function ofTenant({ tenant }, metered) {
  const counted = metered.filter(({ enabled, quotas }) => enabled && quotas.some(({ tenantWide }) => tenantWide));
  const meters = await Promise.all(counted.map(async (capability) => {
    const shown = (/** @type {Responses["GetQuota"]} */ { quotas }) => quotas.filter(({ name }) => isTenantWide(capability, name)).map((quota) => quotaMeter(capability, quota, {}));
    return rpc("GetQuota", { tenant, capabilityId: capability.id }).then(shown, (error) => div("", code(capability.id), " ", messageOf(error)));
  }));
  const off = metered.filter(({ enabled }) => !enabled).map(({ id }) => id);
  return [
    counted.length > 0 && panel({ title: "Quotas that all subjects share" }, div("body", meters)),
    off.length > 0 && div("row wrap muted", "Switched off, so their quotas are not shown:", chips(off)),
  ];
}

/** It is read again, since the list may have been open for a while. @param {View} view @param {string} subject */
async function current(view, subject) {
  const found = await registration(view, subject);
  if (!found) throw (await view.refresh(), new Refusal({ message: `\`${subject}\` has been deleted.` }));
  return found;
}

/** @param {View} view @param {string} [existing] */
async function edit(view, existing) {
  const isWanted = expectDialog();
  const [known, it] = await Promise.all([all("ListRoles", "roles", { tenant: view.tenant }), existing ? current(view, existing) : undefined]);
  if (!isWanted()) return;
  const name = input({ value: it?.subject ?? "", disabled: !!it, placeholder: "code:spring" });
  const roles = listEditor(it?.roles ?? [], (role = "") => {
    const control = select([["", "Choose a role"], ...known.map((each) => [each.name])], role);
    return { control, read: () => control.value };
  }, { noun: "role", ordered: true });
  const deny = listInput(it?.deny ?? []);
  const fields = {
    name: field("Subject", name, { help: "code:<id>, api_key:<id> or user:<id>" }),
    roles: field("Roles", roles.control, { help: "Where several set one limit or setting, the last wins." }),
    deny: field("Denied", deny, { help: "Capabilities or tools that it never gets, one per line." }),
  };
  formDialog(it ? `Edit ${it.subject}` : "New subject", Object.values(fields), submit("Save"), async () => {
    const id = it?.subject ?? name.value.trim();
    const at = (fields.name.dataset.at = pointer("subjects", id));
    [fields.roles.dataset.at, fields.deny.dataset.at] = [`${at}/roles`, `${at}/deny`];
    const names = roles.read("").filter(Boolean);
    if (new Set(names).size < names.length) throw complaint(`${at}/roles`, "A role is named twice.");
    await apply(view, { subjects: { [id]: { roles: { names }, deny: { names: lines(deny.value) }, ifRevision: it?.revision ?? "" } } }).catch((error) => {
      throw refusedWith(error, "CONFLICT") ? complaint(at, "This subject is registered already. Edit it instead.") : error;
    });
    toast(`${id} is saved.`);
    await view.refresh();
  });
}

/** @param {View} view @param {string} subject */
async function remove(view, subject) {
  const { tenant } = view;
  const liveKeys = async () =>
    (await all("ListKeys", "keys", { tenant })).filter((key) => key.subject === subject && !endOf(key));
  const isWanted = expectDialog();
  const [{ deny }, keys] = await Promise.all([current(view, subject), liveKeys()]);
  if (!isWanted()) return;
  const revoke = tick(`Revoke its ${count(keys.length, "key")}. Otherwise it can still call the tools that are open to all.`, true);
  const fields = [
    h("p", {}, "Its roles, settings and connected accounts are removed. Its records stay, and your backend can still open sessions for it."),
    deny.length > 0 && notice("warn", "Its denials are lifted, so a session that is granted these gets them:", chips(deny)),
    keys.length > 0 && revoke.node,
  ];
  formDialog(`Delete ${subject}?`, fields, submit("Delete", { className: "danger" }), async () => {
    // First, so that no key is ever left without the denials.
    if (keys.length && revoke.control.checked) for (const { id } of await liveKeys()) await rpc("RevokeKey", { keyId: id });
    await rpc("DeleteSubject", { tenant, subject });
    await view.refresh();
  });
}
