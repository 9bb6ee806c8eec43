"""Deciding the calls that wait for a person."""

from .._types import Result, from_json, outcome_of
from ..common.v1.common_pb2 import Caller
from ..registry.v1 import approvals_pb2 as pb
from ..registry.v1.approvals_pb2_grpc import ApprovalServiceStub
from .calls import CALL_TIMEOUT_S
from .link import AsyncLink


def _decider(user_id: str) -> Caller | None:
    return Caller(kind="user", user_id=user_id) if user_id else None


class AsyncApprovals:
    """The key that made a call cannot decide it. A backend key must name the person who decides, as `user_id`."""

    def __init__(self, link: AsyncLink) -> None:
        self._link = link

    async def get(self, call_id: str) -> pb.Approval:
        request = pb.GetApprovalRequest(call_id=call_id)
        return (await self._link.ask(self._link.stub(ApprovalServiceStub).GetApproval, request)).approval

    async def approve(self, call_id: str, *, user_id: str = "", note: str = "") -> Result:
        """Runs the call, and gives its result. A refusal is raised, and leaves the call pending."""
        request = pb.ApproveCallRequest(call_id=call_id, decider=_decider(user_id), note=note)
        rpc = self._link.stub(ApprovalServiceStub).ApproveCall
        done = await self._link.ask(rpc, request, repeatable=False, timeout=CALL_TIMEOUT_S)
        return Result(call_id, outcome_of(done.approval.outcome), from_json(done.result_json))

    async def deny(self, call_id: str, *, user_id: str = "", note: str = "") -> None:
        """Whoever made the call reads the note."""
        request = pb.DenyCallRequest(call_id=call_id, decider=_decider(user_id), note=note)
        await self._link.ask(self._link.stub(ApprovalServiceStub).DenyCall, request, repeatable=False)

    async def list(self, *, tenant: str | None = None, subject: str = "", decided: bool = False) -> list[pb.Approval]:
        """The pending calls, newest first. With `decided`, the others too."""
        request = pb.ListApprovalsRequest(tenant=self._link.tenant(tenant), subject=subject, all=decided)
        return await self._link.pages(self._link.stub(ApprovalServiceStub).ListApprovals, request, "approvals")
