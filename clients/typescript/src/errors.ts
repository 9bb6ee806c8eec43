// One class for each reason of proto/capmesh/common/v1/errors.proto, and those for a mesh that gives no answer.

import { durationMs } from "@bufbuild/protobuf/wkt";
import { Code, type ConnectError } from "@connectrpc/connect";
import { BadRequestSchema, ErrorInfoSchema, RetryInfoSchema } from "./generated/error_details_pb.js";

export interface FieldViolation {
  /** A JSON pointer, or a field's name. */
  field: string;
  description: string;
}

export class CapmeshError extends Error {
  /** That of the failed call. With it, the call can be sent again and still runs at most once. */
  idempotencyKey?: string;

  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** The address or the key is missing or malformed. */
export class NotConfigured extends CapmeshError {}
/** The mesh gave no answer. The request may have had its effect. */
export class TransportError extends CapmeshError {}
export class Unreachable extends TransportError {}
/** A signal has ended the wait for a call, which may run on. `cause` is the signal's reason. */
export class AbortError extends CapmeshError {}

/** An error that the mesh has answered with. */
export class Refusal extends CapmeshError {
  static readonly reason: string = "";
  /** Such as "QUOTA_EXHAUSTED". A reason that is newer than this client has no class of its own. */
  reason: string;
  metadata: Record<string, string> = {};
  violations: FieldViolation[] = [];
  /** How long to wait before another try. */
  retryAfterMs?: number;

  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.reason = new.target.reason;
  }
}

export class Unauthenticated extends Refusal { static readonly reason = "UNAUTHENTICATED"; }
export class PermissionDenied extends Refusal { static readonly reason = "PERMISSION_DENIED"; }
export class SessionExpired extends Refusal { static readonly reason = "SESSION_EXPIRED"; }
export class UnknownTool extends Refusal { static readonly reason = "UNKNOWN_TOOL"; }
export class CapabilityDisabled extends Refusal { static readonly reason = "CAPABILITY_DISABLED"; }
export class IdempotencyMismatch extends Refusal { static readonly reason = "IDEMPOTENCY_MISMATCH"; }
export class DependencyUnmet extends Refusal { static readonly reason = "DEPENDENCY_UNMET"; }
export class InvalidInput extends Refusal { static readonly reason = "INVALID_INPUT"; }
export class CapabilityUnavailable extends Refusal { static readonly reason = "CAPABILITY_UNAVAILABLE"; }
export class Overloaded extends Refusal { static readonly reason = "OVERLOADED"; }
/** The mesh's time limit or the client's has passed. The request may have had its effect. */
export class Timeout extends Refusal { static readonly reason = "TIMEOUT"; }
/** The tool may have had its effect. */
export class CapabilityCrashed extends Refusal { static readonly reason = "CAPABILITY_CRASHED"; }
export class CheckFailed extends Refusal { static readonly reason = "CHECK_FAILED"; }
export class NotFound extends Refusal { static readonly reason = "NOT_FOUND"; }
export class Conflict extends Refusal { static readonly reason = "CONFLICT"; }
export class LimitExceeded extends Refusal { static readonly reason = "LIMIT_EXCEEDED"; }
export class ToolWithheld extends Refusal { static readonly reason = "TOOL_WITHHELD"; }
export class Cancelled extends Refusal { static readonly reason = "CANCELLED"; }
export class ServiceUnavailable extends Refusal { static readonly reason = "SERVICE_UNAVAILABLE"; }
export class Internal extends Refusal { static readonly reason = "INTERNAL"; }
export class NotDeclared extends Refusal { static readonly reason = "NOT_DECLARED"; }
export class CallCycle extends Refusal { static readonly reason = "CALL_CYCLE"; }
export class CredentialsRejected extends Refusal { static readonly reason = "CREDENTIALS_REJECTED"; }

export class QuotaExhausted extends Refusal {
  static readonly reason = "QUOTA_EXHAUSTED";
  /** The spent budget's name. Undefined if it is a quota that is spent. */
  get budget(): string | undefined {
    return this.metadata.budget;
  }
}

export class AuthRequired extends Refusal {
  static readonly reason = "AUTH_REQUIRED";
  /** The capability for which an account must be connected. */
  get capabilityId(): string {
    return this.metadata.capability_id ?? "";
  }
}

export class RuleDenied extends Refusal {
  static readonly reason = "RULE_DENIED";
  get rule(): string {
    return this.metadata.rule ?? "";
  }
}

const CLASSES = [
  Unauthenticated, PermissionDenied, SessionExpired, UnknownTool, CapabilityDisabled, IdempotencyMismatch,
  DependencyUnmet, InvalidInput, QuotaExhausted, CapabilityUnavailable, Overloaded, Timeout, CapabilityCrashed,
  CheckFailed, NotFound, Conflict, LimitExceeded, ToolWithheld, Cancelled, ServiceUnavailable, Internal, NotDeclared,
  CallCycle, AuthRequired, CredentialsRejected, RuleDenied,
];

export function refusal(reason: string, message: string): Refusal {
  const Class = CLASSES.find((each) => each.reason === reason) ?? Refusal;
  return Object.assign(new Class(message), { reason });
}

export function fromStatus(status: ConnectError, address: string): CapmeshError {
  const info = status.findDetails(ErrorInfoSchema).find(({ domain }) => domain === "capmesh");
  if (!info) {
    // Every error of the mesh has an ErrorInfo, so this one comes from the gRPC library or a proxy.
    const options = { cause: status };
    // The mesh knows the deadline too, and it is chance which side reports it.
    if (status.code === Code.DeadlineExceeded) return new Timeout(`${address} took too long`, options);
    if (/(read|write)MaxBytes/.test(status.rawMessage)) return new LimitExceeded(status.rawMessage, options);
    return new Unreachable(`no answer from ${address}: ${status.rawMessage}`, options);
  }
  const error = refusal(info.reason, status.rawMessage);
  const delay = status.findDetails(RetryInfoSchema)[0]?.retryDelay;
  const violations = status.findDetails(BadRequestSchema)[0]?.fieldViolations ?? [];
  error.metadata = info.metadata;
  error.violations = violations.map(({ field, description }) => ({ field, description }));
  error.retryAfterMs = delay && durationMs(delay);
  return error;
}
