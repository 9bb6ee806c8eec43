//! Using a mesh's gateway.

use std::process::Stdio;

use capmesh_platform::netguard::http_client;
use reqwest::{RequestBuilder, header::HeaderMap};
use tokio::process::{Child, Command};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{Mesh, PATIENCE, Port, Value, eventually, json};

/// One gateway and one credential. The headers go with every request.
#[derive(Clone)]
pub struct Http {
    pub url: String,
    client: reqwest::Client,
    headers: HeaderMap,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// A further `serve gateway` of a split mesh.
pub struct Replica {
    pub url: String,
    _process: Child,
    _ports: [Port; 2],
}

impl Mesh {
    pub fn http(&self, key: &str) -> Http {
        let client = http_client().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Http { url: self.url(), client, headers: HeaderMap::new() }.with("authorization", &format!("Bearer {key}"))
    }

    pub async fn gateway_replica(&self) -> Replica {
        let ports = [Port::reserve(), Port::reserve()];
        let [grpc, http] = ports.each_ref().map(|port| port.address().to_string());
        let mut command = Command::from(self.command());
        command.args(["serve", "gateway", "--listen", &grpc, "--http", &http]).stderr(Stdio::null());
        command.envs(["CAPMESH_MESH_KEY", "CAPMESH_REGISTRY_ADDRESS"].map(|name| (name, self.var(name).unwrap())));
        let process = command.kill_on_drop(true).spawn().unwrap();
        let mut health = HealthClient::new(capmesh_platform::Link::remote(&grpc, "").unwrap());
        eventually("the replica is ready", async || {
            let answer = health.check(HealthCheckRequest::default()).await;
            answer.is_ok_and(|answer| answer.get_ref().status() == ServingStatus::Serving)
        })
        .await;
        Replica { url: format!("http://{http}"), _process: process, _ports: ports }
    }
}

impl Http {
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut http = self.clone();
        http.headers.insert(name, value.parse().unwrap());
        http
    }

    pub fn at(&self, replica: &Replica) -> Self {
        Self { url: replica.url.clone(), ..self.clone() }
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.client.request(method.parse().unwrap(), format!("{}{path}", self.url)).headers(self.headers.clone())
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request("GET", path)).await
    }

    pub async fn rest(&self, capability: &str, tool: &str, body: impl ToString) -> Answer {
        let path = format!("/api/plugins/{capability}/capabilities/{tool}");
        Answer::to(self.request("POST", &path).body(body.to_string())).await
    }

    /// A JSON-RPC message, as a client of the `initialize` era sends it.
    pub fn message(&self, path: &str, mut message: Value) -> RequestBuilder {
        message["jsonrpc"] = "2.0".into();
        self.request("POST", path).header("accept", "application/json, text/event-stream").json(&message)
    }

    pub async fn mcp(&self, path: &str, method: &str, params: Value) -> Answer {
        Answer::to(self.message(path, json!({"id": 1, "method": method, "params": params}))).await
    }

    /// The same client, with the `Mcp-Session-Id` that `initialize` gave it.
    pub async fn initialized(&self, capabilities: Value) -> Self {
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities});
        self.with("mcp-session-id", self.mcp("/mcp", "initialize", params).await.header("mcp-session-id"))
    }

    pub async fn tools(&self, path: &str) -> Vec<String> {
        let listed = self.mcp(path, "tools/list", json!({})).await.json();
        let tools = listed["result"]["tools"].as_array().unwrap_or_else(|| panic!("no tools in {listed}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }

    /// The body, or the last message of an event stream.
    #[track_caller]
    pub fn json(&self) -> Value {
        let last_event = self.text.lines().rev().find_map(|line| line.strip_prefix("data: "));
        serde_json::from_str(last_event.unwrap_or(&self.text)).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    /// Empty if absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}
