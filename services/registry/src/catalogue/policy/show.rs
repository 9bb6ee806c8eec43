//! A stored policy as a tenant file has it.

use capmesh_platform::time::wire_duration;
use capmesh_proto::registry::v1 as wire;
use serde_json::json;

use super::{Budget, Recording, RuleSpec, Spec};
use crate::catalogue::Grant;

impl Spec {
    /// Only the fields of the policy.
    pub fn wire(&self) -> wire::GetTenantResponse {
        let credits = self.costs.iter().flatten().map(|cost| (tools(&cost.tool), cost.credits)).collect();
        wire::GetTenantResponse {
            rules: Some(wire::Rules { rules: self.rules.iter().flatten().map(rule).collect() }),
            costs: Some(wire::Costs { credits }),
            budgets: Some(wire::Budgets { budgets: self.budgets.iter().flatten().map(budget).collect() }),
            record: self.record.map(|Recording { arguments, results, ttl }| wire::Recording {
                arguments,
                results,
                ttl: wire_duration(ttl),
            }),
            ..Default::default()
        }
    }

    /// One for each rule, cost and budget, and for the recording.
    pub fn lines(&self) -> Vec<String> {
        let rules = self.rules.iter().flatten().map(|spec| {
            let wire::Rule { name, tool, roles, when, then, message, set, redact, redact_patterns } = rule(spec);
            let mut keys = json!({
                "name": name, "roles": roles, "when": when, "then": then, "message": message, "set": set,
                "redact": ([redact, redact_patterns].concat()),
            });
            keys.as_object_mut()
                .into_iter()
                .for_each(|keys| keys.retain(|_, it| ![json!(""), json!([]), json!({})].contains(it)));
            format!("rule for {tool}: {keys}")
        });
        let costs = self.costs.iter().flatten().map(|cost| format!("cost of {}: {}", tools(&cost.tool), cost.credits));
        let budgets = self.budgets.iter().flatten().map(budget).map(|wire::Budget { name, credits, window, scope }| {
            format!(
                "budget {name}: {credits} credits, window {}, scope {scope}",
                if window.is_empty() { "none" } else { &window }
            )
        });
        let record = self.record.map(|Recording { arguments, results, ttl }| {
            format!("record: arguments {arguments}, results {results}, ttl {}", humantime::format_duration(ttl))
        });
        rules.chain(costs).chain(budgets).chain(record).collect()
    }
}

fn tools(named: &Option<Grant>) -> String {
    named.as_ref().map_or_else(|| "*".into(), Grant::to_string)
}

/// Empty for `None`.
fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}

fn rule(spec: &RuleSpec) -> wire::Rule {
    let RuleSpec { name, tool, roles, when, then, message, set, redact, patterns } = spec.clone();
    // No name that is given has a bracket.
    let name = if name.contains('[') { String::new() } else { name };
    wire::Rule {
        name,
        tool: tools(&tool),
        roles,
        when,
        then: word(then),
        message,
        set,
        redact,
        redact_patterns: patterns,
    }
}

fn budget(Budget { name, credits, window, scope }: &Budget) -> wire::Budget {
    wire::Budget { name: name.clone(), credits: *credits, window: word(window), scope: word(scope) }
}
