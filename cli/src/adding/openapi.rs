//! An OpenAPI document that is about to become a capability.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, anyhow};
use capmesh_manifest::{Auth, OpenApi};
use capmesh_openapi::{Api, MAX_DOCUMENT_BYTES, Scheme, Schemes, Way};
use serde_json::{Value, json};
use url::Url;

use super::recipe::setting_key;
use crate::{input, output};

pub struct Spec {
    pub bytes: Vec<u8>,
    /// Its name in the package.
    pub file: &'static str,
    pub title: String,
    pub url: String,
    pub operations: Vec<String>,
    /// As [`super::Recipe::secrets`]: one for each setting.
    pub secrets: BTreeMap<String, String>,
    /// The manifest's `transport.secrets`.
    templates: BTreeMap<String, String>,
    /// The manifest's `auth`, if the document's OAuth flow is used.
    pub oauth: Option<Value>,
}

impl Spec {
    /// `secrets` replace those that the document asks for. An error names the file as the user did.
    pub fn read(
        path: &Path,
        url: Option<String>,
        operations: Vec<String>,
        secrets: &[String],
        use_oauth: bool,
    ) -> anyhow::Result<Self> {
        let (name, bytes) = input::read(path, MAX_DOCUMENT_BYTES)?;
        let api = Api::read(&name, &bytes).map_err(anyhow::Error::msg)?;
        let url = url.or_else(|| api.server().map(Into::into));
        let url = url.with_context(|| format!("{name}: `servers` has no whole http or https URL; give --url"))?;
        let base = api.base_path();
        if !base.is_empty() && Url::parse(&url).is_ok_and(|url| url.path() == "/") {
            output::note(format!("warning: the document's paths follow {base}, which --url does not end in"));
        }
        let (token, oauth) = match api.oauth() {
            flow if use_oauth => {
                Some(flow.context("the document uses no authorizationCode or clientCredentials flow")?)
            }
            Some(_) if secrets.is_empty() => {
                output::note("The document has an OAuth flow. To use it in place of a fixed secret, add --oauth.");
                None
            }
            _ => None,
        }
        .unzip();

        let (schemes, requirements) = (api.schemes(), api.requirements(&operations));
        let mut asked = Vec::from_iter(token.clone());
        schemes.cover(&requirements, &mut asked);
        let credentials = if secrets.is_empty() { asked.clone() } else { secrets.to_vec() };
        warn_of_unserved(&schemes, &requirements, &credentials);
        if let Some(scheme) = api.unasked_schemes().first().filter(|_| credentials.is_empty()) {
            output::note(format!(
                "warning: no credential is sent, since no operation asks for the document's security scheme; \
                 to send it all the same, add --secret '{scheme}'"
            ));
        }
        let settings = OpenApi { url, operations, credentials, ..OpenApi::default() };
        api.tools(&settings).map_err(|why| anyhow!("{name}: {why}"))?;

        let mut spec = Self {
            bytes,
            file: if name.to_lowercase().ends_with(".json") { "openapi.json" } else { "openapi.yaml" },
            title: api.title().into(),
            url: settings.url,
            operations: settings.operations,
            secrets: BTreeMap::new(),
            templates: BTreeMap::new(),
            oauth,
        };
        for name in settings.credentials {
            let template = match schemes.get(&name) {
                Some(_) if token.as_ref() == Some(&name) => format!("{{{}}}", Auth::TOKEN),
                Some(scheme) => spec.declare(spec.label(&name, scheme, secrets), ""),
                None => spec.declare(name.clone(), before(&name, &schemes, &asked)),
            };
            spec.templates.insert(name, template);
        }
        Ok(spec)
    }

    /// A scheme's setting is named after its header, unless another has that name.
    fn label(&self, name: &str, scheme: &Scheme, given: &[String]) -> String {
        let own = name.trim_start_matches(Scheme::MARK).replace("%20", " ");
        let is_free = |label: &String| {
            let key = setting_key(label);
            let is_token = self.oauth.is_some() && key == Auth::TOKEN;
            !is_token && !self.secrets.keys().chain(given).any(|other| setting_key(other) == key)
        };
        let numbered = (2..).map(|number| format!("{own} {number}"));
        [scheme.place.clone(), own.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default()
    }

    /// Adds a setting, and gives the template that reads it.
    fn declare(&mut self, label: String, before: &str) -> String {
        let template = format!("{before}{{{}}}", setting_key(&label));
        self.secrets.insert(label, before.into());
        template
    }

    /// Writes what only this kind of transport has.
    pub fn complete(&self, transport: &mut Value, files: bool) {
        transport["secrets"] = json!(self.templates);
        transport["sandbox"] = json!({"files": files});
    }

    /// An id from the file's name, or from the title where the name says nothing.
    pub fn short_name(&self, path: &Path) -> String {
        let telling = |name: &str| {
            let name = name.to_lowercase();
            let words = name.split(|each: char| !each.is_ascii_alphanumeric());
            let words = words.filter(|word| !["", "openapi", "swagger", "spec", "api"].contains(word));
            Some(words.take(3).collect::<Vec<_>>().join("-")).filter(|name| !name.is_empty())
        };
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        telling(&stem).or_else(|| telling(&self.title)).unwrap_or_else(|| "api".into())
    }
}

/// The text before a secret that goes into this header of every request.
fn before<'a>(header: &str, schemes: &'a Schemes, asked: &[String]) -> &'a str {
    match asked.iter().filter_map(|name| schemes.get(name)).find(|scheme| scheme.place.eq_ignore_ascii_case(header)) {
        Some(scheme) => &scheme.before,
        None if header.eq_ignore_ascii_case("authorization") => "Bearer ",
        None => "",
    }
}

fn warn_of_unserved(schemes: &Schemes, requirements: &[Vec<Way>], credentials: &[String]) {
    const MOST: usize = 10;
    for ways in requirements.iter().filter(|ways| schemes.choose(ways, credentials).is_none()).take(MOST) {
        let is_usable = ways.iter().any(|way| way.iter().all(|name| schemes.get(name).is_some()));
        let remedy = if is_usable { "name every credential with --secret" } else { "no secret can serve that" };
        let ways = Vec::from_iter(ways.iter().map(|way| way.join(" and "))).join(", or ");
        output::note(format!("warning: some operations need the security scheme {ways}, which is not sent; {remedy}"));
    }
}
