//! The last steps of a call: reserve quota, run the tool through the supervisor, and settle.

use std::time::Duration;

use capmesh_platform::{
    error::{Reason, fail, reason_named, reason_of},
    heavy, load,
    neighbours::CallEvents,
    time::wire_duration,
};
use capmesh_proto::{
    common::v1::{CallContext, QuotaState},
    quota::v1::{ReserveRequest, SettleRequest},
    registry::v1::{CallToolResponse, Outcome, ToolProgress},
    supervisor::v1::{CancelCallRequest, InvokeRequest, InvokeResponse, invoke_response::Event},
};
use futures::TryStreamExt;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

use super::{Call, Via, outcome};
use crate::{
    Registry, Result,
    gate::{Gate, withheld},
    peers::patient,
    view::{Tool, is_pinned},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const LONG_TIMEOUT: Duration = Duration::from_secs(120);
/// The longest wait for a child to be free or to start.
const CHILD_WAIT: Duration = Duration::from_secs(60);
/// Covers the supervisor's grace and the kill that follows it.
const WIND_DOWN: Duration = Duration::from_secs(10);
/// A server that changes its tools again during each of this many tries gets no call.
const MAX_TRIES: usize = 3;
/// How often a call that may still wait for a child looks at its capability's switch, and at its tenant's unread responses.
const SWITCH_POLL: Duration = Duration::from_millis(200);

/// How a call ended.
#[expect(clippy::large_enum_variant, reason = "one lives per call, and the large variant is the usual one")]
pub enum End {
    Answered(CallToolResponse),
    /// The tool certainly did not run.
    Refused(Status),
    /// The tool may have had its effect.
    Lost(Status),
}

impl End {
    pub fn into_result(self) -> Result<CallToolResponse> {
        match self {
            Self::Answered(response) => Ok(response),
            Self::Refused(status) | Self::Lost(status) => Err(status),
        }
    }
}

/// When the call's holds may be freed.
enum Release {
    Now,
    /// The child is in its grace until this stream ends.
    After(CallEvents),
    /// Nobody knows whether the child still runs, so the holds must expire by themselves.
    Never,
}

pub struct Dispatch<'a> {
    pub call: &'a Call,
    pub gate: &'a Gate<'a>,
    pub tool: &'a Tool,
    pub context: CallContext,
    pub arguments_json: String,
}

pub fn timeout(gate: &Gate, tool: &Tool) -> Duration {
    let declared =
        gate.entry.manifest().transport.timeout_s.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let long = tool.live.as_deref().is_some_and(|live| live.long_running);
    declared.unwrap_or(if long { LONG_TIMEOUT } else { DEFAULT_TIMEOUT })
}

/// The longest that a child can act for a call. It is also how long another call waits for that one's hold.
pub fn lifetime(gate: &Gate, tool: &Tool) -> Duration {
    CHILD_WAIT + timeout(gate, tool) + WIND_DOWN
}

impl Dispatch<'_> {
    /// Also gives the quotas' states, where settling told them.
    pub async fn run(mut self) -> (End, Option<Vec<QuotaState>>) {
        let (end, release) = match self.reserve().await {
            Ok(()) => self.invoke().await,
            Err(status) if matches!(reason_of(&status), Some(Reason::QuotaExhausted | Reason::Overloaded)) => {
                return (End::Refused(status), None);
            }
            Err(cause) => (End::Refused(self.gate.unreadable("quota", &cause)), Release::Now),
        };
        let refund = match &end {
            End::Answered(response) => response.outcome() != Outcome::Succeeded,
            End::Refused(_) => true,
            End::Lost(_) => false,
        };
        let request =
            SettleRequest { capability: self.gate.entry.declared.wire(), context: Some(self.context), refund };
        let request = Some(request).filter(|_| !self.gate.entry.manifest().quotas.is_empty());
        let registry = self.call.registry.clone();
        match release {
            Release::Now => return (end, settle(&registry, request).await),
            Release::After(mut events) => drop(self.call.registry.lifecycle.spawn_work(async move {
                let last = timeout_at(Instant::now() + WIND_DOWN, events.try_next()).await;
                if let Ok(Ok(Some(InvokeResponse { event: Some(Event::Ended(_)) }))) = last {
                    settle(&registry, request).await;
                }
            })),
            Release::Never => {}
        }
        (end, None)
    }

    /// Runs to its end even if the caller has gone: a charge made after its refund would never be given back.
    async fn reserve(&mut self) -> Result<()> {
        let (quotas, name) = (&self.gate.entry.manifest().quotas, &self.tool.server_name);
        if quotas.is_empty() {
            return Ok(());
        }
        let read_only = self.tool.live.as_deref().is_some_and(|live| live.read_only);
        let (consume, require): (Vec<_>, Vec<_>) =
            quotas.iter().filter(|quota| quota.gates(name)).partition(|quota| quota.consumed_by(name, read_only));
        let lifetime = lifetime(self.gate, self.tool);
        let request = ReserveRequest {
            capability: self.gate.entry.declared.wire(),
            context: Some(self.context.clone()),
            consume: consume.iter().map(|quota| quota.name.clone()).collect(),
            require: require.iter().map(|quota| quota.name.clone()).collect(),
            ttl: wire_duration(lifetime + WIND_DOWN),
            wait: wire_duration(self.call.via.at_most(lifetime)),
        };
        let mut quota = self.call.registry.peers.quota_line(&self.context.tenant, self.gate.entry.id());
        let response = Box::pin(quota.reserve(patient(request, lifetime + WIND_DOWN))).await?;
        self.context.limits = response.into_inner().limits;
        Ok(())
    }

    async fn invoke(&self) -> (End, Release) {
        let (entry, started) = (self.gate.entry, Instant::now());
        // The wait for a key or a hold may have been long.
        let target = match self.still_enabled().await.and(self.gate.target().await) {
            Ok(target) => target,
            Err(status) => return (End::Refused(status), Release::Now),
        };
        let mut request = InvokeRequest {
            target: Some(target),
            context: Some(self.context.clone()),
            tool: self.tool.server_name.clone(),
            arguments_json: self.arguments_json.clone(),
            wait: None,
            timeout: None,
            progress: self.call.progress.is_some(),
            listing_digest: entry.listed.iter().map(|listed| listed.offered.listing.digest.as_str()).collect(),
            pinned: is_pinned(&entry.declared),
            input_responses_json: self.call.request.input_responses_json.clone(),
            client_capabilities_json: self.call.request.client_capabilities_json.clone(),
            request_state: self.call.request.request_state.clone(),
        };
        for _ in 0..MAX_TRIES {
            request.wait = wire_duration(self.call.via.at_most(CHILD_WAIT.saturating_sub(started.elapsed())));
            request.timeout = wire_duration(self.call.via.at_most(timeout(self.gate, self.tool)));
            let attempt = timeout_at(started + lifetime(self.gate, self.tool), self.attempt(&mut request)).await;
            match attempt.unwrap_or_else(|_| Err(fail(Reason::Timeout, "the supervisor gave no answer in time"))) {
                Ok(Some(end)) => return end,
                Ok(None) => {}
                Err(cause) => return self.broken(&cause),
            }
        }
        (End::Refused(withheld(entry, self.tool)), Release::Now)
    }

    /// `None` asks for another try: the server changed some of its tools, but not this one.
    async fn attempt(&self, request: &mut InvokeRequest) -> Result<Option<(End, Release)>> {
        let (registry, entry) = (&self.call.registry, self.gate.entry);
        if self.call.abandoned().is_cancelled() {
            return Ok(Some((End::Refused(fail(Reason::Cancelled, "the caller gave up")), Release::Now)));
        }
        let mut events = registry.peers.invoke(&self.context.tenant, entry.id(), request.clone()).await?;
        let (abandoned, mut cancelled, mut unchanged) = (self.call.abandoned(), false, false);
        let mut withdrawn = None;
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
                () = abandoned.cancelled(), if !cancelled => {
                    cancelled = true;
                    self.cancel(false);
                    continue;
                }
            };
            let end = match message.ok_or_else(|| Status::unknown("the stream ended early"))?.event {
                Some(Event::Progress(step)) => {
                    let step = ToolProgress { progress: step.progress, total: step.total, message: step.message };
                    // A slow reader misses steps, and never holds the call up.
                    let _ = self.call.progress.as_ref().map(|progress| progress.try_send(step));
                    continue;
                }
                Some(Event::Listing(listing)) => {
                    request.listing_digest = listing.digest.clone();
                    let personal = request.target.as_ref().is_some_and(|target| target.personal);
                    let offer =
                        Box::pin(registry.note_listing(entry, &self.gate.session.tenant, listing, personal)).await?;
                    let definitions = offer.tool(&self.tool.server_name).zip(self.tool.live.as_ref());
                    unchanged = definitions.is_some_and(|(offered, known)| offered.digest == known.digest);
                    continue;
                }
                Some(Event::TimedOut(_)) => {
                    let message = format!("`{}` gave no answer within {:?}", entry.id(), timeout(self.gate, self.tool));
                    return Ok(Some((End::Lost(fail(Reason::Timeout, message)), Release::After(events))));
                }
                Some(Event::ResultJson(result)) => {
                    heavy::begin_if_large(result.len()).await;
                    End::Answered(outcome::judge(result, entry.manifest().transport.outcome_by_is_error))
                }
                Some(Event::Ended(ended)) => match reason_named(&ended.reason).unwrap_or(Reason::Internal) {
                    reason if ended.dispatched => End::Lost(self.failure(reason, &ended.message)),
                    Reason::ToolWithheld if unchanged => return Ok(None),
                    Reason::ToolWithheld => End::Refused(withheld(entry, self.tool)),
                    reason => End::Refused(withdrawn.unwrap_or_else(|| self.failure(reason, &ended.message))),
                },
                None => continue,
            };
            return Ok(Some((end, Release::Now)));
        }
    }

    fn failure(&self, reason: Reason, report: &str) -> Status {
        self.call.reader.refusal(self.gate.entry.declared.key.origin, fail(reason, report))
    }

    /// If this fails, the call runs to its timeout and the stream still tells how it ended.
    fn cancel(&self, only_if_waiting: bool) {
        let request = CancelCallRequest { call_id: self.context.call_id.clone(), only_if_waiting };
        let registry = self.call.registry.clone();
        tokio::spawn(async move {
            let cancelling = registry.peers.each_supervisor(|mut supervisor| {
                let request = request.clone();
                async move { supervisor.cancel_call(request).await }
            });
            cancelling.await;
        });
    }

    async fn still_enabled(&self) -> Result<()> {
        // A hook tells of the switch, whichever way that stands.
        if matches!(&self.call.via, Via::Delivery(delivery) if delivery.hook.is_some()) {
            return Ok(());
        }
        let (registry, session) = (&self.call.registry, self.gate.session);
        let view = registry.view(&session.tenant).await?;
        view.entry(self.gate.entry.id()).map_or(Ok(()), |entry| Gate::new(registry, session, entry).enabled())
    }

    /// UNAVAILABLE promises that the tool did not run, so only a request that was never sent may get it.
    fn broken(&self, cause: &Status) -> (End, Release) {
        let id = self.gate.entry.id();
        tracing::error!(capability = id, call = self.context.call_id, cause = cause.message(), "the supervisor failed");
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

async fn settle(registry: &Registry, request: Option<SettleRequest>) -> Option<Vec<QuotaState>> {
    let request = request?;
    let mut quota = registry.peers.quota_line(&request.context.as_ref()?.tenant, &request.capability.as_ref()?.id);
    // Settling twice does no harm, and a replica that dies under it would leave the subject's unit held.
    let settled = match Box::pin(quota.settle(request.clone())).await {
        Err(cause) if reason_of(&cause) == Some(Reason::Internal) => Box::pin(quota.settle(request)).await,
        settled => settled,
    };
    let settled =
        settled.inspect_err(|cause| tracing::warn!(cause = cause.message(), "a call's holds are left to expire"));
    settled.ok().map(|response| response.into_inner().quotas)
}
