//! Taking a call's units before it runs, and settling them afterwards.

use std::time::Duration;

use capmesh_manifest::Meter;
use capmesh_platform::{
    capability::Declared,
    client,
    error::{Reason, fail, internal, invalid},
    time::wire_duration,
};
use capmesh_proto::{
    common::v1::{CallContext, QuotaLimit},
    store::v1::{
        Demand, SettleUnitsRequest, TakeUnitsRequest, meter_service_client::MeterServiceClient,
        take_units_response::Obstacle,
    },
};
use chrono::Utc;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use crate::{Quotas, allowance::Allowance, queue::LineKey};

/// How soon a waiter notices a hold that became a row, expired, or was settled on another replica.
const POLL: Duration = Duration::from_millis(200);
const MAX_WAIT: Duration = Duration::from_secs(15 * 60);

pub struct Reservation<'a> {
    pub declared: &'a Declared,
    pub call: &'a CallContext,
    pub consume: &'a [String],
    pub require: &'a [String],
    pub ttl: Duration,
    pub wait: Duration,
}

impl Reservation<'_> {
    fn consumes(&self, allowance: &Allowance) -> bool {
        self.consume.contains(&allowance.quota.name)
    }

    /// Calls count also while unlimited, so that a limit set later in the window is right. Rows need no hold for that.
    fn concerns(&self, allowance: &Allowance) -> bool {
        let (consumed, required) = (self.consumes(allowance), self.require.contains(&allowance.quota.name));
        match allowance.limit {
            Some(_) => consumed || required,
            None => consumed && allowance.subject.is_some() && matches!(allowance.quota.meter, Meter::Calls { .. }),
        }
    }
}

impl Quotas {
    /// Gives the limits that the call's writes must keep to.
    pub async fn take(&self, reservation: Reservation<'_>) -> Result<Vec<QuotaLimit>, Status> {
        let Reservation { declared, call, consume, require, .. } = reservation;
        let is_declared = |name: &String| declared.manifest.quotas.iter().any(|quota| quota.name == *name);
        if let Some(name) = consume.iter().chain(require).find(|name| !is_declared(name)) {
            return Err(invalid(format!("the manifest has no quota `{name}`")));
        }
        let allowances = self.allowances(declared, call).await?;
        let concerned: Vec<_> = allowances.iter().filter(|allowance| reservation.concerns(allowance)).collect();
        if !concerned.is_empty() {
            self.take_in_turn(&reservation, &concerned).await?;
        } else if !(consume.is_empty() && require.is_empty()) {
            // A listing hides a gated tool whose count cannot be read, also if it has no limit. The call must agree.
            self.count(declared, call, &allowances).await?;
        }
        let limit = |each: &Allowance| Some(QuotaLimit { name: each.quota.name.clone(), limit: each.limit? });
        Ok(allowances.iter().filter_map(limit).collect())
    }

    pub async fn release(&self, declared: &Declared, call: &CallContext, refund: bool) -> Result<(), Status> {
        if declared.manifest.quotas.is_empty() {
            return Ok(());
        }
        let (tenant, call_id) = (call.tenant.clone(), call.call_id.clone());
        let request = SettleUnitsRequest { capability: declared.wire(), tenant, call_id, refund };
        client!(MeterServiceClient, self.mesh.store).settle_units(request).await?;
        self.queues.wake(&(declared.key.clone(), call.tenant.clone()), &call.subject);
        Ok(())
    }

    /// The deadline cuts only the waits, never a request to the store, so OVERLOADED means that nothing was taken.
    async fn take_in_turn(&self, reservation: &Reservation<'_>, allowances: &[&Allowance<'_>]) -> Result<(), Status> {
        let deadline = Instant::now() + reservation.wait.min(MAX_WAIT);
        let account = (reservation.declared.key.clone(), reservation.call.tenant.clone());
        // A newcomer does not overtake those who already wait.
        let consumed = allowances.iter().filter(|allowance| reservation.consumes(allowance));
        let mut lines = consumed.filter_map(|allowance| line_key(allowance));
        let mut blocker = match lines.find(|key| self.queues.has_line(&account, key)) {
            Some(key) => Some(key),
            None => self.attempt(reservation, allowances).await?,
        };
        while let Some(key) = blocker.clone() {
            let gave_up = || {
                let message = format!("calls in flight hold what is left of the quota `{}`; try again", key.quota);
                fail(Reason::Overloaded, message)
            };
            let place = self.queues.join(&account, key.clone())?;
            let _front = timeout_at(deadline, place.line.front.lock()).await.map_err(|_| gave_up())?;
            loop {
                blocker = self.attempt(reservation, allowances).await?;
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
    async fn attempt(
        &self,
        reservation: &Reservation<'_>,
        allowances: &[&Allowance<'_>],
    ) -> Result<Option<LineKey>, Status> {
        let now = Utc::now();
        let demand = |each: &&Allowance| Demand {
            meter: each.meter(now),
            limit: each.limit,
            consume: reservation.consumes(each),
        };
        let request = TakeUnitsRequest {
            capability: reservation.declared.wire(),
            tenant: reservation.call.tenant.clone(),
            call_id: reservation.call.call_id.clone(),
            demands: allowances.iter().map(demand).collect(),
            ttl: wire_duration(reservation.ttl),
        };
        let taken = client!(MeterServiceClient, self.mesh.store).take_units(request).await?.into_inner();
        let Some(obstacle @ (Obstacle::Spent(index) | Obstacle::Held(index))) = taken.obstacle else { return Ok(None) };
        let blocking = allowances.get(index as usize).and_then(|allowance| Some((allowance, line_key(allowance)?)));
        let (allowance, key) = blocking.ok_or_else(|| internal("the store names a limit that was not given"))?;
        if matches!(obstacle, Obstacle::Held(_)) {
            return Ok(Some(key));
        }
        let reset = allowance.resets_at(now).map(|time| format!("; it resets at {time}")).unwrap_or_default();
        Err(fail(Reason::QuotaExhausted, format!("the quota `{}` of {} is spent{reset}", key.quota, key.limit)))
    }
}

fn line_key(allowance: &Allowance) -> Option<LineKey> {
    Some(LineKey { quota: allowance.quota.name.clone(), subject: allowance.subject?.into(), limit: allowance.limit? })
}
