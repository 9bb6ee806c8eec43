//! A server's JSON-RPC errors, and the gateway's words for bad input.

use super::*;
use crate::unruly::{set_token, start};

#[tokio::test]
async fn an_error_s_data_arrives_without_secrets_and_with_the_tenant_s_masks() {
    let keys = json!({"transport": {"secrets": {"TOKEN": "{token}"}}, "config": [{"key": "token", "label": "T", "type": "secret"}]});
    let lists = json!({"resources": [{"uri": "made://gone", "name": "gone"}]});
    let mesh = start(curious(Mesh::builder(Shape::Up).gateway(), "c", lists, keys)).await;
    set_token(&mesh, "acme", "c", "pä\"ss").await;
    let http = client(&mesh, "user:ann").await;
    let failed = call(&http, "c_fail", json!({"code": -32000, "detail": {"retry_after": 30}})).await["result"].take();
    assert_eq!(failed["_meta"]["capmesh/rpc_error_data"], json!({"retry_after": 30, "token": "[redacted]"}));
    assert_eq!(
        failed["content"][0]["text"],
        r#"no (JSON-RPC error -32000): {"retry_after": 30, "token": "[redacted]"}"#
    );

    let links = json!([{"mode": "url", "url": "https://example.com/pay", "elicitationId": "1", "message": "Pay"}]);
    let needs_link = json!({"code": -32042, "detail": {"elicitations": links}});
    let error = call(&http.initialized(json!({"elicitation": {"url": {}}})).await, "c_fail", needs_link.clone()).await
        ["error"]
        .take();
    assert_eq!((&error["code"], &error["data"]["elicitations"]), (&json!(-32042), &links));
    assert!(
        call(&http, "c_fail", needs_link).await["result"]["content"][0]["text"].to_string().contains("example.com/pay")
    );

    mesh.apply("{tenant: acme, rules: [{tool: c, redact: [email]}]}").await;
    let error = http.mcp("/mcp", "resources/read", json!({"uri": "made://gone"})).await.json()["error"].take();
    let data = json!({"reason": "NOT_FOUND", "uri": "made://gone", "since": 2020, "by": "[redacted]"});
    assert_eq!(error, json!({"code": -32002, "message": "gone", "data": data}));
}

#[tokio::test]
async fn a_bad_path_or_offset_is_refused_in_the_mesh_s_words_and_counted_by_its_route() {
    let metrics = Metrics::reserve();
    let mesh = start(Mesh::builder(Shape::Up).gateway().env("CAPMESH_METRICS", metrics.address())).await;
    let http = client(&mesh, "user:ann").await;
    for (method, path) in
        [("GET", "/api/files/%ff"), ("GET", "/api/results/%ff"), ("POST", "/api/tools/%ff"), ("POST", "/mcp/%ff")]
    {
        let answer = Answer::to(http.request(method, path)).await;
        assert_eq!((answer.status, &answer.json()["reason"]), (400, &json!("INVALID_INPUT")), "{path}");
    }
    let read = json!({"name": "capmesh_read_result", "arguments": {"result_id": "x", "offset": -1}});
    let refused = http.mcp("/mcp?max_result_bytes=2000", "tools/call", read).await.json();
    assert_eq!(refused["result"]["content"][0]["text"], "/offset: must be a whole number, 0 or more");
    for path in ["/api/tools", "/api/files", "/api/calls/x"] {
        http.get(path).await;
    }
    for route in ["tools", "tools/{tool}", "calls/{id}", "files", "files/{name}", "results/{id}"] {
        let label = format!(r#"http_route="/api/{route}""#);
        assert_eq!(metrics.value("http_server_request_duration_seconds_count", &[&label]).await, 1.0, "{route}");
    }
}
