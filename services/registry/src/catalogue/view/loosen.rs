//! Takes out of a schema what cannot be checked here, so that its server is left to check that.
//!
//! The result never refuses a value that the schema as a whole would take.

use serde_json::{Map, Value, json};

/// Keywords whose value is a schema, a list of schemas, or schemas by name.
const ONE: [&str; 3] = ["items", "additionalProperties", "propertyNames"];
const LIST: [&str; 3] = ["allOf", "anyOf", "prefixItems"];
const NAMED: [&str; 4] = ["properties", "dependentSchemas", "$defs", "definitions"];
/// Keywords that say the same whatever else is taken out. `not` and `if`, for example, get stricter as their parts get looser.
const PLAIN: [&str; 21] = [
    "title",
    "description",
    "type",
    "enum",
    "const",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "required",
    "dependentRequired",
    "$ref",
];

/// `compiles` says whether the validator takes a schema.
pub fn loosened(root: &Value, compiles: &impl Fn(&Value) -> bool) -> Value {
    let loose = part(root, root, compiles);
    // A reference may lead to a place that is not kept.
    if compiles(&loose) { loose } else { part(root, &Value::Null, compiles) }
}

fn part(schema: &Value, root: &Value, compiles: &impl Fn(&Value) -> bool) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.as_bool().unwrap_or(true).into() };
    let (mut kept, within) = (Map::new(), |each| part(each, root, compiles));
    for (keyword, value) in keywords {
        let keyword = if keyword == "oneOf" && !keywords.contains_key("anyOf") { "anyOf" } else { keyword };
        let loose = match value {
            // Older drafts ignore what stands beside a reference.
            _ if keywords.contains_key("$ref") && !["$ref", "$defs", "definitions"].contains(&keyword) => continue,
            _ if keyword == "additionalProperties" && keywords.contains_key("patternProperties") => continue,
            // OpenAPI's word for a type that includes null.
            _ if ["type", "enum"].contains(&keyword) && schema["nullable"] == true => continue,
            _ if ONE.contains(&keyword) => within(value),
            Value::Array(all) if LIST.contains(&keyword) && !all.is_empty() => all.iter().map(within).collect(),
            Value::Object(all) if NAMED.contains(&keyword) => {
                Value::Object(all.iter().map(|(name, each)| (name.clone(), within(each))).collect())
            }
            Value::String(place) if keyword == "$ref" => {
                match place.strip_prefix('#').and_then(|at| root.pointer(at)) {
                    Some(Value::Object(_)) => value.clone(),
                    _ => continue,
                }
            }
            _ if PLAIN.contains(&keyword) && compiles(&json!({keyword: value})) => value.clone(),
            _ => continue,
        };
        kept.insert(keyword.into(), loose);
    }
    kept.into()
}
