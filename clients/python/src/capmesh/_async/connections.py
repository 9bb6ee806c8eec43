"""Connecting a person's account, by way of your own application."""

from ..config.v1 import connections_pb2 as pb
from ..config.v1.connections_pb2_grpc import ConnectionServiceStub
from .link import AsyncLink


class AsyncConnections:
    def __init__(self, link: AsyncLink) -> None:
        self._link = link

    async def start(
        self, capability_id: str, *, tenant: str | None = None, subject: str = "", return_url: str = ""
    ) -> str:
        """A link for the person's browser, which comes back to `return_url` with `confirmation` in its query."""
        request = pb.StartConnectionRequest(
            tenant=self._link.tenant(tenant), subject=subject, capability_id=capability_id, return_url=return_url
        )
        return (await self._link.ask(self._link.stub(ConnectionServiceStub).StartConnection, request)).url

    async def confirm(self, confirmation: str, *, tenant: str | None = None, subject: str = "") -> pb.Connection:
        """Name the subject that is signed in to your application in that browser. Never take it from the URL."""
        request = pb.ConfirmConnectionRequest(
            tenant=self._link.tenant(tenant), subject=subject, confirmation=confirmation
        )
        rpc = self._link.stub(ConnectionServiceStub).ConfirmConnection
        return (await self._link.ask(rpc, request, repeatable=False)).connection

    async def delete(self, capability_id: str, *, tenant: str | None = None, subject: str = "") -> bool:
        """Removes the tokens. True if the issuer has confirmed that they are revoked."""
        request = pb.DeleteConnectionRequest(
            tenant=self._link.tenant(tenant), subject=subject, capability_id=capability_id
        )
        rpc = self._link.stub(ConnectionServiceStub).DeleteConnection
        return (await self._link.ask(rpc, request, repeatable=False)).revoked

    async def list(
        self, *, tenant: str | None = None, subject: str = "", capability_id: str = ""
    ) -> list[pb.Connection]:
        request = pb.ListConnectionsRequest(
            tenant=self._link.tenant(tenant), subject=subject, capability_id=capability_id
        )
        return await self._link.pages(self._link.stub(ConnectionServiceStub).ListConnections, request, "connections")
