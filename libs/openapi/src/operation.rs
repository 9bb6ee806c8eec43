//! One operation: its tool's arguments, and where each goes in the request.

use std::collections::{HashMap, HashSet};

use capmesh_manifest::OpenApi;
use http::HeaderName;
use serde_json::{Value, json};

use crate::{
    fields, items, plain_name,
    schema::{Argument, Schemas, resolve},
    servers, text,
};

const MAX_ID_BYTES: usize = 200;
const MAX_ARGUMENT_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;
const MAX_PARAMETERS: usize = 512;
/// What a tool's annotations and keys add to a list.
const TOOL_OVERHEAD: usize = 200;
/// OpenAPI ignores parameters with the first three names. The others would let a model steer the connection, or run an
/// operation that it was not granted.
const OWN_HEADERS: &str = "accept content-type authorization accept-encoding connection content-length cookie expect \
    host proxy-authorization te transfer-encoding upgrade x-http-method x-http-method-override x-method-override";

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// `op_<operationId>`
    pub tool: String,
    pub description: String,
    /// In upper case.
    pub method: String,
    /// With `{name}` for each path parameter.
    pub path: String,
    pub parameters: Vec<Parameter>,
    /// Its value is the argument [`Body::ARGUMENT`].
    pub body: Option<Body>,
    pub input_schema: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// The tool's name for it.
    pub argument: String,
    /// The API's name for it.
    pub name: String,
    pub place: Place,
    pub style: Style,
    pub explode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Path,
    Query,
    Header,
}

/// OpenAPI's `style`, or `Json` for a parameter that has `content` instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Simple,
    Label,
    Matrix,
    Form,
    SpaceDelimited,
    PipeDelimited,
    DeepObject,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    pub media_type: String,
    pub encoding: Encoding,
    /// The form's fields that have the style `deepObject`.
    pub deep_fields: Vec<String>,
}

/// In the order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    Json,
    Form,
    Text,
}

impl Body {
    pub const ARGUMENT: &str = "body";
}

impl Operation {
    /// Its size in a tool list, without the input schema.
    pub(crate) fn bytes(&self) -> usize {
        TOOL_OVERHEAD + self.tool.len() + self.description.len()
    }
}

/// An operation whose input schema is not yet put together.
pub(crate) struct Draft {
    pub operation: Operation,
    pub arguments: Vec<Argument>,
}

impl Draft {
    pub fn bytes(&self) -> usize {
        self.operation.bytes() + self.arguments.iter().map(Argument::bytes).sum::<usize>()
    }
}

/// Where an operation stands in its document.
pub(crate) struct Source<'a> {
    pub root: &'a Value,
    pub path: &'a str,
    pub item: &'a Value,
    pub method: &'a str,
}

impl<'a> Source<'a> {
    /// Its `operationId`, or else one such as `get_pets_id`.
    pub fn id(&self) -> String {
        match text(&self.item[self.method]["operationId"]) {
            "" => plain_name(&format!("{} {}", self.method, self.path)),
            id => id.into(),
        }
    }

    /// The error is the reason to skip it.
    pub fn draft(&self, id: &str, settings: &OpenApi, schemas: &mut Schemas) -> Result<Draft, String> {
        let own = &self.item[self.method];
        self.check(id, own, settings)?;
        let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
        let body = self.body(own, schemas)?;
        let declared = self.parameters(own, settings)?;
        let mut wishes = HashMap::<_, usize>::from_iter(body.iter().map(|_| (Body::ARGUMENT.to_owned(), 1)));
        declared.iter().for_each(|(_, each)| *wishes.entry(plain_name(text(&each["name"]))).or_default() += 1);
        let mut taken = HashSet::new();
        for (place, each) in declared {
            let name = text(&each["name"]);
            let mut argument = plain_name(name);
            if argument.is_empty() || wishes[&argument] > 1 {
                argument = format!("{}_{argument}", text(&each["in"]));
            }
            argument.truncate(MAX_ARGUMENT_CHARS);
            if !taken.insert(argument.clone()) {
                return Err(format!("two of its parameters would both be the argument `{argument}`"));
            }
            let (style, schema) = style(place, each).map_err(|why| format!("its parameter `{name}` {why}"))?;
            let required = place == Place::Path || each["required"] == true;
            arguments.push(schemas.argument(&argument, schema, &each["description"], required)?);
            let explode = each["explode"].as_bool().unwrap_or(style == Style::Form);
            parameters.push(Parameter { argument, name: name.into(), place, style, explode });
        }
        let (body, argument) = body.unzip();
        arguments.extend(argument);
        let method = self.method.to_uppercase();
        let operation = Operation {
            tool: format!("op_{id}"),
            description: description(own, &format!("{method} {}", self.path)),
            method,
            path: self.path.into(),
            parameters,
            body,
            input_schema: Value::Null,
        };
        Ok(Draft { operation, arguments })
    }

    fn check(&self, id: &str, own: &Value, settings: &OpenApi) -> Result<(), String> {
        let elsewhere = servers(own).next().or_else(|| servers(self.item).next()).filter(|server| {
            let same = |other: &str| other.trim_end_matches('/') == server.as_str().trim_end_matches('/');
            !same(&settings.url) && !servers(self.root).any(|usual| same(usual.as_str()))
        });
        let is_dots = |segment: &str| matches!(segment, "." | "..");
        Err(match elsewhere {
            _ if !own.is_object() => "it is not a mapping".into(),
            _ if id.len() > MAX_ID_BYTES || id.contains(char::is_control) => {
                format!("its id is not at most {MAX_ID_BYTES} printable bytes")
            }
            _ if !self.path.starts_with('/') || self.path.contains(['?', '#']) || self.path.split('/').any(is_dots) => {
                "a path starts with `/`, and has no `?`, `#`, `.` or `..`".into()
            }
            _ if self.method == "trace" => "its answer would show the credentials".into(),
            Some(server) => format!("it has a server of its own, {server}"),
            None => return Ok(()),
        })
    }

    /// Those that the model gives: the path's own, then the operation's, which replace them.
    fn parameters(&self, own: &'a Value, settings: &OpenApi) -> Result<Vec<(Place, &'a Value)>, String> {
        let listed = [self.item, own].map(|holder| items(&holder["parameters"]));
        if listed[0].len() + listed[1].len() > MAX_PARAMETERS {
            return Err(format!("it is over the limit of {MAX_PARAMETERS} parameters"));
        }
        let is_set =
            |name: &str| settings.headers.keys().chain(&settings.credentials).any(|set| set.eq_ignore_ascii_case(name));
        let mut found: Vec<(Place, &Value)> = Vec::new();
        for each in listed.into_iter().flatten() {
            let each = resolve(self.root, each)?;
            let name = text(&each["name"]);
            let place = match text(&each["in"]) {
                _ if name.is_empty() => return Err("one of its parameters has no name".into()),
                "path" if self.path.contains(&format!("{{{name}}}")) => Place::Path,
                "path" => continue,
                "query" if is_set(&format!("?{name}")) => continue,
                "query" => Place::Query,
                "header" if is_set(name) || OWN_HEADERS.split(' ').any(|own| own.eq_ignore_ascii_case(name)) => {
                    continue;
                }
                "header" if HeaderName::try_from(name).is_ok() => Place::Header,
                "header" => return Err(format!("`{name}` is not a name for a header")),
                "cookie" if each["required"] != true || is_set("cookie") => continue,
                "cookie" => return Err(format!("it needs the cookie `{name}`, and the manifest sets no `Cookie`")),
                other => return Err(format!("its parameter `{name}` is in `{other}`, which OpenAPI 3 does not have")),
            };
            found.retain(|(other_place, other)| (*other_place, text(&other["name"])) != (place, name));
            found.push((place, each));
        }
        for hole in self.path.split('{').skip(1) {
            let (name, _) = hole.split_once('}').ok_or("its path has a `{` without a `}`")?;
            if !found.iter().any(|(place, each)| *place == Place::Path && text(&each["name"]) == name) {
                return Err(format!("it declares no parameter for `{{{name}}}`"));
            }
        }
        Ok(found)
    }

    fn body(&self, own: &Value, schemas: &mut Schemas) -> Result<Option<(Body, Argument)>, String> {
        let body = resolve(self.root, &own["requestBody"])?;
        let Some((first, _)) = fields(&body["content"]).next() else { return Ok(None) };
        let offers = fields(&body["content"]).filter_map(|(name, media)| Some((encoding(name)?, name, media)));
        // A JSON Patch is a list, but Kubernetes offers it with the schema of a merge patch.
        let misfits = |name: &str, media: &Value| {
            name.contains("json-patch") && resolve(self.root, &media["schema"]).is_ok_and(|it| it["type"] == "object")
        };
        let Some((encoding, name, media)) =
            offers.min_by_key(|(encoding, name, media)| (*encoding, misfits(name, media), name.contains('*')))
        else {
            return Err(format!("its body is {first}; only JSON, URL-encoded forms and text can be sent"));
        };
        let any_text = json!({"type": "string", "description": format!("Sent as {name}.")});
        let is_text = || resolve(self.root, &media["schema"]).is_ok_and(|schema| schema["type"] == "string");
        let schema = if encoding == Encoding::Text && !is_text() { &any_text } else { &media["schema"] };
        let argument = schemas.argument(Body::ARGUMENT, schema, &body["description"], body["required"] == true)?;
        let media_type = match encoding {
            Encoding::Text if name.contains('*') => "text/plain",
            _ if name.contains('*') => "application/json",
            _ => name,
        };
        let deep = fields(&media["encoding"]).filter(|(_, field)| field["style"] == "deepObject");
        let deep_fields = deep.map(|(name, _)| name.clone()).collect();
        Ok(Some((Body { media_type: media_type.into(), encoding, deep_fields }, argument)))
    }
}

fn encoding(media_type: &str) -> Option<Encoding> {
    match media_type.split(';').next()?.trim().to_lowercase().as_str() {
        "application/json" | "text/json" | "application/*" | "*/*" => Some(Encoding::Json),
        "application/x-www-form-urlencoded" => Some(Encoding::Form),
        "application/xml" | "application/yaml" | "application/x-ndjson" => Some(Encoding::Text),
        other if other.ends_with("+json") => Some(Encoding::Json),
        other => (other.starts_with("text/") || other.ends_with("+xml")).then_some(Encoding::Text),
    }
}

/// With the parameter's schema.
fn style(place: Place, parameter: &Value) -> Result<(Style, &Value), String> {
    if let Some((media_type, media)) = fields(&parameter["content"]).next() {
        return match encoding(media_type) {
            Some(Encoding::Json) => Ok((Style::Json, &media["schema"])),
            _ => Err(format!("is {media_type}, and only JSON can be sent there")),
        };
    }
    let style = match (place, text(&parameter["style"])) {
        (Place::Path | Place::Header, "" | "simple") => Style::Simple,
        (Place::Path, "label") => Style::Label,
        (Place::Path, "matrix") => Style::Matrix,
        (Place::Query, "" | "form") => Style::Form,
        (Place::Query, "spaceDelimited") => Style::SpaceDelimited,
        (Place::Query, "pipeDelimited") => Style::PipeDelimited,
        (Place::Query, "deepObject") => Style::DeepObject,
        (_, other) => return Err(format!("has the style `{other}`, which does not fit its place")),
    };
    Ok((style, &parameter["schema"]))
}

fn description(operation: &Value, route: &str) -> String {
    let deprecated = if operation["deprecated"] == true { "Deprecated." } else { "" };
    let mut parts = vec![deprecated, text(&operation["summary"]), text(&operation["description"])];
    parts.retain(|part| !part.is_empty());
    parts.dedup();
    let parts: Vec<_> = parts.iter().map(|part| format!("{part:.MAX_DESCRIPTION_CHARS$}")).collect();
    let words = if parts.is_empty() { route.to_owned() } else { parts.join("\n\n") };
    words.chars().take(MAX_DESCRIPTION_CHARS).collect()
}
