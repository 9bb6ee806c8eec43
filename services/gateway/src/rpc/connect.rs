//! The Connect protocol's JSON form: messages, streams and errors.

use std::convert::Infallible;

use axum::{
    Json,
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use capmesh_platform::error::{internal, invalid, violations};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::{Value, json};
use tonic::{Code, Status, Streaming};
use tonic_types::StatusExt;

use crate::Result;

pub const UNARY: &str = "application/json";
pub const STREAM: &str = "application/connect+json";
const END_OF_STREAM: u8 = 2;

pub fn message(kind: MessageDescriptor, text: &[u8]) -> Result<DynamicMessage> {
    let mut json = serde_json::Deserializer::from_slice(text);
    let read = DynamicMessage::deserialize(kind.clone(), &mut json).and_then(|message| json.end().map(|()| message));
    read.map_err(|error| invalid(format!("the body is no {}: {error}", kind.name())))
}

/// In a stream, a message follows a byte of flags and four of length.
pub fn unwrapped(body: &[u8]) -> Result<&[u8]> {
    match body {
        [0, a, b, c, d, text @ ..] if u32::from_be_bytes([*a, *b, *c, *d]) as usize == text.len() => Ok(text),
        _ => Err(invalid("send one uncompressed message: a zero byte, its length in four bytes, and its JSON")),
    }
}

fn wrapped(flags: u8, text: &[u8]) -> Vec<u8> {
    [&[flags], &(text.len() as u32).to_be_bytes()[..], text].concat()
}

/// With the fields that have their default, so that a reader need not know them.
fn text(message: &DynamicMessage) -> Result<Vec<u8>> {
    let mut json = serde_json::Serializer::new(Vec::new());
    message.serialize_with_options(&mut json, &SerializeOptions::new().skip_default_fields(false)).map_err(internal)?;
    Ok(json.into_inner())
}

pub fn answer(message: &DynamicMessage) -> Result<Response> {
    Ok(([(CONTENT_TYPE, UNARY)], text(message)?).into_response())
}

pub fn stream(messages: Streaming<DynamicMessage>) -> Response {
    let parts = futures::stream::unfold(Some(messages), |messages| async move {
        let mut messages = messages?;
        let (part, rest) = match messages.message().await.and_then(|next| next.as_ref().map(text).transpose()) {
            Ok(Some(text)) => (wrapped(0, &text), Some(messages)),
            Ok(None) => (wrapped(END_OF_STREAM, b"{}"), None),
            Err(refusal) => (last_part(&refusal), None),
        };
        Some((Ok::<_, Infallible>(part), rest))
    });
    ([(CONTENT_TYPE, STREAM)], Body::from_stream(parts)).into_response()
}

pub fn refusal(refusal: &Status) -> Response {
    let status = StatusCode::from_u16(code(refusal).1).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, Json(error(refusal))).into_response()
}

/// A stream's status is always 200.
pub fn refused_stream(refusal: &Status) -> Response {
    ([(CONTENT_TYPE, STREAM)], last_part(refusal)).into_response()
}

fn last_part(refusal: &Status) -> Vec<u8> {
    wrapped(END_OF_STREAM, json!({"error": error(refusal)}).to_string().as_bytes())
}

/// `debug` repeats a detail as JSON, for clients that have no protobuf.
fn error(refusal: &Status) -> Value {
    let details = tonic_types::Status::decode(refusal.details()).unwrap_or_default().details;
    let details = details.iter().map(|detail| {
        let kind = detail.type_url.rsplit('/').next().unwrap_or_default();
        let mut shown = json!({"type": kind, "value": BASE64_STANDARD_NO_PAD.encode(&detail.value)});
        if let ("google.rpc.ErrorInfo", Some(info)) = (kind, refusal.get_details_error_info()) {
            shown["debug"] = json!({"reason": info.reason, "domain": info.domain});
        } else if kind == "google.rpc.BadRequest" {
            let fields = violations(refusal).into_iter().map(|(at, text)| json!({"field": at, "description": text}));
            shown["debug"] = json!({"fieldViolations": fields.collect::<Vec<_>>()});
        }
        shown
    });
    json!({"code": code(refusal).0, "message": refusal.message(), "details": details.collect::<Vec<_>>()})
}

fn code(refusal: &Status) -> (&'static str, u16) {
    match refusal.code() {
        Code::Cancelled => ("canceled", 499),
        Code::Ok | Code::Unknown => ("unknown", 500),
        Code::InvalidArgument => ("invalid_argument", 400),
        Code::DeadlineExceeded => ("deadline_exceeded", 504),
        Code::NotFound => ("not_found", 404),
        Code::AlreadyExists => ("already_exists", 409),
        Code::PermissionDenied => ("permission_denied", 403),
        Code::ResourceExhausted => ("resource_exhausted", 429),
        Code::FailedPrecondition => ("failed_precondition", 400),
        Code::Aborted => ("aborted", 409),
        Code::OutOfRange => ("out_of_range", 400),
        Code::Unimplemented => ("unimplemented", 501),
        Code::Internal => ("internal", 500),
        Code::Unavailable => ("unavailable", 503),
        Code::DataLoss => ("data_loss", 500),
        Code::Unauthenticated => ("unauthenticated", 401),
    }
}
