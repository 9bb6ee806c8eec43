//! PostgreSQL: one pool and one schema for each service that has tables.

mod health;
mod migrate;
mod route;
mod sql;

use std::{str::FromStr, time::Duration};

use futures::{FutureExt, TryFutureExt};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, PgPool,
    migrate::{MigrateError, Migrator},
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use self::route::Route;
pub use self::{health::keep_writing, sql::Sql};
use crate::{
    Lifecycle,
    error::{Reason, fail, internal, invalid},
    pool::{Pool, over_share},
};

const STARTUP_WAIT: Duration = Duration::from_secs(60);
const ACQUIRE_WAIT: Duration = Duration::from_secs(10);
/// In session mode an idle client keeps one of the pooler's servers from every other client.
const POOLED_IDLE: Duration = Duration::from_secs(5);
/// A connection that has been idle for longer is pinged before it is used.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
const STATEMENT_TIMEOUT: &str = "30s";
/// Off, so that a share of one connection is a share of one core.
const PARALLEL: &str = "max_parallel_workers_per_gather";
/// PostgreSQL drops a replica that has vanished within half a minute, and so frees the rows that it had locked.
const DEAD_CLIENT: [(&str, &str); 4] = [
    ("tcp_keepalives_idle", "10"),
    ("tcp_keepalives_interval", "5"),
    ("tcp_keepalives_count", "4"),
    ("tcp_user_timeout", "30000"),
];

/// Where changes that outdate the registry's caches are announced, each as a kind and an id. Its triggers name it too.
pub const CHANGES: &str = "capmesh_changes";

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("write --database-url as postgres://USER@HOST/DATABASE")]
    Url(#[source] sqlx::Error),
    #[error("no answer within {STARTUP_WAIT:?} from PostgreSQL, or from a pooler that has no server free")]
    Silent,
    #[error("cannot work behind this connection pooler (PgBouncer or the like), since {0}")]
    Pooler(String),
    #[error("cannot use PostgreSQL")]
    Connect(#[from] sqlx::Error),
    #[error("cannot migrate the database")]
    Migrate(#[from] MigrateError),
}

#[derive(Clone)]
pub struct Database {
    options: PgConnectOptions,
    connections: u32,
    listen_options: Option<PgConnectOptions>,
    route: Route,
}

impl Database {
    /// Waits for the server, and from then on lets `lifecycle` know whether it takes writes.
    ///
    /// Each service that opens the database gets up to `connections` of its own. `listen_url` is a way around a
    /// transaction pooler.
    pub async fn connect(
        url: &str,
        listen_url: Option<&str>,
        connections: u32,
        lifecycle: &Lifecycle,
    ) -> Result<Self, DatabaseError> {
        let parse = |url: &str| {
            PgConnectOptions::from_str(url).map(ConnectOptions::disable_statement_logging).map_err(DatabaseError::Url)
        };
        let (options, listen_options) = (parse(url)?, listen_url.map(parse).transpose()?);
        let route = wait_for(&options).await?;
        if route != Route::Direct {
            tracing::info!(mode = ?route, "PostgreSQL is behind a connection pooler");
        }
        let probing = route.options(options.clone(), &DEAD_CLIENT).application_name("capmesh_health");
        lifecycle.spawn_until_stopped(health::watch(probing, lifecycle.clone()));
        Ok(Self { options, connections, listen_options, route })
    }

    /// Migrates `schema`, and gives a pool that finds that schema's tables by their bare names.
    pub async fn open(&self, schema: &'static str, migrator: Migrator) -> Result<Pool, DatabaseError> {
        let own = [("search_path", schema), ("statement_timeout", STATEMENT_TIMEOUT), (PARALLEL, "0")];
        let settings = [&DEAD_CLIENT[..], &own].concat();
        let options = self.route.options(self.options.clone().application_name(schema), &settings);
        let connection = timeout(STARTUP_WAIT, options.connect()).await.map_err(|_| DatabaseError::Silent)??;
        migrate::run(connection, schema, migrator).await?;
        let mut pool = PgPoolOptions::new().max_connections(self.connections).acquire_timeout(ACQUIRE_WAIT);
        pool = pool.test_before_acquire(false).before_acquire(|connection, about| {
            async move { if about.idle_for > TRUSTED_IDLE { connection.ping().await.map(|()| true) } else { Ok(true) } }.boxed()
        });
        if self.route == Route::Session {
            let set = own.map(|(name, value)| format!("SET {name} = '{value}';")).concat();
            pool = pool.idle_timeout(POOLED_IDLE).after_connect(move |connection, _| {
                connection.execute(AssertSqlSafe(set.clone())).map_ok(drop).boxed()
            });
        }
        let pool = Pool::new(pool.connect_lazy_with(options));
        let counted = pool.clone();
        let busy = move || counted.busy();
        crate::metrics::gauge(&format!("{schema}_busy_connections"), "PostgreSQL connections in use", busy);
        Ok(pool)
    }

    /// How to connect for LISTEN. `None` where no notification would arrive.
    pub async fn for_listening(&self, name: &str) -> Result<Option<PgConnectOptions>, DatabaseError> {
        let (route, options) = match &self.listen_options {
            Some(options) => (wait_for(options).await?, options),
            None => (self.route, &self.options),
        };
        match route {
            Route::Transaction if self.listen_options.is_some() => {
                Err(DatabaseError::Pooler("--database-listen-url leads to it, and it is in transaction mode".into()))
            }
            Route::Transaction => {
                tracing::warn!(
                    "a pooler in transaction mode carries no LISTEN, so caches last half a second and several \
                     gateways cannot pass on cancellations or answers: give --database-listen-url"
                );
                Ok(None)
            }
            _ => Ok(Some(route.options(options.clone().application_name(name), &DEAD_CLIENT))),
        }
    }

    /// A pool that logs in as another role, and soon closes what it does not use. Its users `SET LOCAL` what they need.
    pub fn pool_as(&self, role: &str, password: &str, connections: u32) -> PgPool {
        // Where the URL names no database, the default is the user's name.
        let database = self.options.get_database().unwrap_or(self.options.get_username());
        let mut options = self.options.clone().username(role).password(password).database(database);
        if self.route == Route::Transaction {
            // The pooler would keep a named statement on its servers, past an added column.
            options = options.statement_cache_capacity(0);
        }
        PgPoolOptions::new()
            .max_connections(connections)
            .acquire_timeout(ACQUIRE_WAIT)
            .idle_timeout(Duration::from_secs(10))
            .connect_lazy_with(self.route.options(options, &DEAD_CLIENT))
    }
}

async fn wait_for(options: &PgConnectOptions) -> Result<Route, DatabaseError> {
    let deadline = Instant::now() + STARTUP_WAIT;
    loop {
        match timeout(STARTUP_WAIT, Route::find(options)).await.map_err(|_| DatabaseError::Silent)? {
            Err(DatabaseError::Connect(error))
                if is_outage(&error) && !refuses_login(&error) && Instant::now() < deadline =>
            {
                tracing::warn!(%error, "waiting for PostgreSQL");
                sleep(Duration::from_secs(1)).await;
            }
            found => return found,
        }
    }
}

/// Whether PostgreSQL or a pooler does not let the user in. PgBouncer has one code for all of its errors.
pub fn refuses_login(error: &sqlx::Error) -> bool {
    let says = |words: &&str| error.as_database_error().is_some_and(|refusal| refusal.message().contains(words));
    match sqlstate(error).as_deref() {
        Some("28000" | "28P01" | "42501") => true,
        Some("08P01") => {
            ["authentication failed", "no such user", "no such database", "login rejected"].iter().any(says)
        }
        _ => false,
    }
}

/// Input that PostgreSQL cannot hold is the caller's error; an outage closes the gate; the rest is ours.
pub fn db_error(error: sqlx::Error) -> Status {
    if let Some(refusal) = over_share(&error) {
        return refusal.clone();
    }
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
    // Connection exceptions, insufficient resources, operator intervention, and a server that is read-only.
    matches!(error, Io(_) | PoolTimedOut | PoolClosed)
        || sqlstate(error).is_some_and(|code| ["08", "53", "57", "25006"].iter().any(|class| code.starts_with(class)))
}

fn sqlstate(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}
