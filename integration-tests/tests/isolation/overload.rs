//! Too many requests, too many bytes, and SIGTERM amid calls.

use std::{io::Write, net::TcpStream, time::Duration};

use capmesh_proto::registry::v1::{
    CallToolRequest, CloseSessionsRequest, StreamToolCallRequest, StreamToolCallResponse,
};
use futures::future::join_all;
use nix::sys::signal::Signal;
use tonic::{Code, Streaming};
use tonic_types::StatusExt;

use crate::{errand::*, harness::*};

const MIB: f64 = (1 << 20) as f64;

async fn start(builder: Builder, metrics: &Metrics) -> (Mesh, Session) {
    let mesh = builder.errand(&Errand::new("e").multiplex()).env("CAPMESH_METRICS", metrics.address()).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "code:a").await;
    (mesh, session)
}

/// A call that runs until its stream is dropped.
async fn occupy(session: &Session, bytes: usize) -> Streaming<StreamToolCallResponse> {
    let arguments_json = json!({"steps": [{"sleep": 100}], "padding": "x".repeat(bytes)}).to_string();
    let (session_id, tool) = (session.id.clone(), "e_run".into());
    let request = StreamToolCallRequest { session_id, tool, arguments_json, ..Default::default() };
    session.client.clone().stream_tool_call(request).await.unwrap().into_inner()
}

#[tokio::test]
async fn requests_beyond_the_limit_are_refused_with_a_retry_hint() {
    let metrics = Metrics::reserve();
    let (mesh, session) = start(Mesh::builder(Shape::Up).gateway().env("CAPMESH_MAX_REQUESTS", 3), &metrics).await;
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "code:a").await);
    eventually("nothing is open", async || metrics.value("capmesh_open_requests", &[]).await == 0.0).await;
    let running = join_all([0; 3].map(|bytes| occupy(&session, bytes))).await;

    // The running calls never end by themselves, so none of these can have waited for a place.
    let refusal = session.call("e_run", json!({})).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert_eq!(refusal.get_details_retry_info().unwrap().retry_delay, Some(Duration::from_secs(1)));
    assert_eq!(reason(Err::<(), _>(refusal)), Reason::Overloaded);
    let rest = http.rest("e", "run", "{}").await;
    assert_eq!((rest.status, rest.header("retry-after"), &rest.json()["reason"]), (503, "1", &json!("OVERLOADED")));
    assert_eq!(rest.json()["detail"], "over the limit of 3 open requests in all");
    assert!(mesh.health(Service::Registry, "").await);
    // Whoever would stop the flood still gets in.
    let owner = mesh.key(KeyKind::Owner, "acme", "").await;
    let close = CloseSessionsRequest { subject: "code:other".into(), ..Default::default() };
    mesh.sessions(&owner).close_sessions(close).await.unwrap();

    drop(running);
    eventually("calls are taken again", async || session.call("e_run", json!({})).await.is_ok()).await;

    // A call with a key runs on when its caller has gone, and so it still counts.
    eventually("nothing is open", async || metrics.value("capmesh_open_requests", &[]).await == 0.0).await;
    let steps = json!({"steps": [insert("begun", json!({})), {"sleep": 100}]});
    let keyed = CallToolRequest { idempotency_key: "k".into(), ..session.request("e_run", steps) };
    let begun = eventually("it runs", async || !Admin::new(&mesh, "acme", "e").records("begun").await.is_empty());
    tokio::select! { ended = session.send(keyed) => panic!("{ended:?}"), () = begun => {} }
    let _running = join_all([0; 2].map(|bytes| occupy(&session, bytes))).await;
    assert_eq!(session.refused("e_run", json!({})).await, Reason::Overloaded);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_flood_of_large_requests_stays_within_the_byte_budget() {
    let metrics = Metrics::reserve();
    let (mesh, session) = start(Mesh::builder(Shape::Up).env("CAPMESH_MAX_REQUESTS_MB", 20), &metrics).await;
    let mut running = Vec::new();
    for _ in 0..6 {
        running.push(occupy(&session, 3 << 20).await);
    }
    assert!(metrics.value("capmesh_open_request_bytes", &[]).await > 18.0 * MIB);
    session.ok("e_run", json!({})).await;

    let before = metrics.value("process_resident_memory_bytes", &[]).await;
    let large = session.request("e_run", json!({"padding": "x".repeat(3 << 20)}));
    let flood = (0..16).map(|_| async {
        let client = Session { client: mesh.sessions(&mesh.admin_key()), ..session.clone() };
        for _ in 0..8 {
            assert_eq!(reason(client.send(large.clone()).await), Reason::Overloaded);
        }
    });
    join_all(flood).await;
    let grown = metrics.value("process_resident_memory_bytes", &[]).await - before;
    assert!(grown < 128.0 * MIB, "384 MiB of requests took {} MiB", grown / MIB);

    drop(running);
    eventually("the bytes are free", async || metrics.value("capmesh_open_request_bytes", &[]).await == 0.0).await;
    session.send(large).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sigterm_turns_new_requests_away_and_finishes_those_in_flight() {
    let metrics = Metrics::reserve();
    let (mut mesh, session) = start(Mesh::builder(Shape::Up).gateway(), &metrics).await;
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "code:a").await);
    // Neither a client that stays silent nor one that stops amid its greeting holds the shutdown up.
    let connect = || TcpStream::connect(mesh.address(Service::Registry)).unwrap();
    let (_silent, mut stuck) = (connect(), connect());
    stuck.write_all(b"PRI * HTTP/2").unwrap();
    let steps = json!({"steps": [insert("begun", json!({})), {"sleep": 3}, insert("ended", json!({}))]});
    let stop = async {
        eventually("both have begun", async || Admin::new(&mesh, "acme", "e").records("begun").await.len() == 2).await;
        mesh.signal(Service::Registry, Signal::SIGTERM);
        eventually("it is not ready", async || metrics.get("/readyz").await.status == 503).await;
        assert_eq!(metrics.get("/healthz").await.status, 200);
        eventually("gRPC is closed", async || !mesh.health(Service::Registry, "liveness").await).await;
    };
    let (grpc, rest, ()) = tokio::join!(session.ok("e_run", steps.clone()), http.rest("e", "run", &steps), stop);
    assert!(grpc["replies"][2]["error"].is_null() && rest.status == 200, "{grpc} {rest:?}");
    assert!(mesh.exited(Service::Registry).await.success());

    mesh.set_env("CAPMESH_DRAIN_TIMEOUT", "200ms");
    mesh.start().await;
    assert_eq!(Admin::new(&mesh, "acme", "e").records("ended").await.len(), 2);
    assert!(!mesh.logs().contains("gave up"));
    let _endless = occupy(&mesh.session("acme", "code:a").await, 0).await;
    mesh.stop().await;
    assert!(mesh.logs().contains("gave up on calls in flight after 200ms"));
}
