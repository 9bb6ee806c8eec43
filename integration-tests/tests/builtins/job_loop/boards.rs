//! Job boards on loopback, with invented postings in each API's documented form.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    http::{StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{harness::*, peers::LOOPBACK};

pub const GREENHOUSE: &str = "/v1/boards/acme/jobs?content=true";

/// In ISO-8859-1. The second item is the Lever posting again, and the last two share a page.
const RSS: &[u8] = b"<?xml version='1.0' encoding='ISO-8859-1'?>\r
<rss version='2.0'><channel><title>Jobs</title><link>https://feed.example/</link><description>Jobs</description>
<item><title>Caf\xe9 &amp; Bar Lead</title><guid>https://feed.example/1</guid><pubDate>Tue, 03 Mar 2026 09:00:00 EST</pubDate>
  <description><![CDATA[<p>Run the <em>bar</em>.</p><script>never()</script>]]></description></item>
<item><title>Designer</title><link>https://jobs.lever.example/acme/7?utm_source=feed</link></item>
<item><description>No title</description></item>
<item><title>Cook</title><link>/careers</link><pubDate>soon</pubDate></item>
<item><title>Waiter</title><link>/careers</link></item>
</channel></rss>";
const ATOM: &str = "\u{feff}<?xml version='1.0' encoding='utf-8'?>
<feed xmlns='http://www.w3.org/2005/Atom'><title>Jobs</title><id>urn:jobs</id><updated>2026-03-05T00:00:00Z</updated>
<entry><title>翻訳者</title><id>urn:1</id><link href='https://atom.example/1'/><updated>2026-03-05T00:00:00Z</updated>
  <summary>Know &lt;ruby&gt;</summary></entry></feed>";

pub struct Boards {
    /// With its port.
    pub host: String,
    pages: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    _server: AbortOnDropHandle<()>,
}

impl Boards {
    /// Besides the pages, `/hang` never answers, `/down` fails, and `/to?ADDRESS` redirects.
    pub async fn start() -> Self {
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let (host, pages) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<HashMap<_, _>>>::default());
        let shared = pages.clone();
        let router = Router::new().fallback(move |uri: Uri| {
            let page = shared.lock().unwrap().get(&uri.to_string()).cloned();
            answer(uri, page)
        });
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        let boards = Self { host, pages, _server: AbortOnDropHandle::new(server) };
        let content = "&lt;p&gt;Keep R&amp;amp;D&amp;#39;s data.&lt;/p&gt;";
        boards.put(GREENHOUSE, json!({"jobs": [greenhouse_job(1, "Storage Engineer", content)]}).to_string());
        let lever = json!([{
            "id": "7", "text": "Designer", "hostedUrl": "https://jobs.lever.example/acme/7",
            "categories": {"location": "Lisbon", "team": "Brand", "commitment": "Full-time"},
            "description": "<div>Draw.</div>", "lists": [{"text": "You have", "content": "<li>Taste</li>"}],
            "additional": "<div>Apply soon.</div>", "country": null,
        }]);
        boards.put("/v0/postings/acme?mode=json", lever.to_string());
        let listed = json!({
            "title": "Analyst", "location": "Oslo", "secondaryLocations": [{"location": "Bergen"}], "isListed": true,
            "department": "Finance", "descriptionHtml": "<p>Count.</p>", "jobUrl": "https://jobs.ashby.example/acme/1",
            "publishedAt": "2026-03-02T10:00:00.000+00:00",
        });
        let unlisted = json!({"title": "Hidden", "isListed": false, "jobUrl": "https://jobs.ashby.example/acme/2"});
        boards.put("/posting-api/job-board/acme", json!({"apiVersion": "1", "jobs": [listed, unlisted]}).to_string());
        boards.put("/jobs.rss", RSS);
        boards.put("/jobs.atom", ATOM);
        boards
    }

    pub fn put(&self, path: &str, body: impl Into<Vec<u8>>) {
        self.pages.lock().unwrap().insert(path.into(), body.into());
    }

    /// The arguments that register acme's board of this kind.
    pub fn source(&self, kind: &str, label: &str) -> Value {
        json!({"kind": kind, "label": label, "config": {"board": "acme", "base_url": format!("http://{}", self.host)}})
    }

    /// The arguments that register a feed, labelled with its path.
    pub fn feed(&self, path: &str) -> Value {
        json!({"kind": "rss", "label": path, "config": {"url": format!("http://{}{path}", self.host)}})
    }
}

pub fn greenhouse_job(id: u64, title: &str, content: &str) -> Value {
    json!({
        "id": id, "internal_job_id": null, "title": title, "updated_at": "2026-03-01T10:00:00-05:00",
        "location": {"name": "Berlin"}, "absolute_url": format!("https://acme.example/careers?gh_jid={id}"),
        "metadata": null, "content": content, "departments": [{"id": 3, "name": "Platform"}], "offices": [],
    })
}

async fn answer(uri: Uri, page: Option<Vec<u8>>) -> Response {
    match uri.path() {
        "/hang" => std::future::pending().await,
        "/down" => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        "/to" => Redirect::temporary(uri.query().unwrap()).into_response(),
        _ => page.ok_or(StatusCode::NOT_FOUND).into_response(),
    }
}
