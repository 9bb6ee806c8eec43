export type { Reply, Part } from "./adapters/reply.js";
export {
  type ModelTool, type ToolCall, Toolkit, type ToolkitOptions, type ToolkitSettings,
} from "./adapters/toolkit.js";
export type { Approval, ApprovalQuery, Approvals, Decision } from "./approvals.js";
export type { Arguments, CallOptions, StartOptions, WaitOptions } from "./calls.js";
export type { RequestOptions } from "./channel.js";
export type { Connection, Connections, Holder } from "./connections.js";
export {
  AbortError, AuthRequired, CallCycle, Cancelled, CapabilityCrashed, CapabilityDisabled, CapabilityUnavailable,
  CapmeshError, CheckFailed, Conflict, CredentialsRejected, DependencyUnmet, type FieldViolation,
  IdempotencyMismatch, Internal, InvalidInput, LimitExceeded, NotConfigured, NotDeclared, NotFound, Overloaded,
  PermissionDenied, QuotaExhausted, Refusal, RuleDenied, ServiceUnavailable, SessionExpired, Timeout, ToolWithheld,
  TransportError, Unauthenticated, UnknownTool, Unreachable,
} from "./errors.js";
export type { FileContent, FileInfo, Files, PutOptions } from "./files.js";
export type { Caller, CapabilityState, Contribution, Dialect, HiddenTool, InputSchema, SessionOptions, Tool } from "./listing.js";
export { type ApplyOptions, type KeyOptions, Client, type ClientOptions } from "./client.js";
export type { Result, Content, McpResult, Outcome, Progress } from "./result.js";
export type { Judgement, Session } from "./session.js";
export type { TenantFile } from "./tenant-file.js";
export type { Budget, ChargeOptions, Spender, UsageQuery, UsageRow } from "./usage.js";
