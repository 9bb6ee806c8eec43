//! Each of these would run out of time, memory or stack if a bound were missing.

use capmesh_dialect::{Converted, convert};

use crate::*;

/// Definitions 0 to `count`, each made from a reference to the next.
fn chain(count: usize, link: impl Fn(Value) -> Value) -> Value {
    let mut schema = required(json!({"$ref": "#/$defs/0"}));
    schema["$defs"] =
        (0..count).map(|n| (n.to_string(), link(json!({"$ref": format!("#/$defs/{}", n + 1)})))).collect();
    schema["$defs"][count.to_string()] = json!({"type": "string"});
    schema
}

#[test]
fn references_that_multiply_give_a_small_schema_that_is_not_strict() {
    let wide = chain(40, |next| json!({"properties": {"a": next, "b": next, "c": next, "d": next}}));
    let unions = chain(12, |next| json!({"anyOf": vec![next; 10]}));
    for dialect in DIALECTS {
        for schema in [&wide, &unions] {
            let converted = convert(schema, dialect);
            assert!(!converted.strict);
            assert!((converted.schema.len()..50_000).contains(&converted.bytes()), "{}", converted.bytes());
            assert_eq!(converted.restore(r#"{"x":{"a":{}}}"#).unwrap(), r#"{"x":{"a":{}}}"#);
        }
    }
}

#[test]
fn references_that_loop_or_lead_nowhere_allow_any_value() {
    let references = ["#/properties/x", "#/missing", "#%ff", "#/%é", "urn:elsewhere"];
    let mut schemas = references.map(|reference| required(json!({"$ref": reference}))).to_vec();
    schemas.push(chain(10_000, |next| next));
    for schema in schemas {
        for dialect in DIALECTS {
            assert_eq!(convert(&schema, dialect).restore(r#"{"x":"[1]"}"#).unwrap(), r#"{"x":[1]}"#);
        }
    }
}

#[test]
fn unions_within_recursive_unions_are_not_tried_again_and_again() {
    let branch = |tag| {
        let next = json!({"$ref": "#/properties/x"});
        json!({"properties": {"next": next, "tag": required(json!({"const": tag}))}, "required": ["tag"]})
    };
    let converted = convert(&required(json!({"anyOf": [branch("a"), branch("b"), branch("c")]})), OpenAi);
    let nest = |last| json!({"x": (0..60).fold(last, |next, _| json!({"next": next, "tag": {"x": "c"}}))}).to_string();
    let restored = converted.restore(&nest(json!({"next": null, "tag": {"x": "c"}})));
    assert_eq!(restored, Ok(nest(json!({"tag": {"x": "c"}}))));
}

#[test]
fn trying_branches_has_a_budget() {
    let branches: Vec<_> = (0..900).map(|n| required(json!({"const": n}))).collect();
    let converted = convert(&required(json!({"items": {"anyOf": branches}})), OpenAi);
    let restore = |count| converted.restore(&json!({"x": vec![json!({"x": 899}); count]}).to_string());
    assert!(restore(500).is_ok());
    assert_eq!(restore(5000).unwrap_err().message, "too many branches of unions have to be tried");
}

#[test]
fn four_mebibytes_of_arguments_are_restored() {
    let arguments = |kid: &str| format!(r#"{{"x":{{"kids":[{}]}}}}"#, vec![kid; 160_000].join(","));
    let restored = convert(&tree(), OpenAi).restore(&arguments(r#"{"data":"{}","kids":null}"#));
    assert!(restored == Ok(arguments(r#"{"data":{}}"#)));
}

const _: fn(&Converted) -> &(dyn Send + Sync) = |converted| converted;
