"""The vendors' own formats. They take an SDK's objects or plain JSON, and give plain JSON, so they need no SDK.

What they give is typed as Any, so that it passes for each SDK's own TypedDicts.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .._model import Reply, ToolCall
from .._types import Json, Tool
from .toolkit import AsyncToolkit


def _get(part: Any, name: str) -> Any:
    return part.get(name) if isinstance(part, Mapping) else getattr(part, name, None)


def _function(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.input_schema, "strict": tool.strict}


class AsyncOpenAIChatToolkit(AsyncToolkit):
    """For OpenAI's Chat Completions, and the servers that speak it."""

    dialect = "openai"

    @property
    def tools(self) -> list[Any]:
        return [{"type": "function", "function": _function(tool)} for tool in self.listing]

    async def answer(self, message: object) -> list[Any]:
        """Runs an assistant message's calls, and gives the messages to add after it: none if it has no calls."""
        asked = [(_get(call, "id"), _get(call, "function")) for call in _get(message, "tool_calls") or []]
        calls = [ToolCall(_get(what, "name"), _get(what, "arguments"), id or "") for id, what in asked if what]
        replies = zip(calls, await self.run(calls), strict=True)
        return [{"role": "tool", "tool_call_id": call.id, "content": reply.text} for call, reply in replies]


class AsyncOpenAIResponsesToolkit(AsyncToolkit):
    """For OpenAI's Responses API."""

    dialect = "openai"

    @property
    def tools(self) -> list[Any]:
        return [{"type": "function", **_function(tool)} for tool in self.listing]

    async def answer(self, output: Iterable[object]) -> list[Any]:
        """Runs the calls in a response's `output`, and gives the input items to add after it."""
        asked = [item for item in output if _get(item, "type") == "function_call"]
        calls = [ToolCall(_get(item, "name"), _get(item, "arguments"), _get(item, "call_id")) for item in asked]
        return [
            {"type": "function_call_output", "call_id": call.id, "output": _responses_output(reply)}
            for call, reply in zip(calls, await self.run(calls), strict=True)
        ]


def _responses_output(reply: Reply) -> str | list[Json]:
    images = [{"type": "input_image", "image_url": f"data:{kind};base64,{data}"} for kind, data in reply.images]
    return [{"type": "input_text", "text": reply.text}, *images] if images else reply.text


class AsyncAnthropicToolkit(AsyncToolkit):
    """For Anthropic's Messages API."""

    dialect = "anthropic"
    #: The names of the tools to mark as strict. Anthropic limits their number and the size of their schemas.
    strict_tools: Collection[str] = ()

    @property
    def tools(self) -> list[Any]:
        return [
            {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
            | ({"strict": True} if tool.strict and tool.name in self.strict_tools else {})
            for tool in self.listing
        ]

    async def answer(self, content: Iterable[object]) -> list[Any]:
        """Runs the calls in a message's `content`, and gives the messages to add after it: one, or none."""
        asked = [block for block in content if _get(block, "type") == "tool_use"]
        calls = [ToolCall(_get(block, "name"), _get(block, "input"), _get(block, "id")) for block in asked]
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": _blocks(reply), "is_error": reply.is_error}
            for call, reply in zip(calls, await self.run(calls), strict=True)
        ]
        return [{"role": "user", "content": results}] if results else []


def _blocks(reply: Reply) -> list[Json]:
    sources = [{"type": "base64", "media_type": kind, "data": data} for kind, data in reply.images]
    return [{"type": "text", "text": reply.text}, *({"type": "image", "source": source} for source in sources)]
