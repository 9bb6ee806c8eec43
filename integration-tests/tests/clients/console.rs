//! What the console stands on: the API as JSON, sign-in links and call statistics. Its pages are tested in `console/`.

use std::process::Command;

use capmesh_platform::time::wire_duration;
use capmesh_proto::registry::v1::{CallToolRequest, GetCallStatsRequest, Reach};
use futures::future::join_all;

use crate::{accounts::Accounts, catalogue::install::Npm, harness::*};

in_both_shapes!(the_api_answers_as_json_and_gives_no_more_than_the_key);

const TENANTS: &str = "registry.v1.AccessService/ListTenants";

async fn two_tenants(builder: Builder) -> Mesh {
    let config = json!([{"key": "size", "type": "int", "default": 1, "max": 9}]);
    let keys = json!({"acl": "always", "raw_tool_names": true, "config": config});
    let mesh = builder.gateway().mirror("m", json!(["echo"]), keys).start().await;
    mesh.apply("tenant: acme").await;
    mesh.apply("tenant: rival").await;
    mesh
}

async fn rpc(http: &Http, method: &str, body: Value) -> Answer {
    Answer::to(http.request("POST", &format!("/api/rpc/capmesh.{method}")).json(&body)).await
}

/// The flags and the JSON of each part of the answer.
async fn stream(http: &Http, body: Value) -> Vec<(u8, Value)> {
    let text = body.to_string();
    let request = http.request("POST", "/api/rpc/capmesh.registry.v1.SessionService/StreamToolCall");
    let body = [&[0], &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat();
    let response = request.header("content-type", "application/connect+json").body(body).send().await.unwrap();
    assert_eq!(response.status(), 200);
    let bytes = response.bytes().await.unwrap();
    let (mut rest, mut parts) = (&bytes[..], Vec::new());
    while let [flags, a, b, c, d, more @ ..] = rest {
        let (text, next) = more.split_at(u32::from_be_bytes([*a, *b, *c, *d]) as usize);
        parts.push((*flags, serde_json::from_slice(text).unwrap()));
        rest = next;
    }
    parts
}

async fn the_api_answers_as_json_and_gives_no_more_than_the_key(shape: Shape) {
    let mesh = two_tenants(Mesh::builder(shape).providers()).await;
    let (admin, owner) = (mesh.http(&mesh.admin_key()), mesh.http(&mesh.key(KeyKind::Owner, "acme", "").await));

    assert_eq!(rpc(&owner, TENANTS, json!({})).await.json()["tenants"].as_array().unwrap().len(), 1);
    let connectors = rpc(&owner, "providers.v1.ConnectorService/ListConnectors", json!({})).await;
    assert_eq!(connectors.json(), json!({"connectors": [], "nextPageToken": ""}));
    let values = json!({"capability_id": "m", "valuesJson": r#"{"size": 10}"#});
    let refused = rpc(&owner, "config.v1.ConfigService/SetSettings", values).await;
    let details = refused.json()["details"].as_array().unwrap().clone();
    assert_eq!((refused.status, &refused.json()["code"]), (400, &json!("invalid_argument")));
    assert!(details.iter().any(|detail| detail["debug"]["reason"] == "INVALID_INPUT"), "{refused:?}");
    assert!(details.iter().any(|detail| detail["debug"]["fieldViolations"][0]["field"] == "/size"), "{refused:?}");

    let subject = mesh.http(&mesh.key(KeyKind::Subject, "acme", "code:a").await);
    let service = mesh.http(mesh.var("CAPMESH_MESH_KEY").unwrap_or("unknown"));
    for (http, method, body, status) in [
        (&owner, "registry.v1.AccessService/GetTenant", json!({"tenant": "acme"}), 200),
        (&owner, "registry.v1.AccessService/GetTenant", json!({"tenant": "rival"}), 403),
        (&owner, "registry.v1.AccessService/GetTenant", json!({"tennant": "acme"}), 400),
        (&owner, "registry.v1.AccessService/Nothing", json!({}), 404),
        (&owner.with("authorization", ""), TENANTS, json!({}), 401),
        (&subject, "registry.v1.SessionService/OpenSession", json!({}), 403),
        (&admin, "registry.v1.MeshService/GetOwner", json!({"tenant": "acme"}), 403),
        (&service, "registry.v1.MeshService/GetOwner", json!({"tenant": "acme"}), 401),
        (&admin, "supervisor.v1.SupervisorService/Inspect", json!({}), 404),
        (&admin, "registry.v1.SessionService/StreamToolCall", json!({}), 415),
    ] {
        let answer = rpc(http, method, body).await;
        assert_eq!(answer.status, status, "{method}: {answer:?}");
    }

    let id = mesh.session("acme", "code:a").await.id;
    let parts = stream(&admin, json!({"sessionId": id, "tool": "echo"})).await;
    assert_eq!(parts[0].1["result"]["outcome"], "OUTCOME_SUCCEEDED", "{parts:?}");
    assert_eq!(parts[1..], [(2, json!({}))]);
    let parts = stream(&admin, json!({"sessionId": id, "tool": "nothing"})).await;
    assert_eq!((parts.len(), parts[0].0, &parts[0].1["error"]["code"]), (1, 2, &json!("not_found")));
}

#[tokio::test]
async fn a_link_signs_in_once_and_lasts_no_longer_than_its_key() {
    let mesh = two_tenants(Mesh::builder(Shape::Up)).await;
    let (key, nobody) = (mesh.key(KeyKind::Owner, "acme", "").await, mesh.http(""));
    let code = async || {
        let link = mesh.cli_as(&key, &["console", "--public-url", &mesh.url()]).await.success();
        link.trim().strip_prefix(&format!("{}/console/#code=", mesh.url())).unwrap().to_owned()
    };
    let redeem = async |code: &str| Answer::to(nobody.request("POST", "/console/sign-in").body(code.to_owned())).await;
    let own_key = async |token: &str| rpc(&mesh.http(token), "registry.v1.AccessService/GetOwnKey", json!({})).await;

    let first = code().await;
    assert_eq!(own_key(&first).await.status, 401, "a code is no key");
    let mut answers = join_all((0..8).map(|_| redeem(&first))).await;
    answers.sort_by_key(|answer| answer.status);
    assert_eq!(
        answers.iter().map(|answer| answer.status).collect::<Vec<_>>(),
        [200, 401, 401, 401, 401, 401, 401, 401]
    );
    let token = answers[0].json()["token"].as_str().unwrap().to_owned();
    assert_eq!(own_key(&token).await.json(), own_key(&key).await.json());

    let left = redeem(&code().await).await.json()["token"].as_str().unwrap().to_owned();
    for secret in [&left, &key] {
        assert_eq!(rpc(&mesh.http(secret), "registry.v1.AccessService/SignOut", json!({})).await.status, 200);
    }
    assert_eq!(join_all([&left, &token, &key].map(async |secret| own_key(secret).await.status)).await, [401, 200, 200]);

    let late = code().await;
    sqlx::query("UPDATE capmesh_registry.sign_in_links SET expires_at = now()")
        .execute(&mesh.database().await)
        .await
        .unwrap();
    assert_eq!(redeem(&late).await.status, 401);
    eventually("the token has expired", async || own_key(&token).await.status == 401).await;

    let (unused, token) = (code().await, redeem(&code().await).await.json()["token"].as_str().unwrap().to_owned());
    mesh.cli(&["keys", "revoke", own_key(&token).await.json()["key"]["id"].as_str().unwrap()]).await.success();
    assert_eq!((own_key(&token).await.status, redeem(&unused).await.status), (401, 401));
}

#[tokio::test]
async fn statistics_count_one_tenants_calls_by_how_they_ended() {
    let mesh = two_tenants(Mesh::builder(Shape::Up)).await;
    let session = mesh.session("acme", "code:a").await;
    for arguments in [json!({"sleep": 0.3}), json!({"error": "broken"}), json!({"conflict": "taken"})] {
        session.call("echo", arguments).await.unwrap();
    }
    for _ in 0..2 {
        session
            .send(CallToolRequest { idempotency_key: "k".into(), ..session.request("echo", json!({})) })
            .await
            .unwrap();
    }
    assert_eq!(session.refused("nothing", json!({})).await, Reason::UnknownTool);
    mesh.session("rival", "code:a").await.ok("echo", json!({})).await;

    let ask = async |seconds, steps| {
        let step = wire_duration(std::time::Duration::from_secs(seconds));
        mesh.audit(&mesh.admin_key()).get_call_stats(GetCallStatsRequest { tenant: "acme".into(), step, steps }).await
    };
    let stats = ask(600, 3).await.unwrap().into_inner();
    let total = stats.total.unwrap();
    assert_eq!([total.calls, total.succeeded, total.failed, total.refused], [5, 2, 1, 1]);
    assert!(total.p95_ms.unwrap() >= 300.0 && total.p50_ms <= total.p95_ms, "{total:?}");
    let by_period: Vec<_> = stats.periods.iter().map(|period| period.stats.unwrap().calls).collect();
    assert_eq!((by_period.len(), by_period[0], by_period.iter().sum::<u32>()), (3, 0, 5));
    assert_eq!(stats.refusals, [("UNKNOWN_TOOL".to_owned(), 1)].into());
    assert_eq!(
        stats.tools.iter().map(|tool| (&*tool.tool, tool.stats.unwrap().calls)).collect::<Vec<_>>(),
        [("echo", 4)]
    );
    assert_eq!([reason(ask(0, 3).await), reason(ask(60, 501).await)], [Reason::InvalidInput; 2]);

    let failed = mesh.cli(&["audit", "--result", "FAILED", "--json"]).await.json();
    assert_eq!(failed["entries"].as_array().unwrap().len(), 1);
    let info = mesh.info("acme", "m").await;
    assert_eq!((info.children, info.reach), (1, Some(Reach::default())));
}

#[tokio::test]
async fn without_the_console_only_tools_are_served() {
    let mesh = two_tenants(Mesh::builder(Shape::Up).env("CAPMESH_NO_CONSOLE", true)).await;
    let owner = mesh.http(&mesh.key(KeyKind::Owner, "acme", "").await);
    assert_eq!((owner.get("/console/").await.status, rpc(&owner, TENANTS, json!({})).await.status), (404, 404));
    assert_eq!(owner.rest("m", "echo", "{}").await.status, 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_pages_work_in_chromium() {
    let (accounts, npm) = (Accounts::start().await, Npm::serve("/none".as_ref()).await);
    let operator = ["broken", "twin"].map(|name| repository("integration-tests/console/operator").join(name));
    let builder = operator.iter().fold(Mesh::builder(Shape::Split).builtins().gateway(), Builder::folder);
    let mesh = builder.env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1").env("CAPMESH_NPM_REGISTRY", &npm.url).start().await;
    let mut tests = Command::new("sh");
    tests.args(["-ec", "npm install --silent --no-audit --no-fund; npm test"]);
    tests.current_dir(repository("integration-tests/console")).env("CAPMESH_BIN", &*BINARY);
    tests.env("CAPMESH_SERVER", mesh.address(Service::Registry)).env("CAPMESH_KEY", mesh.admin_key());
    tests.env("CAPMESH_PROVIDERS_ADDRESS", mesh.address(Service::Providers)).env("CAPMESH_PUBLIC_URL", mesh.url());
    tests.env("ACCOUNTS", &accounts.origin);
    let output = Output::within(10 * PATIENCE, tests).await;
    assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
}
