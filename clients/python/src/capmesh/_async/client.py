"""The entry point: a mesh, as one key sees it."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, Literal, Self, TypeVar, Unpack

from .. import _endpoint
from .._endpoint import StrPath
from .._io import AsyncChannel
from .._tenant_file import apply_request
from .._types import SessionArgs, open_request, to_json
from ..common.v1.common_pb2 import BudgetState
from ..providers.v1.connectors_pb2 import SetConnectorsRequest
from ..providers.v1.connectors_pb2_grpc import ConnectorServiceStub
from ..registry.v1 import access_pb2, session_pb2, usage_pb2
from ..registry.v1.access_pb2_grpc import AccessServiceStub
from ..registry.v1.session_pb2_grpc import SessionServiceStub
from ..registry.v1.usage_pb2_grpc import UsageServiceStub
from .approvals import AsyncApprovals
from .connections import AsyncConnections
from .link import AsyncLink
from .session import AsyncSession

T = TypeVar("T")


class AsyncClient:
    """Make one, and share it. Without arguments it finds the mesh and the key as the command line does.

    `address` is host:port, https://host:port or unix:PATH. `addresses` has those of the services that run apart from
    the registry, such as {"config": "config:7400"}. `timeout` is in seconds, for each attempt of a request that runs no
    tool and moves no file. `retries` is how often a request is sent again, where that is safe. `tenant` is for the
    requests that name none, and its default is CAPMESH_TENANT.
    """

    def __init__(
        self,
        address: str | None = None,
        key: str | None = None,
        *,
        ca_file: StrPath | None = None,
        state_dir: StrPath | None = None,
        addresses: Mapping[str, str] | None = None,
        tenant: str | None = None,
        timeout: float = 90,
        retries: int = 5,
    ) -> None:
        if addresses is None and not (address or state_dir):
            variables = {name: f"CAPMESH_{name.upper()}_ADDRESS" for name in ("config", "quota", "store", "providers")}
            addresses = {name: os.environ[each] for name, each in variables.items() if os.environ.get(each)}
        if tenant is None:
            tenant = os.environ.get("CAPMESH_TENANT", "")
        endpoint = _endpoint.find(address, key, state_dir, ca_file)
        self._link = AsyncLink(endpoint, addresses or {}, tenant, timeout, retries)
        self.approvals = AsyncApprovals(self._link)
        self.connections = AsyncConnections(self._link)

    def stub(self, kind: Callable[[AsyncChannel], T]) -> T:
        """A generated stub that sends this client's key. It has no deadline and no retries, and raises RpcError."""
        return self._link.stub(kind)

    async def open_session(self, **options: Unpack[SessionArgs]) -> AsyncSession:
        options["tenant"] = self._link.tenant(options.get("tenant"))
        # If the answer is lost, the session that it names stays unused until it expires.
        opened = await self._link.ask(self.stub(SessionServiceStub).OpenSession, open_request(**options))
        return AsyncSession(self._link, opened)

    async def resume_session(self, session_id: str) -> AsyncSession:
        """A session that is open, such as one from another process. It has kept its options."""
        request = session_pb2.GetSessionRequest(session_id=session_id)
        return AsyncSession(self._link, await self._link.ask(self.stub(SessionServiceStub).GetSession, request))

    async def close_sessions(self, *, tenant: str | None = None, subject: str = "", role: str = "") -> int:
        """Closes every session of a subject or a role, and gives their number."""
        request = session_pb2.CloseSessionsRequest(tenant=self._link.tenant(tenant), subject=subject, role=role)
        return (await self._link.ask(self.stub(SessionServiceStub).CloseSessions, request)).closed

    async def apply(self, tenant: Mapping[str, Any], *, prune: bool = False, dry_run: bool = False) -> list[str]:
        """Makes a tenant match the contents of a tenant file, and gives the changes. It is safe to repeat."""
        request = apply_request({key: value for key, value in tenant.items() if key != "connectors"})
        request.prune, request.dry_run = prune, dry_run
        # Connectors live in another service and need their tenant: they are tested first, and stored last.
        connectors = tenant.get("connectors")
        tested = [] if connectors is None else await self._set_connectors(request, connectors, validate_only=True)
        changes = (await self._link.ask(self.stub(AccessServiceStub).Apply, request)).changes
        if connectors is not None and not dry_run:
            tested = await self._set_connectors(request, connectors, validate_only=False)
        return [*changes, *tested]

    async def _set_connectors(
        self, of: access_pb2.ApplyRequest, connectors: Mapping[str, Any], validate_only: bool
    ) -> list[str]:
        request = SetConnectorsRequest(
            tenant=of.tenant, connectors_json=to_json(connectors), validate_only=validate_only, prune=of.prune
        )
        done = await self._link.ask(self.stub(ConnectorServiceStub).SetConnectors, request)
        return [f"set connector {each}" for each in done.changed] + [f"remove connector {x}" for x in done.deleted]

    async def create_key(
        self,
        kind: Literal["admin", "viewer", "backend", "owner", "subject"],
        *,
        tenant: str | None = None,
        subject: str = "",
        label: str = "",
    ) -> access_pb2.CreateKeyResponse:
        """Store its `secret` now: the mesh keeps only a hash. `key.id` is for `revoke_key`."""
        # An admin key has no tenant.
        tenant = (tenant or "") if kind == "admin" else self._link.tenant(tenant)
        number = access_pb2.KeyKind.Value(f"KEY_KIND_{kind.upper()}")
        request = access_pb2.CreateKeyRequest(kind=number, tenant=tenant, subject=subject, label=label)
        return await self._link.ask(self.stub(AccessServiceStub).CreateKey, request, repeatable=False)

    async def revoke_key(self, key_id: str) -> None:
        """Also closes the sessions that the key has opened."""
        await self._link.ask(self.stub(AccessServiceStub).RevokeKey, access_pb2.RevokeKeyRequest(key_id=key_id))

    async def usage(
        self,
        *,
        tenant: str | None = None,
        first_day: date | None = None,
        last_day: date | None = None,
        group_by: Sequence[Literal["tenant", "day", "subject", "capability", "tool"]] = (),
    ) -> list[usage_pb2.UsageRow]:
        """Calls and credits. Days are UTC, and both are included."""
        first, last = (f"{day:%Y-%m-%d}" if day else "" for day in (first_day, last_day))
        tenant = self._link.tenant(tenant)
        request = usage_pb2.GetUsageRequest(tenant=tenant, first_day=first, last_day=last, group_by=group_by)
        return await self._link.pages(self.stub(UsageServiceStub).GetUsage, request, "rows")

    async def budgets(
        self, *, tenant: str | None = None, subject: str = "", conversation_id: str = ""
    ) -> list[BudgetState]:
        """The budgets that hold for a spender. Without a subject, that is an anonymous visitor."""
        tenant = self._link.tenant(tenant)
        request = usage_pb2.GetBudgetsRequest(tenant=tenant, subject=subject, conversation_id=conversation_id)
        return list((await self._link.ask(self.stub(UsageServiceStub).GetBudgets, request)).budgets)

    async def close(self) -> None:
        """Closes the connections. Sessions stay open."""
        await self._link.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.close()
