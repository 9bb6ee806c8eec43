//! The tools that keep the list of sources.

use capmesh_sdk::{Call, Error, NoArguments, Result, RowId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::posting::MAX_KEY_BYTES;

const MAX_SOURCES: u32 = 50;
const COLUMNS: &str = "id AS source_id, kind, label, url, fetched_at, failure";

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Greenhouse,
    Lever,
    Ashby,
    Rss,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSource {
    kind: Kind,
    /// What to call it, such as the company's name.
    #[schemars(length(min = 1, max = 200))]
    label: String,
    config: Config,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    /// For greenhouse, lever and ashby: the company's name in its job board's address, as `acme` in jobs.lever.co/acme.
    board: Option<String>,
    /// For a board that is not on the usual API host, such as https://api.eu.lever.co.
    base_url: Option<String>,
    /// For rss: the address of the RSS or Atom feed. The tenant setting `hosts` must name its host.
    url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneSource {
    source_id: RowId,
}

pub async fn register(call: Call, source: NewSource) -> Result<Value> {
    let url = address(source.kind, &source.config)?;
    if url.as_str().len() > MAX_KEY_BYTES {
        return Err(Error::invalid_args(format!("The address is over the limit of {MAX_KEY_BYTES} bytes.")));
    }
    let sql = format!(
        "INSERT INTO sources (kind, label, url) SELECT $1, $2, $3::text
         WHERE (SELECT count(*) FROM sources WHERE url <> $3) < {MAX_SOURCES}
         ON CONFLICT (tenant_id, url) DO UPDATE SET kind = $1, label = $2 RETURNING {COLUMNS}"
    );
    let stored = call.host().sql_row(&sql, (source.kind, source.label, url.as_str())).await?;
    stored.ok_or_else(|| Error::conflict("too_many_sources", format!("The limit is {MAX_SOURCES}. Unregister one.")))
}

pub async fn list(call: Call, _: NoArguments) -> Result<Value> {
    let sql = format!("SELECT {COLUMNS} FROM sources ORDER BY created_at");
    Ok(json!({"sources": call.host().sql::<Value>(&sql, ()).await?.rows}))
}

pub async fn unregister(call: Call, OneSource { source_id }: OneSource) -> Result<Value> {
    let sql = "WITH gone AS (DELETE FROM jobs WHERE source_id = $1 RETURNING id)
               DELETE FROM sources WHERE id = $1 RETURNING id AS source_id, (SELECT count(*) FROM gone) AS jobs_removed";
    call.host().sql_row(sql, [source_id]).await?.ok_or_else(no_such_source)
}

pub fn no_such_source() -> Error {
    Error::not_found("No source has this id.")
}

/// The one address that gives all of a source's postings.
fn address(kind: Kind, config: &Config) -> Result<Url> {
    let board = config.board.as_deref().unwrap_or_default().trim();
    let (usual, path, query): (_, &[&str], _) = match kind {
        Kind::Greenhouse => {
            ("https://boards-api.greenhouse.io", &["v1", "boards", board, "jobs"], Some("content=true"))
        }
        Kind::Lever => ("https://api.lever.co", &["v0", "postings", board], Some("mode=json")),
        Kind::Ashby => ("https://api.ashbyhq.com", &["posting-api", "job-board", board], None),
        Kind::Rss => {
            return match config {
                Config { url: Some(url), board: None, base_url: None } => web_address("config.url", url),
                _ => Err(Error::invalid_args("A feed takes `config.url`, and nothing else.")),
            };
        }
    };
    if config.url.is_some() || board.chars().all(|each| each == '.') || board.contains(['/', '\\', '\t', '\r', '\n']) {
        let wanted = "A board takes `config.board`: the company's name alone, as `acme` in jobs.lever.co/acme.";
        return Err(Error::invalid_args(wanted));
    }
    let mut url = web_address("config.base_url", config.base_url.as_deref().unwrap_or(usual))?;
    url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(path);
    url.set_query(query);
    Ok(url)
}

fn web_address(field: &str, text: &str) -> Result<Url> {
    let plain = |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
    let mut url = Url::parse(text).ok().filter(plain).ok_or_else(|| {
        Error::invalid_args(format!("`{field}` must start with https:// or http://, and hold no user or password."))
    })?;
    url.set_fragment(None);
    Ok(url)
}
