//! What makes calls fast, and the promises that it must keep.

use std::time::Duration;

use capmesh_proto::registry::v1::{
    CloseSessionRequest, OpenSessionRequest, session_service_client::SessionServiceClient,
};
use sqlx::AssertSqlSafe;
use tokio::time::{sleep, timeout};

use crate::{
    errand::{Admin, Errand, insert},
    harness::*,
    unruly,
};

/// Longer than a copy lasts without notices.
const OUTDATED: Duration = Duration::from_millis(1200);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_warm_call_reads_no_table_and_still_follows_every_change() {
    let mesh = Mesh::builder(Shape::Split).errand(&Errand::new("e").host_ops(&[])).start().await;
    mesh.apply("tenant: acme").await;
    let (database, key) = (mesh.database().await, mesh.key(KeyKind::Subject, "acme", "user:a").await);
    let (_replica, link) = mesh.replica(Service::Registry).await;
    let mut sessions = Vec::new();
    for _ in 0..2 {
        let mut session = mesh.open(&key, OpenSessionRequest::default()).await.unwrap();
        session.client = SessionServiceClient::new(link.with_key(&key).unwrap());
        sessions.push(session);
    }
    let [closed, session] = &sessions[..] else { unreachable!() };
    // A loaded machine may hold up a beat, and the call then rightly reads again.
    eventually("a call passes while its tables are locked", async || {
        session.ok("e_run", json!({})).await;
        closed.ok("e_run", json!({})).await;
        sleep(OUTDATED).await;
        let mut lock = database.begin().await.unwrap();
        let tables = ["keys", "sessions", "tenants", "audit_log"].map(|table| format!("capmesh_registry.{table}"));
        sqlx::raw_sql(AssertSqlSafe(format!("LOCK {}", tables.join(", ")))).execute(&mut *lock).await.unwrap();
        timeout(5 * OUTDATED, session.ok("e_run", json!({}))).await.is_ok()
    })
    .await;

    // Each change goes through the other replica.
    let after_a_while = async |session: &Session| {
        sleep(OUTDATED).await;
        session.call("e_run", json!({})).await
    };
    mesh.sessions(&key).close_session(CloseSessionRequest { session_id: closed.id.clone() }).await.unwrap();
    assert_eq!(reason(after_a_while(closed).await), Reason::SessionExpired);
    mesh.apply("{tenant: '*', capabilities: {e: {enabled: false}}}").await;
    assert_eq!(reason(after_a_while(session).await), Reason::CapabilityDisabled);
    mesh.apply("{tenant: acme, capabilities: {e: {enabled: true}}}").await;
    after_a_while(session).await.unwrap();
    // In one transaction, so that the notice is lost with the listeners.
    let unheard = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                   WHERE datname = current_database() AND query LIKE 'LISTEN %capmesh_changes%';
                   UPDATE capmesh_registry.keys SET revoked_at = now() WHERE subject = 'user:a'";
    assert!(sqlx::raw_sql(unheard).fetch_all(&database).await.unwrap().len() >= 2);
    for _ in 0..2 {
        assert_eq!(reason(after_a_while(session).await), Reason::Unauthenticated);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_spare_has_served_nobody_and_then_serves_one_tenant() {
    let start = "echo booted >&2; sleep 0.2; exec python3 -IS /plugin/server.py";
    let slow = |sandbox| json!({"command": "sh", "args": ["-c", start], "sandbox": sandbox});
    let builder = unruly::add(Mesh::builder(Shape::Up).env("CAPMESH_SPARES", 1), "u", slow(json!({})));
    let mesh = unruly::start(unruly::add(builder, "kept", slow(json!({"state": true})))).await;
    let starts = async |tenant, id| unruly::log(&mesh, tenant, id).await.matches("stderr: booted").count();
    let (described, [acme, bolt]) = (starts("", "u").await, ["acme", "bolt"].map(|name| mesh.session(name, "user:a")));
    let (acme, bolt) = (acme.await, bolt.await);

    unruly::run(&acme, "u", "open('/tmp/mark', 'w').close()").await;
    eventually("a spare starts", async || starts("", "u").await == described + 2).await;
    // Each try is a new tenant's first call. One that comes while the spare still starts gets a child of its own.
    let mut number = 0;
    let (tenant, newcomer) = wait_for("a new tenant gets the spare", async || {
        number += 1;
        let tenant = format!("t{number}");
        mesh.apply(&format!("tenant: {tenant}")).await;
        sleep(OUTDATED).await;
        let session = mesh.session(&tenant, "user:a").await;
        unruly::run(&session, "u", "import sys; print('mine', file=sys.stderr, flush=True)").await;
        eventually("the line is the tenant's", async || unruly::log(&mesh, &tenant, "u").await.contains("mine")).await;
        (!unruly::log(&mesh, &tenant, "u").await.contains("booted")).then_some((tenant, session))
    })
    .await;
    assert!(unruly::run(&newcomer, "u", "open('/tmp/mark')").await.get("failed").is_some(), "{tenant}");
    let own = unruly::instance(&newcomer, "u").await;
    assert_eq!(own, unruly::instance(&newcomer, "u").await);
    assert!(own != unruly::instance(&acme, "u").await && own != unruly::instance(&bolt, "u").await);

    for (tenant, session) in [("acme", &acme), ("bolt", &bolt)] {
        unruly::instance(session, "kept").await;
        assert_eq!(starts(tenant, "kept").await, 1, "{}", unruly::log(&mesh, tenant, "kept").await);
    }
    assert_eq!(starts("", "kept").await, described + 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_kept_count_equals_the_true_one() {
    let mesh =
        Mesh::builder(Shape::Up).errand(&crate::calls::quota::counting_rows(json!(30)).multiplex()).start().await;
    let work = async |tenant: &str, subject: &str| {
        let session = mesh.session(tenant, subject).await;
        let mut ids = [Value::Null, Value::Null];
        for step in 0..40 {
            let (collection, group) = (["rows", "other"][step % 2], json!({"group": step % 5}));
            let op = match step % 7 {
                3 => json!({"op": "capstore.delete", "collection": collection, "filter": group}),
                5 => {
                    json!({"op": "capstore.update", "collection": collection, "record_id": ids[step % 2], "doc": {"a longer one": step}})
                }
                _ => insert(collection, group),
            };
            // Refusals for quota are part of the mix.
            let reply = session.call("e_run", json!({"steps": [op]})).await.map(|reply| structured(&reply));
            if let Some(id) = reply.ok().map(|mut reply| reply["replies"][0]["id"].take()).filter(Value::is_string) {
                ids[step % 2] = id;
            }
        }
    };
    for tenant in ["acme", "bolt"] {
        mesh.apply(&format!("tenant: {tenant}")).await;
        futures::future::join_all(["user:a", "user:a", "user:b", ""].map(|subject| work(tenant, subject))).await;
        let admin = Admin::new(&mesh, tenant, "e");
        admin.delete("rows", &admin.records("rows").await[0].id).await.unwrap();
    }
    let mut database = mesh.database().await.acquire().await.unwrap();
    let enter = "SELECT set_config('search_path', nspname, false) FROM pg_namespace WHERE nspname LIKE 'mcp_e_%'";
    sqlx::query(enter).execute(&mut *database).await.unwrap();
    let mut read = async |sql: &'static str| -> Vec<(String, String, String, i64)> {
        sqlx::query_as(sql).fetch_all(&mut *database).await.unwrap()
    };
    let kept = read(
        "SELECT tenant, subject, collection, records FROM counts WHERE records > 0
         UNION ALL SELECT tenant, 'bytes', '', bytes FROM usage ORDER BY 1, 2, 3",
    )
    .await;
    let counted = read(
        "SELECT tenant, subject, collection, count(*) FROM records WHERE subject <> '' GROUP BY 1, 2, 3
         UNION ALL SELECT tenant, '', collection, count(*) FROM records GROUP BY 1, 3
         UNION ALL SELECT tenant, 'bytes', '', sum(bytes)::bigint FROM records GROUP BY 1 ORDER BY 1, 2, 3",
    )
    .await;
    assert!(counted.len() > 8 && kept == counted, "{kept:?}\n{counted:?}");
}
