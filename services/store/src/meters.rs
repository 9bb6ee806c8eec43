//! Holds on rows that are yet to be inserted, and charges for calls. The functions of the schema's layout decide.

use std::{collections::BTreeMap, sync::Arc};

use capmesh_meters::{
    SETTLED_FOR,
    take::{Charge, Counted, Take, Totals},
};
use capmesh_platform::{
    account::Account,
    batch::{Batches, OF_ONE_TENANT, SHARED_LOCK_WAIT, Turns},
    database::Sql,
    error::{internal, invalid},
    identity::Scope,
    pool::Pool,
    schema::Schema,
};
use capmesh_proto::store::v1::{
    Meter, SettleUnitsRequest, TakeUnitsRequest, TakeUnitsResponse, take_units_response::Obstacle,
};
use serde::Serialize;
use sqlx::types::Json;
use tonic::Status;

use crate::partition::{Lane, Partition};

pub struct Meters {
    takes: Arc<Batches<Lane, Take, TakeUnitsResponse>>,
    settles: Arc<Batches<Lane, Settle, Vec<i64>>>,
}

struct Settle {
    call_id: String,
    refund: bool,
    meters: Vec<Counted>,
}

impl Meters {
    pub fn new(pool: &Pool, turns: Turns<Lane>) -> Self {
        let (one, other) = (pool.clone(), pool.clone());
        let takes = Batches::in_turns(turns, move |(schema, tenant): Lane, calls: Vec<Take>| {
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
        if !call.only_reads() {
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

/// For calls of any tenants.
pub async fn take_together(pool: &Pool, schema: &Schema, calls: &[Take]) -> Result<Vec<TakeUnitsResponse>, Status> {
    if calls.iter().any(Take::takes_hold) {
        return Err(invalid("a call that takes a hold cannot share a batch with other tenants"));
    }
    take(pool, schema, calls, Some(SHARED_LOCK_WAIT)).await
}

/// An argument of `take_units`.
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
    let meters = Totals::of(calls);
    let requests = Vec::from_iter(calls.iter().map(|call| {
        let demands =
            call.demands.iter().map(|it| Demand { meter: meters.place(it), limit: it.limit, consume: it.consume });
        Request {
            tenant: &call.tenant,
            id: (!call.only_reads()).then_some(&call.call_id),
            ttl: call.ttl.as_secs_f64(),
            charged: call.charges(),
            demands: demands.collect(),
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
    let query = sqlx::query_scalar(schema.sql("SELECT @.settle_units($1, @.calls_to_settle($1, $2, $3), $3, $4, $5)"));
    let used: Vec<i64> = query.one(&pool, (&tenant, ids, refunded, SETTLED_FOR, Json(&meters))).await?;
    let used: BTreeMap<_, _> = meters.iter().copied().zip(used).collect();
    Ok(calls.iter().map(|call| call.meters.iter().filter_map(|meter| used.get(meter).copied()).collect()).collect())
}
