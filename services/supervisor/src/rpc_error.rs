//! A server's JSON-RPC error as its caller gets it, without the server's secrets.

use capmesh_platform::{
    error::{Reason, fail, fail_about},
    json,
};
use serde_json::{Value, json};
use tonic::Status;

use crate::{mcp::RpcError, redact::Redactor};

/// MCP's code for a missing resource, and JSON-RPC's for a missing method.
const NOT_FOUND_CODES: [i64; 2] = [-32002, -32601];
const MAX_DATA_BYTES: usize = 64 << 10;
/// For the copy in a result's text, which a model reads.
const MAX_SHOWN_BYTES: usize = 4 << 10;
/// A status travels in headers.
const MAX_STATUS_BYTES: usize = 2 << 10;

/// A result with `isError`.
pub fn as_result(error: &RpcError, redactor: &Redactor) -> String {
    let mut text = redactor.text(&format!("{} (JSON-RPC error {})", error.message, error.code));
    let mut meta = json!({"capmesh/rpc_error": error.code}).to_string();
    if let Some(data) = data(error, redactor, MAX_DATA_BYTES) {
        text = format!("{text}: {}", &data[..data.floor_char_boundary(MAX_SHOWN_BYTES)]);
        meta = json::with_field(&json!({"capmesh/rpc_error": error.code}), "capmesh/rpc_error_data", &data);
    }
    json::with_field(&json!({"content": [{"type": "text", "text": text}], "isError": true}), "_meta", &meta)
}

/// For a request about a resource or prompt.
pub fn as_status(error: &RpcError, redactor: &Redactor) -> Status {
    let reason = if NOT_FOUND_CODES.contains(&error.code) { Reason::NotFound } else { Reason::InvalidInput };
    let message = redactor.text(&error.message);
    match data(error, redactor, MAX_STATUS_BYTES) {
        Some(data) => fail_about(reason, message, "data", &data),
        None => fail(reason, message),
    }
}

/// As JSON text. Python's SDK writes an empty string for none.
fn data(error: &RpcError, redactor: &Redactor, most: usize) -> Option<String> {
    let given = error.data.as_ref().map(|data| data.get()).filter(|text| *text != r#""""#)?;
    let too_long = || json!(format!("[over the limit of {most} bytes]")).to_string();
    if given.len() > MAX_DATA_BYTES {
        return Some(too_long());
    }
    // The second pass is for numbers, and may leave text that is no JSON.
    let text = redactor.text(&json::rewrite_with_keys(given, |token, _| {
        Some(Value::from(redactor.text(&serde_json::from_str::<String>(token).ok()?)).to_string())
    }));
    let text = if json::parse(&text).is_ok() { text } else { Value::from(text).to_string() };
    Some(if text.len() > most { too_long() } else { text })
}
