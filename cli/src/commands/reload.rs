//! `capmesh reload`: makes the mesh read the operator's directory again.

use std::process::ExitCode;

use capmesh_proto::registry::v1::ReloadCapabilitiesResponse;

use crate::{
    catalogue,
    client::Connection,
    output::{self, Format},
};

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if any capability has a problem. A bad new version leaves the old one serving.")]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { format, connection }: Args) -> anyhow::Result<ExitCode> {
    let capabilities = catalogue::reload(connection.registry()?).await?;
    let healthy = capabilities.iter().all(|capability| capability.problem.is_empty());
    if format.json {
        output::json(&ReloadCapabilitiesResponse { capabilities })?;
    } else {
        super::capabilities::show(&capabilities, false)?;
    }
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
