// The frame around the pages, and the addresses that lead to them: #/<tenant>/<page>/<more>?<query>.
import { Refusal, all, rpc } from "./api.js";
import { div, fill, h, icon, span } from "./dom.js";
import { field, formDialog, input, select, submit } from "./form.js";
import { access } from "./pages/access.js";
import { approvals } from "./pages/approvals.js";
import { capabilities } from "./pages/capabilities.js";
import { monitor } from "./pages/monitor.js";
import { playground } from "./pages/playground.js";
import { settings } from "./pages/settings.js";
import { LINK, signIn, signOut } from "./sign-in.js";
import { word } from "./text.js";
import { flipTheme } from "./theme.js";
import { button, empty, header, messageOf, panel } from "./ui.js";

/** @type {[string, import("./dom.js").Icon, (view: View) => Promise<Child>][]} */
const PAGES = [
  ["capabilities", "blocks", capabilities],
  ["settings", "sliders", settings],
  ["access", "shield", access],
  ["playground", "play", playground],
  ["approvals", "inbox", approvals],
  ["monitor", "chart", monitor],
];
const CONTROLS = "a, button, input, select, textarea";

addEventListener("hashchange", () => location.hash.startsWith(LINK) && location.reload());
const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const key = await signIn(app);
const [side, main, waiting] = [h("aside"), h("main"), span("count")];
/** @type {string[] | undefined} */
let tenants;
/** Counts the drawings of the page. Only the latest may show. */
let drawing = 0;

const skip = button("Skip to the page", () => main.querySelector("h1")?.focus(), { className: "skip" });
fill(app, div("shell", skip, side, main));
addEventListener("hashchange", () => {
  for (const open of document.querySelectorAll("dialog")) open.close();
  draw();
});
draw();

/** @param {string[]} path @param {Record<string, string>} query */
function address(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path.filter(Boolean).map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

async function draw() {
  const mine = ++drawing;
  main.ariaBusy = "true";
  const content = await page(mine).catch(failure);
  if (mine !== drawing) return;
  const focused = describe(document.activeElement);
  const moved = main.dataset.path !== location.hash.split("?")[0];
  main.dataset.path = location.hash.split("?")[0];
  fill(main, content).ariaBusy = null;
  if (moved) scrollTo(0, 0);
  // A control that was drawn anew keeps the focus. On another page, reading starts at the heading.
  if (moved || document.activeElement === document.body) {
    const same = /** @type {HTMLElement[]} */ ([...main.querySelectorAll(CONTROLS)]).find((each) => describe(each) === focused);
    (same ?? main.querySelector("h1"))?.focus({ preventScroll: true });
  }
}

/** @param {Element | null} control */
function describe(control) {
  const name = control?.ariaLabel ?? control?.closest(".field")?.querySelector("label")?.textContent;
  return control?.matches(CONTROLS) && `${control.tagName} ${name ?? control.textContent}`;
}

/** @param {number} mine */
async function page(mine) {
  const [route, search] = location.hash.slice(2).split("?");
  const [named, pageName, ...path] = route.split("/").map(decodeURIComponent);
  const query = new URLSearchParams(search);
  tenants ??= (await all("ListTenants", "tenants", {})).map(({ id }) => id);
  const tenant = named || tenants[0];
  const [name, , content] = PAGES.find(([each]) => each === pageName) ?? PAGES[0];
  drawSide(tenants, tenant, name);
  if (!tenant) {
    const advice = "A tenant is one customer of your backend, with its own roles, settings and records.";
    const create = key.kind === "KEY_KIND_ADMIN" && button("Create a tenant", newTenant, { className: "primary" });
    return [header("Welcome", "The mesh is running."), panel({}, empty("blocks", "No tenants yet", advice, create))];
  }
  document.title = `${word(name)} · ${tenant} · capmesh`;
  /** @type {View["every"]} */
  const every = (seconds, task) => {
    setTimeout(async () => {
      if (mine === drawing && !document.hidden) await task().catch(console.warn);
      if (mine === drawing) every(seconds, task);
    }, seconds * 1000);
  };
  const countWaiting = async () => {
    const { approvals, nextPageToken } = await rpc("ListApprovals", { tenant, pageSize: 9 });
    if (mine === drawing) fill(waiting, approvals.length > 0 && `${approvals.length}${nextPageToken && "+"}`);
  };
  countWaiting().catch(() => fill(waiting));
  every(15, countWaiting);
  /** @type {View["link"]} */
  const link = (to, query) => address([tenant, ...to], query);
  return content({ tenant, key, canChange: key.kind !== "KEY_KIND_VIEWER", path, query, link, refresh: draw, every });
}

/** @param {unknown} error */
function failure(error) {
  if (!(error instanceof Refusal)) console.error(error);
  const signedOut = error instanceof Refusal && error.reason === "UNAUTHENTICATED";
  const action = signedOut ? button("Sign in again", signOut) : button("Try again", draw);
  return panel({}, empty("alert", "This page cannot be shown", messageOf(error), action));
}

/** @param {string[]} known @param {string | undefined} tenant @param {string} current */
function drawSide(known, tenant, current) {
  const ids = [...new Set([...known, ...(tenant && !key.tenant ? [tenant] : [])])];
  const picker = select(ids.map((id) => [id]), tenant ?? "", { ariaLabel: "Tenant", disabled: ids.length < 2 });
  picker.onchange = () => (location.hash = address([picker.value, current]));
  const small = (/** @type {import("./dom.js").Icon} */ picture, /** @type {string} */ title, /** @type {() => void} */ work) =>
    button(icon(picture), work, { className: "quiet square", ariaLabel: title, title });
  const links = PAGES.map(([name, picture]) => {
    const properties = { href: address([picker.value, name]), ariaCurrent: name === current ? "page" : null };
    return h("a", properties, icon(picture), word(name), name === "approvals" && waiting);
  });
  fill(
    side,
    div("brand", h("img", { src: "logo.svg", alt: "", width: 26, height: 26 }), "capmesh"),
    tenant && div("tenant", span("overline", "Tenant"), div("row", picker, key.kind === "KEY_KIND_ADMIN" && small("plus", "New tenant", newTenant))),
    tenant && h("nav", { ariaLabel: "Pages" }, links),
    h(
      "footer",
      {},
      div("grow", h("strong", {}, `${word(key.kind, "KEY_KIND_")} key`), div("muted clip", key.label || key.tenant)),
      small("theme", "Switch between light and dark", flipTheme),
      small("leave", "Sign out", signOut),
    ),
  );
}

function newTenant() {
  const id = input({ placeholder: "acme" });
  const help = "Letters, digits, dots, hyphens and underscores. It cannot be changed later.";
  formDialog("New tenant", field("Id", id, { help }), submit("Create"), async () => {
    await rpc("Apply", { tenant: id.value.trim() });
    tenants = undefined;
    history.pushState(null, "", address([id.value.trim(), "capabilities"]));
    await draw();
  });
}
