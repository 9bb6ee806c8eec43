//! `capmesh capabilities`: what is loaded, and what is wrong with it.

use capmesh_proto::registry::v1::{
    CapabilityInfo, CapabilityStatus, GetCapabilityRequest, ListCapabilitiesRequest, ListCapabilitiesResponse,
};

use crate::{
    client::{Query, pages},
    output,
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
    query: Query,
}

pub async fn run(Args { id, tenant, query }: Args) -> anyhow::Result<()> {
    let (mut catalogue, tenant) = (query.connection.catalogue()?, tenant.unwrap_or_default());
    let with_switches = !tenant.is_empty();
    let list = if let Some(capability_id) = id {
        let found = catalogue.get_capability(GetCapabilityRequest { tenant, capability_id }).await?.into_inner();
        ListCapabilitiesResponse { capabilities: Vec::from_iter(found.capability), ..Default::default() }
    } else {
        let request = |page_token| ListCapabilitiesRequest { tenant: tenant.clone(), page_token, ..Default::default() };
        let fetch = async |token| catalogue.list_capabilities(request(token)).await;
        pages(usize::MAX, fetch, |page| (&mut page.capabilities, &mut page.next_page_token)).await?
    };
    query.format.print(list, |list| show(&list.capabilities, with_switches))
}

/// `with_switches` is for a list that was asked for one tenant.
pub fn show(capabilities: &[CapabilityInfo], with_switches: bool) -> std::io::Result<()> {
    let row = |capability: &CapabilityInfo| {
        let off = if !with_switches || capability.enabled { "" } else { ", off" };
        let status = match capability.status() {
            CapabilityStatus::Ready if capability.untried => "untried".into(),
            status => output::word(status.as_str_name(), "CAPABILITY_STATUS_"),
        };
        [
            capability.id.clone(),
            output::word(capability.origin().as_str_name(), "ORIGIN_"),
            status + off,
            capability.version.chars().take(VERSION_CHARS).collect(),
            capability.tools.join(" "),
        ]
    };
    output::table(["ID", "ORIGIN", "STATUS", "VERSION", "TOOLS"], capabilities.iter().map(row))?;
    if !with_switches && capabilities.iter().any(|capability| capability.untried) {
        output::line(
            "\nA server that takes secrets is tried with a tenant's: give --tenant to see whether it starts.",
        )?;
    }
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
    let missing = capability.missing_secrets.iter().map(|text| format!("missing: {text}"));
    let warnings = capability.warnings.iter().map(|text| format!("warning: {text}"));
    let drift = capability.drift.iter().map(|text| format!("drift: {text}"));
    let withheld = capability.withheld.iter().map(|change| {
        let what = if change.tool.is_empty() { "the new instructions" } else { &change.tool };
        format!("withheld until `capmesh accept`: {what}")
    });
    problem.into_iter().chain(missing).chain(warnings).chain(drift).chain(withheld).collect()
}
