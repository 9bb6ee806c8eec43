//! The gateway offers the registry's sessions over HTTP, as [`mcp`] and as [`rest`]. It only translates.
//! It also serves the [`console`], which reaches the rest of the public API through [`rpc`],
//! and the [`callback`] to which OAuth issuers send people back.
//!
//! A request passes [`edge`] (Host and Origin) and [`sign_in`], and is then served through an [`access::Access`],
//! which holds the user's own credential and no other. Replicas share nothing but [`signals`].

mod access;
mod callback;
mod console;
mod edge;
mod listener;
mod load;
mod mcp;
mod openapi;
mod options;
mod path;
mod problem;
mod raw;
mod rest;
mod rpc;
mod sign_in;
mod signals;
mod telemetry;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    http::StatusCode,
    middleware,
    routing::{get, post},
};
use capmesh_platform::{Link, Mesh, cache::Cache, client, load::Load, tls::Tls};
use capmesh_proto::{
    config::v1::authorization_service_client::AuthorizationServiceClient,
    registry::v1::mesh_service_client::MeshServiceClient,
};
pub use edge::origin;
pub use mcp::stdio::serve as serve_stdio;
pub use options::from_query as options_from_query;
use tokio::net::TcpListener;
use url::Url;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7401";

/// The registry takes 4 MiB of arguments. The rest is for what travels beside them.
const MAX_REQUEST_BYTES: usize = 5 << 20;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "gateway")]
pub struct Settings {
    /// Where to serve MCP, REST and the console: host:port. `up` serves them only with this flag [default: 127.0.0.1:7401]
    #[arg(long, env = "CAPMESH_HTTP", value_name = "ADDR", num_args = 0..=1, default_missing_value = DEFAULT_ADDRESS)]
    pub http: Option<String>,
    /// The origin at which clients reach the gateway, such as https://tools.example.com
    #[arg(long, env = "CAPMESH_PUBLIC_URL", value_name = "URL", value_parser = edge::origin)]
    pub public_url: Option<Url>,
    /// Names that a Host header may have, besides localhost, IP addresses and that of --public-url
    #[arg(long, env = "CAPMESH_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// Other origins whose pages may call the gateway, such as https://app.example.com
    #[arg(long, env = "CAPMESH_ALLOW_ORIGIN", value_name = "URL", value_delimiter = ',', value_parser = edge::origin)]
    allow_origin: Vec<Url>,
    /// How long one session serves a credential's requests, and so how long a changed role takes to show
    #[arg(long, env = "CAPMESH_HTTP_SESSION_AGE", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = humantime::parse_duration)]
    http_session_age: Duration,
    /// The most sessions, one for each conversation, that a credential may use within --http-session-age
    #[arg(long, env = "CAPMESH_HTTP_SESSIONS_PER_KEY", value_name = "N", default_value_t = 256)]
    http_sessions_per_key: usize,
    /// Serve neither /console nor /api/rpc, so that nothing can be managed over HTTP
    #[arg(long, env = "CAPMESH_NO_CONSOLE")]
    no_console: bool,
}

struct Gateway {
    settings: Settings,
    /// "http" or "https".
    scheme: &'static str,
    /// These two alone hold the mesh's credential. They reach no RPC that acts for a user.
    mesh: MeshServiceClient<Link>,
    authorization: AuthorizationServiceClient<Link>,
    /// Has no credential until a request lends it one.
    registry: Link,
    bridge: rpc::Bridge,
    /// By the digest of the Authorization header.
    bearers: Cache<Arc<sign_in::Known>>,
    sessions: access::Sessions,
    signals: Arc<signals::Signals>,
    watches: Arc<mcp::Watches>,
    load: Load,
}

/// Starts to serve, and gives the URL of the bound address.
pub async fn start(settings: Settings, tls: Tls, mesh: &Mesh, providers: &Link) -> anyhow::Result<String> {
    let address = settings.http.as_deref().unwrap_or(DEFAULT_ADDRESS);
    let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let address = socket.local_addr()?;
    let scheme = if tls.is_public() { "https" } else { "http" };
    let (watches, lifecycle) = (Arc::<mcp::Watches>::default(), mesh.lifecycle.clone());
    let gateway = Arc::new(Gateway {
        scheme,
        mesh: client!(MeshServiceClient, mesh.registry),
        authorization: client!(AuthorizationServiceClient, mesh.config),
        registry: mesh.registry.with_key("")?,
        bridge: rpc::Bridge::new(mesh, providers)?,
        bearers: Cache::new(32 << 20),
        sessions: access::Sessions::new(settings.http_session_age, settings.http_sessions_per_key),
        signals: signals::Signals::shared(client!(MeshServiceClient, mesh.registry), &mesh.lifecycle),
        watches: watches.clone(),
        load: mesh.load.clone(),
        settings,
    });
    // Shutdown waits for every open response.
    mesh.lifecycle.spawn_background(async move {
        lifecycle.draining().await;
        watches.closing.cancel();
    });
    let endpoint = post(mcp::http::post).get(mcp::http::get);
    let management = console::routes().route("/api/rpc/{service}/{method}", post(rpc::call));
    let routes = Router::new()
        .merge(if gateway.settings.no_console { Router::new() } else { management })
        .merge(callback::routes())
        .route("/mcp", endpoint.clone())
        .route("/mcp/", endpoint.clone())
        .route("/mcp/{capability}", endpoint.clone())
        .route("/mcp/{capability}/", endpoint)
        .merge(rest::routes())
        .route("/api/openapi.json", get(openapi::document))
        .route(sign_in::METADATA_PATH, get(sign_in::metadata))
        .route(&format!("{}/{{*resource}}", sign_in::METADATA_PATH), get(sign_in::metadata))
        .fallback(async || problem::Problem::new(StatusCode::NOT_FOUND, "not found"))
        .layer(middleware::from_fn_with_state(gateway.clone(), load::respond))
        .layer(middleware::from_fn_with_state(gateway.clone(), edge::guard))
        .layer(middleware::from_fn(telemetry::observe))
        .with_state(gateway);
    mesh.lifecycle.spawn_work(listener::serve(socket, tls, routes, mesh.load.clone(), mesh.lifecycle.clone()));
    tracing::info!(%address, "serving MCP and REST");
    Ok(format!("{scheme}://{address}"))
}

type Result<T, E = tonic::Status> = std::result::Result<T, E>;
