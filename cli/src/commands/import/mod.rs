//! `capmesh import`: the servers of another MCP client's configuration.

mod command;
mod docker;
mod entry;
mod file;
mod mcp_remote;
mod npx;
pub mod server_json;
#[cfg(test)]
mod tests;
mod uv;
mod words;

use std::{
    collections::HashSet,
    path::{self, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use self::server_json::Choices;
use crate::{
    adding::{Destination, Reach, remote},
    output,
    process::Signals,
};

#[derive(clap::Args)]
#[command(after_help = "Each server is added whole or not at all. Exits with 1 if any could not be imported.")]
pub struct Args {
    /// A client's JSON file, such as one with `mcpServers`, or the MCP registry's server.json; - for stdin
    file: PathBuf,
    /// Import only the server of this name; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// For a server.json: which of its ways to take [default: the first of these that works]
    #[arg(long, value_parser = server_json::WAYS)]
    via: Option<String>,
    /// Print the manifests, and install nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    destination: Destination,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let file = if args.file.as_os_str() == "-" { "<stdin>".into() } else { args.file.display().to_string() };
    let mut servers = file::servers(&file::read_text(&args.file)?).with_context(|| format!("cannot import {file}"))?;
    let names: Vec<_> = servers.iter().map(|(name, _)| name.clone()).collect();
    if let Some(unknown) = args.only.iter().find(|name| !names.contains(name)) {
        bail!("{file} has no server `{unknown}`, only: {}", names.join(", "));
    }
    servers.retain(|(name, _)| args.only.is_empty() || args.only.contains(name));
    if !args.dry_run {
        args.destination.check_keeper().await?;
    }
    Signals::listen()?.interrupt(import_all(&args, &servers)).await
}

async fn import_all(args: &Args, servers: &[(String, Value)]) -> anyhow::Result<()> {
    let (mut ids, mut failed) = (HashSet::new(), Vec::new());
    for (at, (name, server)) in servers.iter().enumerate() {
        let shown = if name.is_empty() { format!("server {}", at + 1) } else { name.clone() };
        if (server["disabled"] == true || server["enabled"] == false) && args.only.is_empty() {
            output::note(format!("{shown}: left out, since it is disabled"));
        } else if let Err(error) = import(args, name, &shown, server, &mut ids).await {
            output::report(&error.context(shown.clone()));
            failed.push(shown);
        }
    }
    ensure!(failed.is_empty(), "not imported: {}", failed.join(", "));
    Ok(())
}

async fn import(args: &Args, name: &str, shown: &str, server: &Value, ids: &mut HashSet<String>) -> anyhow::Result<()> {
    let mut draft = if server_json::document(server).is_some() {
        server_json::read(server, &Choices { via: args.via.clone(), ..Choices::default() }, &args.reach)?
    } else {
        entry::read(name, server, path::absolute(&args.file)?.parent(), &args.reach)?
    };
    ensure!(ids.insert(draft.recipe.id.clone()), "an earlier server has the id `{}` too; rename one", draft.recipe.id);
    draft.remarks.iter().for_each(|remark| output::note(format!("{shown}: {remark}")));
    if args.dry_run {
        args.destination.check(&draft.recipe)?;
        return Ok(output::line(format!("---\n{}", draft.recipe.manifest(None)?.trim_end()))?);
    }
    if let Err(error) = remote::find_oauth(&mut draft.recipe, None).await {
        output::note(format!("{shown}: cannot ask whether it uses OAuth: {error:#}"));
    }
    draft.add(&args.destination).await
}
