// One capability: what it may touch, what it needs, what has changed, and what its children wrote.
import { rpc } from "../api.js";
import { formDialog } from "../dialog.js";
import { diff } from "../diff.js";
import { code, div, fill, h, link, span } from "../dom.js";
import { submit, tick, toggle } from "../form.js";
import { moment, prose } from "../text.js";
import { badge, busy, button, chips, facts, header, linkButton, messageOf, notice, panel, toast } from "../ui.js";
import { connectorsOf, health, isSettling, origin, troubleOf } from "./health.js";

/** @param {View} view @param {Capability} capability */
export function switchFor(view, { id, enabled, reach }) {
  const disabled = !view.canChange || !reach;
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
  if (isSettling(it)) view.every(3, async () => document.querySelector("dialog") || view.refresh());
  const setUp = () => link(view.link(["settings"], { capability: it.id }), "Set them");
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
      view.canChange && it.origin === "ORIGIN_OWNER" && button("Remove", () => remove(view, it)),
      linkButton(view.link(["access"], { tool: capabilityId }), "Access"),
      linkButton(view.link(["monitor", "audit"], { capabilityId }), "Audit log"),
      h("label", { className: "button" }, it.enabled ? "On" : "Off", switchFor(view, it)),
    ),
    it.problem && notice("bad", prose(it.problem)),
    it.missingSecrets.length > 0 && notice("warn", prose(`${it.missingSecrets.join("; ")}. Its tools are hidden from every subject that has no secrets of its own. `), setUp()),
    it.untried && it.reach?.accountHolder && notice("info", "It has not run in an account yet. ", link(view.link(["connections"], { capability: it.id }), "Connect one")),
    it.warnings.map((warning) => notice("warn", prose(warning))),
    it.drift.map((drift) => notice("warn", h("strong", {}, "Drift: "), prose(drift))),
    it.withheld.length > 0 && changes(view, it),
    div("columns", panel({ title: "Overview" }, about), it.reach && panel({ title: "What it may touch" }, touches(view, it.reach, connectors, setUp()))),
    it.reach && (await log(view, it)),
  ];
}

/** @param {View} view @param {Capability} capability */
function remove(view, { id }) {
  const purge = tick("Also delete its records, settings, secrets, accounts and files. This cannot be undone.");
  const fields = [h("p", {}, "Its tools go at once, in open sessions too. A server that is added with the same id finds what is kept."), purge.node];
  formDialog(`Remove ${id}?`, fields, submit("Remove", { className: "danger" }), async () => {
    await rpc("DeleteCapability", { tenant: view.tenant, capabilityId: id, purge: purge.control.checked });
    toast([code(id), " is removed."]);
    // The dialog has to close before its page can be left.
    setTimeout(() => view.go(view.link(["capabilities"])));
  });
}

/** @param {View} view @param {Reach} reach @param {Connector[] | undefined} connectors @param {Child} setSecrets */
function touches(view, reach, connectors, setSecrets) {
  const needs = reach.requires.map((need) => (troubleOf(need, connectors) ? badge("warn", `${need} is ${troubleOf(need, connectors)}`) : code(need)));
  const setUp = reach.requires.some((need) => troubleOf(need, connectors)) && link(view.link(["settings", "connectors"]), "Set up");
  const secrets = reach.secrets.filter((key) => key !== "access_token");
  const files = [reach.workspace && "A workspace for each conversation", reach.state && `A directory that lasts, for ${reach.perSubject ? "each subject" : "the whole tenant"}`];
  files.push(...reach.mounts.map((path) => `${path}, read-only`));
  return facts([
    ["Remote server", reach.remoteHost && code(reach.remoteHost)],
    ["Host ops", chips(reach.hostOps)],
    ["Network", reach.allowNet ? badge("warn", "Unrestricted") : !reach.remoteHost && chips(reach.egress)],
    ["Secrets", [chips(secrets), secrets.length > 0 && setSecrets]],
    ["Accounts", reach.accountHolder && (reach.accountHolder === "tenant" ? "One for the whole tenant" : "Each subject's own")],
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
