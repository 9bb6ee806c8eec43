//! The login role that runs a capability's SQL.
//!
//! Its password is stored encrypted. A role holds nothing but grants, so one whose password cannot be had is replaced.
//! Its password is never changed: a copy of the database in the same cluster may still be using it.

use capmesh_manifest::Table;
use capmesh_platform::{
    cipher::{Cipher, random_token},
    database::{Sql, db_error},
    error::invalid,
    pool::Pool,
    schema::Schema,
};
use sqlx::{AssertSqlSafe, PgConnection, types::Json};
use tonic::Status;
use uuid::Uuid;

use super::{ddl::quoted, scram};

const PURPOSE: &str = "sql role";

pub struct Login {
    pub role: String,
    pub password: String,
}

/// A schema's role, if that exists and has rights there.
#[derive(sqlx::FromRow)]
struct Stored {
    role: String,
    sealed_password: Option<Vec<u8>>,
    /// The first release stored passwords in plain text.
    plain: bool,
}

impl Stored {
    async fn read(connection: &mut PgConnection, schema: &Schema) -> Result<Option<Self>, Status> {
        let sql = "SELECT role, sealed_password, password IS NOT NULL AS plain FROM table_sets
                   WHERE schema = $1 AND has_schema_privilege(to_regrole(role)::oid, to_regnamespace(schema)::oid, 'USAGE')";
        sqlx::query_as(sql).optional(connection, (schema.to_string(),)).await
    }

    fn open(&self, cipher: &Cipher) -> Option<Login> {
        let sealed = self.sealed_password.as_ref().filter(|_| !self.plain)?;
        let password = String::from_utf8(cipher.open(&[PURPOSE, &self.role], sealed).ok()?).ok()?;
        Some(Login { role: self.role.clone(), password })
    }
}

/// A dump holds no roles, and may be restored without grants or under another key. The role is then replaced.
pub async fn login(pool: &Pool, cipher: &Cipher, schema: &Schema) -> Result<Login, Status> {
    let mut connection = pool.acquire().await.map_err(db_error)?;
    if let Some(login) = Stored::read(&mut connection, schema).await?.and_then(|stored| stored.open(cipher)) {
        return Ok(login);
    }
    drop(connection);
    let mut tx = pool.begin().await.map_err(db_error)?;
    let login = grant(&mut tx, cipher, schema).await?;
    tx.commit().await.map_err(db_error).map(|()| login)
}

/// Replaces every role whose password is stored in plain text, also those of capabilities that are not in use.
pub async fn replace_plain(pool: &Pool, cipher: &Cipher) -> Result<(), Status> {
    let names = sqlx::query_scalar::<_, String>("SELECT schema FROM table_sets WHERE password IS NOT NULL");
    for name in names.fetch_all(pool).await.map_err(db_error)? {
        // The capabilities without tables must still start. This one tries again when it is used.
        if let Err(status) = login(pool, cipher, &Schema::checked(&name)?).await {
            tracing::error!(schema = name, cause = status.message(), "a role keeps its plain password");
        }
    }
    Ok(())
}

/// Gives the role its rights on every declared table, making it first if need be.
pub async fn grant(tx: &mut PgConnection, cipher: &Cipher, schema: &Schema) -> Result<Login, Status> {
    let lock = sqlx::query_scalar("SELECT declared FROM table_sets WHERE schema = $1 FOR UPDATE");
    let declared = lock.optional(&mut *tx, (schema.to_string(),)).await?;
    let Json(tables): Json<Vec<Table>> = declared.ok_or_else(|| invalid("the manifest declares no `tables`"))?;
    let stored = Stored::read(tx, schema).await?;
    let login = match stored.as_ref().and_then(|stored| stored.open(cipher)) {
        Some(login) => login,
        None => {
            if let Some(old) = &stored {
                retire(tx, schema, old).await?;
            }
            create(tx, cipher, schema).await?
        }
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
pub async fn remove(pool: &Pool, role: &str) {
    if let Err(error) = sqlx::raw_sql(AssertSqlSafe(format!("DROP ROLE IF EXISTS {role}"))).execute(pool).await {
        tracing::warn!(role, %error, "cannot drop the role of a purged capability");
    }
}

/// A role that a copy of the database still uses stays, but not with a password that any dump shows.
/// One that another user made, or that this user may no longer manage, at least loses its rights here.
async fn retire(tx: &mut PgConnection, schema: &Schema, Stored { role, plain, .. }: &Stored) -> Result<(), Status> {
    let sql = format!(
        "REVOKE ALL ON ALL TABLES IN SCHEMA {schema} FROM {role};
         REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {schema} FROM {role};
         REVOKE ALL ON SCHEMA {schema} FROM {role};
         DO $$ BEGIN
             DROP ROLE {role};
         EXCEPTION
             WHEN dependent_objects_still_exist THEN IF {plain} THEN ALTER ROLE {role} PASSWORD NULL; END IF;
             WHEN insufficient_privilege THEN RAISE WARNING 'cannot drop the role {role}';
         END $$"
    );
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(tx).await.map(drop).map_err(db_error)
}

async fn create(tx: &mut PgConnection, cipher: &Cipher, schema: &Schema) -> Result<Login, Status> {
    let (role, password) = (format!("capmesh_{}", Uuid::new_v4().simple()), random_token());
    let sql = format!("CREATE ROLE {role} LOGIN NOINHERIT PASSWORD '{}'", scram::verifier(&password));
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *tx).await.map_err(|error| {
        match error.as_database_error().and_then(|refused| refused.code()).as_deref() {
            Some("42501") => invalid("`tables` needs a database user with CREATEROLE"),
            _ => db_error(error),
        }
    })?;
    let sealed = cipher.seal(&[PURPOSE, &role], password.as_bytes());
    let record =
        sqlx::query("UPDATE table_sets SET role = $2, password = NULL, sealed_password = $3 WHERE schema = $1");
    record.run(tx, (schema.to_string(), &role, sealed)).await?;
    Ok(Login { role, password })
}
