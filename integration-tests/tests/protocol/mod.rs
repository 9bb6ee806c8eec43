//! The parts of MCP beside a plain call, with the servers and clients in `fixtures/curious`.

mod changes;
mod definitions;
mod errors;
mod links;
mod official;
mod questions;

use std::{fs, path::PathBuf, sync::LazyLock};

use tokio::process::{Child, Command};

use crate::{clients::gateway::installed, harness::*, unruly::listening};

static SDKS: LazyLock<PathBuf> = LazyLock::new(|| {
    let install =
        "npm install --no-audit --prefix . @modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/client@2.6.0";
    let dir = installed("mcp-typescript-1.32.3-2.6.0", install);
    for name in ["remote.mjs", "client.mjs", "strict.mjs"] {
        fs::copy(fixture("curious").join(name), dir.join(name)).unwrap();
    }
    dir
});

/// Adds `server.py`, with `lists` beside its own tools. Everyone may use it, unless the manifest's `keys` say otherwise.
fn curious(builder: Builder, id: &str, lists: Value, mut keys: Value) -> Builder {
    keys["id"] = id.into();
    keys.as_object_mut().unwrap().entry("acl").or_insert("always".into());
    let transport = &mut keys["transport"];
    (transport["env"]["LISTS"], transport["env"]["NAME"]) = (lists.to_string().into(), id.into());
    let usual =
        json!({"kind": "sandbox_stdio", "command": "python3", "args": ["-IS", "/plugin/server.py"], "timeout_s": 100});
    transport.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
    let server = include_str!("../../fixtures/curious/server.py");
    builder.capability(id, &keys.to_string(), &[("server.py", server)])
}

/// Starts `remote.mjs`, and gives its origin.
async fn remote() -> (Child, String) {
    let (server, ports) = listening(Command::new("node").arg(SDKS.join("remote.mjs"))).await;
    (server, format!("http://127.0.0.1:{}", ports[0]))
}

fn add_remote(builder: Builder, id: &str, url: String) -> Builder {
    let transport = json!({"kind": "http", "url": url, "secrets": {"?key": "{token}"}, "timeout_s": 100});
    let config = json!([{"key": "token", "label": "Token", "type": "secret"}]);
    builder.capability(
        id,
        &json!({"id": id, "acl": "always", "transport": transport, "config": config}).to_string(),
        &[],
    )
}

async fn client(mesh: &Mesh, subject: &str) -> Http {
    mesh.http(&mesh.key(KeyKind::Subject, "acme", subject).await)
}

async fn call(http: &Http, name: &str, arguments: Value) -> Value {
    http.mcp("/mcp", "tools/call", json!({"name": name, "arguments": arguments})).await.json()
}

/// A request of 2026-07-28.
fn stateless(http: &Http, method: &str, mut params: Value, capabilities: Value) -> reqwest::RequestBuilder {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities,
    });
    let http = http.with("mcp-protocol-version", "2026-07-28").with("mcp-method", method);
    let http = http.with("mcp-name", params["name"].as_str().unwrap_or_default());
    http.message("/mcp", json!({"id": 1, "method": method, "params": params}))
}

/// The messages of an event stream.
struct Events {
    response: reqwest::Response,
    unread: String,
    last_id: String,
}

impl Events {
    async fn open(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream", "{response:?}");
        Self { response, unread: String::new(), last_id: String::new() }
    }

    /// `None` at its end.
    async fn next(&mut self) -> Option<Value> {
        loop {
            let Some(end) = self.unread.find("\n\n") else {
                self.unread.push_str(str::from_utf8(&self.response.chunk().await.unwrap()?).unwrap());
                continue;
            };
            let event: String = self.unread.drain(..end + 2).collect();
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
            if let Some(data) = field("data: ") {
                self.last_id = field("id: ").unwrap_or_default().into();
                return Some(serde_json::from_str(data).unwrap());
            }
        }
    }
}
