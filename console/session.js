// The playground's session.
import { Refusal, rpc, stream } from "./api.js";

const TTL = "14400s";

export class Session {
  turn = 1;
  /** Called when `listing` has been read again. */
  onchange = () => {};

  /** @param {string} tenant @param {Who} who @param {Responses["OpenSession"]} opened @param {Responses["CreateKey"]} [made] */
  constructor(tenant, who, opened, made) {
    this.tenant = tenant;
    this.who = who;
    this.id = opened.sessionId;
    /** @type {Listing} */
    this.listing = opened;
    this.key = made?.secret;
    this.keyId = made?.key.id;
  }

  /** Visitors get a key of their own: an owner key cannot open their sessions, and no key approves its own calls. @param {View} view @param {Who} who @param {{name: string, email: string}} visitor */
  static async open({ tenant }, who, visitor) {
    const made = who.owner ? undefined : await rpc("CreateKey", { tenant, kind: "KEY_KIND_BACKEND", label: "Console playground" });
    try {
      return new Session(tenant, who, await rpc("OpenSession", { tenant, ...who, visitor, ttl: TTL }, { key: made?.secret }), made);
    } catch (error) {
      if (made) await rpc("RevokeKey", { keyId: made.key.id });
      throw error;
    }
  }

  /** Works also while the page unloads. */
  async close() {
    const options = { keepalive: true };
    const closing = this.keyId ? rpc("RevokeKey", { keyId: this.keyId }, options) : rpc("CloseSession", { sessionId: this.id }, options);
    await closing.catch(console.warn);
  }

  /** @template {keyof Responses} M @param {M} method @param {object} request */
  rpc(method, request) {
    return rpc(method, { sessionId: this.id, ...request }, { key: this.key });
  }

  get turnId() {
    return `turn-${this.turn}`;
  }

  async update() {
    this.listing = await this.rpc("GetSession", {});
    this.onchange();
  }

  /** Every call has an idempotency key, since some tools demand one. @param {object} request @param {(progress: Progress) => void} report */
  async call(request, report) {
    const idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const whole = { sessionId: this.id, turnId: this.turnId, idempotencyKey, ...request };
    let result;
    for await (const event of stream("StreamToolCall", whole, { key: this.key })) {
      if (event.progress) report(event.progress);
      result ??= event.result;
    }
    if (!result) throw new Refusal({ message: "The call ended without a result." });
    return result;
  }
}
