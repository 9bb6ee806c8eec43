// One HTTP/2 connection to the mesh. Whatever goes through it has the key, a deadline, safe retries and typed errors.

import type { ClientHttp2Stream } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import type { DescMethod, DescService } from "@bufbuild/protobuf";
import { type Client as Stub, ConnectError, createClient, type Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { dialing, type Endpoint } from "./endpoint.js";
import { fromStatus, Refusal, Unreachable } from "./errors.js";

export interface RequestOptions {
  /** Stops the waiting. The promise then rejects with the signal's reason, or for a call with an AbortError. */
  signal?: AbortSignal;
  /** For the request together with its retries. */
  timeoutMs?: number;
}

const MAX_MESSAGE_BYTES = 20 << 20;
const TIMEOUT_MS = 90_000;
/** Above the mesh's own bounds together: 670 s for a quota hold, 60 s for a child, and 600 s for the tool. */
export const LONG_TIMEOUT_MS = 1_350_000;
const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 5000;

/** The methods that wait for a tool's server, or carry a file. */
const LONG = /^(CallTool|(StreamTool|Start|Resume|Approve)Call|ReadResource|GetPrompt|Forward|(Put|Get)File)$/;
/** The methods that may be sent twice. A second OpenSession leaves a session unused, which expires. */
const REPEATABLE = /^(Get|List|Check|Search)|^(Explain|ReadResource|OpenSession|CloseSession|JudgeTurn|CancelCall)$/;
/** The reasons with which the mesh promises that nothing has happened, and that may soon pass. */
const NOT_RUN = new Set(["OVERLOADED", "CAPABILITY_UNAVAILABLE", "CHECK_FAILED", "SERVICE_UNAVAILABLE"]);

class Connection extends Http2SessionManager {
  verifyAddress?: () => void;

  async request(...args: Parameters<Http2SessionManager["request"]>): Promise<ClientHttp2Stream> {
    if (!["open", "idle", "connecting"].includes(this.state())) this.verifyAddress?.();
    const stream = await super.request(...args);
    const close = stream.close.bind(stream);
    // When the mesh refuses a large request early, Node's `close` waits forever for the write that is under way.
    stream.close = (...rest) => (stream.writableFinished ? close(...rest) : stream.destroy(new Error("abandoned")));
    return stream;
  }
}

export class Channel {
  readonly #endpoint: Endpoint;
  readonly #retries: number;
  readonly #connection: Connection;
  readonly #grpc: Transport;

  constructor(endpoint: Endpoint, retries: number) {
    const [baseUrl, options] = dialing(endpoint);
    this.#endpoint = endpoint;
    this.#retries = retries;
    this.#connection = new Connection(
      baseUrl,
      { pingIntervalMs: 20_000, pingTimeoutMs: 20_000 },
      // In MB. With Node's default of 10, one large request makes the others on its connection fail.
      { ...options, maxSessionMemory: 512 },
    );
    this.#connection.verifyAddress = endpoint.verify;
    const limits = { readMaxBytes: MAX_MESSAGE_BYTES, writeMaxBytes: MAX_MESSAGE_BYTES };
    this.#grpc = createGrpcTransport({ baseUrl, sessionManager: this.#connection, ...limits });
  }

  stub<Service extends DescService>(service: Service): Stub<Service> {
    return createClient(service, {
      unary: (method, signal, timeoutMs, given, input) => {
        const repeatable = REPEATABLE.test(method.name) || ("idempotencyKey" in input && Boolean(input.idempotencyKey));
        return this.retrying(repeatable, { signal, timeoutMs: timeoutMs ?? timeoutOf(method) }, (left) =>
          this.#grpc.unary(method, signal, left, this.#headers(given), input).catch((error: unknown) => {
            throw this.#typed(error, signal);
          }),
        );
      },
      stream: async (method, signal, timeoutMs, given, input) => {
        const headers = this.#headers(given);
        try {
          const response = await this.#grpc.stream(method, signal, timeoutMs ?? timeoutOf(method), headers, input);
          return { ...response, message: this.#messages(response.message, signal) };
        } catch (error) {
          throw this.#typed(error, signal);
        }
      },
    });
  }

  /** Runs `attempt`, which gets the time that is left, until it succeeds or another try would be unsafe or too late. */
  async retrying<T>(repeatable: boolean, options: RequestOptions, attempt: (leftMs: number) => Promise<T>): Promise<T> {
    const { signal, timeoutMs = TIMEOUT_MS } = options;
    // The gRPC library reads 0 as no deadline.
    if (!(timeoutMs > 0 && timeoutMs < 2 ** 31)) throw new RangeError(`timeoutMs is ${timeoutMs}, not 1 ms to 24 days`);
    const deadline = performance.now() + timeoutMs;
    for (let retry = 0; ; retry++) {
      try {
        return await attempt(Math.max(1, Math.round(deadline - performance.now())));
      } catch (error) {
        const refusal = error instanceof Refusal ? error : undefined;
        const safe = refusal ? NOT_RUN.has(refusal.reason) : repeatable && error instanceof Unreachable;
        if (!safe || retry >= this.#retries) throw error;
        const backoff = Math.min(FIRST_PAUSE_MS * 2 ** retry, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
        const pause = (refusal?.retryAfterMs ?? 0) + backoff;
        if (performance.now() + pause >= deadline) throw error;
        await sleep(pause, undefined, { signal }).catch(() => signal?.throwIfAborted());
      }
    }
  }

  close(): void {
    this.#connection.abort();
  }

  #headers(given: ConstructorParameters<typeof Headers>[0]): Headers {
    const headers = new Headers(given);
    headers.set("authorization", `Bearer ${this.#endpoint.key}`);
    return headers;
  }

  async *#messages<T>(messages: AsyncIterable<T>, signal?: AbortSignal): AsyncIterable<T> {
    try {
      yield* messages;
    } catch (error) {
      throw this.#typed(error, signal);
    }
  }

  #typed(error: unknown, signal?: AbortSignal): unknown {
    if (signal?.aborted) return signal.reason;
    return error instanceof ConnectError ? fromStatus(error, this.#endpoint.address) : error;
  }
}

function timeoutOf(method: DescMethod): number | undefined {
  if (LONG.test(method.name)) return LONG_TIMEOUT_MS;
  // Any other stream, such as that of events, lasts as long as its reader wants.
  return method.methodKind === "unary" ? TIMEOUT_MS : undefined;
}

/** Reads a stream, and ends it when the reader leaves early. The gRPC library would keep it open. */
export async function* reading<T>(
  { signal, timeoutMs }: RequestOptions,
  open: (options: RequestOptions) => AsyncIterable<T>,
): AsyncGenerator<T> {
  const left = new AbortController();
  const stream = open({ timeoutMs, signal: signal ? AbortSignal.any([signal, left.signal]) : left.signal });
  const messages = stream[Symbol.asyncIterator]();
  try {
    for (let next = await messages.next(); !next.done; next = await messages.next()) yield next.value;
  } finally {
    left.abort();
    // Its deadline's timer, which keeps the process alive, is cleared only once a read has met the abort.
    try {
      while (!(await messages.next()).done);
    } catch {
      // That is the abort.
    }
  }
}
