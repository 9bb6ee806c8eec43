//! `/console`: the console's files, and the links that sign in to it. All else that it does goes through [`crate::rpc`].

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{StatusCode, header::*},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use capmesh_platform::error::invalid;
use capmesh_proto::registry::v1::RedeemSignInCodeRequest;
use serde_json::{Value, json};

use crate::{Gateway, load::BODY_WAIT, path::Path, problem::Problem};

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/console.rs"));
const CARD: &str = "card.html";
const MAX_CODE_BYTES: usize = 256;

/// Trusted Types with no policy: no string can become markup. `frame-src` also stops a card from navigating away.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    media-src data:; connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
/// A card has no origin, and only what it brings with it.
const CARD_POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; \
    style-src 'unsafe-inline'; img-src data: blob:; font-src data:; media-src data: blob:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'self'";

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/", get(async || Redirect::temporary("console/")))
        .route("/console", get(async || Redirect::temporary("console/")))
        .route("/console/", get(async || file("index.html")))
        .route("/console/sign-in", post(redeem))
        .route("/console/{*path}", get(async |Path(path): Path<String>| file(&path)))
}

fn file(path: &str) -> Response {
    let Some((_, text)) = FILES.iter().find(|(name, _)| *name == path) else {
        return Problem::new(StatusCode::NOT_FOUND, "not found").into_response();
    };
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let policy = if path == CARD { CARD_POLICY } else { PAGE_POLICY };
    // WebRTC and connection hints are beyond a content security policy.
    let no_connections = (path == CARD).then_some([("connection-allowlist", "()"), ("x-dns-prefetch-control", "off")]);
    ([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, policy)], no_connections, *text).into_response()
}

/// The body is a link's code.
async fn redeem(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Json<Value>, Problem> {
    let _place = gateway.load.admit_anonymous()?;
    let body = tokio::time::timeout(BODY_WAIT, axum::body::to_bytes(request.into_body(), MAX_CODE_BYTES)).await;
    let body = body.ok().and_then(Result::ok).ok_or_else(|| invalid("the body is not a link's code"))?;
    let request = RedeemSignInCodeRequest { code: String::from_utf8_lossy(&body).into() };
    Ok(Json(json!({"token": gateway.mesh.clone().redeem_sign_in_code(request).await?.into_inner().token})))
}
