//! What real servers say, though MCP or JSON does not allow it.

use crate::{harness::*, unruly::*};

#[tokio::test]
async fn a_misshapen_tool_is_listed_in_shape_and_its_server_checks_what_the_mesh_cannot() {
    let with = |property: Value| json!({"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": {"v": property}});
    let tools = json!([
        {"name": "a", "inputSchema": null, "annotations": {"readOnlyHint": "yes", "title": "A"}, "_meta": []},
        {"name": "b", "inputSchema": {"type": "string"}, "outputSchema": {"description": "anything"}},
        {"name": "c", "inputSchema": {"properties": [], "required": null}},
        {"name": "d", "inputSchema": with(json!({"type": "string", "pattern": r"\A[\w-.:/ü]+[^]?\Z"}))},
        {"name": "e", "inputSchema": with(json!({"type": "string", "format": "uri"}))},
    ]);
    let mesh = start(Mesh::builder(Shape::Up).gateway().mirror("s", tools, json!({"acl": "always"}))).await;
    let session = mesh.session("acme", "user:ann").await;
    for tool in ["s_a", "s_b", "s_c", "s_d", "s_e"] {
        session.ok(tool, json!({"v": "https://example.com/über"})).await;
    }
    assert_eq!(session.refused("s_d", json!({"v": 1})).await, Reason::InvalidInput);
    let drift = info(&mesh, "s").await.drift;
    assert!(drift.len() == 1 && drift[0].contains("`d` is left to the server"), "{drift:?}");

    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    let listed = http.mcp("/mcp/s/", "tools/list", json!({})).await.json()["result"]["tools"].take();
    let bare = |name: &str| json!({"name": name, "description": "", "inputSchema": {"type": "object"}});
    let mut first = bare("a");
    first["annotations"] = json!({"title": "A"});
    assert_eq!(listed.as_array().unwrap()[..3], [first, bare("b"), bare("c")]);
    assert_eq!(http.tools("/mcp/").await.len(), 5);
    assert_eq!(http.mcp("/mcp", "tools/call", json!({"name": "x".repeat(6 << 20)})).await.status, 413);
}

#[tokio::test]
async fn what_python_writes_for_json_is_read() {
    let (_mesh, session) = alone(json!({})).await;
    let code = r"value = [float('nan'), float('-inf'), 'NaN', 'cut \ud83d', '\U0001f642']";
    assert_eq!(run(&session, "u", code).await["value"], json!([null, null, "NaN", "cut \u{fffd}", "🙂"]));
}
