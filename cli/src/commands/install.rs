//! `capmesh install`: gives a tenant a capability of its own.

use std::{fs::File, path::PathBuf};

use anyhow::Context;
use capmesh_manifest::{Acl, Trust};
use capmesh_proto::registry::v1::InstallCapabilityResponse;

use super::check::folder_of;
use crate::{catalogue, client::Query, output};

#[derive(clap::Args)]
pub struct Args {
    /// A folder with manifest.yaml, or a .tar or .tar.gz with manifest.yaml at its top
    #[arg(value_name = "DIR|ARCHIVE")]
    package: PathBuf,
    /// The tenant; a key of one tenant may leave it out
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
    tenant: Option<String>,
    #[command(flatten)]
    query: Query,
}

pub async fn run(Args { package, tenant, query }: Args) -> anyhow::Result<()> {
    let path = folder_of(&package);
    let folder = path.is_dir().then(|| catalogue::checked(path, Trust::Owner)).transpose()?;
    let archive = match &folder {
        Some(folder) => catalogue::archive(folder)?,
        None => File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
    };
    let capability = catalogue::install(query.connection.registry()?, &tenant.unwrap_or_default(), archive).await?;
    if query.format.json {
        return output::json(&InstallCapabilityResponse { capability: Some(capability) });
    }
    output::line(format!("Installed {} for {}, version {:.12}", capability.id, capability.tenant, capability.version))?;
    let manifest = folder.and_then(|folder| folder.report.manifest);
    if manifest.as_ref().is_some_and(|manifest| manifest.transport.auth.is_some()) {
        output::line(
            "It uses OAuth. Set `oauth_client_id` if its issuer needs one, and see `capmesh connections start`.",
        )?;
    }
    let needs_grant = manifest.is_none_or(|it| it.acl == Acl::RoleGranted);
    Ok(catalogue::introduce(&capability, Some(&capability.tenant), needs_grant)?)
}
