//! Starting, stopping and being killed.

use std::{fs, os::unix::fs::MetadataExt};

use capmesh_proto::registry::v1::{
    CallToolRequest, JudgeTurnRequest, OpenSessionRequest, StreamToolCallRequest, Verdict,
    stream_tool_call_response::Event,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};

use crate::harness::*;

const TENANT: &str = "
tenant: acme
capabilities: {diary: {config: {heading: Monday}}}
roles: {guest: {capabilities: [diary]}}
subjects:
  code:a: {role: guest, config: {diary: {max_entries: 3}}}
  code:unlimited: {role: guest}
";

in_both_shapes!(
    what_was_acknowledged_survives_kill_9,
    kill_9_amid_writes_loses_none_that_was_acknowledged,
    shutdown_finishes_calls_flushes_audit_and_leaves_no_process,
    an_ordinary_user_can_run_it_from_a_long_state_dir,
);

async fn diary(builder: Builder) -> Mesh {
    let mesh = builder.fixture("diary").start().await;
    mesh.apply(TENANT).await;
    mesh
}

fn offspring(mesh: &Mesh) -> Vec<u32> {
    mesh.services().into_iter().flat_map(|service| descendants(mesh.pid(service))).collect()
}

async fn what_was_acknowledged_survives_kill_9(shape: Shape) {
    let mut mesh = diary(Mesh::builder(shape).private_postgres()).await;
    let (admin_key, key) = (mesh.admin_key(), mesh.key(KeyKind::Subject, "acme", "code:a").await);
    let session = mesh.open(&key, OpenSessionRequest::default()).await.unwrap();
    let once = CallToolRequest {
        idempotency_key: "once".into(),
        turn_id: "1".into(),
        ..session.request("write", json!({"text": "first"}))
    };
    let first = session.send(once.clone()).await.unwrap();
    session.ok("write", json!({"text": "second"})).await;
    mesh.apply("{tenant: acme, capabilities: {diary: {config: {heading: Tuesday}}}}").await;

    let orphans = offspring(&mesh);
    assert!(!orphans.is_empty());
    mesh.kill_all();
    mesh.start().await;
    eventually("nothing outlives the killed mesh", async || !orphans.iter().any(|pid| is_running(*pid))).await;

    assert_eq!(mesh.admin_key(), admin_key);
    let mut session = Session { client: mesh.sessions(&key), ..session };
    assert_eq!(session.ok("read", json!({})).await, json!({"entries": ["first", "second"], "heading": "Tuesday"}));
    let again = session.send(once).await.unwrap();
    assert_eq!((again.replayed, again.call_id, again.result_json), (true, first.call_id, first.result_json));
    let claim = JudgeTurnRequest { session_id: session.id.clone(), turn_id: "1".into(), answer: "Written down".into() };
    assert_eq!(session.client.judge_turn(claim).await.unwrap().get_ref().verdict(), Verdict::Ok);
    session.ok("write", json!({"text": "third"})).await;
    assert_eq!(session.refused("write", json!({"text": "fourth"})).await, Reason::QuotaExhausted);
}

async fn kill_9_amid_writes_loses_none_that_was_acknowledged(shape: Shape) {
    let mut mesh = diary(Mesh::builder(shape).private_postgres()).await;
    let session = mesh.session("acme", "code:unlimited").await;
    let (acknowledge, mut written) = tokio::sync::mpsc::unbounded_channel();
    for writer in 0..4 {
        let (session, acknowledge) = (session.clone(), acknowledge.clone());
        tokio::spawn(async move {
            for text in (0..1000).map(|count| json!(format!("{writer}.{count}"))) {
                match session.call("write", json!({"text": text})).await {
                    Ok(response) if response.outcome() == Outcome::Succeeded => acknowledge.send(text).unwrap(),
                    _ => break,
                }
            }
        });
    }
    drop(acknowledge);
    let mut acknowledged = Vec::new();
    while let Some(text) = written.recv().await {
        acknowledged.push(text);
        if acknowledged.len() == 30 {
            mesh.kill_all();
        }
    }
    assert!(acknowledged.len() >= 30);

    mesh.start().await;
    let session = Session { client: mesh.sessions(&mesh.admin_key()), ..session };
    let read = session.ok("read", json!({})).await;
    acknowledged.retain(|text| !read["entries"].as_array().unwrap().contains(text));
    assert_eq!(acknowledged, [] as [Value; 0], "these were lost");
}

async fn shutdown_finishes_calls_flushes_audit_and_leaves_no_process(shape: Shape) {
    let mut mesh = diary(Mesh::builder(shape).private_postgres()).await;
    let mut session = mesh.session("acme", "code:a").await;
    let slow = StreamToolCallRequest {
        session_id: session.id.clone(),
        tool: "write".into(),
        arguments_json: json!({"text": "last words", "seconds": 2}).to_string(),
        ..Default::default()
    };
    let mut events = session.client.stream_tool_call(slow).await.unwrap().into_inner();
    assert!(matches!(events.message().await.unwrap().unwrap().event, Some(Event::Progress(_))));
    // A refusal's audit entry is batched, so only the flush at shutdown can save it.
    assert_eq!(session.refused("no_such_tool", json!({})).await, Reason::UnknownTool);
    let children = offspring(&mesh);

    mesh.signal(Service::Registry, Signal::SIGINT);
    let last = events.message().await.unwrap().unwrap().event;
    assert!(matches!(&last, Some(Event::Result(result)) if result.outcome() == Outcome::Succeeded), "{last:?}");
    assert!(mesh.exited(Service::Registry).await.success());
    mesh.stop().await;
    eventually("no child is left", async || !children.iter().any(|pid| is_running(*pid))).await;
    assert!(!mesh.state_dir().join("address").exists() && !mesh.state_dir().join("postgres/postmaster.pid").exists());
    assert!(!mesh.logs().contains("gave up"));

    mesh.start().await;
    let audit = mesh.cli(&["audit", "--action", "call", "--json"]).await.json();
    let mut results: Vec<_> =
        audit["entries"].as_array().unwrap().iter().map(|it| it["result"].as_str().unwrap()).collect();
    results.sort_unstable();
    assert_eq!(results, ["SUCCEEDED", "UNKNOWN_TOOL"]);
}

async fn an_ordinary_user_can_run_it_from_a_long_state_dir(shape: Shape) {
    let mesh = diary(Mesh::builder(shape).ordinary_user().private_postgres().state_dir(&"long ".repeat(40))).await;
    assert_ne!(mesh.state_dir().metadata().unwrap().uid(), 0);
    mesh.session("acme", "code:a").await.ok("write", json!({"text": "hello"})).await;
}

#[tokio::test]
async fn services_start_in_any_order() {
    use Service::*;
    for order in [
        [Registry, Config, Quota, Store, Hostdesk, Supervisor],
        [Supervisor, Hostdesk, Store, Quota, Config, Registry],
        [Quota, Supervisor, Registry, Hostdesk, Config, Store],
    ] {
        let mut mesh = Mesh::builder(Shape::Split).fixture("diary").prepare().await;
        for service in order {
            mesh.spawn(service);
            eventually("it is alive without its peers", async || mesh.health(service, "liveness").await).await;
        }
        mesh.start().await;
        mesh.apply(TENANT).await;
        mesh.session("acme", "code:a").await.ok("write", json!({"text": "hello"})).await;
    }
}

#[tokio::test]
async fn each_service_can_be_killed_and_started_alone() {
    let mut mesh = diary(Mesh::builder(Shape::Split)).await;
    let session = mesh.session("acme", "code:a").await;
    session.ok("write", json!({"text": "kept"})).await;
    for service in mesh.services() {
        mesh.kill(service).await;
        mesh.start().await;
        let read = async || session.call("read", json!({})).await.ok().filter(|it| it.outcome() == Outcome::Succeeded);
        let response = wait_for(&format!("calls work once {service:?} is back"), read).await;
        assert_eq!(structured(&response)["entries"], json!(["kept"]));
    }
}

#[tokio::test]
async fn the_private_database_is_durable_and_closed_to_other_users() {
    let mesh = Mesh::builder(Shape::Up).private_postgres().start().await;
    let settings =
        "SELECT current_setting('fsync'), current_setting('synchronous_commit'), current_setting('listen_addresses')";
    let settings: (String, String, String) = sqlx::query_as(settings).fetch_one(&mesh.database().await).await.unwrap();
    assert_eq!(settings, ("on".into(), "on".into(), String::new()));

    let metadata = |name| mesh.state_dir().join(name).metadata().unwrap();
    assert_eq!(metadata("postgres").uid(), if geteuid().is_root() { 64990 } else { geteuid().as_raw() });
    let modes = [".", "postgres", "admin.key", "encryption.key"].map(|name| metadata(name).mode() & 0o777);
    assert_eq!(modes, [0o700, 0o700, 0o600, 0o600]);
}

#[tokio::test]
async fn up_ends_with_its_private_database_and_recovers_it() {
    let mut mesh = diary(Mesh::builder(Shape::Up).private_postgres().state_dir(&"long ".repeat(40))).await;
    mesh.session("acme", "code:a").await.ok("write", json!({"text": "kept"})).await;
    let pid_file = fs::read_to_string(mesh.state_dir().join("postgres/postmaster.pid")).unwrap();
    kill(Pid::from_raw(pid_file.lines().next().unwrap().parse().unwrap()), Signal::SIGKILL).unwrap();
    assert_eq!(mesh.exited(Service::Registry).await.code(), Some(1));
    assert!(mesh.logs().contains("error: PostgreSQL ended"));

    mesh.start().await;
    assert_eq!(mesh.session("acme", "code:a").await.ok("read", json!({})).await["entries"], json!(["kept"]));
}

#[tokio::test]
async fn two_meshes_cannot_share_a_state_dir() {
    let mesh = Mesh::builder(Shape::Up).start().await;
    let state_dir = mesh.state_dir().to_str().unwrap();
    let second = mesh.cli(&["up", "--state-dir", state_dir, "--listen", "127.0.0.1:0"]).await;
    assert!(second.failure().contains("another `capmesh up` is using"));
    mesh.cli(&["capabilities", "--state-dir", state_dir]).await.success();
}
