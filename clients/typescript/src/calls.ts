// Calls of tools in one session: at once, or in the background.

import { randomUUID } from "node:crypto";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import type { Client as Stub } from "@connectrpc/connect";
import { type Channel, LONG_TIMEOUT_MS, reading, type RequestOptions } from "./channel.js";
import { AbortError, CapmeshError, refusal, Unreachable } from "./errors.js";
import { Outcome, SessionService } from "./generated/capmesh/registry/v1/session_pb.js";
import { checkRequest } from "./options.js";
import { plain, present } from "./plain.js";
import { Result, type Progress } from "./result.js";

const WAIT_MS = 600_000;
const LONGEST_POLL_MS = 30_000;
/** The mesh ends a poll early for a new outcome, and not for progress. */
const PROGRESS_POLL_MS = 500;

/** An object, or its JSON text, which keeps integers beyond 2^53 exact. */
export type Arguments = Record<string, unknown> | string;

interface CommonOptions extends RequestOptions {
  /** Within a tenant and a tool, a key runs once. The default is a random one. */
  idempotencyKey?: string;
  /** Look for the tool in this capability alone. */
  capabilityId?: string;
  /** MCP's `clientCapabilities`. The default claims elicitation. */
  clientCapabilities?: Record<string, unknown>;
}

const COMMON = ["idempotencyKey", "capabilityId", "clientCapabilities"] as const;

export interface CallOptions extends CommonOptions {
  onProgress?: (progress: Progress) => void;
  /** With `requestState`, these go on after the outcome "input_required". */
  inputResponses?: Record<string, unknown>;
  requestState?: string;
}

export interface StartOptions extends CommonOptions {
  /** How long the call may run. The default, and the most, is what the manifest allows. */
  runTimeoutMs?: number;
}

export interface WaitOptions extends RequestOptions {
  /** After this long, the call is given as it stands. The default is 10 minutes. */
  timeoutMs?: number;
  onProgress?: (progress: Progress) => void;
}

export class Calls {
  readonly id: string;
  /** The calls that succeed under it back the model's claims. See `newTurn` and `judge`. */
  turnId: string = randomUUID();
  readonly #channel: Channel;
  readonly #stub: Stub<typeof SessionService>;

  constructor(channel: Channel, sessionId: string) {
    this.id = sessionId;
    this.#channel = channel;
    this.#stub = channel.stub(SessionService);
  }

  /** Call this for each message of the person. */
  newTurn(turnId: string = randomUUID()): void {
    this.turnId = turnId;
  }

  /** Runs a tool once. A refusal is thrown; whatever the tool answers, even an error, is a result. */
  async call(tool: string, args: Arguments = {}, options: CallOptions = {}): Promise<Result> {
    checkRequest("call", options, ...COMMON, "onProgress", "inputResponses", "requestState");
    const { onProgress, requestState, signal, timeoutMs = LONG_TIMEOUT_MS } = options;
    const inputResponsesJson = JSON.stringify(options.inputResponses);
    const request = { ...this.#request(tool, args, options), inputResponsesJson, requestState };
    const stream = async (left: number) => {
      const events = reading({ signal, timeoutMs: left }, (each) => this.#stub.streamToolCall(request, each));
      let result;
      for await (const { event } of events) {
        if (event.case === "progress") onProgress?.(plain(event.value));
        else result = event.value;
      }
      if (!result) throw new Unreachable("the call's stream ended without a result");
      return result;
    };
    const answer = onProgress
      ? this.#channel.retrying(true, { signal, timeoutMs }, stream)
      : this.#stub.callTool(request, { signal, timeoutMs });
    return new Result(await answer.catch(naming(request, signal)));
  }

  /** Starts a call in the background. It is usually still running when this returns: see `wait`. */
  async start(tool: string, args: Arguments = {}, options: StartOptions = {}): Promise<Result> {
    checkRequest("start", options, ...COMMON, "runTimeoutMs");
    const timeout = options.runTimeoutMs === undefined ? undefined : durationFromMs(options.runTimeoutMs);
    const request = { ...this.#request(tool, args, options), timeout };
    const { call } = await this.#stub.startCall(request, options).catch(naming(request, options.signal));
    return new Result(present(call));
  }

  /** A call as it stands now. If it ended in a refusal, that is thrown. */
  async getCall(callId: string, options: RequestOptions = {}): Promise<Result> {
    checkRequest("getCall", options);
    return this.#poll(callId, 0, options);
  }

  /** Waits for a call that runs in the background, or needs approval. */
  async wait(callId: string, options: WaitOptions = {}): Promise<Result> {
    checkRequest("wait", options, "onProgress");
    const { onProgress, signal, timeoutMs = WAIT_MS } = options;
    const deadline = performance.now() + timeoutMs;
    for (let reported; ; ) {
      const left = Math.max(0, Math.ceil(deadline - performance.now()));
      const waitMs = Math.min(left, onProgress ? PROGRESS_POLL_MS : LONGEST_POLL_MS);
      const call = await this.#poll(callId, waitMs, { signal });
      const progress = JSON.stringify(call.progress);
      if (call.progress && progress !== reported) onProgress?.(call.progress);
      reported = progress;
      if (call.done || !(performance.now() < deadline)) return call;
    }
  }

  /** Gives the answers to a background call whose outcome is "input_required". It goes on under the same id. */
  async resume(callId: string, inputResponses: Record<string, unknown>, options?: RequestOptions): Promise<Result> {
    checkRequest("resume", options);
    const request = { sessionId: this.id, callId, inputResponsesJson: JSON.stringify(inputResponses) };
    return new Result(present((await this.#stub.resumeCall(request, options)).call));
  }

  /** Asks a background call to stop. */
  async cancel(callId: string, options?: RequestOptions): Promise<void> {
    checkRequest("cancel", options);
    await this.#stub.cancelCall({ sessionId: this.id, callId }, options);
  }

  #request(tool: string, args: Arguments, options: CommonOptions) {
    return {
      sessionId: this.id,
      tool,
      argumentsJson: typeof args === "string" ? args : JSON.stringify(args),
      turnId: this.turnId,
      idempotencyKey: options.idempotencyKey || randomUUID(),
      capabilityId: options.capabilityId,
      clientCapabilitiesJson: JSON.stringify(options.clientCapabilities),
    };
  }

  async #poll(callId: string, waitMs: number, options: RequestOptions): Promise<Result> {
    const request = { callId, sessionId: this.id, turnId: this.turnId, wait: durationFromMs(waitMs) };
    const call = await this.#stub.getCall(request, options);
    if (call.outcome === Outcome.UNSPECIFIED) {
      throw refusal(call.reason, call.message || `the call ${callId} ended with ${call.reason}`);
    }
    return new Result({ ...call, progress: plain(call.progress) });
  }
}

/** Tells the error which key its call had. */
function naming({ idempotencyKey }: { idempotencyKey: string }, signal?: AbortSignal): (error: unknown) => never {
  return (cause) => {
    // Many calls may share a signal, so its reason cannot carry the key.
    const aborted = signal?.aborted && cause === signal.reason;
    const error = aborted ? new AbortError("the wait for the call was aborted; it may run on", { cause }) : cause;
    if (error instanceof CapmeshError) error.idempotencyKey = idempotencyKey;
    throw error;
  };
}
