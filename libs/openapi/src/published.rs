//! Tests of what published documents do.

use serde_json::json;

use super::*;

fn read(yaml: &str) -> Api {
    Api::read("api.yaml", yaml.as_bytes()).unwrap()
}

fn operations(yaml: &str) -> Vec<Operation> {
    let Tools { operations, warnings } = read(yaml).tools(&OpenApi::default()).unwrap();
    assert_eq!(warnings, [""; 0]);
    operations
}

fn takes(operation: &Operation, arguments: Value) -> bool {
    jsonschema::validator_for(&operation.input_schema).unwrap().is_valid(&arguments)
}

#[test]
fn yaml_may_hold_huge_numbers_repeated_keys_and_tags() {
    let text = "
openapi: 3.1.0
info: {title: one, title: !Sub two}
x-base: &base {type: integer, maximum: 5, multipleOf: .inf}
paths:
  /a:
    get:
      responses: {200: {}}
      parameters:
        - name: seed
          in: query
          schema: {<<: *base, minimum: -9223372036854776000, maximum: 18446744073709552000, maxLength: 1e400}
";
    assert_eq!(read(text).title(), "two");
    let schema = json!({"type": "integer", "minimum": -9223372036854776000.0, "maximum": 18446744073709552000.0});
    assert_eq!(operations(text)[0].input_schema["properties"]["seed"], schema);
}

#[test]
fn json_is_read_whatever_the_file_is_called() {
    assert_eq!(read(r#"{"openapi": "3.0.3", "info": {"title": "\ud83d\ude00"}, "paths": {}}"#).title(), "😀");
}

#[test]
fn a_tool_says_which_kinds_of_patch_it_takes() {
    let text = "
swagger: '2.0'
consumes: [application/json-patch+json, application/merge-patch+json]
paths: {/a: {patch: {parameters: [{name: body, in: body, schema: {type: object}}]}}}
";
    let about = &operations(text)[0].description;
    assert!(about.contains("An object is a JSON Merge Patch") && about.contains("is a JSON Patch"), "{about}");
}

#[test]
fn aliases_and_depth_are_bounded() {
    let copies = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(70));
    for (text, cause) in [(copies, "too many values"), ("[".repeat(200) + &"]".repeat(200), "recursion limit")] {
        let said = Api::read("api.yaml", text.as_bytes()).err().unwrap();
        assert!(said.contains(cause) || said.contains("nested deeper"), "{said}");
    }
}

#[test]
fn read_only_properties_are_found_across_all_of() {
    let text = "
openapi: 3.0.3
paths:
  /sibling: {post: {requestBody: {content: {application/json: {schema:
    {allOf: [$ref: '#/Stamped', {required: [id, name]}]}}}}}}
  /parent: {post: {requestBody: {content: {application/json: {schema:
    {required: [id, name], allOf: [allOf: [$ref: '#/Stamped']]}}}}}}
  /wrapped: {post: {requestBody: {content: {application/json: {schema:
    {required: [id, name], properties: {id: {allOf: [$ref: '#/Id']}}}}}}}}
  /marked-later: {post: {requestBody: {content: {application/json: {schema:
    {allOf: [$ref: '#/Plain', {properties: {id: {readOnly: true}}}]}}}}}}
  /variant: {post: {requestBody: {content: {application/json: {schema:
    {allOf: [$ref: '#/Stamped'], oneOf: [$ref: '#/Plain']}}}}}}
  /plain: {post: {requestBody: {content: {application/json: {schema:
    {allOf: [$ref: '#/Stamped'], properties: {part: {$ref: '#/Plain'}}}}}}}}
Id: {type: integer, readOnly: true}
Stamped: {properties: {id: {$ref: '#/Id'}}}
Plain: {required: [id, name], properties: {id: {type: integer}}}
";
    let mut all = operations(text);
    let plain = all.pop().unwrap();
    assert!(!takes(&plain, json!({"body": {"part": {"name": "a"}}})));
    for operation in all {
        assert!(takes(&operation, json!({"body": {"name": "a"}})), "{operation:?}");
        assert!(!takes(&operation, json!({"body": {}})), "{operation:?}");
    }
}

#[test]
fn a_malformed_keyword_is_left_to_the_api() {
    let text = "
openapi: 3.0.3
paths: {/a: {post: {requestBody: {content: {application/json: {schema: {properties: {
  a: {type: int, minimum: '1', enum: x, allOf: []}, b: {type: array, items: [{type: string}], maxItems: 1},
  port: {type: string, format: int-or-string}}}}}}}}}
";
    let operation = &operations(text)[0];
    assert!(takes(operation, json!({"body": {"a": 0, "b": [1], "port": 80}})));
    assert!(!takes(operation, json!({"body": {"b": [1, 2]}})));
}

#[test]
fn names_that_clash_once_cleaned_are_told_apart() {
    let long = "x".repeat(64);
    let names = ["At<", "At", "At>", "At<=", "ids[]", "ids", "a b", "a/b", "名", "字", &(long.clone() + "1"), &long];
    let parameters: Value = names.iter().map(|name| json!({"name": name, "in": "query"})).collect();
    let root = json!({"openapi": "3.0.3", "paths": {"/": {"get": {"parameters": parameters}}}});
    let operation = operations(&root.to_string()).remove(0);
    let arguments = Vec::from_iter(operation.parameters.iter().map(|each| each.argument.as_str()));
    let expected = "At_lt At At_gt At_lte ids_list ids a_b a_b_2 query query_2";
    assert_eq!(arguments.join(" "), format!("{expected} {long} {}_2", &long[..60]));
    assert!(operation.parameters.iter().map(|each| &each.name).eq(names));
    assert_eq!(operation.input_schema["properties"]["At_lt"]["description"], "Sent as `At<`.");
}

#[test]
fn descriptions_are_cut_before_a_document_is_refused() {
    let parameter = json!({"name": "q", "in": "query", "description": "é".repeat(2000), "schema": {"type": "string"}});
    let paths: Value =
        (0..1000).map(|n| (format!("/{n}"), json!({"get": {"parameters": [{"$ref": "#/q"}]}}))).collect();
    let api = Api { root: json!({"paths": paths, "q": parameter}) };
    let Tools { operations, warnings } = api.tools(&OpenApi::default()).unwrap();
    assert!(operations.len() == 1000 && warnings[0].contains("cut to 160 bytes"), "{warnings:?}");
    assert_eq!(operations[0].input_schema["properties"]["q"]["description"], "é".repeat(78) + "…");
}

#[test]
fn swagger_gives_an_address_and_an_oauth_flow() {
    let api = read(
        "
swagger: 2.0
host: api.example
basePath: /v1
schemes: [http, https]
securityDefinitions: {my app: {type: oauth2, flow: application, tokenUrl: 'https://a.example/t'}}
paths: {/a: {get: {security: [my app: [read]]}}}
",
    );
    assert_eq!((api.server().unwrap().as_str(), &*api.base_path()), ("https://api.example/v1", "/v1"));
    let auth =
        json!({"kind": "oauth", "grant": "client_credentials", "token_url": "https://a.example/t", "scopes": ["read"]});
    assert_eq!(api.oauth(), Some(("#my%20app".into(), auth)));
}

#[test]
fn only_the_schemes_that_are_needed_get_a_secret() {
    let api = read(
        "
openapi: 3.1.0
security: [basic: [], bearer: []]
paths:
  /both: {get: {security: [{key: [], implicit: [], code: []}]}}
  /usual: {get: {}}
  /either: {get: {security: [key: [], implicit: []]}}
  /tls: {get: {security: [tls: []]}}
components:
  securitySchemes:
    basic: {type: http, scheme: Basic}
    bearer: {type: http, scheme: bearer}
    key: {type: apiKey, in: query, name: k}
    implicit: {type: oauth2}
    code: {type: oauth2}
    tls: {type: mutualTLS}
",
    );
    let (schemes, requirements, mut held) = (api.schemes(), api.requirements(&[]), Vec::new());
    schemes.cover(&requirements, &mut held);
    assert_eq!(held, ["#basic", "#key", "#implicit"]);
    let sent = Vec::from_iter(requirements.iter().map(|ways| schemes.choose(ways, &held)));
    assert_eq!(json!(sent), json!([["#basic"], ["#key", "#implicit"], ["#implicit"], null]));
    assert_eq!(json!(api.requirements(&["get_tls".into()])), json!([[["#tls"]]]));
    let misspelt = api.tools(&OpenApi { credentials: vec!["#baerer".into()], ..OpenApi::default() });
    assert!(misspelt.err().unwrap().contains("did you mean `#bearer`?"));
}
