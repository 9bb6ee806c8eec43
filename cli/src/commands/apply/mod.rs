//! `capmesh apply`: makes a tenant match a file.

mod policy;
mod tenant_file;

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use capmesh_manifest::{Document, Finding};
use capmesh_platform::{client, error::violations};
use capmesh_proto::{
    providers::v1::{SetConnectorsRequest, SetConnectorsResponse, connector_service_client::ConnectorServiceClient},
    registry::v1::ApplyRequest,
};
use tonic::Status;

use super::connectors::Providers;
use crate::{
    input,
    output::{self, Format},
};

const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The tenant file, or - for stdin
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Remove all that the file omits, except the tenant's plan; and the connectors that its `connectors` key omits
    #[arg(long)]
    prune: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    providers: Providers,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (name, bytes) = input::read(&args.file, MAX_FILE_BYTES)?;
    let refuse = |findings: Vec<Finding>| {
        findings.iter().for_each(|finding| output::note(finding.render(&name)));
        anyhow!("nothing of {name} was applied")
    };
    let document = Document::parse(&bytes, MAX_FILE_BYTES).map_err(|finding| refuse(vec![finding]))?;
    let request = ApplyRequest { prune: args.prune, dry_run: args.dry_run, ..tenant_file::read(&document.root()) };
    let connectors = tenant_file::connectors(&document.root());
    let findings = document.take_findings();
    if !findings.is_empty() {
        return Err(refuse(findings));
    }

    let tenant = request.tenant.clone();
    let located = |status: Status| {
        if violations(&status).is_empty() {
            return status.into();
        }
        for (pointer, problem) in violations(&status) {
            tenant_file::locate(&document, &pointer).error(problem);
        }
        refuse(document.take_findings())
    };
    // Connectors live in another service and need their tenant: they are tested first, and stored last.
    let mut providers = client!(ConnectorServiceClient, args.providers.link()?);
    let connectors = connectors.map(|connectors_json| SetConnectorsRequest {
        tenant: tenant.clone(),
        connectors_json,
        validate_only: true,
        prune: args.prune,
    });
    let mut tested = SetConnectorsResponse::default();
    if let Some(connectors) = &connectors {
        tested = providers.set_connectors(connectors.clone()).await.map_err(located)?.into_inner();
    }
    let mut response = args.providers.connection.access()?.apply(request).await.map_err(located)?.into_inner();
    if let Some(connectors) = connectors.filter(|_| !args.dry_run) {
        let stored = providers.set_connectors(SetConnectorsRequest { validate_only: false, ..connectors }).await;
        tested =
            stored.with_context(|| format!("{name} was applied without its connectors; apply it again"))?.into_inner();
    }
    response.changes.extend(tested.changed.iter().map(|name| format!("set connector {name}")));
    response.changes.extend(tested.deleted.iter().map(|name| format!("remove connector {name}")));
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
