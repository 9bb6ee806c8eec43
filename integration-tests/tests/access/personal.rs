//! A child with one subject's own secrets leaves nothing where another subject finds it.

use std::fs;

use capmesh_proto::registry::v1::{ExplainRequest, OpenSessionRequest};

use crate::{harness::*, isolation::neighbours::with, unruly::*};

const CACHE: &str = "path = os.path.expanduser('~/.token')
if not os.path.exists(path):
    with open(path, 'w') as file: file.write(os.environ['TOKEN'])
value = open(path).read()";

async fn with_tokens(sandbox: Value, ann: &str) -> Mesh {
    let keys = json!({"code_config": [{"key": "token", "label": "Token", "type": "secret"}]});
    let transport = json!({"secrets": {"TOKEN": "{token}"}, "sandbox": sandbox});
    let mesh = start(with(Mesh::builder(Shape::Up), "u", keys, transport)).await;
    set_token(&mesh, "acme", "u", "of-acme").await;
    let own = |token: &str| json!({"config": {"u": {"token": token}}});
    mesh.apply(&json!({"tenant": "acme", "subjects": {"user:ann": own(ann), "user:bob": own("of-bob")}}).to_string())
        .await;
    mesh
}

async fn value(mesh: &Mesh, name: &str, code: &str) -> Value {
    run(&mesh.session("acme", &format!("user:{name}")).await, "u", code).await["value"].take()
}

async fn each_finds_its_own_token(mesh: &Mesh) {
    for (name, token) in [("ann", "of-ann"), ("bob", "of-bob"), ("cy", "of-acme")] {
        assert_eq!(value(mesh, name, CACHE).await, token);
    }
}

#[tokio::test]
async fn a_subject_with_its_own_secret_has_its_own_state_and_workspace() {
    let mut mesh = with_tokens(json!({"state": true, "workspace": true}), "of-ann").await;
    each_finds_its_own_token(&mesh).await;
    value(&mesh, "ann", "open('/state/diary', 'w').close()").await;
    mesh.restart().await;
    for (name, files) in [("ann", json!([".token", "diary"])), ("bob", json!([".token"])), ("cy", json!([".token"]))] {
        assert_eq!(value(&mesh, name, "value = sorted(os.listdir('/state'))").await, files, "{name}");
    }

    let (admin, conversation_id) = (mesh.admin_key(), "talk".to_owned());
    let request = OpenSessionRequest { tenant: "acme".into(), conversation_id, ..Default::default() };
    let ann = mesh.open(&admin, OpenSessionRequest { subject: "user:ann".into(), ..request.clone() }).await.unwrap();
    assert_eq!(run(&ann, "u", "open('/workspace/draft', 'w').close()").await, json!({"value": null}));
    let bob = mesh.open(&admin, OpenSessionRequest { subject: "user:bob".into(), ..request }).await;
    assert_eq!(reason(bob.map(|session| session.id)), Reason::PermissionDenied);
    assert_eq!(value(&mesh, "bob", "value = os.listdir('/workspace')").await, json!([]));
}

#[tokio::test]
async fn state_that_subjects_used_to_share_stays_reachable_and_is_no_longer_their_home() {
    let mut mesh = with_tokens(json!({"state": true}), "of-ann").await;
    value(&mesh, "cy", &format!("open('/state/shared', 'w').close()\n{CACHE}")).await;
    mesh.stop().await;
    // The first release made the same folder, without this mark.
    let only = |dir: std::path::PathBuf| fs::read_dir(dir).unwrap().next().unwrap().unwrap().path();
    fs::remove_file(only(only(mesh.state_dir().join("supervisor/state"))).join("kept-apart")).unwrap();
    for _ in 0..2 {
        mesh.restart().await;
        each_finds_its_own_token(&mesh).await;
        for name in ["ann", "bob", "cy"] {
            assert_eq!(value(&mesh, name, "value = os.path.exists('/state/shared')").await, true, "{name}");
        }
    }
}

#[tokio::test]
async fn the_stderr_of_a_subject_s_child_is_in_no_other_subject_s_explanation() {
    let mesh = with_tokens(json!({}), "wrong-token").await;
    let (bob, ann) = (mesh.session("acme", "user:bob").await, mesh.session("acme", "user:ann").await);
    let refusal = ann.call("u_whoami", json!({})).await.unwrap_err();
    assert!(refusal.message().contains("cannot find my settings"), "{refusal}");
    let request = ExplainRequest { session_id: bob.id.clone(), tool: "u_whoami".into(), ..Default::default() };
    let problem = bob.client.clone().explain(request).await.unwrap().into_inner().capability_problem;
    assert!(problem.contains("status 2") && !problem.contains("settings"), "{problem}");
}
