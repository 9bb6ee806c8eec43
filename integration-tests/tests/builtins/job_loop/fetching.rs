//! Sources, their formats and their failures.

use futures::future::join_all;

use super::{
    NO_ID,
    boards::{Boards, GREENHOUSE, greenhouse_job},
    start, trouble,
};
use crate::harness::*;

async fn find(owner: &Session, title: &str) -> Value {
    let found = owner.ok("jobs.list", json!({"query": title})).await;
    assert_eq!(found["total"], 1, "{title}: {found}");
    owner.ok("jobs.show", json!({"job_cache_id": found["jobs"][0]["job_cache_id"]})).await
}

#[tokio::test]
async fn each_format_is_read_and_no_job_is_new_twice() {
    let boards = Boards::start().await;
    let (_mesh, owner) = start(Shape::Up, &boards).await;
    for kind in ["greenhouse", "lever", "ashby"] {
        owner.ok("jobs.register_source", boards.source(kind, kind)).await;
    }
    let parallel = join_all((0..4).map(|_| owner.ok("jobs.fetch_new", json!({})))).await;
    assert_eq!(parallel.iter().map(|fetch| fetch["new"].as_u64().unwrap()).sum::<u64>(), 3, "{parallel:?}");
    owner.ok("jobs.register_source", boards.feed("/to?/jobs.atom")).await;
    let feed = owner.ok("jobs.register_source", boards.feed("/jobs.rss")).await["source_id"].take();
    let fetched = owner.ok("jobs.fetch_new", json!({"source_id": feed})).await;
    assert_eq!(fetched["fetched"], json!([{"source_id": feed, "label": "/jobs.rss", "new": 3, "skipped": 1}]));
    assert_eq!(owner.ok("jobs.fetch_new", json!({})).await["new"], 1);

    let careers = format!("http://{}/careers", boards.host);
    for (title, url, expected) in [
        (
            "storage",
            "https://acme.example/careers?gh_jid=1",
            json!(["Berlin", "Platform", "2026-03-01T15:00:00Z", "Keep R&D's data."]),
        ),
        (
            "Analyst",
            "https://jobs.ashby.example/acme/1",
            json!(["Oslo; Bergen", "Finance", "2026-03-02T10:00:00Z", "Count."]),
        ),
        ("Café & Bar", "https://feed.example/1", json!([null, null, "2026-03-03T14:00:00Z", "Run the *bar*."])),
        ("翻訳者", "https://atom.example/1", json!([null, null, "2026-03-05T00:00:00Z", "Know <ruby>"])),
        ("Cook", &careers, json!([null, null, null, ""])),
        (
            "Designer",
            "https://jobs.lever.example/acme/7",
            json!(["Lisbon", "Brand", null, "Draw.\n\n### You have\n* Taste\n\nApply soon."]),
        ),
    ] {
        let job = find(&owner, title).await;
        let got = json!(["location", "department", "posted_at", "description"].map(|key| &job[key]));
        assert_eq!((job["url"].as_str(), got), (Some(url), expected));
    }

    // A large board, with a discarded job, a repeated one, and values that the database would refuse.
    let discarded = json!({"job_cache_id": find(&owner, "storage").await["job_cache_id"]});
    owner.ok("jobs.discard", discarded.clone()).await;
    let mut jobs: Vec<_> = (1..=1100).map(|id| greenhouse_job(id, "Clerk", &"x".repeat(1000))).collect();
    jobs.push(jobs[7].clone());
    jobs.push(greenhouse_job(2001, "Odd\0one", &"\0\u{1}é".repeat(300_000)));
    jobs.push(greenhouse_job(2002, "Twice escaped", "&amp;lt;p&amp;gt;Plain.&amp;lt;/p&amp;gt;"));
    boards.put(GREENHOUSE, json!({"jobs": jobs}).to_string());
    let fetched = owner.ok("jobs.fetch_new", json!({})).await;
    assert_eq!((&fetched["new"], &fetched["failed"]), (&json!(1101), &json!([])));
    assert_eq!(fetched["jobs"].as_array().unwrap().len(), 50);
    assert_eq!(find(&owner, "Twice").await["description"], "Plain.");
    assert_eq!(trouble(&owner, "jobs.show", discarded).await.0, "not_found");
    let page = owner.ok("jobs.list", json!({"query": "clerk", "offset": 1090})).await;
    assert_eq!((&page["total"], page["jobs"].as_array().unwrap().len()), (&json!(1099), 9));

    assert_eq!(owner.ok("jobs.unregister_source", json!({"source_id": feed})).await["jobs_removed"], 3);
    assert_eq!(owner.ok("jobs.list", json!({"query": "Cook"})).await["total"], 0);
}

#[tokio::test]
async fn a_failing_source_is_named_and_stops_no_other() {
    let (boards, unlisted) = (Boards::start().await, Boards::start().await);
    let (mesh, owner) = start(Shape::Up, &boards).await;
    let configure = async |config: Value| {
        mesh.try_apply(&json!({"tenant": "ada", "capabilities": {"jobs": {"config": config}}}).to_string(), &[]).await
    };
    boards.put("/page", "<html><body>Sign in</body></html>");
    boards.put("/half", "<rss version='2.0'><channel><item><title>Cut");
    boards.put("/v0/postings/acme?mode=json", r#"{"ok": false}"#);
    let failing = [
        (boards.feed("/down"), "HTTP 503"),
        (boards.feed("/gone"), "HTTP 404"),
        (boards.feed("/page"), "neither RSS nor Atom"),
        (boards.feed("/half"), "not a whole RSS feed"),
        (boards.source("lever", "lever"), "not a list of Lever postings"),
        (unlisted.feed("/jobs.atom"), "`hosts`"),
        (boards.feed(&format!("/to?http://{}/jobs.rss", unlisted.host)), "`hosts`"),
        (boards.feed(&format!("/to?https://{}/", unlisted.host)), "`hosts`"),
    ];
    for source in failing.iter().map(|(source, _)| source.clone()).chain([boards.source("ashby", "ashby")]) {
        owner.ok("jobs.register_source", source).await;
    }
    let fetched = owner.ok("jobs.fetch_new", json!({})).await;
    assert_eq!((&fetched["new"], &fetched["jobs"][0]["title"]), (&json!(1), &json!("Analyst")));
    let sources = owner.ok("jobs.list_sources", json!({})).await;
    for (source, cause) in &failing {
        for list in [&fetched["failed"], &sources["sources"]] {
            let named = list.as_array().unwrap().iter().find(|each| each["label"] == source["label"]).unwrap();
            assert!(named["failure"].as_str().unwrap().contains(cause), "{named}");
        }
    }

    // The setting takes effect in an open session, in both directions.
    assert!(configure(json!({"hosts": ["https://a.example/"]})).await.failure().contains("item 1 must be a host"));
    let outside = json!({"source_id": sources["sources"][5]["source_id"]});
    configure(json!({"hosts": [boards.host, unlisted.host]})).await.success();
    assert_eq!(owner.ok("jobs.fetch_new", outside.clone()).await["new"], 1);
    assert!(owner.ok("jobs.list_sources", json!({})).await["sources"][5]["failure"].is_null());
    configure(json!({"hosts": [boards.host], "source_timeout_s": 1})).await.success();
    assert_eq!(owner.ok("jobs.fetch_new", outside).await["fetched"], json!([]));
    let hanging = owner.ok("jobs.register_source", boards.feed("/hang")).await;
    let fetched = owner.ok("jobs.fetch_new", json!({"source_id": hanging["source_id"]})).await;
    assert_eq!(fetched["failed"][0]["failure"], "no whole answer within 1 s");
    assert_eq!(trouble(&owner, "jobs.fetch_new", json!({"source_id": NO_ID})).await.0, "not_found");

    // Registering connects to nothing, and nothing is fetched from here on.
    let register = |kind: &str, config: Value| json!({"kind": kind, "label": "x", "config": config});
    for (kind, config) in [
        ("rss", json!({"board": "acme"})),
        ("rss", json!({"url": "ftp://a.example/"})),
        ("rss", json!({"url": "https://me:secret@a.example/"})),
        ("lever", json!({})),
        ("lever", json!({"board": ".."})),
        ("ashby", json!({"board": "a/b"})),
    ] {
        assert_eq!(trouble(&owner, "jobs.register_source", register(kind, config)).await.0, "invalid_args");
    }
    for (kind, url) in [
        ("greenhouse", "https://boards-api.greenhouse.io/v1/boards/a%20b%3F/jobs?content=true"),
        ("lever", "https://api.lever.co/v0/postings/a%20b%3F?mode=json"),
        ("ashby", "https://api.ashbyhq.com/posting-api/job-board/a%20b%3F"),
    ] {
        let source = owner.ok("jobs.register_source", register(kind, json!({"board": "a b?"}))).await;
        assert_eq!(source["url"], url);
        assert_eq!(owner.ok("jobs.register_source", register(kind, json!({"board": "a b?"}))).await, source);
    }
}
