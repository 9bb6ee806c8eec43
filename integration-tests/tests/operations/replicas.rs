//! Several processes of one service, on one database.

use std::fs;

use capmesh_proto::registry::v1::{RevokeKeyRequest, session_service_client::SessionServiceClient};
use futures::future::join_all;
use nix::sys::signal::Signal;

use crate::{harness::*, unruly::*};

const CAPABILITIES: [&str; 2] = ["u", "v"];
/// With the capabilities, enough that all on one supervisor would be one run in 2^23.
const TENANTS: usize = 12;

/// For each tenant and capability, the child that answers.
async fn children(sessions: &[Session]) -> Vec<String> {
    join_all(sessions.iter().flat_map(|session| CAPABILITIES.map(|id| instance(session, id)))).await
}

fn through(link: &capmesh_platform::Link, session: &Session) -> Session {
    Session { client: SessionServiceClient::new(link.clone()), ..session.clone() }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn calls_keep_to_one_supervisor_move_when_it_goes_and_never_run_twice() {
    let state = json!({"sandbox": {"state": true}});
    let mut mesh = add(add(Mesh::builder(Shape::Split), "u", state.clone()), "v", state).prepare().await;
    let (port, first) = (Port::reserve(), mesh.address(Service::Supervisor));
    let by_name = format!("dns:///{}", port.address());
    mesh.set_env("CAPMESH_SUPERVISOR_ADDRESS", format!("{first}, {by_name}"));
    let second = mesh.spawn_replica(Service::Supervisor, &port);
    mesh.start().await;
    let (_registry, other_registry) = mesh.replica(Service::Registry).await;
    eventually("the second supervisor is ready", async || {
        mesh.cli(&["health", &port.address().to_string()]).await.code == Some(0)
    })
    .await;
    let mut sessions = Vec::new();
    for tenant in (0..TENANTS).map(|number| format!("t{number}")) {
        mesh.apply(&format!("tenant: {tenant}")).await;
        sessions.push(mesh.session(&tenant, "user:a").await);
    }

    let elsewhere: Vec<_> = sessions.iter().map(|session| through(&other_registry, session)).collect();
    let before = wait_for("both registries have seen both supervisors ready", async || {
        let (here, there) = (children(&sessions).await, children(&elsewhere).await);
        let both_work = !sandboxed(&mesh).is_empty() && !descendants(second.id().unwrap()).is_empty();
        (here == there && both_work).then_some(here)
    })
    .await;

    // Every child is in a call. Cancelling and reading logs must reach both supervisors.
    let pairs = || sessions.iter().flat_map(|session| CAPABILITIES.map(|id| (session, id)));
    let calls =
        join_all(pairs().enumerate().map(async |(n, (session, id))| hanging(session, id, &format!("#{n}.")).await));
    let mut calls = calls.await;
    mesh.kill(Service::Supervisor).await;
    let surviving = log(&mesh, "", "u").await + &log(&mesh, "", "v").await;
    let survived = |n: usize| surviving.contains(&format!("hanging #{n}."));
    for (_, call) in calls.iter_mut().enumerate().filter(|(n, _)| !survived(*n)) {
        assert_eq!(reason(call.message().await), Reason::CapabilityCrashed, "a call that was sent is not sent again");
    }
    drop(calls);
    for n in (0..before.len()).filter(|n| survived(*n)) {
        logged(&mesh, CAPABILITIES[n % 2], &format!("cancelled #{n}.")).await;
    }
    let kept = (0..before.len()).filter(|n| survived(*n)).count();
    assert!(0 < kept && kept < before.len(), "{surviving}");
    assert!(mesh.cli(&["health", &first]).await.failure().contains("cannot reach"));

    // No call fails now. When the first is back, exactly its own calls return, and find their state on the shared disk.
    let during = children(&sessions).await;
    join_all(pairs().map(|(session, id)| run(session, id, "open('/state/kept', 'w').write('yes')"))).await;
    mesh.start().await;
    eventually("the calls return", async || {
        let now = children(&sessions).await;
        (0..now.len()).all(|n| (now[n] == during[n]) == survived(n))
    })
    .await;
    let read = join_all(pairs().map(|(session, id)| run(session, id, "value = open('/state/kept').read()"))).await;
    assert!(read.iter().all(|result| result["value"] == "yes"), "{read:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn replicas_start_together_and_follow_changes_after_losing_the_database() {
    let builder = Mesh::builder(Shape::Split).providers().folder(repository("capabilities/examples/notes"));
    let mut mesh = builder.prepare().await;
    let (mut ports, mut replicas) = (Vec::new(), Vec::new());
    let doubled = [Service::Registry, Service::Store, Service::Providers, Service::Config];
    for service in doubled {
        ports.push(Port::reserve());
        let both = format!("{},{}", mesh.address(service), ports.last().unwrap().address());
        mesh.set_env(&format!("CAPMESH_{service:?}_ADDRESS").to_uppercase(), both);
    }
    for (service, port) in doubled.into_iter().zip(&ports) {
        replicas.push(mesh.spawn_replica(service, port));
        mesh.spawn(service);
    }
    mesh.start().await;
    for (port, replica) in ports.iter().zip(&mut replicas) {
        eventually("the replica is ready", async || {
            assert!(replica.try_wait().unwrap().is_none(), "a replica ended while starting");
            mesh.cli(&["health", &port.address().to_string()]).await.code == Some(0)
        })
        .await;
    }
    let tenant = "{tenant: acme, roles: {r: {capabilities: [notes.keep]}}, subjects: {'code:a': {role: r}}";
    mesh.apply(&format!("{tenant}}}")).await;
    let key = mesh.key(KeyKind::Subject, "acme", "code:a").await;
    let other = capmesh_platform::Link::remote(&ports[0].address().to_string(), &key).unwrap();
    let session = through(&other, &mesh.open(&key, Default::default()).await.unwrap());
    let note = || json!({"text": "four"});
    session.ok("note_add", note()).await;

    // The wait is the promise under test: a slow machine only makes it longer, and so cannot fail it.
    let database = mesh.database().await;
    let cut_off = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
                   WHERE datname = current_database() AND application_name LIKE 'capmesh%'";
    let a_second = || tokio::time::sleep(std::time::Duration::from_secs(1));
    sqlx::query(cut_off).execute(&database).await.unwrap();
    // A connection that was in use a moment ago is not tested first, so a request may be the one to find it cut.
    let apply = async |file: &str| {
        eventually("the file is applied", async || mesh.try_apply(file, &[]).await.code == Some(0)).await
    };
    let call = async || {
        let is_checked = |called: &Result<_, tonic::Status>| {
            called.as_ref().err().and_then(capmesh_platform::error::reason_of) != Some(Reason::CheckFailed)
        };
        wait_for("the call is checked", async || Some(session.call("note_add", note()).await).filter(is_checked)).await
    };
    apply(&format!("{tenant}, capabilities: {{notes.keep: {{config: {{max_length: 3}}}}}}}}")).await;
    for _ in 0..4 {
        assert_eq!(call().await.unwrap().code, "invalid_args");
    }
    sqlx::query(cut_off).execute(&database).await.unwrap();
    apply("{tenant: acme, capabilities: {notes.keep: {enabled: false}}}").await;
    a_second().await;
    assert_eq!(reason(call().await), Reason::CapabilityDisabled);

    fs::remove_dir_all(mesh.capabilities_dir().join("notes")).unwrap();
    sqlx::query(cut_off).execute(&database).await.unwrap();
    eventually("the folder is read again", async || mesh.cli(&["reload"]).await.code == Some(0)).await;
    a_second().await;
    assert_eq!(reason(call().await), Reason::UnknownTool);

    let id = sqlx::query_scalar("SELECT id::text FROM capmesh_registry.keys WHERE subject = 'code:a'");
    let id: String = id.fetch_one(&database).await.unwrap();
    sqlx::query(cut_off).execute(&database).await.unwrap();
    let revoke = RevokeKeyRequest { key_id: id };
    eventually("the key is revoked", async || mesh.access(&mesh.admin_key()).revoke_key(revoke.clone()).await.is_ok())
        .await;
    a_second().await;
    assert_eq!(reason(call().await), Reason::Unauthenticated);

    // A frozen replica refuses no connection. Only its health check shows it.
    mesh.signal(Service::Config, Signal::SIGSTOP);
    let avoided = format!("replica=\"{}\" ready=false", mesh.address(Service::Config));
    let registry_log = || fs::read_to_string(mesh.home().join("Registry.log")).unwrap();
    let earlier = registry_log().matches(&avoided).count();
    eventually("it is avoided", async || registry_log().matches(&avoided).count() > earlier).await;
    for _ in 0..4 {
        mesh.session("acme", "code:a").await;
    }
}

#[tokio::test]
async fn a_replica_that_retries_an_old_version_does_not_undo_a_reload() {
    let mesh = start(add(Mesh::builder(Shape::Split), "u", json!({"env": {"MODE": "dies"}}))).await;
    let (_replica, _) = mesh.replica(Service::Registry).await;
    let manifest = mesh.capabilities_dir().join("u/manifest.yaml");
    fs::write(
        &manifest,
        fs::read_to_string(&manifest).unwrap().replace("dies", "lives").replacen('{', "{novelty: 1,", 1),
    )
    .unwrap();
    mesh.cli(&["reload"]).await.success();

    // Only the other replica is still trying, and it logs each verdict. Its first on the new version has a warning.
    let verdicts = || fs::read_to_string(mesh.home().join("replicas.log")).unwrap().contains("novelty");
    eventually("the other replica reads the directory again", async || verdicts()).await;
    assert_eq!(info(&mesh, "u").await.problem, "");
}
