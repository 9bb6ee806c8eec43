//! Streamable HTTP. `Mcp-Session-Id` is a random name and the client's abilities, so no replica has to remember it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{self, Path, State},
    http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::{account, cipher::random_token};
use futures::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{BACKLOG, Peer, message::*};
use crate::{
    Gateway,
    problem::Problem,
    sign_in::{SignedIn, Surface, header},
};

const SESSION: &str = "mcp-session-id";
/// A response that takes longer becomes an event stream, with a comment this often to keep proxies from closing it.
const KEEPALIVE: Duration = Duration::from_secs(10);

pub async fn post(
    State(gateway): State<Arc<Gateway>>,
    capability: Option<Path<String>>,
    request: extract::Request,
) -> Result<Response, Problem> {
    let SignedIn { key_id, access, headers, body } =
        gateway.sign_in(request, Surface::Mcp(capability.as_deref().map(String::as_str))).await?;
    let session = header(&headers, SESSION)?;
    let peer = Peer {
        access,
        signals: gateway.signals.clone(),
        scope: (!session.is_empty()).then(|| format!("{key_id} {session}")),
        abilities: Abilities(session.split('.').skip(1).map(Into::into).collect()),
        capability_id: capability.map(|Path(id)| id).unwrap_or_default(),
        turn_id: header(&headers, "capmesh-turn")?,
        idempotency_key: header(&headers, "idempotency-key")?,
    };
    let request = match Incoming::parse(&body) {
        Ok(Incoming::Request(request)) => request,
        Ok(other) => return Ok(peer.notice(other).await.map(|()| StatusCode::ACCEPTED.into_response())?),
        Err(error) => return Ok(bad_request(&Value::Null, error)),
    };
    let announced = headers.get("mcp-protocol-version").and_then(|version| version.to_str().ok());
    let stateless = match check(&request, announced, &headers) {
        Ok(stateless) => stateless,
        Err(error) => return Ok(bad_request(&request.id, error)),
    };
    let minted = (request.method == "initialize" && !stateless).then(|| {
        let Abilities(abilities) = Abilities::of(&request.params.get("capabilities").unwrap_or_default());
        [(SESSION, [vec![random_token()], abilities].concat().join("."))]
    });
    let streams = header(&headers, "accept")?.contains("text/event-stream");
    Ok((minted, respond(peer, request, announced, stateless, streams).await).into_response())
}

/// The work is dropped with the response, which is how a closed connection cancels a call.
async fn respond(
    mut peer: Peer,
    request: Request,
    announced: Option<&str>,
    stateless: bool,
    streams: bool,
) -> Response {
    if !streams {
        peer.abilities.0.retain(|ability| ability == "ui");
    }
    let (out, mut messages) = mpsc::channel(BACKLOG);
    let mut work = peer.serve(request, announced, out).boxed().fuse();
    let first = loop {
        let next = async {
            tokio::select! { biased; () = &mut work => messages.recv().await, message = messages.recv() => message }
        };
        match timeout(KEEPALIVE, next).await {
            Ok(Some(response)) if response.kind != Kind::Interim => {
                let status = match response.kind {
                    Kind::SignedOut => StatusCode::UNAUTHORIZED,
                    Kind::Error(METHOD_NOT_FOUND) if stateless => StatusCode::NOT_FOUND,
                    Kind::Error(MISSING_CAPABILITY) if stateless => StatusCode::BAD_REQUEST,
                    _ => StatusCode::OK,
                };
                return json(status, response);
            }
            Ok(first) if streams => break first,
            Err(_) if streams => break None,
            Ok(None) => return StatusCode::ACCEPTED.into_response(),
            Ok(Some(_)) | Err(_) => {}
        }
    };
    // A body is polled only as fast as the client reads, and outside the request's account.
    let work = AbortOnDropHandle::new(tokio::spawn(account::inherit(work)));
    let rest = stream::unfold((messages, work), |(mut messages, work)| async move {
        let next = match timeout(KEEPALIVE, messages.recv()).await {
            Ok(message) => Some(message?),
            Err(_) => None,
        };
        Some((next, (messages, work)))
    });
    let event = |message: Option<Outgoing>| match message {
        Some(message) => Ok::<_, Infallible>(format!("event: message\ndata: {}\n\n", message.into_line())),
        None => Ok(": waiting\n\n".to_owned()),
    };
    let events = Body::from_stream(stream::iter([first]).chain(rest).map(event));
    ([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], events).into_response()
}

/// Whether the request is stateless. Such a one repeats parts of its body in headers, which a proxy may have trusted.
fn check(request: &Request, announced: Option<&str>, headers: &HeaderMap) -> Result<bool, Error> {
    let mismatch = |name| Error::new(HEADER_MISMATCH, format!("the header {name} is missing or differs from the body"));
    if request.version().is_some_and(|own| announced != Some(&own)) {
        return Err(mismatch("MCP-Protocol-Version"));
    }
    if request.stateless(announced)?.is_none() {
        return Ok(false);
    }
    let name = match request.method.as_str() {
        "tools/call" | "prompts/get" => request.params.get::<String>("name"),
        "resources/read" => request.params.get("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => request.params.get("taskId"),
        _ => None,
    };
    for (header, in_body) in [("Mcp-Method", Some(&request.method)), ("Mcp-Name", name.as_ref())] {
        if in_body.is_some_and(|text| headers.get(header).and_then(decoded).as_deref() != Some(text.as_bytes())) {
            return Err(mismatch(header));
        }
    }
    Ok(true)
}

fn decoded(value: &HeaderValue) -> Option<Vec<u8>> {
    match value.as_bytes().strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(value.as_bytes().into()),
    }
}

fn bad_request(id: &Value, error: Error) -> Response {
    json(StatusCode::BAD_REQUEST, Outgoing::response(id, Err(error)))
}

fn json(status: StatusCode, message: Outgoing) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], message.text).into_response()
}
