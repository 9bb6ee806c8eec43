//! `jobs.fetch_new`.

use std::time::Duration;

use capmesh_sdk::{Call, Error, Paging, Result, RowId};
use futures::{FutureExt, StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::download::Downloader;
use crate::sources::{Kind, no_such_source};
use crate::{boards, cache, feeds};

const AT_ONCE: usize = 6;
const MAX_FAILURE_CHARS: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fetch {
    /// Leave it out to fetch every source.
    source_id: Option<RowId>,
    /// How many of the new jobs to show; 50 by default. All are kept, and jobs.list has the others.
    #[schemars(range(min = 1, max = 200))]
    limit: Option<u32>,
}

#[derive(Deserialize)]
struct Source {
    id: RowId,
    kind: Kind,
    label: String,
    url: String,
}

/// What one source gave. Jobs that were stored before a failure are new all the same.
#[derive(Default)]
struct Harvest {
    new: Vec<RowId>,
    skipped: usize,
    failure: Option<String>,
}

pub async fn fetch_new(call: Call, Fetch { source_id, limit }: Fetch) -> Result<Value> {
    let sql = "SELECT id, kind, label, url FROM sources WHERE id = coalesce($1, id) ORDER BY created_at";
    let sources: Vec<Source> = call.host().sql(sql, [&source_id]).await?.rows;
    if sources.is_empty() && source_id.is_some() {
        return Err(no_such_source());
    }
    let wait = Duration::from_secs(call.host().setting("source_timeout_s").await?);
    let web = Downloader::new(wait).map_err(|error| Error::failed("unavailable", format!("{error:#}")))?;

    let total = sources.len();
    let visits: Vec<_> = sources.into_iter().map(|source| visit(&call, &web, source)).collect();
    let mut visits = stream::iter(visits).buffer_unordered(AT_ONCE);
    let (mut new, mut fetched, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    while let Some((source, harvest)) = call.unless_cancelled(visits.next().map(Ok::<_, Error>)).await? {
        let Source { id, label, .. } = source;
        match harvest.failure {
            Some(failure) => failed.push(json!({"source_id": id, "label": label, "failure": failure})),
            None => fetched
                .push(json!({"source_id": id, "label": label, "new": harvest.new.len(), "skipped": harvest.skipped})),
        }
        new.extend(harvest.new);
        call.progress((fetched.len() + failed.len()) as f64, Some(total as f64), &label).await;
    }
    let shown = new.len().min(limit.unwrap_or(Paging::default().limit) as usize);
    let jobs = cache::rows(call.host(), &new[..shown]).await?;
    Ok(json!({"new": new.len(), "jobs": jobs, "fetched": fetched, "failed": failed}))
}

async fn visit(call: &Call, web: &Downloader, source: Source) -> (Source, Harvest) {
    let mut harvest = Harvest::default();
    if let Err(error) = collect(call, web, &source, &mut harvest).await {
        let words = format!("{error:#}").replace(char::is_control, " ");
        harvest.failure = Some(words.chars().take(MAX_FAILURE_CHARS).collect());
    }
    let sql = "UPDATE sources SET fetched_at = now(), failure = $2 WHERE id = $1";
    if let Err(error) = call.host().sql::<Value>(sql, (&source.id, &harvest.failure)).await {
        harvest.failure.get_or_insert(error.to_string());
    }
    (source, harvest)
}

async fn collect(call: &Call, web: &Downloader, source: &Source, harvest: &mut Harvest) -> anyhow::Result<()> {
    let ((body, found_at), kind) = (web.get(&source.url).await?, source.kind);
    let read = move || match kind {
        Kind::Greenhouse => boards::greenhouse(&body),
        Kind::Lever => boards::lever(&body),
        Kind::Ashby => boards::ashby(&body),
        Kind::Rss => feeds::read(&body, &found_at),
    };
    let postings = tokio::task::spawn_blocking(read).await??;
    harvest.skipped = postings.skipped;
    anyhow::ensure!(
        postings.skipped == 0 || !postings.usable.is_empty(),
        "none of its {} postings has a title; is the source's `kind` right?",
        postings.skipped
    );
    Ok(cache::store(call.host(), &source.id, postings.usable, &mut harvest.new).await?)
}
