// Where the tenant's events are sent, and the deliveries that have not arrived.
import { rpc } from "../api.js";
import { TenantList } from "../changes.js";
import { dialog, formDialog } from "../dialog.js";
import { code, div, h, span } from "../dom.js";
import { checklist, complaint, field, input, listInput, optional, submit, tick } from "../form.js";
import { jsonBlock } from "../json.js";
import { count, lines, prose, relative } from "../text.js";
import { badge, button, chips, copyable, empty, header, notice, pager, panel, table, toast } from "../ui.js";

const EVENTS = [
  ["approval.pending", "A call begins to wait"],
  ["approval.decided", "It is approved or denied"],
  ["call.finished", "A call ends that nobody waits for"],
  ["quota.threshold", "80% or all of a quota or budget is used"],
  ["connection.expired", "An account must be connected again"],
  ["tool.withheld", "A server has changed its tools"],
];

/** @param {View} view */
export async function webhooks(view) {
  const { tenant } = view;
  const [{ webhooks: own, revision }, { deliveries, nextPageToken }] = await Promise.all([
    rpc("GetTenant", { tenant }),
    rpc("ListDeliveries", { tenant, pageToken: view.query.get("page") ?? "" }),
  ]);
  const list = new TenantList(view, "webhooks", own.webhooks, revision);
  const rows = list.items.map(({ name, host, events }, at) => [
    h("strong", {}, name),
    host ? code(host) : badge("bad", "Give its URL and secret again"),
    chips(events, "All"),
    list.actions(at, name, "It gets no more events, and those that wait for it are dropped.", () => edit(list, at)),
  ]);
  const add = view.canChange && button("New webhook", () => edit(list, list.items.length), { className: "primary" });
  const none = empty("send", "No webhooks yet", "A webhook tells your backend of approvals, spent budgets and more, in the Standard Webhooks format.");
  const waiting = deliveries.length ? table(["Event", "For", "State", "Last problem", ""], deliveries.map((each) => delivery(view, each))) : h("p", { className: "body muted" }, view.query.get("page") ? "No later deliveries." : "Nothing is waiting or has failed.");
  return [
    header("Webhooks", "The tenant's events, sent to your backend.", add),
    panel({}, rows.length ? table(["Webhook", "Host", "Events", ""], rows) : none),
    panel({ title: "Not delivered", lead: "To webhooks and to capabilities, the oldest first.", actions: button("Refresh", view.refresh, { className: "quiet" }) }, waiting),
    pager(view, ["webhooks"], nextPageToken),
  ];
}

/** @param {View} view @param {Delivery} it */
function delivery(view, { id, event, hook, webhook, capabilityId, attempts, dead, nextAttemptAt, problem }) {
  const name = event ? (event.source === "capmesh:host" ? event.type : `${event.source}/${event.type}`) : (hook ?? "");
  const retry = async () => {
    await rpc("RetryDelivery", { tenant: view.tenant, deliveryId: id });
    toast("It is tried again.");
    await view.refresh();
  };
  return [
    div("name", span("mono", name), event && div("hint", relative(event.time))),
    webhook || code(capabilityId),
    div("", dead ? badge("bad", "Given up") : badge("info", "Waiting"), div("hint", count(attempts, "attempt"), nextAttemptAt && ["; the next ", relative(nextAttemptAt)])),
    div("name", prose(problem)),
    div(
      "row end",
      event && button("Data", () => dialog(span("mono", name), () => jsonBlock(event.payloadJson)), { className: "quiet" }),
      dead && view.canChange && button("Retry", retry, { className: "quiet", ariaLabel: `Retry delivery ${id}` }),
    ),
  ];
}

/** @param {TenantList<Webhook>} list @param {number} at */
function edit(list, at) {
  const [webhook, key] = [list.items.at(at), (/** @type {string} */ name) => `/webhooks/${at}/${name}`];
  const secret = `whsec_${btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(32))))}`;
  const [url, name] = [input({ placeholder: webhook ? "Stored. Type to replace it" : "https://app.example.com/hooks" }), input({ value: webhook?.name ?? "", disabled: !!webhook })];
  const given = webhook?.events ?? [];
  const [host, others] = [checklist(EVENTS, given), listInput(given.filter((event) => !EVENTS.some(([type]) => type === event)))];
  const renew = tick("Replace its secret", !webhook);
  const shown = Object.assign(div("stack tight", notice("warn", "Copy this secret into your backend now. It cannot be shown again."), copyable("The secret", secret)), { hidden: !!webhook });
  renew.control.onchange = () => (shown.hidden = !renew.control.checked);
  const fields = [
    field("URL", url, { at: key("url") }),
    webhook && renew.node,
    shown,
    field("Events", host.control, { help: "With none here or below, it gets all." }),
    field(optional("Events of capabilities"), others, { at: key("events"), help: "One per line, as capability/type or capability/*." }),
    field(optional("Name"), name, { at: key("name"), help: !webhook && "By default the URL's host." }),
  ];
  formDialog(webhook ? `Edit ${webhook.name}` : "New webhook", fields, submit("Save"), () => {
    if (!webhook && !url.value.trim()) throw complaint(key("url"), "This is required.");
    return list.put(at, { name: name.value.trim(), url: url.value.trim(), secret: renew.control.checked ? secret : "", events: [...host.chosen(), ...lines(others.value)] });
  });
}
