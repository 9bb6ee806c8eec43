//! The one statement of a batch. It chains the SQL functions of keys, quotas and budgets, and leaves out those that no call needs.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    account::Account,
    batch::{Batches, SHARED, SHARED_LOCK_WAIT},
    capability::Declared,
    database::db_error,
    pool::Pool,
};
use sqlx::{Postgres, QueryBuilder, types::Json};
use uuid::Uuid;

use super::{Upfront, Verdicts, Wanted, units::Units};
use crate::{
    Result,
    lease::LEASE,
    usage::{self, push_charges},
};

#[derive(sqlx::FromRow)]
struct Row {
    /// The calls whose keys were there already.
    known: Vec<Uuid>,
    /// Those, and the calls that have not got their units.
    stopped: Vec<Uuid>,
    counts: Vec<i64>,
    /// For each call that wants credits.
    #[sqlx(default)]
    credits: Option<Json<Vec<usage::Verdict>>>,
}

/// Keys are kept for `key_life`.
pub fn batches(pool: Pool, key_life: Duration) -> Arc<Upfront> {
    Batches::new(SHARED, move |lane: Option<Declared>, calls: Vec<Wanted>| {
        // A tenant's own capabilities are as many as it likes, so their batches use its shares.
        let (account, pool) = (Account::of_calls(lane.as_ref().map_or("", |it| &it.key.tenant)), pool.clone());
        account.scope(async move { write(&pool, lane.as_ref(), &calls, key_life).await })
    })
}

async fn write(pool: &Pool, lane: Option<&Declared>, calls: &[Wanted], key_life: Duration) -> Result<Vec<Verdicts>> {
    let units = lane.map(|declared| Units::new(declared, calls)).transpose()?;
    let (spenders, charges): (Vec<_>, Vec<_>) =
        calls.iter().filter_map(|call| Some((call.id, call.credits.clone()?))).unzip();

    // Each function needs the result of the one before it, and that fixes the order in which they take their locks.
    let mut sql = QueryBuilder::new("WITH keys AS MATERIALIZED (SELECT ");
    push_known_keys(&mut sql, calls, key_life);
    sql.push(" AS known) SELECT known, stopped, counts");
    if !charges.is_empty() {
        // `charge_credits` cannot leave a charge out. So after one is stopped, all ask for their credits in their own step.
        sql.push(", CASE WHEN NOT stopped && ").push_bind(spenders).push(" THEN (SELECT json_agg(made) FROM ");
        push_charges(&mut sql, &charges, SHARED_LOCK_WAIT);
        sql.push(" made) END AS credits");
    }
    sql.push(" FROM keys, ");
    match &units {
        Some(units) => units.push_function(&mut sql),
        None => drop(sql.push("LATERAL (SELECT known AS stopped, '{}'::bigint[] AS counts) no_units")),
    }
    let Row { known, stopped, counts, credits } = sql.build_query_as().fetch_one(pool).await.map_err(db_error)?;

    let mut charged = units.map(|units| units.verdicts(&stopped, counts)).unwrap_or_default().into_iter();
    let mut credits = credits.unwrap_or_default().0.into_iter();
    let verdicts = calls.iter().map(|call| Verdicts {
        has_key: call.claim.is_some() && !known.contains(&call.id),
        units: charged.next().flatten(),
        credits: call.credits.clone().and_then(|charge| Some((charge, Ok(credits.next()?)))),
    });
    Ok(verdicts.collect())
}

/// An expression that claims the calls' keys, and gives the calls that have not got theirs.
fn push_known_keys(sql: &mut QueryBuilder<Postgres>, calls: &[Wanted], key_life: Duration) {
    let (ids, claims): (Vec<_>, Vec<_>) = calls.iter().filter_map(|call| Some((call.id, call.claim.as_ref()?))).unzip();
    if ids.is_empty() {
        sql.push("'{}'::uuid[]");
        return;
    }
    let mut arguments =
        sql.push("ARRAY(SELECT unnest(").push_bind(&ids).push(") EXCEPT SELECT claim_keys(").separated(", ");
    for part in 0..4 {
        arguments.push_bind(Vec::from_iter(claims.iter().map(|claim| &claim.path[part])));
    }
    arguments.push_bind(Vec::from_iter(claims.iter().map(|claim| &claim.fingerprint)));
    arguments.push_bind(&ids).push_bind(LEASE).push_bind(key_life.as_secs_f64()).push_unseparated("))");
}
