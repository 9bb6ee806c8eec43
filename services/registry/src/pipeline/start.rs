//! Starts calls: a client's, a nested one, an approved one, and the deliveries of events and hooks.

use std::{pin::pin, sync::Arc, time::Duration};

use capmesh_dialect::Dialect;
use capmesh_platform::{
    account::Account,
    contention,
    error::internal,
    heavy::half_the_cores,
    identity::Bearer,
    neighbours::Invoker,
    shares::{Bounds, Shares},
};
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse, Outcome, ToolProgress};
use futures::{FutureExt, future::Either};
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Call, Via,
    quota::{self, Charges},
    record::{self, Record},
    upfront::{self, Upfront},
    via::MAX_DEPTH,
};
use crate::{
    Base, Result,
    approvals::Approvals,
    audit,
    background::{self, Background},
    catalogue::Catalogue,
    events::{Delivery, Events},
    outcome::End,
    records::Records,
    sessions::{Session, Sessions},
};

/// On one replica. Those whose callers have gone count too, and those that wait for a key or a hold.
const RUNNING: Bounds = Bounds::per_tenant("running calls", 1280, 4096);
/// Up to this many running calls of a tenant, one starts at once.
const UNCROWDED: usize = 32;
/// Beside other tenants, each of the further ones waits this long in one of a few turns.
const REST: Duration = Duration::from_millis(1);
/// Deliveries that one replica runs at once: to capabilities, and again to webhooks, so that slow ones hold up no capability.
const MAX_DELIVERIES: usize = 64;
/// Each running call, nested ones too, reserves a place before its tool starts.
pub const AUDIT_QUEUE: Bounds = Bounds::per_tenant(
    "audit entries that wait to be written",
    (MAX_DEPTH + 2) * (RUNNING.each + background::RUNNING.each),
    (MAX_DEPTH + 4) * (RUNNING.all + background::RUNNING.all),
);

pub struct Pipeline {
    pub(super) base: Base,
    pub(super) events: Arc<Events>,
    pub records: Arc<Records>,
    pub background: Arc<Background>,
    pub(super) catalogue: Arc<Catalogue>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) approvals: Arc<Approvals>,
    pub(super) supervisor: Arc<dyn Invoker>,
    pub(super) idempotency_ttl: Duration,
    pub(super) upfront: Arc<Upfront>,
    pub(super) charges: Arc<Charges>,
    pub(super) running: Shares,
    turns: Shares,
}

impl Pipeline {
    pub fn new(
        base: &Base,
        events: Arc<Events>,
        catalogue: &Arc<Catalogue>,
        sessions: &Arc<Sessions>,
        approvals: &Arc<Approvals>,
        supervisor: Arc<dyn Invoker>,
        idempotency_ttl: Duration,
    ) -> Arc<Self> {
        let (base, catalogue, sessions, approvals) =
            (base.clone(), catalogue.clone(), sessions.clone(), approvals.clone());
        let (upfront, charges) =
            (upfront::batches(base.pool.clone(), idempotency_ttl), quota::charges(base.peers.clone()));
        let turns = Bounds::per_tenant("starting calls", 4 * half_the_cores(), usize::MAX);
        let (running, turns) = (Shares::new(RUNNING), Shares::new(turns));
        Arc::new(Self {
            records: Records::new(&base),
            background: Background::start(&base, events.clone(), idempotency_ttl),
            base,
            events,
            catalogue,
            sessions,
            approvals,
            supervisor,
            idempotency_ttl,
            upfront,
            charges,
            running,
            turns,
        })
    }

    /// Dropping the returned future tells the call that its caller has gone. It runs on, so that its holds, key and audit
    /// entry are always seen to.
    pub async fn start_call(
        self: &Arc<Self>,
        bearer: Bearer,
        session: Arc<Session>,
        request: CallToolRequest,
        progress: Option<mpsc::Sender<ToolProgress>>,
        dialect: Option<Dialect>,
    ) -> Result<impl Future<Output = Result<CallToolResponse>> + use<>> {
        let end = self.launch(bearer, session, request, progress, Via::Client(dialect)).await?;
        Ok(async move { end.await.into_result() })
    }

    /// A call that the mesh makes itself. It is cancelled if this future is dropped.
    pub async fn call(
        self: &Arc<Self>,
        bearer: Bearer,
        session: Arc<Session>,
        request: CallToolRequest,
        via: Via,
    ) -> End {
        match self.launch(bearer, session, request, None, via).await {
            Ok(end) => end.await,
            Err(refusal) => End::Refused(refusal),
        }
    }

    /// Runs until it is dropped.
    pub async fn deliver(self: Arc<Self>) {
        let ([calls, posts], events) = ([(); 2].map(|()| Arc::new(Semaphore::new(MAX_DELIVERIES))), &self.events);
        self.base.lifecycle.ready().await;
        loop {
            let (for_calls, for_posts) = (calls.available_permits(), posts.available_permits());
            let most = if for_posts > 0 { for_calls.min(for_posts) } else { for_calls };
            for delivery in events.claim(most, for_posts > 0).await.into_iter().map(Arc::new) {
                let workers = if delivery.webhook().is_some() { &posts } else { &calls };
                let (worker, this, events) = (workers.clone().acquire_owned().await, self.clone(), events.clone());
                self.base.lifecycle.spawn_work(Account::of_calls(&delivery.tenant).scope(async move {
                    events.attempt(&delivery, pin!(this.call_receiver(delivery.clone()))).await;
                    drop(worker);
                    events.delivery_due.notify_one();
                }));
            }
        }
    }

    /// The error is the delivery's problem.
    async fn call_receiver(self: Arc<Self>, delivery: Arc<Delivery>) -> Result<(), String> {
        if let Some(webhook) = delivery.webhook() {
            return self.events.send(&delivery, webhook).await;
        }
        // Each attempt has the same conversation, which is what an idempotency key of a nested call hangs on.
        let end = match self.sessions.machine_session(&delivery.tenant, &delivery.id.to_string()).await {
            Ok(session) => {
                self.call(Bearer::on_behalf_of("", None), session, delivery.request(), Via::Delivery(delivery)).await
            }
            Err(refusal) => End::Refused(refusal),
        };
        let detail = match &end {
            End::Answered(response) if response.outcome() == Outcome::Succeeded => return Ok(()),
            End::Answered(response) => &response.code,
            End::Refused(status) | End::Lost(status) => status.message(),
        };
        Err(if detail.is_empty() { end.name().into() } else { format!("{}: {detail}", end.name()) })
    }

    /// With the start of its audit entry.
    pub(super) fn new_call(
        self: &Arc<Self>,
        bearer: Bearer,
        session: Arc<Session>,
        mut request: CallToolRequest,
        progress: Option<mpsc::Sender<ToolProgress>>,
        via: Via,
    ) -> Result<(Call, audit::Entry)> {
        self.base.lifecycle.check_database()?;
        let entry = session.audit_entry("call", &bearer, Value::Null);
        let terms = via.terms(&entry, &bearer, &request.turn_id);
        if !terms.can_ask_caller {
            request.client_capabilities_json = "{}".into();
        }
        let (pipeline, id, caller_gone) = (self.clone(), entry.id, CancellationToken::new());
        Ok((Call { pipeline, id, bearer, session, request, progress, caller_gone, job: None, terms }, entry))
    }

    async fn launch(
        self: &Arc<Self>,
        bearer: Bearer,
        session: Arc<Session>,
        request: CallToolRequest,
        progress: Option<mpsc::Sender<ToolProgress>>,
        via: Via,
    ) -> Result<impl Future<Output = End> + use<>> {
        let (call, entry) = self.new_call(bearer, session, request, progress, via)?;
        let Call { bearer, session, terms, .. } = &call;
        let slot = terms.takes_slot.then(|| self.running.take(&session.tenant, 1)).transpose()?;
        let crowded = slot.is_some() && self.running.held_by(&session.tenant) > UNCROWDED;
        let place = self.base.audit.place_for(bearer, &session.tenant).await?;
        let (waiting, span) = (call.caller_gone.clone().drop_guard(), record::span(&entry));
        let streams = call.progress.is_some();
        let running = async move {
            let _slot = slot;
            // A flood waits here, where it costs nothing, and not in front of other tenants' work.
            if crowded {
                let _turn = call.pipeline.turns.wait(&call.session.tenant, Duration::MAX).await;
                match contention::beside(&call.session.tenant) {
                    true => tokio::time::sleep(REST).await,
                    false => tokio::task::yield_now().await,
                }
            }
            call.run(Record::new(entry, place)).await
        };
        // A stream is polled only as fast as its reader reads.
        let running = match streams {
            true => Either::Left(self.base.lifecycle.spawn_work(running.instrument(span)).map(Result::ok)),
            false => Either::Right(self.base.lifecycle.run_work(running.instrument(span))),
        };
        Ok(async move {
            let _waiting = waiting;
            running.await.unwrap_or_else(|| End::Lost(internal("a call has panicked")))
        })
    }
}
