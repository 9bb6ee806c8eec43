//! The jobs that were fetched: storing them without duplicates, and the tools that read and discard them.

use capmesh_sdk::{Call, Error, Host, Paging, Result, RowId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::posting::{MAX_DESCRIPTION_BYTES, Posting, cut};

/// The host takes 1 MiB of parameters, and gives 1,000 rows. One posting always fits.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_ROWS: usize = 500;
/// Wide enough that a paragraph stays one line.
const TEXT_WIDTH: usize = 10_000;

const COLUMNS: &str =
    "j.id AS job_cache_id, j.title, s.label AS source, j.location, j.department, j.url, j.posted_at, j.seen_at";
const KEPT: &str = "jobs j JOIN sources s ON s.id = j.source_id WHERE NOT j.discarded";
const NEWEST_FIRST: &str = "ORDER BY j.found_at DESC, j.posted_at DESC NULLS LAST, j.title, j.id";

/// A tenant's writes run one at a time, so of two parallel fetches only one finds a job new.
/// Within a source only the id counts, since a feed may link all its items to one page.
const UPSERT: &str = "
    INSERT INTO jobs (source_id, external_id, title, url, location, department, posted_at, html)
    SELECT s.id, p.* FROM sources s, jsonb_to_recordset($2) AS p(
        external_id text, title text, url text, location text, department text, posted_at timestamptz, html text
    )
    WHERE s.id = $1 AND NOT EXISTS (SELECT FROM jobs j WHERE j.url = p.url AND j.source_id <> s.id)
    ON CONFLICT (tenant_id, source_id, external_id) DO UPDATE SET
        title = excluded.title, url = excluded.url, location = excluded.location, department = excluded.department,
        html = excluded.html, seen_at = now()
    RETURNING id, found_at = seen_at AS is_new";
const FORGET_CLOSED: &str = "DELETE FROM jobs WHERE source_id = $1 AND seen_at < now() - interval '90 days'";

#[derive(Deserialize)]
struct Stored {
    id: RowId,
    is_new: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneJob {
    job_cache_id: RowId,
}

#[derive(Deserialize, JsonSchema)]
pub struct Search {
    /// Text that the title, location, department or source must hold, in any case.
    #[serde(default)]
    #[schemars(length(max = 200))]
    query: String,
    #[serde(flatten)]
    page: Paging,
}

/// Adds the ids of the jobs that were not known to `new`, also if a later batch fails.
pub async fn store(host: &Host, source: &RowId, postings: Vec<Posting>, new: &mut Vec<RowId>) -> Result<()> {
    let sized = postings.into_iter().map(|posting| json!(posting)).map(|posting| (posting.to_string().len(), posting));
    let mut sized = sized.collect::<Vec<_>>().into_iter().peekable();
    while let Some((mut bytes, first)) = sized.next() {
        let mut batch = vec![first];
        while let Some((size, next)) =
            sized.next_if(|(size, _)| bytes + size <= BATCH_BYTES && batch.len() < BATCH_ROWS)
        {
            bytes += size;
            batch.push(next);
        }
        let stored = host.sql::<Stored>(UPSERT, (source, batch)).await?.rows;
        new.extend(stored.into_iter().filter(|job| job.is_new).map(|job| job.id));
    }
    host.sql::<Value>(FORGET_CLOSED, [source]).await?;
    Ok(())
}

pub async fn rows(host: &Host, ids: &[RowId]) -> Result<Vec<Value>> {
    Ok(host.sql(&format!("SELECT {COLUMNS} FROM {KEPT} AND j.id = ANY($1) {NEWEST_FIRST}"), [ids]).await?.rows)
}

pub async fn list(call: Call, Search { query, page }: Search) -> Result<Value> {
    let matching =
        format!("{KEPT} AND strpos(lower(concat_ws(' ', j.title, j.location, j.department, s.label)), lower($1)) > 0");
    let sql = format!("SELECT {COLUMNS} FROM {matching} {NEWEST_FIRST} LIMIT $2 OFFSET $3");
    let jobs: Vec<Value> = call.host().sql(&sql, (&query, page.limit, page.offset)).await?.rows;
    let sql = format!("SELECT count(*) AS total FROM {matching}");
    let counted: Value = call.host().sql_row(&sql, [&query]).await?.unwrap_or_default();
    Ok(json!({"jobs": jobs, "total": counted["total"]}))
}

pub async fn show(call: Call, OneJob { job_cache_id }: OneJob) -> Result<Value> {
    let sql = format!("SELECT {COLUMNS}, j.html AS description FROM {KEPT} AND j.id = $1");
    let mut job: Value = call.host().sql_row(&sql, [job_cache_id]).await?.ok_or_else(no_such_job)?;
    let html = job["description"].as_str().unwrap_or_default().to_owned();
    // Deeply nested markup takes seconds, and its indentation can be far longer than it was.
    let reading = tokio::task::spawn_blocking(move || {
        html2text::config::plain().raw_mode(true).allow_width_overflow().string_from_read(html.as_bytes(), TEXT_WIDTH)
    });
    let text = call.unless_cancelled(async { reading.await.map_err(unreadable)?.map_err(unreadable) }).await?;
    job["description"] = cut(text.trim(), MAX_DESCRIPTION_BYTES).into();
    Ok(job)
}

pub async fn discard(call: Call, OneJob { job_cache_id }: OneJob) -> Result<Value> {
    let sql = "UPDATE jobs SET discarded = true WHERE id = $1 RETURNING id AS job_cache_id, discarded";
    call.host().sql_row(sql, [job_cache_id]).await?.ok_or_else(no_such_job)
}

fn no_such_job() -> Error {
    Error::not_found("No job has this id. It may have been discarded.")
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::failed("internal", format!("cannot read the description: {cause}"))
}
