// Finds out who the user is: from a one-time link, from this tab's storage, or by asking for a key.
import { Refusal, credential, redeem, rpc } from "./api.js";
import { code, div, fill, h } from "./dom.js";
import { complaint, field, form, input, submit } from "./form.js";
import { messageOf, notice } from "./ui.js";

export const LINK = "#code=";
const KINDS = ["KEY_KIND_ADMIN", "KEY_KIND_OWNER", "KEY_KIND_VIEWER"];

/** @param {HTMLElement} app @returns {Promise<Key>} */
export async function signIn(app) {
  const linkCode = location.hash.startsWith(LINK) && location.hash.slice(LINK.length);
  if (linkCode) history.replaceState(null, "", location.pathname);
  try {
    const secret = linkCode ? await redeem(linkCode) : credential.get();
    return await (secret ? adopt(secret) : ask(app));
  } catch (error) {
    if (!linkCode && error instanceof Refusal && error.reason === "UNAUTHENTICATED") credential.forget();
    return ask(app, notice("bad", messageOf(error)));
  }
}

export function signOut() {
  credential.forget();
  location.replace(location.pathname);
}

/** @param {string} secret */
async function adopt(secret) {
  if (!/^[!-~]+$/.test(secret)) throw complaint("/key", "Paste the whole key, and nothing else.");
  const { key } = await rpc("GetOwnKey", {}, { key: secret });
  if (!KINDS.includes(key.kind)) throw complaint("/key", "This key is for calling tools. Use an owner, viewer or admin key.");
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
