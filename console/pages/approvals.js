// Calls that wait for a person's decision, and those that have had one.
import { all, refusedWith, rpc } from "../api.js";
import { firstText } from "../content.js";
import { code, div, fill, h, link, span } from "../dom.js";
import { input } from "../form.js";
import { jsonBlock } from "../json.js";
import { count, prose, relative, word } from "../text.js";
import { badge, busy, button, empty, header, linkButton, messageOf, pager, panel, resultBadge, table, tabs } from "../ui.js";
import { guard, mayDrop } from "../unsaved.js";
import { nameOf } from "../who.js";

/** The window's event after a decision. */
export const DECIDED = "calldecided";
const PAGE_SIZE = 20;

/** @param {View} view */
export async function approvals(view) {
  const [isHistory, pageToken] = [view.path[0] === "history", view.query.get("page") ?? ""];
  const request = { tenant: view.tenant, all: isHistory, pageSize: PAGE_SIZE, pageToken };
  const { approvals, nextPageToken } = await rpc("ListApprovals", request);
  const refresh = button("Refresh", () => mayDrop() && view.refresh());
  // The list never shifts under a reader's pointer. New calls are only announced, unless it is empty.
  view.every(5, async () => {
    const fresh = (await rpc("ListApprovals", request)).approvals.filter(({ callId }) => !approvals.some((shown) => shown.callId === callId));
    if (fresh.length && !approvals.length) await view.refresh();
    else fill(refresh, fresh.length ? `Show ${count(fresh.length, "more call")}` : "Refresh");
  });
  const advice = ["A call waits here if a rule says so, or if its tool has ", code("approval: required"), " in the manifest."];
  const none = pageToken
    ? empty("inbox", "No older calls", "Newer ones may be on the first page.")
    : empty("inbox", isHistory ? "No calls have needed approval" : "Nothing is waiting", advice);
  return [
    header("Approvals", "Calls that run only when a person agrees.", refresh),
    tabs(view, "approvals", [["", "Pending"], ["history", "History"]]),
    !approvals.length ? panel({}, none) : isHistory ? await history(view, approvals) : approvals.map((approval) => pending(view, approval)),
    pager(view, ["approvals", ...view.path], nextPageToken, ["Newest calls", "Older calls"]),
  ];
}

/** A decided call keeps its place and its size. @param {View} view @param {Approval} approval */
function pending(view, approval) {
  const { callId, argumentsJson, inputResponsesJson } = approval;
  const note = input({ placeholder: "A note, which the caller can read", ariaLabel: "Note", className: "grow" });
  const footer = guard(h("footer", { className: "decision" }), () => note.isConnected && !!note.value);
  const expiry = span("muted", "Expires ", relative(approval.expiresAt));
  const close = (/** @type {Child} */ verdict) => {
    expiry.style.visibility = "hidden";
    footer.style.minHeight = `${footer.offsetHeight}px`;
    fill(footer, h("div", { className: "row grow", role: "status", tabIndex: -1 }, verdict), link(view.link(["monitor", "call", callId]), "Details"));
    /** @type {HTMLElement} */ (footer.firstElementChild).focus({ preventScroll: true });
    dispatchEvent(new Event(DECIDED));
  };
  // One decision at a time, of either kind.
  const decide = (/** @type {() => Promise<Child>} */ send) => () => busy(footer, async () => {
    close(await send().catch((error) => (refusedWith(error, "CONFLICT") ? span("clip", messageOf(error)) : Promise.reject(error))));
  });
  const approve = decide(async () => {
    const { approval: { outcome }, resultJson } = await rpc("ApproveCall", { callId, note: note.value });
    return [badge("good", "Approved"), outcome !== "OUTCOME_UNSPECIFIED" && resultBadge(outcome), outcome !== "OUTCOME_SUCCEEDED" && span("clip", firstText(resultJson))];
  });
  const deny = decide(async () => (await rpc("DenyCall", { callId, note: note.value }), [badge("plain", "Denied"), span("clip", "The tool did not run.")]));
  if (approval.makerKeyIds.includes(view.key.id)) fill(footer, span("muted grow", "Your key made this call, so another owner or admin key has to decide it."));
  else fill(footer, note, button("Deny", deny, { ariaLabel: `Deny call ${callId}` }), button("Approve", approve, { className: "primary", ariaLabel: `Approve call ${callId}` }));
  return panel(
    {
      title: [span("mono", approval.tool), badge("plain", approval.capabilityId)],
      lead: [`Asked for by ${nameOf(approval)}, `, relative(approval.createdAt), "."],
      actions: expiry,
    },
    div("body whole", jsonBlock(argumentsJson || "{}"), inputResponsesJson && jsonBlock(inputResponsesJson)),
    view.canChange && footer,
  );
}

/** Who has decided, and when. @param {Approval} approval @param {Key[]} keys The tenant's. */
export function decider({ decider, deciderKeyId, decidedAt }, keys) {
  const key = keys.find(({ id }) => id === deciderKeyId);
  const name = decider?.userId || (key ? key.label || `the ${word(key.kind, "KEY_KIND_").toLowerCase()} key ${key.id.slice(-8)}` : "the operator");
  return decidedAt && h("span", { title: `Key ${deciderKeyId}` }, `By ${name}, `, relative(decidedAt));
}

/** @param {Approval} approval */
export function decision({ state }) {
  const name = word(state, "APPROVAL_STATE_");
  return ["Done", "Running"].includes(name) ? badge("good", "Approved") : badge(name === "Pending" ? "info" : "plain", name);
}

/** The audit entry of an approved call's run, which has an id of its own. @param {View} view @param {Approval} approval */
export async function runOf({ tenant }, { callId, capabilityId, tool, decidedAt }) {
  if (!decidedAt) return undefined;
  const [since, until] = [-5000, 60_000].map((ms) => new Date(Date.parse(decidedAt) + ms).toISOString());
  const { entries } = await rpc("ListAuditEntries", { tenant, action: "call", capabilityId, tool, since, until, pageSize: 1000 });
  return entries.find(({ detailJson }) => JSON.parse(detailJson).approval_of === callId);
}

/** Why an approved call did not succeed. @param {View} view @param {Approval} approval */
async function cause(view, approval) {
  const call = await rpc("GetCall", { callId: approval.callId });
  const text = call.message || call.code || firstText(call.resultJson);
  return text ? prose(text.slice(0, 300)) : word(call.reason || (await runOf(view, approval))?.result || "NO_RESULT");
}

/** @param {View} view @param {Approval[]} approvals */
async function history(view, approvals) {
  const keys = await all("ListKeys", "keys", { tenant: view.tenant });
  const row = async (/** @type {Approval} */ approval) => {
    const hasRun = approval.state === "APPROVAL_STATE_DONE";
    const why = hasRun && approval.outcome !== "OUTCOME_SUCCEEDED" && div("hint name", await cause(view, approval).catch(messageOf));
    return [
      div("name", h("strong", { className: "mono" }, approval.tool), div("muted mono", approval.capabilityId)),
      div("", nameOf(approval), div("hint", relative(approval.createdAt))),
      div("", decision(approval), div("hint", decider(approval, keys)), approval.note && div("name", `“${approval.note}”`)),
      hasRun ? div("", resultBadge(approval.outcome), why) : approval.state === "APPROVAL_STATE_RUNNING" && resultBadge("RUNNING"),
      div("row end", linkButton(view.link(["monitor", "call", approval.callId]), "Details", "quiet")),
    ];
  };
  return panel({}, table(["Tool", "Asked for by", "Decision", "Outcome", ""], await Promise.all(approvals.map(row))));
}
