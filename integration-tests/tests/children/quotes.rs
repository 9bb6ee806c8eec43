//! What a failing server says reaches the operator, and a tenant only if the capability is the tenant's own.

use capmesh_platform::client;
use capmesh_proto::registry::v1::{
    ExplainRequest, ListAuditEntriesRequest, ListCapabilitiesRequest, ListDeliveriesRequest, ListToolsRequest,
    OpenSessionRequest, ReadResourceRequest, event_service_client::EventServiceClient,
};

use crate::{errand::Errand, harness::*, unruly::*};

const PASSWORD: &str = "hunter2";
/// Says the password on stderr and dies: at once, in a refused handshake, or at the first request that lists nothing.
const SERVER: &str = r#"
import json, os, sys
when, password = os.environ["WHEN"], "hunter" + "2"
for line in sys.stdin if when != "start" else []:
    message = json.loads(line)
    if "id" not in message: continue
    reply = {"error": {"code": -32601, "message": password}}
    if message["method"] == "initialize" and when != "handshake":
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}}
    elif message["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ["go", "hook"]]}}
    elif message["method"] in ["tools/call", "resources/read"]:
        break
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
sys.exit(f"cannot log in with {password}")
"#;
const IDS: [&str; 4] = ["start", "handshake", "call", "secret"];

fn manifest(id: &str) -> Value {
    let mut manifest = json!({"id": id, "title": id, "acl": "always", "visitor_tools": ["go"], "transport": {
        "kind": "sandbox_stdio", "command": "python3", "args": ["-IS", "/plugin/server.py"], "env": {"WHEN": id},
    }});
    if id == "call" {
        manifest["hooks"] = json!({"on_disable": "hook"});
    }
    if id == "secret" {
        manifest["config"] = json!([{"key": "token", "label": "Token", "type": "secret"}]);
        manifest["transport"]["secrets"] = json!({"TOKEN": "{token}"});
        manifest["transport"]["env"]["WHEN"] = "start".into();
    }
    manifest
}

/// Every answer that could hold a server's words, after the name of the way.
async fn answers(mesh: &Mesh, reads: &str, calls: &str) -> Vec<(String, String)> {
    let (tenant, subject) = (|| "acme".to_owned(), || "user:a".to_owned());
    let mut found = Vec::new();
    let mut note = |way: String, answer: &dyn std::fmt::Debug| found.push((way, format!("{answer:?}")));
    let request = OpenSessionRequest { tenant: tenant(), subject: subject(), ..Default::default() };
    let session = mesh.open(calls, request).await.unwrap();
    note("session".into(), &session.opened);
    for id in IDS {
        note(format!("call {id}"), &session.call(&format!("{id}_go"), json!({})).await.unwrap_err());
        let request =
            ReadResourceRequest { session_id: session.id.clone(), capability_id: id.into(), uri: "a:b".into() };
        note(format!("read {id}"), &session.client.clone().read_resource(request).await.unwrap_err());
        let request =
            ExplainRequest { tenant: tenant(), subject: subject(), tool: format!("{id}_go"), ..Default::default() };
        note(format!("explain {id}"), &mesh.sessions(reads).explain(request).await.unwrap());
    }
    let nested = session.step("e_run", json!({"op": "capability.invoke", "tool": "call/go"})).await;
    assert!(nested["error"].as_str().unwrap().contains("exited with status 1"), "{nested}");
    note("nested".into(), &nested);
    let request = ListCapabilitiesRequest { tenant: tenant(), ..Default::default() };
    for info in mesh.catalogue(reads).list_capabilities(request).await.unwrap().into_inner().capabilities {
        note(format!("problem {}", info.id), &info);
    }
    let request = ListToolsRequest { tenant: tenant(), subject: subject(), ..Default::default() };
    note("tools".into(), &mesh.sessions(reads).list_tools(request).await.unwrap());
    let request = ListAuditEntriesRequest { tenant: tenant(), ..Default::default() };
    note("audit".into(), &mesh.audit(reads).list_audit_entries(request).await.unwrap());
    found
}

async fn delivery_problem(mesh: &Mesh, key: &str) -> String {
    let mut events = client!(EventServiceClient, mesh.link(Service::Registry, key));
    wait_for("the hook has failed", async || {
        let request = ListDeliveriesRequest { tenant: "acme".into(), ..Default::default() };
        let deliveries = events.list_deliveries(request).await.unwrap().into_inner().deliveries;
        deliveries.into_iter().map(|delivery| delivery.problem).find(|problem| !problem.is_empty())
    })
    .await
}

#[tokio::test]
async fn an_operator_s_server_is_quoted_to_the_operator_alone() {
    let caller = Errand::new("e").host_ops(&["capability.invoke"]).with("calls", json!(["call/go"]));
    let builder = IDS.into_iter().fold(Mesh::builder(Shape::Up).errand(&caller), |builder, id| {
        builder.capability(id, &manifest(id).to_string(), &[("server.py", SERVER)])
    });
    let mesh = start(builder).await;
    let (admin, viewer) = (mesh.admin_key(), mesh.key(KeyKind::Viewer, "acme", "").await);
    let backend = mesh.key(KeyKind::Backend, "acme", "").await;
    set_token(&mesh, "acme", "secret", "a-token").await;
    let seen = answers(&mesh, &admin, &admin).await;
    for way in ["problem start", "problem handshake", "explain start", "explain secret", "call call", "read call"] {
        assert!(seen.iter().any(|(name, answer)| name == way && answer.contains(PASSWORD)), "{way}: {seen:#?}");
    }
    // The second secret has the words that announce the quote redacted.
    for token in ["a-token", "; its stderr ends:"] {
        set_token(&mesh, "acme", "secret", token).await;
        for (way, answer) in answers(&mesh, &viewer, &backend).await {
            assert!(!answer.contains(PASSWORD), "{way}: {answer}");
            assert!(!way.starts_with("call") || answer.contains("the operator can read more"), "{way}: {answer}");
        }
    }

    mesh.apply("{tenant: acme, capabilities: {call: {enabled: false}}}").await;
    assert!(delivery_problem(&mesh, &admin).await.contains(PASSWORD));
    let cut = "CAPABILITY_CRASHED: the server exited with status 1 (the operator can read more)";
    assert_eq!(delivery_problem(&mesh, &viewer).await, cut);
    let export = mesh.cli(&["tenants", "export", "acme"]).await.success();
    assert!(export.contains("deliveries") && !export.contains(PASSWORD));
}

#[tokio::test]
async fn a_tenant_s_own_server_is_quoted_to_it() {
    let mesh = start(Mesh::builder(Shape::Up)).await;
    let mut transport = manifest("call")["transport"].take();
    transport["args"] = json!(["-ISc", SERVER]);
    mesh.install_errand("acme", &Errand::new("own").with("transport", transport)).await.unwrap();
    let request = OpenSessionRequest { subject: "user:a".into(), ..Default::default() };
    let session = mesh.open(&mesh.key(KeyKind::Backend, "acme", "").await, request).await.unwrap();
    let crash = session.call("own_go", json!({})).await.unwrap_err();
    assert!(crash.message().contains(PASSWORD), "{crash}");
}
