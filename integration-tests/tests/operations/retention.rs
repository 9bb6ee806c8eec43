//! What is past its time goes, and nothing else.

use capmesh_proto::registry::v1::{CallToolRequest, OpenSessionRequest};
use sqlx::PgPool;

use crate::harness::*;

const KEPT: &str = "SELECT ARRAY[
    (SELECT count(*) FROM capmesh_registry.audit_log WHERE tenant = $1 AND action = 'call' AND NOT receipt),
    (SELECT count(*) FROM capmesh_registry.audit_log WHERE tenant = $1 AND receipt),
    (SELECT count(*) FROM capmesh_registry.sessions WHERE tenant = $1),
    (SELECT count(*) FROM capmesh_registry.idempotency_keys WHERE tenant = $1),
    (SELECT count(*) FROM capmesh_registry.conversations WHERE tenant = $1)]";

/// Makes all that the tenant `old` has older by some days.
async fn age(database: &PgPool, days: i32) {
    let update = "WITH
        a AS (UPDATE capmesh_registry.audit_log SET time = time - make_interval(days => $1) WHERE tenant = 'old'),
        s AS (UPDATE capmesh_registry.sessions SET expires_at = expires_at - make_interval(days => $1) WHERE tenant = 'old'),
        k AS (UPDATE capmesh_registry.idempotency_keys SET expires_at = expires_at - make_interval(days => $1),
              running_until = running_until - make_interval(days => $1) WHERE tenant = 'old')
        UPDATE capmesh_registry.conversations SET used_until = used_until - make_interval(days => $1) WHERE tenant = 'old'";
    sqlx::query(update).bind(days).execute(database).await.unwrap();
}

#[tokio::test]
async fn each_kind_goes_at_its_own_age() {
    // The shortest retention sets how often the sweep runs.
    let builder = Mesh::builder(Shape::Up).fixture("diary").env("CAPMESH_SESSION_RETENTION", "1s");
    let mesh = builder.env("CAPMESH_CONVERSATION_RETENTION", "10days").start().await;
    mesh.apply("{tenant: '*', roles: {guest: {capabilities: [diary]}}}").await;
    let open = async |tenant: &str, subject: &str| {
        let (tenant, subject, roles) = (tenant.into(), subject.into(), vec!["guest".into()]);
        let request = OpenSessionRequest { tenant, subject, roles, conversation_id: "c".into(), ..Default::default() };
        mesh.open(&mesh.admin_key(), request).await
    };
    for tenant in ["old", "new"] {
        mesh.apply(&format!("tenant: {tenant}")).await;
        let session = open(tenant, "code:a").await.unwrap();
        session.ok("read", json!({})).await;
        let write = CallToolRequest { idempotency_key: "k".into(), ..session.request("write", json!({"text": "x"})) };
        session.send(write).await.unwrap();
    }
    let database = mesh.database().await;
    let kept =
        async |tenant: &str| -> Vec<i64> { sqlx::query_scalar(KEPT).bind(tenant).fetch_one(&database).await.unwrap() };
    for (days, left) in [(2, [1, 1, 0, 1, 1]), (6, [1, 1, 0, 0, 1]), (83, [0, 1, 0, 0, 1]), (275, [0; 5])] {
        assert_eq!(reason(open("old", "code:b").await.map(drop)), Reason::PermissionDenied);
        age(&database, days).await;
        eventually(&format!("{left:?} is left"), async || kept("old").await == left).await;
    }
    assert_eq!(kept("new").await, [1; 5]);
    open("old", "code:b").await.unwrap();

    let refusal = mesh.cli(&["up", "--audit-retention", "0s"]).await.failure();
    assert!(refusal.contains("to keep everything"), "{refusal}");
}
