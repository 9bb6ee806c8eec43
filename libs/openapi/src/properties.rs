//! What holds for any OpenAPI document.

use capmesh_fuzz::{Choices, Target};
use serde_json::json;

use super::*;

const DOCUMENT: &str = r##"{"openapi":"3.0.3","servers":[{"url":"https://{r}.example","variables":{"r":{"default":"eu"}}}],
"paths":{"/pets/{id}":{"parameters":[{"$ref":"#/components/parameters/Id"}],
"put":{"operationId":"put","parameters":[{"name":"q","in":"query"},{"name":"Tag","in":"header"}],
"requestBody":{"$ref":"#/components/requestBodies/Pet"}}}},
"components":{"parameters":{"Id":{"name":"id","in":"path","schema":{"type":"integer","minimum":0,"exclusiveMinimum":true}}},
"requestBodies":{"Pet":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/Pet"}}}}},
"schemas":{"Tag":{"type":"string","pattern":"^a","enum":["a"],"nullable":true},"Pet":{"required":["id"],"properties":{
"id":{"readOnly":true},"kin":{"oneOf":[{"$ref":"#/components/schemas/Pet"},{"$ref":"#/components/schemas/Tag"}]}}}}}}"##;
const SHORT: &str = r##"{"openapi":"3.1.0","paths":{"/a":{"$ref":"#/x"}},"A":{"items":{"$ref":"#/B"}},"B":{"not":{"$ref":"#/A"}},
"x":{"get":{"parameters":[{"name":"p","in":"query","style":"form","schema":{"$ref":"#/A"}}]}}}"##;
const SWAGGER: &str = r##"{"swagger":"2.0","host":"a.example","paths":{"/a?x={id}&y=1":{"post":{"parameters":[
{"name":"id","in":"path","type":"array","items":{"type":"integer"}},{"name":"id<","in":"query","type":"string"},
{"name":"f","in":"formData","type":"file"}]},"put":{"parameters":[{"name":"id","in":"query"},{"name":"b","in":"body",
"schema":{"required":["id"],"allOf":[{"$ref":"#/A"}]}}]}}},"A":{"properties":{"id":{"readOnly":true}}}}"##;

/// The tool's schema compiles with nothing else at hand, and its arguments are those that the request is built from.
fn check_operation(operation: &Operation) {
    let Operation { input_schema, parameters, path, bodies, .. } = operation;
    if let Err(error) = jsonschema::validator_for(input_schema) {
        panic!("{error}: {input_schema}");
    }
    let used = parameters.iter().map(|each| each.argument.as_str()).chain(bodies.iter().map(|body| &*body.argument));
    assert!(used.eq(fields(&input_schema["properties"]).map(|(name, _)| name.as_str())), "{operation:?}");
    assert!(path.starts_with('/') && !path.contains(['?', '#']) && !path.split('/').any(|part| part == ".."), "{path}");
    for Parameter { name, place, argument, .. } in parameters {
        match place {
            Place::Path => assert!(items(&input_schema["required"]).contains(&json!(argument)), "{operation:?}"),
            Place::Query => assert_ne!(name, "key", "a model can replace the credential"),
            Place::Header => assert!(!["host", "authorization"].contains(&name.to_lowercase().as_str()), "{name}"),
        }
    }
}

fn check_document(input: &[u8]) -> bool {
    let Ok(api) = Api::read("api.json", input) else { return false };
    assert!(api.server().is_none_or(|url| url.scheme().starts_with("http") && url.username().is_empty()));
    let Ok(tools) = api.tools(&OpenApi { credentials: vec!["?key".into()], ..OpenApi::default() }) else {
        return false;
    };
    let names: HashSet<_> = tools.operations.iter().map(|operation| &operation.tool).collect();
    assert!(!names.is_empty() && names.len() == tools.operations.len(), "{names:?}");
    tools.operations.iter().for_each(check_operation);
    true
}

#[test]
fn fuzz_openapi_document() {
    let words: Vec<_> = "Pet Tag A B x $ref # / ~1 %2F .. {id} id key Host body path query header items allOf not \
        properties required nullable type enum pattern const true null 0 -1 {} [] schema content get post"
        .split(' ')
        .collect();
    Target { seeds: &[DOCUMENT.as_bytes(), SHORT.as_bytes(), SWAGGER.as_bytes()], words: &words, cases: 1000 }
        .run(check_document);
}

/// Names that need escapes in a reference, and that are the same once they are made plain.
const NAMES: [(&str, &str); 5] = [("A", "A"), ("a/b", "a~1b"), ("a b", "a%20b"), ("a_b", "a_b"), ("é", "%C3%A9")];

fn reference(index: usize) -> Value {
    json!({"$ref": format!("#/components/schemas/{}", NAMES.get(index).map_or("Gone", |(_, escaped)| escaped))})
}

/// A schema that means the same in OpenAPI 3.1 and in the tool. Unless it has gone into a part of the value, it refers
/// only to names from `first` on, since validators differ on a schema that is defined as itself.
fn any_schema(choices: &mut Choices, depth: u8, first: usize) -> Value {
    let below = |choices: &mut Choices, first| any_schema(choices, depth - 1, first);
    match choices.below(if depth == 0 { 4 } else { 9 }) {
        0 => json!({"type": choices.one_of(&["integer", "string", "object", "array", "null"])}),
        1 => choices.one_of(&[json!({"enum": [1, "a"]}), json!({"minimum": 1}), json!({}), json!(false)]),
        2 | 3 if first < NAMES.len() => reference(first + choices.below(NAMES.len() - first)),
        2 => json!({"maxLength": 0}),
        3 => reference(NAMES.len()),
        4 => json!({"properties": {"a": below(choices, 0), "$ref": below(choices, 0)}, "required": ["a"]}),
        5 => json!({"items": below(choices, 0)}),
        6 => json!({"not": below(choices, first)}),
        _ => json!({choices.one_of(&["allOf", "anyOf"]): [below(choices, first), below(choices, first)]}),
    }
}

/// A tool takes exactly the bodies that the document's own schema takes.
fn check_references(input: &[u8]) -> bool {
    let mut choices = Choices(input);
    let body = any_schema(&mut choices, 1, 0);
    let schemas = NAMES.iter().enumerate().map(|(at, (name, _))| (*name, any_schema(&mut choices, 2, at + 1)));
    let components = json!({"schemas": schemas.collect::<Value>()});
    let paths = json!({"/": {"post": {"requestBody": {"content": {"application/json": {"schema": body}}}}}});
    let api = Api { root: json!({"paths": paths, "components": components}) };
    let tools = match api.tools(&OpenApi::default()) {
        Ok(tools) => tools,
        Err(why) => {
            assert!(why.contains("has no `#/components/schemas/Gone`"), "{why}");
            return false;
        }
    };
    check_operation(&tools.operations[0]);
    let tool = jsonschema::validator_for(&tools.operations[0].input_schema).unwrap();
    // Here a broken reference is one that the body does not lead to.
    let mut original = json!({"allOf": [body], "components": components});
    original["components"]["schemas"]["Gone"] = true.into();
    let original = jsonschema::validator_for(&original).unwrap();
    let values = json!([null, 0, 1, "", "a", [], [1], ["a", [0]], {}, {"a": 1}, {"a": {"a": "a"}, "$ref": [null]}]);
    for value in items(&values) {
        assert_eq!(tool.is_valid(&json!({"body": value})), original.is_valid(value), "{value} in {}", api.root);
    }
    true
}

#[test]
fn fuzz_openapi_references() {
    let seeds: &[&[u8]] = &[
        &[2, 0, 4, 2, 1, 5, 2, 0, 7, 0, 2, 0, 2, 1, 6, 2, 0, 5, 2, 4, 0, 1],
        &[7, 1, 2, 1, 2, 2, 0, 0, 0, 1, 1, 0, 8, 1, 2, 0, 1, 1, 3],
        &[2, 3, 0, 0, 0, 1, 0, 2, 5, 2, 4, 3],
    ];
    Target { seeds, words: &[], cases: 600 }.run(check_references);
}
