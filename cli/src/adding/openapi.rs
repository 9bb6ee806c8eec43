//! An OpenAPI document that is about to become a capability.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, anyhow};
use capmesh_manifest::OpenApi;
use capmesh_openapi::{Api, MAX_DOCUMENT_BYTES};

use crate::input;

pub struct Spec {
    pub bytes: Vec<u8>,
    /// Its name in the package.
    pub file: &'static str,
    pub title: String,
    pub url: String,
    pub operations: Vec<String>,
    /// As [`super::Recipe::secrets`].
    pub secrets: BTreeMap<String, String>,
    /// The manifest's `auth`, if the document has an OAuth flow.
    pub oauth: Option<serde_json::Value>,
}

impl Spec {
    /// `secrets` replace those that the document asks for. An error names the file as the user did.
    pub fn read(path: &Path, url: Option<String>, operations: Vec<String>, secrets: &[String]) -> anyhow::Result<Self> {
        let (name, bytes) = input::read(path, MAX_DOCUMENT_BYTES)?;
        let api = Api::read(&name, &bytes).map_err(anyhow::Error::msg)?;
        let url = url.or_else(|| api.server().map(Into::into));
        let url = url.with_context(|| format!("{name}: `servers` has no whole http or https URL; give --url"))?;
        let asked = api.credentials();
        let before = |name: &str| match asked.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
            Some((_, before)) => before.clone(),
            None if name.eq_ignore_ascii_case("authorization") => "Bearer ".into(),
            None => String::new(),
        };
        let secrets: BTreeMap<_, _> = match secrets {
            [] => asked.clone(),
            given => given.iter().map(|name| (name.clone(), before(name))).collect(),
        };
        for scheme in api.unserved_schemes(&secrets) {
            crate::output::note(format!(
                "warning: some operations need the security scheme `{scheme}`, which is not sent; name every credential with --secret"
            ));
        }
        let credentials = secrets.keys().cloned().collect();
        let settings = OpenApi { url, operations, credentials, ..OpenApi::default() };
        api.tools(&settings).map_err(|why| anyhow!("{name}: {why}"))?;
        Ok(Self {
            bytes,
            file: if name.to_lowercase().ends_with(".json") { "openapi.json" } else { "openapi.yaml" },
            title: api.title().into(),
            url: settings.url,
            operations: settings.operations,
            secrets,
            oauth: api.oauth(),
        })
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
