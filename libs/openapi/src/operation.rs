//! One operation: its tool's arguments, and where each goes in the request.

use capmesh_manifest::OpenApi;
use serde_json::Value;

use crate::{
    Body, Parameter, Place, Schemes, Way, body, items,
    names::Names,
    parameter::{Given, SetByHost, given},
    plain_name,
    route::Route,
    schema::{Argument, Files, Schemas, resolve, shortened},
    security, servers,
    swagger::{self, is_swagger},
    text,
};

const MAX_ID_BYTES: usize = 200;
const MAX_PATH_BYTES: usize = 4096;
const MAX_DESCRIPTION_CHARS: usize = 1024;
const MAX_PARAMETERS: usize = 512;
/// What a tool's annotations and keys add to a list.
const TOOL_OVERHEAD: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// `op_<operationId>`
    pub tool: String,
    pub description: String,
    /// In upper case.
    pub method: String,
    /// With `{name}` for each path parameter.
    pub path: String,
    /// The pairs that the document writes into the path, such as `beta=true`. They may hold `{name}` too.
    pub query: Vec<String>,
    pub parameters: Vec<Parameter>,
    /// A call gives at most one of them.
    pub bodies: Vec<Body>,
    pub needs_body: bool,
    /// One of these ways to sign in is enough.
    pub security: Vec<Way>,
    pub input_schema: Value,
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

/// What the manifest means for every operation.
pub(crate) struct Host<'a> {
    pub settings: &'a OpenApi,
    pub schemes: Schemes,
    /// The schemes that have a secret, though no operation asks for them.
    pub unasked: Vec<String>,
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

    /// Null where it has none.
    pub fn own_security(&self) -> &'a Value {
        &self.item[self.method]["security"]
    }

    pub fn security(&self) -> &'a Value {
        Some(self.own_security()).filter(|own| own.is_array()).unwrap_or(&self.root["security"])
    }

    /// The error is the reason to skip it.
    pub fn draft(&self, id: &str, host: &Host, schemas: &mut Schemas) -> Result<Draft, String> {
        let (own, mut route) = (&self.item[self.method], Route::of(self.path));
        self.check(id, own, route.path, host.settings)?;
        let mut declared = self.parameters(own)?;
        // Each is compared with the others, and with the pairs of the path.
        schemas.spend_on_keywords(declared.len() * (declared.len() + route.pairs.len()) / 16);
        let security = self.ways(&declared, host);
        schemas.spend_on_keywords(security.iter().map(Vec::len).sum());
        let has_bearer = security.iter().flatten().any(|name| host.schemes.get(name).is_some_and(|it| it.is_oauth));

        let converted;
        let body = if is_swagger(self.root) {
            let in_body: Vec<_> =
                declared.extract_if(.., |it| matches!(text(&it["in"]), "body" | "formData")).collect();
            converted = swagger::request_body(self.root, own, &in_body, has_bearer);
            schemas.spend_on(&converted);
            &converted
        } else {
            resolve(self.root, &own["requestBody"])?
        };
        let offers = body::offers(self.root, self.method, body, schemas)?;

        let given = given(&declared, &mut route, &SetByHost::new(host.settings, &host.schemes, &security))?;
        let wishes: Vec<_> = given.iter().map(|each| (text(&each.source["in"]), text(&each.source["name"]))).collect();
        let (mut names, chosen) = Names::of(&wishes, offers.first().map(|_| Body::ARGUMENT));
        let (mut parameters, mut bodies, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
        for (each, name) in given.iter().zip(chosen) {
            let (parameter, argument) = self.parameter(each, name, has_bearer, schemas)?;
            parameters.push(parameter);
            arguments.push(argument);
        }
        let needs_body = body["required"] == true && !offers.is_empty();
        for offer in &offers {
            let name = if bodies.is_empty() { Body::ARGUMENT.into() } else { names.take(Body::UPLOAD) };
            match offer.read(name, needs_body && offers.len() == 1, [self.root, own, body], schemas) {
                Ok((body, argument)) => {
                    bodies.push(body);
                    arguments.push(argument);
                }
                Err(why) if bodies.is_empty() => return Err(why),
                // The first kind of body still works.
                Err(_) => {}
            }
        }
        let method = self.method.to_uppercase();
        let mut description = description(own, &format!("{method} {}", self.path));
        description.extend(bodies.first().map(Body::patch_note));
        if let [usual, upload] = &bodies[..] {
            description += &format!("\n\nTo send files, give `{}` in place of `{}`.", upload.argument, usual.argument);
        }
        let operation = Operation {
            tool: format!("op_{id}"),
            description,
            method,
            path: route.path.into(),
            query: route.pairs.into_iter().map(Into::into).collect(),
            parameters,
            bodies,
            needs_body,
            security,
            input_schema: Value::Null,
        };
        Ok(Draft { operation, arguments })
    }

    /// An operation that says nothing of its security may list a scheme's key among its parameters instead. It also
    /// gets the secrets that would otherwise go nowhere.
    fn ways(&self, declared: &[&Value], host: &Host) -> Vec<Way> {
        if self.security().is_array() {
            return security::ways(self.security());
        }
        let place = |it: &&Value| format!("{}{}", if it["in"] == "query" { "?" } else { "" }, text(&it["name"]));
        let places =
            Vec::from_iter(declared.iter().filter(|it| it["in"] == "query" || it["in"] == "header").map(place));
        let is_listed = |name: &&String| {
            host.schemes.get(name).is_some_and(|scheme| places.iter().any(|it| it.eq_ignore_ascii_case(&scheme.place)))
        };
        vec![
            host.settings
                .credentials
                .iter()
                .filter(|name| is_listed(name) || host.unasked.contains(name))
                .cloned()
                .collect(),
        ]
    }

    fn parameter(
        &self,
        given: &Given,
        (argument, is_renamed): (String, bool),
        has_bearer: bool,
        schemas: &mut Schemas,
    ) -> Result<(Parameter, Argument), String> {
        let Given { place, name, source } = given;
        schemas.spend_on(&source["name"]);
        let mut required = *place == Place::Path || source["in"] == "path" || source["required"] == true;
        let mut about = source["description"].as_str();
        let (style, explode, schema) = if is_swagger(self.root) {
            if has_bearer && swagger::repeats_token(source) {
                (required, about) = (false, Some(swagger::TOKEN_IS_SENT));
            }
            let (style, explode) = swagger::style(source, place.usual_style());
            (style, explode, swagger::schema(source))
        } else {
            given.style().map_err(|why| format!("its parameter `{name}` {why}"))?
        };
        let noted = is_renamed.then(|| format!("Sent as `{}`. {}", shortened(name, 100), about.unwrap_or_default()));
        let about = noted.as_deref().map(str::trim).or(about);
        let checked = schemas.argument(&argument, schema, Files::Nowhere, about, required)?;
        Ok((Parameter { argument, name: name.clone(), place: *place, style, explode }, checked))
    }

    fn check(&self, id: &str, own: &Value, path: &str, settings: &OpenApi) -> Result<(), String> {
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
            _ if !path.starts_with('/') || path.split('/').any(is_dots) || self.path.len() > MAX_PATH_BYTES => {
                format!("a path starts with `/`, has no `.` or `..`, and is at most {MAX_PATH_BYTES} bytes")
            }
            _ if self.method == "trace" => "its answer would show the credentials".into(),
            Some(server) => format!("it has a server of its own, {server}"),
            None => return Ok(()),
        })
    }

    /// The path's own, then the operation's, which replace them.
    fn parameters(&self, own: &'a Value) -> Result<Vec<&'a Value>, String> {
        let listed = [self.item, own].map(|holder| items(&holder["parameters"]));
        if listed[0].len() + listed[1].len() > MAX_PARAMETERS {
            return Err(format!("it is over the limit of {MAX_PARAMETERS} parameters"));
        }
        let key = |parameter: &'a Value| (text(&parameter["in"]), text(&parameter["name"]));
        let mut found: Vec<&Value> = Vec::new();
        for each in listed.into_iter().flatten() {
            let each = resolve(self.root, each)?;
            found.retain(|other| key(other) != key(each));
            found.push(each);
        }
        Ok(found)
    }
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
