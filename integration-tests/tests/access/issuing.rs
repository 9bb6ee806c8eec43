//! `subject.issue`, and capabilities that are off until they are switched on.

use capmesh_proto::registry::v1::{DeleteSubjectRequest, ListSubjectsRequest};
use futures::future::join_all;

use crate::{
    errand::{Errand, assert_op_error},
    harness::*,
};

const ROLES: &str = "{tenant: acme, roles: {guest: {capabilities: [shop], issued_by: [door]}, admin: {}}}";

impl Mesh {
    /// The registered ones.
    pub async fn subjects(&self, tenant: &str) -> Vec<String> {
        let request = ListSubjectsRequest { tenant: tenant.into(), ..Default::default() };
        let listed = self.access(&self.admin_key()).list_subjects(request).await.unwrap().into_inner();
        listed.subjects.into_iter().map(|each| each.subject).collect()
    }
}

/// With the owner's session of `acme`. Both `door` and `window` declare the op.
async fn start() -> (Mesh, Session) {
    let [door, window] = ["door", "window"].map(|id| Errand::new(id).host_ops(&["subject.issue"]).multiplex());
    let shop = Errand::new("shop").with("acl", json!("role_granted"));
    let mesh = Mesh::builder(Shape::Up).errand(&door).errand(&window).errand(&shop).start().await;
    mesh.apply(ROLES).await;
    let owner = mesh.owner_session("acme").await;
    (mesh, owner)
}

fn issue(key: &str, role: &str) -> Value {
    json!({"op": "subject.issue", "key": key, "role": role})
}

#[tokio::test]
async fn a_capability_issues_only_the_roles_that_name_it_and_only_for_the_owner() {
    let (mesh, owner) = start().await;
    for (tool, role) in [("door_run", "admin"), ("door_run", "absent"), ("window_run", "guest"), ("window_run", "")] {
        assert_op_error(&owner.step(tool, issue("k", role)).await, "permission_denied", "issued_by");
    }
    let visitor = mesh.session_as("acme", "user:a", &["guest"]).await;
    assert_op_error(&visitor.step("door_run", issue("k", "guest")).await, "permission_denied", "owner session");
    assert_op_error(&owner.step("door_run", issue("", "")).await, "invalid", "`key`");
    assert!(mesh.subjects("acme").await.is_empty());

    let wishful = json!({"op": "subject.issue", "key": "k", "subject": "user:a", "roles": ["admin"]});
    let replies = join_all((0..8).map(|_| owner.step("door_run", wishful.clone()))).await;
    let subjects = mesh.subjects("acme").await;
    assert!(subjects.len() == 1 && subjects[0].starts_with("code:"), "{subjects:?}");
    assert!(replies.iter().all(|reply| reply["subject"] == subjects[0] && reply["role"] == "guest"), "{replies:?}");
    assert_eq!(replies.iter().filter(|reply| reply["replayed"] == false).count(), 1);
    assert!(mesh.session("acme", &subjects[0]).await.tools().await.contains(&"shop_run".to_owned()));
    assert_eq!(mesh.audit_text().await.matches("action: \"subject.issue\"").count(), 1);

    // A shared role counts until the tenant says otherwise.
    mesh.apply("{tenant: '*', roles: {reader: {issued_by: [door]}}}").await;
    mesh.apply("{tenant: acme, roles: {reader: {permissions: ['data:read']}}}").await;
    assert_op_error(&owner.step("door_run", issue("l", "")).await, "invalid", "guest, reader");
    assert_eq!(owner.step("door_run", issue("l", "reader")).await["role"], "reader");
    mesh.apply("{tenant: acme, roles: {reader: {issued_by: []}}}").await;
    assert_op_error(&owner.step("door_run", issue("m", "reader")).await, "permission_denied", "issued_by");
    let misspelt = mesh.try_apply("{tenant: acme, roles: {guest: {issued_by: [dor]}}}", &[]).await;
    assert!(misspelt.failure().contains("did you mean `door`"));
}

#[tokio::test]
async fn an_issued_code_survives_pruning_and_a_revoked_one_never_returns() {
    let (mesh, owner) = start().await;
    let [kept, revoked] = owner.steps("door_run", [issue("a", ""), issue("b", "")]).await;
    let [kept, revoked] = [&kept, &revoked].map(|reply| reply["subject"].as_str().unwrap());
    let request = DeleteSubjectRequest { tenant: "acme".into(), subject: revoked.into() };
    mesh.access(&mesh.admin_key()).delete_subject(request).await.unwrap();
    assert_eq!(owner.step("door_run", issue("b", "")).await["subject"], revoked);

    mesh.apply("{tenant: acme, subjects: {'code:own': {role: guest}}}").await;
    mesh.try_apply(ROLES, &["--prune"]).await.success();
    assert_eq!(mesh.subjects("acme").await, [kept]);
    mesh.try_apply("tenant: acme", &["--prune"]).await.success();
    assert!(mesh.subjects("acme").await.is_empty());
}

#[tokio::test]
async fn a_capability_that_is_off_by_default_is_told_only_when_it_is_switched_on() {
    let shy = Errand::new("shy").with("enabled_by_default", json!(false)).with("hooks.on_enable", json!("look"));
    let mesh = Mesh::builder(Shape::Up).errand(&shy).start().await;
    mesh.apply("tenant: acme").await;
    let (session, database) = (mesh.session("acme", "user:a").await, mesh.database().await);
    let told = async || {
        let sql = "SELECT count(*) FROM capmesh_registry.hook_states WHERE enabled";
        sqlx::query_scalar::<_, i64>(sql).fetch_one(&database).await.unwrap()
    };
    assert_eq!((session.refused("shy_run", json!({})).await, told().await), (Reason::CapabilityDisabled, 0));
    mesh.apply("{tenant: '*', capabilities: {shy: {enabled: true}}}").await;
    assert_eq!((session.tools().await.contains(&"shy_run".to_owned()), told().await), (true, 1));
}
