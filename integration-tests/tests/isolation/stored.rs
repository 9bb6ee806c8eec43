//! What a tenant or a key may keep. At a bound nothing is lost, and only more of the same is refused.

use capmesh_platform::client;
use capmesh_proto::{
    providers::v1::{
        AppendTurnsRequest, DeleteConversationRequest, Turn, conversation_service_client::ConversationServiceClient,
    },
    registry::v1::{
        ApplyRequest, CreateKeyRequest, Names, OpenSessionRequest, RevokeKeyRequest, RoleSpec,
        session_service_client::SessionServiceClient,
    },
};

use crate::{
    errand::*,
    harness::*,
    isolation::shares::{assert_refused, keyed, neighbours},
};

/// A call with this idempotency key, whose result has 600 kB.
async fn store(session: &Session, key: &str) -> Result<bool, tonic::Status> {
    let response = session.send(keyed(session, "n_large", json!({"bytes": 600_000}), key)).await?;
    assert!(response.outcome() == Outcome::Succeeded && response.result_json.len() > 600_000);
    Ok(response.replayed)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn results_are_bounded_for_a_key_and_for_its_tenant_on_every_replica() {
    let builder = Mesh::builder(Shape::Split).env("CAPMESH_KEY_STORED_MB", 1).env("CAPMESH_TENANT_STORED_MB", 2);
    let (mesh, loud, quiet) = neighbours(builder).await;
    for key in ["a", "b"] {
        assert!(!store(&loud, key).await.unwrap());
    }
    assert_refused(store(&loud, "c").await, Reason::LimitExceeded, "1 MiB of stored results (--key-stored-mb)");
    assert!(store(&loud, "a").await.unwrap());
    loud.ok("e_run", json!({})).await;

    let by_operator = mesh.session("loud", "user:b").await;
    for key in ["c", "d"] {
        assert!(!store(&by_operator, key).await.unwrap());
    }
    assert_refused(store(&by_operator, "e").await, Reason::LimitExceeded, "(--tenant-stored-mb)");
    store(&quiet, "a").await.unwrap();

    let (_replica, link) = mesh.replica(Service::Registry).await;
    let elsewhere = Session { client: SessionServiceClient::new(link), ..by_operator };
    eventually("the other replica has learnt of it", async || {
        let request = keyed(&elsewhere, "e_run", json!({}), &capmesh_platform::cipher::random_token());
        elsewhere.send(request).await.is_err_and(|refusal| refusal.message().contains("--tenant-stored-mb"))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn results_that_have_expired_make_room() {
    let (_mesh, loud, _) =
        neighbours(Mesh::builder(Shape::Up).env("CAPMESH_KEY_STORED_MB", 1).env("CAPMESH_IDEMPOTENCY_TTL", "3s")).await;
    let next = async || store(&loud, &capmesh_platform::cipher::random_token()).await;
    eventually("the key is at its bound", async || next().await.is_err()).await;
    eventually("there is room again", async || next().await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sessions_and_audit_entries_are_bounded_for_a_key() {
    let (mesh, loud, quiet) =
        neighbours(Mesh::builder(Shape::Up).env("CAPMESH_KEY_STORED_MB", 1).env("CAPMESH_KEY_AUDIT_MB", 1)).await;
    let long = || OpenSessionRequest { conversation_id: "c".repeat(256), ..Default::default() };
    let refusal = loop {
        if let Err(refusal) = loud.client.clone().open_session(long()).await {
            break refusal;
        }
    };
    assert_refused(Err::<(), _>(refusal), Reason::LimitExceeded, "1 MiB of stored sessions");
    loud.ok("e_run", json!({})).await;
    // A refused call is recorded too.
    while loud.refused("nothing", json!({})).await == Reason::UnknownTool {}
    assert_refused(loud.call("e_run", json!({})).await, Reason::LimitExceeded, "audit entries (--key-audit-mb)");
    mesh.session("loud", "user:b").await.ok("e_run", json!({})).await;
    quiet.ok("e_run", json!({})).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn keys_roles_settings_and_conversations_are_bounded_for_a_tenant() {
    let errand = Errand::new("s").with("config", json!([{"key": "text", "type": "string"}]));
    let builder = Mesh::builder(Shape::Up).errand(&errand).env("CAPMESH_STORE_MAX_TENANT_BYTES", 1000);
    let (mesh, ..) = neighbours(builder.env("CAPMESH_TENANT_KEYS", 2).env("CAPMESH_TENANT_CONVERSATIONS_MB", 1)).await;
    let mut access = mesh.access(&mesh.admin_key());
    let key =
        |tenant: &str| CreateKeyRequest { kind: KeyKind::Backend.into(), tenant: tenant.into(), ..Default::default() };
    let key_id = access.create_key(key("loud")).await.unwrap().into_inner().key.unwrap().id;
    assert_refused(access.create_key(key("loud")).await, Reason::LimitExceeded, "2 keys (--tenant-keys)");
    access.create_key(key("quiet")).await.unwrap();
    access.revoke_key(RevokeKeyRequest { key_id }).await.unwrap();
    access.create_key(key("loud")).await.unwrap();

    let permissions = Some(Names { names: vec![format!("e:{}", "x".repeat(250)); 1000] });
    let roles = (0..70)
        .map(|number| (format!("r{number}"), RoleSpec { permissions: permissions.clone(), ..Default::default() }));
    let request = ApplyRequest { tenant: "loud".into(), roles: roles.collect(), ..Default::default() };
    assert_refused(access.apply(request).await, Reason::LimitExceeded, "bytes of roles");

    let settings = Admin::new(&mesh, "loud", "s");
    assert_refused(
        settings.set("", json!({"text": "x".repeat(1000)})).await,
        Reason::LimitExceeded,
        "tenant's settings",
    );
    settings.set("", json!({"text": "x"})).await.unwrap();

    let conversations = client!(ConversationServiceClient, mesh.link(Service::Providers, &mesh.admin_key()));
    let append = async |tenant: &str, id: &str| {
        let turns = vec![Turn { role: "user".into(), content: "x".repeat(60_000), ..Default::default() }; 10];
        conversations
            .clone()
            .append_turns(AppendTurnsRequest { tenant: tenant.into(), conversation_id: id.into(), turns })
            .await
    };
    append("loud", "one").await.unwrap();
    assert_refused(append("loud", "two").await, Reason::LimitExceeded, "(--tenant-conversations-mb)");
    append("quiet", "one").await.unwrap();
    let request = DeleteConversationRequest { tenant: "loud".into(), conversation_id: "one".into() };
    conversations.clone().delete_conversation(request).await.unwrap();
    append("loud", "two").await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tenant_whose_folders_are_full_gets_no_new_one() {
    let errand = Errand::new("w").with("transport.sandbox.workspace", json!(true));
    let builder = Mesh::builder(Shape::Up).errand(&errand).env("CAPMESH_CHILD_IDLE", "1s");
    let (mesh, loud, quiet) = neighbours(builder.env("CAPMESH_TENANT_FOLDERS_MB", 1)).await;
    loud.steps(
        "w_run",
        [json!({"write": ["/workspace/large", "x", 2 << 20]}), json!({"write": ["/workspace/kept", "x", 1]})],
    )
    .await;
    let refusal = wait_for("a new conversation is refused", async || {
        mesh.session("loud", "user:b").await.call("w_run", json!({})).await.err()
    });
    assert_refused(Err::<(), _>(refusal.await), Reason::CapabilityUnavailable, "(--tenant-folders-mb)");
    assert_eq!(loud.step("w_run", json!({"read": "/workspace/kept"})).await, "x");
    quiet.ok("w_run", json!({})).await;
}
