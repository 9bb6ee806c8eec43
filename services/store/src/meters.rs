//! Holds on rows that are yet to be inserted, and charges for calls.

use std::time::Duration;

use capmesh_platform::{
    database::{Sql, db_error},
    error::{Reason, fail, invalid},
    time::datetime,
};
use capmesh_proto::store::v1::{Demand, Meter, meter::Counts, take_units_response::Obstacle};
use sqlx::{PgConnection, Row};
use tonic::Status;

use crate::partition::Partition;

const MAX_TTL: Duration = Duration::from_secs(24 * 3600);
/// A settled call is remembered for longer than a request to take its units can be under way.
const SETTLED_FOR: Duration = Duration::from_secs(20 * 60);

pub struct Level {
    pub used: i64,
    /// Live holds. Charges have none: they count as used from the start.
    pub held: i64,
}

pub async fn read(partition: &Partition<'_>, meters: &[Meter]) -> Result<Vec<i64>, Status> {
    let mut connection = partition.store.pool.acquire().await.map_err(db_error)?;
    let mut used = Vec::new();
    for meter in meters {
        used.push(level(partition, &mut connection, meter).await?.used);
    }
    Ok(used)
}

/// Takes every unit, or names what is in the way.
pub async fn take(
    partition: &Partition<'_>,
    call_id: &str,
    demands: &[Demand],
    ttl: Duration,
) -> Result<Option<Obstacle>, Status> {
    if !demands.iter().any(|demand| demand.consume) {
        let mut connection = partition.store.pool.acquire().await.map_err(db_error)?;
        return obstacle(partition, &mut connection, demands).await;
    }
    if call_id.is_empty() || ttl > MAX_TTL {
        return Err(invalid("a reservation needs a call id, and lasts a day at most"));
    }
    let mut turn = partition.write().await?;
    let earlier = partition
        .query("SELECT settled FROM @.reservations WHERE tenant = $1 AND call_id = $2")
        .optional(&mut *turn.tx, (call_id,))
        .await?;
    match earlier.map(|row| row.get(0)) {
        Some(true) => return Err(fail(Reason::Cancelled, "the call has ended")),
        Some(false) => return Ok(None),
        None => {}
    }
    if let Some(obstacle) = obstacle(partition, &mut turn.tx, demands).await? {
        return Ok(Some(obstacle));
    }
    for demand in demands.iter().filter(|demand| demand.consume) {
        take_one(partition, &mut turn.tx, call_id, meter_of(demand)?, ttl).await?;
    }
    partition
        .query(
            "INSERT INTO @.reservations (tenant, call_id, settled, expires_at)
             VALUES ($1, $2, false, statement_timestamp() + make_interval(secs => $3))",
        )
        .run(&mut *turn.tx, (call_id, ttl.as_secs_f64()))
        .await?;
    turn.commit().await?;
    Ok(None)
}

pub async fn settle(partition: &Partition<'_>, call_id: &str, refund: bool) -> Result<(), Status> {
    let mut turn = partition.write().await?;
    partition
        .query(
            "WITH freed AS (
                 DELETE FROM @.holds WHERE tenant = $1 AND call_id = $2
             ), charged AS (
                 DELETE FROM @.charges WHERE tenant = $1 AND call_id = $2 RETURNING quota, subject, period
             ), refunded AS (
                 UPDATE @.tallies t SET calls = calls - 1 FROM charged c
                 WHERE $3 AND (t.tenant, t.quota, t.subject, t.period) = ($1, c.quota, c.subject, c.period)
             )
             INSERT INTO @.reservations (tenant, call_id, settled, expires_at)
             VALUES ($1, $2, true, statement_timestamp() + make_interval(secs => $4))
             ON CONFLICT (tenant, call_id) DO UPDATE SET settled = true, expires_at = excluded.expires_at",
        )
        .run(&mut *turn.tx, (call_id, refund, SETTLED_FOR.as_secs_f64()))
        .await?;
    turn.commit().await
}

/// Removes the call's hold, which is about to become a row, and says whether it had a live one.
pub async fn use_hold(
    partition: &Partition<'_>,
    tx: &mut PgConnection,
    call_id: &str,
    quota: &str,
) -> Result<bool, Status> {
    let removed = partition
        .query(
            "DELETE FROM @.holds
             WHERE tenant = $1 AND call_id = $2 AND quota = $3 AND expires_at > statement_timestamp()",
        )
        .run(tx, (call_id, quota))
        .await?;
    Ok(removed > 0)
}

pub async fn rows(
    partition: &Partition<'_>,
    connection: &mut PgConnection,
    quota: &str,
    subject: &str,
    collection: &str,
) -> Result<Level, Status> {
    let row = partition
        .query(
            "SELECT coalesce((SELECT records FROM @.counts WHERE tenant = $1 AND subject = $3 AND collection = $4), 0),
                 (SELECT count(*) FROM @.holds
                  WHERE tenant = $1 AND quota = $2 AND subject = $3 AND expires_at > statement_timestamp())",
        )
        .one(connection, (quota, subject, collection))
        .await?;
    Ok(Level { used: row.get(0), held: row.get(1) })
}

async fn level(partition: &Partition<'_>, connection: &mut PgConnection, meter: &Meter) -> Result<Level, Status> {
    match counts_of(meter)? {
        Counts::Collection(collection) => rows(partition, connection, &meter.quota, &meter.subject, collection).await,
        Counts::Period(period) => {
            let row = partition
                .query("SELECT calls FROM @.tallies WHERE tenant = $1 AND quota = $2 AND subject = $3 AND period = $4")
                .optional(connection, (&meter.quota, &meter.subject, &period.name))
                .await?;
            Ok(Level { used: row.map_or(0, |row| row.get(0)), held: 0 })
        }
    }
}

/// A spent quota comes before a held one, so that no call waits only to be refused.
async fn obstacle(
    partition: &Partition<'_>,
    connection: &mut PgConnection,
    demands: &[Demand],
) -> Result<Option<Obstacle>, Status> {
    let mut held = None;
    for (index, demand) in (0..).zip(demands) {
        let Some(limit) = demand.limit else { continue };
        let level = level(partition, connection, meter_of(demand)?).await?;
        if level.used >= limit {
            return Ok(Some(Obstacle::Spent(index)));
        }
        if demand.consume && level.used + level.held >= limit {
            held.get_or_insert(Obstacle::Held(index));
        }
    }
    Ok(held)
}

async fn take_one(
    partition: &Partition<'_>,
    tx: &mut PgConnection,
    call_id: &str,
    meter: &Meter,
    ttl: Duration,
) -> Result<(), Status> {
    let query = |statement| {
        partition.query(statement).bind(call_id).bind(&meter.quota).bind(&meter.subject).bind(ttl.as_secs_f64())
    };
    let query = match counts_of(meter)? {
        Counts::Collection(_) => query(
            "INSERT INTO @.holds (tenant, call_id, quota, subject, expires_at)
             VALUES ($1, $2, $3, $4, statement_timestamp() + make_interval(secs => $5))",
        ),
        Counts::Period(period) => query(
            "WITH charged AS (
                 INSERT INTO @.charges (tenant, call_id, quota, subject, period, expires_at)
                 VALUES ($1, $2, $3, $4, $6, statement_timestamp() + make_interval(secs => $5))
             )
             INSERT INTO @.tallies AS t (tenant, quota, subject, period, calls, expires_at)
             VALUES ($1, $3, $4, $6, 1, $7)
             ON CONFLICT (tenant, quota, subject, period) DO UPDATE SET calls = t.calls + 1",
        )
        .params((&period.name, period.ends_at.map(datetime).transpose()?)),
    };
    query.execute(tx).await.map_err(db_error)?;
    Ok(())
}

fn meter_of(demand: &Demand) -> Result<&Meter, Status> {
    demand.meter.as_ref().ok_or_else(|| invalid("a demand names no meter"))
}

fn counts_of(meter: &Meter) -> Result<&Counts, Status> {
    meter.counts.as_ref().ok_or_else(|| invalid("a meter counts nothing"))
}
