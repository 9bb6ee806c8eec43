"""What a request can raise. A tool that reports its own failure raises nothing: see `Result.outcome`."""

from collections.abc import Mapping
from typing import cast

import grpc
from google.rpc import error_details_pb2, status_pb2


class CapmeshError(Exception):
    """The base of this package's errors."""

    #: For an error of a call or a charge, the key with which it is safe to repeat.
    idempotency_key = ""


class NotConfigured(CapmeshError):
    """The arguments and the environment do not lead to a mesh and a key."""


class TransportError(CapmeshError):
    """The mesh gave no answer. The request may have had its effect."""


class Unreachable(TransportError):
    """The connection could not be made, or broke."""


class Refusal(CapmeshError):
    """The mesh has answered with an error. It is of this very class only if the reason is newer than this client."""

    reason = ""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        #: The ErrorInfo's metadata.
        self.metadata: Mapping[str, str] = {}
        #: The fields that are at fault, each with its problem.
        self.violations: list[tuple[str, str]] = []
        #: How many seconds the mesh asks the caller to wait.
        self.retry_after = 0.0

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class Unauthenticated(Refusal):
    """The key is unknown or revoked."""

    reason = "UNAUTHENTICATED"


class PermissionDenied(Refusal):
    """The key, or the session's grants, do not allow this."""

    reason = "PERMISSION_DENIED"


class SessionExpired(Refusal):
    """The session has expired, was closed, or never existed."""

    reason = "SESSION_EXPIRED"


class UnknownTool(Refusal):
    reason = "UNKNOWN_TOOL"


class CapabilityDisabled(Refusal):
    reason = "CAPABILITY_DISABLED"


class IdempotencyMismatch(Refusal):
    """The idempotency key was used with other arguments, or by another subject."""

    reason = "IDEMPOTENCY_MISMATCH"


class DependencyUnmet(Refusal):
    """A connector or a secret that the tool needs is missing."""

    reason = "DEPENDENCY_UNMET"


class InvalidInput(Refusal):
    reason = "INVALID_INPUT"


class QuotaExhausted(Refusal):
    reason = "QUOTA_EXHAUSTED"

    @property
    def budget(self) -> str:
        """The budget that is spent. Empty if it is a quota."""
        return self.metadata.get("budget", "")


class CapabilityUnavailable(Refusal):
    """No server could take the call. The tool did not run."""

    reason = "CAPABILITY_UNAVAILABLE"


class Overloaded(Refusal):
    """A queue is full. The tool did not run."""

    reason = "OVERLOADED"


class Timeout(Refusal):
    """The tool's time, or the client's `timeout`, has passed. The request may have had its effect."""

    reason = "TIMEOUT"


class CapabilityCrashed(Refusal):
    """The server ended during the call. The tool may have had its effect."""

    reason = "CAPABILITY_CRASHED"


class CheckFailed(Refusal):
    """The mesh could not read what a check needs. This is no denial, and the tool did not run."""

    reason = "CHECK_FAILED"


class NotFound(Refusal):
    reason = "NOT_FOUND"


class Conflict(Refusal):
    """The name is taken, or the call has been decided."""

    reason = "CONFLICT"


class LimitExceeded(Refusal):
    """Something is too large or too many. If it is the result, the tool has run."""

    reason = "LIMIT_EXCEEDED"


class ToolWithheld(Refusal):
    """The tool has changed, and the owner has not accepted that."""

    reason = "TOOL_WITHHELD"


class Cancelled(Refusal):
    reason = "CANCELLED"


class ServiceUnavailable(Refusal):
    """One service of the mesh could not reach another, which never got the request."""

    reason = "SERVICE_UNAVAILABLE"


class Internal(Refusal):
    """The cause is in the mesh's log."""

    reason = "INTERNAL"


class NotDeclared(Refusal):
    reason = "NOT_DECLARED"


class CallCycle(Refusal):
    reason = "CALL_CYCLE"


class AuthRequired(Refusal):
    """An account must be connected, or connected again. The tool did not run."""

    reason = "AUTH_REQUIRED"

    @property
    def capability_id(self) -> str:
        return self.metadata.get("capability_id", "")


class CredentialsRejected(Refusal):
    """A server refuses a secret, and will until it is changed."""

    reason = "CREDENTIALS_REJECTED"


class RuleDenied(Refusal):
    reason = "RULE_DENIED"

    @property
    def rule(self) -> str:
        return self.metadata.get("rule", "")


_BY_REASON = {kind.reason: kind for kind in Refusal.__subclasses__()}


def refusal(reason: str, message: str) -> Refusal:
    error = _BY_REASON.get(reason, Refusal)(message)
    error.reason = reason
    return error


def from_rpc_error(error: grpc.RpcError) -> CapmeshError:
    """The typed form of what a raw stub has raised."""
    call = cast(grpc.Call, error)
    message = call.details() or call.code().name
    trailers = dict(cast(list[tuple[str, bytes]], list(call.trailing_metadata() or ())))
    info, fields, retry = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest(), error_details_pb2.RetryInfo()
    for detail in status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        for known in (info, fields, retry):
            detail.Unpack(known)
    if info.domain == "capmesh":
        refused = refusal(info.reason, message)
        refused.metadata = dict(info.metadata)
        refused.violations = [(each.field, each.description) for each in fields.field_violations]
        refused.retry_after = retry.retry_delay.ToTimedelta().total_seconds()
        return refused
    match call.code():
        case grpc.StatusCode.UNAVAILABLE:
            return Unreachable(message)
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            # The mesh knows the deadline too, and it is chance which side reports it.
            return Timeout(message)
        case grpc.StatusCode.RESOURCE_EXHAUSTED:
            # gRPC's own check of a message's size.
            return LimitExceeded(message)
        case code:
            return TransportError(f"{code.name}: {message}")
