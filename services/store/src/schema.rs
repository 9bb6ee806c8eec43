//! A capability's schema: its name and its layout.

use std::{fmt, sync::Arc};

use capmesh_platform::{
    capability::{CapabilityKey, origin_name},
    cipher::sha256_hex,
    database::{Sql, db_error},
    error::internal,
    pool::Pool,
};
use serde_json::json;
use sqlx::{AssertSqlSafe, PgConnection};
use tonic::Status;

/// Each runs once in each schema, in this order. A later one may only add, since older replicas keep using the schema.
const LAYOUTS: [&str; 2] = [
    include_str!("../../../migrations/store/layout/0001_tables.sql"),
    include_str!("../../../migrations/store/layout/0002_batches.sql"),
];

const PREFIX: &str = "mcp_";
const MAX_NAME_BYTES: usize = 63;
const DIGEST_DIGITS: usize = 32;

/// A name that is safe to put into SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Schema(Arc<str>);

impl Schema {
    /// `mcp_<id>_<digest>`. The id is there for people, and the digest keeps capabilities apart.
    pub fn of(key: &CapabilityKey) -> Result<Self, Status> {
        Self::named(key, json!([origin_name(key.origin), key.tenant, key.id]))
    }

    /// Declared tables have a second schema, so that the capability's role has no way into the first.
    pub fn of_tables(key: &CapabilityKey) -> Result<Self, Status> {
        Self::named(key, json!([origin_name(key.origin), key.tenant, key.id, "tables"]))
    }

    fn named(key: &CapabilityKey, identity: serde_json::Value) -> Result<Self, Status> {
        let readable: String = key
            .id
            .chars()
            .map(|each| if each.is_ascii_alphanumeric() { each.to_ascii_lowercase() } else { '_' })
            .take(MAX_NAME_BYTES - PREFIX.len() - 1 - DIGEST_DIGITS)
            .collect();
        let digest = sha256_hex(identity.to_string());
        Self::checked(&format!("{PREFIX}{readable}_{}", &digest[..DIGEST_DIGITS]))
    }

    /// The only constructor. No schema of PostgreSQL or of a service has the prefix.
    pub fn checked(name: &str) -> Result<Self, Status> {
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if plain && name.starts_with(PREFIX) && name.len() <= MAX_NAME_BYTES {
            return Ok(Self(name.into()));
        }
        Err(internal(format!("{name:?} is not the name of a capability's schema")))
    }

    /// Puts this schema's name where the statement has `@.`.
    pub fn sql(&self, statement: &'static str) -> AssertSqlSafe<String> {
        AssertSqlSafe(statement.replace("@.", &format!("{}.", self.0)))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Makes the schema, or brings its layout up to date.
pub async fn ensure(pool: &Pool, key: &CapabilityKey) -> Result<Schema, Status> {
    let schema = Schema::of(key)?;
    let layout: Option<i32> =
        sqlx::query_scalar("SELECT layout FROM schemas WHERE name = $1").optional(pool, (&*schema.0,)).await?;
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
    .params((&*schema.0, origin_name(key.origin), &key.tenant, &key.id))
    .execute(&mut *tx)
    .await?;
    let done: i32 = sqlx::query_scalar(
        "UPDATE schemas SET layout = greatest(old.layout, $2)
         FROM (SELECT layout FROM schemas WHERE name = $1 FOR UPDATE) old WHERE name = $1 RETURNING old.layout",
    )
    .params((&*schema.0, LAYOUTS.len() as i32))
    .fetch_one(&mut *tx)
    .await?;
    let enter = format!("CREATE SCHEMA IF NOT EXISTS {0}; SET LOCAL search_path = {0}", schema.0);
    sqlx::raw_sql(AssertSqlSafe(enter)).execute(&mut *tx).await?;
    for layout in LAYOUTS.into_iter().skip(done as usize) {
        sqlx::raw_sql(schema.sql(layout)).execute(&mut *tx).await?;
    }
    tx.commit().await
}

pub async fn purge(pool: &Pool, schema: &Schema) -> sqlx::Result<()> {
    let mut tx = pool.begin().await?;
    sqlx::query("DELETE FROM schemas WHERE name = $1").bind(&*schema.0).execute(&mut *tx).await?;
    drop_schema(&mut tx, schema).await?;
    tx.commit().await
}

pub async fn drop_schema(connection: &mut PgConnection, schema: &Schema) -> sqlx::Result<()> {
    sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA IF EXISTS {schema} CASCADE"))).execute(connection).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use capmesh_proto::common::v1::Origin;

    use super::*;

    fn schema(origin: Origin, tenant: &str, id: &str) -> Schema {
        Schema::of(&CapabilityKey { origin, tenant: tenant.into(), id: id.into() }).unwrap()
    }

    #[test]
    fn distinct_capabilities_never_share_a_schema() {
        let long = "x".repeat(100);
        let ids = ["a.b", "a_b", "A.b", "a\"; --é", &format!("{long}1"), &format!("{long}2")];
        let homes = [(Origin::Builtin, ""), (Origin::Managed, ""), (Origin::Owner, "one"), (Origin::Owner, "two")];
        let names: BTreeSet<_> =
            homes.iter().flat_map(|(origin, tenant)| ids.map(|id| schema(*origin, tenant, id))).collect();
        assert_eq!(names.len(), ids.len() * homes.len());
    }

    #[test]
    fn the_name_stays_the_same_across_releases() {
        assert_eq!(&*schema(Origin::Managed, "", "a.b").0, "mcp_a_b_e77bca307efb779bc6eabd2acb5c8432");
    }

    #[test]
    fn other_names_are_refused() {
        for name in ["public", "capmesh_store", "pg_catalog", "mcp_a;b", "mcp_A", &format!("mcp_{}", "a".repeat(60))] {
            assert!(Schema::checked(name).is_err(), "{name}");
        }
    }
}
