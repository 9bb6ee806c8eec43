//! Makes and extends a capability's tables. Nothing is ever altered or dropped, short of a purge.

use capmesh_manifest::{Column, ColumnType, TENANT_COLUMN, Table, is_sql_name};
use capmesh_platform::{
    cipher::{Cipher, sha256_hex},
    database::{Sql, db_error},
    error::{internal, invalid},
    pool::Pool,
    schema::Schema,
};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgConnection, types::Json};
use tonic::Status;

use super::role;
use crate::schema;

const LAYOUT: &str = include_str!("../../../../migrations/store/layout/table_set.sql");
/// Over all versions of a capability, since none removes anything.
const MAX_OBJECTS: usize = 4096;

/// The tables' layout is under the lock of their row in `table_sets`.
pub async fn ensure(pool: &Pool, cipher: &Cipher, schema: &Schema, wanted: &[Table]) -> Result<(), Status> {
    let mut tx = pool.begin().await.map_err(db_error)?;
    let lock =
        "INSERT INTO table_sets (schema) VALUES ($1) ON CONFLICT (schema) DO UPDATE SET schema = $1 RETURNING declared";
    let declared = sqlx::query_scalar(lock).bind(schema.to_string()).fetch_one(&mut *tx).await;
    let Json(mut tables): Json<Vec<Table>> = declared.map_err(db_error)?;

    let enter = format!("SET LOCAL search_path = {schema}, pg_temp");
    let mut sql = if tables.is_empty() {
        vec![format!("CREATE SCHEMA {schema}"), enter, LAYOUT.to_owned()]
    } else {
        // Every statement takes this table first, so an upgrade deadlocks with none.
        vec![enter, "LOCK _host_usage".to_owned()]
    };
    let unchanged = sql.len();
    for table in wanted {
        extend(&mut tx, &mut tables, table, &mut sql).await?;
    }
    if sql.len() == unchanged {
        return tx.rollback().await.map_err(db_error);
    }
    let objects = tables.iter().map(|table| 1 + table.columns.len() + table.unique.len() + table.indexes.len());
    if objects.sum::<usize>() > MAX_OBJECTS {
        return Err(invalid(format!(
            "its versions together declare more than {MAX_OBJECTS} tables, columns and indexes"
        )));
    }
    // An added column changes the size of every row.
    sql.push("UPDATE _host_usage SET bytes = 0".into());
    for table in &tables {
        let name = quoted(&table.name)?;
        sql.push(format!(
            "UPDATE _host_usage SET bytes = bytes + (
                 SELECT coalesce(sum(_host_size(_row.*)), 0) FROM {name} _row WHERE _row.{TENANT_COLUMN} = _host_usage.tenant)"
        ));
    }
    sql.push(format!("SET LOCAL search_path = {}", crate::SCHEMA));
    sqlx::raw_sql(AssertSqlSafe(sql.join(";\n"))).execute(&mut *tx).await.map_err(refusal)?;
    let record = sqlx::query("UPDATE table_sets SET declared = $2 WHERE schema = $1");
    record.run(&mut *tx, (schema.to_string(), Json(&tables))).await?;
    role::grant(&mut tx, cipher, schema).await?;
    tx.commit().await.map_err(db_error)
}

pub async fn purge(pool: &Pool, schema: &Schema) -> sqlx::Result<()> {
    let mut tx = pool.begin().await?;
    let role: Option<String> = sqlx::query_scalar("DELETE FROM table_sets WHERE schema = $1 RETURNING role")
        .bind(schema.to_string())
        .fetch_optional(&mut *tx)
        .await?;
    let Some(role) = role else { return Ok(()) };
    schema::drop_schema(&mut tx, schema).await?;
    tx.commit().await?;
    role::remove(pool, &role).await;
    Ok(())
}

/// Adds to `tables` what `wanted` has beyond them, and to `sql` what makes it so.
async fn extend(
    tx: &mut PgConnection,
    tables: &mut Vec<Table>,
    wanted: &Table,
    sql: &mut Vec<String>,
) -> Result<(), Status> {
    let (name, known) = (quoted(&wanted.name)?, tables.iter().position(|table| table.name == wanted.name));
    if known.is_none() {
        tables.push(Table { name: wanted.name.clone(), ..Table::default() });
        sql.push(create(&name));
    }
    let last = tables.len() - 1;
    let table = &mut tables[known.unwrap_or(last)];
    for column in &wanted.columns {
        let path = format!("`{}.{}`", wanted.name, column.name);
        match table.columns.iter().find(|old| old.name == column.name) {
            Some(old) if old == column => continue,
            Some(_) => return Err(invalid(format!("{path} exists with another declaration; an upgrade can only add"))),
            None if known.is_some() && column.required && column.default.is_null() => {
                return Err(invalid(format!(
                    "{path} is added to a table that exists, so it needs a default to be required"
                )));
            }
            None => sql.push(format!("ALTER TABLE {name} ADD {}", definition(tx, column).await?)),
        }
        table.columns.push(column.clone());
    }
    for (kind, have, want) in [("UNIQUE", &mut table.unique, &wanted.unique), ("", &mut table.indexes, &wanted.indexes)]
    {
        for key in want {
            if !have.contains(key) {
                let columns = key.iter().map(|column| quoted(column)).collect::<Result<Vec<_>, _>>()?.join(", ");
                let digest = sha256_hex(json!([kind, name, key]).to_string());
                sql.push(format!("CREATE {kind} INDEX _host_{} ON {name} ({TENANT_COLUMN}, {columns})", &digest[..32]));
                have.push(key.clone());
            }
        }
    }
    Ok(())
}

fn create(name: &str) -> String {
    let trigger = |event: &str, rows: &str| {
        format!(
            "CREATE TRIGGER _host_{event} AFTER {event} ON {name} REFERENCING {rows} EXECUTE FUNCTION _host_count()"
        )
    };
    [
        format!("CREATE TABLE {name} ({TENANT_COLUMN} text NOT NULL DEFAULT _host_tenant())"),
        format!("CREATE INDEX _host_{} ON {name} ({TENANT_COLUMN})", &sha256_hex(name)[..32]),
        format!("ALTER TABLE {name} ENABLE ROW LEVEL SECURITY"),
        format!("CREATE POLICY own_rows ON {name} USING ({TENANT_COLUMN} = (SELECT _host_tenant()))"),
        trigger("insert", "NEW TABLE _added"),
        trigger("update", "NEW TABLE _added OLD TABLE _removed"),
        trigger("delete", "OLD TABLE _removed"),
    ]
    .join(";\n")
}

async fn definition(tx: &mut PgConnection, column: &Column) -> Result<String, Status> {
    let kind = match column.kind {
        ColumnType::String => "text",
        ColumnType::Int => "bigint",
        ColumnType::Float => "double precision",
        ColumnType::Bool => "boolean",
        ColumnType::Timestamp => "timestamptz",
        ColumnType::Date => "date",
        ColumnType::Uuid => "uuid",
        ColumnType::Json => "jsonb",
        ColumnType::StringList => "text[]",
    };
    // DDL takes no parameters, so PostgreSQL quotes the default itself.
    let quote = match column.kind {
        _ if column.default.is_null() => "SELECT 'NULL'",
        ColumnType::Timestamp | ColumnType::Date => "SELECT 'now()'",
        ColumnType::Uuid => "SELECT 'gen_random_uuid()'",
        ColumnType::Json => "SELECT quote_literal($1)",
        ColumnType::StringList => "SELECT quote_literal(ARRAY(SELECT jsonb_array_elements_text($1)))",
        _ => "SELECT quote_literal($1 #>> '{}')",
    };
    let default = sqlx::query_scalar(quote).bind::<&Value>(&column.default).fetch_one(tx).await;
    let default: String = default.map_err(db_error)?;
    Ok(format!("{} {kind} DEFAULT {default} {}", quoted(&column.name)?, if column.required { "NOT NULL" } else { "" }))
}

/// The one way from a declared name into SQL.
pub fn quoted(name: &str) -> Result<String, Status> {
    if is_sql_name(name) { Ok(format!("\"{name}\"")) } else { Err(internal(format!("{name:?} is no name for SQL"))) }
}

fn refusal(error: sqlx::Error) -> Status {
    match error.as_database_error().and_then(|refused| refused.code()).as_deref() {
        Some("23505") => invalid("a new unique key does not hold for the rows that exist"),
        Some(code) if code.starts_with("42") || code.starts_with("54") => {
            invalid(format!("cannot make its tables: {error}"))
        }
        _ => db_error(error),
    }
}
