//! Swagger 2.0, in the terms of OpenAPI 3. Its schemas stay where they are, so every `$ref` still leads to them.

use serde_json::{Map, Value, json};

use crate::{Style, fields, items, text};

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";
/// Each gets a copy of the schema of the body.
const MAX_MEDIA_TYPES: usize = 16;

pub fn is_swagger(root: &Value) -> bool {
    root.get("openapi").is_none() && root.get("swagger").is_some()
}

/// Writes the document's address as `servers`, and its ways to sign in as `securitySchemes`.
pub fn complete(root: &mut Value) {
    let schemes = items(&root["schemes"]);
    let is_plain = schemes.contains(&"http".into()) && !schemes.contains(&"https".into());
    let origin = match text(&root["host"]) {
        "" => String::new(),
        host => format!("{}://{}", if is_plain { "http" } else { "https" }, host.trim_end_matches('/')),
    };
    root["servers"] = json!([{"url": format!("{origin}/{}", text(&root["basePath"]).trim_start_matches('/'))}]);
    let signs_in = fields(&root["securityDefinitions"]).map(|(name, scheme)| {
        let scheme = match (text(&scheme["type"]), text(&scheme["flow"])) {
            ("basic", _) => json!({"type": "http", "scheme": "basic"}),
            ("oauth2", "accessCode") => json!({"type": "oauth2", "flows": {"authorizationCode": scheme}}),
            ("oauth2", "application") => json!({"type": "oauth2", "flows": {"clientCredentials": scheme}}),
            _ => scheme.clone(),
        };
        (name.clone(), scheme)
    });
    let signs_in: Value = signs_in.collect();
    if !root["components"].is_object() {
        root["components"] = json!({});
    }
    root["components"]["securitySchemes"] = signs_in;
}

/// How a list is written, and whether each item has a name of its own.
pub fn style(parameter: &Value, usual: Style) -> (Style, bool) {
    match text(&parameter["collectionFormat"]) {
        "multi" => (usual, true),
        "ssv" => (Style::SpaceDelimited, false),
        "pipes" => (Style::PipeDelimited, false),
        "tsv" => (Style::TabDelimited, false),
        _ => (usual, false),
    }
}

/// A parameter that is no body has its schema's keywords itself.
pub fn schema(parameter: &Value) -> &Value {
    parameter.get("schema").filter(|_| parameter.get("type").is_none()).unwrap_or(parameter)
}

/// Swagger cannot describe a bearer token, so documents such as Slack's also list it as a required parameter.
pub fn repeats_token(parameter: &Value) -> bool {
    let about = text(&parameter["description"]).to_lowercase();
    matches!(text(&parameter["name"]), "token" | "access_token")
        && parameter["in"] != "path"
        && (parameter["in"] == "header" || about.contains("auth"))
}

/// Said in place of the description of such a parameter, which is then optional.
pub const TOKEN_IS_SENT: &str = "Leave this out: the host signs in.";

/// The `requestBody` for the parameters that are `in` the body or the form. Null without any.
pub fn request_body(root: &Value, operation: &Value, parameters: &[&Value], has_bearer: bool) -> Value {
    let consumes = items(operation.get("consumes").unwrap_or(&root["consumes"]));
    if let Some(body) = parameters.iter().rfind(|each| each["in"] == "body") {
        let mut types: Vec<_> = consumes.iter().map(text).take(MAX_MEDIA_TYPES).collect();
        types.extend(types.is_empty().then_some("application/json"));
        let content: Value = types.into_iter().map(|name| (name, json!({"schema": body["schema"]}))).collect();
        return json!({"description": body["description"], "required": body["required"], "content": content});
    }
    let (mut properties, mut encoding, mut required) = (Map::new(), Map::new(), Vec::new());
    for field in parameters {
        let (name, mut own) = (text(&field["name"]), schema(field).clone());
        if has_bearer && repeats_token(field) {
            own = json!({"type": "string", "description": TOKEN_IS_SENT});
        } else if field["required"] == true {
            required.push(name);
        }
        // Several files cannot share a part.
        if field["type"] == "array" && field["items"]["type"] != "file" {
            let (style, explode) = style(field, Style::Form);
            encoding.insert(name.into(), json!({"style": style.name(), "explode": explode}));
        }
        properties.insert(name.into(), own);
    }
    if properties.is_empty() {
        return Value::Null;
    }
    let takes = |wanted| consumes.iter().any(|name| text(name).starts_with(wanted));
    let has_file = parameters.iter().any(|field| field["type"] == "file" || field["items"]["type"] == "file");
    let media_type = if has_file || takes(MULTIPART) && !takes(FORM) { MULTIPART } else { FORM };
    let schema = json!({"type": "object", "properties": properties, "required": required});
    json!({"required": !required.is_empty(), "content": {media_type: {"schema": schema, "encoding": encoding}}})
}
