//! `capmesh tools`: what a session is shown, and what is hidden from it.

use capmesh_proto::{
    common::v1::QuotaState,
    registry::v1::{CapabilityState, GetSessionRequest, HiddenTool, ListToolsRequest, Tool},
};

use super::audience::AudienceQuery;
use crate::output;

const SUMMARY_CHARS: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    /// Give each hidden tool a line of its own
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    query: AudienceQuery,
}

pub async fn run(Args { all, query: AudienceQuery { format, audience, connection } }: Args) -> anyhow::Result<()> {
    let mut sessions = connection.sessions()?;
    if let Some(session_id) = audience.session {
        let shown = sessions.get_session(GetSessionRequest { session_id }).await?.into_inner();
        return format.print(shown, |shown| print(&shown.tools, &shown.hidden_tools, &shown.capabilities, all));
    }
    let request = ListToolsRequest {
        tenant: audience.tenant.unwrap_or_default(),
        subject: audience.subject.unwrap_or_default(),
        roles: audience.roles,
        owner: audience.owner,
        options: None,
    };
    let shown = sessions.list_tools(request).await?.into_inner();
    format.print(shown, |shown| print(&shown.tools, &shown.hidden_tools, &shown.capabilities, all))
}

fn print(tools: &[Tool], hidden: &[HiddenTool], capabilities: &[CapabilityState], all: bool) -> std::io::Result<()> {
    let row = |tool: &Tool| {
        let summary = tool.description.trim().lines().next().unwrap_or_default().chars().take(SUMMARY_CHARS).collect();
        [tool.name.clone(), tool.capability_id.clone(), summary]
    };
    output::table(["TOOL", "CAPABILITY", "DESCRIPTION"], tools.iter().map(row))?;
    if !hidden.is_empty() {
        let mut hidden: Vec<_> = hidden.iter().collect();
        hidden.sort_by_key(|tool| (&tool.capability_id, &tool.reason));
        let alike = hidden
            .chunk_by(|one, other| !all && (&one.capability_id, &one.reason) == (&other.capability_id, &other.reason));
        let row = |tools: &[&HiddenTool]| {
            let HiddenTool { name, capability_id, reason, detail } = tools[0].clone();
            let detail =
                if tools.iter().all(|tool| tool.detail == detail) { detail } else { "--all lists them".into() };
            [if tools.len() > 1 { format!("{} tools", tools.len()) } else { name }, capability_id, reason, detail]
        };
        output::line("")?;
        output::table(["HIDDEN", "CAPABILITY", "REASON", "DETAIL"], alike.map(row))?;
    }
    let quotas: Vec<_> = (capabilities.iter())
        .flat_map(|capability| {
            capability.quotas.iter().map(|quota| [quota.name.clone(), capability.id.clone(), allowance(quota)])
        })
        .collect();
    if !quotas.is_empty() {
        output::line("")?;
        output::table(["QUOTA", "CAPABILITY", "ALLOWANCE"], quotas)?;
    }
    Ok(())
}

pub fn allowance(quota: &QuotaState) -> String {
    match (quota.remaining.zip(quota.limit), quota.resets_at) {
        (None, _) => "unlimited".into(),
        (Some((remaining, limit)), None) => format!("{remaining} of {limit} left"),
        (Some((remaining, limit)), reset) => format!("{remaining} of {limit} left until {}", output::time(reset)),
    }
}
