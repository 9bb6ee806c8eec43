//! `SessionService`.

use capmesh_platform::{
    Reply, account,
    error::{denied, internal, invalid},
    heavy,
    identity::{Bearer, Scope, from_key},
    json::{self, Exact},
    page::Page,
    time::timestamp,
};
use capmesh_proto::registry::v1::{session_service_server::SessionService, stream_tool_call_response::Event, *};
use futures::{FutureExt, StreamExt, future::join_all, stream::BoxStream};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response};
use tracing::Instrument;

use super::Registry;
use crate::{
    Result, audit, input,
    pipeline::MAX_ARGUMENT_BYTES,
    reader::Reader,
    search::Query,
    sessions::{Kind, Need, Who},
};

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
            contributions: $listing.contributions,
            prompt: $listing.prompt,
            prompt_hash: $listing.prompt_hash,
            listing_hash: $listing.listing_hash,
            options: $session.options.wire(),
        })
    };
}

#[tonic::async_trait]
impl SessionService for Registry {
    type StreamToolCallStream = BoxStream<'static, Result<StreamToolCallResponse>>;

    async fn open_session(&self, request: Request<OpenSessionRequest>) -> Reply<OpenSessionResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.sessions.new_session(&bearer, request).await?;
        let listing = self.sessions.audited_listing("session.open", &bearer, &session).await?;
        Ok(session_response!(OpenSessionResponse, session, listing))
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Reply<GetSessionResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.sessions.session(&bearer, &request.session_id, Need::Read).await?;
        let listing = self.sessions.audited_listing("session.list", &bearer, &session).await?;
        Ok(session_response!(GetSessionResponse, session, listing))
    }

    async fn check_listing(&self, request: Request<CheckListingRequest>) -> Reply<CheckListingResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.sessions.session(&bearer, &request.session_id, Need::Read).await?;
        input::names(&[("capability_id", &request.capability_id)])?;
        self.sessions.check_listing(&session, &request).await.map(Response::new)
    }

    async fn search_tools(&self, request: Request<SearchToolsRequest>) -> Reply<SearchToolsResponse> {
        let (bearer, SearchToolsRequest { session_id, query, limit }) = from_key(request)?;
        let session = self.sessions.session(&bearer, &session_id, Need::Read).await?;
        let found = self.search.find(&bearer, &session, Query { text: &query, limit, capability_id: "" }).await?;
        let tools = join_all(found.tools.into_iter().map(|tool| session.translated(tool))).await;
        Ok(Response::new(SearchToolsResponse { tools, ..found }))
    }

    async fn call_tool(&self, request: Request<CallToolRequest>) -> Reply<CallToolResponse> {
        let (bearer, request) = from_key(request)?;
        let response = self.toolbox.call(bearer, request, None).await?.await?;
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
            param_headers: request.param_headers,
        };
        let (sender, progress) = mpsc::channel(PROGRESS_BACKLOG);
        let result = self.toolbox.call(bearer, request, Some(sender)).await?;
        // It must run while the progress is read, and end with the stream.
        let result = AbortOnDropHandle::new(tokio::spawn(account::inherit(result).in_current_span()));
        let result = result.map(|ended| ended.map_err(internal).flatten());
        let progress = ReceiverStream::new(progress).map(|progress| Ok(Event::Progress(progress)));
        let events = progress.chain(result.map(|result| result.map(Event::Result)).into_stream());
        Ok(Response::new(events.map(|event| event.map(|event| StreamToolCallResponse { event: Some(event) })).boxed()))
    }

    async fn start_call(&self, request: Request<StartCallRequest>) -> Reply<StartCallResponse> {
        let (bearer, request) = from_key(request)?;
        Ok(Response::new(StartCallResponse { call: Some(self.toolbox.start(bearer, request).await?) }))
    }

    async fn resume_call(&self, request: Request<ResumeCallRequest>) -> Reply<ResumeCallResponse> {
        let (bearer, request) = from_key(request)?;
        Ok(Response::new(ResumeCallResponse { call: Some(self.toolbox.resume(bearer, request).await?) }))
    }

    async fn cancel_call(&self, request: Request<CancelCallRequest>) -> Reply<CancelCallResponse> {
        let (bearer, request) = from_key(request)?;
        self.toolbox.cancel(&bearer, &request).await.map(|()| Response::new(CancelCallResponse {}))
    }

    async fn judge_turn(&self, request: Request<JudgeTurnRequest>) -> Reply<JudgeTurnResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.sessions.session(&bearer, &request.session_id, Need::Use).await?;
        input::names(&[("turn_id", &request.turn_id)])?;
        input::at_most("answer", request.answer.len(), MAX_ANSWER_BYTES, "bytes")?;
        if request.turn_id.is_empty() {
            return Err(invalid("turn_id is required: send the one that this turn's calls carried"));
        }
        self.sessions.judge(&bearer, &session, &request.turn_id, &request.answer).await.map(Response::new)
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        let (bearer, request) = from_key(request)?;
        let session = if request.session_id.is_empty() {
            let who =
                Who { tenant: request.tenant, subject: request.subject, roles: request.roles, owner: request.owner };
            self.sessions.draft_session(&bearer, who, Need::Read).await?.into()
        } else {
            self.sessions.session(&bearer, &request.session_id, Need::Read).await?
        };
        input::names(&[("tool", &request.tool)])?;
        heavy::begin_if_large(request.arguments_json.len()).await;
        let arguments = Some(&request.arguments_json).filter(|text| !text.is_empty());
        let arguments = arguments.map(|text| Exact::object("arguments_json", text, MAX_ARGUMENT_BYTES)).transpose()?;
        self.sessions.explanation(&session, &request.tool, arguments, Reader::of(&bearer)).await.map(Response::new)
    }

    async fn list_tools(&self, request: Request<ListToolsRequest>) -> Reply<ListToolsResponse> {
        let (bearer, ListToolsRequest { tenant, subject, roles, owner, options }) = from_key(request)?;
        let session = self.sessions.draft_session(&bearer, Who { tenant, subject, roles, owner }, Need::Read).await?;
        self.sessions.listing(&self.sessions.with_options(session, options).await?).await.map(Response::new)
    }

    async fn get_call(&self, request: Request<GetCallRequest>) -> Reply<GetCallResponse> {
        let (bearer, request) = from_key(request)?;
        self.toolbox.get_call(&bearer, &request).await.map(Response::new)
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
        let session = self.sessions.session(&bearer, &request.session_id, Need::Use).await?;
        let params = Exact::object("uri", &json!({"uri": request.uri}).to_string(), usize::MAX)?;
        let (capability_id, result_json) =
            self.sessions.relay(&bearer, &session, &request.capability_id, "resources/read", params).await?;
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
        let session = self.sessions.session(&bearer, &request.session_id, Need::Use).await?;
        let arguments = Exact::object("arguments_json", &request.arguments_json, MAX_ARGUMENT_BYTES)?;
        let params = json::with_field(&json!({"name": request.name}), "arguments", &arguments.text());
        let params = Exact::object("arguments_json", &params, usize::MAX)?;
        let (capability_id, result_json) =
            self.sessions.relay(&bearer, &session, &request.capability_id, "prompts/get", params).await?;
        Ok(Response::new(GetPromptResponse { capability_id, result_json }))
    }

    async fn forward(&self, request: Request<ForwardRequest>) -> Reply<ForwardResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.sessions.session(&bearer, &request.session_id, Need::Use).await?;
        let params = Exact::object("params_json", &request.params_json, MAX_ARGUMENT_BYTES)?;
        let (capability_id, result_json) =
            self.sessions.relay(&bearer, &session, &request.capability_id, &request.method, params).await?;
        Ok(Response::new(ForwardResponse { capability_id, result_json }))
    }

    async fn request_connection(&self, request: Request<RequestConnectionRequest>) -> Reply<RequestConnectionResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.sessions.session(&bearer, &request.session_id, Need::Use).await?;
        input::names(&[("capability_id", &request.capability_id)])?;
        let view = self.catalogue.view(&session.tenant).await?;
        let url = self.sessions.gate(&session, view.require(&request.capability_id)?).connection_link(&bearer).await?;
        Ok(Response::new(RequestConnectionResponse { url }))
    }

    async fn close_session(&self, request: Request<CloseSessionRequest>) -> Reply<CloseSessionResponse> {
        let (bearer, request) = from_key(request)?;
        self.sessions.close(&bearer, &request.session_id).await?;
        Ok(Response::new(CloseSessionResponse {}))
    }

    async fn close_sessions(&self, request: Request<CloseSessionsRequest>) -> Reply<CloseSessionsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.one_of(&[KeyKind::Admin, KeyKind::Owner, KeyKind::Backend])?.tenant(&request.tenant)?;
        input::names(&[("subject", &request.subject), ("role", &request.role)])?;
        if request.subject.is_empty() && request.role.is_empty() {
            return Err(invalid("name a subject or a role"));
        }
        if tenant.is_shared() && bearer.kind() != KeyKind::Admin {
            return Err(denied("only an admin closes the sessions of every tenant"));
        }
        let place = self.base.audit.place().await?;
        let closed = self.end_sessions(&tenant, &request.subject, &request.role).await?;
        let detail = json!({"subject": request.subject, "role": request.role, "closed": closed});
        place.commit(audit::Entry::new("sessions.close", &tenant, bearer.id(), detail)).await?;
        Ok(Response::new(CloseSessionsResponse { closed }))
    }
}

impl Registry {
    /// With their calls that wait for approval or run in the background. Gives the number of sessions.
    pub(super) async fn end_sessions(&self, tenant: &Scope, subject: &str, role: &str) -> Result<u64> {
        let closed = self.sessions.close_matching(tenant, subject, role).await?;
        self.approvals.expire(tenant, subject, role).await?;
        self.pipeline.background.cancel_matching(tenant, subject, role).await.map(|()| closed)
    }

    async fn page_of(
        &self,
        bearer: &Bearer,
        id: &str,
        kind: Kind,
        size: u32,
        token: &str,
    ) -> Result<(Vec<Offer>, String)> {
        let session = self.sessions.session(bearer, id, Need::Read).await?;
        Ok(Page::new(size, token, (kind, id))?.of(self.sessions.offers(&session, kind).await?))
    }
}
