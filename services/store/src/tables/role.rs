//! The login role that runs a capability's SQL.

use capmesh_manifest::Table;
use capmesh_platform::{cipher::random_token, database::db_error, error::invalid};
use sqlx::{AssertSqlSafe, PgConnection, PgPool, types::Json};
use tonic::Status;
use uuid::Uuid;

use super::ddl::quoted;
use crate::schema::Schema;

pub struct Login {
    pub role: String,
    pub password: String,
}

/// A dump holds no roles, and may be restored without grants. So a role that is missing or has no rights is replaced.
pub async fn login(pool: &PgPool, schema: &Schema) -> Result<Login, Status> {
    let mut connection = pool.acquire().await.map_err(db_error)?;
    if let Some(login) = usable(&mut connection, schema).await? {
        return Ok(login);
    }
    drop(connection);
    let mut tx = pool.begin().await.map_err(db_error)?;
    let login = grant(&mut tx, schema).await?;
    tx.commit().await.map_err(db_error).map(|()| login)
}

/// Gives the role its rights on every declared table, making it first if need be.
pub async fn grant(tx: &mut PgConnection, schema: &Schema) -> Result<Login, Status> {
    let lock = sqlx::query_scalar("SELECT declared FROM table_sets WHERE schema = $1 FOR UPDATE");
    let declared = lock.bind(schema.to_string()).fetch_optional(&mut *tx).await.map_err(db_error)?;
    let Json(tables): Json<Vec<Table>> = declared.ok_or_else(|| invalid("the manifest declares no `tables`"))?;
    let login = match usable(tx, schema).await? {
        Some(login) => login,
        None => create(tx, schema).await?,
    };
    let role = &login.role;
    let tables = tables.iter().map(|table| quoted(&table.name).map(|name| format!("{schema}.{name}")));
    let tables = tables.collect::<Result<Vec<_>, _>>()?.join(", ");
    let sql = format!(
        "GRANT USAGE ON SCHEMA {schema} TO {role};
         GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {schema} TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON {tables} TO {role}"
    );
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(tx).await.map_err(db_error)?;
    Ok(login)
}

/// This fails if a copy of the database in the same cluster still uses the role.
pub async fn remove(pool: &PgPool, role: &str) {
    if let Err(error) = sqlx::raw_sql(AssertSqlSafe(format!("DROP ROLE IF EXISTS {role}"))).execute(pool).await {
        tracing::warn!(role, %error, "cannot drop the role of a purged capability");
    }
}

async fn usable(connection: &mut PgConnection, schema: &Schema) -> Result<Option<Login>, Status> {
    let sql = "SELECT role, password FROM table_sets
               WHERE schema = $1 AND has_schema_privilege(to_regrole(role)::oid, to_regnamespace(schema)::oid, 'USAGE')";
    let found = sqlx::query_as(sql).bind(schema.to_string()).fetch_optional(connection).await.map_err(db_error)?;
    Ok(found.map(|(role, password)| Login { role, password }))
}

async fn create(tx: &mut PgConnection, schema: &Schema) -> Result<Login, Status> {
    let (role, password) = (format!("capmesh_{}", Uuid::new_v4().simple()), random_token());
    let sql = format!("CREATE ROLE {role} LOGIN NOINHERIT PASSWORD '{password}'");
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *tx).await.map_err(|error| {
        match error.as_database_error().and_then(|refused| refused.code()).as_deref() {
            Some("42501") => invalid("`tables` needs a database user with CREATEROLE"),
            _ => db_error(error),
        }
    })?;
    let record = sqlx::query("UPDATE table_sets SET role = $2, password = $3 WHERE schema = $1");
    record.bind(schema.to_string()).bind(&role).bind(&password).execute(tx).await.map_err(db_error)?;
    Ok(Login { role, password })
}
