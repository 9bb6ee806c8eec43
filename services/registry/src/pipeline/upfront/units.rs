//! Charges and refunds quotas of calls directly, with SQL functions that the store puts into each capability's schema.

use std::collections::BTreeMap;

use capmesh_meters::{Reservation, SETTLED_FOR, allowance::states};
use capmesh_platform::{
    capability::Declared, database::Sql, error::internal, identity::Scope, pool::Pool, schema::Schema, time::duration,
};
use capmesh_proto::{
    common::v1::QuotaState,
    store::v1::{self as store, meter::Counts},
};
use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{Postgres, QueryBuilder, types::Json};
use uuid::Uuid;

use super::Wanted;
use crate::Result;

/// What a batch of calls takes of one capability's quotas.
pub(super) struct Units<'a> {
    schema: Schema,
    now: DateTime<Utc>,
    takers: Vec<Taker<'a>>,
    /// Sorted, which is the order in which they are locked. Each with the units that are wanted of it.
    meters: Vec<(Meter<'a>, i64)>,
}

struct Taker<'a> {
    call: &'a Wanted,
    reservation: Reservation<'a>,
    seconds: f64,
    demands: Vec<Demand<'a>>,
}

/// As JSON, it is how a reservation names a tally that a refund goes to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Meter<'a> {
    #[serde(skip)]
    tenant: &'a Scope,
    quota: String,
    subject: String,
    period: String,
    /// In seconds since 1970.
    #[serde(skip)]
    ends: Option<i64>,
}

struct Demand<'a> {
    meter: Meter<'a>,
    units: i64,
    /// Only a quota that the call takes a unit of has one.
    limit: Option<i64>,
}

impl<'a> Demand<'a> {
    fn new(tenant: &'a Scope, store::Demand { meter, limit, consume }: store::Demand) -> Result<Self> {
        let Some(store::Meter { quota, subject, counts: Some(Counts::Period(period)) }) = meter else {
            return Err(internal("only a quota of calls can be charged upfront"));
        };
        let meter = Meter { tenant, quota, subject, period: period.name, ends: period.ends_at.map(|end| end.seconds) };
        Ok(Self { meter, units: consume.into(), limit })
    }
}

impl<'a> Units<'a> {
    /// Each of `calls` must want units.
    pub fn new(declared: &'a Declared, calls: &'a [Wanted]) -> Result<Self> {
        let (now, mut takers, mut meters) = (Utc::now(), Vec::new(), BTreeMap::new());
        for call in calls {
            let request = call.units.as_ref().ok_or_else(|| internal("a call is in the wrong lane"))?;
            let reservation = Reservation::with_known_limits(declared, request)?;
            let demands = reservation.for_the_store(now)?.demands.into_iter().map(|it| Demand::new(&call.tenant, it));
            let demands = demands.collect::<Result<Vec<_>>>()?;
            for demand in &demands {
                *meters.entry(demand.meter.clone()).or_default() += demand.units;
            }
            takers.push(Taker { call, reservation, seconds: duration("ttl", request.ttl)?.as_secs_f64(), demands });
        }
        Ok(Self { schema: Schema::of(&declared.key)?, now, takers, meters: meters.into_iter().collect() })
    }

    /// `passed_over` is the column that has the calls which must not be charged.
    pub fn push_function(&self, sql: &mut QueryBuilder<Postgres>, passed_over: &'static str) {
        let (takers, meters) = (|| self.takers.iter(), || self.meters.iter().map(|(meter, _)| meter));
        let demands = || takers().flat_map(|taker| taker.demands.iter().map(|demand| (taker.call.id, demand)));
        let charged = takers().map(|taker| {
            Json(Vec::from_iter(taker.demands.iter().filter(|demand| demand.units > 0).map(|demand| &demand.meter)))
        });
        sql.push(format_args!("{}.charge_calls({passed_over}, ", self.schema))
            .separated(", ")
            .push_bind(Vec::from_iter(takers().map(|taker| taker.call.id)))
            .push_bind(Vec::from_iter(takers().map(|taker| &taker.call.tenant)))
            .push_bind(Vec::from_iter(takers().map(|taker| taker.seconds)))
            .push_bind(Vec::from_iter(charged))
            .push_bind(Vec::from_iter(meters().map(|meter| meter.tenant)))
            .push_bind(Vec::from_iter(meters().map(|meter| &meter.quota)))
            .push_bind(Vec::from_iter(meters().map(|meter| &meter.subject)))
            .push_bind(Vec::from_iter(meters().map(|meter| &meter.period)))
            .push_bind(Vec::from_iter(meters().map(|meter| meter.ends.map(|end| end as f64))))
            .push_bind(Vec::from_iter(self.meters.iter().map(|(_, wanted)| wanted)))
            .push_bind(Vec::from_iter(demands().map(|(id, _)| id)))
            .push_bind(Vec::from_iter(demands().map(|(_, demand)| demand.units)))
            .push_bind(Vec::from_iter(demands().map(|(_, demand)| self.place(demand) as i32 + 1)))
            .push_bind(Vec::from_iter(demands().map(|(_, demand)| demand.limit)))
            .push_unseparated(")");
    }

    /// For each call, or `None` if it was stopped. A call sees the counts as they were right after its own charge.
    pub fn verdicts(&self, stopped: &[Uuid], mut counts: Vec<i64>) -> Vec<Option<Result<Vec<QuotaState>>>> {
        let mut verdict = |taker: &Taker| {
            let step_back = |demand: &Demand| {
                let count = &mut counts[self.place(demand)];
                std::mem::replace(count, *count - demand.units)
            };
            states(&taker.reservation.allowances, taker.demands.iter().map(step_back).collect(), self.now)
        };
        let backwards =
            self.takers.iter().rev().map(|taker| (!stopped.contains(&taker.call.id)).then(|| verdict(taker)));
        let mut verdicts = Vec::from_iter(backwards);
        verdicts.reverse();
        verdicts
    }

    fn place(&self, demand: &Demand) -> usize {
        self.meters.partition_point(|(meter, _)| *meter < demand.meter)
    }
}

/// Safe to repeat. It also keeps the call from being charged later.
pub async fn refund_units(pool: &Pool, declared: &Declared, tenant: &Scope, call_id: Uuid) {
    let refund = async {
        let settle = Schema::of(&declared.key)?.sql("SELECT @.settle_units($1, $2, $2, $3, '[]')");
        sqlx::query(settle).run(pool, (tenant, [call_id.to_string()], SETTLED_FOR)).await
    };
    if let Err(cause) = refund.await {
        tracing::warn!(call = %call_id, cause = cause.message(), "cannot give a call's quota back");
    }
}

#[cfg(test)]
mod tests {
    use capmesh_proto::{
        common::v1::{CallContext, Origin, QuotaLimit},
        quota::v1::ReserveRequest,
    };
    use serde_json::json;

    use super::*;

    #[test]
    fn each_call_sees_the_counts_after_its_own_charge() {
        let quota = |name| json!({"name": name, "config_key": name, "tools": [], "meter": {"calls": {}}, "scope": name, "zero_is_unlimited": false});
        let manifest = serde_json::from_value(json!({"id": "a", "quotas": [quota("tenant"), quota("subject")]}));
        let declared = Declared::new(Origin::Managed, "", "1".into(), manifest.unwrap()).unwrap();
        let calls = ["user:b", "user:a", "user:b", "user:b"].map(|subject| {
            let limits = vec![QuotaLimit { name: "tenant".into(), limit: 50 }];
            let context = CallContext { subject: subject.into(), limits, limits_known: true, ..Default::default() };
            let (consume, ttl) = (vec!["tenant".into(), "subject".into()], Some(Default::default()));
            let units = Some(ReserveRequest { context: Some(context), consume, ttl, ..Default::default() });
            Wanted { id: Uuid::now_v7(), tenant: Scope::shared(), claim: None, units, credits: None }
        });
        // The meters are sorted: that of `user:a`, of `user:b`, and of the tenant.
        let verdicts = Units::new(&declared, &calls).unwrap().verdicts(&[calls[2].id], vec![1, 7, 33]);
        let used = |verdict: Result<Vec<QuotaState>>| Vec::from_iter(verdict.unwrap().iter().map(|state| state.used));
        let used = Vec::from_iter(verdicts.into_iter().map(|verdict| verdict.map(used)));
        assert_eq!(used, [Some(vec![31, 6]), Some(vec![32, 1]), None, Some(vec![33, 7])]);
    }
}
