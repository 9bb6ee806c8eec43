//! `x-mcp-header`: the arguments that a client repeats in `Mcp-Param-*` headers, for proxies to route by.

use std::collections::HashSet;

use capmesh_platform::json::pointer;
use reqwest::header::HeaderName;
use serde_json::Value;

const KEYWORD: &str = "x-mcp-header";
const TYPES: [&str; 3] = ["string", "integer", "boolean"];

pub struct Mirrored {
    /// JSON pointers: to the argument, and to its schema.
    pub argument: String,
    schema: String,
    /// What follows `Mcp-Param-`.
    pub header: String,
}

/// Those that MCP allows: of a plain type, reached through `properties` alone, and with a name of their own.
pub fn mirrored(schema: &Value) -> Vec<Mirrored> {
    fn collect(parent: &Value, [argument, schema]: [&str; 2], found: &mut Vec<Mirrored>) {
        for (name, property) in parent["properties"].as_object().into_iter().flatten() {
            let (argument, schema) = (pointer(argument, name), pointer(&pointer(schema, "properties"), name));
            collect(property, [&argument, &schema], found);
            let header = property[KEYWORD].as_str().filter(|header| HeaderName::try_from(*header).is_ok());
            if let Some(header) = header.filter(|_| TYPES.iter().any(|plain| property["type"] == *plain)) {
                found.push(Mirrored { argument, schema, header: header.into() });
            }
        }
    }
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    collect(schema, ["", ""], &mut found);
    found.retain(|each| seen.insert(each.header.to_lowercase()));
    found
}

/// Takes all others out, since a client must drop a tool that has one. True if any is left.
pub fn keep_valid(schema: &mut Value) -> bool {
    fn strip(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(strip),
            Value::Object(fields) => {
                // An object there is the schema of a property with that name.
                fields.retain(|name, value| name != KEYWORD || value.is_object());
                fields.values_mut().for_each(strip);
            }
            _ => {}
        }
    }
    if !schema.to_string().contains(KEYWORD) {
        return false;
    }
    let valid = mirrored(schema);
    strip(schema);
    for each in &valid {
        if let Some(property) = schema.pointer_mut(&each.schema) {
            property[KEYWORD] = each.header.as_str().into();
        }
    }
    !valid.is_empty()
}
