//! The config service's values: one row for each key, so that writes of different keys never undo each other.

use capmesh_platform::{
    database::{CHANGES, Sql, db_error},
    error::invalid,
    identity::Scope,
    pool::Pool,
    schema::Schema,
};
use capmesh_proto::store::v1::{ReadSettingRowsResponse, SettingAddress, SettingRow};
use futures::{Stream, TryStreamExt, stream};
use sqlx::{PgConnection, Row, postgres::PgRow};
use tonic::Status;

use crate::{limits::over, partition::Partition, records::ROW_OVERHEAD};

const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 8 << 20;

pub async fn read(
    pool: &Pool,
    schema: &Schema,
    tenants: &[Scope],
    scopes: &[String],
    after: SettingAddress,
) -> Result<ReadSettingRowsResponse, Status> {
    // Two statements, so that the plan for named scopes always uses the whole index.
    let statement = if scopes.is_empty() {
        "SELECT tenant, scope, key, value::text FROM @.settings
         WHERE tenant = ANY($1) AND cardinality($2) = 0 AND (tenant, scope, key) > ($3, $4, $5) ORDER BY 1, 2, 3 LIMIT $6"
    } else {
        "SELECT tenant, scope, key, value::text FROM @.settings
         WHERE tenant = ANY($1) AND scope = ANY($2) AND (tenant, scope, key) > ($3, $4, $5) ORDER BY 1, 2, 3 LIMIT $6"
    };
    let found = sqlx::query(schema.sql(statement))
        .all(pool, (tenants, scopes, after.tenant, after.scope, after.key, PAGE_ROWS as i64 + 1))
        .await?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for row in found.iter().take(PAGE_ROWS).map(setting) {
        bytes += row.value_json.len();
        rows.push(row);
        if bytes > PAGE_BYTES {
            break;
        }
    }
    let next = rows.last().filter(|_| rows.len() < found.len()).and_then(|row| row.address.clone());
    Ok(ReadSettingRowsResponse { rows, next })
}

fn setting(row: &PgRow) -> SettingRow {
    let address = SettingAddress { tenant: row.get(0), scope: row.get(1), key: row.get(2) };
    SettingRow { address: Some(address), value_json: row.get(3) }
}

/// Every tenant's rows whose value has this field. It reads a page at a time, so a slow reader holds no connection.
pub fn scan(pool: Pool, schema: Schema, field: String) -> impl Stream<Item = Result<SettingRow, Status>> {
    let page = move |after: SettingAddress| {
        let statement = schema.sql(
            "SELECT tenant, scope, key, value::text FROM @.settings
             WHERE value ? $1 AND (tenant, scope, key) > ($2, $3, $4) ORDER BY 1, 2, 3 LIMIT 100",
        );
        let (pool, field) = (pool.clone(), field.clone());
        async move {
            let found = sqlx::query(statement).all(&pool, (field, after.tenant, after.scope, after.key)).await?;
            let rows = Vec::from_iter(found.iter().map(setting));
            let last = rows.last().and_then(|row| row.address.clone());
            Ok::<_, Status>(last.map(|last| (stream::iter(rows.into_iter().map(Ok)), last)))
        }
    };
    stream::try_unfold(SettingAddress::default(), page).try_flatten()
}

/// Does nothing if the row no longer has the expected value.
pub async fn swap(pool: &Pool, schema: &Schema, row: SettingRow, expected_json: &str) -> Result<(), Status> {
    let at = row.address.ok_or_else(|| invalid("a setting has no address"))?;
    let update = schema
        .sql("UPDATE @.settings SET value = $4::jsonb WHERE (tenant, scope, key) = ($1, $2, $3) AND value = $5::jsonb");
    let update =
        sqlx::query(update).bind(at.tenant).bind(at.scope).bind(at.key).bind(row.value_json).bind(expected_json);
    update.execute(pool).await.map(drop).map_err(db_error)
}

pub async fn write(pool: &Pool, mut edits: Vec<(Partition<'_>, Vec<SettingRow>)>) -> Result<(), Status> {
    // Every writer locks in this order, so none can deadlock.
    edits.sort_by(|one, other| one.0.schema.cmp(&other.0.schema));
    let mut tx = pool.begin().await.map_err(db_error)?;
    for (partition, rows) in edits {
        let (mut scopes, mut keys, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows {
            let address = row.address.ok_or_else(|| invalid("a setting has no address"))?;
            scopes.push(address.scope);
            keys.push(address.key);
            values.push(row.value_json);
        }
        partition.lock(&mut tx).await?;
        let before = size(&partition, &mut tx).await?;
        partition
            .query(
                "WITH edits (scope, key, value) AS (
                     SELECT * FROM unnest($2::text[], $3::text[], $4::text[])
                 ), removed AS (
                     DELETE FROM @.settings s USING edits e
                     WHERE (s.tenant, s.scope, s.key) = ($1, e.scope, e.key) AND e.value = ''
                 )
                 INSERT INTO @.settings (tenant, scope, key, value)
                 SELECT $1, scope, key, value::jsonb FROM edits WHERE value <> ''
                 ON CONFLICT (tenant, scope, key) DO UPDATE SET value = excluded.value",
            )
            .run(&mut *tx, (scopes, keys, values))
            .await?;
        let limit = partition.store.limits.store_max_tenant_bytes;
        if size(&partition, &mut tx).await? > limit.max(before) {
            return Err(over("the size of the tenant's settings", limit, "bytes"));
        }
        // The registry keeps what it has learnt from settings.
        partition.query("SELECT pg_notify($2, 'settings ' || $1)").run(&mut *tx, (CHANGES,)).await?;
    }
    tx.commit().await.map_err(db_error)
}

async fn size(partition: &Partition<'_>, tx: &mut PgConnection) -> Result<i64, Status> {
    let size = partition
        .query("SELECT coalesce(sum(pg_column_size(value) + $2), 0)::bigint FROM @.settings WHERE tenant = $1");
    Ok(size.one(tx, (ROW_OVERHEAD,)).await?.get(0))
}
