//! Rewrites a model's arguments by the plans.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::Violation;
use crate::choose::{Chooser, TooCostly, wrapped};
use crate::plan::{Field, Plan, PlanId, Target, Type};
use crate::tokens::{Node, Tokens, Unreadable, repeated};

/// The steps that choosing among the branches of unions may take, which keeps the time linear in the input.
const BASE_STEPS: usize = 1 << 22;
const STEPS_PER_BYTE: usize = 4;

pub fn restore(plans: &[Plan], arguments: &str) -> Result<String, Violation> {
    let tokens = Tokens::read(arguments, 0).map_err(|error| unreadable("the input", error))?;
    let steps = BASE_STEPS + STEPS_PER_BYTE * arguments.len();
    let mut out = String::with_capacity(arguments.len());
    Restorer { plans, chooser: Chooser::new(plans, steps), out: &mut out }.value(tokens.root(), 0, 0)?;
    Ok(out)
}

struct Restorer<'r> {
    plans: &'r [Plan],
    chooser: Chooser<'r>,
    out: &'r mut String,
}

impl Restorer<'_> {
    /// `depth` is the number of objects and arrays around the value. What the plan does not expect is copied.
    fn value(&mut self, node: Node, id: PlanId, depth: usize) -> Result<(), Violation> {
        let plans = self.plans;
        match (&plans[id], node.kind()) {
            (Plan::Union(members), _) => match self.chooser.choose(node, members) {
                Ok(Some(id)) => return self.value(node, id, depth),
                Ok(None) => self.out.push_str(node.raw()),
                Err(TooCostly) => return Err(violation("too many branches of unions have to be tried".into())),
            },
            (Plan::NullWord, _) => self.out.push_str("null"),
            (Plan::Wrapped(text), _) => return self.value(wrapped(node).unwrap_or(node), *text, depth),
            (Plan::Text { of, then }, Type::String) => return self.text(node, of, *then, depth),
            (Plan::Text { then: Some(then), .. }, _) => return self.value(node, *then, depth),
            (Plan::Object(object), Type::Object) => return self.object(node, &object.fields, depth),
            (Plan::Array(items), Type::Array) => {
                self.out.push('[');
                for (index, item) in node.items().enumerate() {
                    self.out.push_str(if index == 0 { "" } else { "," });
                    self.value(item, *items, depth + 1).map_err(|error| within(&index.to_string(), error))?;
                }
                self.out.push(']');
            }
            _ => self.out.push_str(node.raw()),
        }
        Ok(())
    }

    fn text(&mut self, node: Node, of: &[Type], then: Option<PlanId>, depth: usize) -> Result<(), Violation> {
        let text = node.string();
        match (Tokens::read(&text, depth), then) {
            (Ok(tokens), Some(then)) if tokens.root().kind().is_container() => {
                let chooser = Chooser::new(self.plans, self.chooser.steps_left);
                let mut inner = Restorer { plans: self.plans, chooser, out: self.out };
                inner.value(tokens.root(), then, depth)?;
                self.chooser.steps_left = inner.chooser.steps_left;
            }
            (Ok(tokens), _)
                if of.contains(&Type::String) && !of.iter().any(|of| tokens.root().kind().includes(*of)) =>
            {
                self.out.push_str(node.raw());
            }
            (Ok(tokens), _) => self.out.push_str(tokens.root().raw()),
            // Where a string is allowed, one that is not JSON can only mean itself.
            (Err(Unreadable::NotJson(_)), _) if of.contains(&Type::String) => self.out.push_str(node.raw()),
            (Err(error), _) => return Err(unreadable("the text", error)),
        }
        Ok(())
    }

    fn object(&mut self, node: Node, fields: &BTreeMap<String, Field>, depth: usize) -> Result<(), Violation> {
        let mut written = HashSet::new();
        self.out.push('{');
        for (key, value) in node.members() {
            let name = key.string();
            let outcome = match fields.get(&*name) {
                None => self.key(name.clone(), key.raw(), &mut written).map(|()| self.out.push_str(value.raw())),
                Some(field) if field.null_is_absent && value.is(Type::Null) => Ok(()),
                Some(Field { target: Target::Same, plan, .. }) => {
                    self.key(name.clone(), key.raw(), &mut written).and_then(|()| self.value(value, *plan, depth + 1))
                }
                Some(Field { target: Target::Renamed(own), plan, .. }) => self
                    .key(own.into(), &Value::from(own.as_str()).to_string(), &mut written)
                    .and_then(|()| self.value(value, *plan, depth + 1)),
                Some(Field { target: Target::Spread, .. }) => self.spread(value, depth, &mut written),
            };
            outcome.map_err(|error| within(&name, error))?;
        }
        self.out.push('}');
        Ok(())
    }

    fn spread(&mut self, node: Node, depth: usize, written: &mut HashSet<Cow<str>>) -> Result<(), Violation> {
        let text = if node.is(Type::String) { node.string() } else { node.raw().into() };
        let tokens = Tokens::read(&text, depth).map_err(|error| unreadable("the text", error))?;
        if !tokens.root().is(Type::Object) {
            return Err(violation("the text is not a JSON object".into()));
        }
        for (key, value) in tokens.root().members() {
            self.key(key.string().into_owned().into(), key.raw(), written)?;
            self.out.push_str(value.raw());
        }
        Ok(())
    }

    fn key<'k>(&mut self, name: Cow<'k, str>, raw: &str, written: &mut HashSet<Cow<'k, str>>) -> Result<(), Violation> {
        self.out.extend([if written.is_empty() { "" } else { "," }, raw, ":"]);
        written.replace(name).map_or(Ok(()), |name| Err(violation(format!("the object {}", repeated(&name)))))
    }
}

fn violation(message: String) -> Violation {
    Violation { path: String::new(), message }
}

fn unreadable(what: &str, error: Unreadable) -> Violation {
    violation(match error {
        Unreadable::NotJson(error) => format!("{what} is not valid JSON: {error}"),
        Unreadable::Refused(why) => format!("{what} {why}"),
    })
}

fn within(segment: &str, error: Violation) -> Violation {
    Violation { path: format!("/{}{}", segment.replace('~', "~0").replace('/', "~1"), error.path), ..error }
}
