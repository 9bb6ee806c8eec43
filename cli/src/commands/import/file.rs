//! Where each client's configuration has its servers.

use std::{path::Path, sync::LazyLock};

use anyhow::{Context, ensure};
use jsonc_parser::{ParseOptions, parse_to_serde_value};
use regex::Regex;
use serde_json::Value;

use super::{entry, server_json};
use crate::input;

const MAX_FILE_BYTES: usize = 16 << 20;
const LISTS: [&str; 9] = [
    // Claude, Cursor, Gemini CLI and most others
    "/mcpServers",
    // VS Code: mcp.json, settings.json and devcontainer.json. The MCP registry's list is here too.
    "/servers",
    "/mcp/servers",
    "/mcp.servers",
    "/customizations/vscode/mcp/servers",
    // Zed, Augment, Amp and opencode
    "/context_servers",
    "/augment.advanced/mcpServers",
    "/amp.mcpServers",
    "/mcp",
];

static STARTS_WITH_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^(\s|//.*\n)*"[^"]*"\s*:"#).expect("a literal pattern"));

/// Of a file, or of stdin for `-`.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let (name, bytes) = input::read(path, MAX_FILE_BYTES)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "{name} is over the limit of {MAX_FILE_BYTES} bytes");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed && !text.contains('\0'), "{name} is not UTF-8 text; save it as UTF-8");
    Ok(text.into())
}

/// Each server with its name, which is empty for a file that is one bare entry.
pub fn servers(text: &str) -> anyhow::Result<Vec<(String, Value)>> {
    // Without its comma, a list of arguments is as likely to have lost something else.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let root: Value = parse_to_serde_value(&whole(text), &options)?;
    let mut servers = Vec::new();
    for (pointer, list) in LISTS.into_iter().filter_map(|pointer| Some((pointer, root.pointer(pointer)?))) {
        // Other settings share that key.
        servers.extend(named(list).into_iter().filter(|(_, each)| pointer != "/mcp" || is_server(each)));
    }
    // Claude Code keeps a list for each project, often with the same servers.
    for project in root["projects"].as_object().into_iter().flat_map(|projects| projects.values()) {
        let new: Vec<_> = named(&project["mcpServers"]).into_iter().filter(|each| !servers.contains(each)).collect();
        servers.extend(new);
    }
    if servers.is_empty() && is_server(&root) {
        servers.push((own_name(&root), root.clone()));
    }
    // A plugin's .mcp.json has them at its top.
    if servers.is_empty() {
        servers.extend(named(&root).into_iter().filter(|(_, each)| is_server(each)));
    }
    servers.first().context("it has no servers under `mcpServers` or `servers`")?;
    Ok(servers)
}

/// READMEs show a configuration in a code fence, and often without its outer braces. Lines keep their numbers.
fn whole(text: &str) -> String {
    let lines = text.lines().map(|line| if line.trim_start().starts_with("```") { "" } else { line });
    let text = lines.collect::<Vec<_>>().join("\n");
    if STARTS_WITH_KEY.is_match(&text) { format!("{{{text}\n}}") } else { text }
}

fn named(list: &Value) -> Vec<(String, Value)> {
    match list {
        Value::Object(servers) => servers.clone().into_iter().collect(),
        Value::Array(servers) => servers.iter().map(|each| (own_name(each), each.clone())).collect(),
        _ => Vec::new(),
    }
}

fn own_name(server: &Value) -> String {
    server_json::document(server).unwrap_or(server)["name"].as_str().unwrap_or_default().into()
}

fn is_server(value: &Value) -> bool {
    // In a flat file, a server may itself be named `command`.
    let has_command = !value["command"].is_null() && value["command"]["command"].is_null();
    has_command || entry::url_of(value).is_some() || server_json::document(value).is_some()
}
