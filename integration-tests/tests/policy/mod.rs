//! Rules, plans, budgets, usage, records and webhooks.

mod budgets;
mod plans;
mod records;
mod rules;
mod upfront;
mod webhooks;

use capmesh_platform::{Link, client, error::reason_of};
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse, usage_service_client::UsageServiceClient};
use tonic::Status;

use crate::harness::*;

/// `shop` and `crm`, whose tools return their arguments. Everybody may use them.
fn servers(shape: Shape) -> Builder {
    let refund = json!({"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]});
    let find = json!({
        "type": "object", "properties": {"account_id": {"type": "string"}, "query": {}}, "required": ["account_id"],
    });
    let closed = json!({"type": "object", "additionalProperties": false});
    let shop =
        json!([{"name": "refund", "inputSchema": refund}, {"name": "list", "annotations": {"readOnlyHint": true}}]);
    let crm = json!([{"name": "find", "inputSchema": find, "outputSchema": {"type": "object"}}, {"name": "ping", "inputSchema": closed}]);
    Mesh::builder(shape).mirror("shop", shop, json!({"acl": "always"})).mirror("crm", crm, json!({"acl": "always"}))
}

fn keyed(session: &Session, tool: &str, arguments: Value, key: &str) -> CallToolRequest {
    CallToolRequest { idempotency_key: key.into(), ..session.request(tool, arguments) }
}

fn usage_client(mesh: &Mesh, key: &str) -> UsageServiceClient<Link> {
    client!(UsageServiceClient, mesh.link(Service::Registry, key))
}

/// As lines of CSV without the header.
async fn usage(mesh: &Mesh, by: &str) -> Vec<String> {
    mesh.cli(&["usage", "--by", by, "--csv", "--since", "2000-01-01"])
        .await
        .success()
        .lines()
        .skip(1)
        .map(Into::into)
        .collect()
}

/// The payloads of the events of one type.
pub async fn events(mesh: &Mesh, event_type: &str) -> Vec<Value> {
    let listed = mesh.cli(&["events", "list", "--type", event_type, "--json"]).await.success();
    let events = listed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.map(|line| serde_json::from_str(line["event"]["payload_json"].as_str().unwrap()).unwrap()).collect()
}

#[track_caller]
fn assert_refused(called: Result<CallToolResponse, Status>, reason: Reason, phrase: &str) {
    let refusal = called.unwrap_err();
    assert!(reason_of(&refusal) == Some(reason) && refusal.message().contains(phrase), "{refusal:?}");
}

async fn apply_as(mesh: &Mesh, key: &str, yaml: &str, flags: &[&str]) -> Output {
    let file = mesh.home().join("own.yaml");
    std::fs::write(&file, yaml).unwrap();
    mesh.cli_as(key, &[&["apply", "-f", file.to_str().unwrap()], flags].concat()).await
}
