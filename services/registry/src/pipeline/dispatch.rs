//! Runs the tool through the supervisor.

use std::time::Duration;

use capmesh_manifest::DATA_READ;
use capmesh_platform::{
    error::{Reason, fail, fail_about, reason_named, reason_of},
    heavy, load,
    neighbours::CallEvents,
    time::wire_duration,
};
use capmesh_proto::{
    common::v1::CallContext,
    registry::v1::ToolProgress,
    supervisor::v1::{CancelCallRequest, Ended, InvokeRequest, invoke_response::Event},
};
use futures::TryStreamExt;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

use super::{Admitted, Call};
use crate::{
    Result,
    catalogue::{TaskSupport, is_pinned},
    outcome,
    outcome::End,
    sessions::withheld,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const LONG_TIMEOUT: Duration = Duration::from_secs(120);
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(4 * 3600);
/// The longest wait for a child to be free or to start.
const CHILD_WAIT: Duration = Duration::from_secs(60);
const BACKGROUND_CHILD_WAIT: Duration = Duration::from_secs(3600);
/// The supervisor copies a conversation's files to the child and back within this time.
const FILES_WAIT: Duration = Duration::from_secs(600);
/// Covers the supervisor's grace and the kill that follows it.
pub(super) const WIND_DOWN: Duration = Duration::from_secs(10);
/// A server that changes its tools again during each of this many tries gets no call.
const MAX_TRIES: usize = 3;
/// How often a call that may still wait for a child looks at its capability's switch, and at its tenant's unread responses.
const SWITCH_POLL: Duration = Duration::from_millis(200);

/// When the call's holds may be freed.
pub(super) enum Release {
    Now,
    /// The child is in its grace until this stream ends.
    After(CallEvents),
    /// Nobody knows whether the child still runs, so the holds must expire by themselves.
    Never,
}

impl Admitted<'_> {
    pub(super) fn timeout(&self) -> Duration {
        let transport = &self.gate.entry.manifest().transport;
        let declared = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok();
        match &self.call.job {
            Some(job) => declared(transport.background_timeout_s).unwrap_or(BACKGROUND_TIMEOUT).min(job.timeout),
            None => declared(transport.timeout_s).unwrap_or(self.usual_timeout()),
        }
    }

    fn usual_timeout(&self) -> Duration {
        if self.tool.live.as_deref().is_some_and(|live| live.is_slow) { LONG_TIMEOUT } else { DEFAULT_TIMEOUT }
    }

    fn child_wait(&self) -> Duration {
        if self.call.job.is_some() { BACKGROUND_CHILD_WAIT.min(self.timeout()).max(CHILD_WAIT) } else { CHILD_WAIT }
    }

    /// The longest that a child can act for a call.
    pub(super) fn lifetime(&self) -> Duration {
        let files = if self.gate.entry.manifest().transport.has_files() { FILES_WAIT } else { Duration::ZERO };
        self.child_wait() + files + self.timeout() + WIND_DOWN
    }

    /// How long it waits for another call's hold. The caller of a background call is still waiting for its start.
    pub(super) fn patience(&self) -> Duration {
        if self.call.job.is_some() { CHILD_WAIT } else { self.lifetime() }
    }

    /// With the limits that bound the call's writes. After it has succeeded once, it cannot fail.
    pub(super) async fn context(&self) -> Result<CallContext> {
        let Call { id, request, terms, .. } = self.call;
        let (call_id, idempotency_key, lineage) =
            (id.to_string(), request.idempotency_key.clone(), Some(terms.lineage.clone()));
        let context = self.gate.context_with_limits().await?;
        let read_only =
            context.read_only || terms.read_only || self.tool.rules.permission.as_deref() == Some(DATA_READ);
        Ok(CallContext { call_id, idempotency_key, lineage, read_only, ..context })
    }

    /// A request that the server has refused for its token is made once more, with a new one.
    pub(super) async fn dispatch(&self, arguments_json: &str) -> (End, Release) {
        let (started, mut repeated) = (Instant::now(), false);
        loop {
            let (refusal, release) = match self.send(arguments_json, started).await {
                (End::Refused(refusal), release) => (refusal, release),
                ran => return ran,
            };
            if let Err(refusal) = Box::pin(self.gate.renew_token(refusal, repeated)).await {
                return (End::Refused(refusal), release);
            }
            repeated = true;
        }
    }

    async fn send(&self, arguments_json: &str, started: Instant) -> (End, Release) {
        let (entry, mut newer_listing) = (self.gate.entry, None);
        for _ in 0..MAX_TRIES {
            let request = match self.request(arguments_json, started, newer_listing.take()).await {
                Ok(request) => request,
                Err(status) => return (End::Refused(status), Release::Now),
            };
            let attempt = timeout_at(started + self.lifetime(), self.attempt(request, &mut newer_listing)).await;
            match attempt.unwrap_or_else(|_| Err(fail(Reason::Timeout, "the supervisor gave no answer in time"))) {
                Ok(Some(end)) => return end,
                Ok(None) => {}
                Err(cause) => return self.broken(&cause),
            }
        }
        (End::Refused(withheld(entry, &self.tool)), Release::Now)
    }

    async fn request(
        &self,
        arguments_json: &str,
        started: Instant,
        listing_digest: Option<String>,
    ) -> Result<InvokeRequest> {
        let (entry, Call { request, terms, progress, job, .. }) = (self.gate.entry, self.call);
        // The wait for a key or a hold may have been long.
        self.still_enabled().await?;
        let known = || entry.listed.iter().map(|listed| listed.offered.listing.digest.as_str()).collect();
        Ok(InvokeRequest {
            target: Some(self.gate.target().await?),
            context: Some(self.context().await?),
            tool: self.tool.server_name.clone(),
            arguments_json: arguments_json.into(),
            wait: wire_duration(terms.at_most(self.child_wait().saturating_sub(started.elapsed()))),
            timeout: wire_duration(terms.at_most(self.timeout())),
            progress: progress.is_some(),
            listing_digest: listing_digest.unwrap_or_else(known),
            pinned: is_pinned(&entry.declared),
            input_responses_json: request.input_responses_json.clone(),
            client_capabilities_json: request.client_capabilities_json.clone(),
            request_state: request.request_state.clone(),
            background: job.is_some(),
            as_task: self.tool.live.as_ref().is_some_and(|live| match live.task_support {
                TaskSupport::Forbidden => false,
                TaskSupport::Optional => job.is_some(),
                TaskSupport::Required => true,
            }),
        })
    }

    /// `None` asks for another try: the server changed some of its tools, but not this one. `digest` then names its list.
    async fn attempt(&self, request: InvokeRequest, digest: &mut Option<String>) -> Result<Option<(End, Release)>> {
        let (pipeline, entry, tenant) = (&self.call.pipeline, self.gate.entry, &self.call.session.tenant);
        let runs_on = self.call.terms.outlives_caller && !self.call.request.idempotency_key.is_empty();
        if !runs_on && self.call.caller_gone.is_cancelled() {
            return Ok(Some((End::Refused(fail(Reason::Cancelled, "the caller gave up")), Release::Now)));
        }
        let personal = request.target.as_ref().is_some_and(|target| target.personal);
        let mut events = pipeline.supervisor.invoke(tenant, entry.id(), request).await?;
        let (mut cancelled, mut unchanged, mut withdrawn) = (false, false, None);
        loop {
            let message = tokio::select! {
                message = events.try_next() => message?,
                () = sleep(SWITCH_POLL), if withdrawn.is_none() => {
                    let refusal = self.still_enabled().await.err();
                    let refusal = refusal.filter(|refusal| reason_of(refusal) == Some(Reason::CapabilityDisabled));
                    withdrawn = refusal.or_else(|| load::check_unread_responses().err());
                    if withdrawn.is_some() {
                        self.cancel(true);
                    }
                    continue;
                }
                () = self.call.caller_gone.cancelled(), if !cancelled && !runs_on => {
                    cancelled = true;
                    self.cancel(false);
                    continue;
                }
            };
            let end = match message.ok_or_else(|| Status::unknown("the stream ended early"))?.event {
                Some(Event::Progress(step)) => {
                    let message = self.redactor().text(&step.message).unwrap_or_default();
                    let step = ToolProgress { progress: step.progress, total: step.total, message };
                    // A slow reader misses steps, and never holds the call up.
                    let _ = self.call.progress.as_ref().map(|progress| progress.try_send(step));
                    continue;
                }
                Some(Event::Listing(listing)) => {
                    *digest = Some(listing.digest.clone());
                    let offer = Box::pin(pipeline.catalogue.note_listing(entry, tenant, listing, personal)).await?;
                    let definitions = offer.tool(&self.tool.server_name).zip(self.tool.live.as_ref());
                    unchanged = definitions.is_some_and(|(offered, known)| offered.digest == known.digest);
                    continue;
                }
                Some(Event::TimedOut(_)) => {
                    let message = format!("`{}` gave no answer within {:?}", entry.id(), self.timeout());
                    return Ok(Some((End::Lost(fail(Reason::Timeout, message)), Release::After(events))));
                }
                Some(Event::ResultJson(result)) => {
                    heavy::begin_if_large(result.len()).await;
                    End::Answered(outcome::judge(result, entry.manifest().transport.outcome_by_is_error))
                }
                Some(Event::Ended(ended)) => match reason_named(&ended.reason).unwrap_or(Reason::Internal) {
                    reason if ended.dispatched => End::Lost(self.failure(reason, &ended)),
                    Reason::ToolWithheld if unchanged => return Ok(None),
                    Reason::ToolWithheld => End::Refused(withheld(entry, &self.tool)),
                    reason => End::Refused(withdrawn.unwrap_or_else(|| self.failure(reason, &ended))),
                },
                None => continue,
            };
            return Ok(Some((end, Release::Now)));
        }
    }

    fn failure(&self, reason: Reason, Ended { message, scope, .. }: &Ended) -> Status {
        let status = if scope.is_empty() { fail(reason, message) } else { fail_about(reason, message, "scope", scope) };
        self.call.terms.reader.refusal(self.gate.entry.declared.key.origin, status)
    }

    /// If this fails, the call runs to its timeout and the stream still tells how it ended.
    fn cancel(&self, only_if_waiting: bool) {
        let request = CancelCallRequest { call_id: self.call.id.to_string(), only_if_waiting };
        let peers = self.call.pipeline.base.peers.clone();
        tokio::spawn(async move {
            peers.each_supervisor(&request, |mut each, request| async move { each.cancel_call(request).await }).await
        });
    }

    async fn still_enabled(&self) -> Result<()> {
        if !self.call.terms.heeds_switch {
            return Ok(());
        }
        let (pipeline, session) = (&self.call.pipeline, self.gate.session);
        let view = pipeline.catalogue.view(&session.tenant).await?;
        view.entry(self.gate.entry.id()).map_or(Ok(()), |entry| pipeline.sessions.gate(session, entry).enabled())
    }

    /// UNAVAILABLE promises that the tool did not run, so only a request that was never sent may get it.
    fn broken(&self, cause: &Status) -> (End, Release) {
        let id = self.gate.entry.id();
        tracing::error!(capability = id, call = %self.call.id, cause = cause.message(), "the supervisor failed");
        match reason_of(cause) {
            Some(Reason::ServiceUnavailable) => {
                (End::Refused(fail(Reason::CapabilityUnavailable, "the supervisor cannot be reached")), Release::Now)
            }
            Some(Reason::Timeout) => (End::Lost(cause.clone()), Release::Never),
            _ => {
                let message = format!("the connection to `{id}` broke during the call");
                (End::Lost(fail(Reason::CapabilityCrashed, message)), Release::Never)
            }
        }
    }
}
