//! `resume`: drafts of a résumé, each written for one job.

mod content;

use capmesh_sdk::{Call, Error, Paging, Result, RowId, Server, Tool};
pub use content::Content;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const MANIFEST: &str = include_str!("../manifest.yaml");

const SUMMARY: &str = "id AS draft_id, job, revision, updated_at";

pub fn server() -> Server {
    let tools = [
        Tool::new("resume.draft", "Start a résumé for one fetched job.", draft).destructive(false),
        Tool::new("resume.update_draft", "Replace the whole content of a draft.", update),
        Tool::new("resume.show_draft", "Show a draft, and a preview as HTML.", show).read_only(),
        Tool::new("resume.list_drafts", "List the drafts, the last changed first.", list).read_only(),
        Tool::new("resume.discard_draft", "Delete a draft.", discard).idempotent(),
    ];
    let server = Server::new("resume", env!("CARGO_PKG_VERSION"))
        .instructions("Fit a résumé to its job by choosing among the owner's facts. Never invent one.");
    tools.into_iter().map(|tool| tool.open_world(false)).fold(server, Server::tool)
}

/// What `resume.show_draft` gives, apart from the preview.
#[derive(Serialize, Deserialize)]
pub struct Draft {
    pub draft_id: RowId,
    pub job: Job,
    pub revision: u64,
    pub resume_content: Content,
}

/// The part of `jobs.show` that a draft keeps.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub job_cache_id: RowId,
    pub title: String,
    /// The owner's label for the source.
    pub source: String,
    pub url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneDraft {
    pub draft_id: RowId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewDraft {
    job_cache_id: RowId,
    resume_content: Content,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Update {
    draft_id: RowId,
    resume_content: Content,
    /// Change the draft only if this is still its revision.
    revision: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Discard {
    draft_id: RowId,
    /// Delete the draft only if this is still its revision.
    revision: Option<u32>,
}

async fn draft(call: Call, NewDraft { job_cache_id, resume_content }: NewDraft) -> Result<Value> {
    resume_content.check()?;
    let job: Job = call.host().invoke("jobs/jobs.show", json!({"job_cache_id": job_cache_id})).await?.data()?;
    let sql = format!("INSERT INTO drafts (job, resume_content) VALUES ($1, $2) RETURNING {SUMMARY}");
    call.host().sql_row(&sql, (job, resume_content)).await?.ok_or_else(no_such_draft)
}

async fn update(call: Call, Update { draft_id, resume_content, revision }: Update) -> Result<Value> {
    resume_content.check()?;
    let sql = format!(
        "UPDATE drafts SET resume_content = $3, revision = revision + 1, updated_at = now()
         WHERE id = $1 AND revision = coalesce($2, revision) RETURNING {SUMMARY}"
    );
    match call.host().sql_row(&sql, (&draft_id, revision, resume_content)).await? {
        Some(draft) => Ok(draft),
        None => Err(changed(&read(&call, &draft_id).await?)),
    }
}

async fn show(call: Call, OneDraft { draft_id }: OneDraft) -> Result<Value> {
    let draft = read(&call, &draft_id).await?;
    let mut shown = json!(draft);
    shown["html"] = draft.resume_content.to_html(None).into();
    Ok(shown)
}

async fn list(call: Call, page: Paging) -> Result<Value> {
    let sql = format!("SELECT {SUMMARY} FROM drafts ORDER BY updated_at DESC, id LIMIT $1 OFFSET $2");
    Ok(json!({"drafts": call.host().sql::<Value>(&sql, [page.limit, page.offset]).await?.rows}))
}

async fn discard(call: Call, Discard { draft_id, revision }: Discard) -> Result<Value> {
    let sql = "DELETE FROM drafts WHERE id = $1 AND revision = coalesce($2, revision)
               RETURNING id AS draft_id, true AS discarded";
    match call.host().sql_row(sql, (&draft_id, revision)).await? {
        Some(gone) => Ok(gone),
        None => Err(changed(&read(&call, &draft_id).await?)),
    }
}

async fn read(call: &Call, id: &RowId) -> Result<Draft> {
    let sql = "SELECT id AS draft_id, job, revision, resume_content FROM drafts WHERE id = $1";
    call.host().sql_row(sql, [id]).await?.ok_or_else(no_such_draft)
}

fn changed(draft: &Draft) -> Error {
    Error::conflict("draft_changed", format!("The draft is at revision {} by now.", draft.revision))
}

fn no_such_draft() -> Error {
    Error::not_found("No draft has this id. It may have been committed or discarded.")
}
