//! `corpus_search`.

use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::PgConnection;

use super::{view::View, words::Query};
use crate::fault::{Fault, at_most};

const MAX_QUERY_CHARS: usize = 500;
const DEFAULT_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 50;

#[derive(Deserialize)]
pub struct Search {
    query: String,
    limit: Option<u32>,
    #[serde(default)]
    offset: u32,
}

/// Notes with every word; where the view has none, notes with any. A rank depends on its note alone.
pub async fn search(view: &View, database: &mut PgConnection, asked: Search) -> Result<Value, Fault> {
    at_most("query", asked.query.chars().count(), MAX_QUERY_CHARS, "characters")?;
    let Some(query) = Query::of(&mut *database, &asked.query).await? else { return Ok(json!({"hits": []})) };
    let paths: Vec<String> = sqlx::query_scalar(
        "WITH found AS MATERIALIZED (
             SELECT path, search @@ $2::tsquery AS has_all, ts_rank(search, $4::tsquery) AS rank
             FROM notes JOIN unnest($1) AS visible (id) USING (id) WHERE search @@ $3::tsquery)
         SELECT path FROM found WHERE has_all OR NOT EXISTS (SELECT FROM found WHERE has_all)
         ORDER BY rank DESC, path LIMIT $5 OFFSET $6",
    )
    .bind(view.ids())
    .bind(query.all)
    .bind(query.any)
    .bind(query.rank)
    .bind(i64::from(asked.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)))
    .bind(i64::from(asked.offset))
    .fetch_all(database)
    .await?;
    Ok(json!({"hits": paths.iter().filter_map(|path| view.at(path)).collect::<Vec<_>>()}))
}
