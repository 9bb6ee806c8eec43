//! An OpenAPI 3.1 document of the tools that the caller can use now.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{Request, State},
};
use capmesh_proto::registry::v1::Tool;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::{Gateway, edge::Base, problem::Problem, sign_in::Surface};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const HEADERS: [(&str, &str); 3] = [
    ("Idempotency-Key", "The call runs once for this key. A repeat gets the first answer."),
    ("Capmesh-Conversation", "The conversation that the call belongs to."),
    ("Capmesh-Turn", "The turn for which a success is a receipt."),
];

pub async fn document(
    State(gateway): State<Arc<Gateway>>,
    Extension(Base(base)): Extension<Base>,
    request: Request,
) -> Result<Json<Value>, Problem> {
    let tools = gateway.sign_in(request, Surface::Rest).await?.access.listing().await?.tools;
    let mut schemas = Map::from_iter([("Error".to_owned(), error_schema())]);
    let paths: Map<_, _> =
        tools.iter().map(|tool| (path(tool), json!({"post": operation(tool, &mut schemas)}))).collect();
    let header = |(name, text): (&str, &str)| {
        (
            name.into(),
            json!({"name": name, "in": "header", "description": text, "schema": {"type": "string", "maxLength": 256}}),
        )
    };
    Ok(Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "capmesh", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": base}],
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "parameters": Map::from_iter(HEADERS.map(header)),
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    })))
}

fn path(tool: &Tool) -> String {
    let [id, name] = [&tool.capability_id, &tool.declared_name].map(|part| utf8_percent_encode(part, RESERVED));
    if tool.capability_id.is_empty() {
        format!("/api/tools/{name}")
    } else {
        format!("/api/plugins/{id}/capabilities/{name}")
    }
}

fn operation(tool: &Tool, schemas: &mut Map<String, Value>) -> Value {
    let content =
        |name: &str| json!({"application/json": {"schema": {"$ref": format!("#/components/schemas/{name}")}}});
    let mut keep = |side: &str, schema_json: &str| {
        let (name, mut schema) =
            (format!("{}.{side}", tool.name), serde_json::from_str(schema_json).unwrap_or(json!({})));
        rebase(&mut schema, &format!("#/components/schemas/{name}"));
        schemas.insert(name.clone(), schema);
        content(&name)
    };
    json!({
        "operationId": tool.name,
        "tags": [tool.capability_id],
        "summary": if tool.title.is_empty() { &tool.declared_name } else { &tool.title },
        "description": tool.description,
        "parameters": HEADERS.map(|(name, _)| json!({"$ref": format!("#/components/parameters/{name}")})),
        "requestBody": {"required": true, "content": keep("input", &tool.input_schema_json)},
        "responses": {
            "200": {"description": "The tool succeeded.", "content": keep("output", &tool.output_schema_json)},
            "202": {"description": "The call waits for approval, or runs in the background. The body has its `call_id`."},
            "default": {"description": "The call was refused, or the tool failed.", "content": content("Error")},
        },
    })
}

/// A schema's references to its own parts must follow it to its place in the document.
fn rebase(schema: &mut Value, place: &str) {
    match schema {
        Value::Object(fields) if fields.get("$id").is_some_and(Value::is_string) => {}
        Value::Object(fields) => {
            for (name, value) in fields {
                match value.as_str().and_then(|target| target.strip_prefix('#')) {
                    Some(rest) if name == "$ref" && (rest.is_empty() || rest.starts_with('/')) => {
                        *value = format!("{place}{rest}").into()
                    }
                    _ => rebase(value, place),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rebase(item, place)),
        _ => {}
    }
}

fn error_schema() -> Value {
    let text = json!({"type": "string"});
    let issues = json!({"type": "array", "items": {"type": "object", "properties": {"path": text, "message": text}}});
    json!({
        "type": "object",
        "required": ["error"],
        "properties": {"error": text, "reason": text, "detail": text, "code": text, "call_id": text, "issues": issues},
    })
}
