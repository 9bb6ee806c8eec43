//! `capmesh audit`: calls, refusals and admin changes, newest first.

use std::time::SystemTime;

use capmesh_platform::{client, page::MAX_SIZE};
use capmesh_proto::registry::v1::{AuditEntry, ListAuditEntriesRequest, audit_service_client::AuditServiceClient};

use crate::{
    client::{Query, pages},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only this tenant's entries
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
    tenant: Option<String>,
    /// Only this subject's
    #[arg(long, value_name = "SUBJECT")]
    subject: Option<String>,
    /// Only this session's
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only this capability's
    #[arg(long, value_name = "ID")]
    capability: Option<String>,
    /// Only this tool's, by the server's own name for it
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only this call's
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Only this action, such as call, session.open or key.create
    #[arg(long, value_name = "ACTION")]
    action: Option<String>,
    /// Only this outcome or refusal, such as FAILED or QUOTA_EXHAUSTED
    #[arg(long, value_name = "RESULT")]
    result: Option<String>,
    /// Only entries since a UTC time (2030-01-31T09:00:00Z), or of an age up to this (90m, 2days)
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<SystemTime>,
    /// Only entries before a time, written as for --since
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<SystemTime>,
    /// The most entries to show
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    query: Query,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut audit = client!(AuditServiceClient, args.query.connection.registry()?);
    let filter = ListAuditEntriesRequest {
        tenant: args.tenant.unwrap_or_default(),
        subject: args.subject.unwrap_or_default(),
        session_id: args.session.unwrap_or_default(),
        capability_id: args.capability.unwrap_or_default(),
        action: args.action.unwrap_or_default(),
        result: args.result.unwrap_or_default(),
        since: args.since.map(Into::into),
        until: args.until.map(Into::into),
        tool: args.tool.unwrap_or_default(),
        call_id: args.call.unwrap_or_default(),
        page_size: args.limit.min(MAX_SIZE),
        page_token: String::new(),
    };
    let fetch =
        async |page_token| audit.list_audit_entries(ListAuditEntriesRequest { page_token, ..filter.clone() }).await;
    let list = pages(args.limit as usize, fetch, |page| (&mut page.entries, &mut page.next_page_token)).await?;
    let row = |entry: AuditEntry| {
        let tool = if entry.tool.is_empty() { entry.capability_id } else { entry.tool };
        [output::time(entry.time), entry.tenant, entry.action, entry.subject, tool, entry.result, entry.id]
    };
    let header = ["TIME", "TENANT", "ACTION", "SUBJECT", "TOOL", "RESULT", "ID"];
    args.query.format.print(list, |list| output::table(header, list.entries.into_iter().map(row)))
}

fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let ago = humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
    ago.or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .ok_or("write a UTC time such as 2030-01-31T09:00:00Z, or an age such as 90m")
}
