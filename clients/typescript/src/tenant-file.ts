// A tenant file's contents as an ApplyRequest. Only the keys that the two spell differently are handled here: the
// protobuf JSON parser takes the rest, and refuses unknown keys and wrong types.

import { fromJson, type JsonValue } from "@bufbuild/protobuf";
import { InvalidInput } from "./errors.js";
import { type ApplyRequest, ApplyRequestSchema } from "./generated/capmesh/registry/v1/access_pb.js";

/** The keys are those of docs/tenants.md, spelt as in the file. */
export interface TenantFile {
  tenant: string;
  [key: string]: unknown;
}

type Fields = Record<string, unknown>;
/** Gives the request's fields for one key of the file. `at` is the key's JSON pointer. */
type Convert = (value: unknown, at: string) => Fields;

const SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };

function refuse(field: string, description: string): never {
  throw Object.assign(new InvalidInput(`${field}: ${description}`), { violations: [{ field, description }] });
}

function entries(value: unknown, at: string): [string, unknown][] {
  if (typeof value !== "object" || value === null || Array.isArray(value)) refuse(at || "/", "must be a mapping");
  return Object.entries(value).filter(([, each]) => each !== undefined);
}

function items(value: unknown, at: string): unknown[] {
  return Array.isArray(value) ? value : refuse(at, "must be a list");
}

function each(value: unknown, at: string, convert: (value: unknown, at: string) => unknown): Fields {
  return Object.fromEntries(entries(value, at).map(([key, entry]) => [key, convert(entry, `${at}/${key}`)]));
}

function mapping(special: Record<string, Convert>): Convert {
  return (value, at) => {
    const fields = entries(value, at).flatMap(([key, entry]) => {
      // The parser reads null as left out. A blank `deny` or `when` would then pass unnoticed.
      if (entry === null) refuse(`${at}/${key}`, "has no value; give it one, or remove the key");
      const convert = Object.hasOwn(special, key) ? special[key] : undefined;
      return Object.entries(convert ? convert(entry, `${at}/${key}`) : { [key]: entry });
    });
    return Object.fromEntries(fields);
  };
}

const names = (key: string): Convert => (value, at) => ({ [key]: { names: items(value, at) } });
const settings = (value: unknown, at: string) => JSON.stringify(Object.fromEntries(entries(value, at)));
const config: Convert = (value, at) => ({ config_json: each(value, at, settings) });
const byName = (key: string, convert: Convert): Convert => (value, at) => ({ [key]: each(value, at, convert) });
const list = (key: string, convert: Convert = mapping({})): Convert => (value, at) => ({
  [key]: { [key]: items(value, at).map((item, index) => convert(item, `${at}/${index}`)) },
});

const rule = mapping({
  roles: (roles, at) => (items(roles, at).length ? { roles } : refuse(at, "names no role; remove it for everyone")),
  // JSON is CEL too.
  set: (set, at) => ({ set: each(set, at, (value) => (typeof value === "string" ? value : JSON.stringify(value))) }),
  redact: (masks, at) => ({
    redact: items(masks, at).filter((mask) => typeof mask === "string"),
    redact_patterns: items(masks, at).filter((mask) => typeof mask !== "string").map((mask) => {
      const { pattern, ...rest } = Object.fromEntries(entries(mask, at));
      return pattern && !Object.keys(rest).length ? pattern : refuse(at, "takes kinds such as email, and {pattern}");
    }),
  }),
});

const record = mapping({
  ttl: (ttl, at) => {
    const [, count, unit = ""] = /^(\d+)([smhdw])$/.exec(String(ttl)) ?? [];
    return { ttl: `${Number(count) * (SECONDS[unit] ?? refuse(at, "must be a duration, such as 7d or 12h"))}s` };
  },
});

const role = mapping({
  capabilities: names("capabilities"),
  permissions: names("permissions"),
  issued_by: names("issued_by"),
  config,
});

const subject: Convert = (value, at) => {
  const { role: only, ...rest } = mapping({ roles: names("roles"), deny: names("deny"), config })(value, at);
  if (only === undefined) return rest;
  return rest.roles ? refuse(at, "write `role` or `roles`, not both") : { ...rest, roles: { names: [only] } };
};

const inherited: Record<string, Convert> = {
  capabilities: byName("capabilities", mapping({ config: (value, at) => ({ config_json: settings(value, at) }) })),
  roles: byName("roles", role),
  rules: list("rules", rule),
  costs: (credits) => ({ costs: { credits } }),
  budgets: list("budgets"),
  record: (value, at) => ({ record: record(value, at) }),
};

const option: Convert = (_, at) => refuse(at, "is an option of `apply`, and no key of the file");
const root = mapping({
  ...inherited,
  subjects: byName("subjects", subject),
  plans: byName("plans", mapping(inherited)),
  webhooks: list("webhooks"),
  // These go to another service.
  connectors: () => ({}),
  prune: option,
  dry_run: option,
  dryRun: option,
});

export function applyRequest(file: TenantFile): ApplyRequest {
  const json = root(file, "") as JsonValue;
  try {
    return fromJson(ApplyRequestSchema, json);
  } catch (cause) {
    throw new InvalidInput(`the tenant file: ${(cause as Error).message}`, { cause });
  }
}
