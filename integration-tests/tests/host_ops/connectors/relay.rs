//! A sandboxed child that sends whatever host op a test gives it.

use capmesh_proto::{common::v1::Visitor, registry::v1::OpenSessionRequest};

use crate::{
    harness::*,
    peers::{ALLOW_PRIVATE, LOOPBACK},
};

pub const VISITOR: &str = "visitor@example.com";
pub const OWNER: &str = "owner@acme.example";

/// `relay` may use every shipped op and verb. `bare` has the same ops, and names no connector.
pub fn mesh(shape: Shape) -> Builder {
    let ops = [capmesh_providers::OPS, &["connector.invoke"]].concat();
    let verbs = r#"connectors: ["calendar:free_busy", "calendar:insert_event", "calendar:delete_event", "mail:send"]"#;
    let builder = Mesh::builder(shape).providers().env(ALLOW_PRIVATE, LOOPBACK);
    add(add(builder, "relay", &ops, verbs), "bare", &ops, "")
}

/// Adds a capability whose tool is `<id>_op`.
pub fn add(builder: Builder, id: &str, ops: &[&str], more: &str) -> Builder {
    let transport = json!({
        "kind": "sandbox_stdio", "command": "/usr/bin/python3", "args": ["/plugin/server.py"],
        "timeout_s": 110, "sandbox": {"host_ops": ops},
    });
    let manifest = format!(
        "id: {id}\nacl: always\nshape: both\nvisitor_tools: [op]\nowner_tools: [{{name: {id}_op, tool: op}}]\n\
         transport: {transport}\n{more}"
    );
    builder.capability(id, &manifest, &[("server.py", include_str!("../../../fixtures/relay/server.py"))])
}

/// A tenant file for an owner in Berlin.
pub fn tenant_file(tenant: &str, connectors: Value) -> String {
    format!("tenant: {tenant}\nowner: {{email: {OWNER}, timezone: Europe/Berlin}}\nconnectors: {connectors}\n")
}

/// An anonymous session with [`VISITOR`].
pub async fn visitor(mesh: &Mesh, tenant: &str) -> Session {
    let visitor = Some(Visitor { name: "Visitor".into(), email: VISITOR.into() });
    let request = OpenSessionRequest { tenant: tenant.into(), visitor, ..Default::default() };
    mesh.open(&mesh.admin_key(), request).await.unwrap()
}

/// Sets a tenant's connectors, and opens a visitor's session.
pub async fn connect(mesh: &Mesh, tenant: &str, connectors: Value) -> Session {
    mesh.apply(&tenant_file(tenant, connectors)).await;
    visitor(mesh, tenant).await
}

pub async fn op(session: &Session, request: Value) -> Value {
    session.ok("relay_op", request).await["reply"].take()
}

pub fn invocation(category: &str, verb: &str, args: Value) -> Value {
    json!({"op": "connector.invoke", "category": category, "verb": verb, "args": args})
}

pub async fn verb(session: &Session, category: &str, verb: &str, args: Value) -> Value {
    op(session, invocation(category, verb, args)).await
}

pub async fn in_background(session: &Session, category: &str, verb: &str, args: Value) -> Value {
    op(session, with(invocation(category, verb, args), json!({"background": true}))).await
}

/// `base` with the fields of `changes`.
pub fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

/// Oldest first.
pub async fn outbox(mesh: &Mesh, tenant: &str) -> Vec<Value> {
    let listing = mesh.cli(&["connectors", "outbox", "--tenant", tenant, "--json"]).await.json();
    listing["entries"].as_array().unwrap().iter().rev().cloned().collect()
}

/// The outbox, once nothing in it is pending.
pub async fn settled_outbox(mesh: &Mesh, tenant: &str) -> Vec<Value> {
    let is_settled = |entries: &Vec<Value>| entries.iter().all(|entry| entry["state"] != "OUTBOX_STATE_PENDING");
    wait_for("the outbox settles", async || Some(outbox(mesh, tenant).await).filter(is_settled)).await
}
