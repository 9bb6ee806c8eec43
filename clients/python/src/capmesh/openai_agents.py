"""A session's tools for the OpenAI Agents SDK. It needs the extra `openai-agents`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import agents
from agents.tool_context import ToolContext

from ._async.toolkit import AsyncToolkit
from ._model import Reply, ToolCall
from ._sync.toolkit import Toolkit
from ._types import Tool


def _function_tool(tool: Tool, run: Callable[[Sequence[ToolCall]], Awaitable[list[Reply]]]) -> agents.Tool:
    async def invoke(context: ToolContext[Any], arguments: str) -> object:
        [reply] = await run([ToolCall(tool.name, arguments, context.tool_call_id)])
        images = [agents.ToolOutputImage(image_url=f"data:{kind};base64,{data}") for kind, data in reply.images]
        return [agents.ToolOutputText(text=reply.text), *images] if images else reply.text

    made = agents.FunctionTool(tool.name, tool.description, tool.input_schema, invoke, strict_json_schema=False)
    # Given to the constructor, this would have the SDK rewrite a schema that the mesh has converted and maps back.
    made.strict_json_schema = tool.strict
    return made


class AgentsToolkit(Toolkit):
    """On a `Client`. Calls run in threads, so that they do not block the SDK's event loop."""

    dialect = "openai"

    @property
    def tools(self) -> list[agents.Tool]:
        return [_function_tool(tool, lambda calls: asyncio.to_thread(self.run, calls)) for tool in self.listing]


class AsyncAgentsToolkit(AsyncToolkit):
    """On an `AsyncClient`."""

    dialect = "openai"

    @property
    def tools(self) -> list[agents.Tool]:
        return [_function_tool(tool, self.run) for tool in self.listing]
