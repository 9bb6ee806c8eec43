//! The services over what calls leave behind: conversations, reports, the outbox and token usage.

use capmesh_platform::{
    Reply,
    database::db_error,
    error::{invalid, not_found},
    identity::from_key,
    page::Page,
    time::timestamp,
};
use capmesh_proto::{
    providers::v1::{
        AppendTurnsRequest, AppendTurnsResponse, DeleteConversationRequest, DeleteConversationResponse,
        GetInferenceUsageRequest, GetInferenceUsageResponse, GetReportRequest, GetReportResponse,
        ListOutboxEntriesRequest, ListOutboxEntriesResponse, ListReportsRequest, ListReportsResponse, OutboxState,
        conversation_service_server::ConversationService, inference_service_server::InferenceService,
        outbox_service_server::OutboxService, report_service_server::ReportService,
    },
    registry::v1::KeyKind::{self, Admin, Backend, Owner, Viewer},
};
use chrono::Utc;
use serde_json::json;
use tonic::{Request, Response};

use super::Service;
use crate::{connectors, connectors::INFERENCE, conversations, inference, inference::budget, outbox, reports};

const CONVERSATION_KEYS: &[KeyKind] = &[Admin, Backend, Owner];
const REPORT_KEYS: &[KeyKind] = &[Admin, Viewer, Backend, Owner];

#[tonic::async_trait]
impl ConversationService for Service {
    async fn append_turns(&self, request: Request<AppendTurnsRequest>) -> Reply<AppendTurnsResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.one_of(CONVERSATION_KEYS)?.tenant(&request.tenant)?).await?;
        let turn_count = conversations::append(&self.0, &tenant, &request.conversation_id, &request.turns).await?;
        Ok(Response::new(AppendTurnsResponse { turn_count }))
    }

    async fn delete_conversation(
        &self,
        request: Request<DeleteConversationRequest>,
    ) -> Reply<DeleteConversationResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.one_of(CONVERSATION_KEYS)?.tenant(&request.tenant)?).await?;
        conversations::check_id(&request.conversation_id)?;
        conversations::delete(&self.0, &tenant, &request.conversation_id).await.map_err(db_error)?;
        self.audit(&key, &tenant, "conversation.delete", json!({"conversation_id": request.conversation_id})).await?;
        Ok(Response::new(DeleteConversationResponse {}))
    }
}

#[tonic::async_trait]
impl ReportService for Service {
    async fn get_report(&self, request: Request<GetReportRequest>) -> Reply<GetReportResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.one_of(REPORT_KEYS)?.tenant(&request.tenant)?).await?;
        let report = reports::get(&self.0, &tenant, &request.id).await?;
        Ok(Response::new(GetReportResponse { report: Some(report) }))
    }

    async fn list_reports(&self, request: Request<ListReportsRequest>) -> Reply<ListReportsResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.one_of(REPORT_KEYS)?.tenant(&request.tenant)?).await?;
        let page = Page::new(request.page_size, &request.page_token, ("reports", &tenant, &request.conversation_id))?;
        let mut found = reports::list(&self.0, &tenant, &request.conversation_id, &page).await.map_err(db_error)?;
        let next_page_token = page.finish(&mut found, |report| report.id.clone());
        Ok(Response::new(ListReportsResponse { reports: found, next_page_token }))
    }
}

#[tonic::async_trait]
impl OutboxService for Service {
    async fn list_outbox_entries(
        &self,
        request: Request<ListOutboxEntriesRequest>,
    ) -> Reply<ListOutboxEntriesResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.reads(&request.tenant)?).await?;
        let wanted = OutboxState::try_from(request.state).map_err(|_| invalid("state is not an OutboxState"))?;
        let state = outbox::STATES.iter().find(|(state, _)| *state == wanted).map(|(_, name)| *name);
        let page = Page::new(request.page_size, &request.page_token, ("outbox", &tenant, state))?;
        let mut found = outbox::list(&self.0, &tenant, state, &page).await.map_err(db_error)?;
        let next_page_token = page.finish(&mut found, |(position, _)| position.to_string());
        let entries = found.into_iter().map(|(_, entry)| entry).collect();
        Ok(Response::new(ListOutboxEntriesResponse { entries, next_page_token }))
    }
}

#[tonic::async_trait]
impl InferenceService for Service {
    async fn get_inference_usage(
        &self,
        request: Request<GetInferenceUsageRequest>,
    ) -> Reply<GetInferenceUsageResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.reads(&request.tenant)?).await?;
        let connected = connectors::operations(&self.0, &tenant, INFERENCE).await.map_err(db_error)?;
        connected.ok_or_else(|| not_found("the tenant has no inference connector"))?;
        let account = inference::account(&self.0, &tenant).await?;
        let usage = budget::usage(&self.0.pool, &tenant, account.budget_window, Utc::now().date_naive());
        let usage = usage.await.map_err(db_error)?;
        Ok(Response::new(GetInferenceUsageResponse {
            token_budget: account.token_budget(),
            used_tokens: usage.used,
            reserved_tokens: usage.reserved,
            resets_at: timestamp(usage.resets_at),
        }))
    }
}
