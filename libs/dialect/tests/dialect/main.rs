mod bounds;
mod convert;
mod restore;
mod round_trip;

use capmesh_dialect::Dialect::{self, Anthropic, Gemini, OpenAi};
use serde_json::{Value, json};

const DIALECTS: [Dialect; 3] = [OpenAi, Anthropic, Gemini];

/// A tool whose only argument, `x`, is required.
fn required(x: Value) -> Value {
    json!({"type": "object", "properties": {"x": x}, "required": ["x"]})
}

fn optional(x: Value) -> Value {
    json!({"type": "object", "properties": {"x": x}})
}

fn converted(schema: &Value, dialect: Dialect) -> (Value, bool) {
    let converted = capmesh_dialect::convert(schema, dialect);
    (serde_json::from_str(&converted.schema).unwrap(), converted.strict)
}

fn tree() -> Value {
    json!({"properties": {"x": {"$ref": "#/$defs/node"}}, "required": ["x"], "$defs": {"node": {
        "type": "object",
        "properties": {"data": {"type": "object"}, "kids": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
    }}})
}
