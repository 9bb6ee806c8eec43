//! `ApprovalService`.

use capmesh_platform::{identity::from_key, time::timestamp};
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{approval_service_server::ApprovalService, *},
};
use sqlx::types::Json;
use tonic::{Request, Response};

use super::{Stored, decide::Decision};
use crate::{Registry, Reply, input, view::id_in};

const READERS: [KeyKind; 4] = [KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner, KeyKind::Backend];

#[tonic::async_trait]
impl ApprovalService for Registry {
    async fn list_approvals(&self, request: Request<ListApprovalsRequest>) -> Reply<ListApprovalsResponse> {
        let (bearer, ListApprovalsRequest { tenant, subject, all, page_size, page_token }) = from_key(request)?;
        let tenant = input::tenant_or_all(bearer.one_of(&READERS)?, &tenant)?;
        input::names(&[("subject", &subject)])?;
        let page = input::short_page(page_size, &page_token, ("approvals", &tenant, &subject, all))?;
        let mut found = self.approvals(&bearer, &tenant, &subject, all, &page).await?;
        let next_page_token = page.finish(&mut found, |stored| stored.id.to_string());
        Ok(Response::new(ListApprovalsResponse { approvals: found.into_iter().map(wire).collect(), next_page_token }))
    }

    async fn get_approval(&self, request: Request<GetApprovalRequest>) -> Reply<GetApprovalResponse> {
        let (bearer, request) = from_key(request)?;
        let stored = self.approval(bearer.one_of(&READERS)?, &request.call_id).await?;
        Ok(Response::new(GetApprovalResponse { approval: Some(wire(stored)) }))
    }

    async fn approve_call(&self, request: Request<ApproveCallRequest>) -> Reply<ApproveCallResponse> {
        let (bearer, ApproveCallRequest { call_id, decider, note }) = from_key(request)?;
        let decision = Decision { bearer, call_id, decider: decider.unwrap_or_default(), note };
        let mut stored = self.to_the_end(|registry| registry.approve(decision)).await?;
        let result_json = stored.result.take().unwrap_or_default();
        Ok(Response::new(ApproveCallResponse { approval: Some(wire(stored)), result_json }))
    }

    async fn deny_call(&self, request: Request<DenyCallRequest>) -> Reply<DenyCallResponse> {
        let (bearer, DenyCallRequest { call_id, decider, note }) = from_key(request)?;
        let stored = self.deny(Decision { bearer, call_id, decider: decider.unwrap_or_default(), note }).await?;
        Ok(Response::new(DenyCallResponse { approval: Some(wire(stored)) }))
    }
}

fn wire(stored: Stored) -> Approval {
    let state = stored.state();
    let outcome = if state == ApprovalState::Done { stored.outcome() } else { Outcome::Unspecified };
    let Json(session) = stored.session;
    Approval {
        call_id: stored.id.to_string(),
        tenant: session.tenant,
        subject: session.subject,
        owner: session.owner,
        caller: Some(Caller { kind: session.caller_kind, user_id: session.caller_user_id }),
        conversation_id: session.conversation_id,
        capability_id: id_in(&stored.capability).into(),
        tool: stored.tool,
        arguments_json: stored.arguments,
        input_responses_json: stored.input_responses,
        state: state.into(),
        created_at: timestamp(stored.created_at),
        expires_at: timestamp(stored.expires_at),
        decided_at: stored.decided_at.and_then(timestamp),
        decider_key_id: stored.decider_key_id,
        decider: stored.approved.map(|_| Caller { kind: stored.decider_kind, user_id: stored.decider_user_id }),
        note: stored.note,
        outcome: outcome.into(),
    }
}
