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
