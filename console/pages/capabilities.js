// Every capability of the tenant, with its health and its switch.
import { all, rpc } from "../api.js";
import { code, div, link, span } from "../dom.js";
import { count } from "../text.js";
import { badge, button, empty, header, panel, table, toast } from "../ui.js";
import { capability, connectorsOf, health, lacking, origin, switchFor } from "./capability.js";

/** @param {View} view */
export async function capabilities(view) {
  if (view.path[0]) return capability(view, view.path[0]);
  const [list, connectors] = await Promise.all([all("ListCapabilities", "capabilities", { tenant: view.tenant }), connectorsOf(view)]);
  if (list.some(({ status }) => status === "CAPABILITY_STATUS_LOADING")) view.every(2, view.refresh);
  const rows = list.map((each) => [
    div("name", link(view.link(["capabilities", each.id]), each.title || each.id), div("muted mono", each.id)),
    span("nowrap", origin(each)),
    div("chips", health(each), attention(each, connectors)),
    each.tools.length,
    span("muted", touches(each)),
    switchFor(view, each),
  ]);
  const reload = async () => {
    await rpc("ReloadCapabilities", {});
    toast("The capabilities directory was read again.");
    await view.refresh();
  };
  const advice = ["Add an MCP server with ", code("capmesh add"), ", or start your own with ", code("capmesh new"), "."];
  return [
    header("Capabilities", "What this tenant's agents can use, and what each may touch.", view.key.kind === "KEY_KIND_ADMIN" && button("Reload", reload)),
    panel({}, rows.length ? table(["Capability", "Origin", "Health", "Tools", "May touch", "On"], rows) : empty("blocks", "No capabilities yet", advice)),
  ];
}

/** @param {Capability} capability @param {Connector[] | undefined} connectors */
function attention({ reach, withheld, warnings, drift }, connectors) {
  const missing = new Set(reach?.requires.filter((need) => lacking(need, connectors)).map((need) => need.split(":")[0]));
  return [
    missing.size > 0 && badge("warn", `Needs ${[...missing].join(", ")}`),
    withheld.length > 0 && badge("warn", `${count(withheld.length, "change")} to review`),
    warnings.length > 0 && badge("plain", count(warnings.length, "warning")),
    drift.length > 0 && badge("plain", "Drift"),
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
