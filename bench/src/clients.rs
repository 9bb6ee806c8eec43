//! The two drivers. Each call has a message of its own, and a reply that does not repeat it ends the run.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use capmesh_platform::{Link, netguard::http_client};
use capmesh_proto::registry::v1::{CallToolRequest, session_service_client::SessionServiceClient};
use reqwest::header::HeaderMap;

use crate::harness::*;

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub struct Caller {
    way: Way,
    tool: String,
    keyed: bool,
}

enum Way {
    Grpc {
        client: SessionServiceClient<Link>,
        session_id: String,
    },
    Mcp(Mcp),
    /// Each call goes to the next of these.
    Spread(Vec<Caller>, AtomicUsize),
}

impl Caller {
    pub fn of(session: &Session, tool: &str) -> Self {
        Self::grpc(session.client.clone(), &session.id, tool)
    }

    pub fn grpc(client: SessionServiceClient<Link>, session_id: &str, tool: &str) -> Self {
        Self { way: Way::Grpc { client, session_id: session_id.into() }, tool: tool.into(), keyed: false }
    }

    pub fn mcp(client: Mcp, tool: &str) -> Self {
        Self { way: Way::Mcp(client), tool: tool.into(), keyed: false }
    }

    pub fn spread(callers: Vec<Self>) -> Self {
        Self { way: Way::Spread(callers, AtomicUsize::new(0)), tool: String::new(), keyed: false }
    }

    /// Each call gets a random idempotency key.
    pub fn keyed(self) -> Self {
        Self { keyed: true, ..self }
    }

    pub async fn echo(&self) {
        let message = format!("{:x<64}", next_id());
        let arguments = json!({"message": message});
        let key = || if self.keyed { format!("{:032x}", fastrand::u128(..)) } else { String::new() };
        let result = match &self.way {
            Way::Grpc { client, session_id } => {
                let request = CallToolRequest {
                    session_id: session_id.clone(),
                    tool: self.tool.clone(),
                    arguments_json: arguments.to_string(),
                    idempotency_key: key(),
                    ..Default::default()
                };
                let response = client.clone().call_tool(request).await.unwrap().into_inner();
                assert!(response.outcome() == Outcome::Succeeded && !response.replayed, "{}", response.result_json);
                serde_json::from_str(&response.result_json).unwrap()
            }
            Way::Mcp(mcp) => {
                let mut params = json!({"name": self.tool, "arguments": arguments});
                if self.keyed {
                    params["_meta"] = json!({"capmesh/idempotency_key": key()});
                }
                mcp.request("tools/call", params).await
            }
            Way::Spread(callers, turn) => {
                return Box::pin(callers[turn.fetch_add(1, Ordering::Relaxed) % callers.len()].echo()).await;
            }
        };
        assert!(result["content"][0]["text"].as_str().is_some_and(|text| text.ends_with(&message)), "{result}");
    }
}

/// A client of Streamable HTTP, revision 2025-06-18.
#[derive(Clone)]
pub struct Mcp {
    client: reqwest::Client,
    url: reqwest::Url,
    headers: HeaderMap,
}

impl Mcp {
    /// `key` may be empty.
    pub fn new(origin: &str, key: &str) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert("accept", "application/json, text/event-stream".parse().unwrap());
        if !key.is_empty() {
            headers.insert("authorization", format!("Bearer {key}").parse().unwrap());
        }
        let client = http_client().no_proxy().timeout(PATIENCE).build().unwrap();
        Self { client, url: format!("{origin}/mcp").parse().unwrap(), headers }
    }

    pub async fn opened(&self) -> Self {
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}});
        let answer =
            self.post(json!({"jsonrpc": "2.0", "id": next_id(), "method": "initialize", "params": params})).await;
        let mut opened = self.clone();
        opened.headers.extend(
            answer
                .headers
                .get("mcp-session-id")
                .map(|id| ("mcp-session-id".parse().unwrap(), id.clone()))
                .into_iter()
                .collect::<HeaderMap>(),
        );
        opened.headers.insert("mcp-protocol-version", "2025-06-18".parse().unwrap());
        opened.post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
        opened
    }

    pub async fn request(&self, method: &str, params: Value) -> Value {
        let id = next_id();
        let mut reply = self.post(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await.json();
        assert!(reply["id"] == id && reply["result"].is_object(), "{reply}");
        reply["result"].take()
    }

    async fn post(&self, message: Value) -> Answer {
        let answer = Answer::to(self.client.post(self.url.clone()).headers(self.headers.clone()).json(&message)).await;
        assert!(answer.status < 300, "{answer:?}");
        answer
    }
}
