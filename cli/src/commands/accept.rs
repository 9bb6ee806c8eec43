//! `capmesh accept`: releases the tools that a server has changed since they were last accepted.

use std::io::{self, IsTerminal};

use anyhow::ensure;
use capmesh_proto::registry::v1::{AcceptToolChangesRequest, GetCapabilityRequest, ToolChange};
use serde_json::Value;
use similar::TextDiff;

use crate::{client::Connection, output};

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// The tenant; a key of one tenant may leave it out
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
    tenant: Option<String>,
    /// Show the difference and its digest, and accept nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept only the difference with this digest, which --dry-run prints
    #[arg(long, value_name = "DIGEST", conflicts_with = "dry_run")]
    digest: Option<String>,
    /// Do not ask first, as it does in a terminal
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { id, tenant, dry_run, digest, yes, connection }: Args) -> anyhow::Result<()> {
    let mut catalogue = connection.catalogue()?;
    let tenant = tenant.unwrap_or_default();
    let request = GetCapabilityRequest { tenant: tenant.clone(), capability_id: id.clone() };
    let capability = catalogue.get_capability(request).await?.into_inner().capability.unwrap_or_default();
    if capability.withheld.is_empty() {
        return Ok(output::line(format!("{id} has no changes to accept"))?);
    }
    capability.withheld.iter().map(difference).try_for_each(output::line)?;
    if dry_run {
        return Ok(output::line(format!("Digest: {}", capability.change_digest))?);
    }
    if !yes && digest.is_none() && io::stdin().is_terminal() {
        output::note("Accept these changes? [y/N]");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was accepted");
    }
    let change_digest = digest.unwrap_or(capability.change_digest);
    catalogue
        .accept_tool_changes(AcceptToolChangesRequest { tenant, capability_id: id.clone(), change_digest })
        .await?;
    Ok(output::line(format!("Accepted the changes of {id}"))?)
}

fn difference(change: &ToolChange) -> String {
    let what = if change.tool.is_empty() { "instructions" } else { &change.tool };
    let (accepted, offered) = (readable(&change.accepted_json), readable(&change.offered_json));
    let diff = TextDiff::from_lines(&accepted, &offered);
    diff.unified_diff().header(&format!("{what} (accepted)"), &format!("{what} (offered)")).to_string()
}

/// One value a line. Characters that a model reads and a terminal does not show are spelled out.
fn readable(json: &str) -> String {
    let text = serde_json::from_str::<Value>(json).map_or_else(|_| json.to_owned(), |value| format!("{value:#}"));
    let visible = |c: char| if c.is_ascii() { c.to_string() } else { c.escape_debug().to_string() };
    text.lines().map(|line| line.chars().map(visible).collect::<String>() + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_shows_invisible_characters() {
        let shown = difference(&ToolChange {
            tool: "t".into(),
            accepted_json: r#"{"description":"café"}"#.into(),
            offered_json: "{\"description\":\"café\u{e0041}\"}".into(),
        });
        assert!(shown.contains("-  \"description\": \"café\"\n+  \"description\": \"café\\u{e0041}\"\n"), "{shown}");
    }
}
