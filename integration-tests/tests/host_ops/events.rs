//! Events, hooks, their deliveries, and the stream for backends.

use std::sync::Mutex;

use capmesh_platform::{Link, client};
use capmesh_proto::registry::v1::{event_service_client::EventServiceClient, *};
use futures::{TryStreamExt, future::join_all};
use nix::sys::signal::Signal;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use crate::{
    errand::{Admin, Errand, assert_op_error},
    harness::*,
};

in_both_shapes!(a_killed_registry_loses_no_acknowledged_event, an_event_reaches_its_tenants_subscribers_as_a_machine);

fn shop() -> Errand {
    Errand::new("shop")
        .host_ops(&["events.publish"])
        .with("events.publishes", json!(["sold", "browsed"]))
        .with("visitor_tools", json!(["run", {"name": "spend", "rbac_permission": "shop:spend"}]))
        .multiplex()
}

/// With the tenant `acme`, whose `on_enable` has been delivered.
async fn town(builder: Builder) -> Mesh {
    let mesh = builder.errand(&shop()).fixture("listener").env("CAPMESH_DELIVERY_BACKOFF", "50ms").start().await;
    mesh.apply("tenant: acme").await;
    drained(&mesh).await;
    mesh
}

fn events(mesh: &Mesh, key: &str) -> EventServiceClient<Link> {
    client!(EventServiceClient, mesh.link(Service::Registry, key))
}

fn sale(payload: Value) -> Value {
    json!({"op": "events.publish", "type": "sold", "payload": payload})
}

async fn sell(session: &Session, payload: Value) {
    assert_eq!(session.step("shop_run", sale(payload)).await, json!({}));
}

async fn set_mode(mesh: &Mesh, mode: &str) {
    Admin::new(mesh, "acme", "listener").set("", json!({"mode": mode})).await.unwrap();
}

async fn switch(mesh: &Mesh, tenant: &str, enabled: bool) {
    mesh.apply(&format!("{{tenant: '{tenant}', capabilities: {{listener: {{enabled: {enabled}}}}}}}")).await;
}

async fn deliveries(mesh: &Mesh) -> Vec<Delivery> {
    let listed = events(mesh, &mesh.admin_key()).list_deliveries(ListDeliveriesRequest::default()).await;
    listed.unwrap().into_inner().deliveries
}

async fn drained(mesh: &Mesh) {
    eventually("everything is delivered", async || deliveries(mesh).await.is_empty()).await;
}

async fn dead_letter(mesh: &Mesh) -> Delivery {
    wait_for("a dead letter", async || deliveries(mesh).await.into_iter().find(|delivery| delivery.dead)).await
}

/// What the listener has kept in `events` or `hooks`.
async fn heard(mesh: &Mesh, tenant: &str, collection: &str) -> Vec<Value> {
    let records = Admin::new(mesh, tenant, "listener").records(collection).await;
    records.iter().map(|record| serde_json::from_str(&record.doc_json).unwrap()).collect()
}

async fn numbers_heard(mesh: &Mesh) -> Vec<u64> {
    heard(mesh, "acme", "events").await.iter().map(|call| call["arguments"]["payload"]["n"].as_u64().unwrap()).collect()
}

async fn open(mesh: &Mesh, key: &str, cursor: &str, follow: bool) -> Result<Streaming<StreamEventsResponse>, Status> {
    let request = StreamEventsRequest { cursor: cursor.into(), follow, ..Default::default() };
    Ok(events(mesh, key).stream_events(request).await?.into_inner())
}

async fn read_all(mesh: &Mesh, key: &str, cursor: &str) -> Result<Vec<StreamEventsResponse>, Status> {
    open(mesh, key, cursor, false).await?.try_collect().await
}

async fn next(stream: &mut Streaming<StreamEventsResponse>) -> Result<StreamEventsResponse, Status> {
    Ok(timeout(PATIENCE, stream.message()).await.unwrap()?.expect("an open stream"))
}

fn number(message: &StreamEventsResponse) -> u64 {
    serde_json::from_str::<Value>(&message.event.as_ref().unwrap().payload_json).unwrap()["n"].as_u64().unwrap()
}

async fn a_killed_registry_loses_no_acknowledged_event(shape: Shape) {
    let mut mesh = town(Mesh::builder(shape)).await;
    set_mode(&mesh, "held").await;
    let session = mesh.session("acme", "code:a").await;
    sell(&session, json!({"n": 0})).await;
    eventually("a delivery is under way", async || deliveries(&mesh).await[0].attempts == 1).await;
    let cursor = read_all(&mesh, &mesh.admin_key(), "").await.unwrap().remove(0).cursor;

    let acknowledged = Mutex::new(Vec::new());
    let publishers = join_all((1..=4).map(async |first: u64| {
        for n in (first..800).step_by(4) {
            let Ok(response) = session.call("shop_run", json!({"steps": [sale(json!({"n": n}))]})).await else { break };
            assert_eq!(structured(&response)["replies"], json!([{}]));
            acknowledged.lock().unwrap().push(n);
        }
    }));
    tokio::join!(publishers, async {
        eventually("some are acknowledged", async || acknowledged.lock().unwrap().len() >= 20).await;
        mesh.signal(Service::Registry, Signal::SIGKILL);
    });
    mesh.exited(Service::Registry).await;
    mesh.start().await;
    assert_eq!(numbers_heard(&mesh).await, [0; 0]);
    eventually("config reaches the registry again", async || {
        Admin::new(&mesh, "acme", "listener").set("", json!({"mode": "working"})).await.is_ok()
    })
    .await;
    drained(&mesh).await;

    let heard = numbers_heard(&mesh).await;
    let streamed: Vec<_> = read_all(&mesh, &mesh.admin_key(), &cursor).await.unwrap().iter().map(number).collect();
    assert!(heard.contains(&0) && !streamed.contains(&0), "{heard:?} {streamed:?}");
    for n in acknowledged.into_inner().unwrap() {
        assert!(heard.contains(&n), "{n} is not in {heard:?}");
        assert_eq!(streamed.iter().filter(|each| **each == n).count(), 1, "{n} in {streamed:?}");
    }
}

async fn an_event_reaches_its_tenants_subscribers_as_a_machine(shape: Shape) {
    let mesh = town(Mesh::builder(shape)).await;
    mesh.apply("tenant: rival").await;
    let session = mesh.session("acme", "user:ann").await;
    let invoke = |tool: &str| json!({"op": "capability.invoke", "tool": tool, "arguments": {}});
    let payload = json!({"big": 9_007_199_254_740_993_u64, "ops": [invoke("shop/run"), invoke("shop/spend")]});
    let steps = [
        sale(payload.clone()),
        json!({"op": "events.publish", "type": "browsed"}),
        json!({"op": "events.publish", "type": "stolen"}),
        sale(json!([1])),
        sale(json!({"text": "x".repeat(64 << 10)})),
    ];
    let [sold, browsed, stolen, list, large] = session.steps("shop_run", steps).await;
    assert_eq!([sold, browsed], [json!({}), json!({})]);
    assert_op_error(&stolen, "not_declared", "`stolen`");
    assert_op_error(&list, "invalid", "`payload`");
    assert_op_error(&large, "invalid", "65536");
    drained(&mesh).await;

    let [call] = &heard(&mesh, "acme", "events").await[..] else { panic!("not one delivery") };
    let event = &call["arguments"];
    assert_eq!((&event["source"], &event["type"], &event["payload"]), (&json!("shop"), &json!("sold"), &payload));
    assert_eq!((&call["idempotency_key"], &call["subject_id"]), (&event["id"], &json!("")));
    assert_eq!(call["caller"], json!({"kind": "machine", "user_id": null, "roles": []}));
    assert_eq!(call["replies"][0]["outcome"], "succeeded");
    assert_eq!(call["replies"][1]["code"], "permission_denied");
    assert!(heard(&mesh, "rival", "events").await.is_empty());

    for session in [session, mesh.owner_session("acme").await] {
        let own: Vec<_> = session.tools().await.into_iter().filter(|name| name.starts_with("listener")).collect();
        assert_eq!(own, ["listener_ping"]);
        for tool in ["listener_take", "listener_start", "stop"] {
            assert_eq!(session.refused(tool, json!({})).await, Reason::UnknownTool);
        }
    }
}

#[tokio::test]
async fn a_failing_delivery_backs_off_becomes_a_dead_letter_and_can_be_retried() {
    let mesh = town(Mesh::builder(Shape::Up).env("CAPMESH_DELIVERY_ATTEMPTS", 5)).await;
    mesh.apply("tenant: rival").await;
    set_mode(&mesh, "broken").await;
    let session = mesh.session("acme", "code:a").await;
    let published = std::time::Instant::now();
    sell(&session, json!({"n": 1})).await;
    sell(&session, json!({"n": 2, "harmless": true})).await;
    let dead = dead_letter(&mesh).await;
    assert!(published.elapsed().as_millis() >= 50 + 100 + 200 + 400);
    assert_eq!((dead.attempts, &*dead.problem), (5, "FAILED: out_of_order"));
    eventually("the next event gets past it", async || numbers_heard(&mesh).await == [2]).await;

    let (owner, rival) = (mesh.key(KeyKind::Owner, "acme", "").await, mesh.key(KeyKind::Owner, "rival", "").await);
    let table = mesh.cli_as(&owner, &["events", "deliveries", "--dead"]).await.success();
    assert!([&*dead.id, "sold of shop", "dead", "out_of_order"].iter().all(|cell| table.contains(cell)), "{table}");
    assert_eq!(
        mesh.cli_as(&rival, &["events", "deliveries", "--dead", "--json"]).await.json()["deliveries"],
        json!([])
    );
    assert!(mesh.cli_as(&rival, &["events", "retry", &dead.id]).await.failure().contains("NOT_FOUND"));
    set_mode(&mesh, "working").await;
    mesh.cli_as(&owner, &["events", "retry", &dead.id]).await.success();
    drained(&mesh).await;
    assert_eq!(numbers_heard(&mesh).await, [2, 1]);

    set_mode(&mesh, "broken").await;
    switch(&mesh, "acme", false).await;
    let hook = dead_letter(&mesh).await;
    assert_eq!(hook.cause, Some(delivery::Cause::Hook("on_disable".into())));
    switch(&mesh, "acme", true).await;
    assert!(mesh.cli(&["events", "retry", &hook.id]).await.failure().contains("changed back"));
}

#[tokio::test]
async fn hooks_follow_each_change_of_the_switch_in_order() {
    let mut mesh = town(Mesh::builder(Shape::Up)).await;
    let told = async |mesh: &Mesh, tenant: &str| {
        drained(mesh).await;
        heard(mesh, tenant, "hooks")
            .await
            .iter()
            .map(|call| call["tool"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    mesh.apply("tenant: rival").await;
    switch(&mesh, "acme", true).await;
    assert_eq!(told(&mesh, "acme").await, "start");

    // The first fails, and the others must wait for it.
    set_mode(&mesh, "broken").await;
    switch(&mesh, "acme", false).await;
    sell(&mesh.session("acme", "code:a").await, json!({"n": 1})).await;
    eventually("on_disable has failed", async || !deliveries(&mesh).await[0].problem.is_empty()).await;
    switch(&mesh, "acme", true).await;
    assert_eq!(deliveries(&mesh).await[1].attempts, 0);
    set_mode(&mesh, "working").await;
    switch(&mesh, "*", false).await;
    drained(&mesh).await;
    mesh.restart().await;
    assert_eq!(told(&mesh, "acme").await, "start stop start");
    assert_eq!(told(&mesh, "rival").await, "start stop");
    assert_eq!(numbers_heard(&mesh).await, [0; 0], "it was switched off when that was published");
}

#[tokio::test]
async fn events_that_cause_each_other_come_to_an_end() {
    let mesh = town(Mesh::builder(Shape::Up)).await;
    sell(&mesh.session("acme", "code:a").await, json!({"echo": true})).await;
    drained(&mesh).await;
    let calls = heard(&mesh, "acme", "events").await;
    assert_eq!(calls.len(), 8);
    assert_op_error(&calls[7]["replies"][0], "invalid", "events that cause each other");
}

#[tokio::test]
async fn a_stream_resumes_without_gaps_or_repeats_and_shows_one_tenant() {
    let mut mesh = Mesh::builder(Shape::Up).errand(&shop()).start().await;
    for tenant in ["acme", "rival"] {
        mesh.apply(&format!("tenant: {tenant}")).await;
    }
    let (session, rival) = (mesh.session("acme", "code:a").await, mesh.session("rival", "code:a").await);
    let request = CreateKeyRequest { kind: KeyKind::Backend.into(), tenant: "acme".into(), ..Default::default() };
    let created = mesh.access(&mesh.admin_key()).create_key(request).await.unwrap().into_inner();
    let key = created.secret;
    let publishers = join_all((0..100).map(|n| sell(if n % 5 == 0 { &rival } else { &session }, json!({"n": n}))));
    let reader = async {
        let mut read: Vec<StreamEventsResponse> = Vec::new();
        while read.len() < 80 {
            let mut stream = open(&mesh, &key, read.last().map_or("", |last| &last.cursor), true).await.unwrap();
            for _ in 0..8 {
                read.push(next(&mut stream).await.unwrap());
            }
        }
        read
    };
    let (_, read) = tokio::join!(publishers, reader);
    assert_eq!(read, read_all(&mesh, &key, "").await.unwrap());
    let mut numbers: Vec<_> = read.iter().map(number).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..100).filter(|n| n % 5 != 0).collect::<Vec<_>>());
    assert_eq!(read_all(&mesh, &mesh.admin_key(), "").await.unwrap().len(), 100);
    for cursor in ["soon", "-1", "101"] {
        assert_eq!(reason(read_all(&mesh, &key, cursor).await), Reason::InvalidInput);
    }
    let last = mesh.cli_as(&key, &["events", "list", "--cursor", &read[78].cursor, "--json"]).await.json();
    assert_eq!(last["cursor"], read[79].cursor);
    assert_eq!(mesh.cli_as(&key, &["events", "list", "--type", "browsed"]).await.success(), "");

    let mut stream = open(&mesh, &key, &read[79].cursor, true).await.unwrap();
    mesh.access(&mesh.admin_key()).revoke_key(RevokeKeyRequest { key_id: created.key.unwrap().id }).await.unwrap();
    sell(&session, json!({"n": 100})).await;
    assert_eq!(reason(next(&mut stream).await), Reason::Unauthenticated);

    let leaked = mesh.key(KeyKind::Owner, "acme", "").await;
    let mut stream = open(&mesh, &leaked, &read[79].cursor, true).await.unwrap();
    assert!(next(&mut stream).await.is_ok());
    let rotation = RotateKeyRequest { key_id: String::new(), grace: Some(Default::default()) };
    mesh.access(&leaked).rotate_key(rotation).await.unwrap();
    sell(&session, json!({"n": 101})).await;
    assert_eq!(reason(next(&mut stream).await), Reason::Unauthenticated);

    mesh.set_env("CAPMESH_EVENT_RETENTION", "1ms");
    mesh.restart().await;
    let admin = mesh.admin_key();
    eventually("the events are removed", async || read_all(&mesh, &admin, "").await.is_ok_and(|left| left.is_empty()))
        .await;
    assert_eq!(reason(read_all(&mesh, &admin, &read[0].cursor).await), Reason::NotFound);
}
