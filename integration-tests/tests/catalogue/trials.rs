//! Servers that cannot be tried without a tenant's secrets.

use std::fs;

use capmesh_proto::registry::v1::CapabilityStatus;

use crate::{harness::*, unruly::*};

/// A server that starts only with one of these tokens.
fn needing(tokens: &str) -> Value {
    let script =
        format!("case $TOKEN in {tokens}) exec python3 -IS /plugin/server.py;; esac; echo no entry >&2; exit 1");
    json!({"command": "sh", "args": ["-c", script], "secrets": {"TOKEN": "{token}"}})
}

#[tokio::test]
async fn its_status_is_that_of_a_start_with_the_tenants_secrets() {
    let mesh = start(add(Mesh::builder(Shape::Up), "u", needing("right"))).await;
    let found = info(&mesh, "u").await;
    assert_eq!((found.untried, &found.missing_secrets[..]), (true, &["the secret `token` is not set".to_owned()][..]));
    assert!(log(&mesh, "acme", "u").await.contains("no entry"), "the first start belongs to no tenant");
    for (tenant, remark) in
        [("--tenant=acme", "missing: the secret `token` is not set"), ("--tenant=", "give --tenant")]
    {
        let shown = mesh.cli(&["capabilities", "u", tenant]).await.success();
        assert!(shown.contains("untried") && !shown.contains("ready") && shown.contains(remark), "{shown}");
    }

    set_token(&mesh, "acme", "u", "wrong").await;
    let failed = async || Some(info(&mesh, "u").await).filter(|found| found.status() == CapabilityStatus::Unavailable);
    let found = wait_for("it has failed", failed).await;
    assert!(found.problem.contains("no entry") && found.missing_secrets.is_empty(), "{found:?}");
    assert_eq!(mesh.info("bolt", "u").await.status(), CapabilityStatus::Ready);

    set_token(&mesh, "acme", "u", "right").await;
    let found = wait_for("it has started", async || Some(info(&mesh, "u").await).filter(|found| !found.untried)).await;
    assert!(found.status() == CapabilityStatus::Ready && !found.tools.is_empty(), "{found:?}");
}

#[tokio::test]
async fn a_reload_keeps_the_version_that_starts_unless_that_fails_too() {
    let mesh = start(add(Mesh::builder(Shape::Up), "u", needing("first"))).await;
    set_token(&mesh, "acme", "u", "first").await;
    let session = mesh.session("acme", "user:a").await;
    instance(&session, "u").await;
    let (path, working) = (mesh.capabilities_dir().join("u/manifest.yaml"), info(&mesh, "u").await.version);
    let manifest = fs::read_to_string(&path).unwrap();
    let reload = async |tokens: &str| {
        fs::write(&path, manifest.replace("in first)", &format!("in {tokens})"))).unwrap();
        mesh.cli(&["reload"]).await
    };

    assert_eq!(reload("second").await.code, Some(1));
    let kept = info(&mesh, "u").await;
    assert!(kept.version == working && kept.problem.contains("no entry"), "{kept:?}");
    instance(&session, "u").await;

    reload("first|second").await.success();
    let upgraded =
        wait_for("it has started", async || Some(info(&mesh, "u").await).filter(|found| !found.untried)).await;
    assert_ne!(upgraded.version, working);

    set_token(&mesh, "acme", "u", "expired").await;
    reload("third").await.success();
    assert_ne!(info(&mesh, "u").await.version, upgraded.version);
}

#[tokio::test]
async fn a_tenant_at_its_bounds_keeps_no_upgrade_back() {
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_TENANT_CALLS", 1).env("CAPMESH_TENANT_QUEUE", 1);
    let mesh = start(add(builder, "u", needing("first"))).await;
    set_token(&mesh, "acme", "u", "first").await;
    let session = mesh.session("acme", "user:a").await;
    instance(&session, "u").await;
    let _running = hanging(&session, "u", "one").await;
    let calls = (0..2).map(|_| Box::pin(session.call("u_whoami", json!({}))));
    let (refused, _, _waiting) = futures::future::select_all(calls).await;
    assert_eq!(reason(refused), Reason::Overloaded);

    let (path, old) = (mesh.capabilities_dir().join("u/manifest.yaml"), info(&mesh, "u").await.version);
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("in first)", "in first|second)")).unwrap();
    mesh.cli(&["reload"]).await.success();
    assert_ne!(info(&mesh, "u").await.version, old);
}
