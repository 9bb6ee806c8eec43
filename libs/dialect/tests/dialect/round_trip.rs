//! Random schemas, and random arguments for what they are converted to.

use capmesh_dialect::convert;
use fastrand::Rng;

use crate::*;

fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

fn object(rng: &mut Rng, depth: usize) -> Value {
    let names: Vec<_> = ["a", "b-c", "$d", "e\"", "json_text"].into_iter().filter(|_| rng.u8(..5) < 2).collect();
    let properties: Value = names.iter().map(|name| (*name, schema(rng, depth))).collect();
    let required: Vec<_> = names.into_iter().filter(|_| rng.bool()).collect();
    let mut object = json!({"type": "object", "properties": properties, "required": required});
    if rng.bool() {
        object["additionalProperties"] = pick(rng, &[json!(false), json!(true), json!({"type": "integer"})]);
    }
    object
}

/// It has no constraint that would move to a description, so restored arguments must be valid.
fn schema(rng: &mut Rng, depth: usize) -> Value {
    match rng.u8(..if depth == 0 { 7 } else { 14 }) {
        0 | 1 => json!({"type": pick(rng, &["string", "integer", "number", "boolean", "object", "array"])}),
        2 => json!({"type": [pick(rng, &["string", "integer", "object"]), pick(rng, &["null", "array", "boolean"])]}),
        3 => json!({"enum": ["p", "{}", null]}),
        4 => json!({"anyOf": [{"type": "string"}, {"type": "null"}], "default": null}),
        5 => json!({}),
        6 => json!({"$ref": "#/$defs/node", "description": "A tree"}),
        7 | 8 => json!({"type": "array", "items": schema(rng, depth - 1)}),
        9 => json!({"anyOf": [schema(rng, depth - 1), schema(rng, 0)]}),
        10 => {
            let tagged = ["p", "q"].map(|tag| {
                let properties = json!({"a": schema(rng, depth - 1), "tag": {"const": tag}});
                json!({"type": "object", "properties": properties, "required": ["tag"]})
            });
            json!({"oneOf": tagged})
        }
        11 => json!({"allOf": [schema(rng, depth - 1), {"description": "More"}]}),
        _ => object(rng, depth - 1),
    }
}

/// What a model might write, going by the converted schema alone.
fn write(rng: &mut Rng, root: &Value, schema: &Value, depth: usize) -> Value {
    if let Some(reference) = schema["$ref"].as_str() {
        return write(rng, root, root.pointer(&reference[1..]).unwrap(), depth);
    }
    if let Some(members) = schema["anyOf"].as_array() {
        let member = rng.choice(members).unwrap();
        return write(rng, root, member, depth);
    }
    if schema["nullable"] == true && rng.bool() {
        return Value::Null;
    }
    if let Some(values) = schema["enum"].as_array() {
        return pick(rng, values);
    }
    let of = schema["type"].as_array().map_or_else(|| schema["type"].clone(), |types| pick(rng, types));
    let words = schema["description"].as_str().unwrap_or_default();
    let anything = pick(rng, &[json!(1), json!("2"), json!(null), json!({"a": null}), json!([[]])]);
    match of.as_str().unwrap_or_default().to_lowercase().as_str() {
        "string" if words.contains("JSON text of any") => json!(anything.to_string()),
        "string" if words.contains("JSON text of an object") => json!(pick(rng, &["{}", r#"{"z": 1}"#])),
        "string" if words.contains("as the enclosing `kids`") => json!("[{}]"),
        "string" if words.contains("JSON text") => json!("{}"),
        "string" => json!(pick(rng, &["", "word", "{}", "12", "null", "é\\\""])),
        "integer" => json!(rng.i64(..)),
        "number" => json!(rng.f64()),
        "boolean" => json!(rng.bool()),
        "null" => Value::Null,
        "array" => {
            let count = if depth < 6 { rng.usize(..3) } else { 0 };
            (0..count).map(|_| write(rng, root, &schema["items"], depth + 1)).collect()
        }
        "object" => {
            let mut members = json!({});
            for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
                if schema["required"].as_array().is_some_and(|names| names.contains(&json!(name))) || rng.bool() {
                    members[name] = write(rng, root, inner, depth + 1);
                }
            }
            members
        }
        _ => anything,
    }
}

/// The rules that a vendor has for each schema within a strict one.
fn check_rules(schema: &Value, dialect: Dialect) {
    let keywords = schema.as_object().unwrap();
    let own: &[&str] = match dialect {
        OpenAi => &["additionalProperties", "$ref", "$defs"],
        Anthropic => &["additionalProperties"],
        Gemini => &["nullable"],
    };
    let common = ["type", "description", "properties", "required", "items", "enum", "anyOf"];
    assert!(keywords.keys().all(|key| common.contains(&key.as_str()) || own.contains(&key.as_str())), "{schema}");
    assert_eq!(["type", "anyOf", "$ref"].iter().filter(|key| keywords.contains_key(**key)).count(), 1, "{schema}");
    if keywords.contains_key("$ref") || (dialect == Gemini && keywords.contains_key("anyOf")) {
        assert_eq!(keywords.len(), 1, "{schema}");
    }
    if schema["type"] == "object" {
        assert_eq!(schema["additionalProperties"], false);
        let names: Value = schema["properties"].as_object().unwrap().keys().cloned().collect();
        assert!(dialect != OpenAi || schema["required"] == names, "{schema}");
    }
    let named = ["properties", "$defs"].iter().filter_map(|key| schema[key].as_object()).flat_map(|map| map.values());
    for inner in named.chain(schema["anyOf"].as_array().into_iter().flatten()).chain(schema.get("items")) {
        check_rules(inner, dialect);
    }
}

#[test]
fn arguments_for_a_converted_schema_are_restored_to_valid_ones() {
    let (mut strict_ones, mut changed) = (0, 0);
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let mut own = object(rng, 3);
        own["$defs"] = tree()["$defs"].clone();
        let validator = jsonschema::validator_for(&own).unwrap();
        for dialect in DIALECTS {
            let converted = convert(&own, dialect);
            assert_eq!(converted.schema, convert(&own.clone(), dialect).schema);
            let shown: Value = serde_json::from_str(&converted.schema).unwrap();
            if converted.strict {
                check_rules(&shown, dialect);
                strict_ones += 1;
            }
            for _ in 0..8 {
                let written = write(rng, &shown, &shown, 0);
                let restored = converted.restore(&written.to_string());
                let value = restored.as_ref().ok().map(|text| serde_json::from_str::<Value>(text).unwrap());
                let valid = value.as_ref().is_some_and(|value| validator.is_valid(value));
                assert!(valid, "seed {seed}, {dialect:?}\n{own}\n{shown}\n{written}\n{restored:?}");
                changed += usize::from(value != Some(written));
            }
        }
    }
    assert!(strict_ones > 1000 && changed > 3000, "{strict_ones} strict, {changed} changed");
}

#[test]
fn malformed_schemas_and_arguments_cause_no_panic() {
    const WORDS: &str = "type properties required items prefixItems enum const anyOf oneOf allOf not if then $ref $id \
        additionalProperties patternProperties dependencies default description minimum exclusiveMinimum pattern \
        object array string null # #/properties #/items x";
    fn junk(rng: &mut Rng, words: &[&str], depth: usize) -> Value {
        match rng.u8(..if depth == 0 { 2 } else { 6 }) {
            0 => json!(pick(rng, words)),
            1 => pick(rng, &[json!(null), json!(true), json!(false), json!(-1), json!(0.5), json!({}), json!([])]),
            2 => (0..rng.u8(..3)).map(|_| junk(rng, words, depth - 1)).collect(),
            _ => (0..rng.u8(..6)).map(|_| (pick(rng, words), junk(rng, words, depth - 1))).collect(),
        }
    }
    let words: Vec<_> = WORDS.split_whitespace().collect();
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let own = if rng.bool() { junk(rng, &words, 4) } else { optional(junk(rng, &words, 4)) };
        for dialect in DIALECTS {
            let converted = convert(&own, dialect);
            let shown: Value = serde_json::from_str(&converted.schema).unwrap();
            assert!(shown["type"].as_str().unwrap().eq_ignore_ascii_case("object") && shown["properties"].is_object());
            if let Ok(text) = converted.restore(&json!({"x": junk(rng, &words, 3)}).to_string()) {
                assert!(serde_json::from_str::<Value>(&text).unwrap().is_object(), "seed {seed}");
            }
        }
    }
}
