//! Export and purge of one tenant's rows.
//!
//! The tables come from PostgreSQL's catalogue, so a new one with a `tenant` column is covered as soon as it exists.
//! One without that column needs a [`Rule`], and until it has one both operations fail.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use serde_json::json;
use sqlx::{AssertSqlSafe, PgConnection};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::{
    account, contention,
    database::db_error,
    error::{Reason, fail, internal, invalid},
    heavy,
    identity::Scope,
    pool::Pool,
};

/// How long one service's part of a purge or of a resealing may take.
const UPKEEP_WAIT: Duration = Duration::from_secs(14 * 60);
const CHUNK_BYTES: usize = 64 << 10;
/// After each chunk, beside other tenants. Otherwise an export keeps one of PostgreSQL's cores busy.
const REST: Duration = Duration::from_millis(5);
/// An export holds a connection and a snapshot, so its reader must keep reading.
const READER_WAIT: Duration = Duration::from_secs(60);

/// By table name; a table may have a [`Rule::Omit`] beside one other rule. In a condition, `$1` is the tenant.
pub type Rules = [(&'static str, Rule)];

pub enum Rule {
    /// It holds nothing of any tenant.
    Shared,
    /// The tenant's rows are those that meet this condition.
    Where(&'static str),
    /// These rows are exported, but other tenants may share them, so they are not purged.
    Borrowed(&'static str),
    /// Its rows are encrypted, so they are purged and not exported.
    Sealed,
    /// This path of each row, such as `{hash}`, is left out of an export.
    Omit(&'static str),
}

/// Passes on a tenant that can be exported or purged.
pub fn check(tenant: Scope) -> Result<Scope, Status> {
    if tenant.is_shared() { Err(invalid("\"*\" is no tenant: it holds what all of them inherit")) } else { Ok(tenant) }
}

/// Implements a service's `UpkeepService` with its methods `export(&self, &mut Export)` and `purge(&self, &Scope)`.
/// `$from` says who may ask, and the service's other RPCs follow in braces.
#[macro_export]
macro_rules! upkeep_service {
    ($service:ty, $name:literal, $from:path, { $($others:tt)* }) => {
        #[tonic::async_trait]
        impl UpkeepService for $service {
            type ExportTenantStream = $crate::tenant_data::Chunks<ExportTenantResponse>;

            async fn export_tenant(&self, request: Request<ExportTenantRequest>) -> Result<Response<Self::ExportTenantStream>, Status> {
                let ((peer, request), this) = ($from(request)?, self.clone());
                let write = |mut export| async move { this.export(&mut export).await.map(|()| export) };
                let message = |chunk| ExportTenantResponse { chunk };
                $crate::tenant_data::Export::stream($name, peer.scope(&request.tenant)?, message, write).map(Response::new)
            }

            async fn purge_tenant(&self, request: Request<PurgeTenantRequest>) -> Result<Response<PurgeTenantResponse>, Status> {
                let (peer, request) = $from(request)?;
                let tenant = $crate::tenant_data::check(peer.scope(&request.tenant)?)?;
                Ok(Response::new(PurgeTenantResponse { removed: self.purge(&tenant).await? }))
            }

            $($others)*
        }
    };
}

/// A request for another service's part.
pub fn patient<T>(message: T) -> tonic::Request<T> {
    crate::patient(message, UPKEEP_WAIT)
}

pub type Chunks<T> = BoxStream<'static, Result<T, Status>>;

/// Takes an export's lines, and passes them on in chunks.
pub struct Export {
    pub tenant: Scope,
    service: &'static str,
    pending: Vec<u8>,
    chunks: mpsc::Sender<Vec<u8>>,
}

impl Export {
    /// Runs `write` apart from the request. The stream ends with its error, if it has one.
    pub fn stream<T: Send + 'static, F>(
        service: &'static str,
        tenant: Scope,
        message: fn(Vec<u8>) -> T,
        write: impl FnOnce(Self) -> F,
    ) -> Result<Chunks<T>, Status>
    where
        F: Future<Output = Result<Self, Status>> + Send + 'static,
    {
        let tenant = check(tenant)?;
        let (chunks, received) = mpsc::channel(1);
        let written = write(Self { tenant, service, pending: Vec::new(), chunks });
        let written = tokio::spawn(account::inherit(async move {
            heavy::begin().await;
            written.await?.flush().await
        }));
        let failure = futures::stream::once(written).filter_map(async |end| end.map_err(internal).flatten().err());
        Ok(ReceiverStream::new(received).map(message).map(Ok).chain(failure.map(Err)).boxed())
    }

    /// `capability` is empty for a service's own table.
    pub async fn row(&mut self, capability: &str, table: &str, row_json: &str) -> Result<(), Status> {
        let (service, capability, table) = (json!(self.service), json!(capability), json!(table));
        let line = format!(r#"{{"service":{service},"capability":{capability},"table":{table},"row":{row_json}}}"#);
        self.bytes((line + "\n").as_bytes()).await
    }

    /// Another service's export. A last line that lacks its line break gets one.
    pub async fn relay<T>(&mut self, mut part: Streaming<T>, chunk: fn(T) -> Vec<u8>) -> Result<(), Status> {
        let mut last = b'\n';
        loop {
            let next = timeout(UPKEEP_WAIT, part.message()).await;
            match next.map_err(|_| fail(Reason::Timeout, "a service's part of the export has stalled"))??.map(chunk) {
                Some(bytes) => self.bytes(&bytes).await.map(|()| last = *bytes.last().unwrap_or(&last))?,
                None if last == b'\n' => return Ok(()),
                None => return self.bytes(b"\n").await,
            }
        }
    }

    async fn bytes(&mut self, bytes: &[u8]) -> Result<(), Status> {
        for piece in bytes.chunks(CHUNK_BYTES) {
            self.pending.extend_from_slice(piece);
            if self.pending.len() >= CHUNK_BYTES {
                self.flush().await?;
                if contention::beside(&self.tenant) {
                    tokio::time::sleep(REST).await;
                }
            }
        }
        Ok(())
    }

    /// The tenant's rows in one schema, as of one moment.
    pub async fn schema(&mut self, pool: &Pool, schema: &str, capability: &str, rules: &Rules) -> Result<(), Status> {
        // Not the pool's own any more: a slow reader must not starve the calls, and may leave amid a result.
        let mut connection = pool.unshared().acquire().await.map_err(db_error)?.detach();
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0";
        sqlx::raw_sql(begin).execute(&mut connection).await.map_err(db_error)?;
        for table in tables(&mut connection, schema, rules).await?.into_iter().filter(|table| table.exported) {
            let select =
                format!("SELECT (to_jsonb(_row.*) #- $2::text[])::text FROM {} _row WHERE {}", table.sql, table.rows);
            let select = sqlx::query_scalar::<_, String>(AssertSqlSafe(select));
            let mut rows = select.bind(self.tenant.clone()).bind(table.omit).fetch(&mut connection);
            while let Some(row) = rows.try_next().await.map_err(db_error)? {
                self.row(capability, &table.name, &row).await?;
            }
        }
        sqlx::Connection::close(connection).await.map_err(db_error)
    }

    async fn flush(&mut self) -> Result<(), Status> {
        let sent = self.chunks.send_timeout(std::mem::take(&mut self.pending), READER_WAIT).await;
        sent.map_err(|_| fail(Reason::Timeout, format!("nobody read the export for {READER_WAIT:?}")))
    }
}

/// Removes the tenant's rows from one schema, all or none, and counts them.
pub async fn purge(pool: &Pool, schema: &str, rules: &Rules, tenant: &Scope) -> Result<u64, Status> {
    let mut transaction = pool.begin().await.map_err(db_error)?;
    let mut tables = tables(&mut transaction, schema, rules).await?;
    tables.retain(|table| table.purged);
    if tables.is_empty() {
        return Ok(0);
    }
    let patience = format!("SET LOCAL statement_timeout = {}", UPKEEP_WAIT.as_millis());
    sqlx::raw_sql(AssertSqlSafe(patience)).execute(&mut *transaction).await.map_err(db_error)?;
    // One statement, so every condition sees every row, and foreign keys are checked only at its end.
    let (deletes, counts): (Vec<_>, Vec<_>) = (tables.iter().enumerate())
        .map(|(at, Table { sql, rows, .. })| {
            (format!("_{at} AS (DELETE FROM {sql} WHERE {rows} RETURNING 1)"), format!("(SELECT count(*) FROM _{at})"))
        })
        .unzip();
    let delete = AssertSqlSafe(format!("WITH {} SELECT {}", deletes.join(", "), counts.join(" + ")));
    let delete = sqlx::query_scalar(delete).persistent(false).bind(tenant);
    let removed: i64 = delete.fetch_one(&mut *transaction).await.map_err(db_error)?;
    transaction.commit().await.map_err(db_error)?;
    Ok(removed.unsigned_abs())
}

struct Table {
    name: String,
    /// Qualified and quoted by PostgreSQL.
    sql: String,
    rows: String,
    omit: &'static str,
    exported: bool,
    purged: bool,
}

async fn tables(connection: &mut PgConnection, schema: &str, rules: &Rules) -> Result<Vec<Table>, Status> {
    // A capability's declared table has `tenant_id`, and may use the name `tenant` for a column of its own.
    let found = sqlx::query_as::<_, (String, String, Option<String>)>(
        "SELECT relname::text, format('%I.%I', nspname, relname),
             (SELECT max(attname::text) FROM pg_attribute WHERE attrelid = c.oid AND attname IN ('tenant', 'tenant_id'))
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE nspname = $1 AND relkind IN ('r', 'p') AND NOT relispartition AND relname <> '_sqlx_migrations'
         ORDER BY relname",
    );
    let mut tables = Vec::new();
    for (name, sql, column) in found.bind(schema).fetch_all(connection).await.map_err(db_error)? {
        let own = || rules.iter().filter(|(table, _)| *table == name).map(|(_, rule)| rule);
        let rule = own().find(|rule| !matches!(rule, Rule::Omit(_)));
        let omit = own().find_map(|rule| if let Rule::Omit(path) = rule { Some(*path) } else { None }).unwrap_or("{}");
        let rows = match (rule, column) {
            (Some(Rule::Shared), _) => continue,
            (Some(Rule::Where(condition) | Rule::Borrowed(condition)), _) => (*condition).to_owned(),
            (_, Some(column)) => format!("{column} = $1"),
            (_, None) => {
                let unknown =
                    format!("nothing says whose rows the table {sql} holds: it needs a `tenant` column or a rule");
                return Err(fail(Reason::Internal, unknown));
            }
        };
        let (exported, purged) = (!matches!(rule, Some(Rule::Sealed)), !matches!(rule, Some(Rule::Borrowed(_))));
        tables.push(Table { name, sql, rows, omit, exported, purged });
    }
    Ok(tables)
}
