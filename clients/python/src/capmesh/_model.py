"""What passes between a model and a toolkit: its tool calls, their idempotency keys, and the replies."""

import hashlib
import json
import re
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from . import errors
from ._types import Arguments, Json, Result, Tool, to_json

CONNECT_TOOL = "capmesh_connect"
#: In search mode, the mesh lists this tool for calling the unlisted ones.
CALL_TOOL = "capmesh_call_tool"
#: The faults of the application or the mesh, about which a model can do nothing.
NOT_FOR_MODELS = (errors.Unauthenticated, errors.SessionExpired, errors.IdempotencyMismatch, errors.Internal)
#: Those that both OpenAI and Anthropic take.
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

_MAY_HAVE_RUN = "The tool may have had its effect. Check that before you call it again."
_NOTES = {
    "unknown": f"The call gave no result. {_MAY_HAVE_RUN}",
    "running": "The call is still running in the background. Tell the user so, and do not start it again.",
    "input_required": "The tool has stopped to ask a question that cannot be answered here.",
}


@dataclass(frozen=True)
class ToolCall:
    """A call as a model has asked for it."""

    name: str
    arguments: Arguments = None
    id: str = ""


@dataclass(frozen=True)
class Reply:
    """What a model is told about its call."""

    text: str
    is_error: bool = False
    #: Media types and base64, for the formats that carry images.
    images: Sequence[tuple[str, str]] = ()
    #: None after a refusal.
    result: Result | None = None

    @classmethod
    def of(cls, result: Result) -> Self:
        if result.outcome in _NOTES:
            return cls(_NOTES[result.outcome], result.outcome != "running", result=result)
        lines = [result.text or result.message, *map(_describe, result.content)]
        lines += [f"[Wrote /files/{name}]" for name in result.files_written]
        lines += [f"[/files/{name} was not kept: {problem}]" for name, problem in result.files_skipped.items()]
        text = "\n".join(filter(None, lines)) or f"The call gave no output. Its outcome: {result.outcome}."
        images = [part for part in result.content if part.get("type") == "image" and part.get("data")]
        shown = [(part["mimeType"], part["data"]) for part in images if part.get("mimeType") in IMAGE_TYPES]
        return cls(text, result.done and not result.ok, shown, result)

    @classmethod
    def refused(cls, refusal: errors.Refusal) -> Self:
        # The limit may be the one on the size of a result, which is checked after the tool has run.
        if isinstance(refusal, errors.Timeout | errors.CapabilityCrashed | errors.Cancelled | errors.LimitExceeded):
            return cls(f"{refusal}\n{_MAY_HAVE_RUN}", True)
        return cls(str(refusal), True)


def _describe(part: Json) -> str:
    """A line for a part of a result that `Result.text` leaves out."""
    match part:
        case {"type": "text"}:
            return ""
        case {"resource": {"text": str(text)}}:
            return text
        case {"uri": uri} | {"resource": {"uri": uri}}:
            return f"[Resource: {uri}]"
    return f"[Attachment: {part.get('mimeType') or part.get('type')}]"


def connect_tool(capability_ids: list[str], strict: bool) -> Tool:
    """A capability's tools are hidden until its account is connected. Without this, a model would not know of it."""
    capability = {"type": "string", "enum": capability_ids}
    schema: Json = {"type": "object", "properties": {"capability": capability}, "required": ["capability"]}
    description = (
        "Get a link at which the user connects their account. These services have more tools once that is done: "
        + ", ".join(capability_ids)
    )
    return Tool(CONNECT_TOOL, description, schema | ({"additionalProperties": False} if strict else {}), strict=strict)


class Keys:
    """Derives idempotency keys from a model's tool calls.

    OpenAI's and Anthropic's ids are random, so the same id is the same call. Other servers number their calls, and
    start again with each message. Such a call is told apart by its turn, and by how often it was answered in that turn.
    """

    RANDOM_ID = re.compile(r"(call|toolu)_[A-Za-z0-9]{22,}")
    MAX_COUNTED = 4096

    def __init__(self, conversation_id: str) -> None:
        self.conversation_id = conversation_id
        self.answered: Counter[str] = Counter()
        self.overflows = 0

    def derive(self, calls: Sequence[ToolCall], turn_id: str) -> list[str]:
        """The same until `mark_answered`, so that a message which has failed halfway can be run again."""
        keys, earlier = [], Counter[str]()
        for call in calls:
            which = _digest(call.id, call.name, to_json(call.arguments))
            place = [turn_id, self.overflows, self.answered[which] + earlier[which]]
            earlier[which] += 1
            key = _digest(self.conversation_id, which, None if self.RANDOM_ID.fullmatch(call.id) else place)
            keys.append(key if call.id else str(uuid.uuid4()))
        return keys

    def mark_answered(self, calls: Sequence[ToolCall]) -> None:
        self.answered.update(_digest(call.id, call.name, to_json(call.arguments)) for call in calls)
        if len(self.answered) > self.MAX_COUNTED:
            self.answered.clear()
            self.overflows += 1


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
