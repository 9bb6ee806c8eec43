//! `capmesh logs`: the tail of what a capability's children wrote.

use capmesh_proto::registry::v1::GetLogsRequest;

use crate::{client::Query, output};

#[derive(clap::Args)]
pub struct Args {
    /// The capability's id
    capability: String,
    /// Only this tenant's children
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
    tenant: Option<String>,
    /// How many of the newest lines to show; 1000 at most
    #[arg(long, short = 'n', value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    lines: u32,
    #[command(flatten)]
    query: Query,
}

pub async fn run(Args { capability, tenant, lines, query }: Args) -> anyhow::Result<()> {
    let request = GetLogsRequest { tenant: tenant.unwrap_or_default(), capability_id: capability, lines };
    let logs = query.connection.catalogue()?.get_logs(request).await?.into_inner();
    if query.format.json {
        return output::json(&logs);
    }
    for line in logs.lines {
        let tenant = if line.tenant.is_empty() { "-" } else { &line.tenant };
        output::line(format!("{} {tenant} {}: {}", output::time(line.time), line.stream, line.text))?;
    }
    Ok(())
}
