// Every capability of the tenant, with its health and its switch.
import { all, rpc } from "../api.js";
import { dialog } from "../dialog.js";
import { code, div, link, span } from "../dom.js";
import { count, prose } from "../text.js";
import { button, empty, header, linkButton, notice, panel, table, toast } from "../ui.js";
import { capability, switchFor } from "./capability.js";
import { attention, connectorsOf, health, isSettling, origin } from "./health.js";

/** @param {View} view */
export async function capabilities(view) {
  if (view.path[0]) return capability(view, view.path[0]);
  const [list, connectors] = await Promise.all([all("ListCapabilities", "capabilities", { tenant: view.tenant }), connectorsOf(view)]);
  if (list.some(isSettling)) view.every(3, view.refresh);
  // A refused one has no page, since its id may be that of another which serves.
  const why = (/** @type {Capability} */ { id, problem }) => button(id, () => dialog(`${id} is refused`, () => notice("bad", prose(problem))), { className: "text" });
  const rows = list.map((each) => [
    each.reach ? div("name", link(view.link(["capabilities", each.id]), each.title || each.id), div("muted mono", each.id)) : div("name", why(each)),
    span("nowrap", origin(each)),
    div("chips", health(each), attention(each, connectors)),
    each.untried && !each.tools.length ? span("muted", "–") : each.tools.length,
    span("muted", touches(each)),
    each.reach && switchFor(view, each),
  ]);
  const reload = async () => {
    await rpc("ReloadCapabilities", {});
    toast("The capabilities directory was read again.");
    await view.refresh();
  };
  const add = view.canChange && linkButton(view.link(["add-server"]), "Add a server", "primary");
  const advice = ["Add an MCP server, or start your own with ", code("capmesh new"), "."];
  return [
    header("Capabilities", "What this tenant's agents can use, and what each may touch.", view.isAdmin && button("Reload", reload), add),
    panel({}, rows.length ? table(["Capability", "Origin", "Health", "Tools", "May touch", "On"], rows) : empty("blocks", "No capabilities yet", advice)),
  ];
}

/** @param {Capability} capability */
function touches({ reach }) {
  if (!reach) return "–";
  const parts = [
    reach.remoteHost,
    reach.hostOps.length && count(reach.hostOps.length, "host op"),
    reach.allowNet ? "the whole network" : reach.egress.length && count(reach.egress.length, "outside host"),
    reach.secrets.length && count(reach.secrets.length, "secret"),
    (reach.workspace || reach.state || reach.mounts.length) && "files",
  ];
  return parts.filter(Boolean).join(", ") || "Nothing";
}
