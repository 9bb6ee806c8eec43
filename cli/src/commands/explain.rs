//! `capmesh explain`: why a tool is exposed or hidden, and what the rules make of a call.

use capmesh_proto::{
    common::v1::BudgetState,
    registry::v1::{ExplainRequest, ExplainResponse, Term},
};

use super::audience::AudienceQuery;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The tool's exposed or declared name
    tool: String,
    /// A call's arguments, as a JSON object, to try the rules with
    arguments: Option<String>,
    #[command(flatten)]
    query: AudienceQuery,
}

pub async fn run(
    Args { tool, arguments, query: AudienceQuery { format, audience, connection } }: Args,
) -> anyhow::Result<()> {
    let request = ExplainRequest {
        tool: tool.clone(),
        // A session knows its tenant, whatever CAPMESH_TENANT says.
        tenant: audience.tenant.filter(|_| audience.session.is_none()).unwrap_or_default(),
        session_id: audience.session.unwrap_or_default(),
        subject: audience.subject.unwrap_or_default(),
        roles: audience.roles,
        owner: audience.owner,
        arguments_json: arguments.unwrap_or_default(),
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
    output::table(["TERM", "HOLDS", "DETAIL"], answer.terms.iter().cloned().map(row))?;
    print_policy(&answer)?;
    if !answer.capability_problem.is_empty() {
        output::line(format!("\nproblem: {}", answer.capability_problem))?;
    }
    Ok(())
}

fn print_policy(answer: &ExplainResponse) -> std::io::Result<()> {
    if !answer.rules.is_empty() {
        output::line(format!("\nrules: {}", answer.rules.join(", ")))?;
        output::line(match (answer.decision.as_str(), answer.deciding_rule.as_str()) {
            ("", _) => "decision: it depends on the arguments; give them after the tool's name".into(),
            (decision, "") => format!("decision: {decision}"),
            (decision, rule) => format!("decision: {decision}, by {rule}"),
        })?;
        if !answer.arguments_json.is_empty() {
            output::line(format!("arguments: {}", answer.arguments_json))?;
        }
    }
    for BudgetState { name, scope, credits, remaining, .. } in &answer.budgets {
        output::line(format!(
            "budget {name} ({scope}): {remaining} of {credits} credits are left; a call costs {}",
            answer.credits
        ))?;
    }
    if answer.reason == "RULE_DENIED" || answer.exposed && !answer.reason.is_empty() {
        output::line(format!("a call gets {}: {}", answer.reason, answer.message))?;
    }
    Ok(())
}
