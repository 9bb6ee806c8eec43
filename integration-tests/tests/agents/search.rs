//! Searching for tools, and calling what was found.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use capmesh_proto::registry::v1::{CallToolRequest, Dialect, SearchToolsRequest, SearchToolsResponse, SessionOptions};

use super::{daily_quota, open};
use crate::{harness::*, peers::*};

in_one_process!(a_model_finds_only_exposed_tools_and_calls_them_through_the_whole_pipeline);
in_both_shapes!(a_tenant_s_embeddings_find_what_words_do_not_and_an_outage_loses_only_those);

fn tool(name: &str, description: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"amount": {"type": "number"}}});
    json!({"name": name, "description": description, "inputSchema": schema})
}

fn servers(shape: Shape) -> Builder {
    let shop = json!([
        tool("refundOrder", "Gives the money back."),
        tool("refund_all", "Refunds every order."),
        tool("track", "查询包裹的位置"),
        {"name": "refund_card", "inputSchema": {"type": "object"}, "_meta": {"ui": {"visibility": ["app"]}}},
    ]);
    let builder = Mesh::builder(shape).gateway().providers().mirror("shop", shop, daily_quota(2));
    let builder = builder.mirror("sky", json!([tool("forecast", "Rain or sun.")]), json!({"acl": "always"}));
    builder.mirror("vault", json!([tool("refund_secretly", "Refunds an order.")]), json!({}))
}

async fn search(session: &Session, query: &str) -> SearchToolsResponse {
    let request = SearchToolsRequest { session_id: session.id.clone(), query: query.into(), limit: 0 };
    session.client.clone().search_tools(request).await.unwrap().into_inner()
}

async fn found(session: &Session, query: &str) -> Vec<String> {
    search(session, query).await.tools.into_iter().map(|tool| tool.name).collect()
}

async fn a_model_finds_only_exposed_tools_and_calls_them_through_the_whole_pipeline(shape: Shape) {
    let mesh = servers(shape).start().await;
    mesh.apply("{tenant: acme, rules: [{tool: shop/refund_all, then: deny}, {tool: shop, when: 'has(args.amount) && args.amount > 9', then: deny}]}").await;
    let (pinned_tools, dialect) = (vec!["sky".into()], Dialect::Openai.into());
    let session =
        open(&mesh, SessionOptions { search: true, pinned_tools, dialect, ..Default::default() }).await.unwrap();
    assert_eq!(session.tools().await, ["sky_forecast", "capmesh_search_tools", "capmesh_call_tool"]);
    assert!(session.opened.tools.iter().all(|tool| tool.strict));
    assert!(session.opened.tools[1].description.ends_with("from: shop, sky."), "{:?}", session.opened.tools[1]);
    assert_eq!(found(&session, "refunding orders").await, ["shop_refundOrder"]);
    assert_eq!(found(&session, "包裹").await, ["shop_track"]);

    let shown = session.ok("capmesh_search_tools", json!({"query": "refund", "limit": null})).await;
    assert_eq!(
        shown["tools"],
        json!([{"name": "shop_refundOrder", "description": "Gives the money back.", "input_schema": tool("", "")["inputSchema"]}])
    );
    let through = |name: &str, arguments: Value| json!({"name": name, "arguments": arguments});
    for (arguments, reason) in [
        (through("shop_refundOrder", json!({"amount": 10})), Reason::RuleDenied),
        (through("shop_refundOrder", json!({"amount": "x"})), Reason::InvalidInput),
        (through("vault_refund_secretly", json!({})), Reason::PermissionDenied),
        (through("shop_refund_card", json!({})), Reason::UnknownTool),
        (through("capmesh_call_tool", json!({})), Reason::InvalidInput),
        (json!({"arguments": {}}), Reason::InvalidInput),
    ] {
        assert_eq!(session.refused("capmesh_call_tool", arguments).await, reason);
    }
    let keyed =
        |tool: &str, arguments| CallToolRequest { idempotency_key: "k".into(), ..session.request(tool, arguments) };
    let first =
        session.send(keyed("capmesh_call_tool", through("shop_refundOrder", "{\"amount\": 5}".into()))).await.unwrap();
    let again = session.send(keyed("shop_refundOrder", json!({"amount": 5}))).await.unwrap();
    assert!(again.replayed && again.call_id == first.call_id && structured(&first)["amount"] == 5);
    let audit = mesh.cli(&["audit", "--call", &first.call_id, "--json"]).await.json();
    assert_eq!(
        (&audit["entries"][0]["capability_id"], &audit["entries"][0]["tool"]),
        (&json!("shop"), &json!("refundOrder"))
    );

    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    assert_eq!(
        http.tools("/mcp/shop?search&pinned_tools=track").await,
        ["track", "capmesh_search_tools", "capmesh_call_tool"]
    );
    assert_eq!(http.get("/api/tools?query=rain").await.json()["tools"][0]["name"], "sky_forecast");
    let call = async |name: &str| {
        let params = json!({"name": "capmesh_call_tool", "arguments": {"name": name}});
        http.mcp("/mcp?search=true", "tools/call", params).await.json()["result"].take()
    };
    assert_eq!(call("shop_track").await["structuredContent"]["tool"], "track");
    assert_eq!(call("shop_track").await["_meta"]["capmesh/call"]["reason"], "QUOTA_EXHAUSTED");
    assert!(call("sky_forcast").await["content"][0]["text"].as_str().unwrap().contains("did you mean `sky_forecast`"));
    assert!(found(&session, "refund").await.is_empty(), "a spent tool is not exposed");
    let plain = open(&mesh, SessionOptions::default()).await.unwrap();
    assert_eq!(plain.refused("capmesh_search_tools", json!({"query": "rain"})).await, Reason::UnknownTool);
}

async fn a_tenant_s_embeddings_find_what_words_do_not_and_an_outage_loses_only_those(shape: Shape) {
    let (texts, is_down) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let (counted, down) = (texts.clone(), is_down.clone());
    let embed = async move |Json(request): Json<Value>| {
        let vector = |text: &Value| match ["Rain", "umbrella"].iter().any(|word| text.as_str().unwrap().contains(word))
        {
            true => json!({"embedding": [1.0, 0.1]}),
            false => json!({"embedding": [0.1, 1.0]}),
        };
        let data = Vec::from_iter(request["input"].as_array().unwrap().iter().map(vector));
        counted.fetch_add(data.len(), Relaxed);
        if down.load(Relaxed) { Err(StatusCode::BAD_GATEWAY) } else { Ok(Json(json!({"data": data}))) }
    };
    let listener = tokio::net::TcpListener::bind((LOOPBACK, 0)).await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/embeddings", post(embed))).into_future());

    let mesh = servers(shape).env(ALLOW_PRIVATE, LOOPBACK).start().await;
    let connector = |url: &str| json!({"tenant": "acme", "connectors": {"embeddings": {"kind": "openai", "url": url, "model": "m"}}});
    assert!(mesh.try_apply(&connector(&format!("{url}/wrong")).to_string(), &[]).await.failure().contains("404"));
    mesh.apply(&connector(&url).to_string()).await;
    mesh.apply("tenant: bolt").await;
    let (acme, bolt) = (mesh.session("acme", "user:ann").await, mesh.session("bolt", "user:ann").await);
    eventually("the tools are embedded", async || search(&acme, "umbrella").await.used_embeddings).await;
    let before = texts.load(Relaxed);
    assert_eq!(found(&acme, "umbrella").await[0], "sky_forecast");
    assert!(found(&bolt, "umbrella").await.is_empty());
    assert_eq!(texts.load(Relaxed), before + 1, "only the query of the tenant that has the connector is sent");

    is_down.store(true, Relaxed);
    let without = search(&acme, "rain").await;
    assert!(!without.used_embeddings && without.tools[0].name == "sky_forecast");
}
