//! What governs a tenant's calls: the rules, costs, budgets and recording of "*", of its plan, and its own.

mod rule;
mod show;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use capmesh_manifest::Window;
use capmesh_platform::{cache::Cache, cipher::sha256_hex, error::internal, ids::plan_name};
use serde::{Deserialize, Serialize};

pub use self::rule::{Rule, RuleSpec, Then};
use super::{Entry, Grant, Tool};
use crate::Result;

/// A layer, compiled, takes about this many times the bytes of its text, beside its patterns.
const COMPILED_COPIES: usize = 32;
const PATTERN_BYTES: usize = 1 << 20;

/// By id and digest. All tenants of a plan share its layer.
static LAYERS: LazyLock<Cache<Arc<Layer>>> = LazyLock::new(|| Cache::new(512 << 20));

/// What one tenant file says, as it is stored. `None` is a key that it leaves out.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub rules: Option<Vec<RuleSpec>>,
    pub costs: Option<Vec<Cost>>,
    pub budgets: Option<Vec<Budget>>,
    pub record: Option<Recording>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// `None` for every tool.
    pub tool: Option<Grant>,
    pub credits: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub name: String,
    pub credits: i64,
    pub window: Option<Window>,
    pub scope: BudgetScope,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BudgetScope {
    Tenant,
    Subject,
    Conversation,
    Anonymous,
}

impl BudgetScope {
    pub fn name(self) -> &'static str {
        ["tenant", "subject", "conversation", "anonymous"][self as usize]
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    pub arguments: bool,
    pub results: bool,
    pub ttl: Duration,
}

struct Layer {
    rules: Vec<Rule>,
    spec: Spec,
    bytes: usize,
}

#[derive(Default)]
pub struct Policy {
    /// Empty for none.
    pub plan: String,
    /// The widest first.
    layers: Vec<Arc<Layer>>,
    /// No two of them share a count.
    pub budgets: Vec<Budget>,
    pub record: Recording,
    /// Its calls are counted before they run, so that no crash loses one.
    pub is_billed: bool,
    /// About what the tenant's own layer keeps in memory.
    pub bytes: usize,
}

impl Policy {
    /// `stored` has each layer's id and its [`Spec`] as JSON, the widest first. This takes a while for a new layer.
    pub(super) fn compile(tenant: &str, plan: &str, stored: &[(String, String)]) -> Result<Self> {
        let mut policy = Self { plan: plan.into(), is_billed: !plan.is_empty(), ..Self::default() };
        for (id, json) in stored {
            let layer = Layer::compile(id, json)?;
            for budget in layer.spec.budgets.iter().flatten() {
                let shares_count =
                    |it: &&mut Budget| (&it.name, it.window, it.scope) == (&budget.name, budget.window, budget.scope);
                match policy.budgets.iter_mut().find(shares_count) {
                    Some(wider) => wider.credits = wider.credits.min(budget.credits),
                    None => policy.budgets.push(budget.clone()),
                }
            }
            policy.record = layer.spec.record.unwrap_or(policy.record);
            policy.is_billed |= !policy.budgets.is_empty() || layer.spec.costs.iter().flatten().next().is_some();
            policy.bytes += if id == tenant { layer.bytes } else { 0 };
            policy.layers.push(layer);
        }
        Ok(policy)
    }

    /// The widest layer's first.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.layers.iter().flat_map(|layer| &layer.rules)
    }

    /// By the narrowest layer that covers the tool, and within that by the narrowest name.
    pub fn cost(&self, entry: &Entry, tool: &Tool) -> i64 {
        let within = |layer: &Arc<Layer>| {
            let costs = layer.spec.costs.iter().flatten().filter(|cost| covers(&cost.tool, entry, Some(tool)));
            costs.max_by_key(|cost| cost.tool.as_ref().map(|grant| grant.tool.is_some())).map(|cost| cost.credits)
        };
        self.layers.iter().rev().find_map(within).unwrap_or(1).into()
    }
}

impl Layer {
    fn compile(id: &str, json: &str) -> Result<Arc<Self>> {
        let key = format!("{id} {}", sha256_hex(json));
        if let Some(known) = LAYERS.get(&key) {
            return Ok(known);
        }
        let mut spec: Spec = serde_json::from_str(json).map_err(internal)?;
        let rules = spec.rules.take().unwrap_or_default();
        let bytes =
            COMPILED_COPIES * json.len() + PATTERN_BYTES * rules.iter().map(|rule| rule.patterns.len()).sum::<usize>();
        let whose = plan_name(id).map_or_else(|| id.to_owned(), |plan| format!("plan {plan}"));
        let layer =
            Arc::new(Self { rules: rules.into_iter().map(|rule| Rule::new(rule, &whose)).collect(), spec, bytes });
        LAYERS.insert(&key, layer.clone(), id, bytes);
        Ok(layer)
    }
}

fn covers(named: &Option<Grant>, entry: &Entry, tool: Option<&Tool>) -> bool {
    named.as_ref().is_none_or(|grant| grant.denies(entry, tool))
}
