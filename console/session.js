// The playground's session. The tab's storage keeps it over a reload.
import { Refusal, refusedWith, rpc, stream } from "./api.js";

const TTL = "14400s";
/** The questions that the playground can answer. */
const ANSWERS = JSON.stringify({ elicitation: {} });
const STORED = "capmesh.playground.";
/** The calls that are shown again after a reload, and the longest arguments or result that is kept with one. */
const [MAX_KEPT_CALLS, MAX_KEPT_CHARS] = [50, 20_000];
const MAX_UNANSWERED = 20;
/** After these the user knows how the call ended, so calling again is a new call. */
const ENDINGS = ["TIMEOUT", "CAPABILITY_CRASHED", "LIMIT_EXCEEDED"];

/**
 * @typedef {{tool: string, capabilityId: string, argumentsJson: string, inputResponsesJson?: string, requestState?: string}} Request
 * @typedef {{request: Request, by?: string, result?: CallResult, refusal?: {reason: string, message: string}, settled?: string}} Call
 *   `settled` says how the user has dealt with the tool's questions.
 * @typedef {{tenant: string, who: Who, id: string, key?: string, keyId?: string, turn: number, calls: Call[], unanswered: string[][]}} State
 *   `unanswered` has requests with their idempotency keys.
 */

export class Session {
  /** @type {Listing} */
  listing = { tools: [], hiddenTools: [], capabilities: [], prompt: "" };
  /** Called when `listing` has been read again. */
  onchange = () => {};
  #ended = false;

  /** @param {State} state */
  constructor(state) {
    this.state = state;
    this.id = state.id;
    this.who = state.who;
  }

  /** Those of every tenant. */
  static stored() {
    return Object.keys(sessionStorage).filter((name) => name.startsWith(STORED)).map((name) => new Session(JSON.parse(sessionStorage[name])));
  }

  /** Visitors get a key of their own: an owner key cannot open their sessions, and no key approves its own calls. @param {View} view @param {Who} who @param {{name: string, email: string}} visitor */
  static async open({ tenant }, who, visitor) {
    const made = who.owner ? undefined : await rpc("CreateKey", { tenant, kind: "KEY_KIND_BACKEND", label: "Console playground", ttl: TTL });
    try {
      const { sessionId } = await rpc("OpenSession", { tenant, ...who, visitor, ttl: TTL }, { key: made?.secret });
      const session = new Session({ tenant, who, id: sessionId, key: made?.secret, keyId: made?.key.id, turn: 1, calls: [], unanswered: [] });
      session.store();
      return session;
    } catch (error) {
      if (made) await rpc("RevokeKey", { keyId: made.key.id }).catch(console.warn);
      throw error;
    }
  }

  store() {
    const small = (/** @type {Call} */ call) => JSON.stringify(call.request).length <= MAX_KEPT_CHARS;
    const cut = (/** @type {Call} */ call) =>
      call.result && call.result.resultJson.length > MAX_KEPT_CHARS ? { ...call, result: { ...call.result, resultJson: "" } } : call;
    this.state.calls = this.state.calls.slice(-MAX_KEPT_CALLS);
    const unanswered = this.state.unanswered.filter(([request]) => request.length <= MAX_KEPT_CHARS);
    if (!this.#ended) sessionStorage.setItem(STORED + this.state.tenant, JSON.stringify({ ...this.state, calls: this.state.calls.filter(small).map(cut), unanswered }));
  }

  forget() {
    this.#ended = true;
    sessionStorage.removeItem(STORED + this.state.tenant);
  }

  /** A call of a revoked key cannot be approved, so while one waits the key is left to expire. */
  async close() {
    const { tenant, keyId } = this.state;
    await rpc("CloseSession", { sessionId: this.id }).catch((error) => refusedWith(error, "SESSION_EXPIRED") || Promise.reject(error));
    if (keyId) {
      const { approvals, nextPageToken } = await rpc("ListApprovals", { tenant, subject: this.who.subject });
      if (!nextPageToken && !approvals.some(({ makerKeyIds }) => makerKeyIds.includes(keyId))) await rpc("RevokeKey", { keyId });
    }
    this.forget();
  }

  /** @template {keyof Responses} M @param {M} method @param {object} request */
  rpc(method, request) {
    return rpc(method, { sessionId: this.id, ...request }, { key: this.state.key });
  }

  get turnId() {
    return `turn-${this.state.turn}`;
  }

  async update() {
    this.listing = await this.rpc("GetSession", {});
    this.onchange();
  }

  /** @param {Request} request */
  isUnanswered(request) {
    return this.state.unanswered.some(([text]) => text === JSON.stringify(request));
  }

  /** A request keeps its idempotency key until it is answered, so sending it again cannot run the tool twice. @param {Request} request @param {(progress: Progress) => void} report */
  async call(request, report) {
    const text = JSON.stringify(request);
    const idempotencyKey = new Map(/** @type {[string, string][]} */ (this.state.unanswered)).get(text) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    const keep = (/** @type {string[][]} */ ...more) => {
      this.state.unanswered = [...this.state.unanswered.filter(([other]) => other !== text), ...more].slice(-MAX_UNANSWERED);
      this.store();
    };
    keep([text, idempotencyKey]);
    try {
      let result;
      for await (const event of stream("StreamToolCall", { sessionId: this.id, turnId: this.turnId, idempotencyKey, clientCapabilitiesJson: ANSWERS, ...request }, { key: this.state.key })) {
        if (event.progress) report(event.progress);
        result ??= event.result;
      }
      if (!result) throw new Refusal({ message: "The call ended without a result." });
      keep();
      return result;
    } catch (error) {
      if (refusedWith(error, ...ENDINGS)) keep();
      throw error;
    }
  }
}
