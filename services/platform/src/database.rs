//! PostgreSQL: one pool and one schema for each service that has tables.

use std::{str::FromStr, time::Duration};

use sqlx::{
    ConnectOptions, Connection, PgPool,
    migrate::{MigrateError, Migrator},
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::error::{Reason, fail, internal, invalid};

const STARTUP_WAIT: Duration = Duration::from_secs(60);
const ACQUIRE_WAIT: Duration = Duration::from_secs(10);
const STATEMENT_TIMEOUT: &str = "30s";
/// PostgreSQL drops a replica that has vanished within half a minute, and so frees the rows that it had locked.
const DEAD_CLIENT: [(&str, &str); 4] = [
    ("tcp_keepalives_idle", "10"),
    ("tcp_keepalives_interval", "5"),
    ("tcp_keepalives_count", "4"),
    ("tcp_user_timeout", "30000"),
];

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("cannot use PostgreSQL")]
    Connect(#[from] sqlx::Error),
    #[error("cannot migrate the database")]
    Migrate(#[from] MigrateError),
}

#[derive(Clone)]
pub struct Database {
    options: PgConnectOptions,
    connections: u32,
}

impl Database {
    /// Each service that opens the database gets up to `connections` of its own.
    pub fn new(url: &str, connections: u32) -> Result<Self, DatabaseError> {
        Ok(Self { options: PgConnectOptions::from_str(url)?.disable_statement_logging(), connections })
    }

    /// Waits for the server, migrates `schema`, and gives a pool whose search path is that schema.
    pub async fn open(&self, schema: &'static str, mut migrator: Migrator) -> Result<PgPool, DatabaseError> {
        let options = self.options.clone().application_name(schema).options([("search_path", schema)]);
        let options = options.options(DEAD_CLIENT);
        let deadline = Instant::now() + STARTUP_WAIT;
        let mut connection = loop {
            match options.connect().await {
                Err(error) if is_outage(&error) && Instant::now() < deadline => {
                    tracing::warn!(%error, "waiting for PostgreSQL");
                    sleep(Duration::from_secs(1)).await;
                }
                result => break result?,
            }
        };
        // An older replica must still start after a newer one has migrated.
        migrator.create_schema(schema);
        migrator.set_ignore_missing(true);
        migrator.run_direct(None, &mut connection, false).await?;
        connection.close().await?;
        let pool = PgPoolOptions::new()
            .max_connections(self.connections)
            .acquire_timeout(ACQUIRE_WAIT)
            .connect_lazy_with(options.options([("statement_timeout", STATEMENT_TIMEOUT)]));
        let counted = pool.clone();
        let busy = move || (counted.size() as usize).saturating_sub(counted.num_idle());
        crate::metrics::gauge(&format!("{schema}_busy_connections"), "PostgreSQL connections in use", busy);
        Ok(pool)
    }

    /// A pool that logs in as another role, and soon closes what it does not use.
    pub fn pool_as(
        &self,
        role: &str,
        password: &str,
        search_path: &str,
        timeout: Duration,
        connections: u32,
    ) -> PgPool {
        // Where the URL names no database, the default is the user's name.
        let database = self.options.get_database().unwrap_or(self.options.get_username());
        let options = self.options.clone().username(role).password(password).database(database);
        let settings =
            [("search_path", search_path), ("statement_timeout", &timeout.as_millis().to_string()), ("jit", "off")];
        PgPoolOptions::new()
            .max_connections(connections)
            .acquire_timeout(ACQUIRE_WAIT)
            .idle_timeout(Duration::from_secs(10))
            .connect_lazy_with(options.options(settings))
    }
}

/// Input that PostgreSQL cannot hold is the caller's error; an outage closes the gate; the rest is ours.
pub fn db_error(error: sqlx::Error) -> Status {
    match sqlstate(&error).as_deref() {
        Some("22P05" | "22021") => invalid("text cannot hold the character \\u0000"),
        Some("22003" | "22008") => invalid("a number or time is out of the range that can be stored"),
        _ if is_outage(&error) => {
            tracing::error!(%error, "the database is unavailable");
            fail(Reason::CheckFailed, "the database is unavailable")
        }
        _ => internal(error),
    }
}

fn is_outage(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Io, PoolClosed, PoolTimedOut};
    // Connection exceptions, insufficient resources and operator intervention.
    matches!(error, Io(_) | PoolTimedOut | PoolClosed)
        || sqlstate(error).is_some_and(|code| ["08", "53", "57"].iter().any(|class| code.starts_with(class)))
}

fn sqlstate(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}
