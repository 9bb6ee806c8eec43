// Forms drawn from what the manifests declare, for the tenant, a role or a subject.
import { all, rpc } from "../api.js";
import { div, fill, h, link, span } from "../dom.js";
import { field, form, input, listInput, select, submit, toggle } from "../form.js";
import { count, jsonNumber, jsonObject, lines, pointer, prose } from "../text.js";
import { badge, button, empty, header, messageOf, notice, panel, tabs, toast } from "../ui.js";
import { connectors } from "./connectors.js";

/** @typedef {{role?: string, subject?: string}} Scope */

/** @param {View} view */
export async function settings(view) {
  const part = view.path[0] === "connectors" ? connectors : view.path[0] === "owner" ? owner : declared;
  return [
    header("Settings", "How each capability behaves, and the accounts that it works with."),
    tabs(view, "settings", [["", "Capabilities"], ["connectors", "Connectors"], ["owner", "Owner"]]),
    await part(view),
  ];
}

/** @param {View} view */
async function declared(view) {
  const { tenant } = view;
  const [role, subject] = [view.query.get("role"), view.query.get("subject")];
  const scope = subject ? { subject } : role ? { role } : {};
  const [capabilities, roles, { subjects }] = await Promise.all([
    all("ListCapabilities", "capabilities", { tenant }),
    all("ListRoles", "roles", { tenant }),
    rpc("ListSubjects", { tenant, pageSize: 1000 }),
  ]);
  const named = new Set([...subjects.map((each) => each.subject), ...(subject ? [subject] : [])]);
  const picker = select(
    [
      [view.link(["settings"]), "The whole tenant"],
      ...roles.map(({ name }) => [view.link(["settings"], { role: name }), name, "A role"]),
      ...[...named].map((name) => [view.link(["settings"], { subject: name }), name, "A subject"]),
    ],
    view.link(["settings"], /** @type {Record<string, string>} */ (scope)),
    { ariaLabel: "Settings for", onchange: () => (location.hash = picker.value) },
  );
  const panels = await Promise.all(capabilities.filter(({ reach }) => reach).map((each) => settingsOf(view, each, scope)));
  const when = scope.role ? "Changes reach the sessions that open afterwards." : "Changes reach open sessions at once.";
  const none = `No capability declares a setting for ${subject ? "a subject" : role ? "a role" : "the whole tenant"}. Pick another scope above.`;
  return [
    div("toolbar", h("label", { className: "row" }, "Settings for", picker), span("muted", when)),
    panels.some(Boolean) ? panels : panel({}, empty("sliders", "Nothing to set here", none)),
  ];
}

/** @param {View} view @param {Capability} capability @param {Scope} scope */
async function settingsOf(view, { id, title }, scope) {
  const named = { tenant: view.tenant, capabilityId: id, scope };
  const head = { title: title || id, actions: link(view.link(["capabilities", id]), span("mono", id)) };
  const read = async () => (await rpc("GetSettings", named)).settings;
  /** @type {Map<string, ReturnType<typeof settingRow>>} */
  const rows = new Map();
  const show = (/** @type {Setting} */ setting) => {
    const row = settingRow(view, setting, scope, () => write([[setting.key, "null"]]));
    const old = rows.get(setting.key)?.node;
    const focused = old?.contains(document.activeElement);
    old?.replaceWith(row.node);
    if (focused) row.control.focus();
    rows.set(setting.key, row);
    return row.node;
  };
  // Only the written rows are drawn anew, so that a reset loses no other edit.
  const write = async (/** @type {string[][]} */ values) => {
    const { changed } = await rpc("SetSettings", { ...named, valuesJson: jsonObject(values) });
    (await read()).filter(({ key }) => values.some(([written]) => written === key)).forEach(show);
    toast(changed.length ? `Saved ${count(changed.length, "setting")}.` : "Nothing has changed.");
  };
  const save = () => write([...rows].filter(([, row]) => row.edited()).map(([key, row]) => [key, row.json()]));
  try {
    const fields = (await read()).map(show);
    return fields.length > 0 && panel(head, div("wide", form(save, fields, view.canChange && submit("Save"))));
  } catch (error) {
    return panel(head, div("body", notice("bad", messageOf(error))));
  }
}

/** @param {View} view @param {Setting} setting @param {Scope} scope @param {() => unknown} reset */
function settingRow(view, setting, scope, reset) {
  const { control, json } = editor(setting);
  const first = json();
  control.disabled = !view.canChange || (setting.operatorOnly && view.key.kind !== "KEY_KIND_ADMIN");
  const label = setting.label || setting.key;
  const setHere = setting.source === (scope.subject ? "SOURCE_SUBJECT" : scope.role ? "SOURCE_ROLE" : "SOURCE_TENANT");
  const from = setting.sourceRole ? `the role ${setting.sourceRole}` : setting.source === "SOURCE_TENANT" ? "the tenant" : "the operator";
  const after = div(
    "row wrap hint",
    setHere ? badge("info", "Set here") : setting.isSet && badge("plain", `From ${from}`),
    setting.operatorOnly && badge("plain", "Operator only"),
    setting.type !== "secret" && span("", `Default: ${[JSON.parse(setting.defaultJson) ?? []].flat().join(", ") || "none"}`),
    (setHere || setting.problem) && !control.disabled && button("Reset", reset, { className: "text", ariaLabel: `Reset ${label}` }),
  );
  const range = [setting.min && `at least ${setting.min}`, setting.max && `at most ${setting.max}`].filter(Boolean).join(", ");
  const help = [setting.description, setting.type === "string_list" && " One per line.", range && [" ", prose(`${range}.`)]];
  const node = field(label, control, { help, at: pointer(setting.key), after });
  if (setting.problem) fill(/** @type {Element} */ (node.querySelector(".error")), prose(setting.problem));
  return { node, control, json, edited: () => json() !== first };
}

/** @param {Setting} setting @returns {{control: import("../form.js").Control, json: () => string}} */
function editor({ type, valueJson, isSet }) {
  const value = valueJson ? JSON.parse(valueJson) : null;
  if (type === "bool") {
    const control = toggle(value === true);
    return { control, json: () => String(control.checked) };
  }
  if (type === "string_list") {
    const control = listInput(value ?? []);
    return { control, json: () => JSON.stringify(lines(control.value)) };
  }
  if (type === "int") {
    const control = input({ value: value === null ? "" : valueJson, inputMode: "numeric", className: "short" });
    return { control, json: () => (control.value.trim() ? jsonNumber(control.value) : "null") };
  }
  if (type === "time") {
    const control = input({ type, value: value ?? "", className: "short" });
    return { control, json: () => JSON.stringify(control.value || null) };
  }
  const secret = { type: "password", autocomplete: /** @type {AutoFill} */ ("new-password"), placeholder: isSet ? "Stored. Type to replace it" : "Not set" };
  const control = value?.includes("\n") ? h("textarea", { value, rows: 4 }) : input(type === "secret" ? secret : { value: value ?? "" });
  return { control, json: () => JSON.stringify(control.value) };
}

/** @param {View} view */
async function owner(view) {
  const { owner = {} } = (await rpc("GetTenant", { tenant: view.tenant })).tenant;
  const [name, email, zone] = [owner.fullName, owner.email, owner.timezone].map((value = "") => input({ value, disabled: !view.canChange }));
  const fields = [
    field("Name", name, { at: "/owner/full_name" }),
    field("Email", email, { at: "/owner/email", help: "Where capabilities send notices." }),
    field("Time zone", zone, { at: "/owner/timezone", help: "An IANA name, such as Europe/Berlin. UTC if empty." }),
  ];
  const save = async () => {
    await rpc("Apply", { tenant: view.tenant, owner: { fullName: name.value, email: email.value, timezone: zone.value.trim() || "UTC" } });
    toast("Saved.");
  };
  return panel({ title: "Owner", lead: "The person for whom the capabilities act." }, div("wide", form(save, fields, view.canChange && submit("Save"))));
}
