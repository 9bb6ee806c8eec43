//! Sandboxed servers, APIs, supplied clients and plain secrets.

use capmesh_platform::cipher::sha256_hex;

use super::{assert_refused, whoami};
use crate::{accounts::*, errand::*, harness::*};

in_one_process!(
    a_sandboxed_server_gets_the_access_token_and_a_child_for_each_subject,
    an_api_is_called_with_the_token_and_again_after_a_401,
    client_credentials_need_no_person,
    a_supplied_client_stays_with_its_issuer,
    a_refused_plain_secret_invites_no_retry,
);

async fn supply(mesh: &Mesh, tenant: &str, id: &str, secret: &str) {
    let client = json!({"oauth_client_id": "ours", "oauth_client_secret": secret});
    Admin::new(mesh, tenant, id).set("", client).await.unwrap();
}

async fn a_sandboxed_server_gets_the_access_token_and_a_child_for_each_subject(shape: Shape) {
    let accounts = Accounts::start().await;
    let errand =
        Errand::new("e").with("transport.auth", accounts.endpoints()).with("transport.sandbox.state", json!(true));
    let errand = errand.with("transport.env.TOKEN", json!("{access_token}"));
    let mesh = accounts.mesh(Mesh::builder(shape).errand(&errand), &[]).await;
    let backend = Backend::new(&mesh, &mesh.admin_key());
    assert_refused(backend.start("e", "user:ann", "").await, Reason::DependencyUnmet, "oauth_client_id");
    supply(&mesh, "*", "e", CLIENT_SECRET).await;

    for (at, subject) in ["user:ann", "user:bob"].into_iter().enumerate() {
        let session = mesh.session("acme", subject).await;
        assert_eq!(session.refused("e_run", json!({})).await, Reason::AuthRequired);
        accounts.connect(&mesh, "e", subject, subject).await;
        let [token, settings] =
            session.steps("e_run", [json!({"digest": "TOKEN"}), json!({"op": "capconfig.get"})]).await;
        assert_eq!(token, sha256_hex(accounts.seen("tokens").await[2 * at].as_str().unwrap()));
        assert_eq!(settings, json!({"oauth_client_id": "ours"}));
    }
    assert_eq!(accounts.seen("prompts").await, json!(["consent", "consent"]), "all tenants share this client");
    let read = |pid: u32| std::fs::read_to_string(format!("/proc/{pid}/environ")).ok();
    let children: String = descendants(mesh.pid(Service::Supervisor)).into_iter().filter_map(read).collect();
    assert!(children.contains("TOKEN=access-") && !children.contains("refresh-") && !children.contains(CLIENT_SECRET));
}

async fn an_api_is_called_with_the_token_and_again_after_a_401(shape: Shape) {
    let accounts = Accounts::start().await;
    let transport = json!({"kind": "openapi", "spec": "api.json", "url": format!("{}/api", accounts.origin), "auth": accounts.endpoints()});
    let manifest = json!({"id": "api", "acl": "always", "transport": transport});
    let spec = json!({"openapi": "3.0.0", "info": {"title": "API", "version": "1"}, "paths": {"/me": {"get": {"operationId": "me"}}}});
    let builder = Mesh::builder(shape).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1");
    let mesh =
        accounts.mesh(builder.capability("api", &manifest.to_string(), &[("api.json", &spec.to_string())]), &[]).await;
    supply(&mesh, "acme", "api", CLIENT_SECRET).await;
    accounts.connect(&mesh, "api", "user:ann", "Ann").await;
    let ann = mesh.session("acme", "user:ann").await;
    assert_eq!(ann.ok("api_op_me", json!({})).await["body"]["person"], "Ann");

    accounts.control(json!({"forget": "accessTokens", "secret": "rotated"})).await;
    assert_refused(ann.call("api_op_me", json!({})).await, Reason::CredentialsRejected, "invalid_client");
    supply(&mesh, "acme", "api", "rotated").await;
    eventually("the new secret is tried", async || ann.call("api_op_me", json!({})).await.is_ok()).await;
    assert_eq!(ann.ok("api_op_me", json!({})).await["body"]["person"], "Ann");
    assert_eq!(accounts.seen("refreshes").await, 1);
}

async fn client_credentials_need_no_person(shape: Shape) {
    let accounts = Accounts::start().await;
    let mesh =
        accounts.mesh(Mesh::builder(shape), &[accounts.manifest("desk", json!({"grant": "client_credentials"}))]).await;
    let (ann, nobody) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "").await);
    assert_refused(ann.call("desk_whoami", json!({})).await, Reason::DependencyUnmet, "oauth_client_id");
    supply(&mesh, "acme", "desk", "wrong").await;
    assert_refused(ann.call("desk_whoami", json!({})).await, Reason::CredentialsRejected, "invalid_client");
    supply(&mesh, "acme", "desk", CLIENT_SECRET).await;
    assert_eq!([whoami(&ann).await, whoami(&nobody).await], ["machine"; 2]);
    assert_eq!(accounts.seen("machineTokens").await, 1);
    assert_eq!(ann.ok("desk_write", json!({})).await, "machine", "it asks for the further scope by itself");
    accounts.control(json!({"forget": "accessTokens"})).await;
    assert_eq!((whoami(&ann).await, accounts.seen("machineTokens").await), (json!("machine"), json!(3)));
    assert_eq!(reason(Backend::new(&mesh, &mesh.admin_key()).start("desk", "", "").await), Reason::InvalidInput);
}

async fn a_supplied_client_stays_with_its_issuer(shape: Shape) {
    let (accounts, other) = (Accounts::start().await, Accounts::start().await);
    let builder = Mesh::builder(shape).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1");
    let mesh = accounts.mesh(builder, &[accounts.manifest("desk", json!({}))]).await;
    supply(&mesh, "*", "desk", CLIENT_SECRET).await;
    accounts.connect(&mesh, "desk", "user:ann", "Ann").await;
    assert_eq!(accounts.control(json!({"issuer": other.origin})).await["registrations"], 0);
    mesh.apply("tenant: newcomer").await;
    let refused = mesh.cli(&["connections", "start", "desk", "--tenant", "newcomer"]).await.failure();
    assert!(refused.contains(&format!("belongs to {}", accounts.origin)), "{refused}");
}

async fn a_refused_plain_secret_invites_no_retry(shape: Shape) {
    let accounts = Accounts::start().await;
    let transport = json!({"kind": "http", "url": format!("{}/mcp", accounts.origin), "secrets": {"Authorization": "Bearer {token}"}});
    let plain =
        json!({"id": "plain", "acl": "always", "config": [{"key": "token", "type": "secret"}], "transport": transport});
    let mesh = accounts.mesh(Mesh::builder(shape), &[plain, accounts.manifest("desk", json!({}))]).await;
    let (admin, ann) = (Admin::new(&mesh, "acme", "plain"), mesh.session("acme", "user:ann").await);
    admin.set("", json!({"token": "wrong"})).await.unwrap();
    assert_refused(ann.call("plain_whoami", json!({})).await, Reason::CredentialsRejected, "401");

    accounts.connect(&mesh, "desk", "user:bob", "Bob").await;
    admin.set("", json!({"token": accounts.seen("tokens").await[0]})).await.unwrap();
    assert_eq!(ann.ok("plain_whoami", json!({})).await, "Bob");
    accounts.control(json!({"forget": "accessTokens"})).await;
    let refusal = ann.call("plain_whoami", json!({})).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::FailedPrecondition);
    assert_refused(Err::<(), _>(refusal), Reason::CredentialsRejected, "401");
}
