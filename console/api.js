// The public API, over the gateway's Connect endpoint and with the user's own key.

/** @type {Record<string, (keyof Responses)[]>} */
const SERVICES = {
  "config.v1.ConfigService": ["GetSettings", "SetSettings"],
  "config.v1.ConnectionService": ["DeleteConnection", "ListConnections", "StartConnection"],
  "providers.v1.ConnectorService": ["DeleteConnector", "ListConnectors", "SetConnectors", "TestConnector"],
  "quota.v1.QuotaService": ["GetQuota"],
  "registry.v1.AccessService": ["Apply", "CreateKey", "DeleteRole", "DeleteSubject", "GetOwnKey", "GetTenant", "ListKeys", "ListRoles", "ListSubjects", "ListTenants", "RevokeKey", "SetCapabilityEnabled", "SignOut"],
  "registry.v1.ApprovalService": ["ApproveCall", "DenyCall", "GetApproval", "ListApprovals"],
  "registry.v1.AuditService": ["GetCallStats", "ListAuditEntries"],
  "registry.v1.CatalogueService": ["AcceptToolChanges", "AddServer", "DeleteCapability", "GetCapability", "GetLogs", "ListCapabilities", "ReloadCapabilities"],
  "registry.v1.EventService": ["ListDeliveries", "RetryDelivery"],
  "registry.v1.SessionService": ["CloseSession", "Explain", "GetCall", "GetSession", "JudgeTurn", "ListTools", "OpenSession", "ReadResource", "StreamToolCall"],
  "registry.v1.UsageService": ["GetBudgets", "GetUsage"],
};

/** These wait for a server or a tool, for as long as the mesh lets them. */
const SLOW = ["AddServer", "ApproveCall", "ReloadCapabilities", "StreamToolCall"];
const WAIT_MS = 90_000;
const STORED_KEY = "capmesh.key";
/** A streamed message starts with a byte of flags and four of length. */
const PREFIX = 5;
const END_OF_STREAM = 2;

/** @typedef {{key?: string, signal?: AbortSignal}} Options */

export class Refusal extends Error {
  /** @param {{message?: string, details?: {type: string, debug: any}[]}} error A Connect error. */
  constructor({ message, details }) {
    super(message);
    const detail = (/** @type {string} */ type) => details?.find((each) => each.type === type)?.debug;
    /** @type {string} */
    this.reason = detail("google.rpc.ErrorInfo")?.reason ?? "";
    /** @type {{field: string, description: string}[]} */
    this.violations = detail("google.rpc.BadRequest")?.fieldViolations ?? [];
  }
}

/** @param {unknown} error @param {string[]} reasons @returns {error is Refusal} */
export const refusedWith = (error, ...reasons) => error instanceof Refusal && reasons.includes(error.reason);

/** For `catch`, where what is asked for need not exist. @param {unknown} error */
export function unlessMissing(error) {
  if (!refusedWith(error, "NOT_FOUND")) throw error;
  return undefined;
}

/** Kept for this tab alone. It is no cookie, so no other page can make the browser send it. */
export const credential = {
  get: () => sessionStorage.getItem(STORED_KEY),
  set: (/** @type {string} */ key) => sessionStorage.setItem(STORED_KEY, key),
  forget: () => sessionStorage.removeItem(STORED_KEY),
};

/** @returns {never} */
function unanswered() {
  throw new Refusal({ message: "No answer came from the gateway. If this was a change, it may have been made all the same." });
}

/** @param {string} url @param {RequestInit} request */
async function post(url, request) {
  const response = await fetch(url, { method: "POST", ...request }).catch(unanswered);
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal({ message: body.detail ?? `The gateway answered with status ${response.status}.`, ...body });
}

/** @param {keyof Responses} method @param {string} type @param {BodyInit} body @param {Options} options */
function send(method, type, body, { key, signal }) {
  const service = Object.keys(SERVICES).find((name) => SERVICES[name].includes(method));
  const headers = { authorization: `Bearer ${key ?? credential.get()}`, "content-type": type };
  const ends = [signal ?? [], SLOW.includes(method) ? [] : AbortSignal.timeout(WAIT_MS)].flat();
  return post(`../api/rpc/capmesh.${service}/${method}`, { headers, body, signal: AbortSignal.any(ends) });
}

/**
 * @template {keyof Responses} M
 * @param {M} method @param {object} request @param {Options} options
 * @returns {Promise<Responses[M]>}
 */
export async function rpc(method, request, options = {}) {
  return (await send(method, "application/json", JSON.stringify(request), options)).json().catch(unanswered);
}

/**
 * Every page of a list.
 * @template {Extract<keyof Responses, `List${string}` | "GetUsage">} M
 * @template {keyof Responses[M]} F
 * @param {M} method @param {F} field @param {object} request
 * @returns {Promise<Responses[M][F]>}
 */
export async function all(method, field, request) {
  const items = [];
  let pageToken = "";
  do {
    /** @type {any} */
    const page = await rpc(method, { ...request, pageToken, ...(method !== "GetUsage" && { pageSize: 1000 }) });
    items.push(...page[field]);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return /** @type {any} */ (items);
}

/**
 * @template {keyof Responses} M
 * @param {M} method @param {object} request @param {Options} options
 * @returns {AsyncGenerator<Responses[M]>}
 */
export async function* stream(method, request, options = {}) {
  const message = new Blob([JSON.stringify(request)]);
  const prefix = new DataView(new ArrayBuffer(PREFIX));
  prefix.setUint32(1, message.size);
  const response = await send(method, "application/connect+json", new Blob([prefix, message]), options);
  const reader = /** @type {ReadableStream<Uint8Array>} */ (response.body).getReader();
  let unread = new Uint8Array();
  const take = async (/** @type {number} */ length) => {
    const bytes = new Uint8Array(length);
    for (let filled = 0; filled < length; ) {
      if (unread.length === 0) {
        const { value } = await reader.read().catch(() => ({ value: undefined }));
        if (!value) throw new Refusal({ message: "The connection broke before the answer was complete." });
        unread = new Uint8Array(value);
      }
      const part = unread.subarray(0, length - filled);
      bytes.set(part, filled);
      filled += part.length;
      unread = unread.subarray(part.length);
    }
    return bytes;
  };
  for (;;) {
    const head = new DataView((await take(PREFIX)).buffer);
    const body = JSON.parse(new TextDecoder().decode(await take(head.getUint32(1))));
    if (head.getUint8(0) !== END_OF_STREAM) yield body;
    else if (body.error) throw new Refusal(body.error);
    else return;
  }
}

/** Trades a sign-in link's code for a token. @param {string} code @returns {Promise<string>} */
export async function redeem(code) {
  return (await (await post("sign-in", { body: code })).json()).token;
}
