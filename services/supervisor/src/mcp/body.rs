//! The body of a remote server's response, within the limit on a message.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use hyper::body::Bytes;
use reqwest::{Response, header::CONTENT_TYPE};
use sse_stream::{Sse, SseStream};

use super::{Fault, MAX_MESSAGE_BYTES};

pub const EVENT_STREAM: &str = "text/event-stream";

/// Each with the bytes that were read for it, comments included.
pub type Events = BoxStream<'static, Result<(Sse, usize), Fault>>;
type Chunks = BoxStream<'static, Result<Bytes, Fault>>;

pub enum Body {
    Whole(String),
    Events(Events),
}

impl Body {
    /// Some servers label plain JSON as an event stream. No event starts with a brace.
    pub async fn of(response: Response) -> Result<Self, Fault> {
        if !is_event_stream(&response) {
            return whole(response).await.map(Self::Whole);
        }
        let mut rest = chunks(response);
        let mut first = rest.try_next().await?.unwrap_or_default();
        if first.trim_ascii().is_empty() {
            first = rest.try_next().await?.unwrap_or_default();
        }
        let is_json = first.trim_ascii_start().starts_with(b"{");
        let all = stream::iter([Ok(first)]).chain(rest).boxed();
        if is_json { joined(all).await.map(Self::Whole) } else { Ok(Self::Events(parsed(all))) }
    }
}

/// Leaves the URL out, which may hold a token.
pub fn broken(error: reqwest::Error) -> Fault {
    Fault::crashed(format!("cannot talk to the server: {:#}", anyhow::Error::from(error.without_url())))
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..EVENT_STREAM.len()));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(EVENT_STREAM.as_bytes()))
}

pub async fn whole(response: Response) -> Result<String, Fault> {
    joined(chunks(response)).await
}

pub fn events(response: Response) -> Events {
    parsed(chunks(response))
}

fn chunks(response: Response) -> Chunks {
    response.bytes_stream().map_err(broken).boxed()
}

async fn joined(mut chunks: Chunks) -> Result<String, Fault> {
    let mut body = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(Fault::oversized());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// The parser has no bound of its own, so the bytes since its last event are counted on their way in.
fn parsed(chunks: Chunks) -> Events {
    let pending = Arc::new(AtomicUsize::new(0));
    let counted = pending.clone();
    let chunks = chunks.map(move |chunk| {
        let chunk = chunk?;
        let bytes = counted.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len();
        if bytes > MAX_MESSAGE_BYTES { Err(Fault::oversized()) } else { Ok(chunk) }
    });
    let fault = |error| match error {
        sse_stream::Error::Body(cause) => cause.downcast().map_or_else(Fault::crashed, |fault| *fault),
        other => Fault::crashed(format!("the server's event stream is malformed: {other}")),
    };
    SseStream::from_bytes_stream(chunks)
        .map_ok(move |event| (event, pending.swap(0, Ordering::Relaxed)))
        .map_err(fault)
        .boxed()
}
