//! Makes, upgrades and removes a capability's schema.

use capmesh_platform::{
    capability::{CapabilityKey, origin_name},
    database::{Sql, db_error},
    pool::Pool,
    schema::Schema,
};
use sqlx::{AssertSqlSafe, PgConnection};
use tonic::Status;

/// Each runs once in each schema, in this order. A later one may only add, since older replicas keep using the schema.
const LAYOUTS: [&str; 4] = [
    include_str!("../../../migrations/store/layout/0001_tables.sql"),
    include_str!("../../../migrations/store/layout/0002_batches.sql"),
    include_str!("../../../migrations/store/layout/0003_charge_calls.sql"),
    include_str!("../../../migrations/store/layout/0004_calls_to_settle.sql"),
];

/// Makes the schema, or brings its layout up to date.
pub async fn ensure(pool: &Pool, key: &CapabilityKey) -> Result<Schema, Status> {
    let schema = Schema::of(key)?;
    let layout: Option<i32> =
        sqlx::query_scalar("SELECT layout FROM schemas WHERE name = $1").optional(pool, (schema.name(),)).await?;
    if layout < Some(LAYOUTS.len() as i32) {
        migrate(pool, key, &schema).await.map_err(db_error)?;
    }
    Ok(schema)
}

async fn migrate(pool: &Pool, key: &CapabilityKey, schema: &Schema) -> sqlx::Result<()> {
    let mut tx = pool.begin().await?;
    // Replicas meet at this row. DO NOTHING covers both unique keys, which a racing insert may hit in either order.
    sqlx::query(
        "INSERT INTO schemas (name, origin, tenant, capability_id) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
    )
    .params((schema.name(), origin_name(key.origin), &key.tenant, &key.id))
    .execute(&mut *tx)
    .await?;
    let done: i32 = sqlx::query_scalar(
        "UPDATE schemas SET layout = greatest(old.layout, $2)
         FROM (SELECT layout FROM schemas WHERE name = $1 FOR UPDATE) old WHERE name = $1 RETURNING old.layout",
    )
    .params((schema.name(), LAYOUTS.len() as i32))
    .fetch_one(&mut *tx)
    .await?;
    let enter = format!("CREATE SCHEMA IF NOT EXISTS {schema}; SET LOCAL search_path = {schema}");
    sqlx::raw_sql(AssertSqlSafe(enter)).execute(&mut *tx).await?;
    for layout in LAYOUTS.into_iter().skip(done as usize) {
        sqlx::raw_sql(schema.sql(layout)).execute(&mut *tx).await?;
    }
    tx.commit().await
}

pub async fn purge(pool: &Pool, schema: &Schema) -> sqlx::Result<()> {
    let mut tx = pool.begin().await?;
    sqlx::query("DELETE FROM schemas WHERE name = $1").bind(schema.name()).execute(&mut *tx).await?;
    drop_schema(&mut tx, schema).await?;
    tx.commit().await
}

pub async fn drop_schema(connection: &mut PgConnection, schema: &Schema) -> sqlx::Result<()> {
    sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA IF EXISTS {schema} CASCADE"))).execute(connection).await.map(drop)
}
