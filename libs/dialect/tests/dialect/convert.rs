use crate::*;

fn x_of(schema: Value, dialect: Dialect) -> Value {
    let (schema, strict) = converted(&schema, dialect);
    assert!(strict, "{schema}");
    schema["properties"]["x"].clone()
}

#[test]
fn each_vendor_gets_its_own_form_with_the_order_kept() {
    let schema = json!({"type": "object", "title": "Args", "required": ["url"], "properties": {
        "url": {"type": "string", "format": "uri", "title": "Url"},
        "limit": {"type": "integer", "maximum": 50, "default": 10, "description": "How many."},
    }});
    let expected = [
        json!({"type": "object", "properties": {
            "url": {"type": "string", "description": "Format: uri"},
            "limit": {"type": ["integer", "null"], "maximum": 50, "description": "How many.\nDefault: 10"},
        }, "required": ["url", "limit"], "additionalProperties": false}),
        json!({"type": "object", "properties": {
            "url": {"type": "string", "format": "uri"},
            "limit": {"type": "integer", "description": "How many.\nDefault: 10\nAt most 50"},
        }, "required": ["url"], "additionalProperties": false}),
        json!({"type": "OBJECT", "properties": {
            "url": {"type": "STRING", "description": "Format: uri"},
            "limit": {"type": "INTEGER", "maximum": 50, "description": "How many.\nDefault: 10"},
        }, "required": ["url"]}),
    ];
    for (dialect, expected) in DIALECTS.into_iter().zip(expected) {
        assert_eq!(capmesh_dialect::convert(&schema, dialect).schema, expected.to_string());
    }
}

#[test]
fn a_tool_without_properties_takes_no_arguments() {
    let expected = json!({"type": "object", "properties": {}, "required": [], "additionalProperties": false});
    for schema in [json!({"type": "object"}), json!({}), json!(true), json!("nonsense")] {
        assert_eq!(converted(&schema, OpenAi), (expected.clone(), true));
    }
}

#[test]
fn older_drafts_are_read_by_their_own_rules() {
    let bound = json!({"type": "number", "minimum": 0, "exclusiveMinimum": true});
    assert_eq!(x_of(required(bound), OpenAi), json!({"type": "number", "exclusiveMinimum": 0}));

    let mut schema = required(json!({"$ref": "#/definitions/a%20b~1c", "maximum": 3}));
    schema["definitions"] = json!({"a b/c": {"type": "integer"}});
    assert_eq!(x_of(schema.clone(), OpenAi), json!({"type": "integer", "maximum": 3}));
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    assert_eq!(x_of(schema, OpenAi), json!({"type": "integer"}));
}

#[test]
fn references_are_found_by_anchor_and_by_id() {
    for (reference, key, name) in [("#a", "$anchor", "a"), ("#a", "id", "#a"), ("urn:x:a", "$id", "urn:x:a")] {
        let mut schema = required(json!({"$ref": reference}));
        schema["$defs"] = json!({"n": {key: name, "type": "boolean"}});
        assert_eq!(x_of(schema, Anthropic), json!({"type": "boolean"}));
    }
}

#[test]
fn all_of_is_merged_and_constants_become_one_enum() {
    let x = json!({"allOf": [
        {"properties": {"a": {"type": ["string", "integer"]}}},
        {"properties": {"a": {"oneOf": [{"const": "p"}, {"const": "q"}, {"const": true}]}}, "required": ["a"]},
    ]});
    let x = x_of(required(x), Anthropic);
    assert_eq!(x["properties"], json!({"a": {"type": "string", "enum": ["p", "q"]}}));
    assert_eq!(x["required"], json!(["a"]));
}

#[test]
fn a_union_at_the_root_becomes_one_object() {
    let form = |tag, own: &str| {
        let properties = json!({"op": {"const": tag}, own: {"type": "string"}});
        json!({"properties": properties, "required": ["op", own]})
    };
    let (schema, strict) = converted(&json!({"oneOf": [form("get", "id"), form("find", "query")]}), Anthropic);
    assert!(strict);
    assert_eq!(schema["properties"]["op"]["enum"], json!(["get", "find"]));
    assert_eq!(schema["required"], json!(["op"]));
    assert_eq!(schema["description"], r#"Give (op="get", id) or (op="find", query)"#);
}

#[test]
fn conditions_are_described_and_their_properties_listed() {
    let schema = json!({
        "properties": {"a": {"type": "string"}},
        "anyOf": [{"required": ["a"]}, {"required": ["x"]}],
        "dependentSchemas": {"a": {"properties": {"x": {"type": "boolean"}}}},
    });
    let (schema, _) = converted(&schema, Anthropic);
    assert_eq!(schema["properties"]["x"], json!({"type": "boolean"}));
    assert_eq!(schema["description"].as_str().unwrap().lines().last(), Some(r#"Give ["a"] or ["x"]"#));
}

#[test]
fn a_map_is_json_text_that_quotes_its_schema() {
    let mut schema = required(json!({"type": "object", "additionalProperties": {"$ref": "#/$defs/n"}}));
    schema["$defs"] = json!({"n": {"type": "number"}});
    let words =
        "JSON text of an object\nIts schema: {\"type\":\"object\",\"additionalProperties\":{\"type\":\"number\"}}";
    assert_eq!(x_of(schema, OpenAi), json!({"type": "string", "description": words}));
}

#[test]
fn recursion_stays_for_openai_and_is_cut_for_the_others() {
    let (schema, strict) = converted(&tree(), OpenAi);
    let reference = &schema["properties"]["x"];
    let node = schema.pointer(&reference["$ref"].as_str().unwrap()[1..]).unwrap();
    assert!(strict);
    assert_eq!(&node["properties"]["kids"]["anyOf"][0]["items"], reference);
    for dialect in [Anthropic, Gemini] {
        let kid = &x_of(tree(), dialect)["properties"]["kids"]["items"];
        assert_eq!(kid["description"], "JSON text of a value of the same form as the enclosing `x`");
        let list = required(json!({"items": optional(json!({"$ref": "#/properties/x/items"}))}));
        let next = &x_of(list, dialect)["items"]["properties"]["x"];
        assert_eq!(next["description"], "JSON text of a value of the same form as one item of the enclosing `x`");
    }
}

#[test]
fn what_a_vendor_refuses_moves_to_the_description() {
    for (dialect, x, words) in [
        (OpenAi, json!({"enum": ["a\"b", "c"]}), r#"One of: ["a\"b","c"]"#),
        (OpenAi, json!({"type": "string", "pattern": "^(?!a)"}), "Pattern: ^(?!a)"),
        (Anthropic, json!({"type": "array", "items": {"type": "string"}, "minItems": 2}), "Minimum items: 2"),
        (Gemini, json!({"enum": [1, 2]}), "One of: [1,2]"),
        (Gemini, json!({"type": "number", "multipleOf": 5}), "A multiple of 5"),
    ] {
        let mut x = x_of(required(x), dialect);
        x.as_object_mut().unwrap().retain(|key, _| key != "type" && key != "items");
        assert_eq!(x, json!({"description": words}));
    }
}

#[test]
fn gemini_gets_nothing_next_to_any_of() {
    let x = json!({"type": ["string", "integer", "null"], "description": "An id"});
    let expected =
        json!({"anyOf": [{"type": "STRING", "nullable": true, "description": "An id"}, {"type": "INTEGER"}]});
    assert_eq!(x_of(required(x), Gemini), expected);
}

#[test]
fn a_schema_is_strict_up_to_the_vendors_limit_and_no_further() {
    fn many(count: usize, each: Value) -> Value {
        json!({"properties": (0..count).map(|n| (format!("p{n}"), each.clone())).collect::<Value>()})
    }
    type OfSize = fn(usize) -> Value;
    let nested: OfSize = |n| (0..n).fold(json!({"type": "string"}), |inner, _| required(inner));
    let cases: [(Dialect, usize, OfSize); 8] = [
        (OpenAi, 10, nested),
        (OpenAi, 5000, |n| many(n, json!({"type": "boolean"}))),
        (OpenAi, 1000, |n| required(json!({"enum": (0..n).collect::<Vec<_>>()}))),
        (OpenAi, 250, |n| required(json!({"enum": (0..n).map(|n| format!("{n:0100}")).collect::<Vec<_>>()}))),
        (OpenAi, 120_000, |n| required(json!({"const": "a".repeat(n - 1)}))),
        (Anthropic, 24, |n| many(n, json!({"type": "boolean"}))),
        (Anthropic, 16, |n| many(n, json!({"type": ["boolean", "string"]}))),
        (Gemini, 15, nested),
    ];
    for (dialect, limit, schema) in cases {
        assert!(converted(&schema(limit), dialect).1, "{dialect:?} at {limit}");
        assert!(!converted(&schema(limit + 1), dialect).1, "{dialect:?} over {limit}");
    }
}

#[test]
fn a_schema_that_is_not_strict_keeps_its_maps_and_optional_properties() {
    let schema = json!({"type": "object", "properties": {
        "n": {"type": "integer", "enum": (0..1001).collect::<Vec<_>>()},
        "map": {"type": "object", "additionalProperties": {"type": "string", "maxLength": 3}},
    }, "additionalProperties": false});
    assert_eq!(converted(&schema, OpenAi), (schema, false));
}
