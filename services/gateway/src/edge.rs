//! Host, Origin and CORS: keeps other sites' pages away from the gateway, also under a rebound name.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header::*},
    middleware::Next,
    response::{IntoResponse, Response},
};
use url::{Host, Url};

use crate::{Gateway, Settings, problem::Problem, sign_in::METADATA_PATH};

const EXPOSED: &str =
    "mcp-session-id, www-authenticate, retry-after, location, etag, capmesh-call-id, idempotent-replayed";

/// The origin at which this request's client sees the gateway, without a final slash.
#[derive(Clone)]
pub struct Base(pub String);

pub fn origin(text: &str) -> Result<Url, String> {
    let bare = |url: &Url| url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
    Url::parse(text).ok().filter(bare).ok_or_else(|| "write an origin with no path, such as https://example.com".into())
}

pub async fn guard(State(gateway): State<Arc<Gateway>>, mut request: Request, next: Next) -> Response {
    let base = match admit(&gateway.settings, gateway.scheme, request.headers()) {
        Ok(base) => base,
        Err(why) => return Problem::new(StatusCode::FORBIDDEN, "forbidden").with("detail", why).into_response(),
    };
    let (page, uri) = (request.headers().get(ORIGIN).cloned(), request.uri().clone());
    request.extensions_mut().insert(Base(base.clone()));
    let mut response = match request.headers().get(ACCESS_CONTROL_REQUEST_HEADERS) {
        asked if request.method() == Method::OPTIONS => {
            let asked = asked.cloned().unwrap_or(HeaderValue::from_static("authorization"));
            let methods = HeaderValue::from_static("GET, POST, PUT, DELETE");
            (StatusCode::NO_CONTENT, [(ACCESS_CONTROL_ALLOW_HEADERS, asked), (ACCESS_CONTROL_ALLOW_METHODS, methods)])
                .into_response()
        }
        _ => next.run(request).await,
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        // A strict MCP client stops unless the metadata's `resource` is the URL that it has called (RFC 9728).
        let resource = Some(uri.path()).filter(|path| path.starts_with("/mcp") && !path.contains(['"', '\\']));
        let metadata = format!("{base}{METADATA_PATH}{}", resource.unwrap_or_default());
        let challenge = HeaderValue::try_from(format!("Bearer resource_metadata=\"{metadata}\""));
        response.headers_mut().extend(challenge.map(|challenge| (WWW_AUTHENTICATE, challenge)));
    }
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(page) = page {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, page);
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
    }
    response
}

/// Gives the [`Base`]. An IP address passes as Host, since only a name can be rebound.
fn admit(settings: &Settings, scheme: &str, headers: &HeaderMap) -> Result<String, &'static str> {
    let host = headers.get(HOST).and_then(|host| origin(&format!("{scheme}://{}", host.to_str().ok()?)).ok());
    let known = |url: &Url| match url.host() {
        Some(Host::Domain(name)) => {
            let named = settings
                .allow_host
                .iter()
                .map(String::as_str)
                .chain(settings.public_url.iter().flat_map(Url::host_str));
            named.chain(["localhost"]).any(|allowed| allowed.eq_ignore_ascii_case(name))
        }
        address => address.is_some(),
    };
    let host = host.filter(known).ok_or("the operator has not allowed this Host (--public-url, --allow-host)")?;
    if let Some(page) = headers.get(ORIGIN) {
        let page = page.to_str().ok().and_then(|page| origin(page).ok());
        let mut allowed = settings.allow_origin.iter().chain(&settings.public_url).chain([&host]);
        if !allowed.any(|allowed| Some(allowed) == page.as_ref()) {
            return Err("the operator has not allowed this Origin (--allow-origin)");
        }
    }
    Ok(settings.public_url.as_ref().unwrap_or(&host).origin().ascii_serialization())
}
