// What a session is opened with, and what it is shown.

import type { MessageInitShape } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import * as wire from "./generated/capmesh/registry/v1/session_pb.js";
import { checkOptions } from "./options.js";
import { type Plain, plain } from "./plain.js";

const DIALECTS = { openai: wire.Dialect.OPENAI, anthropic: wire.Dialect.ANTHROPIC, gemini: wire.Dialect.GEMINI };

export type Dialect = keyof typeof DIALECTS;

/** Who acts. */
export interface Caller {
  kind: "user" | "operator" | "ai" | "machine";
  /** The tenant's own id for the person. */
  userId?: string;
}

export interface SessionOptions {
  /** Not needed with a key of one tenant. The default is the Client's `tenant`. */
  tenant?: string;
  /** "user:<id>", "code:<id>" or "api_key:<id>". It need not be registered. Without it the session is anonymous. */
  subject?: string;
  /** The default is the subject's registered roles. */
  roles?: string[];
  /** Act for the tenant's owner, without a subject or roles. */
  owner?: boolean;
  /** Files and workspaces belong to it. The default is a new one. */
  conversationId?: string;
  caller?: Caller;
  visitor?: { name?: string; email?: string };
  /** A day by default. */
  ttlMs?: number;
  /** The subject's own tokens, for this session only: by capability id, and then by the setting's key. */
  secrets?: Record<string, Record<string, string>>;
  /** Only these capabilities are listed and can be called. */
  capabilities?: string[];
  /** List only the pinned tools, and two more with which a model finds and calls the others. */
  search?: boolean;
  /** With `search`: names of tools and ids of capabilities. */
  pinnedTools?: string[];
  /** List input schemas as this vendor's API takes them. */
  dialect?: Dialect;
  /** A larger result is stored. The caller gets its start, and a tool is listed that reads the rest. */
  maxResultBytes?: number;
  omitHiddenTools?: boolean;
  /** List a tool whose quota is spent. */
  keepSpentTools?: boolean;
}

export interface InputSchema {
  type: "object";
  [keyword: string]: unknown;
}

export interface Tool extends Plain<wire.Tool> {
  inputSchema: InputSchema;
}

export type Contribution = Plain<wire.Contribution>;
export type HiddenTool = Plain<wire.HiddenTool>;
export type CapabilityState = Plain<wire.CapabilityState>;

export function toolOf(tool: wire.Tool): Tool {
  return { ...plain(tool), inputSchema: JSON.parse(tool.inputSchemaJson || '{"type": "object"}') as InputSchema };
}

export function dialectOf(dialect: wire.Dialect | undefined): Dialect | undefined {
  return (Object.keys(DIALECTS) as Dialect[]).find((name) => DIALECTS[name] === dialect);
}

export function openRequest(options: SessionOptions): MessageInitShape<typeof wire.OpenSessionRequestSchema> {
  checkOptions(
    "a session", options, "tenant", "subject", "roles", "owner", "conversationId", "caller", "visitor", "ttlMs",
    "secrets", "capabilities", "search", "pinnedTools", "dialect", "maxResultBytes", "omitHiddenTools",
    "keepSpentTools",
  );
  const { tenant, subject, roles, owner, conversationId, caller, visitor, ttlMs, secrets = {} } = options;
  const { capabilities, search, pinnedTools, dialect, maxResultBytes, omitHiddenTools, keepSpentTools } = options;
  checkOptions("caller", caller, "kind", "userId");
  checkOptions("visitor", visitor, "name", "email");
  if (dialect !== undefined && !Object.hasOwn(DIALECTS, dialect)) {
    throw new TypeError(`the dialect \`${dialect}\` is none of ${Object.keys(DIALECTS).join(", ")}`);
  }
  return {
    tenant, subject, roles, owner, conversationId, caller, visitor,
    ttl: ttlMs === undefined ? undefined : durationFromMs(ttlMs),
    secrets: Object.entries(secrets).flatMap(([capabilityId, values]) =>
      Object.entries(values).map(([key, value]) => ({ capabilityId, key, value })),
    ),
    options: {
      capabilities, search, pinnedTools, maxResultBytes, omitHiddenTools, keepSpentTools,
      dialect: dialect && DIALECTS[dialect],
    },
  };
}
