//! From the API's answer to a tool's result.

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_sdk::{Error, Result};
use reqwest::{RequestBuilder, StatusCode, header::CONTENT_TYPE};
use serde_json::{Map, Value, json};

use crate::scrub::Scrubber;

const MAX_BODY_BYTES: usize = 2 << 20;
/// The headers that a next call may need.
const SHOWN_HEADERS: [&str; 4] = ["etag", "link", "location", "retry-after"];

pub async fn exchange(request: RequestBuilder, scrubber: &Scrubber, passes_over_token: bool) -> Result<Value> {
    let mut response = request.send().await.map_err(unanswered)?;
    let status = response.status();
    let mut result = Map::from_iter([("status".to_owned(), status.as_u16().into())]);
    let header = |name: &str| String::from_utf8(scrubber.clean(response.headers().get(name)?.as_bytes()).into()).ok();
    let shown: Map<_, _> =
        SHOWN_HEADERS.iter().filter_map(|name| Some(((*name).into(), header(name)?.into()))).collect();
    if !shown.is_empty() {
        result.insert("headers".into(), shown.into());
    }
    let media_type = header(CONTENT_TYPE.as_str()).unwrap_or_default();

    // From here on the API has acted, so its status decides the outcome, whatever becomes of the body.
    let mut bytes = Vec::new();
    let lost = loop {
        match response.chunk().await {
            Ok(None) => break None,
            Ok(Some(chunk)) if bytes.len() + chunk.len() <= MAX_BODY_BYTES => bytes.extend(chunk),
            Ok(Some(_)) => break Some(format!("it is over the limit of {} MiB", MAX_BODY_BYTES >> 20)),
            Err(_) => break Some("the connection broke".into()),
        }
    };
    let bytes = scrubber.clean(&bytes);
    match (lost, str::from_utf8(&bytes)) {
        (Some(why), _) => result.extend([("body_omitted".into(), why.into())]),
        (_, Ok("")) => result.extend([("body".into(), Value::Null)]),
        (_, Ok(text)) => {
            let parsed = media_type.to_lowercase().contains("json").then(|| serde_json::from_str(text).ok());
            result.extend([("body".into(), parsed.flatten().unwrap_or_else(|| json!(text)))]);
        }
        (_, Err(_)) => result.extend([
            ("content_type".into(), media_type.into()),
            ("body_base64".into(), BASE64_STANDARD.encode(&bytes).into()),
        ]),
    }
    if status.is_success() || status == StatusCode::NOT_MODIFIED {
        return Ok(result.into());
    }
    let detail = format!("the API answered {status}");
    let error = match status.as_u16() {
        400 | 422 => Error::invalid_args(detail),
        // The host takes `http_401` to mean that its token was refused, and would pause the account's connection.
        401 if passes_over_token => Error::failed("key_refused", detail),
        404 => Error::not_found(detail),
        409 => Error::conflict("conflict", detail),
        other => Error::failed(format!("http_{other}"), detail),
    };
    Err(result.into_iter().fold(error, |error, (key, value)| error.with(&key, value)))
}

/// Without the URL, whose query may hold a secret.
fn unanswered(error: reqwest::Error) -> Error {
    let hint = if error.is_connect() { "; `capmesh logs` says whether the egress guard refused it" } else { "" };
    Error::failed("unreachable", format!("{:#}{hint}", anyhow::Error::new(error.without_url())))
}
