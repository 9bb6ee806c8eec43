//! Streamable HTTP. `Mcp-Session-Id` is a random name and the client's abilities, so no replica has to remember it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{self, State},
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode,
        header::{ALLOW, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::{account, cipher::random_token};
use capmesh_proto::registry::v1::ParamHeaders;
use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    BACKLOG, Peer,
    message::*,
    watch::{LISTS, notification},
};
use crate::{
    Gateway,
    access::Access,
    path::Path,
    problem::Problem,
    sign_in::{SignedIn, Surface, header},
};

const SESSION: &str = "mcp-session-id";
const EVENT_STREAM: &str = "text/event-stream";
/// A response that takes longer becomes an event stream, with a comment this often to keep proxies from closing it.
const KEEPALIVE: Duration = Duration::from_secs(10);

pub async fn post(
    State(gateway): State<Arc<Gateway>>,
    capability: Option<Path<String>>,
    request: extract::Request,
) -> Result<Response, Problem> {
    let capability = capability.map(|Path(id)| id);
    let SignedIn { key_id, access, headers, body } =
        gateway.sign_in(request, Surface::Mcp(capability.as_deref())).await?;
    let mut peer = peer(&gateway, (key_id, access), capability, &headers)?;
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
    peer.param_headers = stateless.then(|| param_headers(&headers));
    let minted = (request.method == "initialize" && !stateless).then(|| {
        let Abilities(abilities) = Abilities::of(&request.params.get("capabilities").unwrap_or_default());
        [(SESSION, [vec![random_token()], abilities].concat().join("."))]
    });
    let streams = header(&headers, "accept")?.contains(EVENT_STREAM);
    if !streams && request.method == "subscriptions/listen" {
        return Ok(bad_request(
            &request.id,
            Error::new(INVALID_REQUEST, "the Accept header must name text/event-stream"),
        ));
    }
    Ok((minted, respond(peer, request, announced, stateless, streams).await).into_response())
}

/// The stream on which a client of the `initialize` era hears of changed lists.
pub async fn get(
    State(gateway): State<Arc<Gateway>>,
    capability: Option<Path<String>>,
    request: extract::Request,
) -> Result<Response, Problem> {
    // Without a session it is a client of HTTP+SSE, which would wait for an `endpoint` event.
    if !request.headers().contains_key(SESSION) || !header(request.headers(), "accept")?.contains(EVENT_STREAM) {
        return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response());
    }
    let capability = capability.map(|Path(id)| id);
    let SignedIn { key_id, access, headers, .. } =
        gateway.sign_in(request, Surface::Mcp(capability.as_deref())).await?;
    let mut watch = peer(&gateway, (key_id, access), capability, &headers)?.watch().await?;
    watch.go_back_to(&header(&headers, "last-event-id")?);
    let (out, events) = mpsc::channel(BACKLOG);
    let work = async move {
        loop {
            let changes = watch.changes().await;
            // At its end the stream names every list, which gives the client an id to come back with.
            let events = changes.as_deref().unwrap_or(&LISTS).iter().map(|list| fields(notification(list, json!({}))));
            let _ = out.send(events.map(|event| format!("{event}id: {}\n\n", watch.position())).collect()).await;
            if changes.is_none() {
                return;
            }
        }
    };
    Ok(event_stream(None, events, work, |text| text))
}

fn peer(
    gateway: &Gateway,
    (key_id, access): (String, Access),
    capability: Option<String>,
    headers: &HeaderMap,
) -> crate::Result<Peer> {
    let session = header(headers, SESSION)?;
    Ok(Peer {
        access,
        signals: gateway.signals.clone(),
        watches: gateway.watches.clone(),
        scope: (!session.is_empty()).then(|| format!("{key_id} {session}")),
        key_id,
        abilities: Abilities(session.split('.').skip(1).map(Into::into).collect()),
        capability_id: capability.unwrap_or_default(),
        turn_id: header(headers, "capmesh-turn")?,
        idempotency_key: header(headers, "idempotency-key")?,
        param_headers: None,
    })
}

/// The registry checks them, since it has the tool's schema.
fn param_headers(headers: &HeaderMap) -> ParamHeaders {
    let sent = |name: &HeaderName| {
        let parameter = name.as_str().strip_prefix("mcp-param-")?;
        Some((parameter.into(), Vec::from_iter(headers.get_all(name).iter().map(HeaderValue::as_bytes)).join(&b'\n')))
    };
    ParamHeaders { values: headers.keys().filter_map(sent).collect() }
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
                    Kind::Error(MISSING_CAPABILITY | HEADER_MISMATCH) if stateless => StatusCode::BAD_REQUEST,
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
    event_stream(first, messages, work, |message| fields(message) + "\n")
}

/// Sends what `work` puts into `messages`. Without a `first` message it starts with a comment.
fn event_stream<T: Send + 'static>(
    first: Option<T>,
    messages: mpsc::Receiver<T>,
    work: impl Future<Output = ()> + Send + 'static,
    text: fn(T) -> String,
) -> Response {
    // A body is polled only as fast as the client reads, and outside the request's account.
    let work = AbortOnDropHandle::new(tokio::spawn(account::inherit(work)));
    let rest = stream::unfold((messages, work), |(mut messages, work)| async move {
        let next = match timeout(KEEPALIVE, messages.recv()).await {
            Ok(message) => Some(message?),
            Err(_) => None,
        };
        Some((next, (messages, work)))
    });
    let event = move |message: Option<T>| Ok::<_, Infallible>(message.map_or_else(|| ": waiting\n\n".into(), text));
    let events = Body::from_stream(stream::iter([first]).chain(rest).map(event));
    ([("content-type", EVENT_STREAM), ("x-accel-buffering", "no")], events).into_response()
}

/// An event, without the empty line that ends it.
fn fields(message: Outgoing) -> String {
    format!("event: message\ndata: {}\n", message.into_line())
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
