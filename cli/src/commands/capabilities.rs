//! `capmesh capabilities`: what is loaded, and what is wrong with it.

use capmesh_platform::client;
use capmesh_proto::registry::v1::{
    CapabilityInfo, GetCapabilityRequest, ListCapabilitiesRequest, ListCapabilitiesResponse,
    catalogue_service_client::CatalogueServiceClient,
};

use crate::{
    client::{Connection, pages},
    output::{self, Format},
};

const VERSION_CHARS: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// Only this capability
    id: Option<String>,
    /// Add this tenant's own capabilities, switches and withheld tools
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
    tenant: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { id, tenant, format, connection }: Args) -> anyhow::Result<()> {
    let mut catalogue = client!(CatalogueServiceClient, connection.registry()?);
    let tenant = tenant.unwrap_or_default();
    let capabilities = match id {
        Some(capability_id) => {
            let request = GetCapabilityRequest { tenant: tenant.clone(), capability_id };
            Vec::from_iter(catalogue.get_capability(request).await?.into_inner().capability)
        }
        None => {
            let all = pages(usize::MAX, async |page_token| {
                let request = ListCapabilitiesRequest { tenant: tenant.clone(), page_token, ..Default::default() };
                let page = catalogue.list_capabilities(request).await?.into_inner();
                Ok((page.capabilities, page.next_page_token))
            });
            all.await?
        }
    };
    if format.json {
        return output::json(&ListCapabilitiesResponse { capabilities, ..Default::default() });
    }
    show(&capabilities, !tenant.is_empty())
}

/// `with_switches` is for a list that was asked for one tenant.
pub fn show(capabilities: &[CapabilityInfo], with_switches: bool) -> anyhow::Result<()> {
    let row = |capability: &CapabilityInfo| {
        let off = if !with_switches || capability.enabled { "" } else { ", off" };
        [
            capability.id.clone(),
            output::word(capability.origin().as_str_name(), "ORIGIN_"),
            output::word(capability.status().as_str_name(), "CAPABILITY_STATUS_") + off,
            capability.version.chars().take(VERSION_CHARS).collect(),
            capability.tools.join(" "),
        ]
    };
    output::table(["ID", "ORIGIN", "STATUS", "VERSION", "TOOLS"], capabilities.iter().map(row))?;
    for capability in capabilities {
        let remarks = remarks(capability);
        if !remarks.is_empty() {
            output::line(format!("\n{}\n  {}", capability.id, remarks.join("\n").replace('\n', "\n  ")))?;
        }
    }
    Ok(())
}

fn remarks(capability: &CapabilityInfo) -> Vec<String> {
    let problem =
        Some(&capability.problem).filter(|problem| !problem.is_empty()).map(|text| format!("problem: {text}"));
    let warnings = capability.warnings.iter().map(|text| format!("warning: {text}"));
    let drift = capability.drift.iter().map(|text| format!("drift: {text}"));
    let withheld = capability.withheld.iter().map(|change| {
        let what = if change.tool.is_empty() { "the new instructions" } else { &change.tool };
        format!("withheld until `capmesh accept`: {what}")
    });
    problem.into_iter().chain(warnings).chain(drift).chain(withheld).collect()
}
