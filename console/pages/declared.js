// Forms drawn from what the manifests declare, for the tenant, a role or a subject.
import { Refusal, all, rpc } from "../api.js";
import { div, h, link, span } from "../dom.js";
import { complaint, form, select, submit } from "../form.js";
import { pointer } from "../json.js";
import { count } from "../text.js";
import { empty, messageOf, notice, panel, toast } from "../ui.js";
import { guard } from "../unsaved.js";
import { identify, subjectFinder } from "../who.js";
import { isSetHere, settingRow } from "./setting-row.js";

/** @param {View} view @returns {Promise<Child>} */
export async function declared(view) {
  const { tenant } = view;
  const [role, subject, capability] = ["role", "subject", "capability"].map((name) => view.query.get(name) ?? "");
  /** @type {Scope} */
  const scope = subject ? { subject } : role ? { role } : {};
  const [capabilities, roles, identity] = await Promise.all([
    all("ListCapabilities", "capabilities", { tenant }),
    all("ListRoles", "roles", { tenant }),
    subject ? identify(view, subject) : undefined,
  ]);
  const to = (/** @type {Scope} */ other) => view.link(["settings"], { ...other, capability });
  const isGone = !!scope.role && !roles.some(({ name }) => name === role);
  const options = [
    [to({}), "The whole tenant"],
    ...roles.map(({ name }) => [to({ role: name }), name, "A role"]),
    ...(subject || isGone ? [[to(scope), subject || role, subject ? "A subject" : "No such role"]] : []),
  ];
  const picker = select(options, to(scope), { ariaLabel: "Settings for" });
  picker.onchange = () => view.go(picker.value) || (picker.value = to(scope));
  const when = scope.role ? "Changes reach the sessions that open afterwards." : "Changes reach open sessions at once.";
  const toolbar = div("toolbar start", h("label", { className: "row" }, "Settings for", picker), subjectFinder(view, "Or for a subject", (name) => to({ subject: name })), span("muted", when));
  if (isGone) return [toolbar, panel({}, empty("sliders", "There is no such role", `The role ${role} has been deleted, or never existed.`))];

  const wanted = capabilities.filter(({ id, reach }) => reach && (!capability || id === capability));
  const panels = await Promise.all(wanted.map((each) => settingsOf(view, each, scope, identity?.who.roles ?? [])));
  const none = `${capability || "No capability"} declares ${capability ? "no" : "a"} setting for ${subject ? "a subject" : role ? "a role" : "the whole tenant"}. Pick another scope above.`;
  return [
    toolbar,
    identity?.note && notice("info", identity.note),
    panels.some(Boolean) ? panels : panel({}, empty("sliders", "Nothing to set here", none)),
    capability && link(view.link(["settings"], scope), "Show the settings of all capabilities"),
  ];
}

/** The API resolves a subject's values through its registered roles, so `roles` are laid over those of one that has none. @param {object} named @param {Scope} scope @param {string[]} roles */
async function settingsIn(named, scope, roles) {
  const scopes = [scope, ...roles.toReversed().map((role) => ({ role }))];
  const [own, ...ofRoles] = await Promise.all(scopes.map(async (each) => (await rpc("GetSettings", { ...named, scope: each })).settings));
  return own.map((setting) => {
    const given = !isSetHere(setting, scope) && ofRoles.flat().find(({ key, sourceRole }) => key === setting.key && sourceRole);
    return given ? { ...setting, valueJson: given.valueJson, isSet: true, source: given.source, sourceRole: given.sourceRole } : setting;
  });
}

/** @param {View} view @param {Capability} capability @param {Scope} scope @param {string[]} roles */
async function settingsOf(view, { id, title }, scope, roles) {
  const named = { tenant: view.tenant, capabilityId: id };
  const head = { title: title || id, actions: link(view.link(["capabilities", id]), span("mono", id)) };
  const read = () => settingsIn(named, scope, roles);
  /** @type {Map<string, ReturnType<typeof settingRow>>} */
  const rows = new Map();
  const show = (/** @type {Setting} */ setting) => {
    const row = settingRow(view, setting, scope, (value) => write([[setting.key, value]]));
    const old = rows.get(setting.key)?.node;
    const focused = old?.contains(document.activeElement);
    old?.replaceWith(row.node);
    if (focused) /** @type {HTMLElement | null} */ (row.node.querySelector("input, select, textarea"))?.focus();
    rows.set(setting.key, row);
    return row.node;
  };
  /** Refuses once to write over what has changed since it was shown. @param {string[]} keys */
  const checkUnchanged = async (keys) => {
    if (scope.role && !(await all("ListRoles", "roles", { tenant: view.tenant })).some(({ name }) => name === scope.role)) {
      throw new Refusal({ message: `The role \`${scope.role}\` has been deleted, so nothing was saved.` });
    }
    for (const now of (await read()).filter(({ key }) => keys.includes(key))) {
      const { setting } = /** @type {ReturnType<typeof settingRow>} */ (rows.get(now.key));
      if (setting.valueJson === now.valueJson) continue;
      setting.valueJson = now.valueJson;
      throw complaint(pointer(now.key), `Someone has changed this to \`${now.valueJson}\` meanwhile, so nothing was saved. Do it again to replace that.`);
    }
  };
  // Only the written rows are drawn anew, so that a reset loses no other edit.
  const write = async (/** @type {[string, unknown][]} */ values) => {
    const keys = values.map(([key]) => key);
    const typed = keys.map((key) => rows.get(key)?.typed());
    await checkUnchanged(keys);
    const { changed } = await rpc("SetSettings", { ...named, scope, valuesJson: JSON.stringify(Object.fromEntries(values)) });
    for (const setting of (await read()).filter(({ key }) => keys.includes(key))) {
      const row = /** @type {ReturnType<typeof settingRow>} */ (rows.get(setting.key));
      // What has been typed during the save stays, as an edit.
      if (row.typed() === typed[keys.indexOf(setting.key)]) show(setting);
      else row.keepAsEdit(setting);
    }
    toast(changed.length ? `Saved ${count(changed.length, "setting")}.` : "Nothing has changed.");
  };
  const edited = () => [...rows].filter(([, row]) => row.isEdited());
  const save = () => write(edited().map(([key, row]) => [key, row.read()]));
  try {
    const fields = (await read()).map(show);
    return fields.length > 0 && panel(head, div("wide", guard(form(save, fields, view.canChange && submit("Save")), () => edited().length > 0)));
  } catch (error) {
    return panel(head, div("body", notice("bad", messageOf(error))));
  }
}
