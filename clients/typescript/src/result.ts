// What a call has come to.

import { Outcome as Wire } from "./generated/capmesh/registry/v1/session_pb.js";

const OUTCOMES = {
  [Wire.SUCCEEDED]: "succeeded",
  [Wire.FAILED]: "failed",
  [Wire.CONFLICT]: "conflict",
  [Wire.UNKNOWN]: "unknown",
  [Wire.INPUT_REQUIRED]: "input_required",
  [Wire.PENDING]: "pending",
  [Wire.RUNNING]: "running",
} as const;

export type Outcome = (typeof OUTCOMES)[keyof typeof OUTCOMES];

export function outcomeOf(outcome: Wire): Outcome | undefined {
  return outcome === Wire.UNSPECIFIED ? undefined : OUTCOMES[outcome];
}

/** One of MCP's content blocks. Which fields it has depends on `type`. */
export interface Content {
  type: string;
  text?: string;
  /** Of an image or audio, in base64. */
  data?: string;
  mimeType?: string;
  uri?: string;
  resource?: { uri: string; mimeType?: string; text?: string; blob?: string };
}

/** MCP's result of a call. */
export interface McpResult {
  content?: Content[];
  structuredContent?: unknown;
  isError?: boolean;
  inputRequests?: Record<string, unknown>;
  requestState?: string;
  _meta?: Record<string, unknown>;
}

export interface Progress {
  progress: number;
  total?: number;
  message: string;
}

interface WrittenFiles {
  written?: string[];
  skipped?: { name: string; problem: string }[];
}

interface Fields {
  callId: string;
  outcome: Wire;
  resultJson: string;
  code?: string;
  message?: string;
  reason?: string;
  replayed?: boolean;
  storedResultId?: string;
  progress?: Progress;
}

export class Result {
  readonly callId: string;
  readonly outcome: Outcome;
  /** Empty while there is none. */
  readonly result: McpResult;
  /** `result` as it was sent, in which integers beyond 2^53 are exact. */
  readonly resultJson: string;
  /** The result's `conflict` or `error`, such as "approval_denied". */
  readonly code: string;
  readonly message: string;
  /** Why a background call's outcome is unknown, such as "CANCELLED". */
  readonly reason: string;
  /** This is the result of an earlier call with the same idempotency key. */
  readonly replayed: boolean;
  /** Set if `result` is only the start of a larger one, which `Session.storedResult` gives. */
  readonly storedResultId: string;
  /** The latest that a background call has reported. */
  readonly progress?: Progress;

  constructor(fields: Fields) {
    this.callId = fields.callId;
    this.outcome = outcomeOf(fields.outcome) ?? "unknown";
    this.result = JSON.parse(fields.resultJson || "{}") as McpResult;
    this.resultJson = fields.resultJson;
    this.code = fields.code ?? "";
    this.message = fields.message ?? "";
    this.reason = fields.reason ?? "";
    this.replayed = fields.replayed ?? false;
    this.storedResultId = fields.storedResultId ?? "";
    this.progress = fields.progress;
  }

  get ok(): boolean {
    return this.outcome === "succeeded";
  }

  /** False while the call runs, or waits for approval. */
  get done(): boolean {
    return this.outcome !== "running" && this.outcome !== "pending";
  }

  get content(): Content[] {
    return Array.isArray(this.result.content) ? this.result.content : [];
  }

  /** The text blocks, one to a line, or else the structured content as JSON. */
  get text(): string {
    const text = this.content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
    const { structuredContent } = this.result;
    return text.trim() || structuredContent === undefined ? text : JSON.stringify(structuredContent);
  }

  /** The structured content, or else the text if that is JSON. */
  get data(): unknown {
    try {
      return this.result.structuredContent ?? JSON.parse(this.text);
    } catch {
      return undefined;
    }
  }

  /** The names of the files that the tool wrote to /files. */
  get filesWritten(): string[] {
    return this.#files?.written ?? [];
  }

  /** What it wrote there and the mesh did not store. */
  get filesSkipped(): { name: string; problem: string }[] {
    return this.#files?.skipped ?? [];
  }

  get #files(): WrittenFiles | undefined {
    return this.result._meta?.["capmesh/files"] as WrittenFiles | undefined;
  }
}
