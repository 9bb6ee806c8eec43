//! From a Swagger 2.0, OpenAPI 3.0 or OpenAPI 3.1 document to tools. This crate does no I/O.
//!
//! `capmesh check`, the registry and the sandboxed server all read a document here, so they agree on its tools.

mod body;
mod names;
mod operation;
mod parameter;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod published;
mod route;
mod schema;
mod security;
mod swagger;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::HashSet;

pub use body::{Body, Encoding, Field};
use capmesh_manifest::{Document, OpenApi, nearest};
pub use operation::Operation;
pub use parameter::{Parameter, Place, Style};
pub use route::pair_name;
pub use security::{Scheme, Schemes, Way};
use serde_json::Value;
use url::Url;

use crate::{
    operation::{Draft, Host, Source},
    route::Route,
    schema::{Schemas, resolve},
};

pub const MAX_DOCUMENT_BYTES: usize = 16 << 20;
/// Of all tools together. The supervisor takes a list of 4 MiB.
const MAX_TOOLS_BYTES: usize = 3 << 20;
/// How much of the referenced schemas one tool may hold. The first that lets all tools fit is used.
const BUDGETS: [usize; 7] = [1 << 20, 64 << 10, 16 << 10, 4 << 10, 2 << 10, 1 << 10, 0];
/// How many bytes of an argument's or a property's description are kept. The next is tried once no budget is enough.
const DESCRIPTION_BYTES: [usize; 4] = [usize::MAX, 160, 60, 0];
const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

pub struct Api {
    root: Value,
}

pub struct Tools {
    pub operations: Vec<Operation>,
    /// Each operation that was skipped, with its reason, and whether schemas were cut.
    pub warnings: Vec<String>,
}

/// With the warnings for those that were skipped.
type Drafts = (Vec<Draft>, Vec<String>);

impl Api {
    /// A `file` whose name ends in `.json` is JSON, and any other JSON or YAML. The error starts with that name.
    pub fn read(file: &str, bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_DOCUMENT_BYTES {
            return Err(format!("{file}: the file is over the limit of {} MiB", MAX_DOCUMENT_BYTES >> 20));
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            return Err(format!("{file}: this is not UTF-8 text; save the file as UTF-8"));
        }
        let mut root: Value = if file.to_lowercase().ends_with(".json") {
            serde_json::from_str(&text)
                .map_err(|error| format!("{file}:{}: this is not JSON: {error}", error.line()))?
        } else {
            // YAML refuses some JSON, such as the escaped emoji `\ud83d\ude00`.
            serde_json::from_str(&text).or_else(|_| yaml::parse(&text)).map_err(|error| {
                let line = error.location().map_or(1, |at| at.line());
                // The reader of manifests has hints for the usual slips, such as tabs.
                let hinted = Document::parse(bytes, MAX_DOCUMENT_BYTES).err().filter(|finding| finding.line == line);
                format!("{file}:{line}: {:.600}", hinted.map_or_else(|| error.to_string(), |finding| finding.message))
            })?
        };
        let key = if swagger::is_swagger(&root) { "swagger" } else { "openapi" };
        // Unquoted, 3.1 is a number.
        let version = root[key].as_str().map_or_else(|| root[key].to_string(), str::to_owned);
        let problem = match (key, &version.split('.').take(2).collect::<Vec<_>>()[..]) {
            ("openapi", ["3", "0" | "1"]) | ("swagger", ["2"] | ["2", "0"]) => {
                if key == "swagger" {
                    swagger::complete(&mut root);
                }
                if root["paths"].is_object() {
                    return Ok(Self { root });
                }
                "`paths` is missing, or is not a mapping".into()
            }
            (_, ["null"]) => "this is no OpenAPI document: it has no `openapi` or `swagger` key with a version".into(),
            _ => format!("`{key}` is {version:.40}, and only Swagger 2.0 and OpenAPI 3.0 and 3.1 are supported"),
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

    /// The path of the first of `servers`, even of one that has no host. It has no `/` at its end.
    pub fn base_path(&self) -> String {
        let relative = Some(text(&self.root["servers"][0]["url"])).filter(|url| url.starts_with('/'));
        let whole = self.server();
        whole.as_ref().map(Url::path).or(relative).unwrap_or_default().trim_end_matches('/').into()
    }

    /// Every path of the document, whether or not it has a tool.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.items().map(|(key, _)| Route::of(key).path)
    }

    fn items(&self) -> impl Iterator<Item = (&String, &Value)> {
        fields(&self.root["paths"]).filter(|(key, _)| !key.starts_with("x-"))
    }

    /// Every operation. An error is the warning for a path that cannot be read.
    fn sources(&self) -> impl Iterator<Item = Result<Source<'_>, String>> {
        self.items().flat_map(|(path, item)| match resolve(&self.root, item) {
            Ok(item) => {
                let methods = METHODS.into_iter().filter(|method| item.get(method).is_some());
                methods.map(|method| Ok(Source { root: &self.root, path, item, method })).collect()
            }
            Err(why) => vec![Err(format!("skipped {path:.200}: {why}"))],
        })
    }

    /// Fails only if no tool is left, they are too many, or the settings name what the document lacks.
    pub fn tools(&self, settings: &OpenApi) -> Result<Tools, String> {
        let schemes = self.schemes();
        let is_unknown = |name: &&String| name.starts_with(Scheme::MARK) && schemes.get(name).is_none();
        if let Some(unknown) = settings.credentials.iter().find(is_unknown) {
            let near = suggestion(unknown, schemes.names());
            return Err(format!("there is no security scheme `{unknown:.200}` that a secret can serve{near}"));
        }
        let mut unasked = self.unasked_schemes();
        unasked.retain(|name| settings.credentials.contains(name));
        let host = Host { settings, schemes, unasked };
        let mut schemas = Schemas::new(&self.root);
        for description_bytes in DESCRIPTION_BYTES {
            schemas.start_over(description_bytes);
            let Some((drafts, skipped)) = self.drafts(&host, &mut schemas)? else { continue };
            for budget in BUDGETS {
                let fitting = fit(&drafts, &mut schemas, budget, skipped.clone());
                schemas.check_effort()?;
                let Some(mut tools) = fitting else { continue };
                if tools.operations.is_empty() {
                    let first = tools.warnings.first().map_or("it has no operations", String::as_str);
                    return Err(format!("no operation can be a tool: {first}"));
                }
                if description_bytes < usize::MAX {
                    let warning = format!(
                        "so that all tools fit in one list, descriptions of arguments are cut to {description_bytes} \
                         bytes; name fewer in `transport.operations` to keep them"
                    );
                    tools.warnings.insert(0, warning);
                }
                return Ok(tools);
            }
        }
        let limit = MAX_TOOLS_BYTES >> 20;
        Err(format!("its tools are over the limit of {limit} MiB; name fewer in `transport.operations`"))
    }

    /// `None` if they are too large.
    fn drafts(&self, host: &Host, schemas: &mut Schemas) -> Result<Option<Drafts>, String> {
        let (mut drafts, mut skipped, mut ids, mut bytes) = (Vec::new(), Vec::new(), HashSet::new(), 0);
        let settings = host.settings;
        let wanted: HashSet<_> = settings.operations.iter().collect();
        for source in self.sources() {
            let Ok(source) = source.map_err(|warning| skipped.push(warning)) else { continue };
            let id = source.id();
            let (is_wanted, is_new) = (wanted.is_empty() || wanted.contains(&id), ids.insert(id.clone()));
            if !is_wanted {
                continue;
            }
            let taken = || Err(format!("an earlier operation has the id `{id:.200}`"));
            match if is_new { source.draft(&id, host, schemas) } else { taken() } {
                Ok(draft) => {
                    bytes += draft.bytes();
                    drafts.push(draft);
                }
                Err(why) => skipped.push(skip(&source.method.to_uppercase(), source.path, &why)),
            }
            schemas.check_effort()?;
            if bytes > MAX_TOOLS_BYTES {
                return Ok(None);
            }
        }
        if let Some(unknown) = settings.operations.iter().find(|id| !ids.contains(*id)) {
            return Err(format!("there is no operation `{unknown:.200}`{}", suggestion(unknown, &ids)));
        }
        Ok(Some((drafts, skipped)))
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

fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a String>) -> String {
    nearest(unknown, known).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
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
