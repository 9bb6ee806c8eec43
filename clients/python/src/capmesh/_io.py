"""Both forms of what differs between asyncio and blocking code. The build derives `_sync` from `_async` with these."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from typing import Annotated, TypeAlias, TypeVar, cast

import grpc

from ._endpoint import Endpoint

T = TypeVar("T")

AsyncChannel: TypeAlias = grpc.aio.Channel
Channel: TypeAlias = grpc.Channel
#: What an RPC gives.
AsyncAnswer: TypeAlias = Awaitable[T]
Answer: TypeAlias = Annotated[T, "at once"]
#: What the application's callback gives.
AsyncHookResult: TypeAlias = T | Awaitable[T]
HookResult: TypeAlias = Annotated[T, "at once"]
#: The chunks of a file that the application uploads.
AsyncChunks: TypeAlias = Iterable[bytes] | AsyncIterable[bytes]
Chunks: TypeAlias = Iterable[bytes]

async_sleep = asyncio.sleep
sleep = time.sleep


def async_open_channel(to: Endpoint) -> AsyncChannel:
    if credentials := to.credentials():
        return grpc.aio.secure_channel(to.target(), credentials, to.options())
    return grpc.aio.insecure_channel(to.target(), to.options())


def open_channel(to: Endpoint) -> Channel:
    if credentials := to.credentials():
        return grpc.secure_channel(to.target(), credentials, to.options())
    return grpc.insecure_channel(to.target(), to.options())


async def async_settle(value: AsyncHookResult[T]) -> T:
    return await value if inspect.isawaitable(value) else value


def settle(value: T) -> T:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("an async callback needs capmesh.AsyncClient")
    return value


async def async_on_disk(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.to_thread(work, *arguments)


def on_disk(work: Callable[..., T], *arguments: object) -> T:
    return work(*arguments)


async def async_iterate(chunks: AsyncChunks) -> AsyncIterator[bytes]:
    if isinstance(chunks, AsyncIterable):
        async for chunk in chunks:
            yield chunk
        return
    # A plain iterator may block, as a file does.
    rest, end = iter(chunks), object()
    while (each := await asyncio.to_thread(next, rest, end)) is not end:
        yield cast(bytes, each)


def iterate(chunks: Chunks) -> Iterable[bytes]:
    return chunks
