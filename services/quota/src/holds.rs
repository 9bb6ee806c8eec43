//! Taking a call's units before it runs, and settling them afterwards.

use std::time::Duration;

use capmesh_meters::{
    Reservation,
    allowance::{self, Allowance},
    context_of,
};
use capmesh_platform::{
    capability::Declared,
    client,
    error::{Reason, fail, internal, reason_of},
    time::duration,
};
use capmesh_proto::{
    common::v1::{CallContext, QuotaLimit, QuotaState},
    quota::v1::{Charged, ReserveRequest},
    store::v1::{
        SettleUnitsRequest, TakeUnitsRequest, TakeUnitsResponse, TakeUnitsTogetherRequest,
        meter_service_client::MeterServiceClient, take_units_response::Obstacle,
    },
};
use chrono::{DateTime, Utc};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use crate::{Quotas, queue::LineKey};

/// How soon a waiter notices a hold that became a row, expired, or was settled on another replica.
const POLL: Duration = Duration::from_millis(200);
const MAX_WAIT: Duration = Duration::from_secs(15 * 60);

impl Quotas {
    /// Gives the limits that the call's writes must keep to.
    pub async fn take(&self, declared: &Declared, request: &ReserveRequest) -> Result<Vec<QuotaLimit>, Status> {
        let call = context_of(request)?;
        let reservation = Reservation { declared, request, call, allowances: self.allowances(declared, call).await? };
        if !(request.consume.is_empty() && request.require.is_empty()) && reservation.counted().next().is_some() {
            self.take_in_turn(&reservation).await?;
        }
        let limit = |each: &Allowance| Some(QuotaLimit { name: each.quota.name.clone(), limit: each.limit? });
        Ok(reservation.allowances.iter().filter_map(limit).collect())
    }

    pub async fn take_together(
        &self,
        declared: &Declared,
        requests: &[ReserveRequest],
    ) -> Result<Vec<Charged>, Status> {
        let reservations = requests.iter().map(|request| Reservation::with_known_limits(declared, request));
        let (reservations, now) = (reservations.collect::<Result<Vec<_>, _>>()?, Utc::now());
        let calls = reservations.iter().map(|each| each.for_the_store(now)).collect::<Result<_, _>>()?;
        let request = TakeUnitsTogetherRequest { capability: declared.name(), calls };
        let taken = client!(MeterServiceClient, self.mesh.store).take_units_together(request).await?.into_inner();
        taken.calls.into_iter().zip(&reservations).map(|(taken, each)| charged(each, taken, now)).collect()
    }

    /// Gives the quotas' states.
    pub async fn release(
        &self,
        declared: &Declared,
        call: &CallContext,
        refund: bool,
    ) -> Result<Vec<QuotaState>, Status> {
        if declared.manifest.quotas.is_empty() {
            return Ok(Vec::new());
        }
        // The holds are freed also if the limits cannot be read.
        let (allowances, now) = (self.allowances(declared, call).await, Utc::now());
        let meters = allowance::meters(allowances.as_deref().unwrap_or_default(), now);
        let (tenant, call_id) = (call.tenant.clone(), call.call_id.clone());
        let request = SettleUnitsRequest { capability: declared.name(), tenant, call_id, refund, meters };
        let settled = client!(MeterServiceClient, self.mesh.store).settle_units(request).await?;
        self.queues.wake(&(declared.key.clone(), call.tenant.clone()), &call.subject);
        allowance::states(&allowances?, settled.into_inner().used, now)
    }

    /// The deadline cuts only the waits, never a request to the store, so OVERLOADED means that nothing was taken.
    async fn take_in_turn(&self, reservation: &Reservation<'_>) -> Result<(), Status> {
        let deadline = Instant::now() + duration("wait", reservation.request.wait)?.min(MAX_WAIT);
        let account = (reservation.declared.key.clone(), reservation.call.tenant.clone());
        // A newcomer does not overtake those who already wait.
        let consumed = reservation.counted().filter(|allowance| reservation.takes(allowance));
        let mut lines = consumed.filter_map(line_key).collect::<Vec<_>>().into_iter();
        let mut blocker = match lines.find(|key| self.queues.has_line(&account, key)) {
            Some(key) => Some(key),
            None => self.attempt(reservation).await?,
        };
        while let Some(key) = blocker.clone() {
            let gave_up = || {
                let message = format!("calls in flight hold what is left of the quota `{}`; try again", key.quota);
                fail(Reason::Overloaded, message)
            };
            let place = self.queues.join(&account, key.clone())?;
            let _front = timeout_at(deadline, place.line.front.lock()).await.map_err(|_| gave_up())?;
            loop {
                blocker = self.attempt(reservation).await?;
                if blocker.is_some() && Instant::now() >= deadline {
                    return Err(gave_up());
                }
                if blocker.as_ref() != Some(&key) {
                    break;
                }
                let _woken_or_due = timeout_at(deadline.min(Instant::now() + POLL), place.line.freed.notified()).await;
            }
        }
        Ok(())
    }

    /// `None` once the units are taken; otherwise the line to wait in.
    async fn attempt(&self, reservation: &Reservation<'_>) -> Result<Option<LineKey>, Status> {
        let now = Utc::now();
        let request = TakeUnitsRequest { capability: reservation.declared.name(), ..reservation.for_the_store(now)? };
        let taken = client!(MeterServiceClient, self.mesh.store).take_units(request).await?.into_inner();
        Ok(judge(reservation, taken.obstacle, now)?.and_then(line_key))
    }
}

/// Gives the allowance whose rest other calls hold, if that is the obstacle. A spent one is the error.
fn judge<'a>(
    call: &'a Reservation,
    obstacle: Option<Obstacle>,
    now: DateTime<Utc>,
) -> Result<Option<&'a Allowance<'a>>, Status> {
    let Some(obstacle @ (Obstacle::Spent(index) | Obstacle::Held(index))) = obstacle else { return Ok(None) };
    let blocking = call.counted().nth(index as usize).and_then(|allowance| Some((allowance, allowance.limit?)));
    let (allowance, limit) = blocking.ok_or_else(|| internal("the store names a limit that was not given"))?;
    if matches!(obstacle, Obstacle::Held(_)) {
        return Ok(Some(allowance));
    }
    let reset = allowance.resets_at(now).map(|time| format!("; it resets at {time}")).unwrap_or_default();
    Err(fail(Reason::QuotaExhausted, format!("the quota `{}` of {limit} is spent{reset}", allowance.quota.name)))
}

/// The verdict on a call that has shared a batch.
fn charged(call: &Reservation, taken: TakeUnitsResponse, now: DateTime<Utc>) -> Result<Charged, Status> {
    let quotas = allowance::states(&call.allowances, taken.used, now)?;
    let spent = judge(call, taken.obstacle, now).err().filter(|it| reason_of(it) == Some(Reason::QuotaExhausted));
    let refusal = spent.map(|spent| spent.message().into()).unwrap_or_default();
    Ok(Charged { charged: taken.obstacle.is_none() && !taken.ended, quotas, refusal })
}

fn line_key(allowance: &Allowance) -> Option<LineKey> {
    Some(LineKey { quota: allowance.quota.name.clone(), subject: allowance.subject?.into(), limit: allowance.limit? })
}
