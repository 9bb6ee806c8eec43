//! Quota is reserved before the tool runs, and settled after it. The quota service does the counting.

use capmesh_platform::{
    Link,
    error::{Reason, reason_of},
    patient,
    time::wire_duration,
};
use capmesh_proto::{
    common::v1::{CallContext, QuotaState},
    quota::v1::{ReserveRequest, SettleRequest, hold_service_client::HoldServiceClient},
    supervisor::v1::{InvokeResponse, invoke_response::Event},
};
use futures::TryStreamExt;
use tokio::time::{Instant, timeout_at};

use super::{
    Admitted, Call,
    dispatch::{Release, WIND_DOWN},
};
use crate::{Base, Result};

impl Admitted<'_> {
    /// Gives the call's context, with the limits that bound its writes.
    ///
    /// Runs to its end even if the caller has gone: a charge made after its refund would never be given back.
    pub(super) async fn reserve_quota(&self) -> Result<CallContext> {
        let (Call { id, request, terms, pipeline, .. }, entry) = (self.call, self.gate.entry);
        let (call_id, idempotency_key, lineage) =
            (id.to_string(), request.idempotency_key.clone(), Some(terms.lineage.clone()));
        let context = CallContext { call_id, idempotency_key, lineage, ..self.gate.context() };
        let (quotas, name) = (&entry.manifest().quotas, &self.tool.server_name);
        if quotas.is_empty() {
            return Ok(context);
        }
        let read_only = self.tool.live.as_deref().is_some_and(|live| live.read_only);
        let (consume, require): (Vec<_>, Vec<_>) =
            quotas.iter().filter(|quota| quota.gates(name)).partition(|quota| quota.consumed_by(name, read_only));
        let lifetime = self.lifetime();
        let request = ReserveRequest {
            capability: entry.declared.wire(),
            context: Some(context.clone()),
            consume: consume.iter().map(|quota| quota.name.clone()).collect(),
            require: require.iter().map(|quota| quota.name.clone()).collect(),
            ttl: wire_duration(lifetime + WIND_DOWN),
            wait: wire_duration(terms.at_most(lifetime)),
        };
        let mut quota = pipeline.base.peers.quota_line(&context.tenant, entry.id());
        match Box::pin(quota.reserve(patient(request, lifetime + WIND_DOWN))).await {
            Ok(response) => Ok(CallContext { limits: response.into_inner().limits, ..context }),
            Err(status) if matches!(reason_of(&status), Some(Reason::QuotaExhausted | Reason::Overloaded)) => {
                Err(status)
            }
            // The units may have been taken all the same.
            Err(cause) => {
                self.settle_quota(context, true, Release::Now).await;
                Err(self.gate.unreadable("quota", &cause))
            }
        }
    }

    pub(super) async fn settle_quota(&self, context: CallContext, refund: bool, release: Release) {
        let (Base { peers, lifecycle, .. }, entry) = (&self.call.pipeline.base, self.gate.entry);
        let settlement = (!entry.manifest().quotas.is_empty()).then(|| {
            let quota = peers.quota_line(&context.tenant, entry.id());
            Box::pin(settle(quota, SettleRequest { capability: entry.declared.wire(), context: Some(context), refund }))
        });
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
    }
}

/// Gives the quotas' states.
async fn settle(mut quota: HoldServiceClient<Link>, request: SettleRequest) -> Option<Vec<QuotaState>> {
    // Settling twice does no harm, and a replica that dies under it would leave the subject's unit held.
    let settled = match quota.settle(request.clone()).await {
        Err(cause) if reason_of(&cause) == Some(Reason::Internal) => quota.settle(request).await,
        settled => settled,
    };
    let settled =
        settled.inspect_err(|cause| tracing::warn!(cause = cause.message(), "a call's holds are left to expire"));
    settled.ok().map(|response| response.into_inner().quotas)
}
