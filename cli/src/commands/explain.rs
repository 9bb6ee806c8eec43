//! `capmesh explain`: why a tool is exposed or hidden.

use capmesh_proto::registry::v1::{ExplainRequest, Term};

use super::audience::AudienceQuery;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The tool's exposed or declared name
    tool: String,
    #[command(flatten)]
    query: AudienceQuery,
}

pub async fn run(Args { tool, query: AudienceQuery { format, audience, connection } }: Args) -> anyhow::Result<()> {
    let request = ExplainRequest {
        tool: tool.clone(),
        // A session knows its tenant, whatever CAPMESH_TENANT says.
        tenant: audience.tenant.filter(|_| audience.session.is_none()).unwrap_or_default(),
        session_id: audience.session.unwrap_or_default(),
        subject: audience.subject.unwrap_or_default(),
        roles: audience.roles,
        owner: audience.owner,
    };
    let answer = connection.sessions()?.explain(request).await?.into_inner();
    if format.json {
        return output::json(&answer);
    }
    let of = if answer.capability_id.is_empty() { String::new() } else { format!(" of {}", answer.capability_id) };
    let verdict = if answer.exposed { "exposed".into() } else { format!("hidden: {}", answer.reason) };
    output::line(format!("{tool}{of} is {verdict}\n"))?;
    let row = |term: Term| {
        let value = term.value.map_or("unknown", |holds| if holds { "yes" } else { "no" });
        [term.name, value.into(), term.detail]
    };
    output::table(["TERM", "HOLDS", "DETAIL"], answer.terms.into_iter().map(row))?;
    if !answer.capability_problem.is_empty() {
        output::line(format!("\nproblem: {}", answer.capability_problem))?;
    }
    Ok(())
}
