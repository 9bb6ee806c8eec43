//! A request's span and metric, under OpenTelemetry's names. Both end when the response begins.

use std::time::Instant;

use axum::{extract::Request, middleware::Next, response::Response};
use capmesh_platform::{
    metrics::{Durations, OTHER},
    trace::{self, Traced},
};
use tracing::{Instrument, field::Empty, info_span};

static REQUESTS: Durations<3> = Durations::new(
    "http_server_request_duration_seconds",
    "HTTP requests, until their response begins",
    ["http_request_method", "http_route", "http_response_status_code"],
);
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// Empty for all but the routes that serve tools.
fn route(path: &str) -> &'static str {
    match path {
        "/mcp" | "/mcp/" => "/mcp",
        "/api/openapi.json" => "/api/openapi.json",
        "/api/tools" => "/api/tools",
        "/api/files" => "/api/files",
        _ if path.starts_with("/api/tools/") => "/api/tools/{tool}",
        _ if path.starts_with("/api/calls/") => "/api/calls/{id}",
        _ if path.starts_with("/api/files/") => "/api/files/{name}",
        _ if path.starts_with("/api/results/") => "/api/results/{id}",
        _ if path.starts_with("/mcp/") => "/mcp/{capability}",
        _ if path.starts_with("/api/plugins/") => "/api/plugins/{capability}/capabilities/{tool}",
        _ => "",
    }
}

pub async fn observe(request: Request, next: Next) -> Response {
    let began = Instant::now();
    let method = METHODS.into_iter().find(|known| request.method() == *known).unwrap_or(OTHER);
    let route = route(request.uri().path());
    let name = trace::is_on().then(|| format!("{} {route}", if method == OTHER { "HTTP" } else { method }));
    let (kind, name) = name.as_deref().map(|name| ("server", name.trim_end())).unzip();
    let span = info_span!("http", route, trace_id = Empty, otel.kind = kind, otel.name = name)
        .under(trace::in_headers(request.headers()));
    let response = next.run(request).instrument(span.clone()).await;
    let status = response.status();
    REQUESTS.observe([method, route, status.as_str()], began.elapsed());
    span.set("http.request.method", method);
    if !route.is_empty() {
        span.set("http.route", route);
    }
    span.set_number("http.response.status_code", status.as_u16().into());
    if status.is_server_error() {
        span.fail(status.as_str());
    }
    response
}
