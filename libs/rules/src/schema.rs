//! Pinned arguments in a tool's input schema.

use serde_json::Value;

use crate::same_key;

/// The names in its `properties`.
pub fn declared(schema: &Value) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str))
}

/// How the tool spells an argument. `None` if it certainly takes no such one.
pub fn spelling<'s>(schema: &'s Value, name: &'s str) -> Option<&'s str> {
    let found = declared(schema).find(|key| *key == name).or_else(|| declared(schema).find(|key| same_key(key, name)));
    let is_open = schema["additionalProperties"] != false || schema.get("patternProperties").is_some();
    found.or(is_open.then_some(name))
}

pub fn remove_arguments(schema: &mut Value, is_pinned: &impl Fn(&str) -> bool) {
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.retain(|key, _| !is_pinned(key)),
            ("required", Value::Array(keys)) => keys.retain(|key| !key.as_str().is_some_and(is_pinned)),
            ("allOf" | "anyOf" | "oneOf", Value::Array(parts)) => {
                parts.iter_mut().for_each(|part| remove_arguments(part, is_pinned));
            }
            _ => {}
        }
    }
}
