"""A session's tools for LangChain and LangGraph. It needs the extra `langchain`.

LangChain writes each vendor's format itself, and cannot mark single tools as strict. So a session has no dialect here,
unless you give `open` one.
"""

import asyncio
from typing import Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from ._async.toolkit import AsyncToolkit
from ._model import Reply, ToolCall
from ._sync.toolkit import Toolkit
from ._types import Tool


class _MeshTool(BaseTool):
    _toolkit: Toolkit | AsyncToolkit = PrivateAttr()

    def _to_args_and_kwargs(self, tool_input: str | dict[str, Any], tool_call_id: str | None) -> tuple[Any, Any]:
        # With a JSON schema, only this method gets the call's id. It also keeps an argument that is named `config` or
        # `self` away from LangChain's own keywords.
        return (ToolCall(self.name, tool_input, tool_call_id or ""),), {}

    def _run(self, call: ToolCall) -> str:
        if isinstance(self._toolkit, AsyncToolkit):
            raise TypeError("the tools of an AsyncLangChainToolkit need `ainvoke`")
        return _text(self._toolkit.run([call])[0])

    async def _arun(self, call: ToolCall) -> str:
        if isinstance(self._toolkit, AsyncToolkit):
            return _text((await self._toolkit.run([call]))[0])
        return await asyncio.to_thread(self._run, call)


def _text(reply: Reply) -> str:
    if reply.is_error:
        # The model gets the text, in a ToolMessage whose status is "error".
        raise ToolException(reply.text)
    return reply.text


def _mesh_tool(tool: Tool, toolkit: Toolkit | AsyncToolkit) -> BaseTool:
    # LangChain reads `properties`, which the schema of a tool without arguments may lack.
    schema = {"properties": {}, **tool.input_schema}
    made = _MeshTool(name=tool.name, description=tool.description, args_schema=schema, handle_tool_error=True)
    made._toolkit = toolkit
    return made


class LangChainToolkit(Toolkit):
    """On a `Client`, for `invoke` and `ainvoke`."""

    @property
    def tools(self) -> list[BaseTool]:
        return [_mesh_tool(tool, self) for tool in self.listing]


class AsyncLangChainToolkit(AsyncToolkit):
    """On an `AsyncClient`, for `ainvoke`."""

    @property
    def tools(self) -> list[BaseTool]:
        return [_mesh_tool(tool, self) for tool in self.listing]
