//! The MCP server behind `transport.kind: openapi`. It runs in the sandbox, with the document in its package, its
//! credentials in its environment, and the egress proxy as its only way out.

mod body;
mod credentials;
mod file;
mod request;
mod response;
mod scrub;
mod style;

use std::{env, fs, sync::Arc};

use anyhow::{Context, anyhow};
use capmesh_manifest::OpenApi;
use capmesh_openapi::{Api, Operation};
use capmesh_sdk::{Call, Result, Server, Tool};
use reqwest::{Client, Proxy, redirect::Policy};
use serde_json::Value;

use crate::{credentials::Credentials, scrub::Scrubber};

struct Upstream {
    client: Client,
    /// Without a `/` at its end.
    url: String,
    credentials: Credentials,
    scrubber: Scrubber,
    paths: Vec<String>,
}

pub fn server() -> anyhow::Result<Server> {
    let settings = env::var(OpenApi::VARIABLE).context("only the supervisor starts this server")?;
    let settings: OpenApi = serde_json::from_str(&settings)?;
    let bytes = fs::read(&settings.spec).with_context(|| format!("cannot read {}", settings.spec))?;
    let api = Api::read(&settings.spec, &bytes).map_err(anyhow::Error::msg)?;
    let tools = api.tools(&settings).map_err(|why| anyhow!("{}: {why}", settings.spec))?;

    let credentials = Credentials::from_environment(&settings, api.schemes());
    let upstream = Arc::new(Upstream {
        scrubber: Scrubber::new(credentials.secrets.iter().map(String::as_str)).ok().context("a secret is too long")?,
        client: client()?,
        url: settings.url.trim_end_matches('/').into(),
        credentials,
        paths: api.paths().map(Into::into).collect(),
    });
    let server = Server::new("openapi", env!("CARGO_PKG_VERSION"));
    Ok(tools.operations.into_iter().fold(server, |server, operation| server.tool(tool(upstream.clone(), operation))))
}

/// It follows no redirect, which could lead to an operation that is not granted.
fn client() -> anyhow::Result<Client> {
    // An error means that it is installed already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is the one crypto library we build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let proxy = Proxy::all(env::var("HTTPS_PROXY").context("the sandbox has no egress proxy")?)?;
    let agent = concat!("capmesh/", env!("CARGO_PKG_VERSION"));
    Ok(Client::builder().http1_only().proxy(proxy).redirect(Policy::none()).user_agent(agent).build()?)
}

fn tool(upstream: Arc<Upstream>, mut operation: Operation) -> Tool {
    let schema = operation.input_schema.take();
    let operation = Arc::new(operation);
    let called = operation.clone();
    let run = move |call, arguments| send(call, upstream.clone(), called.clone(), arguments);
    let tool = Tool::with_schema(&operation.tool, &operation.description, schema, run);
    match operation.method.as_str() {
        "GET" | "HEAD" | "OPTIONS" => tool.read_only(),
        "PUT" | "DELETE" => tool.idempotent(),
        _ => tool,
    }
}

async fn send(call: Call, upstream: Arc<Upstream>, operation: Arc<Operation>, arguments: Value) -> Result<Value> {
    let signed = upstream.credentials.sign(&operation)?;
    let request = request::build(&upstream, &operation, &arguments, &signed.values).await?;
    call.unless_cancelled(response::exchange(request, &upstream.scrubber, signed.passes_over_token)).await
}
