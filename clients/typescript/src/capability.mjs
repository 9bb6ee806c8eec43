// For a capability on the official MCP SDK: who a call is for, its settings and its storage.
// This file stands alone, and runs on Node 18. Each op that it sends must be among the manifest's `host_ops`.

import { connect } from "node:net";

const MAX_LINE_BYTES = 16 << 20;
/** No call lasts longer, unless it runs in the background. */
const OP_TIMEOUT_MS = 600_000;
/** Well below the store's default limit, which an operator may lower. */
const PAGE_ROWS = 100;

/** @typedef {Record<string, unknown>} Json */

/**
 * @typedef {object} Session The host's session object.
 * @property {string} owner_id The tenant.
 * @property {"code" | "api_key" | "user" | ""} subject_kind
 * @property {string} subject_id
 * @property {"code" | "api" | "public"} mode
 * @property {string} conversation_id
 * @property {string} visitor_name
 * @property {string} visitor_email
 * @property {string} role_id
 * @property {{granted: string[], denied: string[], published_only: boolean}} corpus_scope
 * @property {{kind: string, user_id: string | null, roles: string[]}} caller
 * @property {string} call_id
 * @property {string} idempotency_key
 * @property {string} call_token
 * @property {Json} capability_config The settings of `role_config`.
 */

/** @typedef {{_meta?: Json, signal?: AbortSignal}} Request */

/** The host has refused an op, or could not be reached. */
export class HostError extends Error {
  /**
   * @param {string} code Such as "not_declared", "invalid", "quota_exhausted" or "unavailable".
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.name = "HostError";
    this.code = code;
  }
}

/** One call of a tool, and what it may ask of the host. */
export class Call {
  #signal;

  /** @param {Request & {mcpReq?: Request}} context A tool handler's last argument, in version 1 or 2 of the SDK. */
  constructor(context) {
    const { _meta, signal } = context.mcpReq ?? context;
    const session = _meta?.["capmesh/session"];
    if (!session) throw new HostError("no_call", "the call has no session object: the manifest must name a host op");
    this.session = /** @type {Session} */ (session);
    this.#signal = signal;
  }

  get tenant() {
    return this.session.owner_id;
  }

  /** Such as "user:ann". Empty in an anonymous or owner session. */
  get subject() {
    return this.session.subject_kind && `${this.session.subject_kind}:${this.session.subject_id}`;
  }

  /** The keys of the manifest's `config`, as they hold for this call. Needs `capconfig.get`. */
  settings() {
    return this.op("capconfig.get");
  }

  /**
   * Runs one statement on the manifest's tables, and gives its rows. Needs `data.query`.
   * @param {string} statement
   * @param {...unknown} params
   */
  async sql(statement, ...params) {
    return /** @type {Json[]} */ ((await this.op("data.query", { sql: statement, params })).rows);
  }

  /** @param {string} name */
  collection(name) {
    return new Collection(this, name);
  }

  /**
   * Sends any host op. Each has a connection of its own, so several can run at once.
   * @param {string} op
   * @param {Json} [fields]
   * @returns {Promise<Json>}
   */
  async op(op, fields = {}) {
    const path = process.env.CAPMESH_HOST_SOCKET;
    if (!path) throw new HostError("unavailable", "CAPMESH_HOST_SOCKET is not set: this is not capmesh's sandbox");
    const line = `${JSON.stringify({ ...fields, op, call_token: this.session.call_token })}\n`;
    if (Buffer.byteLength(line) > MAX_LINE_BYTES) throw new HostError("invalid", `${op} is over 16 MiB`);
    const reply = JSON.parse(await exchange(path, line, this.#signal));
    // A setting may be called "error" too, so a refusal is known by both fields.
    if (typeof reply.error === "string" && typeof reply.code === "string") {
      throw new HostError(reply.code, reply.error);
    }
    return reply;
  }
}

/** JSON documents of this capability and tenant, whichever subject stored them. A filter is JSON containment. */
export class Collection {
  #send;

  /**
   * @param {Call} call
   * @param {string} collection
   */
  constructor(call, collection) {
    /** @type {(verb: string, fields: Json) => Promise<Json>} */
    this.#send = (verb, fields) => call.op(`capstore.${verb}`, { ...fields, collection });
  }

  /**
   * Gives the record's id. Needs `capstore.insert`.
   * @param {Json} doc
   */
  async insert(doc) {
    return String((await this.#send("insert", { doc })).id);
  }

  /**
   * The matching records, oldest first, read a page at a time. Needs `capstore.query_records`.
   * @param {Json} [filter]
   * @returns {AsyncGenerator<{id: string, doc: Json}>}
   */
  async *find(filter) {
    let after;
    do {
      const page = await this.#send("query_records", { filter, limit: PAGE_ROWS, after });
      yield* /** @type {{id: string, doc: Json}[]} */ (page.records);
      after = page.next;
    } while (after);
  }

  /**
   * Needs `capstore.count`.
   * @param {Json} [filter]
   */
  async count(filter) {
    return Number((await this.#send("count", { filter })).count);
  }

  /**
   * Replaces a record's document, and says whether there was one. Needs `capstore.update`.
   * @param {string} id
   * @param {Json} doc
   */
  async replace(id, doc) {
    return (await this.#send("update", { record_id: id, doc })).updated === 1;
  }

  /**
   * Gives how many records were deleted. The filter `{}` deletes all. Needs `capstore.delete`.
   * @param {Json} filter
   */
  async deleteWhere(filter) {
    return Number((await this.#send("delete", { filter })).deleted);
  }

  /**
   * Says whether there was such a record. Needs `capstore.delete_by_id`.
   * @param {string} id
   */
  async delete(id) {
    return (await this.#send("delete_by_id", { record_id: id })).deleted === 1;
  }

  /**
   * Takes a lock with a time limit, and says whether it was free. Needs `capstore.claim`.
   * @param {string} key
   * @param {number} [ttlSeconds] 60 by default, and 300 at most.
   */
  async claim(key, ttlSeconds) {
    return (await this.#send("claim", { key, ttl_seconds: ttlSeconds })).claimed === true;
  }

  /**
   * Needs `capstore.release`.
   * @param {string} key
   */
  async release(key) {
    return (await this.#send("release", { key })).released === true;
  }
}

/**
 * Writes one line, and reads one.
 * @param {string} path
 * @param {string} line
 * @param {AbortSignal} [signal]
 */
async function exchange(path, line, signal) {
  signal?.throwIfAborted();
  const socket = connect({ path });
  const stop = () => socket.destroy(new Error("the call was cancelled"));
  signal?.addEventListener("abort", stop);
  socket.setTimeout(OP_TIMEOUT_MS, () => socket.destroy(new Error("no reply in ten minutes")));
  try {
    socket.write(line);
    const chunks = [];
    for await (const chunk of socket) {
      chunks.push(chunk);
      if (chunk.includes(10)) return Buffer.concat(chunks).toString();
      if (socket.bytesRead > MAX_LINE_BYTES) throw new Error("the reply is over 16 MiB");
    }
    throw new Error("it closed without a reply");
  } catch (error) {
    throw new HostError("unavailable", `the host's socket: ${/** @type {Error} */ (error).message}`);
  } finally {
    signal?.removeEventListener("abort", stop);
    socket.destroy();
  }
}
