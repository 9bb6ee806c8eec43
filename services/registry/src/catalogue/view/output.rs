//! An output schema that clients can compile. The TypeScript SDK compiles each one as it lists the tools, with Ajv, and one
//! that fails takes the whole list with it.

use std::{collections::HashSet, iter::successors};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::loosen::loosened;

const DIALECTS: [&str; 4] = ["/draft/2020-12/schema", "/draft/2019-09/schema", "/draft-07/schema", "/draft-06/schema"];
const TYPES: [&str; 7] = ["null", "boolean", "object", "array", "number", "integer", "string"];
/// Those that JavaScript takes after a backslash, beside letters and digits.
const ESCAPABLE: &str = r"^$\.*+?()[]{}|/";
const CATEGORIES: [&str; 14] = ["L", "Lu", "Ll", "Lo", "M", "Mn", "N", "Nd", "P", "S", "Sc", "Z", "Zs", "C"];
const MAX_REFERENCE_CHAIN: usize = 32;

/// The schema as it is given, or else as much of it as is safe. That takes every result which the whole would.
pub fn schema(given: &Value) -> Option<Value> {
    let mut fields = given.as_object()?.clone();
    // A client keeps compiled schemas by their id, and another tool's may have the same.
    fields.remove("$id");
    let is_known = |uri: &str| DIALECTS.iter().any(|end| uri.trim_end_matches('#').ends_with(end));
    fields.retain(|keyword, value| keyword != "$schema" || value.as_str().is_some_and(is_known));
    let schema = Value::from(fields);
    Some(if compiles(&schema) { schema } else { loosened(&schema, &compiles) })
}

fn compiles(root: &Value) -> bool {
    let (mut todo, mut seen) = (vec![root], HashSet::new());
    while let Some(schema) = todo.pop() {
        if schema.is_boolean() || !seen.insert(std::ptr::from_ref(schema)) {
            continue;
        }
        let Some(keywords) = schema.as_object() else { return false };
        for (keyword, value) in keywords {
            match (keyword.as_str(), value) {
                ("$ref", _) => {
                    let mut chain = successors(Some(schema), |each| target(root, each));
                    match target(root, schema) {
                        Some(next) if chain.nth(MAX_REFERENCE_CHAIN).is_none() => todo.push(next),
                        _ => return false,
                    }
                }
                ("patternProperties", Value::Object(all)) if all.keys().all(|key| is_javascript(key)) => {
                    todo.extend(all.values());
                }
                ("properties" | "$defs" | "definitions" | "dependentSchemas", Value::Object(all)) => {
                    todo.extend(all.values());
                }
                ("dependencies" | "dependentRequired", Value::Object(all)) => {
                    todo.extend(all.values().filter(|each| !each.is_array()));
                }
                ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(all)) if !all.is_empty() => todo.extend(all),
                ("items", Value::Array(all)) if root["$schema"].as_str().is_some_and(|uri| !uri.contains("2020")) => {
                    todo.extend(all);
                }
                ("items" | "additionalItems" | "unevaluatedItems" | "contains" | "not" | "if" | "then" | "else", _)
                | ("additionalProperties" | "unevaluatedProperties" | "propertyNames", _) => todo.push(value),
                ("nullable", _) if value.is_boolean() && schema["type"].is_string() && schema["type"] != "null" => {}
                _ if is_sound(keyword, value) => {}
                _ => return false,
            }
        }
    }
    true
}

/// For a keyword that has no schema in it, or should have and does not.
fn is_sound(keyword: &str, value: &Value) -> bool {
    let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
    match keyword {
        "type" => value.as_array().map_or_else(|| is_type(value), |all| !all.is_empty() && all.iter().all(is_type)),
        "pattern" => value.as_str().is_some_and(is_javascript),
        "enum" => value.as_array().is_some_and(|all| !all.is_empty()),
        "required" => value.as_array().is_some_and(|all| all.iter().all(Value::is_string)),
        "format" => value.is_string(),
        "uniqueItems" => value.is_boolean(),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" | "minLength" | "maxLength"
        | "minItems" | "maxItems" | "minContains" | "maxContains" | "minProperties" | "maxProperties" => {
            value.is_number()
        }
        "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "dependentRequired" | "allOf"
        | "anyOf" | "oneOf" | "prefixItems" | "nullable" => false,
        // These change what a reference means, or mean something of its own to Ajv.
        "id" | "$id" | "$anchor" | "$dynamicAnchor" | "$dynamicRef" | "$recursiveAnchor" | "$recursiveRef"
        | "$async" => false,
        other => !other.starts_with("formatM") && !other.starts_with("formatExclusive"),
    }
}

fn target<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(&percent_decode_str(schema["$ref"].as_str()?.strip_prefix('#')?).decode_utf8().ok()?)
}

/// Whether `new RegExp(pattern, "u")` takes it in every version of Node. The library also passes what only some engines do.
fn is_javascript(pattern: &str) -> bool {
    let (mut rest, mut in_class, mut names) = (pattern.chars(), false, HashSet::new());
    while let Some(each) = rest.next() {
        let is_sound = match each {
            '\\' => match rest.next() {
                Some('p' | 'P') => CATEGORIES.iter().any(|name| rest.as_str().starts_with(&format!("{{{name}}}"))),
                Some('-') => in_class,
                escaped => escaped.is_some_and(|it| it.is_ascii_alphanumeric() || ESCAPABLE.contains(it)),
            },
            '[' | ']' => {
                in_class = each == '[';
                true
            }
            '(' if !in_class => match rest.as_str().strip_prefix('?') {
                Some(group) if ["<=", "<!", ":", "=", "!"].iter().any(|start| group.starts_with(start)) => true,
                Some(group) => {
                    group.starts_with('<') && group.split_once('>').is_some_and(|(name, _)| names.insert(name))
                }
                None => true,
            },
            _ => true,
        };
        if !is_sound {
            return false;
        }
    }
    jsonschema_regex::is_valid_ecma_regex(pattern)
}
