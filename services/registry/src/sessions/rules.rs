//! What the tenant's rules mean for one session before one tool.

use capmesh_platform::{
    error::{Reason, fail, fail_about, internal, reason_of, reworded},
    heavy,
    json::{self, Exact},
    subject,
};
use capmesh_proto::registry::v1 as wire;
use capmesh_rules::{Facts, Redactor, TooSlow, remove_arguments, same_key, spelling};
use serde_json::{Value, json};
use tonic::Status;

use super::Gate;
use crate::{
    Result,
    catalogue::{
        Tool,
        policy::{Rule, Then},
    },
};

/// The rules that cover a tool for a session, the widest first.
pub struct Rules<'a, 't> {
    gate: &'t Gate<'a>,
    /// `None` for the capability as a whole.
    tool: Option<&'t Tool>,
    pub all: Vec<&'a Rule>,
}

/// For a call that no rule denies.
#[derive(Default)]
pub struct Ruling<'a> {
    /// The rule that asks for approval.
    pub approval: Option<&'a Rule>,
    pub redactor: Redactor<'a>,
}

impl<'a> Gate<'a> {
    pub fn rules<'t>(&'t self, tool: Option<&'t Tool>) -> Rules<'a, 't> {
        let all = self.entry.policy.rules().filter(|rule| rule.covers(self.entry, tool, &self.session.roles));
        Rules { gate: self, tool, all: all.collect() }
    }
}

impl<'a> Rules<'a, '_> {
    /// A rule that denies without a condition also hides the tool.
    pub fn admit(&self) -> Result<()> {
        self.always(Then::Deny).map_or(Ok(()), |rule| Err(denial(rule)))
    }

    fn always(&self, then: Then) -> Option<&'a Rule> {
        self.all.iter().copied().find(|rule| rule.when.is_none() && rule.then == Some(then))
    }

    /// Call this before anything is evaluated or masked. `bytes` is the size of the arguments.
    pub async fn begin_heavy_if_costly(&self, bytes: usize) {
        heavy::begin_if_large(self.all.iter().map(|rule| rule.effort + bytes * (1 + rule.set.len())).sum()).await;
    }

    pub async fn pin(&self, arguments: Exact) -> Result<Exact> {
        let pins = self.pins()?;
        let Some(live) = self.tool.and_then(|tool| tool.live.as_ref()).filter(|_| !pins.is_empty()) else {
            return Ok(arguments);
        };
        let compiled = live.schema.as_ref().map_err(internal)?.compiled().await?;
        let spelled =
            |(name, value): &(&str, Value)| Some((spelling(&compiled.schema, name)?.to_owned(), value.clone()));
        arguments
            .replace(|key| pins.iter().any(|(name, _)| same_key(key, name)), pins.iter().filter_map(spelled).collect())
    }

    /// For arguments that have their pins, so that no rule's `set` can get a call past another's condition.
    pub fn decide(&self, arguments: &Exact) -> Result<Ruling<'a>> {
        let neighbours =
            if self.all.iter().any(|rule| rule.reads_arguments()) { arguments.neighbours("")? } else { Vec::new() };
        let (mut facts, mut ruling) = (self.facts(&arguments.value, &neighbours), Ruling::default());
        for &rule in &self.all {
            if !holds(rule, &mut facts)? {
                continue;
            }
            match rule.then {
                Some(Then::Deny) => return Err(denial(rule)),
                Some(Then::Approve) => ruling.approval = ruling.approval.or(Some(rule)),
                None => {}
            }
            ruling.redactor.0.extend(&rule.masks);
        }
        Ok(ruling)
    }

    /// For what does not pass [`Self::decide`]. It has the masks of every rule that holds, or cannot be evaluated.
    pub fn redactor(&self, arguments: Option<&Value>) -> Redactor<'a> {
        let mut facts = self.facts(arguments.unwrap_or(&Value::Null), &[]);
        let masking = self.all.iter().filter(|rule| !rule.masks.is_empty());
        let masking = masking
            .filter(|rule| arguments.is_none() && rule.reads_arguments() || holds(rule, &mut facts).unwrap_or(true));
        Redactor(masking.flat_map(|rule| &rule.masks).collect())
    }

    /// Changes what a listing shows of the tool.
    pub fn describe(&self, shown: &mut wire::Tool) {
        shown.approval_required |= self.always(Then::Approve).is_some();
        // Neither the host's answer about an approval nor a masked result need fit it.
        if self.all.iter().any(|rule| rule.then == Some(Then::Approve) || !rule.masks.is_empty()) {
            shown.output_schema_json.clear();
        }
        let mut facts = self.facts(&Value::Null, &[]);
        let pinning = self.all.iter().filter(|rule| !rule.set.is_empty() && holds(rule, &mut facts).unwrap_or(true));
        let names = Vec::from_iter(pinning.flat_map(|rule| &rule.set).map(|(name, _)| name));
        if let Some(Ok(mut schema)) = (!names.is_empty()).then(|| json::parse(&shown.input_schema_json)) {
            remove_arguments(&mut schema, &|key| names.iter().any(|name| same_key(key, name)));
            shown.input_schema_json = schema.to_string();
        }
    }

    /// The first rule to name an argument, which is the widest, wins.
    fn pins(&self) -> Result<Vec<(&'a str, Value)>> {
        let (mut facts, mut pins) = (self.facts(&Value::Null, &[]), Vec::new());
        for &rule in self.all.iter().filter(|rule| !rule.set.is_empty()) {
            for (name, value) in if holds(rule, &mut facts)? { &*rule.set } else { &[] } {
                if !pins.iter().any(|&(earlier, _)| same_key(earlier, name)) {
                    pins.push((name.as_str(), facts.value(value).map_err(|problem| unevaluated(rule, &problem))?));
                }
            }
        }
        Ok(pins)
    }

    fn facts<'f>(&'f self, arguments: &'f Value, neighbours: &'f [Value]) -> Facts<'f> {
        Facts::new(|name| self.variable(name), arguments, neighbours)
    }

    /// What a session lacks is left out, so that a rule which needs it denies.
    fn variable(&self, name: &str) -> Value {
        let Gate { session, entry, .. } = self.gate;
        match name {
            "roles" => json!(session.roles),
            "tenant" => json!({"id": session.tenant, "plan": entry.policy.plan}),
            "subject" => match subject::parse(&session.subject) {
                Ok((kind, id)) => json!({"kind": kind.as_str(), "id": id, "name": session.subject}),
                Err(_) => json!({"kind": if session.owner { "owner" } else { "none" }}),
            },
            "caller" if session.caller_user_id.is_empty() => json!({"kind": session.caller_kind}),
            "caller" => json!({"kind": session.caller_kind, "user_id": session.caller_user_id}),
            _ => self.tool.map_or_else(
                || json!({"capability": entry.id()}),
                |tool| json!({"capability": entry.id(), "name": tool.server_name, "annotations": annotations(tool)}),
            ),
        }
    }
}

fn holds(rule: &Rule, facts: &mut Facts) -> Result<bool> {
    rule.when
        .as_ref()
        .map_or(Ok(true), |condition| facts.holds(condition).map_err(|problem| unevaluated(rule, &problem)))
}

fn denial(rule: &Rule) -> Status {
    let by = format!("denied by {}", rule.name);
    fail_about(
        Reason::RuleDenied,
        if rule.message.is_empty() { by } else { format!("{} ({by})", rule.message) },
        "rule",
        &rule.name,
    )
}

fn unevaluated(rule: &Rule, problem: &str) -> Status {
    fail_about(
        Reason::RuleDenied,
        format!("denied by {}, which cannot be evaluated: {problem}", rule.name),
        "rule",
        &rule.name,
    )
}

/// Masks a result with `redactor`, which may be empty.
pub async fn redacted(redactor: &Redactor<'_>, result_json: &str) -> Result<String> {
    if redactor.is_empty() {
        return Ok(result_json.into());
    }
    heavy::begin_if_large(result_json.len()).await;
    let too_slow = |TooSlow| fail(Reason::Timeout, "the tool ran, but its result could not be redacted in time");
    redactor.result(result_json).map_err(too_slow)
}

/// For a failure that may quote the server.
pub fn redacted_failure(redactor: &Redactor<'_>, failure: Status) -> Status {
    match reason_of(&failure).filter(|_| !redactor.is_empty()) {
        Some(reason) => reworded(&failure, reason, &redactor.text(failure.message()).unwrap_or_default()),
        None => failure,
    }
}

/// With MCP's defaults for the hints that the server leaves out.
fn annotations(tool: &Tool) -> Value {
    let live = tool.live.as_deref();
    let read_only = live.is_some_and(|live| live.read_only);
    let mut all = json!({"readOnlyHint": false, "destructiveHint": !read_only, "idempotentHint": read_only, "openWorldHint": true});
    let given = live.and_then(|live| json::object("", &live.shown.annotations_json, usize::MAX).ok());
    given.into_iter().flatten().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| all[key] = value);
    all
}
