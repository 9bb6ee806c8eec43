//! Writes that name what their author has read, and keys that expire.

use std::time::Duration;

use capmesh_platform::time::wire_duration;
use capmesh_proto::registry::v1::{approval_service_client::ApprovalServiceClient, *};
use futures::future::join_all;

use crate::harness::*;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5";

fn names(names: &[&str]) -> Option<Names> {
    Some(Names { names: names.iter().map(ToString::to_string).collect() })
}

async fn apply(mesh: &Mesh, request: ApplyRequest) -> Result<Vec<String>, tonic::Status> {
    let applied = mesh.access(&mesh.admin_key()).apply(ApplyRequest { tenant: "acme".into(), ..request }).await;
    applied.map(|response| response.into_inner().changes)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_several_writes_with_one_revision_only_one_is_taken() {
    let mesh = Mesh::builder(Shape::Up).start().await;
    mesh.apply("{tenant: '*', roles: {guest: {permissions: ['data:read']}}}").await;
    mesh.apply("tenant: acme").await;
    let access = || mesh.access(&mesh.admin_key());
    let role = |permission: &str, revision: &str| {
        let spec =
            RoleSpec { permissions: names(&[permission]), if_revision: Some(revision.into()), ..Default::default() };
        apply(&mesh, ApplyRequest { roles: [("guest".into(), spec)].into(), ..Default::default() })
    };
    let subject = |sub: &str, revision: &str| {
        let spec =
            SubjectSpec { oauth_sub: Some(sub.into()), if_revision: Some(revision.into()), ..Default::default() };
        apply(&mesh, ApplyRequest { subjects: [("user:Ann".into(), spec)].into(), ..Default::default() })
    };
    let refusals = |results: Vec<Result<_, _>>| Vec::from_iter(results.into_iter().filter(Result::is_err).map(reason));

    assert_eq!(reason(role("a:b", "").await), Reason::Conflict, "an inherited role exists too");
    let roles = access().list_roles(ListRolesRequest { tenant: "acme".into(), ..Default::default() }).await;
    let read = roles.unwrap().into_inner().roles.remove(0).revision;
    assert_eq!(refusals(join_all(["a:b", "a:c", "a:d"].map(|it| role(it, &read))).await), [Reason::Conflict; 2]);

    assert_eq!(refusals(join_all(["1", "2", "3"].map(|it| subject(it, ""))).await), [Reason::Conflict; 2]);
    let found = async |text: &str| {
        let request = ListSubjectsRequest { tenant: "acme".into(), contains: text.into(), ..Default::default() };
        access().list_subjects(request).await.unwrap().into_inner().subjects
    };
    assert_eq!(found("%").await, []);
    let read = found("r:aN").await.remove(0).revision;
    assert_eq!(refusals(join_all(["4", "5"].map(|it| subject(it, &read))).await), [Reason::Conflict]);
    let read = found("Ann").await.remove(0).revision;
    access().delete_subject(DeleteSubjectRequest { tenant: "acme".into(), subject: "user:Ann".into() }).await.unwrap();
    assert!(subject("6", &read).await.unwrap_err().message().contains("has been deleted"));
}

#[tokio::test]
async fn a_tenant_is_written_back_as_it_was_read_and_its_webhooks_keep_their_secrets() {
    let mesh = Mesh::builder(Shape::Up).start().await;
    mesh.apply(&format!("{{tenant: acme, webhooks: [{{url: 'https://a.example/tiger', secret: {SECRET}}}]}}")).await;
    let read = async || {
        mesh.access(&mesh.admin_key())
            .get_tenant(GetTenantRequest { tenant: "acme".into() })
            .await
            .unwrap()
            .into_inner()
    };
    let write = |GetTenantResponse { rules, budgets, webhooks, revision, .. }| {
        apply(&mesh, ApplyRequest { rules, budgets, webhooks, if_revision: revision, ..Default::default() })
    };
    let shown = Webhook { name: "a.example".into(), host: "a.example".into(), ..Default::default() };
    assert_eq!(read().await.webhooks.unwrap().webhooks, std::slice::from_ref(&shown));
    assert_eq!(write(read().await).await.unwrap(), [""; 0]);

    let unknown = Some(Webhooks { webhooks: vec![Webhook { name: "other".into(), ..shown }] });
    assert_eq!(reason(write(GetTenantResponse { webhooks: unknown, ..read().await }).await), Reason::InvalidInput);
    for change in ["owner: {full_name: Desk}", "budgets: [{name: a, credits: 1}]", "webhooks: []"] {
        let before = read().await;
        mesh.apply(&format!("{{tenant: acme, {change}}}")).await;
        assert_eq!(reason(write(before).await), Reason::Conflict, "{change}");
    }
}

#[tokio::test]
async fn a_key_ends_with_its_ttl_and_its_waiting_call_can_still_be_approved() {
    let tools = json!([{"name": "echo", "approval": "required"}]);
    let keys = json!({"acl": "always", "raw_tool_names": true, "visitor_tools": tools});
    let mesh = Mesh::builder(Shape::Up).mirror("m", json!(["echo"]), keys).start().await;
    mesh.apply("tenant: acme").await;
    let key = mesh.cli(&["keys", "create", "--tenant=acme", "--backend", "--ttl=1h"]).await.success().trim().to_owned();
    let session = mesh.open(&key, OpenSessionRequest::default()).await.unwrap();
    let call_id = session.call("echo", json!({})).await.unwrap().call_id;

    // Time passes without a notice to the caches.
    let pass = "SET session_replication_role = replica; UPDATE capmesh_registry.keys SET ends_at = now() WHERE ends_at IS NOT NULL";
    sqlx::raw_sql(pass).execute(&mesh.database().await).await.unwrap();
    eventually("the key has ended", async || session.get().await.is_err()).await;
    assert_eq!(reason(session.get().await), Reason::Unauthenticated);
    let listed = mesh.cli(&["keys", "list", "--tenant=acme"]).await.success();
    let row = Vec::from_iter(listed.lines().last().unwrap().split_whitespace());
    assert!(listed.contains("EXPIRES") && row.iter().filter(|cell| cell.ends_with('Z')).count() == 2, "{listed}");
    assert!(mesh.cli(&["keys", "rotate", row[0]]).await.failure().contains("has expired"));
    let endless = mesh.cli(&["keys", "create", "--tenant=acme", "--backend", "--ttl=400000000000years"]).await;
    assert!(endless.failure().contains("--ttl is too long"));
    let mut approvals =
        capmesh_platform::client!(ApprovalServiceClient, mesh.link(Service::Registry, &mesh.admin_key()));
    let approved = approvals.approve_call(ApproveCallRequest { call_id, ..Default::default() }).await.unwrap();
    assert_eq!(approved.into_inner().approval.unwrap().outcome(), Outcome::Succeeded);

    for (kind, seconds) in [(KeyKind::Owner, 60), (KeyKind::Backend, 0), (KeyKind::Backend, 401 * 86_400)] {
        let (kind, ttl) = (kind.into(), wire_duration(Duration::from_secs(seconds)));
        let request = CreateKeyRequest { kind, tenant: "acme".into(), ttl, ..Default::default() };
        assert_eq!(reason(mesh.access(&mesh.admin_key()).create_key(request).await), Reason::InvalidInput);
    }
}
