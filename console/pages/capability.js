// One capability: what it may touch, what it needs, what has changed, and what its children wrote.
import { all, rpc } from "../api.js";
import { diff } from "../diff.js";
import { code, div, fill, h, link, span } from "../dom.js";
import { toggle } from "../form.js";
import { moment, prose, word } from "../text.js";
import { badge, busy, button, chips, facts, header, messageOf, notice, panel, toast } from "../ui.js";
import { CONNECTORS } from "./connectors.js";

/** @type {Record<string, string>} */
const ORIGINS = { ORIGIN_BUILTIN: "Built in", ORIGIN_MANAGED: "Operator", ORIGIN_OWNER: "This tenant" };
/** @type {Record<string, Tone>} */
const TONES = { Ready: "good", Loading: "info" };

/** @param {Capability} capability */
export const origin = (capability) => ORIGINS[capability.origin] ?? word(capability.origin, "ORIGIN_");

/** @param {Capability} capability */
export function health(capability) {
  const status = word(capability.status, "CAPABILITY_STATUS_");
  if (status === "Ready" && capability.problem) return badge("warn", "Old version");
  return status === "Ready" && !capability.enabled ? badge("plain", "Off") : badge(TONES[status] ?? "bad", status);
}

/** Undefined in a mesh that runs without the shipped providers. @param {View} view */
export const connectorsOf = (view) => all("ListConnectors", "connectors", { tenant: view.tenant }).catch(() => undefined);

/** Whether a shipped connector is known not to meet a requirement. @param {string} requirement @param {Connector[] | undefined} connectors */
export function lacking(requirement, connectors) {
  const [name, operation] = requirement.split(":");
  const connector = connectors?.find((each) => each.name === name);
  return connector ? !!operation && !connector.operations.includes(operation) : !!connectors && Object.hasOwn(CONNECTORS, name);
}

/** @param {View} view @param {Capability} capability */
export function switchFor(view, { id, enabled, status }) {
  const disabled = !view.canChange || status === "CAPABILITY_STATUS_REFUSED";
  const control = toggle(enabled, { ariaLabel: `${id} is on`, disabled });
  control.onclick = (event) => {
    event.preventDefault();
    busy(control, async () => {
      await rpc("SetCapabilityEnabled", { tenant: view.tenant, capabilityId: id, enabled: !enabled });
      toast([code(id), ` is switched ${enabled ? "off" : "on"}, in open sessions too.`]);
      await view.refresh();
    });
  };
  return control;
}

/** @param {View} view @param {string} capabilityId */
export async function capability(view, capabilityId) {
  const named = { tenant: view.tenant, capabilityId };
  const [{ capability: it }, connectors] = await Promise.all([rpc("GetCapability", named), connectorsOf(view)]);
  const about = facts([
    ["Health", health(it)],
    ["Origin", origin(it)],
    ["Version", it.version && h("code", { title: it.version }, it.version.slice(0, 12))],
    ["Live children", String(it.children)],
    ["Tools", chips(it.tools)],
  ]);
  return [
    div("crumb", link(view.link(["capabilities"]), "Capabilities"), " / ", it.id),
    header(
      it.title || it.id,
      null,
      h("a", { className: "button", href: view.link(["monitor", "audit"], { capabilityId }) }, "Audit log"),
      h("label", { className: "button" }, it.enabled ? "On" : "Off", switchFor(view, it)),
    ),
    it.problem && notice("bad", prose(it.problem)),
    it.warnings.map((warning) => notice("warn", prose(warning))),
    it.drift.map((drift) => notice("warn", h("strong", {}, "Drift: "), prose(drift))),
    it.withheld.length > 0 && changes(view, it),
    div("columns", panel({ title: "Overview" }, about), it.reach && panel({ title: "What it may touch" }, touches(view, it.reach, connectors))),
    it.reach && (await log(view, it)),
  ];
}

/** @param {View} view @param {Reach} reach @param {Connector[] | undefined} connectors */
function touches(view, reach, connectors) {
  const needs = reach.requires.map((need) => (lacking(need, connectors) ? badge("warn", `${need} is missing`) : code(need)));
  const setUp = reach.requires.some((need) => lacking(need, connectors)) && link(view.link(["settings", "connectors"]), "Set up");
  const files = [reach.workspace && "A workspace for each conversation", reach.state && "A directory that lasts"];
  files.push(...reach.mounts.map((path) => `${path}, read-only`));
  return facts([
    ["Remote server", reach.remoteHost && code(reach.remoteHost)],
    ["Host ops", chips(reach.hostOps)],
    ["Network", reach.allowNet ? badge("warn", "Unrestricted") : !reach.remoteHost && chips(reach.egress)],
    ["Secrets", [chips(reach.secrets), reach.secrets.length > 0 && link(view.link(["settings"]), "Set them")]],
    ["Connectors", needs.length ? div("chips", needs, setUp) : chips([])],
    ["Files", !reach.remoteHost && (files.some(Boolean) ? files.map((each) => each && div("", each)) : span("muted", "Only its own package"))],
  ]);
}

/** @param {View} view @param {Capability} capability */
function changes(view, { id, withheld, changeDigest }) {
  const accept = async () => {
    await rpc("AcceptToolChanges", { tenant: view.tenant, capabilityId: id, changeDigest });
    toast("The changes are accepted.");
    await view.refresh();
  };
  const each = withheld.map(({ tool, acceptedJson, offeredJson }) => [
    h("h3", { className: "row" }, tool ? code(tool) : "Instructions", !acceptedJson && badge("info", "New")),
    diff(acceptedJson, offeredJson),
  ]);
  const lead = "A model follows what a tool says about itself, so changed tools stay hidden until you accept them.";
  const actions = view.canChange && button("Accept changes", accept, { className: "primary" });
  return panel({ title: "The server has changed its tools", lead, actions }, div("body", each));
}

/** @param {View} view @param {Capability} capability */
async function log(view, { id }) {
  const body = div("body");
  const load = async () => {
    try {
      const { lines } = await rpc("GetLogs", { tenant: view.tenant, capabilityId: id });
      const shown = lines.map(({ time, stream, text }) => div("", span("muted", `${moment(time, { timeStyle: "medium" })} ${stream.padEnd(6)} `), text));
      const none = span("muted", "Nothing yet. What its children write to stderr shows here.");
      fill(body, lines.length ? h("pre", { className: "log", tabIndex: 0 }, div("", shown)) : none);
    } catch (error) {
      fill(body, span("muted", messageOf(error)));
    }
  };
  await load();
  return panel({ title: "Recent log", actions: button("Refresh", load, { className: "quiet" }) }, body);
}
