"""The client for capmesh. The generated stubs are at protoc's own paths, such as `capmesh.registry.v1.session_pb2`."""

from . import errors
from ._async.client import AsyncClient
from ._async.formats import AsyncAnthropicToolkit, AsyncOpenAIChatToolkit, AsyncOpenAIResponsesToolkit
from ._async.session import AsyncSession
from ._async.toolkit import AsyncToolkit
from ._model import Reply, ToolCall
from ._sync.client import Client
from ._sync.formats import AnthropicToolkit, OpenAIChatToolkit, OpenAIResponsesToolkit
from ._sync.session import Session
from ._sync.toolkit import Toolkit
from ._types import Judgement, Result, SessionArgs, Tool
from .common.v1.common_pb2 import Caller, Visitor
from .errors import CapmeshError, Refusal

__all__ = [
    "AnthropicToolkit",
    "AsyncAnthropicToolkit",
    "AsyncClient",
    "AsyncOpenAIChatToolkit",
    "AsyncOpenAIResponsesToolkit",
    "AsyncSession",
    "AsyncToolkit",
    "Caller",
    "CapmeshError",
    "Client",
    "Judgement",
    "OpenAIChatToolkit",
    "OpenAIResponsesToolkit",
    "Refusal",
    "Reply",
    "Result",
    "Session",
    "SessionArgs",
    "Tool",
    "ToolCall",
    "Toolkit",
    "Visitor",
    "errors",
]
