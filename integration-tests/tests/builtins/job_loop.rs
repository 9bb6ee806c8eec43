//! `jobs`, `resume` and `applications`, from a fetched job to a visitor who reads the résumé.

mod boards;
mod fetching;

use futures::future::join_all;

use self::boards::Boards;
use crate::{harness::*, peers::*};

in_one_process!(a_fetched_job_becomes_a_resume_that_only_its_code_reads);

const NO_ID: &str = "00000000-0000-4000-8000-000000000000";

/// The tenant `ada`, with all three switched on, and its owner's session.
async fn start(shape: Shape, boards: &Boards) -> (Mesh, Session) {
    let mesh = Mesh::builder(shape).builtins().env(ALLOW_PRIVATE, LOOPBACK).start().await;
    mesh.apply(&tenant_file("ada", boards)).await;
    let owner = mesh.owner_session("ada").await;
    (mesh, owner)
}

fn tenant_file(tenant: &str, boards: &Boards) -> String {
    let capabilities = json!({
        "jobs": {"enabled": true, "config": {"hosts": [boards.host]}},
        "resume": {"enabled": true},
        "applications": {"enabled": true},
    });
    let roles = json!({"recruiter": {"capabilities": ["applications"], "issued_by": ["applications"]}});
    json!({"tenant": tenant, "capabilities": capabilities, "roles": roles}).to_string()
}

fn resume(headline: &str) -> Value {
    let entry = json!({"title": "Engineer", "organization": "R&D", "period": "2021–2024", "highlights": ["<b>2×</b>"]});
    json!({"name": "Åda 李", "headline": headline, "sections": [{"title": "Experience", "entries": [entry]}]})
}

async fn first_job(owner: &Session, boards: &Boards) -> Value {
    owner.ok("jobs.register_source", boards.source("greenhouse", "Second choice")).await;
    owner.ok("jobs.fetch_new", json!({})).await["jobs"][0]["job_cache_id"].take()
}

/// As the arguments of a tool that takes one draft.
async fn draft(owner: &Session, job: &Value, headline: &str) -> Value {
    let draft = owner.ok("resume.draft", json!({"job_cache_id": job, "resume_content": resume(headline)})).await;
    json!({"draft_id": draft["draft_id"]})
}

/// The code and the words of a call that must not succeed.
async fn trouble(session: &Session, tool: &str, arguments: Value) -> (String, String) {
    let answer = session.call(tool, arguments).await.unwrap();
    assert_ne!(answer.outcome(), Outcome::Succeeded, "{}", answer.result_json);
    (answer.code.clone(), structured(&answer)["detail"].as_str().unwrap().to_owned())
}

async fn a_fetched_job_becomes_a_resume_that_only_its_code_reads(shape: Shape) {
    let boards = Boards::start().await;
    let (mesh, owner) = start(shape, &boards).await;
    let job = first_job(&owner, &boards).await;
    let (first, second) = (draft(&owner, &job, "Rough").await, draft(&owner, &job, "Other").await);
    let edit = json!({"draft_id": first["draft_id"], "resume_content": resume("Final"), "revision": 1});
    assert_eq!(owner.ok("resume.update_draft", edit.clone()).await["revision"], 2);
    assert_eq!(trouble(&owner, "resume.update_draft", edit).await.0, "draft_changed");
    owner.ok("jobs.discard", json!({"job_cache_id": job})).await;

    let shouted = json!({"draft_id": first["draft_id"].as_str().unwrap().to_uppercase()});
    let commits = [&first, &shouted].repeat(4).into_iter().map(|it| owner.ok("applications.commit", it.clone()));
    let commits = join_all(commits).await;
    let committed = owner.ok("applications.commit", first.clone()).await;
    assert!(commits.iter().all(|each| *each == committed), "{commits:?}");
    let [code, subject, html] = ["code", "subject", "html"].map(|key| committed[key].as_str().unwrap());
    assert_eq!(mesh.subjects("ada").await, [format!("code:{code}")]);
    for part in [">Åda 李</h1>", ">Final<", "R&amp;D", "&lt;b&gt;2×&lt;/b&gt;", &format!(">{code}</footer>")] {
        assert!(html.contains(part), "{part} in {html}");
    }
    assert_eq!(trouble(&owner, "resume.show_draft", first.clone()).await.0, "not_found");
    assert_eq!(owner.ok("resume.list_drafts", json!({})).await["drafts"][0]["draft_id"], second["draft_id"]);

    mesh.apply(
        "{tenant: ada, capabilities: {applications: {config: {invitation_url: 'https://a.example/?a&c={code}'}}}}",
    )
    .await;
    let other = owner.ok("applications.commit", second).await;
    let link = format!("href=\"https://a.example/?a&amp;c={}\"", other["code"].as_str().unwrap());
    assert!(other["html"].as_str().unwrap().contains(&link), "{other}");
    assert_eq!(owner.ok("applications.commit", first).await, committed);
    let listed = owner.ok("applications.list", json!({"offset": 1})).await;
    assert_eq!(
        (listed["applications"].as_array().unwrap().len(), &listed["applications"][0]["code"]),
        (1, &json!(code))
    );

    for (subject, headline) in [(subject, "Final"), (other["subject"].as_str().unwrap(), "Other")] {
        let visitor = mesh.session("ada", subject).await;
        let ours = |id: &str| ["jobs", "resume", "applications"].contains(&id);
        let tools = visitor.opened.tools.iter().filter(|tool| ours(&tool.capability_id));
        assert_eq!(tools.map(|tool| &tool.name).collect::<Vec<_>>(), ["resume_read"]);
        let read = visitor.ok("resume_read", json!({})).await;
        assert_eq!(read, json!({"job_title": "Storage Engineer", "resume_content": resume(headline)}));
        assert_eq!(visitor.refused("applications.list", json!({})).await, Reason::PermissionDenied);
    }
    let guess = mesh.session("ada", "code:0000-0000").await;
    assert_eq!(guess.refused("resume_read", json!({})).await, Reason::PermissionDenied);
    mesh.apply(&tenant_file("bob", &boards)).await;
    for (tenant, subject) in [("ada", ""), ("ada", &format!("user:{code}")), ("bob", subject)] {
        let stranger = mesh.session_as(tenant, subject, &["recruiter"]).await;
        assert_eq!(trouble(&stranger, "resume_read", json!({})).await.0, "not_found");
    }
}

#[tokio::test]
async fn a_commit_that_cannot_finish_loses_nothing_and_a_repeat_finishes_it() {
    let boards = Boards::start().await;
    let (mesh, owner) = start(Shape::Up, &boards).await;
    mesh.apply("tenant: fresh").await;
    let fresh = mesh.owner_session("fresh").await;
    for tool in ["jobs.list_sources", "resume.list_drafts", "applications.list"] {
        assert_eq!(fresh.refused(tool, json!({})).await, Reason::CapabilityDisabled);
    }

    let job = first_job(&owner, &boards).await;
    for (job, content, code) in [
        (&json!(NO_ID), resume(""), "not_found"),
        (&job, json!({"name": " "}), "invalid_args"),
        (&job, resume(&"x".repeat(70_000)), "invalid_args"),
    ] {
        let arguments = json!({"job_cache_id": job, "resume_content": content});
        assert_eq!(trouble(&owner, "resume.draft", arguments).await.0, code);
    }
    assert_eq!(trouble(&owner, "applications.commit", json!({"draft_id": NO_ID})).await.0, "not_found");

    let draft = draft(&owner, &job, "Kept").await;
    mesh.apply("{tenant: ada, roles: {recruiter: {issued_by: []}}}").await;
    let (code, why) = trouble(&owner, "applications.commit", draft.clone()).await;
    assert!(code == "cannot_issue_code" && why.contains("issued_by: [applications]"), "{code}: {why}");
    mesh.apply(&tenant_file("ada", &boards)).await;
    let link =
        |link: &str| format!("{{tenant: ada, capabilities: {{applications: {{config: {{invitation_url: {link}}}}}}}}}");
    mesh.apply(&link("'https://a.example/'")).await;
    assert_eq!(trouble(&owner, "applications.commit", draft.clone()).await.0, "not_configured");
    mesh.apply(&link("null")).await;
    assert!(mesh.subjects("ada").await.is_empty());

    // The code is issued, and then the row cannot be stored.
    let database = mesh.database().await;
    let find = "SELECT schemaname::text FROM pg_tables WHERE tablename = 'applications'";
    let schema: String = sqlx::query_scalar(find).fetch_one(&database).await.unwrap();
    let alter = async |change: &str| {
        let sql = sqlx::AssertSqlSafe(format!("ALTER TABLE {schema}.applications {change}"));
        sqlx::query(sql).execute(&database).await.unwrap();
    };
    alter("ADD CONSTRAINT fault CHECK (false)").await;
    trouble(&owner, "applications.commit", draft.clone()).await;
    let issued = mesh.subjects("ada").await;
    owner.ok("resume.show_draft", draft.clone()).await;
    alter("DROP CONSTRAINT fault").await;
    let committed = owner.ok("applications.commit", draft.clone()).await;
    assert_eq!((json!(issued), &mesh.subjects("ada").await), (json!([committed["subject"]]), &issued));
    assert!(committed["draft_kept"].is_null(), "{committed}");

    mesh.apply("{tenant: ada, capabilities: {resume: {enabled: false}}}").await;
    let again = owner.ok("applications.commit", draft).await;
    assert!(again["code"] == committed["code"] && again["draft_kept"].as_str().unwrap().contains("switched off"));
}
