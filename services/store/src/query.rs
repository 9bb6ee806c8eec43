//! Reads of records, and of how much a tenant has stored.

use capmesh_platform::{
    database::{Sql, db_error},
    error::invalid,
    heavy,
    page::Page,
    time::timestamp,
};
use capmesh_proto::store::v1::{CollectionUsage, GetUsageResponse, Record};
use sqlx::Row;
use tonic::Status;
use uuid::Uuid;

use crate::{
    limits::over,
    partition::Partition,
    records::{Collection, ROW_OVERHEAD},
};

pub struct Search<'a> {
    pub filter: &'a str,
    /// Empty for anybody's records.
    pub subject: &'a str,
    /// `None` asks for every match, or an error.
    pub rows: Option<u64>,
    /// Of documents; `None` is the store's limit. A page always holds its first record.
    pub bytes: Option<i64>,
    /// The `next` of the page before.
    pub after: &'a str,
}

pub struct Found {
    pub records: Vec<Record>,
    pub next: Option<String>,
}

impl Collection<'_> {
    pub async fn search(&self, search: Search<'_>) -> Result<Found, Status> {
        let limits = &self.partition.store.limits;
        let filter = limits.object("`filter`", search.filter)?;
        let rows = search.rows.unwrap_or(limits.store_max_page_rows as u64);
        if rows > limits.store_max_page_rows as u64 {
            return Err(over("`limit`", limits.store_max_page_rows, "rows"));
        }
        let bytes = search.bytes.unwrap_or(limits.store_max_page_bytes);
        let after: i64 = match search.after {
            "" => 0,
            after => after.parse().map_err(|_| invalid("`after` must be the `next` of an earlier page"))?,
        };
        // One row more than the page shows whether another follows. Documents past the byte limit stay in the database.
        let matches = self
            .partition
            .query(
                "SELECT id, subject, created_at, position,
                     CASE WHEN row_number() OVER page = 1 OR sum(bytes - $8) OVER page <= $7 THEN doc::text END
                 FROM (
                     SELECT * FROM @.records
                     WHERE tenant = $1 AND collection = $2 AND position > $3 AND doc @> $4::jsonb
                         AND $5 IN ('', subject)
                     ORDER BY position LIMIT $6
                 ) r
                 WINDOW page AS (ORDER BY position) ORDER BY position",
            )
            .params((&self.name, after, filter, search.subject, rows as i64 + 1, bytes, ROW_OVERHEAD))
            .fetch_all(&self.partition.store.pool)
            .await
            .map_err(db_error)?;
        heavy::begin_if_large(matches.iter().filter_map(|row| row.get::<Option<&str>, _>(4)).map(str::len).sum()).await;
        let records: Vec<_> = matches
            .iter()
            .take(rows as usize)
            .map_while(|row| {
                Some(Record {
                    doc_json: row.get::<Option<String>, _>(4)?,
                    id: row.get::<Uuid, _>(0).to_string(),
                    subject: row.get(1),
                    created_at: timestamp(row.get(2)),
                })
            })
            .collect();
        if records.len() == matches.len() {
            return Ok(Found { records, next: None });
        }
        if search.rows.is_none() {
            let (limit, unit) = if records.len() as u64 == rows {
                (limits.store_max_page_rows, "rows: page it with `limit` and `after`")
            } else {
                (bytes, "bytes: page it with `limit` and `after`")
            };
            return Err(over("the result", limit, unit));
        }
        let next = matches[..records.len()].last().map(|row| row.get::<i64, _>(3).to_string());
        Ok(Found { records, next })
    }

    pub async fn count(&self, filter: &str) -> Result<i64, Status> {
        let row = self
            .partition
            .query("SELECT count(*) FROM @.records WHERE tenant = $1 AND collection = $2 AND doc @> $3::jsonb")
            .one(&self.partition.store.pool, (&self.name, self.partition.store.limits.object("`filter`", filter)?))
            .await?;
        Ok(row.get(0))
    }
}

pub async fn usage(partition: &Partition<'_>, page: &Page) -> Result<GetUsageResponse, Status> {
    let pool = &partition.store.pool;
    let total = partition.query("SELECT bytes FROM @.usage WHERE tenant = $1").fetch_optional(pool).await;
    let bytes = total.map_err(db_error)?.map_or(0, |row| row.get(0));
    let rows = partition
        .query(
            "SELECT collection, records FROM @.counts WHERE tenant = $1 AND subject = '' AND collection > $2
             ORDER BY collection LIMIT $3",
        )
        .all(pool, (&page.after, page.limit()))
        .await?;
    let mut collections = rows.iter().map(|row| CollectionUsage { name: row.get(0), records: row.get(1) }).collect();
    let next_page_token = page.finish(&mut collections, |collection: &CollectionUsage| collection.name.clone());
    let bytes_limit = partition.store.limits.store_max_tenant_bytes;
    Ok(GetUsageResponse { bytes, bytes_limit, collections, next_page_token })
}
