//! A tenant whose `directory` is `tenant-user`.

use std::time::Duration;

use capmesh_proto::registry::v1::OpenSessionRequest;
use futures::future::join_all;
use tokio::{sync::Notify, time::timeout};
use tonic::Status;

use crate::{errand::Errand, harness::*};

in_both_shapes!(the_directory_says_who_the_users_are_and_what_they_may_do);

const TENANT: &str = "{tenant: acme, capabilities: {tenant-user: {config: {roles: [desk, worker]}}}, roles: {
    desk: {capabilities: [tenant-user], permissions: [data:write, tenant-user:deactivate, tenant-user:assign-role]},
    worker: {capabilities: [work]}, root: {capabilities: [work]}}, subjects: {'user:ann': {role: root}}}";

async fn start(shape: Shape) -> (Mesh, Session) {
    let work = Errand::new("work").with("acl", json!("role_granted"));
    let mesh = Mesh::builder(shape).builtins().gateway().errand(&work).start().await;
    mesh.apply(TENANT).await;
    let owner = mesh.owner_session("acme").await;
    (mesh, owner)
}

async fn open(mesh: &Mesh, subject: &str, roles: &[&str]) -> Result<Session, Status> {
    let roles = roles.iter().map(ToString::to_string).collect();
    let request = OpenSessionRequest { tenant: "acme".into(), subject: subject.into(), roles, ..Default::default() };
    mesh.open(&mesh.admin_key(), request).await
}

async fn create(owner: &Session, username: &str) -> Value {
    owner.ok("tenant-user_create", json!({"username": username})).await["user"]["id"].take()
}

async fn refusal(mesh: &Mesh, subject: &str, roles: &[&str]) -> Option<Reason> {
    open(mesh, subject, roles).await.err().map(|refusal| reason::<()>(Err(refusal)))
}

/// Opens sessions in parallel, from before `change` until they are denied.
async fn opened_during(mesh: &Mesh, subject: &str, change: impl Future<Output = ()>) -> Vec<Session> {
    let first = Notify::new();
    let keep_opening = async |_| {
        let mut opened = Vec::new();
        let refusal = loop {
            match open(mesh, subject, &[]).await {
                Ok(session) => {
                    // A session that has been used is in the cache.
                    let _ = session.get().await;
                    opened.push(session);
                }
                Err(refusal) => break refusal,
            }
            first.notify_one();
        };
        assert_eq!(reason::<()>(Err(refusal)), Reason::PermissionDenied);
        opened
    };
    let change = async {
        timeout(Duration::from_secs(60), first.notified()).await.expect("a session opens");
        change.await;
    };
    tokio::join!(join_all((0..4).map(keep_opening)), change).0.concat()
}

async fn the_directory_says_who_the_users_are_and_what_they_may_do(shape: Shape) {
    let (mesh, owner) = start(shape).await;
    let id = create(&owner, "ann").await;
    let (ann, with) = (json!({"user_id": id}), |role: &str| json!({"user_id": id, "role": role}));
    let key = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    let status = async || key.rest("work", "run", "{}").await.status;

    // Until the tenant names it, the directory is only data.
    let before = mesh.session("acme", "user:ann").await;
    owner.ok("tenant-user_deactivate", ann.clone()).await;
    before.ok("work_run", json!({})).await;
    assert_eq!(status().await, 200);
    assert!(mesh.try_apply("{tenant: acme, directory: work}", &[]).await.failure().contains("declares no `directory`"));
    mesh.apply("{tenant: acme, directory: tenant-user}").await;
    eventually("what she had ends", async || status().await == 401 && before.get().await.is_err()).await;
    for subject in ["user:ann", "user:nobody"] {
        assert_eq!(refusal(&mesh, subject, &["desk"]).await, Some(Reason::PermissionDenied), "{subject}");
    }
    assert_eq!(refusal(&mesh, "code:other", &["worker"]).await, None);

    owner.ok("tenant-user_reactivate", ann.clone()).await;
    assert_eq!(status().await, 403, "the tenant file's role no longer counts");
    assert_eq!(owner.call("tenant-user_assignRole", with("root")).await.unwrap().code, "invalid_args");
    for role in ["worker", "desk"] {
        owner.ok("tenant-user_assignRole", with(role)).await;
    }
    assert_eq!(refusal(&mesh, "user:ann", &["root"]).await, Some(Reason::PermissionDenied));
    let (both, desk) = (mesh.session("acme", "user:ann").await, mesh.session_as("acme", "user:ann", &["desk"]).await);
    assert_eq!(both.step("work_run", json!({"session": "caller"})).await["roles"], json!(["worker", "desk"]));

    owner.ok("tenant-user_unassignRole", with("worker")).await;
    assert_eq!(both.refused("work_run", json!({})).await, Reason::SessionExpired);
    desk.ok("tenant-user_deactivate", ann.clone()).await;
    assert_eq!(desk.refused("tenant-user_reactivate", ann.clone()).await, Reason::SessionExpired);
    assert_eq!(status().await, 401);
    mesh.apply("{tenant: acme, capabilities: {tenant-user: {enabled: false}}}").await;
    assert_eq!(refusal(&mesh, "user:ann", &[]).await, Some(Reason::PermissionDenied));
    assert!(!mesh.try_apply(TENANT, &["--prune"]).await.success().contains("directory"));

    // Whoever gets her name later does not get her key.
    owner.ok("tenant-user_delete", ann).await;
    create(&owner, "ann").await;
    assert_eq!((refusal(&mesh, "user:ann", &[]).await, status().await), (None, 401));
    mesh.apply("{tenant: acme, directory: ''}").await;
    assert_eq!(refusal(&mesh, "user:nobody", &["root"]).await, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_session_slips_past_a_deactivation_and_none_opens_while_the_directory_is_unreadable() {
    let (mut mesh, owner) = start(Shape::Split).await;
    mesh.apply("{tenant: acme, directory: tenant-user}").await;
    let bo = json!({"user_id": create(&owner, "bo").await});
    let deactivate = async { drop(owner.ok("tenant-user_deactivate", bo.clone()).await) };
    for session in opened_during(&mesh, "user:bo", deactivate).await {
        assert_eq!(reason(session.get().await), Reason::SessionExpired);
    }

    owner.ok("tenant-user_reactivate", bo).await;
    mesh.terminate(Service::Store).await;
    let refused = open(&mesh, "user:bo", &[]).await.err().unwrap();
    assert!(refused.message().contains("directory"), "{refused:?}");
    assert_eq!(reason::<()>(Err(refused)), Reason::CheckFailed);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_session_slips_past_the_naming_of_a_directory() {
    let (mesh, _) = start(Shape::Split).await;
    let file = "{tenant: acme, directory: tenant-user, capabilities: {tenant-user: {config: {roles: [desk]}}}}";
    for session in opened_during(&mesh, "user:nobody", mesh.apply(file)).await {
        eventually("it is closed", async || session.get().await.is_err()).await;
    }
}
