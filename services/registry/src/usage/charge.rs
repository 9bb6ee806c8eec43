//! Takes credits from budgets and counts them as usage, in one statement. Each charge is made at most once.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capmesh_platform::{
    cipher::sha256_hex,
    database::{Sql, db_error},
    error::{Reason, fail, internal, not_found},
    identity::Scope,
    pool::Pool,
    sweep::LONGEST_AGE,
};
use capmesh_proto::registry::v1::{ChargeCreditsRequest, ChargeCreditsResponse};
use chrono::{NaiveDate, Utc};
use serde::Deserialize;
use serde_json::json;
use sqlx::{Postgres, QueryBuilder};
use uuid::Uuid;

use super::{
    Spender, Usage,
    budgets::{Meter, check_room, states},
};
use crate::{
    Result,
    catalogue::policy::Policy,
    events::{Level, id_of},
};

const OWN_LOCK_WAIT: &str = "10s";
/// A call's charge is remembered for this much longer than the call can run.
const REMEMBERED: Duration = Duration::from_secs(300);
const REFUND_TRIES: u32 = 10;
const REFUND_PAUSE: Duration = Duration::from_secs(1);

pub struct Charge {
    id: Uuid,
    tenant: Scope,
    day: NaiveDate,
    subject: String,
    /// Empty for what a backend charges, which is no call.
    capability: String,
    tool: String,
    pub credits: i64,
    meters: Vec<Meter>,
    /// Otherwise it is made also if it does not fit.
    must_fit: bool,
    fingerprint: String,
    remembered: Duration,
}

#[derive(Deserialize, sqlx::FromRow)]
pub struct Verdict {
    /// `made`, `repeated`, `spent`, or `other` if its id is that of another charge.
    verdict: String,
    /// What is used of each meter afterwards.
    counts: Vec<i64>,
}

impl Charge {
    pub fn new(
        policy: &Policy,
        spender: &Spender,
        id: Uuid,
        [capability, tool]: [&str; 2],
        credits: i64,
        life: Duration,
    ) -> Self {
        let now = Utc::now();
        Self {
            id,
            tenant: spender.tenant.clone(),
            day: now.date_naive(),
            subject: if spender.owner { "owner" } else { spender.subject }.into(),
            capability: capability.into(),
            tool: tool.into(),
            credits,
            meters: if credits > 0 { spender.meters(policy, now) } else { Vec::new() },
            must_fit: true,
            fingerprint: String::new(),
            remembered: life.saturating_add(REMEMBERED),
        }
    }
}

impl Usage {
    /// Gives what is then used of its budgets. Runs to its end, so that an error means that nothing is charged.
    ///
    /// `upfront` is the answer of a batch that has had this charge already.
    pub async fn charge_call(&self, charge: &Arc<Charge>, upfront: Option<Result<Verdict>>) -> Result<Vec<i64>> {
        let batched = match upfront {
            Some(verdict) => verdict,
            None => self.charges.submit((), &charge.tenant, charge.clone()).await,
        };
        let verdict = match batched {
            Ok(verdict) => verdict,
            Err(_) => match self.charge_alone(charge).await {
                Ok(verdict) => verdict,
                Err(cause) => {
                    tracing::error!(tenant = %charge.tenant, cause = cause.message(), "cannot charge a call");
                    self.refund(charge).await;
                    return Err(fail(Reason::CheckFailed, "the call could not be charged"));
                }
            },
        };
        self.judge(charge, &verdict).await.map(|()| verdict.counts)
    }

    /// For a call that did not run. If the database stays away, the charge stays too.
    pub async fn refund(&self, charge: &Charge) {
        let Charge { id, tenant, day, subject, capability, tool, credits, meters, remembered, .. } = charge;
        for _ in 0..REFUND_TRIES {
            let keys = Vec::from_iter(meters.iter().map(|meter| &meter.key));
            let params = (id, tenant, day, subject, capability, tool, credits, keys, remembered.as_secs_f64());
            match sqlx::query("SELECT refund_credits($1, $2, $3, $4, $5, $6, $7, $8, $9)").run(&self.pool, params).await
            {
                Ok(_) => return,
                Err(cause) => tracing::warn!(call = %id, cause = cause.message(), "cannot give a call's credits back"),
            }
            tokio::time::sleep(REFUND_PAUSE).await;
        }
    }

    /// `used` is what [`Self::charge_call`] gave.
    pub async fn announce_thresholds(&self, charge: &Charge, used: &[i64]) {
        self.announce(charge, used, false).await;
    }

    async fn announce(&self, charge: &Charge, used: &[i64], is_refused: bool) {
        for (Meter { budget, whose, resets_at, .. }, &used) in charge.meters.iter().zip(used) {
            let (name, scope, limit, resets_at) = (&budget.name, budget.scope.name(), budget.credits, *resets_at);
            let has_refused = is_refused && used + charge.credits > limit;
            let level = Level { capability_id: "", name, scope, whose, used, limit, has_refused, resets_at };
            self.events.announce_threshold(&charge.tenant, level).await;
        }
    }

    async fn judge(&self, charge: &Charge, Verdict { verdict, counts }: &Verdict) -> Result<()> {
        match verdict.as_str() {
            "made" | "repeated" => Ok(()),
            "spent" => {
                self.announce(charge, counts, true).await;
                check_room(&states(&charge.meters, counts), charge.credits)?;
                Err(internal("a charge that fits was refused"))
            }
            _ => Err(fail(Reason::IdempotencyMismatch, "this idempotency key was used for another charge")),
        }
    }

    pub async fn charge_for_backend(
        &self,
        policy: &Policy,
        spender: &Spender<'_>,
        request: &ChargeCreditsRequest,
    ) -> Result<ChargeCreditsResponse> {
        let ChargeCreditsRequest { credits, idempotency_key, label, budget, already_spent, .. } = request;
        let (id, label) =
            (id_of(&["charge", spender.tenant, idempotency_key]), if label.is_empty() { "model" } else { label });
        let mut charge = Charge::new(policy, spender, id, ["", label], *credits, self.key_life);
        charge.meters.retain(|meter| budget.is_empty() || meter.budget.name == *budget);
        if charge.meters.is_empty() && !budget.is_empty() {
            return Err(not_found(format!("no budget `{budget}` holds for this spender")));
        }
        let fingerprint =
            sha256_hex(json!([charge.subject, spender.conversation_id, credits, label, budget]).to_string());
        let charge = Arc::new(Charge { must_fit: !already_spent, fingerprint, ..charge });
        let verdict = self.charge_alone(&charge).await?;
        self.judge(&charge, &verdict).await?;
        self.announce_thresholds(&charge, &verdict.counts).await;
        Ok(ChargeCreditsResponse {
            budgets: states(&charge.meters, &verdict.counts),
            replayed: verdict.verdict == "repeated",
        })
    }

    async fn charge_alone(&self, charge: &Arc<Charge>) -> Result<Verdict> {
        write(&self.pool, std::slice::from_ref(charge), OWN_LOCK_WAIT)
            .await?
            .pop()
            .ok_or_else(|| internal("a charge has no verdict"))
    }
}

pub(super) async fn write(pool: &Pool, charges: &[Arc<Charge>], patience: &str) -> Result<Vec<Verdict>> {
    let mut sql = QueryBuilder::new("SELECT * FROM ");
    push_charges(&mut sql, charges, patience);
    sql.build_query_as().fetch_all(pool).await.map_err(db_error)
}

/// A call of `charge_credits`, whose rows are the charges' [`Verdict`]s.
pub fn push_charges(sql: &mut QueryBuilder<Postgres>, charges: &[Arc<Charge>], patience: &str) {
    fn each<'a, T>(charges: &'a [Arc<Charge>], field: fn(&'a Charge) -> T) -> Vec<T> {
        charges.iter().map(|charge| field(charge)).collect()
    }
    let demands = || charges.iter().flat_map(|charge| charge.meters.iter().map(move |meter| (charge, meter)));
    let mut wanted = BTreeMap::new();
    for (charge, meter) in demands() {
        wanted.entry((&charge.tenant, &meter.key)).or_insert((meter.expires_at, 0)).1 += charge.credits;
    }
    let meters = Vec::from_iter(wanted.keys().copied());
    let place = |(charge, meter): (&Arc<Charge>, &Meter)| {
        meters.partition_point(|it| *it <= (&charge.tenant, &meter.key)) as i32
    };
    let last_demands = charges.iter().scan(0, |count, charge| {
        *count += charge.meters.len() as i32;
        Some(*count)
    });
    sql.push("charge_credits(")
        .separated(", ")
        .push_bind(Vec::from_iter(meters.iter().map(|(tenant, _)| *tenant)))
        .push_bind(Vec::from_iter(meters.iter().map(|(_, key)| *key)))
        .push_bind(Vec::from_iter(wanted.values().map(|(end, _)| *end)))
        .push_bind(Vec::from_iter(wanted.values().map(|(_, credits)| *credits)))
        .push_bind(each(charges, |charge| charge.id))
        .push_bind(each(charges, |charge| &charge.tenant))
        .push_bind(each(charges, |charge| charge.day))
        .push_bind(each(charges, |charge| &charge.subject))
        .push_bind(each(charges, |charge| &charge.capability))
        .push_bind(each(charges, |charge| &charge.tool))
        .push_bind(each(charges, |charge| charge.credits))
        .push_bind(each(charges, |charge| &charge.fingerprint))
        .push_bind(each(charges, |charge| charge.remembered.min(LONGEST_AGE).as_secs_f64()))
        .push_bind(Vec::from_iter(last_demands))
        .push_bind(Vec::from_iter(demands().map(place)))
        .push_bind(Vec::from_iter(
            demands().map(|(charge, meter)| if charge.must_fit { meter.budget.credits } else { i64::MAX }),
        ))
        .push_bind(patience)
        .push_unseparated(")");
}
