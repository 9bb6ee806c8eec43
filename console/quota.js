// What is left of quotas and budgets, and whose they are.
import { rpc } from "./api.js";
import { div, span } from "./dom.js";
import { relative } from "./text.js";

/** @param {Child} label @param {Omit<Quota, "name">} state */
export function meter(label, { used, limit, remaining, resetsAt }) {
  const number = (/** @type {string} */ digits) => BigInt(digits).toLocaleString();
  const left = limit === undefined ? `${number(used)} used, no limit` : `${number(used)} of ${number(limit)} used, ${number(remaining ?? "0")} left`;
  const bar = span(remaining === "0" ? "warn" : "info");
  bar.style.width = `${remaining === "0" ? 100 : (100 * Number(used)) / Number(limit)}%`;
  return line(label, [left, resetsAt && ["; resets ", relative(resetsAt)]], limit !== undefined && div("track", bar));
}

/** @param {Child} label @param {Child} words @param {Child} [track] */
const line = (label, words, track) => div("meter", div("row spread", span("", label), span("muted", words)), track);

/** @param {Capability} capability @param {string} name */
export const isTenantWide = ({ quotas }, name) => quotas.some((quota) => quota.name === name && quota.tenantWide);

/** One quota of a session, or of the session that `who` would get. @param {Capability} capability @param {Quota} quota @param {Who} who */
export function quotaMeter(capability, quota, who) {
  const label = labelOf(capability, quota);
  if (isTenantWide(capability, quota.name)) return meter([label, span("muted", " for the whole tenant")], quota);
  return who.subject ? meter(label, quota) : line(label, "Counted only for subjects");
}

/** A role has no count of its own, so this asks for the limits of a new subject with it. @param {View} view @param {Capability} capability @param {string[]} roles */
export async function roleLimits({ tenant }, capability, roles) {
  const subject = `code:${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  const { quotas } = await rpc("GetQuota", { tenant, capabilityId: capability.id, subject, roles });
  return quotas.map((quota) => {
    if (isTenantWide(capability, quota.name)) return quotaMeter(capability, quota, {});
    return line(labelOf(capability, quota), quota.limit === undefined ? "No limit, unless a subject has its own" : `${quota.limit} for each subject, unless it has its own limit`);
  });
}

/** Whether a window has ended since a listing was read, so that its counts and hidden tools are out of date. @param {Listing} listing */
export function hasReset({ capabilities }) {
  return capabilities.some(({ quotas }) => quotas.some(({ resetsAt, used }) => resetsAt && used !== "0" && Date.parse(resetsAt) <= Date.now()));
}

/** @param {Capability} capability @param {Quota} quota */
const labelOf = ({ id, quotas }, { name }) => (quotas.length > 1 ? `${id} ${name}` : id);
