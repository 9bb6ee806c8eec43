use serde_json::json;

use super::*;

fn api(paths: Value, components: Value) -> Api {
    let document = json!({"openapi": "3.0.3", "paths": paths, "components": components});
    Api::read("api.json", document.to_string().as_bytes()).unwrap()
}

fn posting(schema: Value) -> Value {
    json!({"post": {"requestBody": {"required": true, "content": {"application/json": {"schema": schema}}}}})
}

fn named(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

#[test]
fn the_spellings_of_3_0_mean_the_same_to_a_validator() {
    let pet = json!({"required": ["id", "age"], "properties": {
        "id": {"type": "integer", "readOnly": true},
        "age": {"type": "integer", "minimum": 0, "exclusiveMinimum": true, "required": true},
        "kind": {"type": "string", "enum": ["cat"], "nullable": true},
        "parent": {"allOf": [named("Pet")], "nullable": true},
        "code": {"type": "string", "pattern": "(unclosed"},
    }});
    let api = api(json!({"/pets": posting(named("Pet"))}), json!({"schemas": {"Pet": pet}}));
    let operation = api.tools(&OpenApi::default()).unwrap().operations.remove(0);
    assert_eq!(operation.tool, "op_post_pets");
    let validator = jsonschema::validator_for(&operation.input_schema).unwrap();
    let fits = |body| validator.is_valid(&json!({"body": body}));
    assert!(fits(json!({"age": 1, "kind": null, "code": "x", "parent": {"age": 2, "parent": null}})));
    for body in [json!({"age": 0}), json!({"age": 1, "kind": "dog"}), json!({"age": 1, "parent": {"age": "2"}})] {
        assert!(!fits(body.clone()), "{body}");
    }
}

#[test]
fn parameters_get_distinct_arguments_and_none_for_credentials() {
    let parameter = |name, place| json!({"name": name, "in": place});
    let own = [("id", "query"), ("page[size]", "query"), ("key", "query"), ("X-Key", "header"), ("Host", "header")];
    let own = own.map(|(name, place)| parameter(name, place));
    let api = api(json!({"/a/{id}": {"parameters": [parameter("id", "path")], "get": {"parameters": own}}}), json!({}));
    let settings = OpenApi { credentials: vec!["?key".into(), "x-key".into()], ..OpenApi::default() };
    let operation = api.tools(&settings).unwrap().operations.remove(0);
    let names: Vec<_> = operation.parameters.iter().map(|each| (&*each.argument, &*each.name)).collect();
    assert_eq!(names, [("path_id", "id"), ("query_id", "id"), ("page_size", "page[size]")]);
    assert_eq!(operation.input_schema["required"], json!(["path_id"]));
}

#[test]
fn each_operation_that_cannot_be_a_tool_has_its_reason() {
    let cases = [
        ("/external", posting(json!({"$ref": "other.yaml#/Pet"})), "outside the document"),
        ("/missing", posting(named("Gone")), "has no `#/components/schemas/Gone`"),
        ("/circle", posting(named("Loop")), "in a circle"),
        ("/deep", posting(json!({"items": named("Bad")})), "the schema `Bad`"),
        ("/{hole}", json!({"get": {}}), "no parameter for `{hole}`"),
        ("/twice", json!({"get": {"operationId": "fine"}}), "earlier operation"),
        ("/away", json!({"get": {"servers": [{"url": "https://other.example"}]}}), "server of its own"),
        ("/cookie", json!({"get": {"parameters": [{"name": "c", "in": "cookie", "required": true}]}}), "cookie `c`"),
    ];
    let schemas = json!({"schemas": {"Loop": named("Loop"), "Bad": {"items": "text"}}});
    for (path, item, reason) in cases {
        let api = api(json!({"/fine": {"get": {"operationId": "fine"}}, path: item}), schemas.clone());
        let Tools { operations, warnings } = api.tools(&OpenApi::default()).unwrap();
        assert_eq!((operations.len(), warnings.len()), (1, 1), "{path}");
        assert!(warnings[0].contains(path) && warnings[0].contains(reason), "{warnings:?}");
    }
}

#[test]
fn schemas_that_all_reach_each_other_are_cut_to_fit() {
    let schema = |n: usize| json!({"properties": {"n": {"type": "integer"}, "next": named((n + 1) % 500)}});
    let schemas: Value = (0..500).map(|n| (n.to_string(), schema(n))).collect();
    let paths = (0..500).map(|n| (format!("/{n}"), posting(named(n)))).collect();
    let api = api(paths, json!({"schemas": schemas}));
    let Tools { operations, warnings } = api.tools(&OpenApi::default()).unwrap();
    assert!(operations.len() == 500 && warnings[0].contains("500 of them"), "{warnings:?}");
    let validator = jsonschema::validator_for(&operations[0].input_schema).unwrap();
    assert!(!validator.is_valid(&json!({"body": {"next": {"next": {"n": "x"}}}})));
    let one = OpenApi { operations: vec!["post_7".into()], ..OpenApi::default() };
    assert!(api.tools(&one).unwrap().warnings.is_empty());
}

#[test]
fn the_server_and_the_credentials_come_from_the_document() {
    let text = "
openapi: 3.1
servers: [{url: /relative}, {url: 'https://{region}.example:{port}/v1', variables: {region: {default: eu}, port: {default: 8443}}}]
paths: {/a: {get: {security: [{}, {tls: []}, {key: [], oauth: []}], responses: {200: {description: ok}}}}}
components:
  securitySchemes: {tls: {type: mutualTLS}, key: {type: apiKey, in: query, name: k}, oauth: {type: oauth2}}
";
    let api = Api::read("api.yaml", text.as_bytes()).unwrap();
    assert_eq!(api.server().unwrap().as_str(), "https://eu.example:8443/v1");
    let (schemes, mut held) = (api.schemes(), Vec::new());
    schemes.cover(&api.requirements(&[]), &mut held);
    let places = Vec::from_iter(held.iter().map(|name| schemes.get(name).unwrap()).map(|it| [&it.place, &it.before]));
    assert_eq!(json!(places), json!([["?k", ""], ["Authorization", "Bearer "]]));
    assert_eq!(api.oauth(), None);
}

#[test]
fn a_key_is_no_argument_where_the_host_sends_it() {
    let taking_key = |security| json!({"get": {"security": security, "parameters": [{"name": "k", "in": "query"}]}});
    let paths =
        json!({"/a": taking_key(json!([{"key": []}])), "/b": taking_key(json!(null)), "/c": taking_key(json!([]))});
    let api = api(paths, json!({"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "k"}}}));
    let tools = api.tools(&OpenApi { credentials: vec!["#key".into()], ..OpenApi::default() }).unwrap();
    let found = Vec::from_iter(tools.operations.iter().map(|each| (each.parameters.len(), &each.security)));
    assert_eq!(json!(found), json!([[0, [["#key"]]], [0, [["#key"]]], [1, []]]));
}

#[test]
fn an_oauth_flow_gives_its_endpoints_and_the_scopes_that_are_used() {
    let text = "
openapi: 3.1
security: [{login: [read]}]
paths: {/a: {post: {security: [{login: [write]}], responses: {200: {description: ok}}}}}
components:
  securitySchemes:
    login: {type: oauth2, flows: {authorizationCode: {authorizationUrl: 'https://a.example/go', tokenUrl: 'https://a.example/t'}}}
";
    let auth = Api::read("api.yaml", text.as_bytes()).unwrap().oauth().unwrap().1;
    let (go, token) = ("https://a.example/go", "https://a.example/t");
    assert_eq!(
        auth,
        json!({"kind": "oauth", "authorization_url": go, "token_url": token, "scopes": ["read", "write"]})
    );
}
