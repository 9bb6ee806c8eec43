//! `AuditService`.

use capmesh_platform::{Reply, error::invalid, identity::from_key, page::Page, time};
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{
        AuditEntry, GetCallStatsRequest, GetCallStatsResponse, ListAuditEntriesRequest, ListAuditEntriesResponse,
        audit_service_server::AuditService,
    },
};
use tonic::{Request, Response};

use super::Registry;
use crate::audit;

#[tonic::async_trait]
impl AuditService for Registry {
    async fn list_audit_entries(&self, request: Request<ListAuditEntriesRequest>) -> Reply<ListAuditEntriesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?;
        let [since, until] = [request.since, request.until].map(|moment| moment.map(time::datetime).transpose());
        let id = Some(&request.call_id).filter(|id| !id.is_empty()).map(|id| id.parse()).transpose();
        let id = id.map_err(|_| invalid("call_id is not the id of a call"))?;
        let filters = [
            ("tenant", tenant.as_ref().map_or("", |tenant| tenant)),
            ("subject", &request.subject),
            ("session_id", &request.session_id),
            ("capability_id", &request.capability_id),
            ("tool", &request.tool),
            ("action", &request.action),
            ("result", &request.result),
        ];
        let page = Page::new(request.page_size, &request.page_token, ("audit", filters))?;
        let mut entries = self.base.audit.search(tenant.as_ref(), &filters[1..], id, [since?, until?], &page).await?;
        let next_page_token = page.finish(&mut entries, |entry| entry.id.to_string());
        let entries = entries.into_iter().map(wire).collect();
        Ok(Response::new(ListAuditEntriesResponse { entries, next_page_token }))
    }

    async fn get_call_stats(&self, request: Request<GetCallStatsRequest>) -> Reply<GetCallStatsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?;
        let step = time::duration("step", request.step)?;
        self.base.audit.call_stats(&tenant, step, request.steps).await.map(Response::new)
    }
}

fn wire(entry: audit::Entry) -> AuditEntry {
    let caller = Caller { kind: entry.caller_kind, user_id: entry.caller_user_id };
    AuditEntry {
        id: entry.id.to_string(),
        time: time::timestamp(entry.time),
        tenant: entry.tenant.to_string(),
        action: entry.action,
        key_id: entry.key_id,
        subject: entry.subject,
        caller: Some(caller).filter(|caller| !caller.kind.is_empty()),
        session_id: entry.session_id,
        conversation_id: entry.conversation_id,
        turn_id: entry.turn_id,
        capability_id: entry.capability_id,
        tool: entry.tool,
        result: entry.result,
        detail_json: entry.detail,
    }
}
