//! What one call, subject or slip of the pen must not do to another.

use std::fs;

use capmesh_proto::registry::v1::ListResourcesRequest;
use futures::future::join_all;

use crate::{harness::*, unruly::*};

pub fn with(builder: Builder, id: &str, keys: Value, transport: Value) -> Builder {
    let builder = add(builder, id, transport);
    let path = builder.capabilities_dir().join(id).join("manifest.yaml");
    let mut manifest: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    manifest.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    fs::write(path, format!("{manifest:#}")).unwrap();
    builder
}

#[tokio::test]
async fn a_server_that_does_not_lock_its_files_loses_no_write() {
    let (_mesh, session) = alone(json!({"sandbox": {"state": true}})).await;
    let add_one = "open('/state/n', 'a').close()\nvalue = open('/state/n').read() + 'x'\ntime.sleep(0.02)\n\
                   with open('/state/n', 'w') as file: file.write(value)";
    join_all((0..20).map(|_| run(&session, "u", add_one))).await;
    assert_eq!(run(&session, "u", "value = len(open('/state/n').read())").await["value"], 20);
}

#[tokio::test]
async fn a_schema_that_multiplies_its_work_is_not_run() {
    let (_mesh, session) = alone(json!({"env": {"MODE": "bomb"}})).await;
    assert_eq!(session.refused("u_echo", json!({})).await, Reason::LimitExceeded);
}

#[tokio::test]
async fn a_switch_stops_the_calls_that_wait_and_lets_the_running_one_end() {
    let (mesh, session) = alone(json!({"sandbox": {"state": true}})).await;
    let mut running = hanging(&session, "u", "first").await;
    let switch = async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        mesh.apply("{tenant: acme, capabilities: {u: {enabled: false}}}").await;
    };
    let (refusal, _) = tokio::join!(session.refused("u_echo", json!({})), switch);
    assert_eq!(refusal, Reason::CapabilityDisabled);
    assert!(tokio::time::timeout(std::time::Duration::from_millis(500), running.message()).await.is_err());
    assert!(!log(&mesh, "", "u").await.contains("cancelled"));
}

#[tokio::test]
async fn a_rule_under_the_exposed_name_closes_its_tool() {
    let keys = json!({
        "owner_tools": [{"name": "purge", "tool": "u_crash"}],
        "config": [{"key": "most", "type": "int", "default": 1}],
        "quotas": [{"name": "calls", "config_key": "most", "per": "call", "tools": ["u_echo"]}],
    });
    let mesh = start(with(Mesh::builder(Shape::Up), "u", keys, json!({}))).await;
    let session = mesh.session("acme", "user:a").await;
    for tool in ["crash", "echo"] {
        let refusal = session.call(&format!("u_{tool}"), json!({})).await;
        assert!(format!("{refusal:?}").contains(&format!("write the server's name, `{tool}`")), "{refusal:?}");
    }
    instance(&session, "u").await;
}

#[tokio::test]
async fn a_subject_s_account_shows_only_to_that_subject() {
    let keys = json!({"config": [], "code_config": [{"key": "token", "type": "secret"}]});
    let mesh = start(with(Mesh::builder(Shape::Up), "u", keys, json!({"secrets": {"ACCOUNT": "{token}"}}))).await;
    // The denial is written before the server is listed with anyone's secret, and `u_grown` is not listed at all.
    let subject = |name: &str| json!({"deny": ["u/u_grown"], "config": {"u": {"token": format!("token-of-{name}")}}});
    mesh.apply(
        &json!({"tenant": "acme", "subjects": {"user:ann": subject("ann"), "user:bob": subject("bob")}}).to_string(),
    )
    .await;
    for (own, other) in [("ann", "bob"), ("bob", "ann")] {
        let session = mesh.session("acme", &format!("user:{own}")).await;
        session.ok("u_grow", json!({})).await;
        assert_eq!(session.refused("u_grown", json!({})).await, Reason::PermissionDenied);
        assert_eq!(session.get().await.unwrap().prompt, "Expect trouble.");
        let request = ListResourcesRequest { session_id: session.id.clone(), ..Default::default() };
        let resources = format!("{:?}", session.client.clone().list_resources(request).await.unwrap().into_inner());
        assert!(
            resources.contains(&format!("motto{own}")) && !resources.contains(&format!("motto{other}")),
            "{resources}"
        );
    }
}
