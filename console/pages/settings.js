// The tenant's settings: those that manifests declare, its connectors, its owner, and what is recorded of calls.
import { rpc } from "../api.js";
import { apply } from "../changes.js";
import { div } from "../dom.js";
import { numberEditor } from "../editors.js";
import { complaint, field, form, input, submit, toggle } from "../form.js";
import { header, panel, tabs, toast } from "../ui.js";
import { guardControls } from "../unsaved.js";
import { connectors } from "./connectors.js";
import { declared } from "./declared.js";

const DAY_S = 86_400;

/** @param {View} view */
export async function settings(view) {
  const part = new Map([["connectors", connectors], ["owner", owner], ["recording", recording]]).get(view.path[0]) ?? declared;
  return [
    header("Settings", "How each capability behaves, and the accounts that it works with."),
    tabs(view, "settings", [["", "Capabilities"], ["connectors", "Connectors"], ["owner", "Owner"], ["recording", "Recording"]]),
    await part(view),
  ];
}

/** @param {View} view @param {{title: string, lead: string}} head @param {Child} fields @param {string} ifRevision @param {() => object} request */
function tenantForm(view, head, fields, ifRevision, request) {
  const save = async () => {
    await apply(view, { ...request(), ifRevision });
    toast("Saved.");
    await view.refresh();
  };
  return panel(head, div("wide", guardControls(form(save, fields, view.canChange && submit("Save")))));
}

/** @param {View} view @returns {Promise<Child>} */
async function owner(view) {
  const { tenant: { owner = {} }, revision } = await rpc("GetTenant", { tenant: view.tenant });
  const [name, email, zone] = [owner.fullName, owner.email, owner.timezone].map((value = "") => input({ value, disabled: !view.canChange }));
  const fields = [
    field("Name", name, { at: "/owner/full_name" }),
    field("Email", email, { at: "/owner/email", help: "Where capabilities send notices." }),
    field("Time zone", zone, { at: "/owner/timezone", help: "An IANA name, such as Europe/Berlin. UTC if empty." }),
  ];
  const request = () => ({ owner: { fullName: name.value, email: email.value, timezone: zone.value.trim() || "UTC" } });
  return tenantForm(view, { title: "Owner", lead: "The person for whom the capabilities act." }, fields, revision, request);
}

/** @param {View} view @returns {Promise<Child>} */
async function recording(view) {
  const { record, revision } = await rpc("GetTenant", { tenant: view.tenant });
  const [disabled, before] = [!view.canChange, String(parseFloat(record?.ttl ?? `${7 * DAY_S}`) / DAY_S)];
  const [args, results] = [record?.arguments, record?.results].map((on) => toggle(!!on, { disabled }));
  const days = numberEditor(before, { disabled, whole: false });
  const fields = [
    field("Record arguments", args),
    field("Record results", results),
    field("Days to keep them", days.control, { at: "/record/ttl", help: "At most 400. Records are encrypted, and viewer keys cannot read them." }),
  ];
  const request = () => {
    if (!days.read("/record/ttl") || !(Number(days.control.value) > 0 && Number(days.control.value) <= 400)) throw complaint("/record/ttl", "Write a number above 0, and at most 400.");
    return { record: { arguments: args.checked, results: results.checked, ttl: `${Math.round(Number(days.control.value) * DAY_S)}s` } };
  };
  const lead = record ? "What is kept of each call, to be read under Monitor." : "This tenant has no choice of its own, so that of its plan or the operator holds. Saving makes one.";
  return tenantForm(view, { title: "Recording", lead }, fields, revision, request);
}
