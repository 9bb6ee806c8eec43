//! `applications`: turns a draft into an application with an invitation code, and shows its résumé to that code.
//!
//! A commit issues the code, stores the row and drops the draft. Each step is keyed by the draft, so a repeat finishes
//! a commit that was cut short, and parallel commits agree.

use capmesh_resume::{Content, Draft, Job, OneDraft};
use capmesh_sdk::{Call, Error, Host, NoArguments, Paging, Result, RowId, Server, Tool};
use serde::Deserialize;
use serde_json::{Value, json};

pub const MANIFEST: &str = include_str!("../manifest.yaml");

const CODE_MARK: &str = "{code}";

pub fn server() -> Server {
    let commit_does = "Make a draft final: issue its invitation code, and give the résumé as printable HTML. \
                       It sends nothing to the employer. Repeat it to get the same code and page again.";
    let tools = [
        Tool::new("applications.commit", commit_does, commit).idempotent(),
        Tool::new("applications.list", "List the applications with their codes, newest first.", list).read_only(),
        Tool::new("resume_read", "Read the résumé that came with this visitor's invitation.", resume_read).read_only(),
    ];
    let server = Server::new("applications", env!("CARGO_PKG_VERSION"));
    tools.into_iter().map(|tool| tool.open_world(false)).fold(server, Server::tool)
}

#[derive(Deserialize)]
struct Settings {
    invitation_role: Option<String>,
    invitation_url: Option<String>,
}

#[derive(Deserialize)]
struct Application {
    id: RowId,
    draft_id: RowId,
    revision: u64,
    subject: String,
    job: Job,
    resume_content: Content,
    invitation_url: Option<String>,
}

async fn commit(call: Call, OneDraft { draft_id }: OneDraft) -> Result<Value> {
    let host = call.host();
    let application = match find(host, &draft_id).await? {
        Some(application) => application,
        None => {
            let created = create(host, &draft_id).await;
            // A parallel commit may have stored the application, and dropped the draft under this one.
            let failure = || created.err().unwrap_or_else(|| Error::failed("internal", "nothing was stored"));
            find(host, &draft_id).await?.ok_or_else(failure)?
        }
    };
    let code = code_of(&application.subject);
    let mut result = json!({
        "application_id": application.id,
        "code": code,
        "subject": application.subject,
        "invitation_url": application.invitation_url,
        "job": application.job,
        "html": application.resume_content.to_html(application.invitation_url.as_deref().or(Some(code))),
    });
    // The application stands, so a draft that stays is no failure.
    if let Err(why) = drop_draft(host, &application).await {
        result["draft_kept"] = why.detail().into();
    }
    Ok(result)
}

async fn find(host: &Host, draft_id: &RowId) -> Result<Option<Application>> {
    Ok(host.sql_row("SELECT * FROM applications WHERE draft_id = $1", [draft_id]).await?)
}

async fn create(host: &Host, draft_id: &RowId) -> Result<()> {
    let Settings { invitation_role, invitation_url } = host.settings().await?;
    let [role, link] = [invitation_role, invitation_url].map(|setting| setting.filter(|text| !text.is_empty()));
    let is_link =
        |link: &str| (link.starts_with("https://") || link.starts_with("http://")) && link.contains(CODE_MARK);
    if link.as_deref().is_some_and(|link| !is_link(link)) {
        let detail = format!("The setting `invitation_url` must start with https:// or http://, and hold {CODE_MARK}.");
        return Err(Error::failed("not_configured", detail));
    }
    let draft: Draft = host.invoke("resume/resume.show_draft", json!({"draft_id": draft_id})).await?.data()?;
    // The id as `resume` spells it, since the caller's may be in upper case.
    let issued =
        host.issue_subject(&draft.draft_id.0, role.as_deref()).await.map_err(|error| match error.code.as_str() {
            "permission_denied" | "invalid" => Error::conflict("cannot_issue_code", error.message),
            _ => error.into(),
        })?;
    let link = link.map(|link| link.replace(CODE_MARK, code_of(&issued.subject)));
    let sql = "INSERT INTO applications (draft_id, revision, subject, job, resume_content, invitation_url)
               VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
    let row = (draft.draft_id, draft.revision, issued.subject, draft.job, draft.resume_content, link);
    host.sql::<Value>(sql, row).await?;
    Ok(())
}

/// Only the revision that was committed: an edit that came meanwhile is not lost.
async fn drop_draft(host: &Host, application: &Application) -> Result<()> {
    let arguments = json!({"draft_id": application.draft_id, "revision": application.revision});
    match host.invoke("resume/resume.discard_draft", arguments).await?.data::<Value>() {
        Err(error) if error.code() != "not_found" => Err(error),
        _ => Ok(()),
    }
}

fn code_of(subject: &str) -> &str {
    subject.split_once(':').map_or(subject, |(_, id)| id)
}

async fn list(call: Call, page: Paging) -> Result<Value> {
    let sql = "SELECT id AS application_id, draft_id, split_part(subject, ':', 2) AS code, job, created_at
               FROM applications ORDER BY created_at DESC, id LIMIT $1 OFFSET $2";
    Ok(json!({"applications": call.host().sql::<Value>(sql, [page.limit, page.offset]).await?.rows}))
}

/// It takes no argument: the session alone says whose résumé this is. The owner's label for the source stays out.
async fn resume_read(call: Call, _: NoArguments) -> Result<Value> {
    let sql = "SELECT job->>'title' AS job_title, resume_content FROM applications WHERE subject = $1";
    let found = call.host().sql_row(sql, [call.session().subject()]).await?;
    found.ok_or_else(|| Error::not_found("This session's code belongs to no application."))
}
