//! One server of a client's configuration, as a recipe. No message here quotes a value that could be a token.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::tokens::{holds_token, is_plain, is_secret_name};
use crate::adding::{Package, Reach, Recipe, Server};

const READ_KEYS: [&str; 10] =
    ["type", "transport", "command", "args", "env", "url", "serverUrl", "httpUrl", "headers", "disabled"];

pub struct Entry {
    pub recipe: Recipe,
    /// The values that the file gives for the recipe's secrets, by variable or header.
    pub tokens: BTreeMap<String, String>,
    pub remarks: Vec<String>,
}

impl Entry {
    pub fn read(name: &str, server: &Value, reach: &Reach) -> anyhow::Result<Self> {
        let keys = server.as_object().context("it must be an object with `command` or `url`")?.keys();
        let mut remarks: Vec<_> =
            keys.filter(|key| !READ_KEYS.contains(&key.as_str())).map(|key| format!("`{key}` is ignored")).collect();
        let mut in_query = Vec::new();
        let (kind, pairs) = match (server["command"].as_str(), url_of(server)) {
            (Some(command), None) => (local(command, &server["args"])?, "env"),
            (None, Some(url)) => (remote(url, &mut in_query)?, "headers"),
            _ => bail!("it must have either `command` or `url`"),
        };
        let id = id(name)?;
        let (mut plain, mut secrets, mut tokens) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        ensure!(server[pairs].is_object() || server[pairs].is_null(), "`{pairs}` must be an object");
        for (name, value) in server[pairs].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let value = text(value).with_context(|| format!("`{pairs}.{name}` must be text"))?;
            // Stored as a secret, such a value could never be read back to find the fault.
            ensure!(
                pairs == "env" || value.chars().all(|c| c == ' ' || c.is_ascii_graphic()),
                "the header {name} has a character outside ASCII, such as a no-break space; type it again"
            );
            if is_plain(name, &value) {
                plain.insert(name.clone(), value);
                continue;
            }
            let scheme = ["Bearer ", "Basic "].into_iter().find(|it| value.starts_with(it)).unwrap_or_default();
            secrets.insert(name.clone(), scheme.into());
            if is_placeholder(&value) || value.len() == scheme.len() {
                remarks.push(format!("the file has no value for {name}, so it is a secret for you to set"));
            } else {
                tokens.insert(name.clone(), value[scheme.len()..].to_owned());
            }
        }
        for (name, value) in in_query {
            secrets.insert(name.clone(), String::new());
            if is_placeholder(&value) || value.is_empty() {
                remarks.push(format!("the file has no value for {name}, so it is a secret for you to set"));
            } else {
                tokens.insert(name, value);
            }
        }
        let mut recipe = Recipe { id, server: kind, plain, secrets, reach: reach.clone() };
        remarks.extend(confine(&mut recipe)?);
        Ok(Self { recipe, tokens, remarks })
    }
}

/// Gives a local server only the mounts that it names, and says what else differs from running it unconfined.
fn confine(recipe: &mut Recipe) -> anyhow::Result<Option<String>> {
    let offered = std::mem::take(&mut recipe.reach.mount);
    let mut needed = Vec::new();
    for path in recipe.unseen_paths() {
        let mount = offered.iter().find(|mount| path.starts_with(mount)).with_context(|| {
            format!(
                "it uses {}, which the sandbox lacks; give --mount to show it read-only, or `capmesh add --state` it \
                 with a path under /state",
                path.display()
            )
        })?;
        if !needed.contains(mount) {
            needed.push(mount.clone());
        }
    }
    recipe.reach.mount = needed;
    let is_cut_off =
        matches!(recipe.server, Server::Package { .. }) && recipe.reach.egress.is_empty() && !recipe.reach.allow_net;
    Ok(is_cut_off.then(|| "it has no network; if it needs one, list the hosts with --egress".into()))
}

fn id(name: &str) -> anyhow::Result<String> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c)).filter(|word| !word.is_empty());
    let id = words.collect::<Vec<_>>().join("-").trim_start_matches('.').to_owned();
    ensure!(!id.is_empty(), "its name gives no id; rename it with A-Z a-z 0-9 . _ -");
    Ok(id)
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// `${input:x}` and `${env:X}` are filled in by the client, and `<YOUR_TOKEN>` was never filled in.
/// Each client has its own key for it.
pub fn url_of(server: &Value) -> Option<&str> {
    ["url", "serverUrl", "httpUrl"].into_iter().find_map(|key| server[key].as_str())
}

fn is_placeholder(text: &str) -> bool {
    text.contains("${") || (text.starts_with('<') && text.ends_with('>'))
}

/// Moves the parameters that are named like secrets to `in_query`, each name with a `?` before it.
fn remote(url: &str, in_query: &mut Vec<(String, String)>) -> anyhow::Result<Server> {
    let url = url.split('#').next().unwrap_or_default();
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let (secret, plain): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.split_once('=').is_some_and(|(name, _)| is_secret_name(name)));
    let pairs = secret.iter().flat_map(|pair| url::form_urlencoded::parse(pair.as_bytes()));
    in_query.extend(pairs.map(|(name, value)| (format!("?{name}"), value.into())));
    let url = format!("{address}?{}", plain.join("&"));
    let url = url.trim_end_matches('?');
    ensure!(!is_placeholder(url), "its URL has a placeholder that only its client can fill in; write the value");
    ensure!(!holds_token(url), "its URL seems to hold a token, which a manifest must not; send it in `headers`");
    Ok(Server::Remote { url: url.into(), oauth: false })
}

fn local(command: &str, args: &Value) -> anyhow::Result<Server> {
    let args = match args {
        Value::Null => Some(Vec::new()),
        args => args.as_array().and_then(|args| args.iter().map(text).collect()),
    };
    let args: Vec<String> = args.context("`args` must be a list of texts")?;
    // Cursor takes a whole line as `command`.
    let is_line = args.is_empty() && !command.contains(['"', '\'', '\\']);
    let mut words: Vec<&str> = if is_line { command.split_whitespace().collect() } else { vec![command] };
    words.extend(args.iter().map(String::as_str));
    let words = match &words[..] {
        [shell, "/c" | "/C", rest @ ..] if program(shell) == "cmd" => rest,
        all => all,
    };
    let (runner, words) = words.split_first().context("`command` is empty")?;
    let (parse, package_options): (fn(&str) -> _, &[&str]) = match program(runner).as_str() {
        "npx" | "bunx" => (Package::npm, &["-p", "--package"]),
        "uvx" => (Package::pypi, &["--from"]),
        _ => bail!(
            "only servers that npx or uvx starts, and those with a `url`, can be imported; put this one in a folder \
             with a manifest (`capmesh new` makes one)"
        ),
    };

    let (mut words, mut from) = (words.iter().copied(), None);
    let first = loop {
        let word = words.next().context("it names no package")?;
        let (option, value) = word.split_once('=').map_or((word, None), |(option, value)| (option, Some(value)));
        match option {
            "-y" | "--yes" | "-q" | "--quiet" | "--silent" | "--" => {}
            _ if package_options.contains(&option) && from.is_none() => from = value.or_else(|| words.next()),
            _ if option.starts_with('-') => bail!("the option {option} has no counterpart; use `capmesh add`"),
            _ => break word,
        }
    };
    let package = parse(from.unwrap_or(first)).context("its package is a path or a URL, and not in a registry")?;
    let args: Vec<_> = words.map(String::from).collect();
    for (at, arg) in args.iter().enumerate() {
        let follows_option = at > 0 && args[at - 1].starts_with('-') && is_secret_name(&args[at - 1]);
        ensure!(!is_placeholder(arg), "an argument is a placeholder that only its client can fill in; write the value");
        ensure!(
            !(holds_token(arg) || follows_option && !arg.starts_with('-')),
            "an argument seems to hold a token, which a manifest must not; move it to `env`, or use `capmesh add`"
        );
        ensure!(
            !arg.starts_with('~') && arg.get(1..3).is_none_or(|drive| drive != ":\\"),
            "an argument is a path in a home or on Windows, which the sandbox lacks; write an absolute path, and give --mount"
        );
    }
    Ok(Server::Package { package, bin: from.map(|_| first.into()), runtime: None, args })
}

/// `npx` for `C:\Program Files\nodejs\npx.cmd`.
fn program(command: &str) -> String {
    let name = command.trim().rsplit(['/', '\\']).next().unwrap_or_default().to_lowercase();
    name.trim_end_matches(".cmd").trim_end_matches(".exe").into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_in_a_url_s_query_becomes_a_secret() {
        let server = json!({"url": "https://example.com/mcp?apiKey=a%2Bb&profile=x&token=${TOKEN}"});
        let Entry { recipe, tokens, .. } = Entry::read("x", &server, &Reach::default()).unwrap();
        assert_eq!(json!(tokens), json!({"?apiKey": "a+b"}));
        let manifest = recipe.manifest(None).unwrap();
        assert!(
            manifest.contains("url: https://example.com/mcp?profile=x\n") && manifest.contains("?token"),
            "{manifest}"
        );
    }

    #[test]
    fn each_way_to_start_a_package_gives_its_name_program_and_arguments() {
        for (command, args, expected) in [
            ("npx", json!(["-y", "@a/b@1", "--port", 80]), "npm:@a/b@1 None [\"--port\", \"80\"]"),
            ("npx -y b x", json!(null), "npm:b None [\"x\"]"),
            ("cmd", json!(["/c", "npx", "--package=b", "run"]), "npm:b Some(\"run\") []"),
            ("C:\\Program Files\\nodejs\\npx.cmd", json!(["b"]), "npm:b None []"),
            ("/opt/bin/uvx", json!(["b@latest"]), "pypi:b None []"),
            ("uvx", json!(["--from", "b==1", "run", "-v"]), "pypi:b==1 Some(\"run\") [\"-v\"]"),
            ("uvx", json!(["b==1"]), "pypi:b==1 None []"),
        ] {
            let Ok(Server::Package { package, bin, args, .. }) = local(command, &args) else { panic!("{command}") };
            assert_eq!(format!("{package} {bin:?} {args:?}"), expected);
        }
    }

    #[test]
    fn what_cannot_be_imported_says_why_without_its_token() {
        for (server, why) in [
            (json!({"command": "docker", "args": ["run"]}), "only servers that npx or uvx starts"),
            (json!({"command": "npx", "args": ["b", "--token", "tiger"]}), "seems to hold a token"),
            (json!({"command": "npx", "args": ["b", "${workspaceFolder}"]}), "placeholder"),
            (json!({"command": "npx", "args": ["b", "/home/me"]}), "give --mount"),
            (json!({"command": "uvx", "args": ["--with=tiger", "b"]}), "--with has no counterpart"),
            (
                json!({"command": "uvx", "args": ["--from", "git+https://tiger@example.com/x", "b"]}),
                "not in a registry",
            ),
            (json!({"url": "https://me:tiger@example.com/mcp"}), "send it in `headers`"),
            (json!({"url": "https://example.com", "headers": {"A": "Bearer\u{a0}tiger"}}), "no-break space"),
            (json!({}), "either `command` or `url`"),
        ] {
            let error = Entry::read("x", &server, &Reach::default()).err().unwrap().to_string();
            assert!(error.contains(why) && !error.contains("tiger"), "{error}");
        }
    }
}
