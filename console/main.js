// The frame around the pages, and the addresses that lead to them: #/<tenant>/<page>/<more>?<query>.
import { Refusal, all, refusedWith, rpc } from "./api.js";
import { closeDialogs, formDialog, isSaving } from "./dialog.js";
import { div, fill, focusNamed, h, icon, nameOfControl, redraw, span } from "./dom.js";
import { complaint, field, input, select, submit } from "./form.js";
import { access } from "./pages/access.js";
import { addServer } from "./pages/add-server.js";
import { DECIDED, approvals } from "./pages/approvals.js";
import { capabilities } from "./pages/capabilities.js";
import { connections } from "./pages/connections.js";
import { monitor } from "./pages/monitor.js";
import { playground, stage } from "./pages/playground.js";
import { rules } from "./pages/rules.js";
import { settings } from "./pages/settings.js";
import { usage } from "./pages/usage.js";
import { webhooks } from "./pages/webhooks.js";
import { LINK, signIn, signOut } from "./sign-in.js";
import { word } from "./text.js";
import { flipTheme } from "./theme.js";
import { button, empty, header, iconButton, messageOf, panel } from "./ui.js";
import { mayDrop } from "./unsaved.js";

/** One without an icon belongs to the first, and is not in the menu. @type {[string, import("./dom.js").Icon | null, (view: View) => Promise<Child>][]} */
const PAGES = [
  ["capabilities", "blocks", capabilities],
  ["add-server", null, addServer],
  ["settings", "sliders", settings],
  ["access", "shield", access],
  ["rules", "filter", rules],
  ["connections", "link", connections],
  ["playground", "play", playground],
  ["approvals", "inbox", approvals],
  ["monitor", "chart", monitor],
  ["usage", "gauge", usage],
  ["webhooks", "send", webhooks],
];

addEventListener("hashchange", () => location.hash.startsWith(LINK) && location.reload());
const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const key = await signIn(app);
const isAdmin = key.kind === "KEY_KIND_ADMIN";
const [side, content, waiting] = [h("aside"), div("page"), span("count")];
const main = h("main", {}, content, stage);
/** @type {string[] | undefined} */
let tenants;
/** The address of the page that is shown, or on its way. */
let current = location.hash;
/** Counts the drawings of the page. Only the latest may show. */
let drawing = 0;
/** Counts the arrivals at a page. */
let visits = 0;
let countWaiting = async () => {};

const skip = button("Skip to the page", () => main.querySelector("h1")?.focus(), { className: "skip" });
fill(app, div("shell", skip, side, main));
addEventListener(DECIDED, () => countWaiting().catch(console.warn));
addEventListener("hashchange", () => {
  if (location.hash === current || location.hash.startsWith(LINK)) return;
  if (mayLeave()) arrive();
  else history.pushState(null, "", current || location.pathname);
});
addEventListener("click", (event) => {
  const href = /** @type {Element} */ (event.target).closest("a[href^='#/']")?.getAttribute("href");
  if (!href || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(href);
});
draw();

/** @param {string[]} path @param {Record<string, string>} query */
function address(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path.filter(Boolean).map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

function mayLeave() {
  return !isSaving() && mayDrop();
}

/** @type {View["go"]} */
function go(href) {
  if (!mayLeave()) return false;
  if (href !== location.hash) history.pushState(null, "", href);
  arrive();
  return true;
}

/** The old page takes no input from now on, since that would act on another tenant or scope than the address names. */
function arrive() {
  const focused = nameOfControl(document.activeElement);
  current = location.hash;
  visits++;
  closeDialogs();
  main.inert = true;
  return draw(focused);
}

/** @param {string} [focused] */
async function draw(focused) {
  const mine = ++drawing;
  main.ariaBusy = "true";
  const drawn = await page(mine).catch(failure);
  if (mine !== drawing) return;
  const path = current.split("?")[0];
  const [moved, hadFocus] = [main.dataset.path !== path, main.inert || content.contains(document.activeElement)];
  focused ??= nameOfControl(document.activeElement);
  main.dataset.path = path;
  fill(content, drawn);
  [main.ariaBusy, main.inert] = [null, false];
  if (moved) scrollTo(0, 0);
  // A control that was drawn anew keeps the focus. On another page, reading starts at the heading.
  if ((moved || hadFocus) && !focusNamed(content, focused)) main.querySelector("h1")?.focus({ preventScroll: true });
}

/** @param {number} mine */
async function page(mine) {
  const visit = visits;
  const [route, search] = current.slice(2).split("?");
  const [named, pageName, ...path] = route.split("/").map(decodeURIComponent);
  tenants ??= (await all("ListTenants", "tenants", {})).map(({ id }) => id);
  const tenant = named || tenants[0];
  const [name, picture, contentOf] = PAGES.find(([each]) => each === pageName) ?? PAGES[0];
  drawSide(tenants, tenant, picture ? name : PAGES[0][0]);
  if (!tenant) {
    const advice = "A tenant is one customer of your backend, with its own roles, settings and records.";
    const create = isAdmin && button("Create a tenant", newTenant, { className: "primary" });
    return [header("Welcome", "The mesh is running."), panel({}, empty("blocks", "No tenants yet", advice, create))];
  }
  document.title = `${word(name.replace("-", " "))} · ${tenant} · capmesh`;
  /** @type {View["every"]} */
  const every = (seconds, task) => {
    setTimeout(async () => {
      if (mine === drawing && !document.hidden) await task().catch(console.warn);
      if (mine === drawing) every(seconds, task);
    }, seconds * 1000);
  };
  countWaiting = async () => {
    const { approvals, nextPageToken } = await rpc("ListApprovals", { tenant, pageSize: 9 });
    if (mine === drawing) fill(waiting, approvals.length > 0 && `${approvals.length}${nextPageToken && "+"}`);
  };
  countWaiting().catch(() => fill(waiting));
  every(15, countWaiting);
  /** @type {View["remember"]} */
  const remember = (query) => {
    if (mine === drawing) history.replaceState(null, "", (current = address([tenant, name, ...path], query)));
  };
  // After the user has moved on, drawing again would drop what they have typed there.
  const refresh = async () => void (visit === visits && (await draw()));
  /** @type {View["link"]} */
  const link = (to, query) => address([tenant, ...to], query);
  const canChange = key.kind !== "KEY_KIND_VIEWER";
  return contentOf({ tenant, key, isAdmin, canChange, path, query: new URLSearchParams(search), link, go, remember, refresh, every });
}

/** @param {unknown} error */
function failure(error) {
  if (!(error instanceof Refusal)) console.error(error);
  const action = refusedWith(error, "UNAUTHENTICATED") ? button("Sign in again", signOut) : button("Try again", () => draw());
  return panel({}, empty("alert", "This page cannot be shown", messageOf(error), action));
}

/** @param {string[]} known @param {string | undefined} tenant @param {string} open */
function drawSide(known, tenant, open) {
  const ids = [...new Set([...known, ...(tenant && !key.tenant ? [tenant] : [])])];
  const picker = select(ids.map((id) => [id]), tenant ?? "", { ariaLabel: "Tenant", disabled: ids.length < 2 });
  const shown = picker.value;
  picker.onchange = () => go(address([picker.value, open])) || (picker.value = shown);
  const links = PAGES.map(([name, picture]) => {
    const properties = { href: address([shown, name]), ariaCurrent: name === open ? "page" : null };
    return picture && h("a", properties, icon(picture), word(name), name === "approvals" && waiting);
  });
  redraw(
    side,
    div("brand", h("img", { src: "logo.svg", alt: "", width: 26, height: 26 }), span("", "capmesh")),
    tenant && div("tenant", span("overline", "Tenant"), div("row", picker, isAdmin && iconButton("plus", "New tenant", newTenant))),
    tenant && h("nav", { ariaLabel: "Pages" }, links),
    h(
      "footer",
      {},
      div("grow", h("strong", {}, `${word(key.kind, "KEY_KIND_")} key`), div("muted clip", key.label || key.tenant)),
      iconButton("theme", "Switch between light and dark", flipTheme),
      iconButton("leave", "Sign out", signOut),
    ),
  );
}

function newTenant() {
  if (!mayDrop()) return;
  const id = input({ placeholder: "acme" });
  const help = "Letters, digits, dots, hyphens and underscores. It cannot be changed later.";
  formDialog("New tenant", field("Id", id, { help, at: "/tenant" }), submit("Create"), async () => {
    const { changes } = await rpc("Apply", { tenant: id.value.trim() });
    if (!changes.length) throw complaint("/tenant", "There is a tenant with this id already.");
    tenants = undefined;
    history.pushState(null, "", address([id.value.trim(), "capabilities"]));
    await arrive();
  });
}
