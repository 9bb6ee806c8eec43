//! `ApprovalService`.

use capmesh_platform::{Reply, identity::from_key};
use capmesh_proto::registry::v1::{approval_service_server::ApprovalService, *};
use tonic::{Request, Response};

use super::Registry;
use crate::{approvals::Decision, input};

const READERS: [KeyKind; 4] = [KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner, KeyKind::Backend];

#[tonic::async_trait]
impl ApprovalService for Registry {
    async fn list_approvals(&self, request: Request<ListApprovalsRequest>) -> Reply<ListApprovalsResponse> {
        let (bearer, ListApprovalsRequest { tenant, subject, all, page_size, page_token }) = from_key(request)?;
        let tenant = bearer.one_of(&READERS)?.tenant_or_all(&tenant)?;
        input::names(&[("subject", &subject)])?;
        let list = ("approvals", tenant.clone().unwrap_or_default(), &subject, all);
        let page = input::short_page(page_size, &page_token, list)?;
        let mut found = self.approvals.list(&bearer, tenant.as_ref(), &subject, all, &page).await?;
        let next_page_token = page.finish(&mut found, |stored| stored.id.to_string());
        let approvals = found.into_iter().map(Into::into).collect();
        Ok(Response::new(ListApprovalsResponse { approvals, next_page_token }))
    }

    async fn get_approval(&self, request: Request<GetApprovalRequest>) -> Reply<GetApprovalResponse> {
        let (bearer, request) = from_key(request)?;
        let stored = self.approvals.get(bearer.one_of(&READERS)?, &request.call_id).await?;
        Ok(Response::new(GetApprovalResponse { approval: Some(stored.into()) }))
    }

    async fn approve_call(&self, request: Request<ApproveCallRequest>) -> Reply<ApproveCallResponse> {
        let (bearer, ApproveCallRequest { call_id, decider, note }) = from_key(request)?;
        let decision = Decision { bearer, call_id, decider: decider.unwrap_or_default(), note };
        let mut stored = self.to_the_end(|registry| registry.pipeline.clone().approve(decision)).await?;
        let result_json = stored.result.take().unwrap_or_default();
        Ok(Response::new(ApproveCallResponse { approval: Some(stored.into()), result_json }))
    }

    async fn deny_call(&self, request: Request<DenyCallRequest>) -> Reply<DenyCallResponse> {
        let (bearer, DenyCallRequest { call_id, decider, note }) = from_key(request)?;
        let stored =
            self.approvals.deny(Decision { bearer, call_id, decider: decider.unwrap_or_default(), note }).await?;
        Ok(Response::new(DenyCallResponse { approval: Some(stored.into()) }))
    }
}
