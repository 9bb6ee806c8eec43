"""Values that hold parsed JSON. Messages without any are handed on as the protos have them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, Self, TypedDict, Unpack, cast

from .common.v1.common_pb2 import Caller, Visitor
from .registry.v1 import session_pb2 as pb

Json = dict[str, Any]
#: An object, or its JSON text as a model wrote it.
Arguments = Mapping[str, Any] | str | None
Dialect = Literal["openai", "anthropic", "gemini"]
Outcome = Literal["succeeded", "failed", "conflict", "unknown", "input_required", "pending", "running"]

DIALECTS: dict[Dialect | None, pb.Dialect.ValueType] = {
    None: pb.DIALECT_UNSPECIFIED,
    "openai": pb.DIALECT_OPENAI,
    "anthropic": pb.DIALECT_ANTHROPIC,
    "gemini": pb.DIALECT_GEMINI,
}


class SessionArgs(TypedDict, total=False):
    """The fields of OpenSessionRequest and of its SessionOptions, which session.proto describes."""

    tenant: str | None
    subject: str
    roles: Sequence[str]
    owner: bool
    conversation_id: str
    caller: Caller
    visitor: Visitor
    ttl: timedelta
    #: By capability id, and then by the setting's key.
    secrets: Mapping[str, Mapping[str, str]] | None
    capabilities: Sequence[str]
    search: bool
    pinned_tools: Sequence[str]
    dialect: Dialect | None
    max_result_bytes: int
    omit_hidden_tools: bool
    keep_spent_tools: bool


def open_request(**given: Unpack[SessionArgs]) -> pb.OpenSessionRequest:
    fields: Json = dict(given)
    if unknown := fields.keys() - SessionArgs.__annotations__.keys():
        raise TypeError(f"a session has no option `{min(unknown)}`")
    for name in ("roles", "capabilities", "pinned_tools"):
        if isinstance(fields.get(name), str):
            raise TypeError(f"`{name}` takes a list of names")
    if fields.get("dialect") not in DIALECTS:
        raise ValueError(f"`dialect` is openai, anthropic or gemini, and not {fields['dialect']!r}")
    fields["dialect"] = DIALECTS[fields.get("dialect")]
    fields["secrets"] = [
        pb.SessionSecret(capability_id=capability, key=key, value=value)
        for capability, secrets in (given.get("secrets") or {}).items()
        for key, value in secrets.items()
    ]
    options = {name: fields.pop(name) for name in pb.SessionOptions.DESCRIPTOR.fields_by_name if name in fields}
    return pb.OpenSessionRequest(**fields, options=pb.SessionOptions(**options))


def to_json(value: Arguments) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    # A model may write half of a surrogate pair. As an escape, it reaches the mesh, whose refusal the model can read.
    return json.dumps(dict(value), ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace").decode()


def from_json(text: str) -> Json:
    return cast(Json, json.loads(text or "{}"))


@dataclass(frozen=True)
class Tool:
    """The fields are those of the proto's Tool."""

    name: str
    description: str
    input_schema: Json
    capability_id: str = ""
    title: str = ""
    output_schema: Json = field(default_factory=dict)
    annotations: Json = field(default_factory=dict)
    meta: Json = field(default_factory=dict)
    app_only: bool = False
    approval_required: bool = False
    strict: bool = False
    spent: bool = False
    long_running: bool = False
    declared_name: str = ""

    @classmethod
    def of(cls, tool: pb.Tool) -> Self:
        values: Json = {
            name: getattr(tool, name) if hasattr(tool, name) else from_json(getattr(tool, f"{name}_json"))
            for name in cls.__dataclass_fields__
        }
        return cls(**values)


@dataclass(frozen=True)
class Result:
    """What has become of a call. A tool's own failure is an outcome, and no exception."""

    call_id: str
    outcome: Outcome
    #: The MCP result. Empty while there is none.
    raw: Json
    #: The result's `conflict` or `error`, with its detail.
    code: str = ""
    message: str = ""
    #: Why a background call has no result, such as "CANCELLED".
    reason: str = ""
    #: This is the result of an earlier call with the same idempotency key.
    replayed: bool = False
    #: If set, `raw` has only the result's start, and `Session.stored_result` gives the whole.
    stored_result_id: str = ""
    #: The latest that a background call has reported.
    progress: pb.ToolProgress | None = None

    @classmethod
    def of(cls, call: pb.CallToolResponse | pb.GetCallResponse) -> Self:
        made = (call.call_id, outcome_of(call.outcome), from_json(call.result_json), call.code, call.message)
        if isinstance(call, pb.CallToolResponse):
            return cls(*made, replayed=call.replayed, stored_result_id=call.stored_result_id)
        progress = call.progress if call.HasField("progress") else None
        return cls(*made, reason=call.reason, stored_result_id=call.stored_result_id, progress=progress)

    @property
    def ok(self) -> bool:
        return self.outcome == "succeeded"

    @property
    def done(self) -> bool:
        """False while the call runs in the background or waits for approval."""
        return self.outcome not in ("running", "pending")

    @property
    def content(self) -> list[Json]:
        parts = self.raw.get("content")
        return [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []

    @property
    def text(self) -> str:
        """The text parts, or else the structured content as JSON."""
        texts = [str(part.get("text", "")) for part in self.content if part.get("type") == "text"]
        structured = self.raw.get("structuredContent")
        return "\n".join(texts) if texts or structured is None else json.dumps(structured, ensure_ascii=False)

    @property
    def data(self) -> Any:
        """The structured content, or else the text if that is JSON, or else None."""
        if "structuredContent" in self.raw:
            return self.raw["structuredContent"]
        try:
            return json.loads(self.text)
        except ValueError:
            return None

    @property
    def files_written(self) -> list[str]:
        return list(self._files.get("written", []))

    @property
    def files_skipped(self) -> dict[str, str]:
        """The files that the tool wrote and the mesh did not keep, each with the problem."""
        return {each["name"]: each["problem"] for each in self._files.get("skipped", [])}

    @property
    def _files(self) -> Json:
        meta = self.raw.get("_meta")
        return meta.get("capmesh/files", {}) if isinstance(meta, dict) else {}


def outcome_of(number: pb.Outcome.ValueType) -> Outcome:
    if number == pb.OUTCOME_UNSPECIFIED or number not in pb.Outcome.values():
        return "unknown"
    return cast(Outcome, pb.Outcome.Name(number).removeprefix("OUTCOME_").lower())


@dataclass(frozen=True)
class Judgement:
    """Whether the calls of a turn back what an answer claims. It is true if they do."""

    ok: bool
    violations: Sequence[pb.Violation]

    def __bool__(self) -> bool:
        return self.ok

    @property
    def correction(self) -> str:
        """Text to show the person, or to hand back to the model. Empty if the answer is fine."""
        return " ".join(violation.correction for violation in self.violations)
