//! Finds the branch of a union that a value was written for.

use std::collections::HashMap;

use crate::plan::{NULL_WORD, Object, Plan, PlanId, Type, WRAPPER_KEY};
use crate::tokens::{Node, kind_of};

/// The most answers that are remembered, and the steps that an answer must have cost to be one of them.
const MAX_REMEMBERED: usize = 1 << 16;
const WORTH_REMEMBERING: usize = 64;

pub struct TooCostly;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Match {
    /// As the converted schema asks.
    Exact,
    /// Parts may be in the server's own form.
    Lenient,
}

/// Serves one JSON text, since it remembers values by their index.
pub struct Chooser<'p> {
    plans: &'p [Plan],
    /// Without these, unions within recursive unions would take exponential time.
    answers: HashMap<(usize, PlanId, Match), bool>,
    pub steps_left: usize,
}

impl<'p> Chooser<'p> {
    pub fn new(plans: &'p [Plan], steps_left: usize) -> Self {
        Self { plans, answers: HashMap::new(), steps_left }
    }

    /// `None` if no branch fits. The value is then left for validation to refuse.
    pub fn choose(&mut self, node: Node, members: &[PlanId]) -> Result<Option<PlanId>, TooCostly> {
        let mut candidates = Vec::new();
        self.candidates(node, members, &mut candidates)?;
        if let [only] = candidates[..] {
            return Ok(Some(only));
        }
        if let Some(word) = candidates.iter().find(|id| matches!(self.plans[**id], Plan::NullWord)) {
            return Ok(Some(*word));
        }
        for how in [Match::Exact, Match::Lenient] {
            for &id in &candidates {
                if self.fits(node, id, how)? {
                    return Ok(Some(id));
                }
            }
        }
        Ok(None)
    }

    fn spend(&mut self, steps: usize) -> Result<(), TooCostly> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(TooCostly)?;
        Ok(())
    }

    fn candidates(&mut self, node: Node, members: &[PlanId], found: &mut Vec<PlanId>) -> Result<(), TooCostly> {
        let plans = self.plans;
        for &id in members {
            match &plans[id] {
                Plan::Union(inner) => self.candidates(node, inner, found)?,
                _ if self.may_fit(node, id)? => found.push(id),
                _ => {}
            }
        }
        Ok(())
    }

    /// Looks at the value's type, and at a scalar's value, but not inside an object or an array.
    fn may_fit(&mut self, node: Node, id: PlanId) -> Result<bool, TooCostly> {
        let (plans, kind) = (self.plans, node.kind());
        self.spend(if kind.is_container() { 1 } else { 1 + node.raw().len() / 16 })?;
        Ok(match &plans[id] {
            Plan::Keep => true,
            Plan::Scalar { of, values } if kind == Type::Number && kind.includes(*of) => {
                let number = node.raw().parse::<f64>().unwrap_or(f64::NAN);
                (*of == Type::Number || number.fract() == 0.0)
                    && (values.is_empty() || values.contains(&number.to_string()))
            }
            Plan::Scalar { of, values } if values.is_empty() || kind != *of => kind == *of,
            Plan::Scalar { values, .. } if kind == Type::String => values.contains(&*node.string()),
            Plan::Scalar { values, .. } => values.contains(node.raw()),
            Plan::NullWord => kind == Type::String && node.string() == NULL_WORD,
            Plan::Text { of, .. } => kind == Type::String || of.iter().any(|of| kind.includes(*of)),
            Plan::Wrapped(text) => wrapped(node).is_some() || (kind.is_container() && self.may_fit(node, *text)?),
            Plan::Array(_) => kind == Type::Array,
            Plan::Object(_) => kind == Type::Object,
            Plan::Union(members) => any(members, |id| self.may_fit(node, *id))?,
        })
    }

    fn fits(&mut self, node: Node, id: PlanId, how: Match) -> Result<bool, TooCostly> {
        if !self.may_fit(node, id)? {
            return Ok(false);
        }
        if let Some(answer) = self.answers.get(&(node.index, id, how)) {
            return Ok(*answer);
        }
        let (plans, before) = (self.plans, self.steps_left);
        let answer = match &plans[id] {
            Plan::Keep | Plan::Scalar { .. } | Plan::NullWord => true,
            Plan::Text { of, .. } if node.is(Type::String) => {
                of.contains(&Type::String) || of.iter().any(|of| kind_of(&node.string()).includes(*of))
            }
            Plan::Text { .. } => how == Match::Lenient,
            Plan::Wrapped(text) => self.fits(wrapped(node).unwrap_or(node), *text, how)?,
            Plan::Array(items) => !any(node.items(), |item| Ok(!self.fits(item, *items, how)?))?,
            Plan::Object(object) => self.object_fits(node, object, how)?,
            Plan::Union(members) => any(members, |id| self.fits(node, *id, how))?,
        };
        if before - self.steps_left >= WORTH_REMEMBERING && self.answers.len() < MAX_REMEMBERED {
            self.answers.insert((node.index, id, how), answer);
        }
        Ok(answer)
    }

    fn object_fits(&mut self, node: Node, object: &Object, how: Match) -> Result<bool, TooCostly> {
        let exact = how == Match::Exact;
        let (mut known, mut needed) = (Vec::new(), 0);
        // Names and tags come first, so that a wrong branch is seldom followed down.
        for (key, value) in node.members() {
            self.spend(1 + key.raw().len() / 16)?;
            match object.fields.get(&*key.string()) {
                Some(field) if !exact && field.null_is_absent && value.is(Type::Null) => {}
                Some(field) if self.may_fit(value, field.plan)? => {
                    needed += usize::from(if exact { field.demanded } else { field.required });
                    known.push((value, field.plan));
                }
                None if object.open && !exact => {}
                _ => return Ok(false),
            }
        }
        let complete = needed == if exact { object.demanded } else { object.required };
        Ok(complete && !any(known, |(value, plan)| Ok(!self.fits(value, plan, how)?))?)
    }
}

/// The text in `{"json_text": "…"}`.
pub fn wrapped(node: Node) -> Option<Node> {
    let mut members = node.is(Type::Object).then(|| node.members())?;
    let (key, text) = members.next()?;
    let short = key.raw().len() <= 64;
    (short && members.next().is_none() && text.is(Type::String) && key.string() == WRAPPER_KEY).then_some(text)
}

fn any<T>(
    items: impl IntoIterator<Item = T>,
    mut test: impl FnMut(T) -> Result<bool, TooCostly>,
) -> Result<bool, TooCostly> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}
