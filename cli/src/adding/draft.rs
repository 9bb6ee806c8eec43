//! Sorts the values that a user gave for a server into a recipe and its tokens. No message here quotes a token.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use capmesh_proto::registry::v1::{ApplyRequest, CapabilitySpec};
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::{
    Destination, Reach, Recipe, Server,
    arguments::{Argument, split_option},
    databases,
    known::Known,
    placeholders::{is_path_placeholder, is_placeholder, stands_for_secret},
    recipe::setting_key,
    tokens::{holds_token, is_plain, is_secret_name, is_secret_option},
};
use crate::output;

/// They stay in the manifest, so that the secret is the bare token.
const SCHEMES: [&str; 4] = ["bearer ", "basic ", "token ", "apikey "];

pub struct Draft {
    pub recipe: Recipe,
    /// The values that were given for the recipe's secrets, by variable or header.
    pub tokens: BTreeMap<String, String>,
    pub remarks: Vec<String>,
}

impl Draft {
    pub fn new(id: String, server: Server, reach: Reach) -> Self {
        let (args, plain, secrets, tenant_only) = Default::default();
        let recipe = Recipe { id, server, args, plain, secrets, tenant_only, reach };
        Self { recipe, tokens: BTreeMap::new(), remarks: Vec::new() }
    }

    /// A remote server, and its URL without the parameters that have become secrets.
    pub fn remote(id: String, url: &str, reach: Reach) -> (Self, String) {
        let url = url.trim().split('#').next().unwrap_or_default();
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut plain, mut secret) = (Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = form_urlencoded::parse(pair.as_bytes()).next().unwrap_or_default();
            if pair.contains('=') && (is_secret_name(&name) || is_placeholder(&value) || holds_token(&value)) {
                secret.push((format!("?{name}"), value));
            } else {
                plain.push(pair);
            }
        }
        let url = if plain.is_empty() { address.into() } else { format!("{address}?{}", plain.join("&")) };
        let mut draft = Self::new(id, Server::Remote { url: url.clone(), oauth: false }, reach);
        secret.iter().for_each(|(name, value)| draft.secret(name, "", value));
        (draft, url)
    }

    /// A variable or a header.
    pub fn pair(&mut self, name: &str, value: &str) {
        if is_placeholder(value) && Known::of(&self.recipe.server).env.iter().any(|(known, _)| *known == name) {
            self.remarks.push(format!("{name} is only a placeholder, so capmesh chooses its value"));
        } else if is_plain(name, value) && !is_placeholder(value) && !self.recipe.secrets.contains_key(name) {
            self.recipe.plain.insert(name.into(), value.into());
        } else if name.eq_ignore_ascii_case("authorization") && SCHEMES.contains(&&*format!("{value} ").to_lowercase())
        {
            self.secret(name, &format!("{value} "), "");
        } else {
            let scheme =
                SCHEMES.iter().find_map(|it| value.get(..it.len()).filter(|start| start.eq_ignore_ascii_case(it)));
            let (scheme, value) = value.split_at(scheme.map_or(0, str::len));
            self.secret(name, scheme, value);
        }
    }

    /// A secret that the user asks for, which a subject may set too.
    pub fn declare(&mut self, name: &str) {
        let is_bearer =
            matches!(self.recipe.server, Server::Remote { .. }) && name.eq_ignore_ascii_case("authorization");
        let before = if is_bearer { "Bearer " } else { "" };
        self.recipe.tenant_only.remove(name);
        self.recipe.plain.remove(name);
        let known = self.recipe.secrets.entry(name.into()).or_default();
        if known.is_empty() {
            *known = before.into();
        }
    }

    /// As [`Self::declare`], with its value unless that is empty.
    pub fn declare_with(&mut self, name: &str, value: &str) {
        self.declare(name);
        // A value with a scheme of its own gets no `Bearer` before it.
        if name.eq_ignore_ascii_case("authorization") && value.trim().contains(' ') {
            self.pair(name, value.trim());
        } else if !value.is_empty() {
            self.tokens.entry(name.into()).or_insert(value.into());
        }
    }

    /// Makes a secret of a variable or header whose name and value gave no sign of one.
    pub fn conceal(&mut self, name: &str) {
        if let Some(value) = self.recipe.plain.remove(name) {
            self.secret(name, "", &value);
        }
    }

    /// An argument that holds a key becomes a secret. In one that was `copied` from a file, so does a placeholder.
    pub fn arguments(&mut self, words: &[String], copied: bool) -> anyhow::Result<()> {
        for (at, word) in words.iter().enumerate() {
            let (text, value) = split_option(word);
            let previous = words[..at].last().filter(|option| option.starts_with('-') && !option.contains('='));
            let option = match previous {
                _ if !text.is_empty() => text.trim_end_matches('='),
                Some(option) if !word.starts_with('-') => option,
                _ => "",
            };
            let is_missing = copied && is_placeholder(value);
            if is_missing && Known::of(&self.recipe.server).takes_folders {
                self.remarks.push(format!("argument {} is only a placeholder, and is left out", at + 1));
                continue;
            }
            ensure!(
                !is_missing || !is_path_placeholder(value),
                "argument {} is a placeholder for a path; write the real one, and give --mount",
                at + 1
            );
            // An id is as random as a key, but opens nothing.
            let may_be_key = !option.to_lowercase().ends_with("-id") && (!text.is_empty() || !word.starts_with("--"));
            let follows_secret_option = previous.is_some_and(|it| !word.starts_with('-') && is_secret_option(it, word));
            if follows_secret_option {
                self.secret_argument(previous.map_or("", String::as_str), at, "", word);
            } else if is_missing || is_secret_option(option, value) || may_be_key && holds_token(value) {
                self.secret_argument(option, at, text, value);
            } else {
                self.recipe.args.push(Argument::plain(word.clone()));
            }
        }
        Ok(())
    }

    fn secret_argument(&mut self, option: &str, at: usize, text: &str, value: &str) {
        let option = setting_key(option.trim_start_matches('-')).to_uppercase();
        let mut variable = format!("ARG_{option}");
        if option.is_empty() || self.recipe.secrets.contains_key(&variable) {
            variable = format!("{}_{}", variable.trim_end_matches('_'), at + 1);
        }
        self.secret(&variable, "", value);
        // Any other argument, such as a positional one, could be set to an option that the operator has left out.
        if !is_secret_name(&option) {
            self.recipe.tenant_only.insert(variable.clone());
        }
        self.recipe.args.push(Argument { text: text.into(), secret: Some(variable) });
    }

    fn secret(&mut self, name: &str, before: &str, value: &str) {
        self.recipe.secrets.insert(name.into(), before.into());
        if before.is_empty() && !is_secret_name(name) && !holds_token(value) {
            self.recipe.tenant_only.insert(name.into());
        }
        if value.trim().is_empty()
            || is_placeholder(value)
            || is_secret_option(name, value) && stands_for_secret(name, value)
        {
            self.remarks.push(format!("{name} has no value, so it is a secret for you to set"));
        } else {
            self.tokens.insert(name.into(), value.into());
        }
    }

    /// Lets a sandbox reach the databases that these name.
    pub fn open_databases(&mut self, words: &[String], variables: &BTreeMap<String, String>) {
        let reach = &mut self.recipe.reach;
        let in_urls = words.iter().chain(variables.values()).flat_map(|text| databases::in_urls(text));
        for rule in in_urls.chain(databases::in_variables(variables)) {
            if !reach.allow_net && !reach.egress.contains(&rule) {
                self.remarks
                    .push(format!("it may reach {rule}; a private address also needs the mesh's --allow-private"));
                reach.egress.push(rule);
            }
        }
    }

    /// Adds the capability, stores its tokens, and says which secrets are left to set.
    pub async fn add(self, destination: &Destination) -> anyhow::Result<()> {
        let Self { mut recipe, tokens, .. } = self;
        destination.add(&mut recipe).await?;
        let keeper = destination.keeper().filter(|_| !tokens.is_empty());
        if let Some(tenant) = keeper {
            let spec = CapabilitySpec { config_json: settings_json(&tokens), ..Default::default() };
            let capabilities = [(recipe.id.clone(), spec)].into();
            let request = ApplyRequest { tenant: tenant.into(), capabilities, ..Default::default() };
            let stored = destination.connection.access()?.apply(request).await;
            stored.context("it was added, but its secrets were not stored")?;
            output::line(format!(
                "Stored as secrets of {tenant}: {}",
                Vec::from_iter(tokens.keys().cloned()).join(", ")
            ))?;
        } else if !tokens.is_empty() {
            output::note(format!("{}: its tokens were not stored; --secrets-for TENANT stores them", recipe.id));
        }
        let unset = recipe.secrets.keys().filter(|name| keeper.is_none() || !tokens.contains_key(*name));
        recipe.explain_secrets(unset, destination.keeper())
    }
}

/// Tokens as the values of their settings.
pub fn settings_json(tokens: &BTreeMap<String, String>) -> String {
    Value::Object(Map::from_iter(tokens.iter().map(|(name, token)| (setting_key(name), token.as_str().into()))))
        .to_string()
}
