//! What becomes of tokens: where they show, what they survive, and what removes them.

use super::{assert_refused, desk, reload, whoami};
use crate::{accounts::*, harness::*};

in_both_shapes!(tokens_show_nowhere_and_go_with_their_holder);
in_one_process!(a_connection_survives_an_edit_but_not_another_destination);

async fn tokens_show_nowhere_and_go_with_their_holder(shape: Shape) {
    let accounts = Accounts::start().await;
    let builder = Mesh::builder(shape).env("RUST_LOG", "debug,h2=info,hyper=info,tower=info");
    let mesh = accounts.mesh(builder, &[accounts.manifest("desk", json!({}))]).await;
    mesh.apply("{tenant: acme, subjects: {'user:bob': {}, 'user:cy': {}}}").await;
    for (subject, person) in [("user:ann", "Ann"), ("user:bob", "Bob"), ("user:cy", "Cy"), ("user:di", "Di")] {
        accounts.connect(&mesh, "desk", subject, person).await;
    }
    let ann = mesh.session("acme", "user:ann").await;
    accounts.control(json!({"forget": "accessTokens"})).await;
    assert_eq!(whoami(&ann).await, "Ann");
    let listed = mesh.cli(&["connections", "list", "--tenant", "acme", "--json"]).await.success();
    let export = mesh.cli(&["tenants", "export", "acme"]).await.success();
    assert!(listed.contains("user:di") && export.contains("desk user:di") && !export.contains(r#""sealed":"#));
    let audit = mesh.audit_text().await;
    assert_eq!(audit.matches("connection.confirm").count(), 4);
    let seen = [listed, export, audit, mesh.dump().await, mesh.logs()].concat();
    for token in accounts.seen("tokens").await.as_array().unwrap().iter().filter_map(Value::as_str) {
        let in_hex: String = token.bytes().map(|byte| format!("{byte:02x}")).collect();
        assert!(!seen.contains(token) && !seen.contains(&in_hex), "{token}");
    }

    let delete = ["connections", "delete", "desk", "--tenant", "acme", "--subject", "user:ann"];
    assert_eq!(mesh.cli(&delete).await.success(), "deleted and revoked\n");
    assert_eq!(ann.refused("desk_whoami", json!({})).await, Reason::AuthRequired);
    assert!(mesh.cli(&delete).await.failure().contains("NOT_FOUND"));
    let request =
        capmesh_proto::registry::v1::DeleteSubjectRequest { tenant: "acme".into(), subject: "user:bob".into() };
    let link = Backend::new(&mesh, &mesh.admin_key()).start("desk", "user:bob", "").await.unwrap();
    mesh.access(&mesh.admin_key()).delete_subject(request).await.unwrap();
    assert_eq!(sign_in(&link, "Bob").await.status, 404, "a link goes with its subject");
    eventually("bob's is revoked", async || accounts.seen("revoked").await == json!(["Ann", "Bob"])).await;
    mesh.try_apply("tenant: acme", &["--prune"]).await.success();
    eventually("cy's is revoked", async || accounts.seen("revoked").await == json!(["Ann", "Bob", "Cy"])).await;
    assert_eq!(Backend::new(&mesh, &mesh.admin_key()).list().await.len(), 1);

    mesh.cli(&["tenants", "purge", "acme", "--yes"]).await.success();
    let left = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM capmesh_store.sealed_rows");
    assert_eq!(left.fetch_one(&mesh.database().await).await.unwrap(), 0);
}

async fn a_connection_survives_an_edit_but_not_another_destination(shape: Shape) {
    let ((accounts, mesh), other) = (desk(shape).await, Accounts::start().await);
    accounts.connect(&mesh, "desk", "user:ann", "Ann").await;
    let ann = mesh.session("acme", "user:ann").await;
    let mut edited = accounts.manifest("desk", json!({}));
    (edited["title"], edited["transport"]["timeout_s"]) = (json!("Renamed"), json!(30));
    reload(&mesh, &edited).await;
    assert_eq!(whoami(&ann).await, "Ann");

    for moved in [other.manifest("desk", json!({})), accounts.manifest("desk", json!({"issuer": other.origin}))] {
        reload(&mesh, &moved).await;
        assert_refused(ann.call("desk_whoami", json!({})).await, Reason::AuthRequired, "another destination");
        assert!(!Backend::new(&mesh, &mesh.admin_key()).list().await[0].usable);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn connections_move_to_a_new_encryption_key() {
    let accounts = Accounts::start().await;
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_ENCRYPTION_KEY", "old".repeat(16));
    let mut mesh = accounts.mesh(builder, &[accounts.manifest("desk", json!({}))]).await;
    accounts.connect(&mesh, "desk", "user:ann", "Ann").await;
    let file = mesh.key_file("ENCRYPTION");
    for keys in [format!("{}\n{}", "new".repeat(16), "old".repeat(16)), "new".repeat(16)] {
        std::fs::write(&file, keys).unwrap();
        mesh.restart().await;
        assert!(mesh.cli(&["reseal"]).await.success().contains("connections"));
    }
    accounts.control(json!({"forget": "accessTokens"})).await;
    assert_eq!(whoami(&mesh.session("acme", "user:ann").await).await, "Ann");
}
