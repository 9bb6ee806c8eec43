//! The `corpus_*` ops.

use capmesh_platform::database::Sql;
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::PgConnection;

use super::{
    grep::grep,
    list::{PAGE_ROWS, list},
    map::map,
    names,
    view::View,
    words::Query,
};
use crate::{
    Providers,
    fault::{Fault, arguments, at_most},
    verbs::Call,
};

const MAX_QUERY_CHARS: usize = 500;
const DEFAULT_HITS: u32 = 20;
const MAX_HITS: u32 = 50;
const MAX_PEEKS: usize = 30;
const MAX_LINKED: usize = 200;

#[derive(Deserialize)]
struct Search {
    query: String,
    limit: Option<u32>,
    #[serde(default)]
    offset: u32,
}

#[derive(Deserialize)]
struct At {
    path: String,
}

#[derive(Deserialize)]
struct Resolve {
    name: String,
}

#[derive(Deserialize)]
struct Peek {
    paths: Vec<String>,
}

pub async fn invoke(providers: &Providers, call: &Call, op: &str, args: Value) -> Result<Value, Fault> {
    let _slot = super::slot(providers, &call.tenant).await?;
    let (view, mut snapshot) = View::open(&providers.pool, call).await?;
    let database = &mut *snapshot;
    match op {
        "corpus_search" => search(&view, database, arguments(args)?).await,
        "corpus_read" => read(&view, database, arguments(args)?).await,
        "corpus_list" => Ok(list(&view, arguments(args)?, call.older_conventions)),
        "corpus_links" => links(&view, database, arguments(args)?).await,
        "corpus_map" => Ok(map(&view, arguments(args)?)),
        "corpus_resolve" => Ok(resolve(&view, arguments(args)?)),
        "corpus_peek" => peek(&view, database, arguments(args)?).await,
        "corpus_grep" => grep(&view, database, arguments(args)?).await,
        _ => Err(Fault::Invalid(format!("this provider has no op {op}"))),
    }
}

/// Notes with every word; where the view has none, notes with any. A rank depends on its note alone.
async fn search(view: &View, database: &mut PgConnection, asked: Search) -> Result<Value, Fault> {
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
    .bind(i64::from(asked.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_HITS).min(MAX_HITS)))
    .bind(i64::from(asked.offset))
    .fetch_all(database)
    .await?;
    Ok(json!({"hits": paths.iter().filter_map(|path| view.at(path)).collect::<Vec<_>>()}))
}

async fn read(view: &View, database: &mut PgConnection, asked: At) -> Result<Value, Fault> {
    let row = view.find(&asked.path)?;
    let body: String =
        sqlx::query_scalar("SELECT body FROM notes WHERE id = $1").bind(row.id).fetch_one(database).await?;
    Ok(json!({"id": row.id, "genre": row.genre, "path": row.path, "title": row.title, "body": body}))
}

fn resolve(view: &View, asked: Resolve) -> Value {
    let known = view.names();
    // A title such as "C# basics" holds what would be syntax in a link.
    let mut rows = known.candidates(&names::key(&asked.name));
    if rows.is_empty() {
        rows = known.candidates(&names::link_key(&asked.name));
    }
    rows.truncate(PAGE_ROWS);
    json!(rows)
}

async fn links(view: &View, database: &mut PgConnection, asked: At) -> Result<Value, Fault> {
    let (row, known) = (view.find(&asked.path)?, view.names());
    let own = sqlx::query_scalar::<_, Vec<String>>("SELECT links FROM notes WHERE id = $1").bind(row.id);
    let mut outgoing = known.outgoing(row, &own.fetch_one(&mut *database).await?);
    outgoing.truncate(MAX_LINKED);
    let mentions: Vec<(String, Vec<String>)> = sqlx::query_as(
        "SELECT path, ARRAY(SELECT link FROM unnest(links) AS link WHERE link = ANY($2))
         FROM notes JOIN unnest($1) AS visible (id) USING (id) WHERE links && $2 ORDER BY path",
    )
    .params((view.ids(), row.names().into_iter().map(|(name, _)| name).collect::<Vec<_>>()))
    .fetch_all(database)
    .await?;
    // Another note may fit the name better from where the link stands.
    let backlinks = mentions.iter().filter_map(|(path, links)| {
        view.at(path).filter(|from| known.outgoing(from, links).iter().any(|target| target.id == row.id))
    });
    Ok(json!({"outgoing": outgoing, "backlinks": backlinks.take(MAX_LINKED).collect::<Vec<_>>()}))
}

async fn peek(view: &View, database: &mut PgConnection, asked: Peek) -> Result<Value, Fault> {
    at_most("paths", asked.paths.len(), MAX_PEEKS, "entries")?;
    let known = view.names();
    let mut stubs = Vec::new();
    for row in asked.paths.iter().filter_map(|path| view.find(path).ok()).collect::<Vec<_>>() {
        let query = sqlx::query_as("SELECT lead, headings, links FROM notes WHERE id = $1").bind(row.id);
        let (lead, headings, links): (String, Vec<String>, Vec<String>) = query.fetch_one(&mut *database).await?;
        let outlinks: Vec<_> = known.outgoing(row, &links).iter().take(MAX_LINKED).map(|to| &to.path).collect();
        stubs.push(json!({
            "path": row.path, "title": row.title, "genre": row.genre,
            "lead": lead, "headings": headings, "outlinks": outlinks,
        }));
    }
    Ok(json!({"stubs": stubs}))
}
