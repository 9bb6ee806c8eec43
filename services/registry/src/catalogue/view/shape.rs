//! Gives a definition the shape that MCP asks for. A strict client rejects a whole list for one item that lacks it.

use serde_json::{Map, Value, json};

const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
/// A client may open an icon's URL, and MCP allows only these.
const ICON_SCHEMES: [&str; 3] = ["https", "http", "data"];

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

/// `None` if none is usable.
pub fn icons(given: &Value) -> Option<Value> {
    let shaped = |icon: &Value| {
        let (scheme, _) = icon["src"].as_str()?.split_once(':')?;
        let mut fields = icon.as_object().filter(|_| ICON_SCHEMES.contains(&&*scheme.to_lowercase()))?.clone();
        // A draft had one text, as HTML does.
        if let Some(sizes) = icon["sizes"].as_str() {
            fields.insert("sizes".into(), sizes.split_whitespace().collect());
        }
        fields.retain(|name, value| match name.as_str() {
            "mimeType" => value.is_string(),
            "sizes" => value.as_array().is_some_and(|sizes| sizes.iter().all(Value::is_string)),
            "theme" => value == "light" || value == "dark",
            _ => true,
        });
        Some(Value::from(fields))
    };
    let icons: Vec<_> = given.as_array()?.iter().filter_map(shaped).collect();
    (!icons.is_empty()).then(|| icons.into())
}

/// For a resource, a resource template or a prompt. `key` is its name if it has none.
pub fn offered(given: Value, key: &str) -> Value {
    let Value::Object(mut fields) = given else { return given };
    keep_well_typed(&mut fields);
    fields.entry("name").or_insert_with(|| key.into());
    if let Some(icons) = fields.remove("icons").as_ref().and_then(icons) {
        fields.insert("icons".into(), icons);
    }
    if let Some(Value::Object(annotations)) = fields.get_mut("annotations") {
        keep_well_typed(annotations);
    }
    if let Some(Value::Array(arguments)) = fields.get_mut("arguments") {
        arguments.retain(|argument| argument["name"].is_string());
        arguments.iter_mut().filter_map(Value::as_object_mut).for_each(keep_well_typed);
    }
    fields.into()
}

fn keep_well_typed(fields: &mut Map<String, Value>) {
    fields.retain(|name, value| match name.as_str() {
        "name" | "title" | "description" | "mimeType" => value.is_string(),
        "annotations" | "_meta" => value.is_object(),
        "arguments" => value.is_array(),
        "required" => value.is_boolean(),
        "size" => value.is_u64(),
        "audience" => value.as_array().is_some_and(|all| all.iter().all(|role| role == "user" || role == "assistant")),
        "priority" => value.as_f64().is_some_and(|priority| (0.0..=1.0).contains(&priority)),
        "lastModified" => value.as_str().is_some_and(|time| chrono::DateTime::parse_from_rfc3339(time).is_ok()),
        _ => true,
    });
}
