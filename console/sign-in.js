// Finds out who the user is: from a one-time link, from this tab's storage, or by asking for a key.
import { credential, redeem, refusedWith, rpc } from "./api.js";
import { code, div, fill, h } from "./dom.js";
import { complaint, field, form, input, submit } from "./form.js";
import { Session } from "./session.js";
import { button, messageOf, notice } from "./ui.js";
import { mayDrop } from "./unsaved.js";

export const LINK = "#code=";
/** Set over the reload that follows a sign-out which the mesh has not confirmed. */
const UNCONFIRMED = "capmesh.unconfirmed";
const KINDS = ["KEY_KIND_ADMIN", "KEY_KIND_OWNER", "KEY_KIND_VIEWER"];

/** @param {HTMLElement} app @returns {Promise<Key>} */
export async function signIn(app) {
  const linkCode = location.hash.startsWith(LINK) && location.hash.slice(LINK.length);
  if (linkCode) history.replaceState(null, "", location.pathname);
  const unconfirmed = sessionStorage.getItem(UNCONFIRMED) && notice("warn", "This tab has forgotten the key, but the mesh did not answer. A link's token may work until it expires.");
  sessionStorage.removeItem(UNCONFIRMED);
  try {
    const secret = linkCode ? await redeem(linkCode) : credential.get();
    return await (secret ? adopt(secret) : ask(app, unconfirmed));
  } catch (error) {
    if (!linkCode && refusedWith(error, "UNAUTHENTICATED")) credential.forget();
    const again = credential.get() && div("", button("Try again", () => location.reload(), { className: "text" }));
    return ask(app, notice("bad", messageOf(error), again));
  }
}

export async function signOut() {
  if (!mayDrop()) return;
  await Promise.allSettled(Session.stored().map((session) => session.close()));
  const ended = await rpc("SignOut", {}).then(() => true, (error) => refusedWith(error, "UNAUTHENTICATED"));
  sessionStorage.clear();
  if (!ended) sessionStorage.setItem(UNCONFIRMED, "yes");
  fill(document.body);
  location.replace(location.pathname);
}

/** @param {string} secret */
async function adopt(secret) {
  if (!/^[!-~]+$/.test(secret)) throw complaint("/key", "Paste the whole key, and nothing else.");
  const { key } = await rpc("GetOwnKey", {}, { key: secret });
  if (!KINDS.includes(key.kind)) throw complaint("/key", "This key is for calling tools. Use an owner, viewer or admin key.");
  // A playground's key belongs to whoever was signed in before.
  if (secret !== credential.get()) sessionStorage.clear();
  credential.set(secret);
  return key;
}

/** @param {HTMLElement} app @param {Child} [problem] @returns {Promise<Key>} */
function ask(app, problem) {
  return new Promise((resolve) => {
    const secret = input({ type: "password" });
    const help = "An owner, viewer or admin key. Only this tab keeps it.";
    const fields = [problem, field("Key", secret, { help, at: "/key" })];
    const box = div("panel", form(async () => resolve(await adopt(secret.value.trim())), fields, submit("Sign in")));
    const logo = h("img", { src: "logo.svg", alt: "", width: 44, height: 44 });
    const other = h("p", { className: "muted" }, "Or run ", code("capmesh console"), " for a link that signs in once.");
    fill(app, h("main", { className: "sign-in" }, logo, h("h1", {}, "Sign in to capmesh"), box, other));
    secret.focus();
  });
}
