//! Tokens that end, are refused, or are too weak.

use capmesh_platform::{Link, client};
use capmesh_proto::registry::v1::{ReadResourceRequest, session_service_client::SessionServiceClient};
use futures::future::join_all;

use super::{assert_refused, desk, whoami};
use crate::{accounts::*, harness::*};

in_one_process!(
    a_refused_request_is_repeated_once_with_a_new_token,
    an_outage_is_no_reason_to_connect_again_but_an_ended_grant_is,
    a_tool_that_needs_more_scopes_asks_for_them_and_the_others_go_on,
);

async fn wait_out_token(accounts: &Accounts) {
    let tokens = accounts.seen("tokens").await;
    let newest = tokens.as_array().unwrap().iter().rev().nth(1).unwrap().as_str().unwrap();
    let ask = || Answer::to(web().get(format!("{}/api/me", accounts.origin)).bearer_auth(newest));
    eventually("the token expires", async || ask().await.status == 401).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn parallel_calls_through_two_replicas_cause_one_refresh() {
    let accounts = Accounts::start().await;
    let manifests = [accounts.manifest("desk", json!({})), accounts.manifest("team", json!({"holder": "tenant"}))];
    let mesh = accounts.mesh(Mesh::builder(Shape::Split), &manifests).await;
    let [config, registry] = [Port::reserve(), Port::reserve()];
    let _config = mesh.spawn_replica(Service::Config, &config);
    let mut command = mesh.replica_command(Service::Registry, &registry.address().to_string());
    let _registry = command.env("CAPMESH_CONFIG_ADDRESS", config.address().to_string()).spawn().unwrap();
    let links = [&config, &registry].map(|port| Link::remote(&port.address().to_string(), &mesh.admin_key()).unwrap());
    for link in &links {
        eventually("the replica is healthy", async || is_serving(link.clone(), "").await).await;
    }

    // One subject's calls share a cache in each registry. Eight subjects' calls in the tenant's account do not.
    for (round, (id, subjects)) in [("desk", 1), ("team", 8)].into_iter().enumerate() {
        let mut sessions = Vec::new();
        for number in 0..subjects {
            let here = mesh.session("acme", &format!("user:{number}")).await;
            sessions.extend([Session { client: client!(SessionServiceClient, links[1]), ..here.clone() }, here]);
        }
        accounts.control(json!({"life": 1})).await;
        accounts.connect(&mesh, id, "user:0", "Ann").await;
        accounts.control(json!({"life": 3600, "delay": 500})).await;
        wait_out_token(&accounts).await;
        let tool = format!("{id}_whoami");
        let calls = sessions.iter().cycle().take(64).map(|session| session.ok(&tool, json!({})));
        assert_eq!(join_all(calls).await, vec![json!("Ann"); 64]);
        let seen = accounts.control(json!({})).await;
        assert_eq!((&seen["refreshes"], &seen["reuses"]), (&json!(round + 1), &json!(0)), "{id}");
    }
    // The same when the server is the first to know.
    accounts.control(json!({"forget": "accessTokens", "delay": 500})).await;
    let here = mesh.session("acme", "user:0").await;
    let sessions = [Session { client: client!(SessionServiceClient, links[1]), ..here.clone() }, here];
    assert_eq!(join_all(sessions.iter().cycle().take(64).map(whoami)).await, vec![json!("Ann"); 64]);
    let seen = accounts.control(json!({})).await;
    assert_eq!([&seen["refreshes"], &seen["reuses"], &seen["runs"]], [3, 0, 192]);
}

async fn a_refused_request_is_repeated_once_with_a_new_token(shape: Shape) {
    let (accounts, mesh) = desk(shape).await;
    accounts.connect(&mesh, "desk", "user:ann", "Ann").await;
    accounts.control(json!({"forget": "accessTokens"})).await;
    let ann = mesh.session("acme", "user:ann").await;
    assert_eq!(ann.opened.tools.len(), 2, "the listing is repeated too");
    assert_eq!(whoami(&ann).await, "Ann");
    accounts.control(json!({"forget": "accessTokens"})).await;
    assert_eq!(whoami(&ann).await, "Ann");
    accounts.control(json!({"forget": "accessTokens"})).await;
    let (session_id, capability_id) = (ann.id.clone(), "desk".into());
    let read = ann
        .client
        .clone()
        .read_resource(ReadResourceRequest { session_id, capability_id, uri: "account://me".into() })
        .await;
    assert!(read.unwrap().into_inner().result_json.contains("Ann"));
    assert_eq!([accounts.seen("refreshes").await, accounts.seen("runs").await], [3, 2]);

    accounts.control(json!({"refuseAll": true})).await;
    for _ in 0..3 {
        assert_refused(ann.call("desk_whoami", json!({})).await, Reason::AuthRequired, "the newest token");
    }
    assert_eq!(accounts.control(json!({"refuseAll": false})).await["refreshes"], 4);
    eventually("the token works again", async || ann.call("desk_whoami", json!({})).await.is_ok()).await;
}

async fn an_outage_is_no_reason_to_connect_again_but_an_ended_grant_is(shape: Shape) {
    let (accounts, mesh) = desk(shape).await;
    let (ann, backend) = (mesh.session("acme", "user:ann").await, Backend::new(&mesh, &mesh.admin_key()));
    accounts.control(json!({"life": 1})).await;
    accounts.connect(&mesh, "desk", "user:ann", "Ann").await;
    accounts.control(json!({"life": 3600, "outage": true})).await;
    wait_out_token(&accounts).await;
    assert_refused(ann.call("desk_whoami", json!({})).await, Reason::CapabilityUnavailable, "503");
    let listed = backend.list().await.remove(0);
    assert!(listed.usable && listed.problem.contains("503"), "{listed:?}");
    accounts.control(json!({"outage": false})).await;
    eventually("the issuer is asked again", async || ann.call("desk_whoami", json!({})).await.is_ok()).await;

    for (lost, code, registrations) in [("refreshTokens", "invalid_grant", 1), ("clients", "invalid_client", 2)] {
        accounts.control(json!({"forget": lost})).await;
        accounts.control(json!({"forget": "accessTokens"})).await;
        assert_refused(ann.call("desk_whoami", json!({})).await, Reason::AuthRequired, code);
        assert_eq!(ann.get().await.unwrap().capabilities[0].reason, "AUTH_REQUIRED");
        assert!(!backend.list().await[0].usable);
        accounts.connect(&mesh, "desk", "user:ann", "Ann").await;
        assert_eq!((whoami(&ann).await, accounts.seen("registrations").await), (json!("Ann"), json!(registrations)));
    }
    let expired = crate::policy::events(&mesh, "connection.expired").await;
    assert!(
        expired.len() == 2 && expired.iter().all(|it| it["subject"] == "user:ann" && it["capability_id"] == "desk"),
        "{expired:?}"
    );
    let audited =
        mesh.cli(&["audit", "--subject", "user:ann", "--action", "connection.confirm", "--json"]).await.json();
    assert_eq!(audited["entries"].as_array().unwrap().len(), 3);
    assert!(!mesh.logs().contains("refresh-"), "the issuer's description, with its token, is in the log");
}

async fn a_tool_that_needs_more_scopes_asks_for_them_and_the_others_go_on(shape: Shape) {
    let (accounts, mesh) = desk(shape).await;
    assert_eq!(accounts.connect(&mesh, "desk", "user:ann", "Ann").await.scopes, ["read"]);
    let ann = mesh.session("acme", "user:ann").await;
    assert_refused(ann.call("desk_write", json!({})).await, Reason::AuthRequired, "more scopes (write)");
    assert_eq!(whoami(&ann).await, "Ann");
    assert_eq!(Backend::new(&mesh, &mesh.admin_key()).list().await[0].missing_scopes, ["write"]);
    assert_eq!(accounts.connect(&mesh, "desk", "user:ann", "Ann").await.scopes, ["read", "write"]);
    assert_eq!(ann.ok("desk_write", json!({})).await, "Ann");
    assert_eq!(accounts.seen("refreshes").await, 0);
}
