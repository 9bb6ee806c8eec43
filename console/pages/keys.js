// The tenant's keys.
import { all, rpc } from "../api.js";
import { code, div, h, link, span } from "../dom.js";
import { field, formDialog, input, removeButton, select, submit } from "../form.js";
import { count, relative, word } from "../text.js";
import { badge, button, dialog, empty, notice, panel, table, toast } from "../ui.js";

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
  const rows = list.filter((key) => withRevoked || !key.revokedAt).map((key) => {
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
      relative(key.createdAt),
      div("row end", key.revokedAt ? badge("plain", "Revoked") : view.canChange && revoke),
    ];
  });
  const add = view.canChange && button("New key", () => create(view), { className: "primary" });
  const revoked = list.some((key) => key.revokedAt) && link(view.link(["access", "keys"], withRevoked ? {} : { revoked: "1" }), `${withRevoked ? "Hide" : "Show"} revoked keys`);
  return panel(
    { title: "Keys", lead: "Only a key's hash is stored. Revoking a key closes its sessions.", actions: [revoked, add] },
    rows.length ? table(["Key", "Kind", "Subject", "Made", ""], rows) : empty("shield", "No keys yet", "Make a backend key for your server, or a subject key for one MCP client."),
  );
}

/** @param {View} view */
function create(view) {
  const kinds = KINDS.filter(([kind]) => kind !== "KEY_KIND_VIEWER" || view.key.kind === "KEY_KIND_ADMIN");
  const [kind, label, subject] = [select(kinds, ""), input(), input({ placeholder: "user:1" })];
  const forSubject = Object.assign(field("Subject", subject), { hidden: true });
  kind.onchange = () => (forSubject.hidden = kind.value !== "KEY_KIND_SUBJECT");
  formDialog("New key", [field("Label", label, { help: "What the key is for." }), field("Kind", kind), forSubject], submit("Create"), async () => {
    const request = { tenant: view.tenant, kind: kind.value, label: label.value, subject: forSubject.hidden ? "" : subject.value.trim() };
    reveal((await rpc("CreateKey", request)).secret);
    await view.refresh();
  });
}

/** @param {string} secret */
function reveal(secret) {
  const shown = input({ value: secret, readOnly: true, className: "mono", ariaLabel: "The new key", onfocus: () => shown.select() });
  // Browsers offer the clipboard only over HTTPS and on localhost.
  const copy = isSecureContext && button("Copy", async () => {
    await navigator.clipboard.writeText(secret);
    if (copy) copy.textContent = "Copied";
  });
  dialog("Your new key", () => [notice("warn", "Copy it now. It cannot be shown again."), div("row", shown, copy)]);
}
