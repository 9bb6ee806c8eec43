//! Removes what has expired. No rule depends on it: an expired row counts for nothing while it waits here.

use std::time::Duration;

use capmesh_platform::{database::db_error, pool::Pool};
use tonic::Status;

use crate::schema::Schema;

/// Locked rows are skipped, so a sweep never waits for a writer and replicas can sweep at once.
macro_rules! expired {
    ($table:literal, $margin:literal) => {
        concat!(
            "DELETE FROM @.",
            $table,
            " WHERE ctid = ANY(ARRAY(SELECT ctid FROM @.",
            $table,
            " WHERE expires_at < now() - interval '",
            $margin,
            "' FOR UPDATE SKIP LOCKED))"
        )
    };
}

/// Charges and tallies outlast their time, for a late refund and for a replica whose clock is behind.
const STATEMENTS: [&str; 5] = [
    expired!("claims", "0"),
    expired!("holds", "0"),
    expired!("reservations", "1 hour"),
    expired!("charges", "1 hour"),
    expired!("tallies", "1 hour"),
];

/// The binding of a running transaction is either locked or not yet visible.
const ENDED_BINDINGS: &str =
    "DELETE FROM @._host_bindings WHERE ctid = ANY(ARRAY(SELECT ctid FROM @._host_bindings FOR UPDATE SKIP LOCKED))";

pub async fn run(pool: Pool, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        sweep_all(&pool, "SELECT name FROM schemas", &STATEMENTS).await;
        sweep_all(&pool, "SELECT schema FROM table_sets", &[ENDED_BINDINGS]).await;
    }
}

async fn sweep_all(pool: &Pool, schemas: &'static str, statements: &[&'static str]) {
    let names: Vec<String> = match sqlx::query_scalar(schemas).fetch_all(pool).await {
        Ok(names) => names,
        Err(error) => return tracing::warn!(%error, "cannot list the schemas to sweep"),
    };
    for name in names {
        if let Err(status) = sweep(pool, &name, statements).await {
            tracing::warn!(schema = name, cause = status.message(), "cannot sweep a schema");
        }
    }
}

async fn sweep(pool: &Pool, name: &str, statements: &[&'static str]) -> Result<(), Status> {
    let schema = Schema::checked(name)?;
    for statement in statements {
        sqlx::raw_sql(schema.sql(statement)).execute(pool).await.map_err(db_error)?;
    }
    Ok(())
}
