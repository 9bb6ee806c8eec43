//! Declared tables, and a capability's own SQL on them. That SQL is hostile, and meets three walls:
//!
//! 1. [`words`] refuses a statement that names anything with an effect beyond its rows.
//! 2. It runs as the capability's own login role, which has rights on the declared tables alone.
//! 3. Row-level security shows it one tenant's rows, by a binding that no statement can change.

mod ddl;
mod role;
mod scram;
mod values;
mod words;

use std::time::Duration;

use capmesh_platform::{
    capability::{CapabilityKey, Declared},
    cipher::Cipher,
    database::{Database, db_error, refuses_login},
    error::{Reason, conflict, denied, invalid, reason_of},
    heavy,
    identity::Scope,
    pool::Pool,
    schema::Schema,
    shares::{Bounds, Shares},
};
use capmesh_proto::store::v1::RunStatementRequest;
use futures::TryStreamExt;
use quick_cache::sync::Cache;
use sqlx::{AssertSqlSafe, Connection, Either, Executor, PgConnection, PgPool, Row, SqlSafeStr, Statement};
use tokio::sync::OnceCell;
use tonic::Status;

use self::words::Vocabulary;
use crate::{Limits, limits::over};

const MAX_SQL_BYTES: usize = 64 << 10;
/// PostgreSQL quotes whole values in its errors.
const MAX_ERROR_CHARS: usize = 500;
/// A pool that is dropped to make room lasts only until its running statements end.
const OPEN_POOLS: usize = 6;
const POOL_CONNECTIONS: u32 = 8;
/// The tables' owner would pass row-level security.
const OTHER_USER: &str =
    "a pooler puts another user in the place of the role of `tables`; take `user=` out of its databases";
const RUNNING: Bounds = Bounds::per_tenant("running statements", 2, 16);
const TURN_WAIT: Duration = Duration::from_secs(10);

pub struct Tables {
    /// The store's own, which owns the tables.
    owner: Pool,
    database: Database,
    /// For the roles' passwords.
    cipher: Cipher,
    limits: Limits,
    vocabulary: OnceCell<Vocabulary>,
    /// By role. A purged capability comes back with another.
    pools: Cache<String, PgPool>,
    running: Shares,
}

pub struct Rows {
    pub json: String,
    pub affected: u64,
}

impl Tables {
    pub async fn open(owner: Pool, database: Database, cipher: Cipher, limits: Limits) -> Result<Self, Status> {
        role::replace_plain(&owner, &cipher).await?;
        Ok(Self {
            owner,
            database,
            cipher,
            limits,
            vocabulary: OnceCell::new(),
            pools: Cache::new(OPEN_POOLS),
            running: Shares::new(RUNNING),
        })
    }

    /// INVALID_INPUT for a declaration that cannot be met.
    pub async fn ensure(&self, declared: &Declared) -> Result<(), Status> {
        let tables = &declared.manifest.tables;
        if tables.is_empty() {
            return Ok(());
        }
        let columns = tables.iter().flat_map(|table| &table.columns).map(|column| &column.name);
        let vocabulary = self.vocabulary().await?;
        if let Some(name) = tables.iter().map(|table| &table.name).chain(columns).find(|name| vocabulary.forbids(name))
        {
            return Err(invalid(format!("a table or column cannot be called `{name}`, which PostgreSQL uses")));
        }
        let schema = Schema::of_tables(&declared.key)?;
        ddl::ensure(&self.owner, &self.cipher, &schema, tables).await?;
        let (role, pool) = self.pool(&schema).await?;
        let user = sqlx::raw_sql("SELECT current_user::text")
            .fetch_one(&pool)
            .await
            .and_then(|row| row.try_get::<String, _>(0));
        match user {
            Ok(user) if user == role => Ok(()),
            Ok(_) => Err(invalid(OTHER_USER)),
            Err(error) if refuses_login(&error) => {
                tracing::error!(%error, "a capability's role cannot log in");
                Err(invalid(
                    "the role of its `tables` cannot log in; see pg_hba.conf, CONNECT and any pooler's `auth_query`",
                ))
            }
            Err(error) => Err(db_error(error)),
        }
    }

    pub async fn purge(&self, key: &CapabilityKey) -> Result<(), Status> {
        ddl::purge(&self.owner, &Schema::of_tables(key)?).await.map_err(db_error)
    }

    pub async fn run(
        &self,
        key: &CapabilityKey,
        tenant: &Scope,
        request: &RunStatementRequest,
    ) -> Result<Rows, Status> {
        let RunStatementRequest { sql, params_json: params, read_only, .. } = request;
        if sql.len() > MAX_SQL_BYTES {
            return Err(over("`sql`", MAX_SQL_BYTES as i64, "bytes"));
        }
        if params.iter().map(String::len).sum::<usize>() as i64 > self.limits.store_max_document_bytes {
            return Err(over("`params`", self.limits.store_max_document_bytes, "bytes"));
        }
        let writes = self.vocabulary().await?.check(sql)? && !read_only;
        let _turn = self.running.wait(tenant, TURN_WAIT).await?;
        let schema = Schema::of_tables(key)?;
        let (role, pool) = self.pool(&schema).await?;
        let mut connection = pool.acquire().await.map_err(db_error)?;
        // The last user's statement may be another tenant's, or older than an added column.
        connection.clear_cached_statements().await.map_err(db_error)?;
        connection.shrink_buffers();
        let result = self.transact(&mut connection, (&schema, &role), tenant, writes, request).await;
        // Closing rolls back too, and spares reading the rest of a result that is too large.
        if result.as_ref().is_err_and(|status| reason_of(status) != Some(Reason::Conflict)) {
            connection.close_on_drop();
        }
        result
    }

    async fn transact(
        &self,
        connection: &mut PgConnection,
        (schema, role): (&Schema, &str),
        tenant: &Scope,
        writes: bool,
        request: &RunStatementRequest,
    ) -> Result<Rows, Status> {
        // At this level the statement sees what was committed while it waited for the tenant's lock.
        // Naming pg_temp last keeps a temporary table from standing in for a declared one.
        // The settings are the transaction's, since a pooler may keep none for the connection.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = {schema}, pg_temp; SET LOCAL jit = off;
             SET LOCAL statement_timeout = {}",
            self.limits.store_max_statement_ms.unsigned_abs()
        );
        let mut transaction = connection.begin_with(AssertSqlSafe(begin)).await.map_err(db_error)?;
        let enter = sqlx::query_scalar("SELECT _host_enter($1, $2) WHERE current_user = $3");
        let before = enter.bind(tenant).bind(writes).bind(role).fetch_optional(&mut *transaction).await;
        let before: i64 = before.map_err(db_error)?.ok_or_else(|| invalid(OTHER_USER))?;
        // Only now, since binding the tenant is a write. No statement can undo it.
        if request.read_only {
            transaction.execute("SET TRANSACTION READ ONLY").await.map_err(db_error)?;
        }
        let rows = self.fetch(&mut transaction, &request.sql, &request.params_json).await?;
        // SELECT INTO can make a temporary table.
        let leave = sqlx::query_as("SELECT pg_catalog.pg_my_temp_schema() <> 0, _host_bytes()");
        let (made_table, after): (bool, i64) = leave.fetch_one(&mut *transaction).await.map_err(db_error)?;
        if made_table {
            return Err(invalid("a statement cannot make a table"));
        }
        if after > before && after > self.limits.store_max_tenant_bytes {
            return Err(over("the size of the tenant's rows", self.limits.store_max_tenant_bytes, "bytes"));
        }
        transaction.commit().await.map_err(db_error).map(|()| rows)
    }

    async fn fetch(&self, connection: &mut PgConnection, sql: &str, params: &[String]) -> Result<Rows, Status> {
        let refusal = |error| self.refusal(error);
        // Preparing refuses a second statement, and tells the parameters' types.
        let statement = connection.prepare(AssertSqlSafe(sql.to_owned()).into_sql_str()).await.map_err(refusal)?;
        values::check_names(statement.columns())?;
        let types = statement.parameters().and_then(Either::left).unwrap_or_default();
        let mut results = connection.fetch_many(statement.query_with(values::arguments(types, params)?));
        let (mut rows, mut bytes, mut affected) = (Vec::new(), 0, 0);
        while let Some(result) = results.try_next().await.map_err(refusal)? {
            let row = match result {
                Either::Left(done) => {
                    affected += done.rows_affected();
                    continue;
                }
                Either::Right(row) => values::object(&row)?,
            };
            bytes += row.len() as i64;
            heavy::begin_if_large(bytes as usize).await;
            rows.push(row);
            if rows.len() as i64 > self.limits.store_max_page_rows {
                return Err(over("the result", self.limits.store_max_page_rows, "rows"));
            }
            if bytes > self.limits.store_max_page_bytes {
                return Err(over("the result", self.limits.store_max_page_bytes, "bytes"));
            }
        }
        Ok(Rows { json: format!("[{}]", rows.join(",")), affected })
    }

    /// What PostgreSQL says of a statement is for its author, unless the server itself is in trouble.
    fn refusal(&self, error: sqlx::Error) -> Status {
        let Some(refused) = error.as_database_error() else { return db_error(error) };
        match refused.code().as_deref().unwrap_or_default() {
            "23505" => conflict("a row with this unique key exists"),
            "25006" => denied("the call has only the permission data:read, and so cannot write"),
            "57014" => over("the statement", self.limits.store_max_statement_ms, "ms"),
            code if ["08", "53", "57", "58"].iter().any(|class| code.starts_with(class)) => db_error(error),
            _ => invalid(format!("{:.MAX_ERROR_CHARS$}", refused.message())),
        }
    }

    /// With its role's name.
    async fn pool(&self, schema: &Schema) -> Result<(String, PgPool), Status> {
        let role::Login { role, password } = role::login(&self.owner, &self.cipher, schema).await?;
        let open = || Ok(self.database.pool_as(&role, &password, POOL_CONNECTIONS));
        self.pools.get_or_insert_with(&role, open).map(|pool| (role, pool))
    }

    async fn vocabulary(&self) -> Result<&Vocabulary, Status> {
        self.vocabulary.get_or_try_init(|| Vocabulary::read(&self.owner)).await.map_err(db_error)
    }
}
