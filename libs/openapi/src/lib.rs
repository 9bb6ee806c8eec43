//! From an OpenAPI 3.0 or 3.1 document to tools. This crate does no I/O.
//!
//! `capmesh check`, the registry and the sandboxed server all read a document here, so they agree on its tools.

mod operation;
#[cfg(test)]
mod properties;
mod schema;
mod security;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use capmesh_manifest::{Document, OpenApi, nearest};
pub use operation::{Body, Encoding, Operation, Parameter, Place, Style};
use serde_json::Value;
use url::Url;

use crate::{
    operation::{Draft, Source},
    schema::{Schemas, resolve},
};

pub const MAX_DOCUMENT_BYTES: usize = 16 << 20;
/// Of all tools together. The supervisor takes a list of 4 MiB.
const MAX_TOOLS_BYTES: usize = 3 << 20;
/// How much of the referenced schemas one tool may hold. The first that lets all tools fit is used.
const BUDGETS: [usize; 7] = [1 << 20, 64 << 10, 16 << 10, 4 << 10, 2 << 10, 1 << 10, 0];
const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

pub struct Api {
    root: Value,
}

pub struct Tools {
    pub operations: Vec<Operation>,
    /// Each operation that was skipped, with its reason, and whether schemas were cut.
    pub warnings: Vec<String>,
}

impl Api {
    /// A `file` whose name ends in `.json` is JSON, and any other YAML. The error starts with that name.
    pub fn read(file: &str, bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_DOCUMENT_BYTES {
            return Err(format!("{file}: the file is over the limit of {} MiB", MAX_DOCUMENT_BYTES >> 20));
        }
        let root: Value = if file.to_lowercase().ends_with(".json") {
            let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
            if malformed {
                return Err(format!("{file}: this is not UTF-8 text; save the file as UTF-8"));
            }
            serde_json::from_str(&text)
                .map_err(|error| format!("{file}:{}: this is not JSON: {error}", error.line()))?
        } else {
            let document = Document::parse(bytes, MAX_DOCUMENT_BYTES).map_err(|finding| {
                let key = if finding.key.is_empty() { String::new() } else { format!("{}: ", finding.key) };
                format!("{file}:{}: {key}{}", finding.line, finding.message)
            })?;
            document.root().json()
        };
        // Unquoted, 3.1 is a number.
        let version = root["openapi"].as_str().map_or_else(|| root["openapi"].to_string(), str::to_owned);
        let problem = match version.split('.').take(2).collect::<Vec<_>>()[..] {
            ["3", "0" | "1"] if root["paths"].is_object() => return Ok(Self { root }),
            ["3", "0" | "1"] => "`paths` is missing, or is not a mapping".into(),
            _ if !root["swagger"].is_null() => "this is Swagger 2.0; convert it to OpenAPI 3.0 or 3.1".into(),
            ["null"] => "this is no OpenAPI document: it has no `openapi` key with a version".into(),
            _ => format!("`openapi` is {version:.40}, and only 3.0 and 3.1 are supported"),
        };
        Err(format!("{file}: {problem}"))
    }

    pub fn title(&self) -> &str {
        text(&self.root["info"]["title"])
    }

    /// The first of `servers` that is a whole http or https URL, with its variables at their defaults.
    pub fn server(&self) -> Option<Url> {
        servers(&self.root).next()
    }

    /// Every path of the document, whether or not it has a tool.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        fields(&self.root["paths"]).map(|(path, _)| path.as_str()).filter(|path| !path.starts_with("x-"))
    }

    /// Fails only if no tool is left, or they are too many.
    pub fn tools(&self, settings: &OpenApi) -> Result<Tools, String> {
        let mut schemas = Schemas::new(&self.root);
        let (drafts, skipped) = self.drafts(settings, &mut schemas)?;
        for budget in BUDGETS {
            let fitting = fit(&drafts, &mut schemas, budget, skipped.clone());
            schemas.check_effort()?;
            match fitting {
                Some(tools) if tools.operations.is_empty() => {
                    let first = tools.warnings.first().map_or("it has no operations", String::as_str);
                    return Err(format!("no operation can be a tool: {first}"));
                }
                Some(tools) => return Ok(tools),
                None => {}
            }
        }
        Err(too_many())
    }

    fn drafts(&self, settings: &OpenApi, schemas: &mut Schemas) -> Result<(Vec<Draft>, Vec<String>), String> {
        let (mut drafts, mut skipped, mut ids, mut bytes) = (Vec::new(), Vec::new(), HashSet::new(), 0);
        let wanted: HashSet<_> = settings.operations.iter().collect();
        for path in self.paths() {
            let item = match resolve(&self.root, &self.root["paths"][path]) {
                Ok(item) => item,
                Err(why) => {
                    skipped.push(format!("skipped {path:.200}: {why}"));
                    continue;
                }
            };
            for method in METHODS.into_iter().filter(|method| item.get(method).is_some()) {
                let source = Source { root: &self.root, path, item, method };
                let id = source.id();
                let (is_wanted, is_new) = (wanted.is_empty() || wanted.contains(&id), ids.insert(id.clone()));
                if !is_wanted {
                    continue;
                }
                let taken = || Err(format!("an earlier operation has the id `{id:.200}`"));
                match if is_new { source.draft(&id, settings, schemas) } else { taken() } {
                    Ok(draft) => {
                        bytes += draft.bytes();
                        drafts.push(draft);
                    }
                    Err(why) => skipped.push(skip(&method.to_uppercase(), path, &why)),
                }
                schemas.check_effort()?;
                if bytes > MAX_TOOLS_BYTES {
                    return Err(too_many());
                }
            }
        }
        if let Some(unknown) = settings.operations.iter().find(|id| !ids.contains(*id)) {
            let near = nearest(unknown, &ids).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            return Err(format!("there is no operation `{unknown:.200}`{near}"));
        }
        Ok((drafts, skipped))
    }
}

/// `None` if the tools are too large with this budget.
fn fit(drafts: &[Draft], schemas: &mut Schemas, budget: usize, mut warnings: Vec<String>) -> Option<Tools> {
    let (mut operations, mut bytes, mut cut) = (Vec::new(), 0, 0);
    for Draft { operation, arguments } in drafts {
        match schemas.input(arguments, budget) {
            Ok((input_schema, is_whole)) => {
                cut += usize::from(!is_whole);
                bytes += operation.bytes() + input_schema.to_string().len();
                operations.push(Operation { input_schema, ..operation.clone() });
            }
            Err(why) => warnings.push(skip(&operation.method, &operation.path, &why)),
        }
        if bytes > MAX_TOOLS_BYTES {
            return None;
        }
    }
    if cut > 0 {
        let warning = format!(
            "so that all tools fit in one list, {cut} of them leave their deepest schemas for the API to check; \
             name fewer in `transport.operations` to keep those"
        );
        warnings.insert(0, warning);
    }
    Some(Tools { operations, warnings })
}

fn too_many() -> String {
    format!("its tools are over the limit of {} MiB; name fewer in `transport.operations`", MAX_TOOLS_BYTES >> 20)
}

fn skip(method: &str, path: &str, why: &str) -> String {
    format!("skipped {method} {path:.200}: {why:.500}")
}

fn servers(holder: &Value) -> impl Iterator<Item = Url> {
    items(&holder["servers"]).iter().filter_map(|server| {
        let variables = &server["variables"];
        let address =
            capmesh_manifest::render_template(text(&server["url"]), |name| match &variables[name]["default"] {
                Value::Number(port) => Some(port.to_string()),
                default => default.as_str().map(str::to_owned),
            });
        capmesh_manifest::api_url(&address?).ok()
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// What model APIs take as a name: other characters, and runs of them, become one `_`.
fn plain_name(name: &str) -> String {
    let words = name.split(|each: char| !each.is_ascii_alphanumeric() && !"_-.".contains(each));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}
