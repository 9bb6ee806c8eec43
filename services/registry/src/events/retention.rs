//! Removes old events and dead letters.

use std::time::Duration;

use crate::Registry;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(600);
/// Of events, and of dead letters: a tenant's oldest go early beyond this.
const MAX_PER_TENANT: i64 = 100_000;

/// Each removes a bounded batch. The first notes how far it got, so that a stream can tell a cursor that it has a gap.
const SWEEPS: [&str; 2] = [
    "WITH gone AS (
         DELETE FROM events WHERE id IN (
             SELECT id FROM (
                 SELECT id, time, position, row_number() OVER (PARTITION BY tenant ORDER BY position DESC) AS rank
                 FROM events WHERE position IS NOT NULL
             ) ranked WHERE time < now() - $1 * interval '1 second' OR rank > $2 ORDER BY position LIMIT 5000
         ) RETURNING tenant, position
     )
     INSERT INTO event_trims AS old SELECT tenant, max(position) FROM gone GROUP BY tenant
     ON CONFLICT (tenant) DO UPDATE SET position = greatest(old.position, excluded.position)",
    "DELETE FROM deliveries WHERE dead_at IS NOT NULL AND id IN (
         SELECT id FROM (
             SELECT id, dead_at, row_number() OVER (PARTITION BY tenant ORDER BY serial DESC) AS rank
             FROM deliveries WHERE dead_at IS NOT NULL
         ) ranked WHERE dead_at < now() - $1 * interval '1 second' OR rank > $2 LIMIT 5000
     )",
];

pub async fn run(registry: Registry) {
    let retention = registry.settings.events.event_retention;
    loop {
        tokio::time::sleep(retention.clamp(SHORTEST_PERIOD, LONGEST_PERIOD)).await;
        for sweep in SWEEPS {
            loop {
                match sqlx::query(sweep)
                    .bind(retention.as_secs_f64())
                    .bind(MAX_PER_TENANT)
                    .execute(&registry.pool)
                    .await
                {
                    Ok(done) if done.rows_affected() > 0 => continue,
                    Ok(_) => {}
                    Err(error) => tracing::warn!(%error, "cannot remove old events"),
                }
                break;
            }
        }
    }
}
