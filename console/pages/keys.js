// The tenant's keys.
import { all, rpc } from "../api.js";
import { dialog, formDialog, removeButton } from "../dialog.js";
import { code, div, fill, h, link, span } from "../dom.js";
import { field, input, searchBox, select, submit } from "../form.js";
import { count, matches, relative, word } from "../text.js";
import { badge, button, copyable, empty, notice, panel, table, toast } from "../ui.js";
import { subjectInput } from "../who.js";

/** Why a key no longer works, if it does not. */
export const endOf = (/** @type {Key} */ { revokedAt, expiresAt }) => (revokedAt ? "Revoked" : expiresAt && Date.parse(expiresAt) < Date.now() && "Expired");

const MAX_SHOWN = 100;
const KINDS = [
  ["KEY_KIND_BACKEND", "Backend: opens sessions for any subject"],
  ["KEY_KIND_SUBJECT", "Subject: acts as one subject"],
  ["KEY_KIND_OWNER", "Owner: manages this tenant"],
  ["KEY_KIND_VIEWER", "Viewer: reads and explains"],
];

/** @param {View} view @returns {Promise<Child>} */
export async function keys(view) {
  const list = (await all("ListKeys", "keys", { tenant: view.tenant })).reverse();
  const withRevoked = view.query.has("revoked");
  const row = (/** @type {Key} */ key) => {
    const own = key.id === view.key.id;
    const effect = `It stops working at once, and its sessions close.${own ? " You are signed in with this key." : ""}`;
    const revoke = removeButton("Revoke", key.label || key.id, effect, async () => {
      const { sessionsClosed } = await rpc("RevokeKey", { keyId: key.id });
      toast(`Revoked. ${count(Number(sessionsClosed), "session")} closed.`);
      await view.refresh();
    });
    return [
      div("name", div("row", h("strong", {}, key.label || "No label"), own && badge("info", "Yours")), div("muted mono", key.id)),
      word(key.kind, "KEY_KIND_"),
      key.subject ? code(key.subject) : span("muted", "–"),
      div("", relative(key.createdAt), key.expiresAt && !endOf(key) && div("hint", "Expires ", relative(key.expiresAt))),
      div("row end", endOf(key) ? badge("plain", endOf(key)) : view.canChange && revoke),
    ];
  };
  const body = div("");
  const show = (/** @type {string} */ search) => {
    const found = list.filter((key) => (withRevoked || !endOf(key)) && matches(search, key.label, key.subject, key.id));
    const none = search ? empty("shield", "No key matches", "Labels, subjects and ids are searched.") : empty("shield", "No keys yet", "Make a backend key for your server, or a subject key for one MCP client.");
    const rest = found.length > MAX_SHOWN && h("footer", { className: "muted" }, `These are the newest ${MAX_SHOWN} of ${count(found.length, "key")}. A search finds the others.`);
    fill(body, found.length ? table(["Key", "Kind", "Subject", "Made", ""], found.slice(0, MAX_SHOWN).map(row)) : none, rest);
  };
  const search = searchBox("Search keys", view.query.get("search") ?? "", (search) => (view.remember({ search, revoked: withRevoked ? "1" : "" }), show(search)));
  show(search.value);
  const add = view.canChange && button("New key", () => create(view), { className: "primary" });
  const revoked = list.some(endOf) && link(view.link(["access", "keys"], withRevoked ? {} : { revoked: "1" }), `${withRevoked ? "Hide" : "Show"} ended keys`);
  return panel({ title: "Keys", lead: "Only a key's hash is stored. Revoking a key closes its sessions.", actions: [revoked, search, add] }, body);
}

/** @param {View} view */
function create(view) {
  const kinds = KINDS.filter(([kind]) => kind !== "KEY_KIND_VIEWER" || view.isAdmin);
  const [kind, label, { control: subject, list }] = [select(kinds, ""), input(), subjectInput(view)];
  const forSubject = Object.assign(field("Subject", subject, { after: list }), { hidden: true });
  kind.onchange = () => (forSubject.hidden = kind.value !== "KEY_KIND_SUBJECT");
  formDialog("New key", [field("Label", label, { help: "What the key is for." }), field("Kind", kind), forSubject], submit("Create"), async () => {
    const request = { tenant: view.tenant, kind: kind.value, label: label.value, subject: forSubject.hidden ? "" : subject.value.trim() };
    reveal((await rpc("CreateKey", request)).secret);
    await view.refresh();
  });
}

/** @param {string} secret */
function reveal(secret) {
  dialog("Your new key", () => [notice("warn", "Copy it now. It cannot be shown again."), copyable("The new key", secret)]);
}
