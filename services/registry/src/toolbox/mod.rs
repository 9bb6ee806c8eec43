//! What a session's options do to a call: capmesh's own tools, the dialect, and the limit on results.
//!
//! A call of a session without options goes straight to the pipeline.

mod excerpt;
mod headers;
mod later;
mod own;
mod results;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{Lifecycle, error::invalid, identity::Bearer, time::duration};
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse, StartCallRequest, Tool, ToolProgress};
use futures::{FutureExt, future::Either};
use tokio::sync::mpsc;

use self::own::Meant;
use crate::{
    Result,
    approvals::Approvals,
    background::Job,
    catalogue::Catalogue,
    files::Files,
    pipeline::{Pipeline, Via},
    search::Search,
    sessions::{Need, Session, Sessions},
};

const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// A client that takes tasks gets a result in place of one, if that comes within this time.
const TASK_PATIENCE: Duration = Duration::from_secs(1);

pub struct Toolbox {
    pub lifecycle: Lifecycle,
    pub catalogue: Arc<Catalogue>,
    pub sessions: Arc<Sessions>,
    pub search: Arc<Search>,
    pub files: Arc<Files>,
    pub approvals: Arc<Approvals>,
    pub pipeline: Arc<Pipeline>,
}

/// How long a caller stays.
enum Manner {
    ToTheEnd(Option<mpsc::Sender<ToolProgress>>),
    /// With the call's timeout.
    Background(Duration),
}

impl Toolbox {
    /// As [`Pipeline::start_call`].
    pub async fn call(
        self: &Arc<Self>,
        bearer: Bearer,
        mut request: CallToolRequest,
        progress: Option<mpsc::Sender<ToolProgress>>,
    ) -> Result<impl Future<Output = Result<CallToolResponse>> + use<>> {
        let session = self.sessions.session_even_if_ended(&bearer, &request.session_id, Need::Use).await?;
        if let Some(headers) = request.param_headers.take() {
            self.check_headers(&session, &request, &headers).await?;
        }
        if session.options.is_default() && !takes_tasks(&request) {
            return self.pipeline.start_call(bearer, session, request, progress, None).await.map(Either::Left);
        }
        let this = self.clone();
        Ok(Either::Right(async move { this.run(bearer, session, request, Manner::ToTheEnd(progress)).await }.boxed()))
    }

    pub async fn start(&self, bearer: Bearer, request: StartCallRequest) -> Result<CallToolResponse> {
        let session = self.sessions.session_even_if_ended(&bearer, &request.session_id, Need::Use).await?;
        let timeout = request.timeout.map_or(Ok(Duration::MAX), |timeout| duration("timeout", Some(timeout)))?;
        if timeout.is_zero() {
            return Err(invalid("timeout must be above 0; leave it out for the manifest's"));
        }
        self.run(bearer, session, later::as_call(request), Manner::Background(timeout)).await
    }

    async fn run(
        &self,
        bearer: Bearer,
        session: Arc<Session>,
        request: CallToolRequest,
        manner: Manner,
    ) -> Result<CallToolResponse> {
        let (request, dialect) = match self.meant(&bearer, &session, request).await? {
            Meant::Answered(response) => return Ok(response),
            Meant::Call(request, dialect) => (request, dialect),
        };
        let (timeout, patience) = match manner {
            Manner::Background(timeout) => (timeout, Duration::ZERO),
            Manner::ToTheEnd(_) if self.becomes_task(&session, &request).await? => (Duration::MAX, TASK_PATIENCE),
            Manner::ToTheEnd(progress) => {
                let response = self.pipeline.start_call(bearer, session.clone(), request, progress, dialect).await?;
                return Ok(self.within_limit(&session, response.await?).await);
            }
        };
        let (caller, job) = ((bearer, session.clone()), Job::new(None, timeout));
        let response = self.pipeline.start_in_background(caller, request, Via::Client(dialect), job, patience).await?;
        Ok(self.within_limit(&session, response).await)
    }

    async fn becomes_task(&self, session: &Session, request: &CallToolRequest) -> Result<bool> {
        Ok(takes_tasks(request)
            && self.shown(session, &request.tool, &request.capability_id).await?.is_some_and(|tool| tool.long_running))
    }

    /// `None` if the name means no tool; the pipeline says why.
    async fn shown(&self, session: &Session, name: &str, capability_id: &str) -> Result<Option<Tool>> {
        let view = self.catalogue.view(&session.tenant).await?;
        let found = self.sessions.named_tool(&view, session, name, capability_id).ok().flatten();
        Ok(found.and_then(|(_, tool)| tool?.live.as_ref()).map(|live| live.shown.clone()))
    }
}

fn takes_tasks(request: &CallToolRequest) -> bool {
    request.client_capabilities_json.contains(TASKS_EXTENSION)
}
