//! One rule, as it is stored and compiled.

use std::collections::BTreeMap;

use capmesh_platform::{heavy::LARGE_BYTES, json::pointer};
use capmesh_rules::{Expression, Mask};
use serde::{Deserialize, Serialize};

use crate::catalogue::{Entry, Grant, Tool};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Then {
    Deny,
    Approve,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleSpec {
    pub name: String,
    /// `None` for every tool.
    pub tool: Option<Grant>,
    pub roles: Vec<String>,
    pub when: String,
    pub then: Option<Then>,
    pub message: String,
    pub set: BTreeMap<String, String>,
    pub redact: Vec<String>,
    pub patterns: Vec<String>,
}

#[derive(Default)]
pub struct Rule {
    /// With whose it is, as in `rules[0] of plan pro`.
    pub name: String,
    tool: Option<Grant>,
    roles: Vec<String>,
    pub when: Option<Expression>,
    pub then: Option<Then>,
    pub message: String,
    pub set: Vec<(String, Expression)>,
    pub masks: Vec<Mask>,
    /// About how many bytes of JSON could be parsed in the time that it takes, beside the time for the arguments.
    pub effort: usize,
}

impl RuleSpec {
    /// The error is a JSON pointer within the rule, and what is wrong there.
    pub fn compile(&self) -> Result<Rule, (String, String)> {
        let at = |place: String| |problem: String| (place, problem);
        let when = (!self.when.is_empty())
            .then(|| Expression::condition(&self.when))
            .transpose()
            .map_err(at("/when".into()))?;
        // What is pinned is taken out of the schema, before there are any arguments.
        if !self.set.is_empty() && when.as_ref().is_some_and(Expression::reads_arguments) {
            return Err(("/when".into(), "a rule with `set` cannot depend on `args`".into()));
        }
        let pin = |(name, source): (&String, &String)| match Expression::compile(source) {
            Ok(value) if value.reads_arguments() => {
                Err((pointer("/set", name), "a pinned value cannot depend on `args`".into()))
            }
            compiled => compiled.map(|value| (name.clone(), value)).map_err(at(pointer("/set", name))),
        };
        let masks =
            self.redact.iter().map(|name| Mask::kind(name)).chain(self.patterns.iter().map(|it| Mask::pattern(it)));
        let set: Vec<_> = self.set.iter().map(pin).collect::<Result<_, _>>()?;
        let is_costly =
            !self.patterns.is_empty() || when.iter().chain(set.iter().map(|(_, it)| it)).any(|it| it.is_costly);
        let source_bytes =
            self.when.len() + self.set.iter().map(|(name, source)| name.len() + source.len()).sum::<usize>();
        Ok(Rule {
            masks: masks.collect::<Result<_, _>>().map_err(at("/redact".into()))?,
            effort: if is_costly { 2 * LARGE_BYTES } else { 16 * source_bytes },
            set,
            when,
            then: self.then,
            message: self.message.clone(),
            ..Rule::default()
        })
    }
}

impl Rule {
    /// A stored rule that no longer compiles denies every call that it covers.
    pub(super) fn new(spec: RuleSpec, whose: &str) -> Self {
        let broken = |(_, problem)| Self {
            then: Some(Then::Deny),
            message: format!("It must be applied again: {problem}"),
            ..Self::default()
        };
        let compiled = spec.compile().unwrap_or_else(broken);
        Self { name: format!("{} of {whose}", spec.name), tool: spec.tool, roles: spec.roles, ..compiled }
    }

    /// Without a tool: whether it covers the capability as a whole.
    pub fn covers(&self, entry: &Entry, tool: Option<&Tool>, roles: &[String]) -> bool {
        super::covers(&self.tool, entry, tool)
            && (self.roles.is_empty() || self.roles.iter().any(|role| roles.contains(role)))
    }

    pub fn reads_arguments(&self) -> bool {
        self.when.as_ref().is_some_and(Expression::reads_arguments)
    }
}
