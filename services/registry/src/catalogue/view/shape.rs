//! Gives a tool's definition the shape that MCP asks for. A strict client rejects a whole list for one tool that lacks it.

use serde_json::{Value, json};

const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];

/// Arguments are always an object, so a schema of anything else says nothing about them.
pub fn input_schema(given: &Value) -> Value {
    let is_for_objects = match &given["type"] {
        Value::Array(types) => types.iter().any(|each| each == "object"),
        other => other.is_null() || other == "object",
    };
    let Some(mut schema) = given.as_object().filter(|_| is_for_objects).cloned() else {
        return json!({"type": "object"});
    };
    schema.insert("type".into(), "object".into());
    schema.retain(|keyword, value| match keyword.as_str() {
        "properties" => value.is_object(),
        "required" => value.as_array().is_some_and(|names| names.iter().all(Value::is_string)),
        _ => true,
    });
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    for (_, property) in properties.filter(|(_, property)| !property.is_object()) {
        *property = if property == false { json!({"not": {}}) } else { json!({}) };
    }
    schema.into()
}

/// Empty for none.
pub fn annotations(given: &Value) -> String {
    let Some(mut fields) = given.as_object().cloned() else { return String::new() };
    fields.retain(|name, value| match name.as_str() {
        "title" => value.is_string(),
        name => !HINTS.contains(&name) || value.is_boolean(),
    });
    Value::from(fields).to_string()
}
