use capmesh_dialect::convert;

use crate::*;

#[track_caller]
fn check(schema: &Value, dialect: Dialect, written: Value, expected: Value) {
    assert_eq!(convert(schema, dialect).restore(&written.to_string()), Ok(expected.to_string()), "{dialect:?}");
}

#[track_caller]
fn check_x(x: Value, pairs: &[(Value, Value)]) {
    for dialect in DIALECTS {
        for (written, expected) in pairs {
            check(&required(x.clone()), dialect, json!({"x": written}), json!({"x": expected}));
        }
    }
}

#[test]
fn null_is_dropped_where_it_is_not_allowed_and_stays_where_it_is_required() {
    for dialect in DIALECTS {
        check(&optional(json!({"type": "string"})), dialect, json!({"x": null}), json!({}));
    }
    check_x(json!({"type": ["string", "null"]}), &[(json!(null), json!(null))]);
    // Validation then names the null that the model wrote.
    check_x(json!({"type": "string"}), &[(json!(null), json!(null))]);
}

#[test]
fn a_property_that_is_optional_and_nullable_can_be_left_out_and_cleared() {
    let schema = optional(json!({"type": ["string", "null"]}));
    check(&schema, OpenAi, json!({"x": null}), json!({}));
    check(&schema, OpenAi, json!({"x": "__null__"}), json!({"x": null}));
    check(&schema, OpenAi, json!({"x": "null"}), json!({"x": "null"}));
    for dialect in [Anthropic, Gemini] {
        check(&schema, dialect, json!({}), json!({}));
        check(&schema, dialect, json!({"x": null}), json!({"x": null}));
        check(&schema, dialect, json!({"x": "__null__"}), json!({"x": "__null__"}));
    }
    let defaulted = optional(json!({"type": ["string", "null"], "default": null}));
    check(&defaulted, OpenAi, json!({"x": "__null__"}), json!({"x": "__null__"}));
}

#[test]
fn json_text_is_parsed_and_the_servers_own_form_left_alone() {
    let map = json!({"a": null, "b": "[1]"});
    check_x(json!({"type": "object"}), &[(json!(map.to_string()), map.clone()), (map.clone(), map)]);
    let items = (json!(["1", "\"1\"", "null", "plain words", 2]), json!([1, "1", null, "plain words", 2]));
    check_x(json!({"type": "array"}), &[items]);
}

#[test]
fn a_string_is_not_mistaken_for_the_json_text_beside_it() {
    check_x(
        json!({"type": ["string", "object"]}),
        &[(json!("{}"), json!("{}")), (json!({"json_text": "{}"}), json!({})), (json!({"a": 1}), json!({"a": 1}))],
    );
}

#[test]
fn the_branch_of_a_union_is_found_by_its_tag_at_any_depth() {
    let branch = |tag, body| {
        let properties = json!({"body": {"type": body}, "head": required(json!({"const": tag}))});
        json!({"type": "object", "properties": properties, "required": ["body", "head"]})
    };
    let value = |tag, body| json!({"body": body, "head": {"x": tag}});
    check_x(
        json!({"oneOf": [branch("raw", "string"), branch("map", "object")]}),
        &[
            (value("raw", json!("{}")), value("raw", json!("{}"))),
            (value("map", json!("{}")), value("map", json!({}))),
            (value("other", json!("{}")), value("other", json!("{}"))),
        ],
    );
}

#[test]
fn recursive_values_are_restored_at_every_level() {
    let expected = json!({"x": {"kids": [{"data": {"a": 1}, "kids": [{}]}]}});
    let kid = json!({"data": "{\"a\":1}", "kids": [{"data": null, "kids": null}]});
    for dialect in DIALECTS {
        check(&tree(), dialect, json!({"x": {"data": null, "kids": [kid]}}), expected.clone());
    }
    for dialect in [Anthropic, Gemini] {
        check(&tree(), dialect, json!({"x": {"kids": [kid.to_string()]}}), expected.clone());
    }
}

#[test]
fn names_that_a_vendor_refuses_are_changed_and_changed_back() {
    let schema = json!({"properties": {"$top": {"type": "integer"}, "_top": {"type": "integer"}}});
    for dialect in [Anthropic, Gemini] {
        let (shown, _) = converted(&schema, dialect);
        assert_eq!(shown["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), ["_top_2", "_top"]);
        check(&schema, dialect, json!({"_top_2": 1, "_top": 2}), json!({"$top": 1, "_top": 2}));
        check(&schema, dialect, json!({"$top": 1}), json!({"$top": 1}));
    }
}

#[test]
fn other_properties_join_the_object_but_cannot_replace_one() {
    let schema = json!({"properties": {"a": {"type": "integer"}}, "additionalProperties": true});
    for dialect in DIALECTS {
        check(&schema, dialect, json!({"a": 1, "other_properties": "{\"b\":2}"}), json!({"a": 1, "b": 2}));
        check(&schema, dialect, json!({"other_properties": "{}", "a": 1}), json!({"a": 1}));
        for text in [r#"{"\u0061":2}"#, "[]"] {
            let written = json!({"a": 1, "other_properties": text}).to_string();
            assert_eq!(convert(&schema, dialect).restore(&written).unwrap_err().path, "/other_properties");
        }
    }
}

#[test]
fn numbers_keep_every_digit() {
    let schema = json!({"properties": {"n": {"type": ["number", "string"]}, "m": {"type": "object"}}});
    let wide = "[123456789012345678901234567890,0.10000000000000000000001,1E+999,-0]";
    let written = format!(r#" {{ "n" : 9007199254740993.000000000000000001, "m": "{{\"a\":{wide}}}", "z": {wide} }}"#);
    let expected = format!(r#"{{"n":9007199254740993.000000000000000001,"m":{{"a":{wide}}},"z":{wide}}}"#);
    for dialect in DIALECTS {
        assert_eq!(convert(&schema, dialect).restore(&written).unwrap(), expected);
    }
}

#[test]
fn bad_json_text_is_refused_with_its_place() {
    let converted = convert(&json!({"properties": {"a/b": {"type": "array", "items": {"type": "object"}}}}), OpenAi);
    let restore = |text: &str| converted.restore(&json!({"a/b": ["{}", text]}).to_string());
    let deep = |levels: usize| format!("{}1{}", "{\"a\":".repeat(levels), "}".repeat(levels));
    assert!(restore(&deep(62)).is_ok());
    for (text, message) in [
        ("{", "the text is not valid JSON: EOF while parsing an object at line 1 column 1"),
        (r#"{},"admin":true"#, "the text is not valid JSON: trailing characters at line 1 column 3"),
        (r#"{"k":{"a":1,"a":2}}"#, "the text has the key \"a\" twice"),
        (&deep(63), "the text is nested more than 64 deep"),
    ] {
        let violation = restore(text).unwrap_err();
        assert_eq!((violation.path.as_str(), violation.message.as_str()), ("/a~1b/1", message));
    }
}
