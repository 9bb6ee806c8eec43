//! Removes rows whose time is up. No rule may depend on it: an expired row must count for nothing while it waits.

use std::time::Duration;

use sqlx::AssertSqlSafe;

use crate::{Lifecycle, pool::Pool};

/// Keeps a cutoff within PostgreSQL's times.
pub const LONGEST_AGE: Duration = Duration::from_secs(1000 * 365 * 86_400);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(600);

/// A statement that removes a bounded batch, so that a backlog cannot pass the statement timeout.
pub struct Sweep {
    /// `$1` is the age, in seconds.
    pub sql: String,
    pub age: Duration,
}

impl Sweep {
    /// The rows whose `time` is over `age` ago.
    pub fn older(table: &str, time: &str, age: Duration) -> Self {
        Self::older_where(table, time, age, "true", 5000)
    }

    /// In `condition` the row is `aged`. Locked rows are skipped, so a sweep waits for no writer and no other replica.
    pub fn older_where(table: &str, time: &str, age: Duration, condition: &str, batch: usize) -> Self {
        let sql = format!(
            "DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT ctid FROM {table} aged
             WHERE {time} < now() - $1 * interval '1 second' AND {condition} LIMIT {batch} FOR UPDATE SKIP LOCKED))"
        );
        Self { sql, age }
    }

    /// Repeats the statement until nothing is left.
    pub async fn run(&self, pool: &Pool) {
        let age = self.age.min(LONGEST_AGE).as_secs_f64();
        loop {
            match sqlx::query(AssertSqlSafe(&*self.sql)).persistent(false).bind(age).execute(pool).await {
                Ok(done) if done.rows_affected() > 0 => {}
                Ok(_) => return,
                Err(error) => return tracing::warn!(%error, "cannot remove rows that have expired"),
            }
        }
    }
}

/// Runs the sweeps as often as the shortest life of a row asks for. It begins once the process is ready.
pub fn start(lifecycle: &Lifecycle, pool: Pool, shortest_life: Duration, sweeps: Vec<Sweep>) {
    let ages = sweeps.iter().map(|sweep| sweep.age).filter(|age| !age.is_zero());
    let (period, process) =
        (ages.fold(shortest_life, Duration::min).clamp(SHORTEST_PERIOD, LONGEST_PERIOD), lifecycle.clone());
    lifecycle.spawn_until_stopped(async move {
        process.ready().await;
        loop {
            for sweep in &sweeps {
                sweep.run(&pool).await;
            }
            tokio::time::sleep(period).await;
        }
    });
}
