//! Reports: HTML that a model wrote from a visitor's words, made harmless before anyone sees it.

use std::{
    io::{self, Read},
    time::{Duration, Instant},
};

use capmesh_platform::{database::Sql, identity::Scope, page::Page, time::timestamp};
use capmesh_proto::providers::v1::Report;
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::{Row, postgres::PgRow};
use uuid::Uuid;

use crate::{
    Providers,
    fault::{Fault, at_most, computed},
    verbs::Call,
};

const MAX_BYTES: usize = 1 << 20;
const MAX_TAGS: usize = 20_000;
/// Mending misnested HTML takes time and memory with the square of its size, so the size alone is no bound.
const PARSE_TIME: Duration = Duration::from_secs(2);
const PARSE_STEP_BYTES: u64 = 64;
const MAX_PER_TENANT: i64 = 50_000;
const MAX_TENANT_BYTES: i64 = 256 << 20;

#[derive(Deserialize)]
pub struct Draft {
    html: String,
}

pub async fn store(providers: &Providers, call: &Call, draft: Draft) -> Result<Value, Fault> {
    at_most("html", draft.html.len(), MAX_BYTES, "bytes")?;
    at_most("html", draft.html.matches('<').count(), MAX_TAGS, "tags")?;
    let html = computed(move || sanitise(&draft.html, Instant::now() + PARSE_TIME)).await??;
    at_most("html", html.len(), MAX_BYTES, "bytes")?;
    let (id, context) = (Uuid::now_v7(), &call.context);
    let mut transaction = providers.exclusive(&call.tenant, "reports").await?;
    let inserted = sqlx::query(
        "INSERT INTO reports SELECT $1, $2, $3, $4, $5, $6 FROM reports WHERE tenant = $1
         HAVING count(*) < $7 AND coalesce(sum(octet_length(html)), 0) + octet_length($6) <= $8",
    )
    .bind(&call.tenant)
    .bind(id)
    .bind(&context.conversation_id)
    .bind(&context.subject)
    .bind(&call.capability_id)
    .bind(&html)
    .bind(MAX_PER_TENANT)
    .bind(MAX_TENANT_BYTES)
    .execute(&mut *transaction)
    .await?;
    if inserted.rows_affected() == 0 {
        let limit = format!("{MAX_PER_TENANT} reports or {MAX_TENANT_BYTES} bytes");
        return Err(Fault::QuotaExhausted(format!("the tenant is at its limit of {limit}")));
    }
    transaction.commit().await?;
    Ok(json!({"report_id": id, "html": html}))
}

pub async fn get(providers: &Providers, tenant: &Scope, id: &str) -> Result<Report, Fault> {
    let query = sqlx::query("SELECT * FROM reports WHERE tenant = $1 AND id = $2");
    let found =
        query.bind(tenant).bind(id.parse::<Uuid>().ok()).try_map(report).fetch_optional(&providers.pool).await?;
    found.ok_or_else(|| Fault::NotFound("the tenant has no such report".into()))
}

pub async fn list(providers: &Providers, tenant: &Scope, conversation: &str, page: &Page) -> sqlx::Result<Vec<Report>> {
    sqlx::query(
        "SELECT id, conversation_id, subject, capability_id, created_at, ''::text AS html FROM reports
         WHERE tenant = $1 AND $2 IN ('', conversation_id) AND id < $3 ORDER BY id DESC LIMIT $4",
    )
    .params((tenant, conversation, page.after.parse().unwrap_or(Uuid::max()), page.limit()))
    .try_map(report)
    .fetch_all(&providers.pool)
    .await
}

fn report(row: PgRow) -> sqlx::Result<Report> {
    Ok(Report {
        id: row.try_get::<Uuid, _>("id")?.to_string(),
        conversation_id: row.try_get("conversation_id")?,
        subject: row.try_get("subject")?,
        capability_id: row.try_get("capability_id")?,
        created_at: timestamp(row.try_get("created_at")?),
        html: row.try_get("html")?,
    })
}

/// Images go too: loading one would send whatever a model was talked into putting in its URL.
fn sanitise(html: &str, deadline: Instant) -> Result<String, Fault> {
    let mut rules = ammonia::Builder::default();
    rules.rm_tags(["img", "map", "area"]).add_clean_content_tags(["title"]).add_generic_attributes(["class"]);
    rules.url_schemes(["https", "http", "mailto"].into()).url_relative(ammonia::UrlRelative::Deny);
    let tangled = |_| Fault::OverLimit(format!("html takes longer to read than the limit of {PARSE_TIME:?}"));
    Ok(rules.clean_from_reader(Until { rest: html.as_bytes(), deadline }).map_err(tangled)?.to_string())
}

/// Feeds a parser in small steps, and stops it at the deadline.
struct Until<'a> {
    rest: &'a [u8],
    deadline: Instant,
}

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() >= self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.rest.by_ref().take(PARSE_STEP_BYTES).read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn html_is_read_whole_or_refused() {
        let html = format!("<p>{}</p>", "会议 ".repeat(100));
        assert_eq!(sanitise(&html, Instant::now() + Duration::from_secs(600)).unwrap(), html);
        assert!(matches!(sanitise(&html, Instant::now()), Err(Fault::OverLimit(_))));
    }
}
