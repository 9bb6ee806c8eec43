//! Lists that change, and the clients that are told.

use super::*;
use crate::{
    accounts::Accounts,
    unruly::{in_both_eras, set_token, start},
};

in_both_eras!(a_child_s_new_resources_and_prompts_are_shown_to_those_whom_it_serves);
in_both_shapes!(each_era_hears_of_its_own_lists_until_the_gateway_stops);

async fn names(http: &Http, kind: &str) -> Vec<String> {
    let listed = http.mcp("/mcp", &format!("{kind}/list"), json!({})).await.json();
    listed["result"][kind].as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap().into()).collect()
}

fn listen(http: &Http) -> reqwest::RequestBuilder {
    http.request("GET", "/mcp").header("accept", "text/event-stream")
}

async fn next_method(events: &mut Events) -> Value {
    events.next().await.unwrap()["method"].take()
}

async fn a_child_s_new_resources_and_prompts_are_shown_to_those_whom_it_serves(era: &str) {
    let keys = json!({"transport": {"env": {"ERA": era}, "sandbox": {"isolation": "subject"}}});
    let mesh = start(curious(Mesh::builder(Shape::Up).gateway(), "c", json!({}), keys)).await;
    let (ann, bob) = (client(&mesh, "user:ann").await, client(&mesh, "user:bob").await);
    let item = json!({"name": "diary", "uri": "made://diary"});
    for kind in ["resources", "prompts", "tools"] {
        call(&ann, "c_grow", json!({"kind": kind, "item": item})).await;
    }
    for kind in ["resources", "prompts"] {
        assert_eq!((names(&ann, kind).await, names(&bob, kind).await), (vec!["diary".into()], vec![]), "{kind}");
    }
    let read = ann.mcp("/mcp", "resources/read", json!({"uri": "made://diary"})).await.json();
    assert_eq!(read["result"]["contents"][0]["text"], "c");
    assert!(ann.mcp("/mcp", "prompts/get", json!({"name": "diary"})).await.json()["result"].is_object());
}

#[tokio::test]
async fn a_plain_call_makes_no_request_about_lists_or_links() {
    let metrics = Metrics::reserve();
    let builder = Mesh::builder(Shape::Up).gateway().env("CAPMESH_METRICS", metrics.address());
    let mesh = start(curious(builder, "c", json!({"tools": [{"name": "plain"}]}), json!({}))).await;
    let (new, abilities) = (client(&mesh, "user:ann").await, json!({"elicitation": {}, "sampling": {}, "roots": {}}));
    let old = new.initialized(abilities.clone()).await;
    let requests = async || call(&old, "c_told", json!({})).await["result"]["structuredContent"]["requests"].take();
    let before = requests().await.as_array().unwrap().len();
    call(&old, "c_plain", json!({})).await;
    Answer::to(stateless(&new, "tools/call", json!({"name": "c_plain", "arguments": {}}), abilities)).await;
    assert_eq!(requests().await.as_array().unwrap()[before..], ["tools/call"; 3]);

    let count = async |method| metrics.value("rpc_server_call_duration_seconds_count", &[method]).await;
    let counts = async || [count("/Survey").await, count("/ReadLists").await, count("/CheckListing").await];
    assert_eq!(counts().await, [0.0; 3]);
    let _events = Events::open(listen(&old)).await;
    eventually("a client that listens causes them", async || !counts().await.contains(&0.0)).await;
}

#[tokio::test]
async fn a_remote_server_s_new_resource_is_listed() {
    let (_server, origin) = remote().await;
    let mesh = start(add_remote(Mesh::builder(Shape::Up).gateway(), "far", format!("{origin}/mcp"))).await;
    set_token(&mesh, "acme", "far", "right").await;
    let http = client(&mesh, "user:ann").await.initialized(json!({})).await;
    let mut events = Events::open(listen(&http)).await;
    assert_eq!(names(&http, "resources").await, ["first"]);
    call(&http, "far_grow", json!({})).await;
    assert_eq!(next_method(&mut events).await, "notifications/resources/list_changed");
    assert_eq!(names(&http, "resources").await, ["first", "second"]);
}

async fn each_era_hears_of_its_own_lists_until_the_gateway_stops(shape: Shape) {
    let builder = curious(Mesh::builder(shape).gateway(), "c", json!({}), json!({}));
    let mut mesh = start(curious(builder, "d", json!({}), json!({}))).await;
    let (key, tools) = (mesh.key(KeyKind::Subject, "acme", "user:ann").await, "notifications/tools/list_changed");
    let (new, old) = (mesh.http(&key), mesh.http(&key).initialized(json!({})).await);
    let wanted = json!({"notifications": {"promptsListChanged": true, "resourceSubscriptions": ["made://1"]}});
    let mut prompts = Events::open(stateless(&new, "subscriptions/listen", wanted, json!({}))).await;
    let meta = json!({"io.modelcontextprotocol/subscriptionId": 1});
    assert_eq!(
        prompts.next().await.unwrap()["params"],
        json!({"_meta": meta, "notifications": {"promptsListChanged": true}})
    );
    let mut all = Events::open(listen(&old)).await;

    mesh.apply("{tenant: acme, capabilities: {d: {enabled: false}}}").await;
    assert_eq!(next_method(&mut all).await, tools);
    call(&old, "c_grow", json!({"kind": "tools", "item": {"name": "late"}, "later": true})).await;
    assert_eq!(next_method(&mut all).await, tools, "a server's word outside any call");
    assert_eq!(old.tools("/mcp").await.last().unwrap(), "c_late");

    let position = std::mem::take(&mut all.last_id);
    drop(all);
    call(&old, "c_grow", json!({"kind": "prompts", "item": {"name": "p"}})).await;
    let heard = prompts.next().await.unwrap();
    assert_eq!((&heard["method"], &heard["params"]["_meta"]), (&json!("notifications/prompts/list_changed"), &meta));
    let mut all = Events::open(listen(&old.with("last-event-id", &position))).await;
    assert_eq!(next_method(&mut all).await, heard["method"], "what changed while it was away");

    mesh.terminate(Service::Gateway).await;
    assert_eq!(prompts.next().await.unwrap()["result"], json!({"resultType": "complete", "_meta": meta}));
}

#[tokio::test]
async fn a_new_role_is_heard_of_and_a_key_s_streams_are_bounded() {
    let builder = Mesh::builder(Shape::Up).gateway().env("CAPMESH_HTTP_SESSION_AGE", "1s");
    let mesh = start(curious(builder, "c", json!({}), json!({"acl": "role_granted"}))).await;
    let http = client(&mesh, "user:ann").await.initialized(json!({})).await;
    let mut streams = vec![Events::open(listen(&http)).await];
    mesh.apply("{tenant: acme, roles: {r: {capabilities: [c]}}, subjects: {'user:ann': {role: r}}}").await;
    assert_eq!(next_method(&mut streams[0]).await, "notifications/tools/list_changed");
    assert!(!http.tools("/mcp").await.is_empty());

    while streams.len() < 32 {
        streams.push(Events::open(listen(&http)).await);
    }
    let refused = Answer::to(listen(&http)).await;
    assert!(refused.status == 503 && refused.text.contains("limit of 32"), "{refused:?}");
    Events::open(listen(&client(&mesh, "user:bob").await.initialized(json!({})).await)).await;
    streams.pop();
    eventually("a place is free", async || listen(&http).send().await.unwrap().status() == 200).await;
    assert_eq!(Answer::to(listen(&http.with("authorization", "Bearer wrong"))).await.status, 401);
    assert_eq!(Answer::to(listen(&client(&mesh, "user:cy").await)).await.status, 405, "a client of HTTP+SSE");
}

#[tokio::test]
async fn a_user_s_new_connection_is_heard_of() {
    let accounts = Accounts::start().await;
    let mesh = accounts.mesh(Mesh::builder(Shape::Up), &[accounts.manifest("desk", json!({}))]).await;
    let http = client(&mesh, "user:ann").await.initialized(json!({})).await;
    let mut events = Events::open(listen(&http)).await;
    assert_eq!(http.tools("/mcp").await, ["capmesh_connect"]);
    accounts.connect(&mesh, "desk", "user:ann", "Ann").await;
    assert_eq!(next_method(&mut events).await, "notifications/tools/list_changed");
    assert_eq!(http.tools("/mcp").await, ["desk_whoami", "desk_write"]);
}
