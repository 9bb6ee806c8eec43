//! What makes a session fit for a model: its options, search, files and background calls.

mod background;
pub mod files;
mod options;
mod results;
mod search;
mod tasks;

use capmesh_platform::time::wire_duration;
use capmesh_proto::registry::v1::{GetCallRequest, GetCallResponse, OpenSessionRequest, SessionOptions};
use tonic::Status;

use crate::harness::*;

/// `keys` are manifest keys; those under `transport` are merged into the transport.
fn worker(builder: Builder, era: &str, mut keys: Value) -> Builder {
    (keys["id"], keys["acl"]) = ("w".into(), "always".into());
    let transport = &mut keys["transport"];
    (transport["kind"], transport["command"]) = ("sandbox_stdio".into(), "python3".into());
    (transport["args"], transport["env"]) = (json!(["/plugin/server.py"]), json!({"ERA": era}));
    builder.capability("w", &keys.to_string(), &[("server.py", include_str!("../../fixtures/worker/server.py"))])
}

/// Ann's, in the conversation `talk` of `acme`.
async fn open(mesh: &Mesh, options: SessionOptions) -> Result<Session, Status> {
    let (tenant, subject, conversation_id) = ("acme".into(), "user:ann".into(), "talk".into());
    let request = OpenSessionRequest { tenant, subject, conversation_id, options: Some(options), ..Default::default() };
    mesh.open(&mesh.admin_key(), request).await
}

async fn read(session: &Session, call_id: &str, seconds: u64) -> Result<GetCallResponse, Status> {
    let (session_id, wait) = (session.id.clone(), wire_duration(std::time::Duration::from_secs(seconds)));
    let request = GetCallRequest { call_id: call_id.into(), session_id, turn_id: "later".into(), wait };
    Ok(session.client.clone().get_call(request).await?.into_inner())
}

async fn ended(session: &Session, call_id: &str) -> GetCallResponse {
    let is_open = |call: &GetCallResponse| matches!(call.outcome(), Outcome::Running | Outcome::Pending);
    wait_for("the call ends", async || Some(read(session, call_id, 20).await.unwrap()).filter(|call| !is_open(call)))
        .await
}

/// The texts of a result's parts.
fn texts(result_json: &str) -> Vec<String> {
    let result: Value = serde_json::from_str(result_json).unwrap();
    result["content"].as_array().unwrap().iter().map(|part| part["text"].as_str().unwrap().into()).collect()
}

fn daily_quota(limit: u32) -> Value {
    json!({
        "acl": "always",
        "config": [{"key": "most", "type": "int", "default": limit}],
        "quotas": [{"name": "calls", "config_key": "most", "per": "call"}],
    })
}
