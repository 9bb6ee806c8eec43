"""A session: one subject's tools, in one conversation."""

import uuid
from contextlib import suppress
from datetime import UTC
from typing import Self

from .. import errors
from .._types import DIALECTS, Json, Tool, from_json
from ..common.v1.common_pb2 import BudgetState
from ..registry.v1 import session_pb2 as pb
from ..registry.v1.files_pb2 import GetFileRequest
from ..registry.v1.usage_pb2 import ChargeCreditsRequest, GetBudgetsRequest
from ..registry.v1.usage_pb2_grpc import UsageServiceStub
from .calls import AsyncCalls
from .files import AsyncFiles
from .link import AsyncLink


class AsyncSession(AsyncCalls):
    """Leaving its `with` block closes it. To keep it across requests, store its `id`, and resume it by that."""

    def __init__(self, link: AsyncLink, listing: pb.OpenSessionResponse | pb.GetSessionResponse) -> None:
        super().__init__(link, listing.session_id)
        self.conversation_id = listing.conversation_id
        self.expires_at = listing.expires_at.ToDatetime(UTC)
        self.dialect = next((name for name, number in DIALECTS.items() if number == listing.options.dialect), None)
        self.files = AsyncFiles(link, self.id)
        self._show(listing)

    def _show(self, listing: pb.OpenSessionResponse | pb.GetSessionResponse) -> None:
        self.tools = [Tool.of(tool) for tool in listing.tools]
        #: The servers' instructions, for the model's system prompt.
        self.prompt = listing.prompt
        self.hidden_tools = list(listing.hidden_tools)
        self.capabilities = list(listing.capabilities)
        #: Buttons and panels for your own interface.
        self.contributions = list(listing.contributions)
        self._listing_hash = listing.listing_hash

    async def refresh(self, *, force: bool = False) -> bool:
        """Lists again if `tools` or `prompt` have changed, and says whether they have.

        With `force` it lists in any case, which also renews `hidden_tools` and the quotas in `capabilities`.
        """
        before = self._listing_hash
        check = pb.CheckListingRequest(session_id=self.id, listing_hash=before)
        if force or (await self._link.ask(self._rpcs.CheckListing, check)).changed:
            self._show(await self._link.ask(self._rpcs.GetSession, pb.GetSessionRequest(session_id=self.id)))
        return self._listing_hash != before

    async def search(self, query: str, limit: int = 5) -> list[Tool]:
        """The exposed tools that fit a query, the best first."""
        request = pb.SearchToolsRequest(session_id=self.id, query=query, limit=limit)
        return [Tool.of(tool) for tool in (await self._link.ask(self._rpcs.SearchTools, request)).tools]

    async def stored_result(self, stored_result_id: str) -> Json:
        """The whole MCP result of a call that was over `max_result_bytes`."""
        request = GetFileRequest(session_id=self.id, stored_result_id=stored_result_id)
        return from_json((await self.files._read(request)).decode())

    async def connect_link(self, capability_id: str) -> str:
        """A link at which the session's person connects an account. It ends on a page of the gateway."""
        request = pb.RequestConnectionRequest(session_id=self.id, capability_id=capability_id)
        return (await self._link.ask(self._rpcs.RequestConnection, request)).url

    async def budgets(self) -> list[BudgetState]:
        rpc = self._link.stub(UsageServiceStub).GetBudgets
        return list((await self._link.ask(rpc, GetBudgetsRequest(session_id=self.id))).budgets)

    async def charge(
        self, credits: int, *, idempotency_key: str = "", label: str = "", budget: str = "", already_spent: bool = False
    ) -> list[BudgetState]:
        """Charges what the mesh does not see, such as a model's tokens, and gives the budgets as they stand then.

        Credits that do not fit raise QuotaExhausted, unless they are `already_spent`.
        """
        request = ChargeCreditsRequest(
            session_id=self.id,
            credits=credits,
            idempotency_key=idempotency_key or str(uuid.uuid4()),
            label=label,
            budget=budget,
            already_spent=already_spent,
        )
        return list((await self._link.ask(self._link.stub(UsageServiceStub).ChargeCredits, request)).budgets)

    async def close(self) -> None:
        with suppress(errors.SessionExpired):
            await self._link.ask(self._rpcs.CloseSession, pb.CloseSessionRequest(session_id=self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        try:
            await self.close()
        except errors.CapmeshError:
            # The block's own error tells more. The session will expire.
            if raised is None:
                raise
