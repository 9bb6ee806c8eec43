// Why a tool is exposed or hidden: the five terms, and where to change the one that fails.
import { rpc } from "./api.js";
import { code, div, h, icon, link, span } from "./dom.js";
import { prose, word } from "./text.js";
import { dialog, meter, notice } from "./ui.js";

/** @param {Who} who */
export function nameOf({ subject, roles, owner }) {
  if (owner) return "the owner";
  return subject || (roles?.length ? `the role ${roles.join(", ")}` : "an anonymous visitor");
}

/** Explains an open session if one is given, and else a new one. @param {View} view @param {string} tool @param {Who} who @param {{id: string, key?: string}} [session] */
export async function explain(view, tool, who, session) {
  const request = session ? { sessionId: session.id } : { tenant: view.tenant, ...who };
  const answer = await rpc("Explain", { tool, ...request }, { key: session?.key });
  const capability = view.link(["capabilities", answer.capabilityId]);
  const limits = view.link(["settings"], { subject: who.subject ?? "", role: who.roles?.[0] ?? "" });
  /** @type {Record<string, string[]>} Each term's title, what it means when it holds, and the way to mend it. */
  const terms = {
    exists: ["Exists", "The server offers this tool.", "Open the capability", capability],
    enabled: ["Enabled", "The tenant has the capability switched on.", "Open the capability", capability],
    acl: ["Access", "It is granted, and not denied.", "Open the roles", view.link(["access", "roles"])],
    dependencies: ["Dependencies", "Every connector and secret that it needs is there.", "See what it needs", capability],
    quota: ["Quota", "No allowance that it uses is spent.", "Change the limit", limits],
  };
  const rows = answer.terms.map(({ name, value, detail }) => {
    const [title, holds, mend, href] = terms[name] ?? [word(name)];
    const [tone, verdict] = value ? ["good", "holds"] : value === false ? ["warn", "fails"] : ["plain", "unknown"];
    const mark = h("span", { className: `disc ${tone}`, role: "img", ariaLabel: verdict }, icon(value ? "check" : value === false ? "cross" : "dash"));
    const words = div("grow", h("strong", {}, title), div("muted", value ? holds : prose(detail || "Not checked.")));
    return h("li", {}, mark, words, value === false && href && link(href, mend));
  });
  const verdict = answer.exposed ? `Exposed to ${nameOf(who)}.` : [`Hidden from ${nameOf(who)}. A call gets `, code(answer.reason), "."];
  dialog(span("mono", answer.tool), () => [
    notice(answer.exposed ? "good" : "warn", verdict),
    answer.capabilityProblem && notice("bad", prose(answer.capabilityProblem)),
    h("ol", { className: "terms" }, rows),
    answer.quotas.map((quota) => meter(quota)),
  ]);
}
