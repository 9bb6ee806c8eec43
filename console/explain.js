// Why a tool is exposed or hidden: the five terms, and what would change that.
import { rpc, unlessMissing } from "./api.js";
import { dialog, expectDialog } from "./dialog.js";
import { code, div, h, icon, span } from "./dom.js";
import { quotaMeter, roleLimits } from "./quota.js";
import { Remedies } from "./remedies.js";
import { prose, word } from "./text.js";
import { notice } from "./ui.js";
import { nameOf } from "./who.js";

/** @type {Record<string, string>} */
const REASONS = {
  PERMISSION_DENIED: "No access",
  CAPABILITY_DISABLED: "Off",
  DEPENDENCY_UNMET: "Needs setup",
  AUTH_REQUIRED: "Not connected",
  CREDENTIALS_REJECTED: "Secret refused",
  QUOTA_EXHAUSTED: "Quota spent",
  TOOL_WITHHELD: "Withheld",
  CAPABILITY_UNAVAILABLE: "Unavailable",
  UNKNOWN_TOOL: "Missing",
  RULE_DENIED: "Denied by a rule",
};
/** Each term's title, and what it means when it holds. @type {Record<string, string[]>} */
const TERMS = {
  exists: ["Exists", "The server offers this tool."],
  enabled: ["Enabled", "The tenant has the capability switched on."],
  acl: ["Access", "It is granted, and not denied."],
  dependencies: ["Dependencies", "Every connector, secret and account that it needs is there."],
  quota: ["Quota", "No allowance that it uses is spent."],
};

/** A few words for why a tool is hidden. @param {string} reason */
export const whyHidden = (reason) => REASONS[reason] ?? word(reason);

/**
 * Explains an open session if one is given, and else a new one.
 * @param {View} view @param {string} tool @param {Who} who
 * @param {{session?: {id: string}, changed: () => unknown}} more `changed` is called after a remedy has been used.
 */
export async function explain(view, tool, who, { session, changed }) {
  const { tenant } = view;
  const isWanted = expectDialog();
  const answer = await rpc("Explain", { tool, ...(session ? { sessionId: session.id } : { tenant, ...who }) });
  const found = answer.capabilityId && (await rpc("GetCapability", { tenant, capabilityId: answer.capabilityId }).catch(unlessMissing));
  const capability = found ? found.capability : undefined;
  const remedies = await Remedies.find({ view, who, answer, capability, inSession: !!session, changed });
  const rows = await Promise.all(answer.terms.map(async (term) => {
    const [title, holds] = TERMS[term.name] ?? [word(term.name)];
    const [tone, verdict] = term.value ? ["good", "holds"] : term.value === false ? ["warn", "fails"] : ["plain", "unknown"];
    const mark = h("span", { className: `disc ${tone}`, role: "img", ariaLabel: verdict }, icon(term.value ? "check" : term.value === false ? "cross" : "dash"));
    const words = div("muted", term.value ? holds : prose(term.detail || "Not checked."));
    return h("li", {}, mark, div("grow", h("strong", {}, title), words, div("row wrap remedies", await remedies.ofTerm(term))));
  }));
  const standsForSubjects = !session && !who.subject && who.roles?.length;
  const meters = capability?.quotas.length
    ? standsForSubjects ? await roleLimits(view, capability, who.roles ?? []) : answer.quotas.map((quota) => quotaMeter(capability, quota, who))
    : [];
  if (!isWanted()) return;
  const refusal = answer.reason && ["A call gets ", code(answer.reason), "."];
  const isBeyondTerms = answer.reason && answer.terms.every((term) => term.value);
  dialog(span("mono", answer.tool), () => [
    notice(
      answer.reason ? "warn" : "good",
      `${answer.exposed ? "Exposed to" : "Hidden from"} ${nameOf(who)}. `,
      refusal,
      isBeyondTerms && [div("", prose(answer.message)), div("row wrap remedies", remedies.ofReason())],
    ),
    answer.capabilityProblem && answer.capabilityProblem !== answer.message && notice("bad", prose(answer.capabilityProblem)),
    h("ol", { className: "terms" }, rows),
    meters,
  ]);
}
