//! `AuditService`.

use capmesh_platform::{database::db_error, identity::from_key, page::Page, time};
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{
        AuditEntry, GetCallStatsRequest, GetCallStatsResponse, ListAuditEntriesRequest, ListAuditEntriesResponse,
        audit_service_server::AuditService,
    },
};
use sqlx::QueryBuilder;
use tonic::{Request, Response};
use uuid::Uuid;

use super::Entry;
use crate::{Registry, Reply};

#[tonic::async_trait]
impl AuditService for Registry {
    async fn list_audit_entries(&self, request: Request<ListAuditEntriesRequest>) -> Reply<ListAuditEntriesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?.unwrap_or_default();
        let since = request.since.map(time::datetime).transpose()?;
        let filters = [
            ("tenant", &tenant),
            ("subject", &request.subject),
            ("session_id", &request.session_id),
            ("capability_id", &request.capability_id),
            ("action", &request.action),
            ("result", &request.result),
        ];
        let page = Page::new(request.page_size, &request.page_token, ("audit", filters))?;
        let mut query = QueryBuilder::new("SELECT * FROM audit_log WHERE id < ");
        query.push_bind(page.after.parse().unwrap_or(Uuid::max()));
        for (column, value) in filters.into_iter().filter(|(_, value)| !value.is_empty()) {
            query.push(format_args!(" AND {column} = ")).push_bind(value);
        }
        if let Some(since) = since {
            query.push(" AND time >= ").push_bind(since);
        }
        query.push(" ORDER BY id DESC LIMIT ").push_bind(page.limit());
        self.audit.flush().await?;
        let mut entries: Vec<Entry> = query.build_query_as().fetch_all(&self.pool).await.map_err(db_error)?;
        let next_page_token = page.finish(&mut entries, |entry| entry.id.to_string());
        Ok(Response::new(ListAuditEntriesResponse {
            entries: entries.into_iter().map(wire).collect(),
            next_page_token,
        }))
    }

    async fn get_call_stats(&self, request: Request<GetCallStatsRequest>) -> Reply<GetCallStatsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?;
        self.call_stats(&tenant, time::duration("step", request.step)?, request.steps).await.map(Response::new)
    }
}

fn wire(entry: Entry) -> AuditEntry {
    let caller = Caller { kind: entry.caller_kind, user_id: entry.caller_user_id };
    AuditEntry {
        id: entry.id.to_string(),
        time: time::timestamp(entry.time),
        tenant: entry.tenant,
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
