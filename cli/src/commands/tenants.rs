//! `capmesh tenants`: export and purge all of one tenant's data.

use std::{
    io::{self, Write},
    path::{self, PathBuf},
};

use anyhow::{Context, ensure};
use capmesh_platform::{client, tenant_data::patient};
use capmesh_proto::registry::v1::{
    ExportTenantRequest, ExportTenantResponse, PurgeTenantRequest, upkeep_service_client::UpkeepServiceClient,
};
use tempfile::NamedTempFile;
use tonic::Streaming;

use crate::{client::Actions, output, process::Signals};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Write all that the mesh keeps of a tenant, without its secrets, as JSON Lines
    Export {
        tenant: String,
        /// Write to this file, which appears only once it is whole, and not to stdout
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// End a tenant's calls, and remove it with all of its data. This cannot be undone
    Purge {
        tenant: String,
        /// Really do it
        #[arg(long)]
        yes: bool,
    },
}

pub async fn run(Actions { action, via: connection }: Actions<Action>) -> anyhow::Result<()> {
    let mut upkeep = client!(UpkeepServiceClient, connection.registry()?);
    match action {
        Action::Export { tenant, output } => {
            let chunks = upkeep.export_tenant(ExportTenantRequest { tenant }).await?.into_inner();
            let Some(path) = output else { return copy(chunks, &mut io::stdout()).await };
            let path = path::absolute(path)?;
            let failed = || format!("cannot write {}", path.display());
            // It has mode 0600.
            let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path)).with_context(failed)?;
            Signals::listen()?.interrupt(copy(chunks, &mut file)).await?;
            file.as_file().sync_all().with_context(failed)?;
            file.persist(&path).map(drop).with_context(failed)
        }
        Action::Purge { tenant, yes } => {
            ensure!(yes, "this removes `{tenant}` with all of its data, and cannot be undone: add --yes");
            let purged = upkeep.purge_tenant(patient(PurgeTenantRequest { tenant: tenant.clone() })).await;
            Ok(output::line(match purged.context("the purge is not complete")?.into_inner().removed {
                0 => format!("Found nothing of {tenant}"),
                removed => format!("Purged {tenant}: {removed} rows, schemas, folders and children"),
            })?)
        }
    }
}

async fn copy(mut chunks: Streaming<ExportTenantResponse>, to: &mut impl Write) -> anyhow::Result<()> {
    while let Some(piece) = chunks.message().await.context("the export is not complete")? {
        to.write_all(&piece.chunk)?;
    }
    Ok(to.flush()?)
}
