//! `capmesh reload`: makes the mesh read the operator's directory again.

use std::process::ExitCode;

use capmesh_proto::registry::v1::ReloadCapabilitiesResponse;

use super::capabilities::show;
use crate::{catalogue, client::Query};

pub async fn run(Query { format, connection }: Query) -> anyhow::Result<ExitCode> {
    let capabilities = catalogue::reload(connection.registry()?).await?;
    let healthy = capabilities.iter().all(|capability| capability.problem.is_empty());
    format.print(ReloadCapabilitiesResponse { capabilities }, |list| show(&list.capabilities, false))?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
