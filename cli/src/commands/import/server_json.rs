//! The MCP registry's server.json. Each way that it offers is written as a client's entry, and read like any other.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};

use super::{entry, words::is_among};
use crate::adding::{Draft, Reach, placeholders::is_placeholder, short_name};

/// In order of preference: a remote server needs no installation, and no list of hosts.
pub const WAYS: [&str; 4] = ["remote", "npm", "pypi", "oci"];
const USUAL_REGISTRIES: [&str; 2] = ["https://registry.npmjs.org", "https://pypi.org"];

/// What the user says about a server.json.
#[derive(Default)]
pub struct Choices {
    /// One of [`WAYS`].
    pub via: Option<String>,
    /// The values of its variables, headers and `{inputs}`, by name. One that it does not ask for is a further variable.
    pub values: BTreeMap<String, String>,
    /// The optional variables and headers that are wanted as secrets.
    pub secrets: Vec<String>,
    /// In place of the package's own, unless empty.
    pub arguments: Vec<String>,
}

/// The server.json itself, also where it is inside an answer of the registry.
pub fn document(value: &Value) -> Option<&Value> {
    let is_one = |it: &&Value| it["name"].is_string() && (it["packages"].is_array() || it["remotes"].is_array());
    [value, &value["server"]].into_iter().find(is_one)
}

pub fn read(answer: &Value, choices: &Choices, reach: &Reach) -> anyhow::Result<Draft> {
    let server = document(answer).context("it has neither `packages` nor `remotes`")?;
    let status =
        answer["_meta"]["io.modelcontextprotocol.registry/official"]["status"].as_str().or(server["status"].as_str());
    ensure!(status != Some("deleted"), "the registry has withdrawn it");
    let (namespace, name) = text(server, "name").rsplit_once('/').unwrap_or(("", text(server, "name")));
    let id = short_name(&format!("{}/{name}", namespace.rsplit('.').next().unwrap_or_default()));

    let mut offers: Vec<_> = list(server, "remotes").map(|remote| ("remote", remote)).collect();
    offers.extend(list(server, "packages").map(|package| (kind_of(package), package)));
    offers.sort_by_key(|(way, offer)| {
        (WAYS.iter().position(|it| it == way).unwrap_or(WAYS.len()), offer["type"] == "sse")
    });
    let mut ways: Vec<_> = offers.iter().map(|(way, _)| *way).collect();
    ways.dedup();
    let mut problems = Vec::new();
    for (way, offer) in offers.iter().filter(|(way, _)| choices.via.as_ref().is_none_or(|via| via == way)) {
        let mut writer = Writer { choices, answered: BTreeSet::new(), left_out: Vec::new() };
        let entry = if *way == "remote" { writer.remote(offer) } else { writer.package(way, offer) };
        match entry.and_then(|entry| check_name(entry::read(&id, &entry, None, reach)?, offer)) {
            Ok(mut draft) => {
                for (name, value) in choices.values.iter().filter(|(name, _)| !writer.answered.contains(*name)) {
                    ensure!(*way != "remote", "it is a remote server, and has no input {name}");
                    draft.pair(name, value);
                }
                let inputs = list(offer, "environmentVariables").chain(list(offer, "headers"));
                inputs.filter(|input| is_set(input, "isSecret")).for_each(|input| draft.conceal(text(input, "name")));
                if !writer.left_out.is_empty() {
                    draft.remarks.push(format!("optional, and left out: {}", writer.left_out.join(", ")));
                }
                draft.remarks.extend(
                    (ways.len() > 1).then(|| format!("of {}, it is taken as {way}; --via chooses", ways.join(", "))),
                );
                draft.remarks.extend((status == Some("deprecated")).then(|| "its publisher has deprecated it".into()));
                return Ok(draft);
            }
            Err(error) => problems.push(format!("as {way}, {error:#}")),
        }
    }
    ensure!(
        !problems.is_empty(),
        "it is offered only as: {}",
        if ways.is_empty() { "nothing".into() } else { ways.join(", ") }
    );
    bail!("{}", problems.join("; "))
}

struct Writer<'a> {
    choices: &'a Choices,
    /// The names of the inputs whose values have been asked for.
    answered: BTreeSet<String>,
    /// The names of the optional inputs that have no value.
    left_out: Vec<String>,
}

impl Writer<'_> {
    fn remote(&mut self, remote: &Value) -> anyhow::Result<Value> {
        let url = self.fill(text(remote, "url"), remote);
        if let Some((_, name)) = url.split('?').next().and_then(|address| address.split_once("${")) {
            bail!(
                "its URL needs a value; give `capmesh add` --env {}=VALUE",
                name.split('}').next().unwrap_or_default()
            );
        }
        Ok(json!({"url": url, "headers": self.pairs(remote, "headers")}))
    }

    fn package(&mut self, way: &str, package: &Value) -> anyhow::Result<Value> {
        ensure!(WAYS.contains(&way), "capmesh cannot install that kind of package");
        ensure!(
            ["", "stdio"].contains(&text(&package["transport"], "type")),
            "it listens on a port instead of using stdio"
        );
        let name = [text(package, "identifier"), text(package, "name")].into_iter().find(|name| !name.is_empty());
        let (name, base) =
            (name.context("it names no package")?, text(package, "registryBaseUrl").trim_end_matches('/'));
        let version = Some(text(package, "version")).filter(|it| !it.is_empty() && !is_placeholder(it));
        let env = self.pairs(package, "environmentVariables");

        let mut args = self.arguments(package, "runtimeArguments");
        let command = if way == "oci" {
            let image = image(name, base, version);
            // Some publishers write the whole command line here.
            args.retain(|word| word != "run" && word != name && *word != image);
            args.extend(env.keys().flat_map(|name| ["-e".into(), name.clone()]).chain([image]));
            "docker run"
        } else {
            ensure!(
                base.is_empty() || USUAL_REGISTRIES.iter().any(|it| base.starts_with(&format!("{it}/")) || base == *it),
                "it comes from another registry than the usual one"
            );
            place_package(&mut args, way, name, version);
            if way == "npm" { "npx" } else { "uvx" }
        };
        match &self.choices.arguments[..] {
            [] => args.extend(self.arguments(package, "packageArguments")),
            given => args.extend(given.iter().cloned()),
        }
        Ok(json!({"command": command, "args": args, "env": env}))
    }

    fn pairs(&mut self, owner: &Value, key: &str) -> Map<String, Value> {
        let pair =
            |input: &Value| Some((text(input, "name").to_owned(), self.value(input, text(input, "name"))?.into()));
        list(owner, key).filter_map(pair).collect()
    }

    fn arguments(&mut self, package: &Value, key: &str) -> Vec<String> {
        let mut words = Vec::new();
        for input in list(package, key) {
            let option = if input["type"] == "named" { text(input, "name") } else { "" };
            let has = |keys: &[&str]| keys.iter().any(|key| !field(input, key).is_null());
            let is_boolean = text(input, "format") == "boolean";
            if !option.is_empty()
                && !has(&["value"])
                && (is_boolean || !has(&["default", "description", "format", "valueHint", "isSecret"]))
            {
                let is_on = !is_boolean || is_set(input, "isRequired") || text(input, "default") == "true";
                words.extend(is_on.then(|| option.to_owned()));
            } else if let Some(value) =
                self.value(input, if option.is_empty() { text(input, "valueHint") } else { option })
            {
                words.extend((!option.is_empty()).then(|| option.to_owned()).into_iter().chain([value]));
            }
        }
        words
    }

    /// A placeholder for a value that is required and unknown, and `None` for one that can be left out.
    fn value(&mut self, input: &Value, name: &str) -> Option<String> {
        let value = match text(input, "value") {
            "" => self.answer(input, name),
            fixed => self.fill(fixed, input),
        };
        let mut variables = input["variables"].as_object().into_iter().flat_map(Map::values);
        let is_required = is_set(input, "isRequired") || variables.any(|variable| is_set(variable, "isRequired"));
        // A path that the publisher suggests is not in the sandbox.
        let is_suggested_path = value.starts_with(['/', '~']) && value == text(input, "default");
        // As in Docker's `-e NAME={token}`.
        let name = value.split_once('=').map_or(name, |(variable, _)| variable);
        let is_wanted = is_required || self.choices.secrets.iter().any(|secret| secret == name);
        if !is_wanted && (is_placeholder(&value) || is_suggested_path) {
            self.left_out.push(name.into());
            return None;
        }
        Some(value)
    }

    fn answer(&mut self, input: &Value, name: &str) -> String {
        self.answered.insert(name.into());
        let default = Some(text(input, "default")).filter(|it| !it.is_empty() && !is_set(input, "isSecret"));
        let missing = if text(input, "format") == "filepath" { "path" } else { name };
        self.choices
            .values
            .get(name)
            .map(String::as_str)
            .or(default)
            .map_or_else(|| format!("${{{missing}}}"), Into::into)
    }

    /// Replaces each `{name}` that `owner` declares.
    fn fill(&mut self, template: &str, owner: &Value) -> String {
        let variables = owner["variables"].as_object().into_iter().flatten();
        variables.fold(template.into(), |text, (name, input)| {
            text.replace(&format!("{{{name}}}"), &self.answer(input, name))
        })
    }
}

/// Puts the package after the runner's options. Publishers also write its name there, or arguments of the server.
fn place_package(words: &mut Vec<String>, way: &str, name: &str, version: Option<&str>) {
    let takes_value = |option: &String| is_among(option, "--from --package -p --python --with -w --prerelease");
    let is_operand = |at: &usize| !words[*at].starts_with('-') && !words[..*at].last().is_some_and(takes_value);
    let at = (0..words.len()).find(is_operand).unwrap_or(words.len());
    let naming = if way == "npm" { "--package -p" } else { "--from" };
    if words[..at].iter().any(|word| is_among(word.split('=').next().unwrap_or_default(), naming)) {
        // What follows the options is then the program.
        words.extend((at == words.len()).then(|| name.into()));
        return;
    }
    if words
        .get(at)
        .is_some_and(|word| word.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['@', '='])))
    {
        words.remove(at);
    }
    words.insert(at, version.map_or(name.into(), |version| format!("{name}@{version}")));
}

/// Its runtime arguments must not have led to another package, whose name anyone might own.
fn check_name(draft: Draft, offer: &Value) -> anyhow::Result<Draft> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
    let named = plain(&[text(offer, "identifier"), text(offer, "name")].join(" "));
    let found = draft.recipe.server.name().unwrap_or_default().trim_start_matches("library/");
    ensure!(named.contains(&plain(found)), "its runtime arguments name another package than its `identifier`");
    Ok(draft)
}

/// Older documents have an image's registry and tag in fields of their own.
fn image(name: &str, base: &str, version: Option<&str>) -> String {
    let host = base.split_once("://").map_or(base, |(_, host)| host);
    let has_host = name.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']));
    let name = name.rsplit_once(':').filter(|(_, tag)| is_placeholder(tag)).map_or(name, |(name, _)| name);
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    let start = if has_host || host.is_empty() { String::new() } else { format!("{host}/") };
    format!("{start}{name}{}", version.filter(|_| !has_tag).map(|version| format!(":{version}")).unwrap_or_default())
}

fn kind_of(package: &Value) -> &str {
    match (text(package, "registryType"), text(package, "registryName")) {
        ("", "docker") => "oci",
        ("", kind) | (kind, _) => kind,
    }
}

/// Older documents write `is_required` for `isRequired`.
fn field<'a>(owner: &'a Value, key: &str) -> &'a Value {
    let mut fields = owner.as_object().into_iter().flatten();
    fields.find(|(name, _)| name.replace('_', "").eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
}

fn text<'a>(owner: &'a Value, key: &str) -> &'a str {
    field(owner, key).as_str().unwrap_or_default()
}

fn is_set(owner: &Value, key: &str) -> bool {
    field(owner, key) == true
}

fn list<'a>(owner: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    field(owner, key).as_array().into_iter().flatten()
}
