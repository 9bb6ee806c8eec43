//! Finds the tool that a name means, and shows each term of the decision about it.

use capmesh_platform::{
    error::{Reason, about, fail, invalid, reason_of},
    json::Exact,
};
use capmesh_proto::registry::v1::{ExplainResponse, Term};

use super::{Gate, Session, Sessions};
use crate::{
    Result,
    catalogue::{Tool, View},
    input::did_you_mean,
    outcome::reason,
    reader::Reader,
    usage::check_room,
};

const TERMS: [&str; 5] = ["exists", "enabled", "acl", "dependencies", "quota"];

type Found<'a> = (Gate<'a>, Option<&'a Tool>);

impl Sessions {
    /// Gives no tool where the capability is known but the name is not among its tools.
    pub fn find_tool<'a>(
        &'a self,
        view: &'a View,
        session: &'a Session,
        name: &str,
        capability_id: &str,
    ) -> Result<Found<'a>> {
        self.named_tool(view, session, name, capability_id)?.ok_or_else(|| {
            let own = |entry| {
                let gate = self.gate(session, entry);
                gate.tools().iter().filter(move |tool| gate.admit(Some(tool)).is_ok())
            };
            let near = did_you_mean(name, view.entries.iter().flat_map(own).map(|tool| tool.exposed_name.as_str()));
            fail(Reason::UnknownTool, format!("there is no tool `{name}`{near}"))
        })
    }

    /// As [`Self::find_tool`], without the costly search for a near name where there is no such tool.
    pub fn named_tool<'a>(
        &'a self,
        view: &'a View,
        session: &'a Session,
        name: &str,
        capability_id: &str,
    ) -> Result<Option<Found<'a>>> {
        let within = match capability_id {
            "" => None,
            id => Some(view.entry(id).ok_or_else(|| fail(Reason::UnknownTool, view.why_absent(id)))?),
        };
        let gate = |entry| self.gate(session, entry);
        let found = view.tools_named(session.audience(), name, within);
        let usable: Vec<_> = found.iter().filter(|(entry, tool)| gate(entry).admit(Some(tool)).is_ok()).collect();
        if usable.len() > 1 {
            let names: Vec<_> = usable.iter().map(|(_, tool)| tool.exposed_name.as_str()).collect();
            return Err(invalid(format!("`{name}` could mean {}; use one of those", names.join(" or "))));
        }
        Ok(match usable.first().copied().or(found.first()) {
            Some((entry, tool)) => Some((gate(entry), Some(*tool))),
            None => within.or_else(|| view.unlisted_owner_of(name)).map(|entry| (gate(entry), None)),
        })
    }

    /// `name` may also be a capability's id.
    pub async fn explanation(
        &self,
        session: &Session,
        name: &str,
        arguments: Option<Exact>,
        reader: Reader,
    ) -> Result<ExplainResponse> {
        let view = self.view_for(session).await?;
        let found = self.find_tool(&view, session, name, "");
        let (gate, tool) = match (found, view.entry(name)) {
            (Ok(found), _) => found,
            (Err(_), Some(entry)) => (self.gate(session, entry), None),
            (Err(refusal), None) if reason_of(&refusal) == Some(Reason::UnknownTool) => {
                return Ok(absent(&view, name, refusal));
            }
            (Err(refusal), None) => return Err(refusal),
        };
        let verdicts =
            [gate.exists(tool), gate.enabled(), gate.acl(tool), gate.dependencies(tool).await, gate.quota(tool).await];
        let decision = gate.decide(tool).await;
        let unavailable = if verdicts[3].is_ok() { gate.available(tool).await.err() } else { None };
        let mut capability_problem = unavailable.as_ref().map(tonic::Status::message).unwrap_or_default().to_owned();
        // Without a server the gate has only the words that any key may get, and this one may read more.
        if unavailable.is_none() || gate.entry.listed.is_none() {
            let (_, failing) = self.peers.children(&gate.entry.declared, &session.tenant).await;
            let report = failing.as_ref().unwrap_or(&gate.entry.problem);
            if !report.is_empty() {
                capability_problem = reader.problem(gate.entry.declared.key.origin, report);
            }
        }
        let mut response = ExplainResponse {
            tool: tool.map_or(name, |tool| &tool.exposed_name).into(),
            capability_id: gate.entry.id().into(),
            exposed: decision.is_ok(),
            terms: TERMS.into_iter().zip(verdicts).map(|(name, verdict)| term(name, verdict)).collect(),
            capability_problem,
            quotas: gate.quotas().await.cloned().unwrap_or_default(),
            credits: tool.map_or(0, |tool| view.policy.cost(gate.entry, tool)),
            grant: tool.map_or(gate.entry.id().into(), |tool| format!("{}/{}", gate.entry.id(), tool.server_name)),
            ..Default::default()
        };
        if let Some((cause, name)) = gate.obstacle(tool).map(|obstacle| obstacle.cause()) {
            (response.terms[2].cause, response.terms[2].cause_name) = (cause.into(), name);
        }
        let ruled = try_rules(&gate, tool, arguments, &mut response).await;
        response.budgets = self.usage.budgets(&view.policy, &session.spender()).await?;
        if let Err(refusal) = decision.and(ruled).and(check_room(&response.budgets, response.credits)) {
            (response.reason, response.message) = (reason(&refusal).into(), refusal.message().into());
        }
        Ok(response)
    }
}

/// Gives the refusal that the rules have for a call, and notes the rest.
async fn try_rules(
    gate: &Gate<'_>,
    tool: Option<&Tool>,
    arguments: Option<Exact>,
    noted: &mut ExplainResponse,
) -> Result<()> {
    let rules = gate.rules(tool);
    noted.rules = rules.all.iter().map(|rule| rule.name.clone()).collect();
    let (given, is_open) = (arguments.is_some(), rules.all.iter().any(|rule| rule.reads_arguments()));
    let decided = async {
        rules.admit()?;
        let arguments = match arguments {
            Some(arguments) => arguments,
            None if is_open => return Ok(None),
            None => Exact::object("", "", 0)?,
        };
        rules.begin_heavy_if_costly(arguments.text().len()).await;
        let arguments = rules.pin(arguments).await?;
        noted.arguments_json = if given { arguments.text() } else { String::new() };
        rules.decide(&arguments).map(|ruling| ruling.approval)
    };
    let decided: Result<_> = decided.await;
    let (decision, rule) = match &decided {
        Err(refusal) => ("deny", about(refusal, "rule")),
        Ok(_) if is_open && !given => ("", None),
        Ok(None) if !tool.is_some_and(|tool| tool.rules.approval_required) => ("allow", None),
        Ok(rule) => ("approve", rule.map(|rule| rule.name.clone())),
    };
    (noted.decision, noted.deciding_rule) = (decision.into(), rule.unwrap_or_default());
    decided.map(drop)
}

fn term(name: &str, verdict: Result<()>) -> Term {
    let unreadable = verdict.as_ref().is_err_and(|status| reason_of(status) == Some(Reason::CheckFailed));
    Term {
        name: name.into(),
        value: (!unreadable).then_some(verdict.is_ok()),
        detail: verdict.err().map(|status| status.message().to_owned()).unwrap_or_default(),
        ..Term::default()
    }
}

/// The name may be that of a refused capability, or of one of its tools.
fn absent(view: &View, name: &str, refusal: tonic::Status) -> ExplainResponse {
    let refused = view.refused.iter().find(|refused| refused.may_have(name));
    let mut terms: Vec<_> = TERMS.iter().map(|name| Term { name: (*name).into(), ..Term::default() }).collect();
    terms[0] = term(TERMS[0], Err(refusal.clone()));
    ExplainResponse {
        tool: name.into(),
        capability_id: refused.map(|refused| refused.id.clone()).unwrap_or_default(),
        reason: reason(&refusal).into(),
        terms,
        capability_problem: refused.map(|refused| view.why_absent(&refused.id)).unwrap_or_default(),
        ..ExplainResponse::default()
    }
}
