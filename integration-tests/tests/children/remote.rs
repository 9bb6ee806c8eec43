//! Remote servers, over each kind of HTTP transport.

use std::fs;

use capmesh_proto::registry::v1::{CapabilityInfo, InstallCapabilityRequest};
use tokio::process::{Child, Command};
use tonic::Status;

use crate::{harness::*, unruly::*};

const KINDS: [(&str, &str); 8] = [
    ("json", "old"),
    ("stream", "old"),
    ("sse", "old"),
    ("json", "new"),
    ("stream", "new"),
    ("gzip", "old"),
    ("deflate", "new"),
    ("mislabelled", "old"),
];

/// The server, and a `transport` that leads to it.
pub async fn serve(style: &str, era: &str) -> (Child, Value) {
    let mut python = Command::new("python3");
    python.arg("-B").arg(fixture("unruly/remote.py")).env("STYLE", style).env("ERA", era);
    let (server, ports) = listening(python.stderr(std::process::Stdio::null())).await;
    (server, json!({"kind": "http", "url": format!("http://127.0.0.1:{}/mcp", ports[0])}))
}

/// Installs `transport` as the capability `own` of `acme`.
async fn install(mesh: &Mesh, transport: &Value) -> Result<CapabilityInfo, Status> {
    let dir = scratch_dir();
    let manifest = json!({"id": "own", "title": "Own", "acl": "always", "transport": transport});
    fs::write(dir.path().join("manifest.yaml"), manifest.to_string()).unwrap();
    let tar = Command::new("tar").args(["-c", "manifest.yaml"]).current_dir(dir.path()).output().await.unwrap();
    let request = InstallCapabilityRequest { tenant: "acme".into(), chunk: tar.stdout };
    let installed = mesh.catalogue(&mesh.admin_key()).install_capability(futures::stream::iter([request])).await?;
    Ok(installed.into_inner().capability.unwrap())
}

#[tokio::test]
async fn every_transport_carries_calls_exactly_and_within_the_size_limit() {
    for (style, era) in KINDS {
        let (_server, transport) = serve(style, era).await;
        let (_mesh, session) = alone(transport).await;
        let exact = json!({"n": 9007199254740993_u64, "text": "é\n"});
        assert_eq!(session.ok("u_echo", exact.clone()).await, exact, "{style} {era}");
        assert!(session.ok("u_big", json!({"size": 8 << 20})).await == "x".repeat(8 << 20), "{style} {era}");
        assert_eq!(session.refused("u_big", json!({"size": 17 << 20})).await, Reason::LimitExceeded, "{style} {era}");
        assert_eq!(session.ok("u_big", json!({"size": 2})).await, "xx", "{style} {era}");
    }
}

#[tokio::test]
async fn progress_and_cancellation_cross_http() {
    for style in ["stream", "sse"] {
        let (_server, transport) = serve(style, "old").await;
        let (_mesh, session) = alone(transport).await;
        drop(hanging(&session, "u", style).await);
        eventually("the server is told", async || session.ok("u_cancellations", json!({})).await["count"] == 1).await;
    }
}

#[tokio::test]
async fn a_sessionless_request_repeats_its_routing_in_headers() {
    let (_server, transport) = serve("json", "new").await;
    let (_mesh, session) = alone(transport).await;
    let headers = session.ok("u_whoami", json!({"region": "Zürich"})).await["headers"].take();
    let sent = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region"].map(|name| headers[name].clone());
    assert_eq!(sent, ["2026-07-28", "tools/call", "whoami", "=?base64?WsO8cmljaA==?="]);
}

#[tokio::test]
async fn the_session_object_is_sent_only_with_send_context() {
    let (_server, silent) = serve("json", "old").await;
    let mut telling = silent.clone();
    telling["send_context"] = json!(true);
    let mesh = start(add(add(Mesh::builder(Shape::Up), "silent", silent), "telling", telling)).await;
    let session = mesh.session("acme", "user:a").await;
    let seen = session.ok("silent_whoami", json!({})).await.to_string();
    assert!(!seen.contains("acme"), "{seen}");
    assert_eq!(session.ok("telling_whoami", json!({})).await["meta"]["capmesh/session"]["owner_id"], "acme");
}

#[tokio::test]
async fn each_tenant_s_secret_goes_in_its_own_header_and_into_no_error() {
    let (_server, mut transport) = serve("json", "old").await;
    transport["secrets"] = json!({"Authorization": "Bearer {token}"});
    transport["headers"] = json!({"X-Plain": "plain"});
    let (mesh, _) = alone(transport).await;
    for tenant in ["acme", "bolt"] {
        set_token(&mesh, tenant, "u", &format!("{tenant}-token")).await;
        let session = mesh.session(tenant, "user:a").await;
        let headers = session.ok("u_whoami", json!({})).await["headers"].take();
        assert_eq!([&headers["authorization"], &headers["x-plain"]], [&format!("Bearer {tenant}-token"), "plain"]);
    }
    set_token(&mesh, "acme", "u", "wrong-token").await;
    let status = mesh.session("acme", "user:a").await.call("u_whoami", json!({})).await.unwrap_err();
    assert!(status.message().contains("401 Unauthorized: [redacted] is not known here"), "{status}");
    assert!(!mesh.logs().contains("wrong-token"));
}

#[tokio::test]
async fn a_lost_session_is_opened_again_and_a_lost_server_is_unavailable() {
    let (mut server, transport) = serve("stream", "old").await;
    let (_mesh, session) = alone(transport).await;
    session.ok("u_forget", json!({})).await;
    instance(&session, "u").await;
    assert_eq!(session.refused("u_crash", json!({})).await, Reason::CapabilityCrashed);
    server.wait().await.unwrap();
    assert_eq!(session.refused("u_whoami", json!({})).await, Reason::CapabilityUnavailable);
}

#[tokio::test]
async fn a_redirect_on_the_same_origin_is_followed_and_a_400_can_mean_a_lost_session() {
    let (_server, mut transport) = serve("400", "old").await;
    transport["url"] = transport["url"].as_str().unwrap().replace("/mcp", "/moved").into();
    let (_mesh, session) = alone(transport).await;
    session.ok("u_forget", json!({})).await;
    assert_eq!(session.call("u_whoami", json!({})).await.unwrap().outcome(), Outcome::Failed);
    assert_eq!(session.ok("u_whoami", json!({})).await["headers"][":path"], "/mcp");
}

#[tokio::test]
async fn a_secret_can_go_in_the_query() {
    let (_server, mut transport) = serve("json", "old").await;
    transport["url"] = format!("{}?v=1", transport["url"].as_str().unwrap()).into();
    transport["secrets"] = json!({"?apiKey": "{token}"});
    let (mesh, _) = alone(transport).await;
    set_token(&mesh, "acme", "u", "a&b=c").await;
    let seen = mesh.session("acme", "user:a").await.ok("u_whoami", json!({})).await;
    assert_eq!(seen["headers"][":path"], "/mcp?v=1&apiKey=a%26b%3Dc");
}

#[tokio::test]
async fn a_server_cannot_send_its_client_elsewhere() {
    let ((_first, elsewhere), (_second, mut moved)) = (serve("elsewhere", "old").await, serve("json", "old").await);
    moved["url"] = moved["url"].as_str().unwrap().replace("/mcp", "/away").into();
    let mesh = start(add(add(Mesh::builder(Shape::Up), "elsewhere", elsewhere), "moved", moved)).await;
    for (id, cause) in [("elsewhere", "another origin"), ("moved", "HTTP 307")] {
        let problem = info(&mesh, id).await.problem;
        assert!(problem.contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn a_tenant_s_url_reaches_a_private_address_only_if_the_operator_allows_it() {
    let (_server, transport) = serve("stream", "old").await;
    let mut mesh = start(Mesh::builder(Shape::Up)).await;
    let refused = install(&mesh, &transport).await.unwrap_err();
    assert!(refused.message().contains("127.0.0.1 is a loopback address"), "{refused}");
    mesh.set_env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1");
    mesh.restart().await;
    install(&mesh, &transport).await.unwrap();
    instance(&mesh.session("acme", "user:a").await, "own").await;
}
