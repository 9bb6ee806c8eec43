// Idempotency keys for a model's tool calls.

import { createHash, randomUUID } from "node:crypto";
import type { ToolCall } from "./toolkit.js";

const RANDOM_ID = /^(call|toolu)_[A-Za-z0-9]{22,}$/;
const MAX_COUNTED = 4096;

/**
 * OpenAI's and Anthropic's ids are random, so the same id is the same call. Other servers number their calls, and start
 * again with each message. Such a call is told apart by its turn and step, or by how often it was answered in its turn.
 */
export class Keys {
  readonly #conversationId: string;
  readonly #answered = new Map<string, number>();
  #overflows = 0;

  constructor(conversationId: string) {
    this.#conversationId = conversationId;
  }

  /** The keys stay the same until `markAnswered`, so that a message which has failed halfway can be run again. */
  derive(calls: ToolCall[], turnId: string): [call: ToolCall, key: string][] {
    const earlier = new Map<string, number>();
    return calls.map((call) => {
      const which = identity(call);
      const repeats = count(earlier, which);
      const place = call.step ? [call.step, repeats] : [this.#overflows, (this.#answered.get(which) ?? 0) + repeats];
      const key = digest(this.#conversationId, which, RANDOM_ID.test(call.id) ? null : [turnId, place]);
      return [call, call.id ? key : randomUUID()];
    });
  }

  markAnswered(calls: ToolCall[]): void {
    for (const call of calls) count(this.#answered, identity(call));
    if (this.#answered.size > MAX_COUNTED) {
      this.#answered.clear();
      this.#overflows++;
    }
  }
}

/** Adds one, and gives the number before. */
function count(counts: Map<string, number>, key: string): number {
  const before = counts.get(key) ?? 0;
  counts.set(key, before + 1);
  return before;
}

function identity({ id, name, arguments: args }: ToolCall): string {
  return digest(id, name, typeof args === "string" ? args : JSON.stringify(args));
}

function digest(...parts: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("hex");
}
