//! Tells a database that cannot take a write from one that is only busy.
//!
//! The probe has a connection of its own, so it never waits behind the pools' users.

use std::time::Duration;

use sqlx::{ConnectOptions, PgConnection, Row, postgres::PgConnectOptions};
use tokio::time::{Instant, sleep, timeout};

use super::sqlstate;
use crate::Lifecycle;

const PERIOD: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);
const ANSWER_WAIT: Duration = Duration::from_secs(3);
/// One failure is never an outage, and neither are several within this time: connections break, and come back.
const PATIENCE: Duration = Duration::from_secs(2);
/// A write that takes this long counts as failed.
const WRITE_WAIT: Duration = Duration::from_secs(10);
const SPACE_PERIOD: Duration = Duration::from_secs(5);
const READ_ONLY: &str = "SHOW transaction_read_only";
/// Spills about 100 kB to a temporary file. A write to a table could fit into a page that is there, and prove nothing.
const SPACE: &str = "BEGIN; SET LOCAL work_mem = 64; SELECT count(*) FROM generate_series(1, 8000); COMMIT";
const DISK_FULL: &str = "53100";
const TOO_MANY_CONNECTIONS: &str = "53300";

enum Trouble {
    /// PostgreSQL has said so itself.
    Certain(&'static str),
    Silent(String),
}

pub async fn watch(options: PgConnectOptions, lifecycle: Lifecycle) {
    let (mut connection, mut outage, mut silent_since) = (None, None, None::<Instant>);
    let mut space_due = Instant::now();
    loop {
        let probed = timeout(ANSWER_WAIT, probe(&options, &mut connection, &mut space_due)).await;
        let trouble = probed.unwrap_or_else(|_| Some(Trouble::Silent(format!("no answer within {ANSWER_WAIT:?}"))));
        let cause = match trouble {
            None => {
                silent_since = None;
                if outage.take().is_some() {
                    tracing::info!("the database takes writes again");
                }
                sleep(PERIOD).await;
                continue;
            }
            Some(Trouble::Certain(cause)) => Some(cause.to_owned()),
            Some(Trouble::Silent(cause)) => {
                (silent_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE).then_some(cause)
            }
        };
        if let (Some(cause), None) = (cause, &outage) {
            tracing::error!(cause, "the database takes no writes");
            outage = Some(lifecycle.database_outage());
        }
        // A new connection may lead to a new primary.
        connection = None;
        sleep(if outage.is_some() { PERIOD } else { RETRY }).await;
    }
}

async fn probe(
    options: &PgConnectOptions,
    kept: &mut Option<PgConnection>,
    space_due: &mut Instant,
) -> Option<Trouble> {
    let probed = async {
        let connection = match kept {
            Some(connection) => connection,
            None => kept.insert(options.connect().await?),
        };
        if sqlx::raw_sql(READ_ONLY).fetch_one(&mut *connection).await?.try_get::<&str, _>(0)? == "on" {
            return Ok(Some(Trouble::Certain("it is read-only")));
        }
        if *space_due <= Instant::now() {
            match sqlx::raw_sql(SPACE).execute(&mut *connection).await {
                // Such as a `temp_file_limit`, which says nothing about the disk.
                Err(error) if sqlstate(&error).is_some_and(|code| code != DISK_FULL) => {
                    sqlx::raw_sql("ROLLBACK").execute(&mut *connection).await?
                }
                spilled => spilled?,
            };
            *space_due = Instant::now() + SPACE_PERIOD;
        }
        Ok(None)
    };
    probed.await.unwrap_or_else(|error| match sqlstate(&error).as_deref() {
        Some(DISK_FULL) => Some(Trouble::Certain("its disk is full")),
        // The pools may have all the connections that they need.
        Some(TOO_MANY_CONNECTIONS) => None,
        _ => Some(Trouble::Silent(error.to_string())),
    })
}

/// Repeats a write of `what` until it succeeds. While it keeps failing or hangs, the database counts as out, also for a
/// cause that the probe cannot see: a lock, a standby that confirms no commit, another disk.
pub async fn keep_writing<T, F: Future<Output = sqlx::Result<T>>>(
    lifecycle: &Lifecycle,
    what: &str,
    write: impl Fn() -> F,
) -> T {
    let (began, mut outage) = (Instant::now(), None);
    loop {
        let mut attempt = std::pin::pin!(write());
        let written = match timeout(WRITE_WAIT, &mut attempt).await {
            Ok(written) => written,
            Err(_) => {
                tracing::error!("{what} has not been written within {WRITE_WAIT:?}");
                outage.get_or_insert_with(|| lifecycle.database_outage());
                attempt.await
            }
        };
        match written {
            Ok(done) => return done,
            Err(error) => tracing::error!(%error, "cannot write {what}; trying again"),
        }
        if began.elapsed() > PATIENCE {
            outage.get_or_insert_with(|| lifecycle.database_outage());
        }
        sleep(2 * RETRY).await;
    }
}
