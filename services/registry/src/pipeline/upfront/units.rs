//! Charges and refunds quotas of calls directly, with SQL functions that the store puts into each capability's schema.

use capmesh_meters::{
    Reservation, SETTLED_FOR,
    allowance::{Allowance, states},
    take::{Demand, Take, Totals},
};
use capmesh_platform::{
    capability::Declared, database::Sql, error::internal, identity::Scope, pool::Pool, schema::Schema,
};
use capmesh_proto::common::v1::QuotaState;
use chrono::{DateTime, Utc};
use sqlx::{Postgres, QueryBuilder, types::Json};
use uuid::Uuid;

use super::Wanted;
use crate::Result;

/// What a batch of calls takes of one capability's quotas.
pub(super) struct Units<'a> {
    schema: Schema,
    now: DateTime<Utc>,
    takers: Vec<Taker<'a>>,
    totals: Totals,
}

struct Taker<'a> {
    id: Uuid,
    allowances: Vec<Allowance<'a>>,
    take: Take,
}

impl<'a> Units<'a> {
    /// Each of `calls` must want units.
    pub fn new(declared: &'a Declared, calls: &'a [Wanted]) -> Result<Self> {
        let now = Utc::now();
        let taker = |call: &'a Wanted| {
            let request = call.units.as_ref().ok_or_else(|| internal("a call is in the wrong lane"))?;
            let reservation = Reservation::with_known_limits(declared, request)?;
            let take = Take::new(&call.tenant, reservation.for_the_store(now)?)?;
            if take.demands.iter().any(|demand| demand.meter.period.is_none()) {
                return Err(internal("only a quota of calls can be charged upfront"));
            }
            Ok(Taker { id: call.id, allowances: reservation.allowances, take })
        };
        let takers = calls.iter().map(taker).collect::<Result<Vec<_>>>()?;
        let totals = Totals::of(takers.iter().map(|taker| &taker.take));
        Ok(Self { schema: Schema::of(&declared.key)?, now, takers, totals })
    }

    /// It passes over the calls in the statement's column `known`.
    pub fn push_function(&self, sql: &mut QueryBuilder<Postgres>) {
        let (takers, meters) = (|| self.takers.iter(), || self.totals.0.iter().map(|total| &total.meter));
        let demands = || takers().flat_map(|taker| taker.take.demands.iter().map(|demand| (taker.id, demand)));
        sql.push(format_args!("{}.charge_calls(known, ", self.schema))
            .separated(", ")
            .push_bind(Vec::from_iter(takers().map(|taker| taker.id)))
            .push_bind(Vec::from_iter(takers().map(|taker| &taker.take.tenant)))
            .push_bind(Vec::from_iter(takers().map(|taker| taker.take.ttl.as_secs_f64())))
            .push_bind(Vec::from_iter(takers().map(|taker| Json(taker.take.charges()))))
            .push_bind(Vec::from_iter(meters().map(|meter| &meter.tenant)))
            .push_bind(Vec::from_iter(meters().map(|meter| &meter.quota)))
            .push_bind(Vec::from_iter(meters().map(|meter| &meter.subject)))
            .push_bind(Vec::from_iter(meters().map(|meter| &meter.period)))
            .push_bind(Vec::from_iter(meters().map(|meter| meter.ends.map(|end| end as f64))))
            .push_bind(Vec::from_iter(self.totals.0.iter().map(|total| total.wanted)))
            .push_bind(Vec::from_iter(demands().map(|(id, _)| id)))
            .push_bind(Vec::from_iter(demands().map(|(_, demand)| i64::from(demand.consume))))
            .push_bind(Vec::from_iter(demands().map(|(_, demand)| self.totals.place(demand) as i32 + 1)))
            .push_bind(Vec::from_iter(demands().map(|(_, demand)| demand.limit)))
            .push_unseparated(")");
    }

    /// For each call, or `None` if it was stopped. A call sees the counts as they were right after its own charge.
    pub fn verdicts(&self, stopped: &[Uuid], mut counts: Vec<i64>) -> Vec<Option<Result<Vec<QuotaState>>>> {
        let mut verdict = |taker: &Taker| {
            let step_back = |demand: &Demand| {
                let count = &mut counts[self.totals.place(demand)];
                std::mem::replace(count, *count - i64::from(demand.consume))
            };
            states(&taker.allowances, taker.take.demands.iter().map(step_back).collect(), self.now)
        };
        let backwards = self.takers.iter().rev().map(|taker| (!stopped.contains(&taker.id)).then(|| verdict(taker)));
        let mut verdicts = Vec::from_iter(backwards);
        verdicts.reverse();
        verdicts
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
            let id = Uuid::now_v7();
            let limits = vec![QuotaLimit { name: "tenant".into(), limit: 50 }];
            let context = CallContext {
                subject: subject.into(),
                call_id: id.to_string(),
                limits,
                limits_known: true,
                ..Default::default()
            };
            let (consume, ttl) = (vec!["tenant".into(), "subject".into()], Some(Default::default()));
            let units = Some(ReserveRequest { context: Some(context), consume, ttl, ..Default::default() });
            Wanted { id, tenant: Scope::shared(), claim: None, units, credits: None }
        });
        // The meters are sorted: that of `user:a`, of `user:b`, and of the tenant.
        let verdicts = Units::new(&declared, &calls).unwrap().verdicts(&[calls[2].id], vec![1, 7, 33]);
        let used = |verdict: Result<Vec<QuotaState>>| Vec::from_iter(verdict.unwrap().iter().map(|state| state.used));
        let used = Vec::from_iter(verdicts.into_iter().map(|verdict| verdict.map(used)));
        assert_eq!(used, [Some(vec![31, 6]), Some(vec![32, 1]), None, Some(vec![33, 7])]);
    }
}
