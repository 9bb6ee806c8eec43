//! `capmesh import`: the servers of another MCP client's configuration.

mod entry;
mod tokens;

use std::{collections::HashSet, path::PathBuf};

use anyhow::{Context, bail, ensure};
use capmesh_proto::registry::v1::{ApplyRequest, CapabilitySpec, GetTenantRequest};
use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde_json::{Map, Value};

use self::entry::Entry;
use crate::{
    adding::{Destination, Reach, setting_key},
    input, output,
    process::Signals,
};

const MAX_FILE_BYTES: usize = 16 << 20;
/// Claude Desktop and Cursor; VS Code's mcp.json; VS Code's settings.json.
const LISTS: [&str; 3] = ["/mcpServers", "/servers", "/mcp/servers"];

#[derive(clap::Args)]
#[command(after_help = "Each server is added whole or not at all. Exits with 1 if any could not be imported.")]
pub struct Args {
    /// A JSON file with `mcpServers` or `servers`, or - for stdin
    file: PathBuf,
    /// Import only the server of this name; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Store the file's tokens as this tenant's secrets [default: --tenant; without either, they are not stored]
    #[arg(long, value_name = "TENANT", conflicts_with = "tenant")]
    secrets_for: Option<String>,
    /// Print the manifests, and install nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    destination: Destination,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (file, bytes) = input::read(&args.file, MAX_FILE_BYTES)?;
    let mut servers = servers(&bytes).with_context(|| format!("cannot import {file}"))?;
    if let Some(unknown) = args.only.iter().find(|name| !servers.contains_key(*name)) {
        bail!("{file} has no server `{unknown}`, only: {}", Vec::from_iter(servers.keys().cloned()).join(", "));
    }
    servers.retain(|name, _| args.only.is_empty() || args.only.contains(name));
    if let Some(tenant) = args.keeper().filter(|_| !args.dry_run) {
        args.destination.connection.access()?.get_tenant(GetTenantRequest { tenant: tenant.into() }).await?;
    }
    Signals::listen()?.interrupt(import_all(&args, &servers)).await
}

impl Args {
    /// The tenant whose secrets the file's tokens become.
    fn keeper(&self) -> Option<&str> {
        self.secrets_for.as_deref().or(self.destination.tenant.as_deref())
    }
}

fn servers(bytes: &[u8]) -> anyhow::Result<Map<String, Value>> {
    ensure!(bytes.len() <= MAX_FILE_BYTES, "it is over the limit of {MAX_FILE_BYTES} bytes");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    // Without its comma, a list of arguments is as likely to have lost something else.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let root: Value = parse_to_serde_value(&text, &options)?;
    let mut servers = Map::new();
    for (name, server) in LISTS.iter().filter_map(|list| root.pointer(list)?.as_object()).flatten() {
        ensure!(servers.insert(name.clone(), server.clone()).is_none(), "it has two servers named `{name}`");
    }
    // A plugin's .mcp.json has them at its top.
    if servers.is_empty() {
        let is_server = |(_, each): &(String, Value)| each["command"].is_string() || entry::url_of(each).is_some();
        servers.extend(root.as_object().cloned().into_iter().flatten().filter(is_server));
    }
    ensure!(!servers.is_empty(), "it has no servers under `mcpServers` or `servers`");
    Ok(servers)
}

async fn import_all(args: &Args, servers: &Map<String, Value>) -> anyhow::Result<()> {
    let (mut ids, mut failed) = (HashSet::new(), Vec::new());
    for (name, server) in servers {
        if server["disabled"] == true && args.only.is_empty() {
            output::note(format!("{name}: left out, since it is disabled"));
        } else if let Err(error) = import(args, name, server, &mut ids).await {
            output::report(&error.context(name.clone()));
            failed.push(name.as_str());
        }
    }
    ensure!(failed.is_empty(), "not imported: {}", failed.join(", "));
    Ok(())
}

async fn import(args: &Args, name: &str, server: &Value, ids: &mut HashSet<String>) -> anyhow::Result<()> {
    let Entry { recipe, tokens, remarks } = Entry::read(name, server, &args.reach)?;
    ensure!(ids.insert(recipe.id.clone()), "an earlier server has the id `{}` too; rename one", recipe.id);
    remarks.iter().for_each(|remark| output::note(format!("{name}: {remark}")));
    if args.dry_run {
        args.destination.check(&recipe)?;
        return Ok(output::line(format!("---\n{}", recipe.manifest(None)?.trim_end()))?);
    }
    args.destination.add(&recipe).await?;

    let keeper = args.keeper().filter(|_| !tokens.is_empty());
    if let Some(tenant) = keeper {
        let values: Map<_, _> = tokens.iter().map(|(name, token)| (setting_key(name), token.as_str().into())).collect();
        let spec = CapabilitySpec { config_json: Value::Object(values).to_string(), ..Default::default() };
        let capabilities = [(recipe.id.clone(), spec)].into();
        let request = ApplyRequest { tenant: tenant.into(), capabilities, ..Default::default() };
        let stored = args.destination.connection.access()?.apply(request).await;
        stored.context("it was added, but its secrets were not stored")?;
        output::line(format!("Stored as secrets of {tenant}: {}", Vec::from_iter(tokens.keys().cloned()).join(", ")))?;
    } else if !tokens.is_empty() {
        output::note(format!("{name}: its tokens were not stored; --secrets-for TENANT stores them"));
    }
    let unset = recipe.secrets.keys().filter(|name| keeper.is_none() || !tokens.contains_key(*name));
    recipe.explain_secrets(unset, args.keeper())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flat_file_and_an_http_url_are_read_and_get_a_minute() {
        let found = servers(br#"{"notes": {"httpUrl": "https://example.com/mcp"}, "theme": {"dark": true}}"#).unwrap();
        assert_eq!(Vec::from_iter(found.keys()), ["notes"]);
        let manifest = Entry::read("notes", &found["notes"], &Reach::default()).unwrap().recipe.manifest(None).unwrap();
        assert!(manifest.contains("url: https://example.com/mcp") && manifest.contains("timeout_s: 60"), "{manifest}");
    }
}
