"""A session as a model uses it. Each adapter adds only its own format to this."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self, Unpack

from .. import errors
from .._io import AsyncHookResult, async_settle
from .._model import CALL_TOOL, CONNECT_TOOL, NOT_FOR_MODELS, Keys, Reply, ToolCall, connect_tool
from .._types import Dialect, Judgement, Result, SessionArgs, Tool, from_json, to_json
from .client import AsyncClient
from .session import AsyncSession

#: Gets a call that waits for approval. It may give other words for the model, or what `session.wait` has given.
AsyncApprovalHook = Callable[[AsyncSession, Result], AsyncHookResult[Result | str | None]]
#: Gets a capability's id and the link for connecting its account. It may give other words for the model.
AsyncConnectHook = Callable[[AsyncSession, str, str], AsyncHookResult[str | None]]


class _AccountLink(NamedTuple):
    capability_id: str
    url: str


class AsyncToolkit:
    """Make one with `open`, or wrap a session that you have resumed. Leaving its `with` block closes the session."""

    dialect: ClassVar[Dialect | None] = None

    def __init__(
        self,
        session: AsyncSession,
        *,
        on_approval: AsyncApprovalHook | None = None,
        on_connect: AsyncConnectHook | None = None,
    ) -> None:
        if self.dialect and session.dialect not in (self.dialect, None):
            raise ValueError(f"{type(self).__name__} needs the dialect {self.dialect}, and not {session.dialect}")
        self.session = session
        self._on_approval = on_approval
        self._on_connect = on_connect
        self._keys = Keys(session.conversation_id)

    @classmethod
    async def open(
        cls,
        client: AsyncClient,
        *,
        on_approval: AsyncApprovalHook | None = None,
        on_connect: AsyncConnectHook | None = None,
        **options: Unpack[SessionArgs],
    ) -> Self:
        """Opens a session in this adapter's dialect. Spent tools stay listed, as frameworks raise on an unknown one."""
        defaults: SessionArgs = {"dialect": cls.dialect, "keep_spent_tools": True, "omit_hidden_tools": True}
        session = await client.open_session(**(defaults | options))
        return cls(session, on_approval=on_approval, on_connect=on_connect)

    @property
    def prompt(self) -> str:
        return self.session.prompt

    @property
    def listing(self) -> list[Tool]:
        """The tools for the model, in no vendor's format."""
        dialect = self.session.dialect
        tools = [
            replace(tool, strict=tool.strict and bool(dialect)) for tool in self.session.tools if not tool.app_only
        ]
        if unconnected := self._unconnected():
            tools.append(connect_tool(unconnected, dialect in ("openai", "anthropic")))
        return tools

    def _unconnected(self) -> list[str]:
        return [each.id for each in self.session.capabilities if each.reason == errors.AuthRequired.reason]

    async def new_turn(self, turn_id: str = "") -> bool:
        """Call this for each message of the user. True if the tools or the prompt have changed."""
        self.session.new_turn(turn_id)
        self._keys = Keys(self.session.conversation_id)
        before = (self.listing, self.prompt)
        # The listing's hash does not cover why a capability is hidden.
        await self.session.refresh(force=bool(self._unconnected()))
        return (self.listing, self.prompt) != before

    async def judge(self, answer: str) -> Judgement:
        return await self.session.judge(answer)

    async def run(self, calls: Sequence[ToolCall]) -> list[Reply]:
        """Runs the calls of one message, in order. A refusal that the model can act on becomes its reply."""
        keys = self._keys.derive(calls, self.session.turn_id)
        replies = [await self._reply(call, key) for call, key in zip(calls, keys, strict=True)]
        self._keys.mark_answered(calls)
        return replies

    async def _reply(self, call: ToolCall, key: str) -> Reply:
        # The hooks run outside the `try`, so that what they raise reaches the application.
        try:
            answer = await self._ask_mesh(call, key)
        except NOT_FOR_MODELS:
            raise
        except errors.Refusal as refusal:
            return Reply.refused(refusal)
        if isinstance(answer, _AccountLink):
            return await self._offer_link(answer.capability_id, answer.url, is_error=call.name != CONNECT_TOOL)
        if answer.outcome == "pending" and self._on_approval:
            instead = await async_settle(self._on_approval(self.session, answer))
            if isinstance(instead, str):
                return Reply(instead, result=answer)
            if instead is not None and instead.done:
                answer = instead
        return Reply.of(answer)

    async def _ask_mesh(self, call: ToolCall, key: str) -> Result | _AccountLink:
        if call.name == CONNECT_TOOL:
            return await self._account_link(_capability_in(call))
        tool = self._listed(call.name)
        send = self.session.start if tool and tool.long_running else self.session.call
        try:
            # No capabilities, so that a server knows that nobody can answer its questions.
            result = await send(call.name, call.arguments, idempotency_key=key, client_capabilities={})
            return await self.session.wait(result.call_id) if result.outcome == "running" else result
        except errors.AuthRequired as refusal:
            return await self._account_link(refusal.capability_id)

    def _listed(self, name: str) -> Tool | None:
        """Raises UnknownTool for a name that a model must not call."""
        # The mesh takes a tool's declared name too.
        tools = self.session.tools
        tool = ({each.declared_name: each for each in tools} | {each.name: each for each in tools}).get(name)
        if tool and tool.app_only:
            raise errors.UnknownTool(f"there is no tool {name}")
        # In search mode only the mesh knows whether an unlisted tool is for cards, and it checks that in CALL_TOOL.
        if not tool and any(each.name == CALL_TOOL for each in tools):
            raise errors.UnknownTool(f"{name} is not listed: call it through {CALL_TOOL}")
        return tool

    async def _account_link(self, capability_id: str) -> _AccountLink:
        return _AccountLink(capability_id, await self.session.connect_link(capability_id))

    async def _offer_link(self, capability_id: str, url: str, is_error: bool) -> Reply:
        instead = await async_settle(self._on_connect(self.session, capability_id, url)) if self._on_connect else None
        usual = f"The user must first connect their {capability_id} account. Ask them to open this link: {url}"
        return Reply(instead or usual, is_error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        await self.session.__aexit__(kind, raised, traceback)


def _capability_in(call: ToolCall) -> str:
    try:
        return str(from_json(to_json(call.arguments))["capability"])
    except (ValueError, KeyError, TypeError):
        raise errors.InvalidInput("give an object with a `capability`") from None
