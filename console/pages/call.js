// One call in full: who made it, how it ended, and what is kept of its arguments and its result.
import { Refusal, all, rpc, unlessMissing } from "../api.js";
import { content } from "../content.js";
import { code, div, h, link, span } from "../dom.js";
import { foldedJson, jsonBlock } from "../json.js";
import { count, duration, moment, prose, relative } from "../text.js";
import { facts, header, notice, panel, resultBadge } from "../ui.js";
import { nameOf } from "../who.js";
import { decider, decision, runOf } from "./approvals.js";

/** @param {View} view @param {string} callId @returns {Promise<Child>} */
export async function call(view, callId) {
  const { tenant } = view;
  const it = await rpc("GetCall", { callId });
  if (it.tenant !== tenant) throw new Refusal({ message: `This call belongs to the tenant \`${it.tenant}\`.` });
  const [{ entries: [first] }, held] = await Promise.all([rpc("ListAuditEntries", { tenant, callId }), rpc("GetApproval", { callId }).catch(unlessMissing)]);
  const approval = held?.approval;
  const [run, keys] = await Promise.all([approval && runOf(view, approval), all("ListKeys", "keys", { tenant })]);
  const detail = { ...JSON.parse(first?.detailJson ?? "{}"), ...JSON.parse(run?.detailJson ?? "{}") };
  if (["OUTCOME_PENDING", "OUTCOME_RUNNING"].includes(it.outcome)) view.every(5, async () => (await rpc("GetCall", { callId })).outcome !== it.outcome && view.refresh());

  const other = (/** @type {string | undefined} */ id) => id && h("a", { href: view.link(["monitor", "call", id]), className: "mono" }, id);
  const log = (/** @type {Record<string, string>} */ filter, /** @type {string} */ label) => link(view.link(["monitor", "audit"], filter), label);
  const ending = it.reason || (it.outcome === "OUTCOME_UNKNOWN" && run?.result);
  const key = first && keys.find(({ id }) => id === first.keyId);
  const overview = facts([
    ["Outcome", div("chips", it.outcome !== "OUTCOME_UNSPECIFIED" && resultBadge(it.outcome), ending && ending !== "UNKNOWN" && resultBadge(ending), it.code && code(it.code))],
    ["Progress", it.progress && `${it.progress.progress}${it.progress.total ? ` of ${it.progress.total}` : ""} ${it.progress.message}`],
    ["Time", moment(it.time)],
    ["Took", typeof detail.ms === "number" && (!approval || run) && duration(detail.ms)],
    ["Cost", detail.credits !== undefined && count(detail.credits, "credit")],
    ["Capability", it.capabilityId && link(view.link(["capabilities", it.capabilityId]), it.capabilityId)],
    ["Version", detail.version && h("code", { title: detail.version }, detail.version.slice(0, 12))],
    ["Rule", detail.rule && link(view.link(["rules"]), detail.rule)],
    ["Budget", detail.budget && link(view.link(["usage", "budgets"], { subject: it.subject }), detail.budget)],
    ["Replay of", other(detail.replay_of)],
    ["Approved as", !approval && other(detail.approval_of)],
  ]);
  const caller = facts([
    ["For", it.subject ? log({ subject: it.subject }, it.subject) : prose(nameOf({ owner: detail.owner ?? approval?.owner }))],
    ["Caller", first?.caller && `${first.caller.kind} ${first.caller.userId}`],
    ["Key", first?.keyId && [key?.label && `${key.label} `, code(first.keyId)]],
    ["Session", it.sessionId && span("mono", log({ sessionId: it.sessionId }, it.sessionId))],
    ["Conversation", first?.conversationId && code(first.conversationId)],
    ["Turn", it.turnId],
    ["Approval", approval && [decision(approval), " ", decider(approval, keys) || (approval.state === "APPROVAL_STATE_PENDING" && ["Expires ", relative(approval.expiresAt)])]],
    ["Note", approval?.note],
  ]);
  const unrecorded = span("muted", view.canChange ? ["Not recorded. ", link(view.link(["settings", "recording"]), "Recording"), " keeps this for later calls."] : "Not recorded, or not for a viewer key to read.");
  const given = it.argumentsJson || approval?.argumentsJson;
  const hasRun = !["OUTCOME_UNSPECIFIED", "OUTCOME_UNKNOWN", "OUTCOME_RUNNING"].includes(it.outcome);
  const result = it.resultJson ? [content(it.resultJson), foldedJson("As JSON", it.resultJson)] : hasRun ? unrecorded.cloneNode(true) : span("muted", "There is none.");
  return [
    div("crumb", link(view.link(["monitor", "audit"]), "Audit log"), " / ", callId),
    header(span("mono big", it.tool), null),
    it.message && notice(it.outcome === "OUTCOME_FAILED" ? "bad" : "warn", prose(it.message)),
    it.truncated && notice("warn", "Only the first 256 KiB of the arguments or the result were recorded."),
    div("columns", panel({ title: "The call" }, overview), panel({ title: "Who made it" }, caller)),
    panel({ title: "Arguments" }, div("body", given ? jsonBlock(given) : unrecorded)),
    panel({ title: "Result" }, div("body result", result)),
    first && foldedJson("Its audit detail", JSON.stringify(detail)),
  ];
}
