//! `capmesh apply`: makes a tenant match a file.

mod tenant_file;

use std::path::PathBuf;

use anyhow::anyhow;
use capmesh_manifest::{Document, Finding};
use capmesh_platform::{client, error::violations};
use capmesh_proto::registry::v1::{ApplyRequest, access_service_client::AccessServiceClient};

use crate::{
    client::Connection,
    input,
    output::{self, Format},
};

const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The tenant file, or - for stdin
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Remove the roles, subjects, switches and settings that the file omits
    #[arg(long)]
    prune: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (name, bytes) = input::read(&args.file, MAX_FILE_BYTES)?;
    let refuse = |findings: Vec<Finding>| {
        findings.iter().for_each(|finding| output::note(finding.render(&name)));
        anyhow!("nothing of {name} was applied")
    };
    let document = Document::parse(&bytes, MAX_FILE_BYTES).map_err(|finding| refuse(vec![finding]))?;
    let request = ApplyRequest { prune: args.prune, dry_run: args.dry_run, ..tenant_file::read(&document.root()) };
    let findings = document.take_findings();
    if !findings.is_empty() {
        return Err(refuse(findings));
    }

    let tenant = request.tenant.clone();
    let response = match client!(AccessServiceClient, args.connection.registry()?).apply(request).await {
        Ok(response) => response.into_inner(),
        Err(status) if violations(&status).is_empty() => return Err(status.into()),
        Err(status) => {
            for (pointer, problem) in violations(&status) {
                tenant_file::locate(&document, &pointer).error(problem);
            }
            return Err(refuse(document.take_findings()));
        }
    };
    if args.format.json {
        return output::json(&response);
    }
    response.changes.iter().try_for_each(output::line)?;
    Ok(output::line(match (response.changes.len(), args.dry_run) {
        (0, _) => format!("{tenant}: no changes"),
        (count, true) => format!("{tenant}: {count} to change; nothing was applied"),
        (count, false) => format!("{tenant}: {count} changed"),
    })?)
}
