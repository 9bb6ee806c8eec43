//! Calls share commits and cached settings, and still each gets its own exact answer.

use capmesh_platform::client;
use capmesh_proto::registry::v1::{CallToolRequest, session_service_client::SessionServiceClient};
use futures::future::join_all;
use sqlx::AssertSqlSafe;

use crate::{errand::*, harness::*};

in_both_shapes!(a_locked_tally_holds_up_only_its_own_tenant);
in_one_process!(a_result_is_stored_although_its_key_was_locked, a_document_that_is_refused_fails_no_other_insert);

/// Each tenant may call `e_spend` `total` times.
async fn start(shape: Shape, total: usize) -> Mesh {
    let quota = json!({"name": "total", "config_key": "total", "per": "call", "scope": "tenant", "tools": ["spend"]});
    let setting = json!({"key": "total", "type": "int", "default": total});
    let errand = Errand::new("e").multiplex().with("quotas", json!([quota])).with("config", json!([setting]));
    let mesh = Mesh::builder(shape).errand(&errand).start().await;
    mesh.apply("tenant: acme").await;
    mesh.apply("tenant: bolt").await;
    mesh
}

fn keyed(session: &Session, key: usize, arguments: Value) -> CallToolRequest {
    CallToolRequest { idempotency_key: key.to_string(), ..session.request("e_spend", arguments) }
}

async fn remaining(session: &Session) -> Option<i64> {
    session.call("e_spend", json!({})).await.unwrap().capability.unwrap().quota_remaining
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_registries_run_each_key_once_and_keep_to_each_tenants_limit() {
    let mesh = start(Shape::Split, 20).await;
    let (_replica, link) = mesh.replica(Service::Registry).await;
    let registries = [mesh.sessions(&mesh.admin_key()), client!(SessionServiceClient, link)];
    let rush = async |tenant| {
        let session = mesh.session(tenant, "user:ann").await;
        let calls = (0..60).map(|number| {
            let request = keyed(&session, number / 2, json!({"steps": [insert("runs", json!({"key": number / 2}))]}));
            let mut registry = registries[number % 2].clone();
            async move { registry.call_tool(request).await.map(tonic::Response::into_inner) }
        });
        let (answered, refused): (Vec<_>, Vec<_>) = join_all(calls).await.into_iter().partition(Result::is_ok);
        assert!(refused.into_iter().all(|refusal| reason(refusal) == Reason::QuotaExhausted));
        let replays = answered.iter().flatten().filter(|response| response.replayed).count();
        assert_eq!((answered.len(), replays, Admin::new(&mesh, tenant, "e").records("runs").await.len()), (40, 20, 20));
        session
    };
    let (acme, _) = tokio::join!(rush("acme"), rush("bolt"));

    // The registry that recorded the change sees it at once, and the other after its notice.
    Admin::new(&mesh, "acme", "e").set("", json!({"total": 30})).await.unwrap();
    assert_eq!(remaining(&acme).await, Some(9));
    let call = async || registries[1].clone().call_tool(acme.request("e_spend", json!({}))).await.is_ok();
    eventually("the other registry knows the new limit", call).await;
    assert_eq!(remaining(&acme).await, Some(7));
}

async fn a_locked_tally_holds_up_only_its_own_tenant(shape: Shape) {
    let mesh = start(shape, 100).await;
    let (acme, bolt) = (mesh.session("acme", "user:ann").await, mesh.session("bolt", "user:ann").await);
    assert_eq!(remaining(&acme).await, Some(99));
    let database = mesh.database().await;
    let schema = mesh.schema_of("e").await;
    let mut lock = database.begin().await.unwrap();
    sqlx::query(AssertSqlSafe(format!("SELECT FROM {schema}.tallies FOR UPDATE"))).execute(&mut *lock).await.unwrap();

    let meanwhile = async {
        join_all((0..10).map(|_| remaining(&bolt))).await;
        eventually("the locked tenant waits", async || blocked(&database, "take_units").await > 0).await;
        assert_eq!(remaining(&bolt).await, Some(89));
        lock.rollback().await.unwrap();
    };
    tokio::join!(join_all((0..10).map(|_| remaining(&acme))), meanwhile);
    assert_eq!(remaining(&acme).await, Some(88), "a call whose batch failed is charged once");
}

async fn a_result_is_stored_although_its_key_was_locked(shape: Shape) {
    let mesh = start(shape, 100).await;
    let (acme, bolt) = (mesh.session("acme", "user:ann").await, mesh.session("bolt", "user:ann").await);
    let request = keyed(&acme, 1, json!({"steps": [insert("begun", json!({})), {"until_stored": "go"}]}));
    let (database, admin) = (mesh.database().await, Admin::new(&mesh, "acme", "e"));
    let meanwhile = async {
        eventually("the call runs", async || !admin.records("begun").await.is_empty()).await;
        let mut lock = database.begin().await.unwrap();
        sqlx::query("SELECT FROM capmesh_registry.idempotency_keys FOR UPDATE").execute(&mut *lock).await.unwrap();
        acme.step("e_run", insert("go", json!({}))).await;
        eventually("the result waits", async || blocked(&database, "SET outcome").await > 0).await;
        bolt.send(keyed(&bolt, 1, json!({}))).await.unwrap();
        assert_eq!(reason(acme.send(keyed(&acme, 1, json!({}))).await), Reason::IdempotencyMismatch);
        lock.rollback().await.unwrap();
    };
    let (first, ()) = tokio::join!(acme.send(request.clone()), meanwhile);
    let again = acme.send(request).await.unwrap();
    assert_eq!((again.replayed, again.result_json), (true, first.unwrap().result_json));
}

async fn a_document_that_is_refused_fails_no_other_insert(shape: Shape) {
    let mesh = start(shape, 100).await;
    let session = mesh.session("acme", "user:ann").await;
    let texts = ["fine", "no \0 in PostgreSQL"].repeat(20);
    let replies =
        join_all(texts.iter().map(|text| session.step("e_run", insert("notes", json!({"text": text}))))).await;
    for pair in replies.chunks(2) {
        assert!(pair[0]["id"].is_string(), "{}", pair[0]);
        assert_op_error(&pair[1], "invalid", "u0000");
    }
    assert_eq!(Admin::new(&mesh, "acme", "e").records("notes").await.len(), 20);
}
