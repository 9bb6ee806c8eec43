// What a model is told of a call, whichever vendor's format carries it.

import { Refusal } from "../errors.js";
import type { Result, Content } from "../result.js";

/** OpenAI and Anthropic both take these, and refuse the whole request for any other. */
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"] as const;

/** A model can change its call, choose another tool or tell the person. The other reasons are the application's. */
const FOR_THE_MODEL = new Set([
  "INVALID_INPUT", "UNKNOWN_TOOL", "PERMISSION_DENIED", "RULE_DENIED", "QUOTA_EXHAUSTED",
  "CAPABILITY_DISABLED", "CAPABILITY_UNAVAILABLE", "DEPENDENCY_UNMET", "CREDENTIALS_REJECTED", "TOOL_WITHHELD",
]);
/** LIMIT_EXCEEDED is also the reason for a result that is too large. */
const MAY_HAVE_RUN = new Set(["TIMEOUT", "CAPABILITY_CRASHED", "LIMIT_EXCEEDED"]);
const UNCERTAIN = "The tool gave no result, and may have had its effect. Check that before you call it again.";
const RUNNING = "The call is still running in the background. Tell the user so, and do not start it again.";

export type Part =
  | { type: "text"; text: string }
  | { type: "image"; mimeType: (typeof IMAGE_TYPES)[number]; data: string };

export interface Reply {
  parts: Part[];
  isError: boolean;
}

export function say(text: string, isError: boolean): Reply {
  return { parts: [{ type: "text", text }], isError };
}

/** For a format that takes no images. */
export function textOf({ parts }: Reply): string {
  return parts.map((part) => (part.type === "text" ? part.text : `[${part.mimeType}, not shown]`)).join("\n");
}

export function hasImages({ parts }: Reply): boolean {
  return parts.some(({ type }) => type === "image");
}

export function replyTo(call: Result): Reply {
  if (call.outcome === "unknown") return say(UNCERTAIN, true);
  if (call.outcome === "running") return say(RUNNING, false);
  if (call.outcome === "input_required") return say("The tool needs an answer that cannot be given here.", true);
  // Anthropic refuses an empty text block.
  const parts = call.content.map(partOf).filter((part) => part.type !== "text" || part.text.trim());
  const tell = (text: string) => parts.push({ type: "text", text });
  // Without a text block, `text` is the structured content.
  if (call.text.trim() && !call.content.some(({ type, text }) => type === "text" && text?.trim())) tell(call.text);
  const { filesWritten: written, filesSkipped: skipped } = call;
  if (written.length) tell(`Files written: ${written.map((name) => `/files/${name}`).join(", ")}`);
  for (const { name, problem } of skipped) tell(`The file /files/${name} was not kept: ${problem}`);
  if (!parts.length) tell(`The call's outcome is "${call.outcome}", with no output.`);
  return { parts, isError: call.done && !call.ok };
}

/** Throws what is no matter for a model. */
export function replyToRefusal(error: unknown): Reply {
  if (error instanceof Refusal) {
    if (FOR_THE_MODEL.has(error.reason)) return say(`The tool did not run. ${error.reason}: ${error.message}`, true);
    if (MAY_HAVE_RUN.has(error.reason)) return say(`${UNCERTAIN} ${error.reason}: ${error.message}`, true);
  }
  throw error;
}

function partOf({ type, text, data, mimeType, uri, resource }: Content): Part {
  const imageType = IMAGE_TYPES.find((known) => known === mimeType);
  if (type === "image" && imageType && data) return { type, mimeType: imageType, data };
  const about = [type, mimeType ?? resource?.mimeType, uri ?? resource?.uri].filter(Boolean).join(" ");
  return { type: "text", text: text ?? resource?.text ?? `[${about}, not shown]` };
}
