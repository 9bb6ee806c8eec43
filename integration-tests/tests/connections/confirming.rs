//! From a link to a connection, and whose it becomes.

use capmesh_platform::error::about;
use capmesh_proto::config::v1::{ConfirmConnectionRequest, DeleteConnectionRequest};

use super::{assert_refused, desk, whoami};
use crate::{accounts::*, harness::*};

in_both_shapes!(two_people_connect_in_a_browser_and_each_acts_as_themselves);
in_one_process!(
    a_link_that_is_passed_on_attaches_no_strangers_account,
    a_tenants_connection_serves_all_and_no_subject_can_change_it,
    discovered_addresses_pass_the_guard,
);

async fn two_people_connect_in_a_browser_and_each_acts_as_themselves(shape: Shape) {
    let accounts = Accounts::start().await;
    let mesh = accounts.mesh(Mesh::builder(shape), &[]).await;
    let (url, dir) = (format!("{}/mcp", accounts.origin), mesh.capabilities_dir());
    let added =
        mesh.cli(&["add", &url, "--id", "desk", "--acl", "always", "--capabilities", dir.to_str().unwrap()]).await;
    assert!(added.success().contains("capmesh connections start desk"));
    mesh.cli(&["reload"]).await.success();
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    assert_eq!((&*ann.opened.capabilities[0].reason, ann.opened.tools.len()), ("AUTH_REQUIRED", 0));
    let refusal = ann.call("desk_whoami", json!({})).await.unwrap_err();
    assert_eq!(
        (refusal.code(), about(&refusal, "capability_id").unwrap()),
        (tonic::Code::FailedPrecondition, "desk".into())
    );

    let backend = Backend::new(&mesh, &mesh.key(KeyKind::Backend, "acme", "").await);
    let arrived = in_browser(&backend.start("desk", "user:ann", &accounts.return_url()).await.unwrap(), "Ann").await;
    let returned = query(arrived["url"].as_str().unwrap());
    assert_eq!((&arrived["heading"], &*returned["kept"]), (&json!("Back at the backend"), "1"));
    assert_eq!(
        ann.refused("desk_whoami", json!({})).await,
        Reason::AuthRequired,
        "the callback alone connects nothing"
    );
    backend.confirm("user:ann", &returned["confirmation"]).await.unwrap();
    assert_eq!(whoami(&ann).await, "Ann");
    assert_eq!(bob.refused("desk_whoami", json!({})).await, Reason::AuthRequired);

    let link = mesh.cli(&["connections", "start", "desk", "--tenant", "acme", "--subject", "user:bob"]).await.success();
    let arrived = in_browser(link.trim(), "Bob").await;
    assert_eq!(arrived["heading"], "Your account is connected");
    assert!(
        ["acme", "user:bob", "desk"].iter().all(|word| arrived["asked"].as_str().unwrap().contains(word)),
        "{arrived}"
    );
    assert_eq!([whoami(&ann).await, whoami(&bob).await, whoami(&ann).await], ["Ann", "Bob", "Ann"]);

    mesh.apply("tenant: other").await;
    let strangers =
        [mesh.session("other", "user:ann").await, mesh.session("acme", "").await, mesh.owner_session("acme").await];
    for stranger in strangers {
        assert_eq!(stranger.refused("desk_whoami", json!({})).await, Reason::AuthRequired);
    }
    assert_eq!(accounts.seen("registrations").await, 1);
}

async fn a_link_that_is_passed_on_attaches_no_strangers_account(shape: Shape) {
    let (accounts, mesh) = desk(shape).await;
    let (backend, return_url) = (Backend::new(&mesh, &mesh.key(KeyKind::Backend, "", "").await), accounts.return_url());
    let callback = callback_url(&backend.start("desk", "user:mal", &return_url).await.unwrap(), "Ann").await;
    let confirmation = &query(Answer::to(web().get(&callback)).await.header("location"))["confirmation"];
    assert_eq!(Answer::to(web().get(&callback)).await.status, 404, "a callback works once");
    assert_refused(backend.confirm("user:ann", confirmation).await, Reason::PermissionDenied, "somebody else");
    let abroad = ConfirmConnectionRequest {
        tenant: "other".into(),
        subject: "user:mal".into(),
        confirmation: confirmation.clone(),
    };
    assert_eq!(reason(backend.0.clone().confirm_connection(abroad).await), Reason::PermissionDenied);
    assert_eq!(
        answer_page(&mesh, confirmation, "connect").await.status,
        403,
        "the page cannot stand in for the backend"
    );
    assert_eq!(reason(backend.confirm("user:mal", &query(&callback)["state"]).await), Reason::NotFound);

    let own = Backend::new(&mesh, &mesh.key(KeyKind::Subject, "acme", "user:mal").await);
    assert_refused(own.start("desk", "", &return_url).await, Reason::PermissionDenied, "return_url");
    assert_eq!(reason(own.start("desk", "user:ann", "").await), Reason::PermissionDenied);
    assert_eq!(reason(backend.start("desk", "user:ann", "javascript:alert(1)").await), Reason::InvalidInput);
    assert_refused(backend.start("desk", "", "").await, Reason::InvalidInput, "name the subject");

    let page = sign_in(&backend.start("desk", "user:<b>x", "").await.unwrap(), "Ann").await;
    assert!(
        page.text.contains("user:&lt;b&gt;x")
            && page.header("content-security-policy").contains("frame-ancestors 'none'")
    );
    assert!(answer_page(&mesh, confirmation_on(&page), "cancel").await.text.contains("Nothing was connected"));
    assert_eq!(answer_page(&mesh, confirmation_on(&page), "connect").await.status, 404);
    let declined = sign_in(&backend.start("desk", "user:ann", &return_url).await.unwrap(), "").await;
    assert_eq!(query(declined.header("location"))["error"], "access_denied");
    assert_eq!(backend.list().await, []);

    // A subject's links push out only its own.
    let (first, others) =
        (own.start("desk", "", "").await.unwrap(), backend.start("desk", "user:ann", "").await.unwrap());
    for _ in 0..16 {
        own.start("desk", "", "").await.unwrap();
    }
    assert_eq!([sign_in(&first, "Mal").await.status, sign_in(&others, "Ann").await.status], [404, 200]);
}

async fn a_tenants_connection_serves_all_and_no_subject_can_change_it(shape: Shape) {
    let accounts = Accounts::start().await;
    let mesh = accounts.mesh(Mesh::builder(shape), &[accounts.manifest("desk", json!({"holder": "tenant"}))]).await;
    let key = mesh.key(KeyKind::Subject, "acme", "user:mal").await;
    assert_refused(Backend::new(&mesh, &key).start("desk", "", "").await, Reason::PermissionDenied, "owner");
    let refused = mesh.http(&key).rest("desk", "whoami", "{}").await;
    assert_eq!((refused.status, &refused.json()["connect_url"]), (424, &Value::Null));

    let connection = accounts.connect(&mesh, "desk", "user:boss", "Acme").await;
    assert!(connection.tenant_held && connection.subject.is_empty());
    for session in
        [mesh.session("acme", "user:mal").await, mesh.session("acme", "").await, mesh.owner_session("acme").await]
    {
        assert_eq!(whoami(&session).await, "Acme");
    }
    let delete = DeleteConnectionRequest { capability_id: "desk".into(), ..Default::default() };
    assert_eq!(reason(Backend::new(&mesh, &key).0.delete_connection(delete).await), Reason::NotFound);
    assert_eq!(Backend::new(&mesh, &key).list().await, []);
}

async fn discovered_addresses_pass_the_guard(shape: Shape) {
    let ((accounts, mesh), other) = (desk(shape).await, Accounts::start().await);
    let backend = Backend::new(&mesh, &mesh.admin_key());
    // The operator has named the server's origin, and no other on this machine.
    for (issuer, phrase) in [(&*other.origin, "loopback address"), ("file:///etc", "no https URL")] {
        accounts.control(json!({"issuer": issuer})).await;
        assert_refused(backend.start("desk", "user:ann", "").await, Reason::DependencyUnmet, phrase);
    }
    assert_eq!(other.seen("registrations").await, 0);

    let folder = scratch_dir();
    std::fs::write(folder.path().join("manifest.yaml"), other.manifest("own", other.endpoints()).to_string()).unwrap();
    mesh.cli(&["install", folder.path().to_str().unwrap(), "--tenant", "acme"]).await.success();
    assert_refused(backend.start("own", "user:ann", "").await, Reason::DependencyUnmet, "loopback address");
}
