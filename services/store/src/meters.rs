//! Holds on rows that are yet to be inserted, and charges for calls. The functions of the schema's layout decide.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capmesh_meters::SETTLED_FOR;
use capmesh_platform::{
    account::Account,
    batch::{Batches, OF_ONE_TENANT, SHARED_LOCK_WAIT},
    database::Sql,
    error::{internal, invalid},
    identity::Scope,
    pool::Pool,
    schema::Schema,
    time::duration,
};
use capmesh_proto::store::v1::{
    Meter, SettleUnitsRequest, TakeUnitsRequest, TakeUnitsResponse, meter::Counts, take_units_response::Obstacle,
};
use serde::Serialize;
use sqlx::types::Json;
use tonic::Status;

use crate::partition::{Lane, Partition};

const MAX_TTL: Duration = Duration::from_secs(24 * 3600);

pub struct Meters {
    takes: Arc<Batches<Lane, Take, TakeUnitsResponse>>,
    settles: Arc<Batches<Lane, Settle, Vec<i64>>>,
}

/// What one count is of. The order of the fields is the order in which tallies are locked.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Counted {
    tenant: Scope,
    quota: String,
    subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<String>,
    /// In seconds since 1970.
    ends: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    collection: Option<String>,
}

/// A request for units that has been checked.
pub struct Take {
    tenant: Scope,
    call_id: String,
    ttl: Duration,
    /// Each with its limit, and whether the call takes one of it.
    demands: Vec<(Counted, Option<i64>, bool)>,
}

struct Settle {
    call_id: String,
    refund: bool,
    meters: Vec<Counted>,
}

impl Meters {
    pub fn new(pool: &Pool) -> Self {
        let (one, other) = (pool.clone(), pool.clone());
        let takes = Batches::new(OF_ONE_TENANT, move |(schema, tenant): Lane, calls: Vec<Take>| {
            let pool = one.clone();
            Account::of_calls(&tenant).scope(async move { take(&pool, &schema, &calls, None).await })
        });
        let settles = Batches::new(OF_ONE_TENANT, move |lane: Lane, calls| {
            Account::of_calls(&lane.1).scope(settle(other.clone(), lane, calls))
        });
        Self { takes, settles }
    }
}

impl Partition<'_> {
    pub async fn read_meters(&self, meters: Vec<Meter>) -> Result<Vec<i64>, Status> {
        let read =
            "SELECT used FROM jsonb_array_elements($1) WITH ORDINALITY m, @.read_meter(value) ORDER BY ordinality";
        sqlx::query_scalar(self.schema.sql(read)).all(&self.store.pool, (Json(self.counted(meters)?),)).await
    }

    /// Takes every unit, or names what is in the way.
    pub async fn take_units(&self, request: TakeUnitsRequest) -> Result<TakeUnitsResponse, Status> {
        let call = Take::new(&self.tenant, request)?;
        if call.consumed().next().is_some() {
            return self.store.meters.takes.submit(self.lane(), &self.tenant, call).await;
        }
        // It only reads, and so need not wait behind the writers.
        take(&self.store.pool, &self.schema, &[call], None)
            .await?
            .pop()
            .ok_or_else(|| internal("a call has no verdict"))
    }

    /// Gives what is then used of the request's meters.
    pub async fn settle_units(&self, request: SettleUnitsRequest) -> Result<Vec<i64>, Status> {
        let call = Settle { call_id: request.call_id, refund: request.refund, meters: self.counted(request.meters)? };
        self.store.meters.settles.submit(self.lane(), &self.tenant, call).await
    }

    fn counted(&self, meters: Vec<Meter>) -> Result<Vec<Counted>, Status> {
        meters.into_iter().map(|meter| Counted::new(&self.tenant, meter)).collect()
    }
}

impl Counted {
    fn new(tenant: &Scope, Meter { quota, subject, counts }: Meter) -> Result<Self, Status> {
        let (period, ends, collection) = match counts.ok_or_else(|| invalid("a meter counts nothing"))? {
            Counts::Collection(collection) => (None, None, Some(collection)),
            Counts::Period(period) => (Some(period.name), period.ends_at.map(|end| end.seconds), None),
        };
        Ok(Self { tenant: tenant.clone(), quota, subject, period, ends, collection })
    }
}

impl Take {
    pub fn new(tenant: &Scope, request: TakeUnitsRequest) -> Result<Self, Status> {
        let (call_id, ttl, mut demands) = (request.call_id, duration("ttl", request.ttl)?, Vec::new());
        for demand in request.demands {
            if demand.consume && (call_id.is_empty() || ttl > MAX_TTL) {
                return Err(invalid("a reservation needs a call id, and lasts a day at most"));
            }
            demands.push((Counted::new(tenant, demand.meter.unwrap_or_default())?, demand.limit, demand.consume));
        }
        Ok(Self { tenant: tenant.clone(), call_id, ttl, demands })
    }

    fn consumed(&self) -> impl Iterator<Item = &Counted> {
        self.demands.iter().filter(|(.., consume)| *consume).map(|(meter, ..)| meter)
    }

    fn takes_hold(&self) -> bool {
        self.consumed().any(|meter| meter.collection.is_some())
    }
}

/// For calls of any tenants.
pub async fn take_together(pool: &Pool, schema: &Schema, calls: &[Take]) -> Result<Vec<TakeUnitsResponse>, Status> {
    if calls.iter().any(Take::takes_hold) {
        return Err(invalid("a call that takes a hold cannot share a batch with other tenants"));
    }
    take(pool, schema, calls, Some(SHARED_LOCK_WAIT)).await
}

/// The arguments of `take_units`.
#[derive(Serialize)]
struct Wanted<'a> {
    #[serde(flatten)]
    meter: &'a Counted,
    wanted: i64,
}

#[derive(Serialize)]
struct Request<'a> {
    tenant: &'a Scope,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    ttl: f64,
    charged: Vec<Charge<'a>>,
    demands: Vec<Demand>,
}

#[derive(Serialize)]
struct Charge<'a> {
    quota: &'a str,
    subject: &'a str,
    period: &'a str,
}

#[derive(Serialize)]
struct Demand {
    meter: usize,
    limit: Option<i64>,
    consume: bool,
}

async fn take(
    pool: &Pool,
    schema: &Schema,
    calls: &[Take],
    lock_wait: Option<&str>,
) -> Result<Vec<TakeUnitsResponse>, Status> {
    let mut wanted = BTreeMap::<_, i64>::new();
    for (meter, _, consume) in calls.iter().flat_map(|call| &call.demands) {
        *wanted.entry(meter).or_default() += i64::from(*consume);
    }
    let meters = Vec::from_iter(wanted.into_iter().map(|(meter, wanted)| Wanted { meter, wanted }));
    let place = |meter: &Counted| meters.partition_point(|known| known.meter < meter);
    let requests = Vec::from_iter(calls.iter().map(|call| {
        Request {
            tenant: &call.tenant,
            id: call.consumed().next().map(|_| call.call_id.as_str()),
            ttl: call.ttl.as_secs_f64(),
            charged: call
                .consumed()
                .filter_map(|it| Some(Charge { quota: &it.quota, subject: &it.subject, period: it.period.as_ref()? }))
                .collect(),
            demands: call
                .demands
                .iter()
                .map(|&(ref meter, limit, consume)| Demand { meter: place(meter), limit, consume })
                .collect(),
        }
    }));
    let holder = calls.iter().find(|call| call.takes_hold()).map(|call| &call.tenant);
    let query = sqlx::query_as(schema.sql("SELECT * FROM @.take_units($1, $2, $3, $4)"));
    let verdicts = query.all(pool, (Json(&meters), Json(&requests), holder, lock_wait)).await?;
    let response = |(verdict, index, used): (String, i32, Vec<i64>)| {
        let obstacle = match verdict.as_str() {
            "spent" => Some(Obstacle::Spent(index.unsigned_abs())),
            "held" => Some(Obstacle::Held(index.unsigned_abs())),
            _ => None,
        };
        TakeUnitsResponse { obstacle, used, ended: verdict == "ended" }
    };
    Ok(verdicts.into_iter().map(response).collect())
}

async fn settle(pool: Pool, (schema, tenant): Lane, calls: Vec<Settle>) -> Result<Vec<Vec<i64>>, Status> {
    let ids = Vec::from_iter(calls.iter().map(|call| &call.call_id));
    let refunded = Vec::from_iter(calls.iter().filter(|call| call.refund).map(|call| &call.call_id));
    let mut meters = Vec::from_iter(calls.iter().flat_map(|call| &call.meters));
    meters.sort();
    meters.dedup();
    let query = sqlx::query_scalar(schema.sql("SELECT @.settle_units($1, $2, $3, $4, $5)"));
    let used: Vec<i64> = query.one(&pool, (&tenant, ids, refunded, SETTLED_FOR, Json(&meters))).await?;
    let used: BTreeMap<_, _> = meters.iter().copied().zip(used).collect();
    Ok(calls.iter().map(|call| call.meters.iter().filter_map(|meter| used.get(meter).copied()).collect()).collect())
}
