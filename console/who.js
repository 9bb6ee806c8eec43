// Whom a session is for, and how the user names a subject.
import { all, rpc } from "./api.js";
import { fill, h, newId } from "./dom.js";
import { complaint, field, input, optional, select } from "./form.js";
import { toast } from "./ui.js";

const SUGGESTIONS = 20;
const SUBJECT = /^(code|api_key|user):./;

/** @param {Who} who */
export function nameOf({ subject, roles, owner }) {
  if (owner) return "the owner";
  return subject || (roles?.length ? `the role ${roles.join(", ")}` : "an anonymous visitor");
}

/** A subject's registration as of now. @param {View} view @param {string} subject */
export async function registration({ tenant }, subject) {
  return (await all("ListSubjects", "subjects", { tenant, contains: subject })).find((each) => each.subject === subject);
}

/**
 * The backend names the roles of a subject that is not registered, so those of its latest session stand in for them.
 * @param {View} view @param {string} subject @returns {Promise<{who: Who, note: string}>}
 */
export async function identify(view, subject) {
  const { tenant } = view;
  if (await registration(view, subject)) return { who: { subject }, note: "" };
  if (subject.startsWith("user:") && (await rpc("GetTenant", { tenant })).tenant.directory) return { who: { subject }, note: "" };
  const [{ entries }, known] = await Promise.all([
    rpc("ListAuditEntries", { tenant, subject, action: "session.open", pageSize: 1 }),
    all("ListRoles", "roles", { tenant }),
  ]);
  /** @type {string[]} */
  const last = JSON.parse(entries[0]?.detailJson ?? "{}").roles ?? [];
  const roles = last.filter((role) => known.some(({ name }) => name === role));
  const shown = roles.length ? `It is shown with those of its latest session: ${roles.join(", ")}.` : "It is shown without any, so its sessions may get other tools and limits.";
  return { who: { subject, roles }, note: `${subject} is not registered, so your backend names its roles for each session. ${shown}` };
}

/** Takes any subject, and suggests the registered ones. Put `list` into the page too. @param {View} view @param {Partial<HTMLInputElement>} properties */
export function subjectInput({ tenant }, properties = {}) {
  const [control, list] = [input({ placeholder: "user:1", ...properties }), h("datalist", { id: newId() })];
  const suggest = async () => {
    const contains = control.value.trim();
    const { subjects } = await rpc("ListSubjects", { tenant, contains, pageSize: SUGGESTIONS });
    if (contains === control.value.trim()) fill(list, subjects.map(({ subject }) => h("option", { value: subject })));
  };
  control.setAttribute("list", list.id);
  for (const type of ["focus", "input"]) control.addEventListener(type, () => suggest().catch(console.warn));
  return { control, list };
}

/** A box in a toolbar that leads to a subject's address on Enter. @param {View} view @param {string} label @param {(subject: string) => string} address */
export function subjectFinder(view, label, address) {
  const value = view.query.get("subject") ?? "";
  const { control, list } = subjectInput(view, { type: "search", value, placeholder: label, ariaLabel: label });
  const whole = h("form", {}, control, list);
  whole.onsubmit = (event) => {
    event.preventDefault();
    const subject = control.value.trim();
    // The API would refuse it, and the page would show nothing but that.
    if (subject && !SUBJECT.test(subject)) toast("Write the whole subject: code:<id>, api_key:<id> or user:<id>.", "bad");
    else view.go(address(subject));
  };
  return whole;
}

/** Fields that ask whom a session is for. @param {View} view @param {string} label */
export async function whoFields(view, label) {
  const names = (await all("ListRoles", "roles", { tenant: view.tenant })).map(({ name }) => name);
  const option = (/** @type {Who} */ who, /** @type {string[]} */ ...words) => [JSON.stringify(who), ...words];
  const others = [option({}, "An anonymous visitor"), option({ owner: true }, "The owner"), ...names.map((name) => option({ roles: [name] }, name, "A visitor with a role"))];
  const [kind, subject, role] = [select([["", "A subject"], ...others], ""), subjectInput(view), select([["", "Those that it is registered with"], ...names.map((name) => [name])], "")];
  const forSubject = [field("Subject", subject.control, { at: "/subject", after: subject.list }), field(optional("Role"), role, { help: "As your backend would name it." })];
  kind.onchange = () => forSubject.forEach((each) => (each.hidden = !!kind.value));
  /** @returns {Who} */
  const read = () => {
    if (kind.value) return JSON.parse(kind.value);
    if (!subject.control.value.trim()) throw complaint("/subject", "Name the subject, such as user:1.");
    return { subject: subject.control.value.trim(), roles: role.value ? [role.value] : [] };
  };
  return { nodes: [field(label, kind), forSubject], read };
}
