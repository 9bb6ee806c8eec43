//! `SessionService`.

use capmesh_platform::{
    database::db_error,
    error::{denied, invalid},
    heavy,
    identity::{Bearer, from_key},
    json::{self, Exact},
    page::Page,
    time::timestamp,
};
use capmesh_proto::registry::v1::{session_service_server::SessionService, stream_tool_call_response::Event, *};
use futures::{FutureExt, StreamExt, stream::BoxStream};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response};

use super::{Need, Session, listing::shown, open::Who, resources::Kind};
use crate::{Registry, Reply, Result, audit, call::MAX_ARGUMENT_BYTES, input, reader::Reader};

const PROGRESS_BACKLOG: usize = 64;
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// The two responses have the same fields.
macro_rules! session_response {
    ($response:ident, $session:expr, $listing:expr) => {
        Response::new($response {
            session_id: $session.id.clone(),
            expires_at: timestamp($session.expires_at),
            conversation_id: $session.conversation_id.clone(),
            tools: $listing.tools,
            hidden_tools: $listing.hidden_tools,
            capabilities: $listing.capabilities,
            prompt: $listing.prompt,
            prompt_hash: $listing.prompt_hash,
        })
    };
}

#[tonic::async_trait]
impl SessionService for Registry {
    type StreamToolCallStream = BoxStream<'static, Result<StreamToolCallResponse>>;

    async fn open_session(&self, request: Request<OpenSessionRequest>) -> Reply<OpenSessionResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.new_session(&bearer, request).await?;
        let listing = self.audited_listing("session.open", &bearer, &session).await?;
        Ok(session_response!(OpenSessionResponse, session, listing))
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Reply<GetSessionResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.session(&bearer, &request.session_id, Need::Read).await?;
        let listing = self.audited_listing("session.list", &bearer, &session).await?;
        Ok(session_response!(GetSessionResponse, session, listing))
    }

    async fn call_tool(&self, request: Request<CallToolRequest>) -> Reply<CallToolResponse> {
        let (bearer, request) = from_key(request)?;
        let response = self.start_call(bearer, request, None).await?.await?;
        heavy::begin_if_large(response.result_json.len()).await;
        Ok(Response::new(response))
    }

    async fn stream_tool_call(&self, request: Request<StreamToolCallRequest>) -> Reply<Self::StreamToolCallStream> {
        let (bearer, request) = from_key(request)?;
        let request = CallToolRequest {
            session_id: request.session_id,
            tool: request.tool,
            arguments_json: request.arguments_json,
            turn_id: request.turn_id,
            idempotency_key: request.idempotency_key,
            input_responses_json: request.input_responses_json,
            request_state: request.request_state,
            client_capabilities_json: request.client_capabilities_json,
            capability_id: request.capability_id,
        };
        let (sender, progress) = mpsc::channel(PROGRESS_BACKLOG);
        let result = self.start_call(bearer, request, Some(sender)).await?;
        let progress = ReceiverStream::new(progress).map(|progress| Ok(Event::Progress(progress)));
        let events = progress.chain(result.map(|result| result.map(Event::Result)).into_stream());
        Ok(Response::new(events.map(|event| event.map(|event| StreamToolCallResponse { event: Some(event) })).boxed()))
    }

    async fn judge_turn(&self, request: Request<JudgeTurnRequest>) -> Reply<JudgeTurnResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.session(&bearer, &request.session_id, Need::Use).await?;
        input::names(&[("turn_id", &request.turn_id)])?;
        input::at_most("answer", request.answer.len(), MAX_ANSWER_BYTES, "bytes")?;
        if request.turn_id.is_empty() {
            return Err(invalid("turn_id is required: send the one that this turn's calls carried"));
        }
        self.judge(&bearer, &session, &request.turn_id, &request.answer).await.map(Response::new)
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        let (bearer, request) = from_key(request)?;
        let session = if request.session_id.is_empty() {
            let who =
                Who { tenant: request.tenant, subject: request.subject, roles: request.roles, owner: request.owner };
            self.draft_session(&bearer, who, Need::Read).await?.into()
        } else {
            self.session(&bearer, &request.session_id, Need::Read).await?
        };
        input::names(&[("tool", &request.tool)])?;
        self.explanation(&session, &request.tool, Reader::of(&bearer)).await.map(Response::new)
    }

    async fn list_tools(&self, request: Request<ListToolsRequest>) -> Reply<ListToolsResponse> {
        let (bearer, ListToolsRequest { tenant, subject, roles, owner }) = from_key(request)?;
        let session = self.draft_session(&bearer, Who { tenant, subject, roles, owner }, Need::Read).await?;
        self.listing(&session).await.map(Response::new)
    }

    async fn get_call(&self, request: Request<GetCallRequest>) -> Reply<GetCallResponse> {
        let (bearer, request) = from_key(request)?;
        match self.approval_as_call(&bearer, &request).await? {
            Some(call) => Ok(Response::new(call)),
            None => self.past_call(&bearer, &request.call_id).await.map(Response::new),
        }
    }

    async fn list_resources(&self, request: Request<ListResourcesRequest>) -> Reply<ListResourcesResponse> {
        let (bearer, request) = from_key(request)?;
        let kind = if request.templates { Kind::Template } else { Kind::Resource };
        let (resources, next_page_token) =
            self.page_of(&bearer, &request.session_id, kind, request.page_size, &request.page_token).await?;
        Ok(Response::new(ListResourcesResponse { resources, next_page_token }))
    }

    async fn read_resource(&self, request: Request<ReadResourceRequest>) -> Reply<ReadResourceResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.session(&bearer, &request.session_id, Need::Use).await?;
        let params = Exact::object("uri", &json!({"uri": request.uri}).to_string(), usize::MAX)?;
        let (capability_id, result_json) =
            self.relay(&bearer, &session, &request.capability_id, "resources/read", params).await?;
        Ok(Response::new(ReadResourceResponse { capability_id, result_json }))
    }

    async fn list_prompts(&self, request: Request<ListPromptsRequest>) -> Reply<ListPromptsResponse> {
        let (bearer, request) = from_key(request)?;
        let (prompts, next_page_token) =
            self.page_of(&bearer, &request.session_id, Kind::Prompt, request.page_size, &request.page_token).await?;
        Ok(Response::new(ListPromptsResponse { prompts, next_page_token }))
    }

    async fn get_prompt(&self, request: Request<GetPromptRequest>) -> Reply<GetPromptResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.session(&bearer, &request.session_id, Need::Use).await?;
        let arguments = Exact::object("arguments_json", &request.arguments_json, MAX_ARGUMENT_BYTES)?;
        let params = json::with_field(&json!({"name": request.name}), "arguments", &arguments.text());
        let params = Exact::object("arguments_json", &params, usize::MAX)?;
        let (capability_id, result_json) =
            self.relay(&bearer, &session, &request.capability_id, "prompts/get", params).await?;
        Ok(Response::new(GetPromptResponse { capability_id, result_json }))
    }

    async fn forward(&self, request: Request<ForwardRequest>) -> Reply<ForwardResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.session(&bearer, &request.session_id, Need::Use).await?;
        let params = Exact::object("params_json", &request.params_json, MAX_ARGUMENT_BYTES)?;
        let (capability_id, result_json) =
            self.relay(&bearer, &session, &request.capability_id, &request.method, params).await?;
        Ok(Response::new(ForwardResponse { capability_id, result_json }))
    }

    async fn close_session(&self, request: Request<CloseSessionRequest>) -> Reply<CloseSessionResponse> {
        let (bearer, request) = from_key(request)?;
        // An owner may end any session of its tenant, as it can with CloseSessions.
        let need = if bearer.kind() == KeyKind::Owner { Need::Read } else { Need::Use };
        let session = self.session_even_if_ended(&bearer, &request.session_id, need).await?;
        // Closing an open session is never refused for the key's own bound, and can be done only once.
        let place = match session.check_open() {
            Ok(()) => self.audit.place().await?,
            Err(_) => self.audit.place_for(&bearer, &session.tenant).await?,
        };
        let close = sqlx::query("UPDATE sessions SET closed = true WHERE id = $1").bind(&session.id);
        close.execute(&self.pool).await.map_err(db_error)?;
        self.sessions.invalidate(&session.id);
        place.queue(audit::Entry::in_session("session.close", &bearer, &session, json!({})));
        Ok(Response::new(CloseSessionResponse {}))
    }

    async fn close_sessions(&self, request: Request<CloseSessionsRequest>) -> Reply<CloseSessionsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.one_of(&[KeyKind::Admin, KeyKind::Owner, KeyKind::Backend])?.tenant(&request.tenant)?;
        input::names(&[("subject", &request.subject), ("role", &request.role)])?;
        if request.subject.is_empty() && request.role.is_empty() {
            return Err(invalid("name a subject or a role"));
        }
        if tenant == capmesh_platform::identity::SHARED_TENANT && bearer.kind() != KeyKind::Admin {
            return Err(denied("only an admin closes the sessions of every tenant"));
        }
        let place = self.audit.place().await?;
        let closed: Vec<String> = sqlx::query_scalar(
            "UPDATE sessions SET closed = true WHERE $1 IN ('*', tenant) AND $2 IN ('', subject)
             AND ($3 = '' OR $3 = ANY(roles)) AND NOT closed AND expires_at > now() RETURNING id",
        )
        .bind(&tenant)
        .bind(&request.subject)
        .bind(&request.role)
        .fetch_all(&self.pool)
        .await
        .map_err(db_error)?;
        heavy::begin_if_large(closed.iter().map(String::len).sum()).await;
        closed.iter().for_each(|id| self.sessions.invalidate(id));
        let closed = closed.len() as u64;
        self.expire_approvals(&tenant, &request.subject, &request.role).await?;
        let detail = json!({"subject": request.subject, "role": request.role, "closed": closed});
        place.commit(audit::Entry::new("sessions.close", &tenant, bearer.id(), detail)).await?;
        Ok(Response::new(CloseSessionsResponse { closed }))
    }
}

impl Registry {
    async fn audited_listing(&self, action: &str, bearer: &Bearer, session: &Session) -> Result<ListToolsResponse> {
        let place = self.audit.place_for(bearer, &session.tenant).await?;
        let listing = self.listing(session).await?;
        self.audit
            .queue_any_size(place, audit::Entry::in_session(action, bearer, session, shown(session, &listing)))
            .await?;
        Ok(listing)
    }

    async fn page_of(
        &self,
        bearer: &Bearer,
        id: &str,
        kind: Kind,
        size: u32,
        token: &str,
    ) -> Result<(Vec<Offer>, String)> {
        let session = self.session(bearer, id, Need::Read).await?;
        Ok(Page::new(size, token, (kind, id))?.of(self.offers(&session, kind).await?))
    }
}
