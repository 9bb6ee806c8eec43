"""The connection to a mesh: its channels, the key, deadlines and retries."""

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

import grpc

from .. import errors
from .._endpoint import Endpoint
from .._io import AsyncAnswer, AsyncChannel, async_open_channel, async_sleep

T = TypeVar("T")

FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 5.0
#: The mesh has done nothing, so any request can be sent again.
NOT_STARTED = (errors.Overloaded, errors.ServiceUnavailable)
#: These may pass too, but only a request that is safe to repeat is sent again.
TRANSIENT = (*NOT_STARTED, errors.CapabilityUnavailable, errors.CheckFailed, errors.Internal, errors.Unreachable)


class _KeyedChannel:
    """Stands for a channel in a stub's constructor, and gives each RPC the key. Interceptors need more code."""

    def __init__(self, channel: AsyncChannel, key: str) -> None:
        self.channel = channel
        self.authorization = ("authorization", f"Bearer {key}")

    def __getattr__(self, arity: str) -> Callable[..., Any]:
        def method(*arguments: Any, **options: Any) -> Callable[..., Any]:
            rpc = getattr(self.channel, arity)(*arguments, **options)
            return lambda request, metadata=(), **more: rpc(request, metadata=(self.authorization, *metadata), **more)

        return method


class AsyncLink:
    def __init__(
        self, endpoint: Endpoint, addresses: Mapping[str, str], tenant: str, timeout: float, retries: int
    ) -> None:
        self.endpoint = endpoint
        self.addresses = addresses
        self.default_tenant = tenant
        self.timeout = timeout
        self.retries = retries
        self.channels: dict[str, AsyncChannel] = {}
        self.stubs: dict[object, Any] = {}

    def tenant(self, named: str | None) -> str:
        return self.default_tenant if named is None else named

    def stub(self, kind: Callable[[AsyncChannel], T]) -> T:
        # Channels open at their first use, since one of grpc.aio belongs to the event loop that it was made in.
        if kind not in self.stubs:
            service = kind.__module__.removeprefix("capmesh.").partition(".")[0]
            address = self.addresses.get(service, self.endpoint.address)
            if address not in self.channels:
                self.channels.setdefault(address, async_open_channel(replace(self.endpoint, address=address)))
            self.stubs[kind] = kind(cast(AsyncChannel, _KeyedChannel(self.channels[address], self.endpoint.key)))
        return cast(T, self.stubs[kind])

    async def ask(
        self, rpc: Callable[..., AsyncAnswer[T]], request: object, *, repeatable: bool = True, timeout: float = 0
    ) -> T:
        """One unary RPC."""
        key = getattr(request, "idempotency_key", "")
        return await self.retry(lambda: rpc(request, timeout=timeout or self.timeout), repeatable, key)

    async def retry(self, attempt: Callable[[], AsyncAnswer[T]], repeatable: bool, idempotency_key: str = "") -> T:
        pause, left = FIRST_PAUSE_S, self.retries
        while True:
            try:
                return await attempt()
            except grpc.RpcError as failure:
                error = errors.from_rpc_error(failure)
            if left <= 0 or not isinstance(error, TRANSIENT if repeatable else NOT_STARTED):
                error.idempotency_key = idempotency_key
                raise error
            asked = error.retry_after if isinstance(error, errors.Refusal) else 0
            await async_sleep(min(LONGEST_PAUSE_S, asked + pause * random.uniform(0.5, 1)))
            pause, left = min(2 * pause, LONGEST_PAUSE_S), left - 1

    async def pages(self, rpc: Callable[..., AsyncAnswer[Any]], request: Any, items: str) -> list[Any]:
        found: list[Any] = []
        while True:
            page = await self.ask(rpc, request)
            found.extend(getattr(page, items))
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    async def close(self) -> None:
        for channel in self.channels.values():
            await channel.close()
