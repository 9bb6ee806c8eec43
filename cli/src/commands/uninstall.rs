//! `capmesh uninstall`: deletes a tenant's own capability.

use capmesh_proto::registry::v1::{DeleteCapabilityRequest, GetCapabilityRequest};

use crate::{client::Connection, output};

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// The tenant; a key of one tenant may leave it out
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
    tenant: Option<String>,
    /// Also remove its records, settings and directories. Works after an earlier uninstall too
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { id, tenant, purge, connection }: Args) -> anyhow::Result<()> {
    let request = DeleteCapabilityRequest { tenant: tenant.unwrap_or_default(), capability_id: id.clone(), purge };
    let mut catalogue = connection.catalogue()?;
    let before = GetCapabilityRequest { tenant: request.tenant.clone(), capability_id: id.clone() };
    let absent = catalogue.get_capability(before).await.is_err_and(|status| status.code() == tonic::Code::NotFound);
    catalogue.delete_capability(request).await?;
    if absent {
        return Ok(output::line(format!("{id} was not installed. Any data left under exactly that id is removed"))?);
    }
    let data = if purge { "and removed its data" } else { "and kept its data, which --purge removes" };
    Ok(output::line(format!("Uninstalled {id}, {data}"))?)
}
