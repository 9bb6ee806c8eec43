//! The host's events, and their delivery to webhooks.

use std::{
    process::Command,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use tokio_util::task::AbortOnDropHandle;

use super::{events, keyed, servers};
use crate::{clients::gateway::installed, errand::Errand, harness::*};

in_both_shapes!(events_reach_webhooks_signed_as_the_standard_says);
in_one_process!(a_webhook_is_retried_and_guarded, a_quota_announces_its_thresholds_and_an_abandoned_call_its_end);

const SECRET: &str = "whsec_Y2FwbWVzaCB0ZXN0cyB3ZWJob29rcyB3aXRoIHRoaXM=";

struct Receiver {
    url: String,
    /// Each with its `path`, `headers` and `body`.
    got: Arc<Mutex<Vec<Value>>>,
    down: Arc<AtomicBool>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    async fn start() -> Self {
        let (got, down) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
        let (seen, is_down) = (got.clone(), down.clone());
        let take = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let headers =
                Value::from_iter(headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())));
            seen.lock().unwrap().push(json!({"path": uri.path(), "headers": headers, "body": body}));
            if is_down.load(SeqCst) { StatusCode::BAD_GATEWAY } else { StatusCode::NO_CONTENT }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let _serving =
            AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, Router::new().fallback(take)).into_future()));
        Self { url, got, down, _serving }
    }

    async fn at(&self, path: &str, count: usize) -> Vec<Value> {
        let look = || Vec::from_iter(self.got.lock().unwrap().iter().filter(|it| it["path"] == path).cloned());
        wait_for("the deliveries arrive", async || Some(look()).filter(|got| got.len() >= count)).await
    }
}

async fn verify(secret: &str, deliveries: &[Value]) -> Output {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let dir = {
        let _turn = INSTALLING.lock();
        installed("standardwebhooks-1.0.0", "/usr/bin/python3 -m venv .; bin/pip install -q standardwebhooks==1.0.0")
    };
    let mut verifier = Command::new(dir.join("bin/python"));
    verifier.arg(fixture("clients/verify_webhook.py")).arg(secret).arg(json!(deliveries).to_string());
    Output::of(verifier).await
}

async fn events_reach_webhooks_signed_as_the_standard_says(shape: Shape) {
    let news = Errand::new("news").host_ops(&["events.publish"]).with("events.publishes", json!(["approval.pending"]));
    let (mesh, receiver) =
        (servers(shape).errand(&news).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1").start().await, Receiver::start().await);
    let url = &receiver.url;
    mesh.apply(&format!(
        "{{tenant: '*', webhooks: [{{url: '{url}/operator', secret: '{SECRET}', events: [approval.pending]}}]}}"
    ))
    .await;
    let file = format!(
        "{{tenant: acme, rules: [{{tool: shop, then: approve}}], webhooks: [{{url: '{url}/acme', secret: '{SECRET}'}}]}}"
    );
    mesh.apply(&file).await;
    assert_eq!(mesh.try_apply(&file, &[]).await.success(), "acme: no changes\n");
    mesh.apply("{tenant: bolt, rules: [{tool: shop, then: approve}]}").await;
    mesh.session("bolt", "user:bob").await.call("shop_list", json!({})).await.unwrap();

    let ann = mesh.open(&mesh.key(KeyKind::Subject, "acme", "user:ann").await, Default::default()).await.unwrap();
    ann.step("news_run", json!({"op": "events.publish", "type": "approval.pending", "payload": {"word": "größe"}}))
        .await;
    let call_id = ann.call("shop_list", json!({})).await.unwrap().call_id;
    mesh.cli(&["approvals", "approve", &call_id]).await.success();

    let delivered = receiver.at("/acme", 4).await;
    let bodies = verify(SECRET, &delivered).await.json();
    let types = Vec::from_iter(bodies.as_array().unwrap().iter().map(|body| &body["type"]));
    assert_eq!(types, ["news/approval.pending", "approval.pending", "approval.decided", "call.finished"]);
    assert_eq!((&bodies[0]["data"]["word"], &bodies[1]["data"]["rule"]), (&json!("größe"), &json!("rules[0] of acme")));
    assert!(
        bodies[2]["data"]["approved"] == true
            && bodies[3]["data"]["outcome"] == "SUCCEEDED"
            && bodies[3]["call_id"] == call_id
    );
    assert!(verify(&SECRET.replace("Y2F", "Z2F"), &delivered).await.failure().contains("No matching signature"));
    let of_all = verify(SECRET, &receiver.at("/operator", 2).await).await.json();
    let mut tenants = Vec::from_iter(of_all.as_array().unwrap().iter().map(|body| body["tenant"].as_str().unwrap()));
    tenants.sort_unstable();
    assert_eq!(tenants, ["acme", "bolt"]);
    let kept = mesh.dump().await + &mesh.cli(&["tenants", "export", "acme"]).await.success();
    assert!(!kept.contains(&SECRET[6..]) && !kept.contains(url));
}

async fn a_webhook_is_retried_and_guarded(shape: Shape) {
    let builder = servers(shape).env("CAPMESH_DELIVERY_ATTEMPTS", 2).env("CAPMESH_DELIVERY_BACKOFF", "10ms");
    let (mut mesh, receiver) = (builder.start().await, Receiver::start().await);
    let hook = format!("{{name: own, url: '{}/hook', secret: '{SECRET}'}}", receiver.url);
    mesh.apply(&format!("{{tenant: acme, rules: [{{tool: shop, then: approve}}], webhooks: [{hook}]}}")).await;
    mesh.session("acme", "user:ann").await.call("shop_list", json!({})).await.unwrap();
    let dead = async |mesh: &Mesh| {
        let look = async || {
            Some(mesh.cli(&["events", "deliveries", "--dead", "--json"]).await.json()["deliveries"][0].clone())
        };
        wait_for("a dead letter", async || look().await.filter(|letter| !letter.is_null())).await
    };
    let letter = dead(&mesh).await;
    assert!(letter["webhook"] == "own" && letter["problem"].as_str().unwrap().contains("--allow-private"), "{letter}");
    assert!(receiver.got.lock().unwrap().is_empty());

    mesh.set_env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1");
    mesh.restart().await;
    receiver.down.store(true, SeqCst);
    let retry = ["events", "retry", letter["id"].as_str().unwrap()];
    mesh.cli(&retry).await.success();
    assert!(dead(&mesh).await["problem"].as_str().unwrap().contains("HTTP 502"));
    receiver.down.store(false, SeqCst);
    mesh.cli(&retry).await.success();
    let tries = receiver.at("/hook", 3).await;
    assert!(tries.iter().all(|each| each["headers"]["webhook-id"] == letter["event"]["id"]), "{tries:?}");
}

async fn a_quota_announces_its_thresholds_and_an_abandoned_call_its_end(shape: Shape) {
    let keys = json!({
        "acl": "always",
        "config": [{"key": "most", "type": "int", "default": 10}],
        "quotas": [{"name": "calls", "config_key": "most", "per": "call"}],
    });
    let mesh = servers(shape).mirror("metered", json!(["go"]), keys).start().await;
    mesh.apply("tenant: acme").await;
    let ann = mesh.session("acme", "user:ann").await;
    for _ in 0..10 {
        ann.ok("metered_go", json!({})).await;
    }
    let levels = events(&mesh, "quota.threshold").await;
    let levels = Vec::from_iter(levels.iter().map(|it| json!([it["name"], it["holder"], it["percent"], it["used"]])));
    assert_eq!(levels, [json!(["calls", "user:ann", 80, 8]), json!(["calls", "user:ann", 100, 10])]);

    ann.send(keyed(&ann, "shop_list", json!({}), "awaited")).await.unwrap();
    tokio::select! {
        answer = ann.send(keyed(&ann, "shop_list", json!({"sleep": 3}), "left")) => panic!("{answer:?}"),
        () = eventually("it runs", async || mesh.mirror_runs("shop").await == 2) => {}
    }
    let finished =
        wait_for("it ends", async || Some(events(&mesh, "call.finished").await).filter(|all| !all.is_empty())).await;
    assert!(
        finished.len() == 1 && finished[0]["idempotency_key"] == "left" && finished[0]["outcome"] == "SUCCEEDED",
        "{finished:?}"
    );
}
