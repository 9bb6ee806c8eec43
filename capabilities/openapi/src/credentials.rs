//! What the host adds to a request: the manifest's headers, and the secrets that the operation asks for.

use std::{collections::BTreeMap, env};

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_manifest::OpenApi;
use capmesh_openapi::{Operation, Scheme, Schemes};
use capmesh_sdk::{Error, Result};

pub struct Credentials {
    schemes: Schemes,
    /// What every request carries: a header's name, or `?name` for a query parameter, to its value.
    fixed: BTreeMap<String, String>,
    /// By scheme.
    chosen: BTreeMap<String, String>,
    /// The keys of both.
    held: Vec<String>,
    /// The manifest gives secrets to schemes. Without any, a document's `security` decides nothing.
    follows_security: bool,
    /// Each as it is sent, and as it was given.
    pub secrets: Vec<String>,
}

pub struct Signed {
    /// Headers, and query parameters as `?name`.
    pub values: Vec<(String, String)>,
    /// The host holds an OAuth token, and this request signs in with something else.
    pub passes_over_token: bool,
}

impl Credentials {
    /// A child that only lists its tools has no secrets.
    pub fn from_environment(settings: &OpenApi, schemes: Schemes) -> Self {
        let (mut fixed, mut chosen, mut secrets) = (settings.headers.clone(), BTreeMap::new(), Vec::new());
        for (name, given) in settings.credentials.iter().filter_map(|name| Some((name, env::var(name).ok()?))) {
            secrets.push(given.clone());
            let Some(Scheme { before, .. }) = schemes.get(name) else {
                fixed.insert(name.clone(), given);
                continue;
            };
            // A bearer token has no space, so one that has begins with its own scheme.
            let is_whole = given.trim().starts_with(before) || before == "Bearer " && given.trim().contains(' ');
            let whole = format!("{}{}", if is_whole { "" } else { before }, given.trim());
            secrets.push(whole.clone());
            chosen.insert(name.clone(), whole);
        }
        let follows_security = settings.credentials.iter().any(|name| schemes.get(name).is_some());
        let held = fixed.keys().chain(chosen.keys()).cloned().collect();
        Self { schemes, fixed, chosen, held, follows_security, secrets }
    }

    pub fn sign(&self, operation: &Operation) -> Result<Signed> {
        let names = match self.schemes.choose(&operation.security, &self.held) {
            Some(names) => names,
            None if self.follows_security => {
                let ways = Vec::from_iter(operation.security.iter().map(|way| way.join(" and "))).join(", or for ");
                let detail = format!("nothing was sent: this operation needs a secret for {ways}");
                return Err(Error::failed("not_configured", detail));
            }
            None => Vec::new(),
        };
        let is_oauth = |name: &String| self.schemes.get(name).is_some_and(|scheme| scheme.is_oauth);
        let passes_over_token = self.held.iter().any(is_oauth) && !names.iter().copied().any(is_oauth);
        let mut values = Vec::from_iter(self.fixed.clone());
        for (scheme, value) in names.iter().filter_map(|name| self.schemes.get(name).zip(self.chosen.get(*name))) {
            let other = values.iter().position(|(place, _)| place.eq_ignore_ascii_case(&scheme.place));
            let value = match other.map(|at| values.remove(at)) {
                Some((_, cookies)) if scheme.is_cookie() => format!("{cookies}; {value}"),
                _ => value.clone(),
            };
            values.push((scheme.place.clone(), value));
        }
        Ok(Signed { values, passes_over_token })
    }
}

/// Base64 has no colon, so `Basic user:password` is yet to be encoded.
pub fn encoded(value: &str) -> String {
    match value.trim().strip_prefix("Basic ").filter(|pair| pair.contains(':')) {
        Some(pair) => format!("Basic {}", BASE64_STANDARD.encode(pair)),
        None => value.trim().into(),
    }
}
