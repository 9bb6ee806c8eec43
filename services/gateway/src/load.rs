//! A request's body and its response, within the process's [`Load`](capmesh_platform::load::Load).

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use capmesh_platform::{
    error::invalid,
    heavy::{self, LARGE_BYTES},
    load::Place,
};
use futures::StreamExt;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::{Gateway, MAX_REQUEST_BYTES, problem::Problem};

pub const BODY_WAIT: Duration = Duration::from_secs(60);
/// Refusals that a client is likely to get again if it tries again at once.
const PACED: [StatusCode; 3] =
    [StatusCode::UNAUTHORIZED, StatusCode::SERVICE_UNAVAILABLE, StatusCode::PAYLOAD_TOO_LARGE];

/// The bytes count for as long as `place` is held.
pub async fn read(place: &Place, body: Body) -> Result<Vec<u8>, Problem> {
    let read = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| invalid("the body broke off"))?;
            if bytes.len() + chunk.len() > MAX_REQUEST_BYTES {
                let detail = format!("the body is over the limit of {MAX_REQUEST_BYTES} bytes");
                let problem = Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid input");
                return Err(problem.with("reason", "LIMIT_EXCEEDED").with("detail", detail));
            }
            place.count_request(chunk.len())?;
            heavy::begin_if_large(bytes.len() + chunk.len()).await;
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    };
    let late = |_| {
        Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout").with("detail", format!("the body took over {BODY_WAIT:?}"))
    };
    timeout(BODY_WAIT, read).await.map_err(late)?
}

/// Paces refusals, and counts a large response or a stream until the client has read it.
pub async fn respond(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    if PACED.contains(&response.status()) {
        Box::pin(gateway.load.pace_refusal()).await;
    }
    let is_small = response.body().size_hint().upper().is_some_and(|bytes| bytes <= LARGE_BYTES as u64);
    match Place::current().filter(|_| !is_small) {
        Some(place) => {
            let length = response.body().size_hint().exact();
            let mut response = response.map(|body| Body::new(body.map_frame(move |frame| place.count_response(frame))));
            response.headers_mut().extend(length.map(|length| (axum::http::header::CONTENT_LENGTH, length.into())));
            response
        }
        None => response,
    }
}
