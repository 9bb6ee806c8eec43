//! The HTTP headers in which a 2026-07-28 request repeats parts of its body, for proxies to route by.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::json::{Exact, parse, pointer};
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::Value;

/// By tool: a JSON pointer into the arguments, and the header that its schema's `x-mcp-header` names.
pub type Mirrored = HashMap<String, Vec<(String, String)>>;

pub fn mirrored(tools: &[Value]) -> Mirrored {
    fn collect(schema: &Value, path: &str, found: &mut Vec<(String, String)>) {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let path = pointer(path, name);
            found.extend(property["x-mcp-header"].as_str().map(|header| (path.clone(), format!("mcp-param-{header}"))));
            collect(property, &path, found);
        }
    }
    let of = |tool: &Value| {
        let mut found = Vec::new();
        collect(&tool["inputSchema"], "", &mut found);
        Some((tool["name"].as_str().filter(|_| !found.is_empty())?.to_owned(), found))
    };
    tools.iter().filter_map(of).collect()
}

/// A message for its headers to be read from. A number beyond 64 bits is a string there, and so keeps its digits.
pub fn source(text: &str) -> Value {
    match Exact::object("a message", text, usize::MAX) {
        Ok(message) => message.spelled().unwrap_or(message.value),
        Err(_) => parse(text).unwrap_or_default(),
    }
}

/// None for a message of the older era, which carries no version of its own.
pub fn routing(message: &Value, mirrored: &Mirrored) -> HeaderMap {
    let params = &message["params"];
    let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
    if version.is_null() {
        return HeaderMap::new();
    }
    let name = params.get("name").or(params.get("taskId")).unwrap_or(&params["uri"]);
    let arguments = name.as_str().filter(|_| message["method"] == "tools/call").and_then(|tool| mirrored.get(tool));
    let arguments = arguments.into_iter().flatten();
    [("mcp-protocol-version", version), ("mcp-method", &message["method"]), ("mcp-name", name)]
        .into_iter()
        .chain(arguments.filter_map(|(path, header)| Some((header.as_str(), params["arguments"].pointer(path)?))))
        .filter_map(|(header, value)| Some((HeaderName::try_from(header).ok()?, spelled(value)?.parse().ok()?)))
        .collect()
}

fn spelled(value: &Value) -> Option<String> {
    let plain = |text: &str| {
        text.trim() == text && !text.starts_with("=?base64?") && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    };
    match value {
        Value::String(text) if plain(text) => Some(text.clone()),
        Value::String(text) => Some(format!("=?base64?{}?=", BASE64_STANDARD.encode(text))),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}
