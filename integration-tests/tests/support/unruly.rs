//! What the tests of the supervisor share: the server in `fixtures/unruly`, and ways to look at its children.

use std::{fs, process::Stdio};

use capmesh_proto::registry::v1::{
    CapabilityInfo, GetCapabilityRequest, GetLogsRequest, StreamToolCallRequest, StreamToolCallResponse,
    stream_tool_call_response::Event,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};
use tonic::Streaming;

use crate::harness::*;

/// Makes two tests of each `async fn name(era: &str)`.
macro_rules! in_both_eras {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn initialize_era() {
                super::$test("old").await;
            }

            #[tokio::test]
            async fn discover_era() {
                super::$test("new").await;
            }
        }
    )+};
}
pub(crate) use in_both_eras;

/// A capability that everyone may use, with `transport` laid over the usual one. `TOKEN` may come from a secret.
pub fn add(builder: Builder, id: &str, transport: Value) -> Builder {
    let mut manifest = json!({"id": id, "title": id, "acl": "always", "transport": {
        "kind": "sandbox_stdio", "command": "python3", "args": ["-IS", "/plugin/server.py"], "timeout_s": 100,
    }});
    if transport["kind"] == "http" {
        manifest["transport"] = json!({"timeout_s": 100});
    }
    if transport.get("secrets").is_some() {
        manifest["config"] = json!([{"key": "token", "label": "Token", "type": "secret"}]);
    }
    manifest["transport"].as_object_mut().unwrap().extend(transport.as_object().unwrap().clone());
    let server = fs::read_to_string(fixture("unruly/server.py")).unwrap();
    builder.capability(id, &format!("{manifest:#}"), &[("server.py", &server)])
}

/// Starts the mesh with the tenants `acme` and `bolt`.
pub async fn start(builder: Builder) -> Mesh {
    let mesh = builder.start().await;
    for tenant in ["acme", "bolt"] {
        mesh.apply(&format!("tenant: {tenant}")).await;
    }
    mesh
}

/// A mesh with the one capability `u`, and a session of `acme`.
pub async fn alone(transport: Value) -> (Mesh, Session) {
    let mesh = start(add(Mesh::builder(Shape::Up), "u", transport)).await;
    let session = mesh.session("acme", "user:a").await;
    (mesh, session)
}

pub async fn set_token(mesh: &Mesh, tenant: &str, id: &str, token: &str) {
    mesh.apply(&json!({"tenant": tenant, "capabilities": {id: {"config": {"token": token}}}}).to_string()).await;
}

/// Tells the children of a capability apart.
pub async fn instance(session: &Session, id: &str) -> String {
    session.ok(&format!("{id}_whoami"), json!({})).await["instance"].as_str().unwrap().to_owned()
}

/// Runs Python in the child: `{"value": ...}`, with `"failed"` if it raised.
pub async fn run(session: &Session, id: &str, code: &str) -> Value {
    session.ok(&format!("{id}_run"), json!({"code": code})).await
}

/// The capability's log, each line after its stream's name. An empty tenant stands for all.
pub async fn log(mesh: &Mesh, tenant: &str, id: &str) -> String {
    let request = GetLogsRequest { tenant: tenant.into(), capability_id: id.into(), lines: 1000 };
    let lines = mesh.catalogue(&mesh.admin_key()).get_logs(request).await.unwrap().into_inner().lines;
    lines.iter().map(|line| format!("{}: {}\n", line.stream, line.text)).collect()
}

pub async fn logged(mesh: &Mesh, id: &str, text: &str) {
    eventually(&format!("the log of {id} has `{text}`"), async || log(mesh, "", id).await.contains(text)).await;
}

pub async fn info(mesh: &Mesh, id: &str) -> CapabilityInfo {
    let request = GetCapabilityRequest { tenant: "acme".into(), capability_id: id.into() };
    mesh.catalogue(&mesh.admin_key()).get_capability(request).await.unwrap().into_inner().capability.unwrap()
}

/// Every process below the supervisor that runs in a sandbox or starts one.
pub fn sandboxed(mesh: &Mesh) -> Vec<u32> {
    descendants(mesh.pid(Service::Supervisor))
}

/// Calls `<id>_hang`, and returns the stream once the tool's progress has come.
pub async fn hanging(session: &Session, id: &str, tag: &str) -> Streaming<StreamToolCallResponse> {
    let request = StreamToolCallRequest {
        session_id: session.id.clone(),
        tool: format!("{id}_hang"),
        arguments_json: json!({"tag": tag, "answer": true}).to_string(),
        ..Default::default()
    };
    let mut stream = session.client.clone().stream_tool_call(request).await.unwrap().into_inner();
    match timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap().event {
        Some(Event::Progress(step)) => assert_eq!((step.progress, step.total, &*step.message), (1.0, Some(2.0), tag)),
        other => panic!("{other:?}"),
    }
    stream
}

/// Starts a server that prints its ports, and that ends with its input.
pub async fn listening(command: &mut Command) -> (Child, Vec<u16>) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    (child, line.split(' ').map(|port| port.parse().unwrap()).collect())
}
