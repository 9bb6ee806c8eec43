//! Capabilities whose child the host keeps running.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Router, routing::get};
use nix::sys::signal::Signal;
use sqlx::AssertSqlSafe;

use crate::{
    errand::*,
    harness::*,
    peers::{ALLOW_PRIVATE, LOOPBACK},
};

fn resident(id: &str) -> Errand {
    Errand::new(id).multiplex().with("resident", json!(true))
}

/// The resident servers below these processes.
fn running(supervisors: &[u32]) -> Vec<u32> {
    let read =
        |pid: &u32, file: &str| String::from_utf8(fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).unwrap();
    let is_resident =
        |pid: &u32| read(pid, "comm").starts_with("python") && read(pid, "environ").contains("CAPMESH_RESIDENT");
    supervisors.iter().flat_map(|pid| descendants(*pid)).filter(is_resident).collect()
}

/// Without a token, an op is the resident's own.
fn as_resident(mut op: Value) -> Value {
    op["call_token"] = "".into();
    op
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_example_polls_stores_and_publishes_without_any_call() {
    let (page, listener) = (Arc::new(Mutex::new("one")), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (address, served) = (listener.local_addr().unwrap(), page.clone());
    tokio::spawn(
        axum::serve(listener, Router::new().route("/", get(async move || *served.lock().unwrap()))).into_future(),
    );
    let builder = Mesh::builder(Shape::Up).env(ALLOW_PRIVATE, LOOPBACK).env("CAPMESH_CHILD_IDLE", "200ms");
    let mesh = builder.folder(repository("capabilities/examples/watcher")).start().await;
    let config = json!({"url": format!("http://{address}/"), "hosts": [address.to_string()], "every_s": 1});
    mesh.apply("tenant: idle").await;
    mesh.apply(
        &json!({"tenant": "acme", "capabilities": {"watcher": {"enabled": true, "config": config}}}).to_string(),
    )
    .await;
    let (admin, children) = (Admin::new(&mesh, "acme", "watcher"), || running(&[mesh.pid(Service::Supervisor)]));
    eventually("it has seen the page", async || admin.records("changes").await.len() == 1).await;
    let first = children();
    *page.lock().unwrap() = "two";
    eventually("it has seen the change", async || admin.records("changes").await.len() == 2).await;
    assert_eq!(mesh.cli(&["events", "list", "--tenant", "acme"]).await.success().matches("page.changed").count(), 2);
    for session in [mesh.session("acme", "user:1").await, mesh.session("acme", "").await] {
        assert_eq!(session.ok("watcher_changes", json!({})).await["changes"].as_array().unwrap().len(), 2);
    }
    assert_eq!((first.len(), &first), (1, &children()));

    mesh.apply("{tenant: acme, capabilities: {watcher: {enabled: false}}}").await;
    eventually("it has stopped", async || children().is_empty()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_resident_acts_as_a_machine_within_its_share_and_is_restarted() {
    let ops = ["capability.invoke", "capstore.insert", "subject.issue"];
    let one = resident("one")
        .host_ops(&ops)
        .with("calls", json!(["open", "closed"]))
        .with("transport.secrets", json!({"TOKEN": "{token}"}));
    let one = one.with("config", json!([{"key": "token", "type": "secret"}]));
    let (open, closed) = (Errand::new("open"), Errand::new("closed").with("acl", json!("role_granted")));
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_TENANT_RESIDENTS", 1).errand(&open).errand(&closed);
    let mesh = builder.errand(&one).errand(&resident("two").with("enabled_by_default", json!(false))).start().await;
    mesh.apply("{tenant: acme, capabilities: {one: {config: {token: first}}}, roles: {all: {capabilities: [closed]}}}")
        .await;
    let (user, owner) = (mesh.session_as("acme", "user:1", &["all"]).await, mesh.owner_session("acme").await);
    user.step("one_run", json!({"write": ["/tmp/mark", "x", 1]})).await;
    assert_eq!(owner.step("one_run", json!({"read": "/tmp/mark"})).await, "x", "all callers share the one child");

    let invoke =
        |tool: &str| json!({"op": "capability.invoke", "tool": tool, "arguments": {"steps": [{"session": "caller"}]}});
    let [own, denied, granted] = user
        .steps("one_run", [as_resident(invoke("open/run")), as_resident(invoke("closed/run")), invoke("closed/run")])
        .await;
    assert!(own["result"].to_string().contains("machine"), "{own}");
    assert_eq!((&denied["code"], &granted["outcome"]), (&json!("permission_denied"), &json!("succeeded")));
    assert_eq!(
        owner.step("one_run", as_resident(json!({"op": "subject.issue", "key": "k"}))).await["code"],
        "permission_denied"
    );
    user.steps("one_run", [insert("rows", json!({})), as_resident(insert("rows", json!({})))]).await;
    let rows = Admin::new(&mesh, "acme", "one").records("rows").await;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &*row.subject)), ["user:1", ""]);

    let children = || running(&[mesh.pid(Service::Supervisor)]);
    let before = children();
    assert_eq!(user.refused("one_run", json!({"steps": [{"exit": 3}]})).await, Reason::CapabilityCrashed);
    eventually("it is back without a call", async || children().len() == 1 && children() != before).await;
    let digest = user.step("one_run", json!({"digest": "TOKEN"})).await;
    mesh.apply("{tenant: acme, capabilities: {one: {config: {token: second}}}}").await;
    assert_ne!(user.step("one_run", json!({"digest": "TOKEN"})).await, digest);

    mesh.apply("{tenant: acme, capabilities: {two: {enabled: true}}}").await;
    mesh.apply("{tenant: other, capabilities: {two: {enabled: true}}}").await;
    mesh.session("other", "user:1").await.ok("two_run", json!({})).await;
    eventually("the bound shows", async || mesh.info("acme", "two").await.problem.contains("resident children")).await;
    assert_eq!(children().len(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn among_replicas_there_is_one_child_and_never_two() {
    let mut mesh = Mesh::builder(Shape::Split).errand(&resident("one")).prepare().await;
    let (port, first) = (Port::reserve(), mesh.address(Service::Supervisor));
    mesh.set_env("CAPMESH_SUPERVISOR_ADDRESS", format!("{first}, {}", port.address()));
    let second = mesh.spawn_replica(Service::Supervisor, &port);
    mesh.start().await;
    mesh.apply("tenant: acme").await;
    let supervisors = [mesh.pid(Service::Supervisor), second.id().unwrap()];
    let other_than = async |old: u32| {
        let look = async || {
            let now = running(&supervisors);
            assert!(now.iter().filter(|pid| is_running(**pid)).count() <= 1, "{now:?}");
            now.into_iter().find(|pid| *pid != old)
        };
        wait_for("another child runs", look).await
    };
    let child = other_than(0).await;

    // The registry that has the lease freezes, so its child must end before another may start.
    let (_registry, _) = mesh.replica(Service::Registry).await;
    mesh.signal(Service::Registry, Signal::SIGSTOP);
    eventually("the child is ended", async || !is_running(child)).await;
    mesh.signal(Service::Registry, Signal::SIGCONT);
    let child = other_than(child).await;

    let host = supervisors.into_iter().find(|pid| running(&[*pid]) == [child]).unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(host as i32), Signal::SIGKILL).unwrap();
    other_than(child).await;
    mesh.session("acme", "user:1").await.ok("one_run", json!({})).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_running_call_outlives_an_upgrade_the_switch_and_shutdown() {
    let one = resident("one").host_ops(&["capstore.insert"]);
    let mut mesh = Mesh::builder(Shape::Up).errand(&one).start().await;
    mesh.apply("tenant: acme").await;
    let (session, database) = (mesh.session("acme", "user:1").await, mesh.database().await);
    let (admin, supervisor) = (Admin::new(&mesh, "acme", "one"), mesh.pid(Service::Supervisor));
    // Longer than a renewal and the grace together.
    let slow =
        async |mark: &str| session.ok("one_run", json!({"steps": [insert(mark, json!({})), {"sleep": 6}]})).await;
    let begun = async |mark: &str| eventually("the call runs", async || admin.records(mark).await.len() == 1).await;

    let (_, first) = tokio::join!(slow("upgrade"), async {
        begun("upgrade").await;
        let first = running(&[supervisor]);
        mesh.upgrade_errand(&one.with("title", json!("Second"))).await;
        first
    });
    tokio::join!(slow("switch"), async {
        begun("switch").await;
        let second = running(&[supervisor]);
        assert!(second.len() == 1 && second != first);
        mesh.apply("{tenant: acme, capabilities: {one: {enabled: false}}}").await;
    });
    eventually("it has stopped", async || running(&[supervisor]).is_empty()).await;

    mesh.apply("{tenant: acme, capabilities: {one: {enabled: true}}}").await;
    let is_leased = "SELECT leased_until > now() FROM capmesh_registry.residents";
    tokio::join!(slow("shutdown"), async {
        begun("shutdown").await;
        assert!(sqlx::query_scalar::<_, bool>(is_leased).fetch_one(&database).await.unwrap());
        mesh.signal(Service::Registry, Signal::SIGTERM);
    });
    assert!(mesh.exited(Service::Registry).await.success());
    assert!(!mesh.logs().contains("gave up on"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn shutdown_waits_for_an_op_outside_any_call() {
    let mut mesh = Mesh::builder(Shape::Up).errand(&resident("one").host_ops(&["capstore.insert"])).start().await;
    mesh.apply("tenant: acme").await;
    let (session, database) = (mesh.session("acme", "user:1").await, mesh.database().await);
    session.step("one_run", insert("rows", json!({}))).await;
    let (schema, host) = (mesh.schema_of("one").await, mesh.pid(Service::Supervisor));
    let mut lock = database.begin().await.unwrap();
    sqlx::query(AssertSqlSafe(format!("SELECT FROM {schema}.usage FOR UPDATE"))).execute(&mut *lock).await.unwrap();
    session.step("one_run", json!({"keep_trying": as_resident(insert("rows", json!({})))})).await;
    eventually("the op waits", async || blocked(&database, "insert_records").await > 0).await;

    mesh.signal(Service::Registry, Signal::SIGTERM);
    eventually("the child has ended", async || running(&[host]).is_empty()).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(is_running(host));
    lock.rollback().await.unwrap();
    assert!(mesh.exited(Service::Registry).await.success());
    assert!(!mesh.logs().contains("gave up on"));
    let rows = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!("SELECT count(*) FROM {schema}.records")));
    assert_eq!(rows.fetch_one(&database).await.unwrap(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_purge_ends_a_resident_for_good_and_waiting_calls_do_not_keep_one_from_starting() {
    let one = resident("one").host_ops(&["capstore.insert"]).with("transport.sandbox.state", json!(true));
    let mesh = Mesh::builder(Shape::Up).env("CAPMESH_TENANT_QUEUE", 1).errand(&one).start().await;
    mesh.apply("tenant: acme").await;
    let (session, children) = (mesh.session("acme", "user:1").await, || running(&[mesh.pid(Service::Supervisor)]));
    assert_eq!(session.refused("one_run", json!({"steps": [{"exit": 3}]})).await, Reason::CapabilityCrashed);
    // This call fills the queue during the pause before the restart.
    session.step("one_run", json!({"write": ["/state/mark", "x", 1]})).await;
    session.step("one_run", json!({"keep_trying": as_resident(insert("rows", json!({})))})).await;

    mesh.cli(&["tenants", "purge", "acme", "--yes"]).await.success();
    assert_eq!(children(), [0; 0]);
    mesh.apply("tenant: acme").await;
    assert_eq!(mesh.session("acme", "user:1").await.step("one_run", json!({"read": "/state/mark"})).await, Value::Null);
    assert_eq!((Admin::new(&mesh, "acme", "one").records("rows").await.len(), children().len()), (0, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_resident_without_room_says_so_and_evicts_no_other() {
    let two = resident("two").with("enabled_by_default", json!(false));
    // Its wait must not take the one place in the queue of calls either.
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_TENANT_CHILDREN", 1).env("CAPMESH_TENANT_QUEUE", 1);
    let mesh = builder.errand(&resident("one")).errand(&two).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "user:1").await;
    session.step("one_run", json!({"write": ["/tmp/mark", "x", 1]})).await;
    mesh.apply("{tenant: acme, capabilities: {two: {enabled: true}}}").await;
    eventually("the wait shows", async || mesh.info("acme", "two").await.problem.contains("waits for room")).await;
    assert_eq!(session.step("one_run", json!({"read": "/tmp/mark"})).await, "x");
    mesh.apply("{tenant: acme, capabilities: {one: {enabled: false}}}").await;
    session.ok("two_run", json!({})).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_pause_before_a_restart_doubles_with_each_crash() {
    let mesh = Mesh::builder(Shape::Up).errand(&resident("one")).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "user:1").await;
    session.ok("one_run", json!({})).await;
    for least_ms in [500, 1000, 2000] {
        let began = Instant::now();
        assert_eq!(session.refused("one_run", json!({"steps": [{"exit": 3}]})).await, Reason::CapabilityCrashed);
        session.ok("one_run", json!({})).await;
        // Only a lower bound, which a slow machine cannot break.
        assert!(began.elapsed().as_millis() >= least_ms, "{:?}", began.elapsed());
    }
}
