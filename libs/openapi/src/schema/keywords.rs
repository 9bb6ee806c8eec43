//! Single keywords of a schema.

use serde_json::{Map, Value, json};

use crate::{fields, text};

const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];

/// Whether this is a keyword that a tool's schema takes as it is, with a value that JSON Schema allows.
pub fn is_constraint(key: &str, value: &Value) -> bool {
    let is_type = |name: &Value| name.as_str().is_some_and(|name| TYPES.contains(&name));
    match key {
        "type" => is_type(value) || *value != json!([]) && is_set_of(value, is_type),
        "title" | "format" => value.is_string(),
        "enum" => value.as_array().is_some_and(|values| !values.is_empty()),
        "const" | "default" => true,
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "multipleOf" => value.as_f64().is_some_and(|factor| factor > 0.0),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minContains" | "maxContains" | "minProperties"
        | "maxProperties" => {
            value.as_f64().is_some_and(|count| count.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&count))
        }
        "uniqueItems" => value.is_boolean(),
        "dependentRequired" => value.is_object() && fields(value).all(|(_, names)| is_set_of(names, Value::is_string)),
        _ => false,
    }
}

fn is_set_of(value: &Value, fits: impl Fn(&Value) -> bool) -> bool {
    let mut seen = std::collections::HashSet::new();
    value.as_array().is_some_and(|items| items.iter().all(|item| fits(item) && seen.insert(item)))
}

/// As Swagger, OpenAPI 3.0 and OpenAPI 3.1 say it.
pub fn is_file(schema: &Value) -> bool {
    let media_type = text(&schema["contentMediaType"]);
    schema["type"] == "file"
        || schema["format"] == "binary" && schema["type"] != "array"
        || !media_type.is_empty() && !media_type.contains("json") && schema.get("contentEncoding").is_none()
}

pub fn file_schema(about: Option<String>) -> Value {
    let string = |about: &str| json!({"type": "string", "description": about});
    let properties = json!({
        "filename": string("With its extension."),
        "content_type": string("By default, from the extension."),
        "text": {"type": "string"},
        "base64": {"type": "string"},
        "path": string("A file of the conversation, such as /files/a.pdf."),
    });
    let mut schema = json!({"anyOf": [
        {
            "type": "object",
            "description": "A file. Give one of text, base64 and path.",
            "properties": properties,
            "additionalProperties": false,
        },
        string("The file's text."),
    ]});
    if let Some(about) = about.filter(|about| !about.is_empty()) {
        schema["description"] = about.into();
    }
    schema
}

/// At most `bytes` of it, with a mark where it was cut.
pub fn shortened(text: &str, bytes: usize) -> String {
    const MARK: &str = "…";
    match bytes.checked_sub(MARK.len()) {
        _ if text.len() <= bytes => text.into(),
        Some(kept) => format!("{}{MARK}", &text[..text.floor_char_boundary(kept)]),
        None => String::new(),
    }
}

pub fn or_null(mut schema: Map<String, Value>) -> Value {
    if ["$ref", "allOf", "anyOf", "oneOf", "const"].iter().any(|key| schema.contains_key(*key)) {
        return json!({"anyOf": [schema, {"type": "null"}]});
    }
    if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string() && **kind != "null") {
        *kind = json!([kind.take(), "null"]);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum")
        && !values.contains(&Value::Null)
    {
        values.push(Value::Null);
    }
    schema.into()
}
