"""The part of a session that calls tools."""

import time
import uuid
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from .. import errors
from .._io import AsyncHookResult, async_settle
from .._types import Arguments, Json, Judgement, Result, to_json
from ..registry.v1 import session_pb2 as pb
from ..registry.v1.session_pb2_grpc import SessionServiceStub
from .link import AsyncLink

AsyncProgressHook = Callable[[pb.ToolProgress], AsyncHookResult[object]]

#: Above the mesh's own bounds together: 670 s for a quota hold, 60 s for a child, and 600 s for the tool.
CALL_TIMEOUT_S = 1350
POLL_S = 30
#: GetCall's wait ends early for an outcome, and not for progress.
PROGRESS_POLL_S = 0.5


def _duration(seconds: float) -> Duration:
    duration = Duration()
    duration.FromTimedelta(timedelta(seconds=seconds))
    return duration


class AsyncCalls:
    def __init__(self, link: AsyncLink, session_id: str) -> None:
        self._link = link
        self._rpcs = link.stub(SessionServiceStub)
        self.id = session_id
        #: `judge` counts the calls that have succeeded in this turn.
        self.turn_id = str(uuid.uuid4())

    def new_turn(self, turn_id: str = "") -> None:
        """Call this for each message of the user."""
        self.turn_id = turn_id or str(uuid.uuid4())

    async def call(
        self,
        tool: str,
        arguments: Arguments = None,
        *,
        idempotency_key: str | None = None,
        on_progress: AsyncProgressHook | None = None,
        input_responses: Mapping[str, Any] | None = None,
        request_state: str | None = None,
        client_capabilities: Mapping[str, Any] | None = None,
        timeout: float = CALL_TIMEOUT_S,
    ) -> Result:
        """Runs a tool, at most once however often the request is retried.

        The idempotency key is random unless you give one. With "" the call has none, and is not sent again after a
        broken connection. After the outcome "input_required", call again with `input_responses` and `request_state`.
        """
        if not timeout > 0:
            raise ValueError(f"`timeout` must be more than 0 seconds, and not {timeout}")
        fields = self._fields(tool, arguments, idempotency_key, client_capabilities)
        fields |= {"input_responses_json": to_json(input_responses), "request_state": request_state}
        key = fields["idempotency_key"]
        if on_progress is None:
            request = pb.CallToolRequest(**fields)
            return Result.of(await self._link.ask(self._rpcs.CallTool, request, repeatable=bool(key), timeout=timeout))

        async def attempt() -> Result:
            events = self._rpcs.StreamToolCall(pb.StreamToolCallRequest(**fields), timeout=timeout)
            try:
                async for event in events:
                    if event.HasField("result"):
                        return Result.of(event.result)
                    await async_settle(on_progress(event.progress))
            finally:
                events.cancel()
            raise errors.TransportError("the call's stream has ended without a result")

        return await self._link.retry(attempt, bool(key), key)

    async def start(
        self,
        tool: str,
        arguments: Arguments = None,
        *,
        idempotency_key: str | None = None,
        client_capabilities: Mapping[str, Any] | None = None,
        time_limit: float | None = None,
    ) -> Result:
        """Starts a call in the background, for `wait` to follow. The mesh ends it after `time_limit` seconds."""
        fields = self._fields(tool, arguments, idempotency_key, client_capabilities)
        request = pb.StartCallRequest(**fields, timeout=None if time_limit is None else _duration(time_limit))
        repeatable = bool(request.idempotency_key)
        started = await self._link.ask(self._rpcs.StartCall, request, repeatable=repeatable, timeout=CALL_TIMEOUT_S)
        return Result.of(started.call)

    async def wait(self, call_id: str, *, timeout: float = 600, on_progress: AsyncProgressHook | None = None) -> Result:
        """Waits for a call that runs in the background or needs approval. Its success counts for the present turn.

        After `timeout` seconds this gives the call as it stands, which is not `done`. So 0 only looks.
        """
        deadline, reported = time.monotonic() + timeout, None
        while True:
            pause = max(0, min(deadline - time.monotonic(), PROGRESS_POLL_S if on_progress else POLL_S))
            request = pb.GetCallRequest(
                call_id=call_id, session_id=self.id, turn_id=self.turn_id, wait=_duration(pause)
            )
            found = await self._link.ask(self._rpcs.GetCall, request, timeout=pause + self._link.timeout)
            if found.outcome == pb.OUTCOME_UNSPECIFIED:
                raise errors.refusal(found.reason, found.message or f"the call {call_id} has no result")
            result = Result.of(found)
            if on_progress and result.progress is not None and result.progress != reported:
                reported = result.progress
                await async_settle(on_progress(reported))
            if result.done or time.monotonic() >= deadline:
                return result

    async def resume(self, call_id: str, input_responses: Mapping[str, Any]) -> Result:
        """Answers a background call whose outcome is "input_required". It goes on under the same id."""
        request = pb.ResumeCallRequest(
            session_id=self.id, call_id=call_id, input_responses_json=to_json(input_responses)
        )
        return Result.of((await self._link.ask(self._rpcs.ResumeCall, request, repeatable=False)).call)

    async def cancel(self, call_id: str) -> None:
        """Asks a background call to stop. `wait` tells how it has ended."""
        await self._link.ask(self._rpcs.CancelCall, pb.CancelCallRequest(call_id=call_id, session_id=self.id))

    async def judge(self, answer: str) -> Judgement:
        """Checks a model's final answer against the calls that have succeeded in this turn."""
        request = pb.JudgeTurnRequest(session_id=self.id, turn_id=self.turn_id, answer=answer)
        judged = await self._link.ask(self._rpcs.JudgeTurn, request)
        return Judgement(judged.verdict == pb.VERDICT_OK, list(judged.violations))

    def _fields(self, tool: str, arguments: Arguments, key: str | None, capabilities: Arguments) -> Json:
        return {
            "session_id": self.id,
            "turn_id": self.turn_id,
            "tool": tool,
            "arguments_json": to_json(arguments),
            "idempotency_key": str(uuid.uuid4()) if key is None else key,
            "client_capabilities_json": to_json(capabilities),
        }
