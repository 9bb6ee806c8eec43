//! Quota is reserved before the tool runs, and settled after it. The quota service does the counting, unless the call has
//! been charged [`upfront`].
//!
//! A call that keeps its charges and has no hold needs no settling, and so makes one write.

use std::{sync::Arc, time::Duration};

use capmesh_manifest::{Meter, Quota, QuotaScope};
use capmesh_platform::{
    Link,
    account::Account,
    batch::{Batches, SHARED},
    capability::Declared,
    error::{Reason, fail, reason_of},
    patient,
    time::{datetime, wire_duration},
};
use capmesh_proto::{
    common::v1::{CallContext, QuotaState},
    quota::v1::{ChargeRequest, Charged, ReserveRequest, SettleRequest, hold_service_client::HoldServiceClient},
    supervisor::v1::{InvokeResponse, invoke_response::Event},
};
use futures::TryStreamExt;
use tokio::time::{Instant, timeout_at};

use super::{
    Admitted, Call,
    dispatch::{Release, WIND_DOWN},
    upfront,
};
use crate::{Base, Result, events::Level, peers::Peers};

/// After this, the calls of a batch ask on their own.
const CHARGE_WAIT: Duration = Duration::from_secs(2);
/// For so long, the counts that a charge has given may stand in the call's response.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// All tenants' calls of a capability are charged together.
pub type Charges = Batches<Declared, ReserveRequest, Charged>;

/// What a call needs of its quotas.
pub(super) struct Need {
    /// Its context has only what a batch needs.
    pub request: ReserveRequest,
    pub rows: Rows,
}

/// What quotas of rows mean for a call.
pub(super) enum Rows {
    /// Its capability has none.
    Uncounted,
    /// The call takes no hold, but its response has their counts.
    Read,
    Held,
}

/// What a call has taken of its quotas.
pub(super) enum Taken {
    Nothing,
    /// Units of calls, which are on disk. With the states that they have left, and when.
    Charges(Option<(Vec<QuotaState>, Instant)>),
    /// Units of rows too, which must be freed.
    Holds,
}

pub fn charges(peers: Peers) -> Arc<Charges> {
    Batches::new(SHARED, move |declared: Declared, calls| {
        let (mut quota, request) = (peers.quota(), ChargeRequest { capability: declared.wire(), calls });
        // A tenant's own capabilities are as many as it likes, so their batches use its shares.
        let account = Account::of_calls(&declared.key.tenant);
        account.scope(async move { Ok(quota.charge(patient(request, CHARGE_WAIT)).await?.into_inner().calls) })
    })
}

impl Admitted<'_> {
    /// `None` if no quota gates the tool.
    pub(super) async fn quota_need(&self) -> Result<Option<Need>> {
        let Self { call, gate, tool, .. } = self;
        let (name, read_only) = (&tool.server_name, tool.live.as_deref().is_some_and(|live| live.read_only));
        let gating = gate.entry.manifest().quotas.iter().filter(|quota| quota.gates(name));
        let (consume, require): (Vec<_>, Vec<_>) = gating.partition(|quota| quota.consumed_by(name, read_only));
        if consume.is_empty() && require.is_empty() {
            return Ok(None);
        }
        let limits = gate.limits().await?;
        let brief = CallContext {
            tenant: call.session.tenant.to_string(),
            subject: call.session.subject.to_string(),
            call_id: call.id.to_string(),
            limits: limits.into(),
            limits_known: true,
            ..Default::default()
        };
        let request = ReserveRequest {
            context: Some(brief),
            consume: consume.iter().map(|quota| quota.name.clone()).collect(),
            require: require.iter().map(|quota| quota.name.clone()).collect(),
            ttl: wire_duration(self.lifetime() + WIND_DOWN),
            ..Default::default()
        };
        let is_limited = |quota: &Quota| limits.iter().any(|limit| limit.name == quota.name);
        let rows = if consume.iter().any(|quota| counts_rows(quota) && is_limited(quota)) {
            Rows::Held
        } else if gate.entry.manifest().quotas.iter().any(counts_rows) {
            Rows::Read
        } else {
            Rows::Uncounted
        };
        Ok(Some(Need { request, rows }))
    }

    /// Runs to its end even if the caller has gone: a charge made after its refund would never be given back.
    pub(super) async fn reserve_quota(&self) -> Result<Taken> {
        let in_doubt = match self.notes.lock().upfront.units.take() {
            Some(Ok(states)) => return Ok(Taken::Charges(Some((states, Instant::now())))),
            failed => failed.is_some(),
        };
        let Some(Need { request, rows }) = self.quota_need().await? else { return Ok(Taken::Nothing) };
        let consumes = !request.consume.is_empty();
        let taken = match rows {
            Rows::Held => Box::pin(self.reserve_alone(request, false)).await.map(|()| Taken::Holds)?,
            _ if in_doubt => Box::pin(self.reserve_alone(request, true)).await.map(|()| Taken::Charges(None))?,
            _ => Box::pin(self.charge(request)).await?,
        };
        Ok(if consumes { taken } else { Taken::Nothing })
    }

    pub(super) async fn settle_quota(&self, taken: Taken, refund: bool, release: Release) {
        let (lifecycle, quotas) = (&self.call.pipeline.base.lifecycle, &self.gate.entry.manifest().quotas);
        let is_kept = !refund && !matches!(taken, Taken::Nothing) && matches!(release, Release::Now);
        let settlement = match taken {
            Taken::Nothing => None,
            Taken::Charges(states) if !refund => {
                let states = states.filter(|(_, read)| read.elapsed() < FRESH_FOR && !quotas.iter().any(counts_rows));
                states.into_iter().for_each(|(states, _)| self.gate.learn_quotas(states));
                None
            }
            _ => self.context().await.ok().map(|context| Box::pin(self.settlement(context, refund))),
        };
        match (release, settlement) {
            (Release::Now, Some(settlement)) => {
                settlement.await.into_iter().for_each(|states| self.gate.learn_quotas(states))
            }
            (Release::After(mut events), settlement) => drop(lifecycle.spawn_work(async move {
                let last = timeout_at(Instant::now() + WIND_DOWN, events.try_next()).await;
                if let (Ok(Ok(Some(InvokeResponse { event: Some(Event::Ended(_)) }))), Some(settlement)) =
                    (last, settlement)
                {
                    settlement.await;
                }
            })),
            _ => {}
        }
        if is_kept {
            self.announce_thresholds().await;
        }
    }

    /// From the states that the response has anyway.
    async fn announce_thresholds(&self) {
        let (Self { call, gate, .. }, quotas) = (self, &self.gate.entry.manifest().quotas);
        for (quota, state) in quotas.iter().zip(gate.quotas().await.into_iter().flatten()) {
            let Some(limit) = state.limit.filter(|_| state.used > 0) else { continue };
            let (scope, whose) =
                if quota.scope == QuotaScope::Tenant { ("tenant", "") } else { ("subject", &*call.session.subject) };
            let resets_at = state.resets_at.and_then(|time| datetime(time).ok());
            let level = Level {
                capability_id: gate.entry.id(),
                name: &state.name,
                scope,
                whose,
                used: state.used,
                limit,
                has_refused: false,
                resets_at,
            };
            call.pipeline.events.announce_threshold(&call.session.tenant, level).await;
        }
    }

    async fn charge(&self, request: ReserveRequest) -> Result<Taken> {
        let Call { pipeline, session, .. } = self.call;
        match pipeline.charges.submit(self.gate.entry.declared.clone(), &session.tenant, request.clone()).await {
            Ok(Charged { charged: true, quotas, .. }) => Ok(Taken::Charges(Some((quotas, Instant::now())))),
            Ok(Charged { refusal, .. }) if !refusal.is_empty() => Err(fail(Reason::QuotaExhausted, refusal)),
            other => Box::pin(self.reserve_alone(request, other.is_err())).await.map(|()| Taken::Charges(None)),
        }
    }

    /// `in_doubt` says that a batch may have charged the call, or may yet. It is charged only once either way.
    async fn reserve_alone(&self, request: ReserveRequest, in_doubt: bool) -> Result<()> {
        let (entry, patience, context) = (self.gate.entry, self.patience(), self.context().await?);
        let (capability, wait) = (entry.declared.wire(), wire_duration(self.call.terms.at_most(patience)));
        let request = ReserveRequest { capability, context: Some(context.clone()), wait, ..request };
        let mut quota = self.call.pipeline.base.peers.quota_line(&context.tenant, entry.id());
        let Err(cause) = quota.reserve(patient(request, patience + WIND_DOWN)).await else { return Ok(()) };
        let is_refusal = matches!(reason_of(&cause), Some(Reason::QuotaExhausted | Reason::Overloaded));
        // The units may have been taken all the same.
        if in_doubt || !is_refusal {
            self.settlement(context, true).await;
        }
        Err(if is_refusal { cause } else { self.gate.unreadable("quota", &cause) })
    }

    fn settlement(&self, context: CallContext, refund: bool) -> impl Future<Output = Option<Vec<QuotaState>>> + use<> {
        let (Base { peers, pool, .. }, declared) = (&self.call.pipeline.base, self.gate.entry.declared.clone());
        let (quota, pool) = (peers.quota_line(&context.tenant, &declared.key.id), pool.clone());
        let (tenant, call_id) = (self.call.session.tenant.clone(), self.call.id);
        async move {
            let request = SettleRequest { capability: declared.wire(), context: Some(context), refund };
            let states = settle(quota, request).await;
            // A call can be charged upfront while the quota service or the store is down.
            if states.is_none() && refund {
                upfront::refund_units(&pool, &declared, &tenant, call_id).await;
            }
            states
        }
    }
}

fn counts_rows(quota: &Quota) -> bool {
    matches!(quota.meter, Meter::Rows { .. })
}

/// Gives the quotas' states.
async fn settle(mut quota: HoldServiceClient<Link>, request: SettleRequest) -> Option<Vec<QuotaState>> {
    // Settling twice does no harm, and a replica that dies under it would leave the subject's unit held.
    let settled = match quota.settle(request.clone()).await {
        Err(cause) if reason_of(&cause) == Some(Reason::Internal) => quota.settle(request).await,
        settled => settled,
    };
    let settled = settled
        .inspect_err(|cause| tracing::warn!(cause = cause.message(), "the quota service has not settled a call"));
    settled.ok().map(|response| response.into_inner().quotas)
}
