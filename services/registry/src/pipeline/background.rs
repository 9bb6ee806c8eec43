//! A background call takes the same steps as any other. Its caller is answered when only the tool itself is left.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{account::Account, error::internal, heavy, identity::Bearer, time::wire_duration};
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse, StartCallRequest};
use tokio::{sync::mpsc, task::JoinHandle, time::sleep};
use tokio_util::sync::DropGuardRef;
use tracing::Instrument;

use super::{
    Admitted, Call, Pipeline, Via,
    record::{self, Record},
};
use crate::{
    Result,
    approvals::{Decision, StoredCall},
    background::Job,
    outcome::End,
    sessions::Session,
};

/// The job takes each step at once, unless it is waiting for the database.
const PROGRESS_BACKLOG: usize = 64;

impl Pipeline {
    /// Gives OUTCOME_RUNNING once the call has run for `patience`, or whatever else it has come to before that.
    pub async fn start_in_background(
        self: &Arc<Self>,
        (bearer, session): (Bearer, Arc<Session>),
        request: CallToolRequest,
        via: Via,
        job: Arc<Job>,
        patience: Duration,
    ) -> Result<CallToolResponse> {
        // Until it has started, it is a call like any other.
        let _slot = self.running.take(&session.tenant, 1)?;
        // A caller that leaves without the id can find the call again only by its key.
        let unknown = request.idempotency_key.is_empty() && job.known_as.is_none();
        let unless_answered = unknown.then(|| job.cancelled.drop_guard_ref());
        let end = self.launch_job(bearer, session, request, via, job.clone()).await?;
        let is_running = async {
            job.started.cancelled().await;
            sleep(patience).await;
        };
        let response = tokio::select! {
            biased;
            () = is_running => job.response().ok_or_else(|| internal("a call has started without a row")),
            end = end => match (end.map_err(internal)?, job.response()) {
                (End::Answered(response), Some(running)) => Ok(CallToolResponse { call_id: running.call_id, ..response }),
                (end, _) => end.into_result(),
            },
        };
        unless_answered.map(DropGuardRef::disarm);
        response
    }

    /// Waits for the call's result, or for a background call until it has started.
    pub async fn approve(self: Arc<Self>, decision: Decision) -> Result<StoredCall> {
        let stored = self.approvals.get(&decision.bearer, &decision.call_id).await?;
        let Some(job) = stored.background_timeout().map(|timeout| Job::new(Some(stored.id), timeout)) else {
            let run = |bearer, session, request, approved| self.call(bearer, session, request, Via::Approval(approved));
            return self.approvals.approve(decision, run).await;
        };
        let (bearer, call_id, started) = (decision.bearer.clone(), decision.call_id.clone(), job.started.clone());
        let this = self.clone();
        let done = self.detach(stored.maker().tenant, async move {
            let run = async |bearer, session, request, approved| {
                let via = Via::Approval(approved);
                let end = match this.launch_job(bearer, session, request, via, job.clone()).await {
                    Ok(end) => end.await.unwrap_or_else(|panic| End::Lost(internal(panic))),
                    Err(refusal) => End::Refused(refusal),
                };
                // Its row has told of that end already, so it cannot be pending again.
                match end {
                    End::Refused(refusal) if job.started.is_cancelled() => End::Lost(refusal),
                    end => end,
                }
            };
            this.approvals.approve(decision, run).await
        });
        tokio::select! {
            done = done => done.map_err(internal)?,
            () = started.cancelled() => self.approvals.get(&bearer, &call_id).await,
        }
    }

    async fn launch_job(
        self: &Arc<Self>,
        bearer: Bearer,
        session: Arc<Session>,
        request: CallToolRequest,
        via: Via,
        job: Arc<Job>,
    ) -> Result<JoinHandle<End>> {
        let (sender, progress) = mpsc::channel(PROGRESS_BACKLOG);
        let (mut call, entry) = self.new_call(bearer, session, request, Some(sender), via)?;
        (call.caller_gone, call.job) = (job.cancelled.clone(), Some(job.clone()));
        (call.terms.outlives_caller, call.terms.reports_state, call.terms.lineage.background) = (false, false, true);
        let place = self.base.audit.place_for(&call.bearer, &call.session.tenant).await?;
        let (span, tenant) = (record::span(&entry), call.session.tenant.clone());
        let run =
            async move { call.pipeline.background.attend(&job, progress, call.run(Record::new(entry, place))).await };
        Ok(self.detach(&tenant, run.instrument(span)))
    }

    /// On the tenant's account, but apart from the request, which would otherwise count as open for hours.
    fn detach<T: Send + 'static>(&self, tenant: &str, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        Account::of_calls(tenant).within(|| self.base.lifecycle.spawn_work(work))
    }
}

impl Admitted<'_> {
    pub(super) async fn go_to_background(&self) -> Result<()> {
        let Call { pipeline, id, bearer, request, job: Some(job), .. } = self.call else { return Ok(()) };
        let begin = async {
            heavy::begin_if_large(request.arguments_json.len()).await;
            let again = StartCallRequest {
                tool: self.tool.exposed_name.clone(),
                capability_id: self.gate.entry.id().into(),
                arguments_json: self.parse_arguments().await?.text(),
                turn_id: request.turn_id.clone(),
                idempotency_key: request.idempotency_key.clone(),
                client_capabilities_json: request.client_capabilities_json.clone(),
                timeout: wire_duration(self.timeout()),
                session_id: String::new(),
            };
            pipeline.background.begin(job, (bearer, *id), (&self.gate, &self.tool), again).await
        };
        Box::pin(begin).await
    }
}
