//! The official clients, in both eras.

use std::process::Command;

use super::*;
use crate::unruly::{set_token, start};

async fn run(mesh: &Mesh, mut client: Command) -> Value {
    client.env("CAPMESH_SERVER", mesh.address(Service::Registry));
    client.env("CAPMESH_KEY", mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    Output::of(client).await.json()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_typescript_client_answers_follows_links_and_hears_of_changes() {
    let (_server, origin) = remote().await;
    let icons = json!([{"src": "data:image/png;base64,AAAA", "mimeType": "image/png"}]);
    let properties = json!({
        "region": {"type": "string", "x-mcp-header": "Region"}, "ratio": {"type": "number", "x-mcp-header": "Ratio"},
        "at": {"properties": {"shard": {"type": "integer", "x-mcp-header": "Shard"}}},
    });
    let lists = json!({"tools": [{"name": "routed", "icons": icons, "inputSchema": {"properties": properties}}]});
    let builder = curious(Mesh::builder(Shape::Up).gateway(), "c", lists, json!({}));
    let mesh = start(add_remote(builder, "far", format!("{origin}/mcp"))).await;
    set_token(&mesh, "acme", "far", "right").await;
    let mut client = Command::new("node");
    client.arg(SDKS.join("client.mjs")).arg(format!("{}/mcp", mesh.url())).arg(&*BINARY);
    let each = json!({
        "asked": ["Ann", "Something.", "file:///home"], "read": "c", "routed": {"region": "Zürich", "at": {"shard": 7}},
        "changed": ["tools", "resources", "prompts"], "icons": icons,
    });
    assert_eq!(run(&mesh, client).await, json!([each, each, each, each]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_python_client_answers_and_hears_of_changes() {
    let dir = installed("mcp-python-2.4.1", "/usr/bin/python3 -m venv .; bin/pip install -q mcp==2.4.1");
    let mesh = start(curious(Mesh::builder(Shape::Up).gateway(), "c", json!({}), json!({}))).await;
    let mut client = Command::new(dir.join("bin/python"));
    client.arg(fixture("curious/client.py")).arg(format!("{}/mcp", mesh.url()));
    assert_eq!(run(&mesh, client).await, json!([["Ann", "c_legacy"], ["Ann", "c_auto"]]));
}
