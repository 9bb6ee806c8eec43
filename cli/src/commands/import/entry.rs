//! One server of a client's configuration, as a draft. No message here quotes a value that could be a token.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::{
    command::{self, Command},
    mcp_remote,
    words::{Words, is_among},
};
use crate::adding::{
    Draft, Origin, Reach, Server,
    placeholders::{is_placeholder, with_defaults},
    remote, short_name,
    tokens::holds_token,
};

const READ_KEYS: &str = "name type transport command args env environment envFile cwd url serverUrl httpUrl headers \
    requestInit timeout disabled enabled";
/// Cline counts `timeout` in seconds, up to this. Gemini CLI and others count milliseconds.
const MOST_SECONDS: f64 = 3600.0;

type Pairs = BTreeMap<String, String>;

/// `folder` is where the entry's relative paths start. Without one, the entry is a stranger's, and is given nothing of
/// this machine's: no files, no Git logins and no way to a database.
pub fn read(name: &str, server: &Value, folder: Option<&Path>, reach: &Reach) -> anyhow::Result<Draft> {
    let keys = server.as_object().context("it must be an object with `command` or `url`")?.keys();
    let remarks = keys.filter(|key| !is_among(key, READ_KEYS)).map(|key| format!("`{key}` is ignored")).collect();
    let mut command = Command { words: Words::new([]), env: Pairs::new(), folder: folder.map(Into::into), remarks };
    let has_command = !server["command"].is_null() && server["command"] != "";
    let mut draft = match (has_command, url_of(server)) {
        (true, None) => started(server, &mut command, reach)?,
        (false, Some(url)) => {
            // Visual Studio and JetBrains have them one level down.
            let headers = pairs(&server["requestInit"], "headers")?.into_iter().chain(pairs(server, "headers")?);
            remote(&with_defaults(url), headers.collect(), reach)?
        }
        _ => bail!("it must have either `command` or `url`"),
    };
    let found = id(name).or_else(|| id(&draft.recipe.id));
    draft.recipe.id = found.context("its name gives no id; rename it with A-Z a-z 0-9 . _ -")?;
    draft.recipe.reach.timeout = reach.timeout.or_else(|| timeout(&server["timeout"], &mut command.remarks));
    draft.remarks.splice(..0, command.remarks);
    Ok(draft)
}

/// Each client has its own key for it.
pub fn url_of(server: &Value) -> Option<&str> {
    ["httpUrl", "url", "serverUrl"].into_iter().find_map(|key| server[key].as_str().filter(|url| !url.is_empty()))
}

/// It only ever lengthens the wait, since some clients mean by it the time to connect.
fn timeout(given: &Value, remarks: &mut Vec<String>) -> Option<u16> {
    let Some(number) = text(given).and_then(|text| text.parse::<f64>().ok()).filter(|it| it.is_finite()) else {
        remarks.extend((!given.is_null()).then(|| "`timeout` is ignored, since it is no number".into()));
        return None;
    };
    let wanted = if number > MOST_SECONDS { number / 1000.0 } else { number }.ceil();
    let seconds = wanted.clamp(Reach::TIMEOUT_S.into(), Reach::MAX_TIMEOUT_S.into());
    if seconds != number {
        remarks.push(format!("`timeout` is taken as {seconds} s; --timeout sets another"));
    }
    Some(seconds as u16)
}

fn started(server: &Value, command: &mut Command, reach: &Reach) -> anyhow::Result<Draft> {
    // Zed has the whole entry under `command`, with the program in `path`.
    let (server, program) =
        if server["command"].is_object() { (&server["command"], "path") } else { (server, "command") };
    command.words = Words::new(command_line(&server[program], &server["args"])?);
    command.env = pairs(server, "environment")?.into_iter().chain(pairs(server, "env")?).collect();
    if let Some(cwd) = server["cwd"].as_str() {
        match command.path("`cwd`", cwd) {
            Ok(folder) => command.folder = Some(folder),
            Err(_) => command.remarks.push("`cwd` is ignored, since this machine has no such folder".into()),
        }
    }
    if let Some(path) = server["envFile"].as_str() {
        command.read_dotenv("`envFile`", path)?;
    }

    let (server, is_own) = (command.server()?, command.folder.is_some());
    if let Server::Package { package, .. } = &server {
        ensure!(is_own || package.origin == Origin::Index, "it is not installed from the package's own registry");
        if package.name == "mcp-remote" {
            let (url, headers) = mcp_remote::read(command)?;
            return remote(&url, headers, reach);
        }
    }
    let (args, is_package) = (command.words.rest(), matches!(server, Server::Package { .. }));
    let mut draft = Draft::new(short_name(server.name().unwrap_or_default()), server, reach.clone());
    command.env.iter().for_each(|(name, value)| draft.pair(name, value));
    draft.arguments(&args, true)?;
    ensure!(
        !is_package
            || !draft.recipe.args.iter().any(|arg| arg.text.starts_with('~') || arg.text.get(1..3) == Some(":\\")),
        "an argument is a path in a home or on Windows, which the sandbox lacks; write an absolute path, and give \
         --mount"
    );
    let is_copy =
        matches!(&draft.recipe.server, Server::Package { package, .. } if matches!(package.origin, Origin::Path(_)));
    let is_relative =
        |word: &str| matches!(word.rsplit('=').next().and_then(|it| it.split('/').next()), Some("." | ".."));
    if is_package && !is_copy && draft.recipe.args.iter().any(|arg| is_relative(&arg.text)) {
        let remark = "a relative path starts in the sandbox; for one of this machine, write it out and give --mount";
        draft.remarks.push(remark.into());
    }
    if is_own {
        draft.open_databases(&args, &command.env);
    }
    confine(&mut draft)?;
    Ok(draft)
}

fn remote(url: &str, headers: Pairs, reach: &Reach) -> anyhow::Result<Draft> {
    let (mut draft, url) = Draft::remote(String::new(), url, reach.clone());
    ensure!(!is_placeholder(&url), "its URL has a placeholder that only its client can fill in; write the value");
    ensure!(!holds_token(&url), "its URL seems to hold a token, which a manifest must not; send it in `headers`");
    draft.recipe.id = remote::short_name(&url.parse().context("its URL is not valid")?);
    for (name, value) in headers {
        // Stored as a secret, such a value could never be read back to find the fault.
        ensure!(
            is_placeholder(&value) || value.chars().all(|c| c == ' ' || c.is_ascii_graphic()),
            "the header {name} has a character outside ASCII, such as a no-break space; type it again"
        );
        draft.pair(&name, &value);
    }
    Ok(draft)
}

/// Gives a local server only the mounts that it names, and says what else differs from running it unconfined.
fn confine(draft: &mut Draft) -> anyhow::Result<()> {
    let recipe = &mut draft.recipe;
    let offered = std::mem::take(&mut recipe.reach.mount);
    let offer = |path: &Path| {
        offered.iter().find(|mount| path.starts_with(mount)).cloned().with_context(|| {
            format!(
                "it uses {}, which the sandbox lacks; give --mount to show it read-only, or `capmesh add --state` it \
                 with a path under /state",
                path.display()
            )
        })
    };
    let mut needed: Vec<PathBuf> = recipe.unseen_paths().into_iter().map(offer).collect::<Result<_, _>>()?;
    if let Server::Container(container) = &recipe.server {
        recipe.reach.state |= container.volumes.iter().any(|volume| volume.source.is_none());
        for source in container.volumes.iter().filter_map(|volume| volume.source.as_ref()) {
            offer(source)?;
            ensure!(source.exists(), "it uses {}, which does not exist", source.display());
            needed.push(source.clone());
        }
    }
    needed.sort();
    needed.dedup();
    recipe.reach.mount = needed;
    if recipe.reach.egress.is_empty() && !recipe.reach.allow_net {
        draft.remarks.push("it has no network; if it needs one, list the hosts with --egress".into());
    }
    Ok(())
}

fn command_line(command: &Value, args: &Value) -> anyhow::Result<Vec<String>> {
    let list = |list: &Value| match list {
        Value::Null => Some(Vec::new()),
        list => list.as_array().and_then(|items| items.iter().map(text).collect()),
    };
    let mut words = match text(command) {
        // Cursor takes a whole line here, but a program's path may have spaces too.
        Some(line) if command::is_path(&line) && !command::program(&line).contains(' ') && !line.contains(" -") => {
            vec![line]
        }
        Some(line) => command::split(&line)?,
        None => list(command).context("`command` must be text")?,
    };
    words.extend(list(args).context("`args` must be a list of texts")?);
    Ok(words)
}

fn pairs(server: &Value, key: &str) -> anyhow::Result<Pairs> {
    ensure!(server[key].is_object() || server[key].is_null(), "`{key}` must be an object");
    let given = server[key].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    given
        .map(|(name, value)| Ok((name.clone(), text(value).with_context(|| format!("`{key}.{name}` must be text"))?)))
        .collect()
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(with_defaults(text).into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn id(name: &str) -> Option<String> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c)).filter(|word| !word.is_empty());
    let id = words.collect::<Vec<_>>().join("-").trim_start_matches('.').to_owned();
    Some(id).filter(|id| !id.is_empty())
}
