//! JSON from outside, within the mesh's limits.

mod exact;
mod tokens;
mod tree;

use serde_json::{Map, Value};
use tonic::Status;

use self::tree::Seen;
pub use self::{
    exact::Exact,
    tokens::{is_wide, rewrite_with_keys},
};
use crate::error::{exceeded, invalid};

pub const MAX_DEPTH: usize = 64;

/// For any text from outside, in place of `serde_json::from_str`, which gives one key a meaning of its own.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    Seen::default().parse(text)
}

/// Changes the strings of valid JSON text, and leaves its keys and numbers as they are written.
pub fn map_strings(text: &str, change: impl Fn(&str) -> String) -> String {
    tokens::rewrite(text, |token| Some(Value::from(change(&serde_json::from_str::<String>(token).ok()?)).to_string()))
}

/// Parses the object in the field `what`. Empty text is an empty object. What is passed on needs [`Exact`].
pub fn object(what: &str, text: &str, max_bytes: usize) -> Result<Map<String, Value>, Status> {
    parse_object(what, text, max_bytes, &Seen::default())
}

fn parse_object(what: &str, text: &str, max_bytes: usize, seen: &Seen) -> Result<Map<String, Value>, Status> {
    if text.len() > max_bytes {
        return Err(exceeded(format!("{what} is over the limit of {max_bytes} bytes")));
    }
    if text.trim().is_empty() {
        return Ok(Map::new());
    }
    let too_deep = || exceeded(format!("{what} is nested deeper than the limit of {MAX_DEPTH}"));
    match seen.parse(text) {
        Ok(value) if depth(&value) > MAX_DEPTH => Err(too_deep()),
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(invalid(format!("{what} must be a JSON object"))),
        Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        Err(error) => Err(invalid(format!("{what} is not JSON: {error}"))),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// An object's text with one more field, whose valid JSON `text` stays as it is written.
pub fn with_field(object: &Value, key: &str, text: &str) -> String {
    let fields = object.as_object().into_iter().flatten();
    let fields: String = fields.map(|(key, value)| format!("{}:{value},", Value::from(key.as_str()))).collect();
    format!("{{{fields}{}:{text}}}", Value::from(key))
}

/// Appends one key to a JSON pointer.
pub fn pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_is_refused_by_name_however_deep() {
        let nested = |levels: usize| format!("{{\"a\":{}{}}}", "[".repeat(levels - 1), "]".repeat(levels - 1));
        assert!(object("x", &nested(64), usize::MAX).is_ok());
        for levels in [65, 100_000] {
            assert!(object("x", &nested(levels), usize::MAX).unwrap_err().message().contains("limit of 64"));
        }
    }
}
