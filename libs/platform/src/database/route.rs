//! What lies between a process and PostgreSQL, found out by trying. Nothing here writes to the database.

use sqlx::{ConnectOptions, Connection, PgConnection, Row, postgres::PgConnectOptions};

use super::{DatabaseError, PARALLEL, STATEMENT_TIMEOUT, is_outage};

/// One search path serves them all. Only `conversations` is in two, and so its statements name the schema.
const SCHEMAS: [&str; 3] = ["capmesh_registry", "capmesh_store", "capmesh_providers"];
/// Other clients of a pooler can hide its mode in one round, by taking a server at the wrong moment.
const ROUNDS: usize = 16;
const SESSION_MODE: &str = "give it `pool_mode = session`";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Settings arrive as start-up options.
    Direct,
    /// A pooler keeps each client on one server, where it can change settings and listen.
    Session,
    /// A pooler lends a server for one transaction. Settings are the role's defaults, and nobody can listen.
    Transaction,
}

impl Route {
    pub async fn find(options: &PgConnectOptions) -> Result<Self, DatabaseError> {
        if takes_options(options).await? {
            return Ok(Self::Direct);
        }
        let connect = async || match Self::Session.options(options.clone(), &[]).connect().await {
            Err(error) if refuses_options(&error) => {
                Err(unfit(format!("it says `{error}`: take `options` out of the URL and PGOPTIONS")))
            }
            connected => Ok(connected?),
        };
        let (mut one, mut other) = (connect().await?, connect().await?);
        if !share_servers(&mut one, &mut other).await? {
            return Ok(Self::Session);
        }
        check_prepared_statements(&mut one).await?;
        check_defaults(&mut one).await.map(|()| Self::Transaction)
    }

    /// PgBouncer refuses start-up options that it does not know, or drops them.
    pub fn options(self, options: PgConnectOptions, settings: &[(&str, &str)]) -> PgConnectOptions {
        match self {
            Self::Direct => options.options(settings.iter().copied()),
            Self::Session | Self::Transaction => options.extra_float_digits(None),
        }
    }
}

fn unfit(why: String) -> DatabaseError {
    DatabaseError::Pooler(why)
}

fn refuses_options(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|refusal| refusal.message().contains("startup parameter"))
}

/// As a simple query, since a pooler may have no prepared statements.
async fn text(connection: &mut PgConnection, sql: &'static str) -> sqlx::Result<String> {
    let rows = sqlx::raw_sql(sql).fetch_all(connection).await?;
    rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}

async fn takes_options(options: &PgConnectOptions) -> sqlx::Result<bool> {
    let mut connection = match options.clone().options([("statement_timeout", "54321")]).connect().await {
        Err(error) if refuses_options(&error) => return Ok(false),
        connected => connected?,
    };
    let arrived = text(&mut connection, "SHOW statement_timeout").await? == "54321ms";
    connection.close().await.map(|()| arrived)
}

/// Whether a client is moved to another server, or gets the one that the other client has just had.
async fn share_servers(one: &mut PgConnection, other: &mut PgConnection) -> Result<bool, DatabaseError> {
    const SERVER: &str = "SELECT pg_backend_pid()::text";
    let first = text(one, SERVER).await?;
    for _ in 0..ROUNDS {
        let held = match text(other, "BEGIN; SELECT pg_backend_pid()::text").await {
            Err(error) if error.to_string().contains("statement pooling") => {
                return Err(unfit(format!("it allows no transactions: {SESSION_MODE}")));
            }
            held => held?,
        };
        let shared = held == first || text(one, SERVER).await? != first;
        sqlx::raw_sql("ROLLBACK").execute(&mut *other).await?;
        if shared {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A pooler that carries statements from server to server gives them names of its own.
async fn check_prepared_statements(connection: &mut PgConnection) -> Result<(), DatabaseError> {
    const KEEPS_ITS_NAME: &str = "SELECT EXISTS (
        SELECT FROM pg_prepared_statements WHERE name LIKE 'sqlx%' AND statement LIKE '%keeps its name%')";
    let mut transaction = connection.begin().await?;
    let is_carried = match sqlx::query_scalar::<_, bool>(KEEPS_ITS_NAME).fetch_one(&mut *transaction).await {
        Err(error) if is_outage(&error) => return Err(error.into()),
        // Any other error says that an earlier client has left a statement of the same name on this server.
        kept => kept.is_ok_and(|kept| !kept),
    };
    transaction.clear_cached_statements().await?;
    transaction.rollback().await?;
    if is_carried {
        return Ok(());
    }
    Err(unfit(format!(
        "it is in transaction mode without prepared statements: {SESSION_MODE}, or use PgBouncer 1.21 or newer \
         with `max_prepared_statements = 200`"
    )))
}

/// Setting them from here would not do: they hold only on the servers that the pooler opens afterwards.
async fn check_defaults(connection: &mut PgConnection) -> Result<(), DatabaseError> {
    let path = text(connection, "SHOW search_path").await?;
    let on_path: Vec<_> = path.split(',').map(str::trim).take(SCHEMAS.len()).collect();
    if SCHEMAS.iter().all(|schema| on_path.contains(schema)) && text(connection, "SHOW statement_timeout").await? != "0"
    {
        if text(connection, "SHOW max_parallel_workers_per_gather").await? != "0" {
            tracing::warn!(
                "one tenant's query can take several of the database's cores: set {PARALLEL} = 0 for this role"
            );
        }
        return Ok(());
    }
    let alter =
        text(connection, "SELECT format('ALTER ROLE %I IN DATABASE %I', current_user, current_database())").await?;
    Err(unfit(format!(
        "it is in transaction mode, where a client keeps no settings: {SESSION_MODE}, or run \
         `{alter} SET search_path = {}; {alter} SET statement_timeout = '{STATEMENT_TIMEOUT}'; \
         {alter} SET {PARALLEL} = 0` and restart the pooler",
        SCHEMAS.join(", ")
    )))
}
