//! Removes what has expired from every capability's schemas.

use std::time::Duration;

use capmesh_platform::{database::db_error, pool::Pool, schema::Schema, sweep::Sweep};
use tonic::Status;

/// Charges and tallies outlast their time, for a late refund and for a replica whose clock is behind.
const MARGIN_SECONDS: [(&str, u64); 5] =
    [("claims", 0), ("holds", 0), ("reservations", 3600), ("charges", 3600), ("tallies", 3600)];

pub async fn run(pool: Pool, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        if let Err(status) = sweep_all(&pool).await {
            tracing::warn!(cause = status.message(), "cannot list the schemas to sweep");
        }
    }
}

async fn sweep_all(pool: &Pool) -> Result<(), Status> {
    Sweep::older("sealed_rows", "expires_at", Duration::ZERO).run(pool).await;
    let names = |sql: &'static str| sqlx::query_scalar::<_, String>(sql).fetch_all(pool);
    let checked =
        |name: String| Schema::checked(&name).inspect_err(|_| tracing::warn!(name, "cannot sweep a schema")).ok();
    for schema in names("SELECT name FROM schemas").await.map_err(db_error)?.into_iter().filter_map(checked) {
        for (table, margin) in MARGIN_SECONDS {
            let table = format!("{schema}.{table}");
            Sweep::older(&table, "expires_at", Duration::from_secs(margin)).run(pool).await;
        }
    }
    for schema in names("SELECT schema FROM table_sets").await.map_err(db_error)?.into_iter().filter_map(checked) {
        // All of them: the binding of a running transaction is either locked or not yet visible.
        let table = format!("{schema}._host_bindings");
        Sweep::older(&table, "'-infinity'", Duration::ZERO).run(pool).await;
    }
    Ok(())
}
