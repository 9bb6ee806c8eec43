// Calls that wait for a person's decision.
import { rpc } from "../api.js";
import { code, div, h, span } from "../dom.js";
import { nameOf } from "../explain.js";
import { input } from "../form.js";
import { jsonBlock, relative, word } from "../text.js";
import { badge, button, dialog, empty, header, panel, resultBadge, table, tabs, toast } from "../ui.js";

/** @param {View} view */
export async function approvals(view) {
  const all = view.path[0] === "history";
  const request = { tenant: view.tenant, all, pageToken: view.query.get("page") ?? "" };
  const { approvals, nextPageToken } = await rpc("ListApprovals", request);
  // The list never shifts under a reader's pointer: it follows the mesh only while it is empty.
  if (!approvals.length) view.every(5, async () => (await rpc("ListApprovals", request)).approvals.length && view.refresh());
  const advice = ["A call of a tool with ", code("approval: required"), " in its manifest waits here, and runs only once you approve it."];
  const list = all ? history(approvals) : approvals.map((approval) => pending(view, approval));
  return [
    header("Approvals", "Calls that run only when a person agrees.", button("Refresh", view.refresh)),
    tabs(view, "approvals", [["", "Pending"], ["history", "History"]]),
    approvals.length ? list : panel({}, empty("inbox", all ? "No calls have needed approval" : "Nothing is waiting", advice)),
    nextPageToken && div("row", h("a", { className: "button", href: view.link(["approvals", ...view.path], { page: nextPageToken }) }, "Older calls")),
  ];
}

/** @param {Approval} approval */
function given({ argumentsJson, inputResponsesJson }) {
  return div("whole", jsonBlock(argumentsJson || "{}"), inputResponsesJson && jsonBlock(inputResponsesJson));
}

/** @param {View} view @param {Approval} approval */
function pending(view, approval) {
  const note = input({ placeholder: "A note, which the caller can read", ariaLabel: "Note", className: "grow" });
  const decision = () => ({ callId: approval.callId, note: note.value });
  const approve = async () => {
    const { outcome } = (await rpc("ApproveCall", decision())).approval;
    toast(`Approved and run: ${word(outcome, "OUTCOME_").toLowerCase()}.`, outcome === "OUTCOME_SUCCEEDED" ? "good" : "warn");
    await view.refresh();
  };
  const deny = async () => {
    await rpc("DenyCall", decision());
    toast("Denied. The tool did not run.");
    await view.refresh();
  };
  // Each button has its own name, so that the focus does not pass to the next call's.
  const [denial, approving] = ["Deny", "Approve"].map((verb) => `${verb} call ${approval.callId}`);
  return panel(
    {
      title: [span("mono", approval.tool), badge("plain", approval.capabilityId)],
      lead: [`Asked for by ${nameOf(approval)}, `, relative(approval.createdAt), "."],
      actions: span("muted", "Expires ", relative(approval.expiresAt)),
    },
    div("body", given(approval)),
    view.canChange && h("footer", {}, note, button("Deny", deny, { ariaLabel: denial }), button("Approve", approve, { className: "primary", ariaLabel: approving })),
  );
}

/** @param {Approval[]} approvals */
function history(approvals) {
  const rows = approvals.map((approval) => {
    const state = word(approval.state, "APPROVAL_STATE_");
    return [
      div("name", h("strong", { className: "mono" }, approval.tool), div("muted mono", approval.capabilityId)),
      nameOf(approval),
      relative(approval.createdAt),
      state === "Done" ? div("chips", badge("good", "Approved"), resultBadge(approval.outcome)) : badge(["Pending", "Running"].includes(state) ? "info" : "plain", state),
      approval.note,
      div("row end", button("Arguments", () => dialog(span("mono", approval.tool), () => given(approval)), { className: "quiet" })),
    ];
  });
  return panel({}, table(["Tool", "For", "Asked", "Decision", "Note", ""], rows));
}
