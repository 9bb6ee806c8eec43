//! Resolves `$ref`, `allOf`, `anyOf` and `oneOf`, which leaves a list of alternatives.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

pub type Keywords = Map<String, Value>;
/// A value fits if it fits every schema in one of the lists.
pub type AnyOf<'a> = Vec<Vec<&'a Value>>;

/// The cost of one conversion: a unit for each byte of text copied, and `STEP` for each schema visited.
const BUDGET: usize = 2 << 20;
pub const STEP: usize = 16;
/// References and combinators within each other, with no object or array between them.
const MAX_CHAIN: usize = 32;

#[derive(Debug)]
pub struct OverBudget;

/// Schemas that all apply to a value.
#[derive(Clone, Default)]
pub struct Alternative<'a> {
    /// Every schema on the way, outermost first: where descriptions and defaults are found.
    pub path: Vec<&'a Keywords>,
    /// Those that constrain the value.
    pub parts: Vec<&'a Keywords>,
    pub referenced: bool,
}

pub struct Reader<'a> {
    root: &'a Value,
    /// Schemas by `$id`, and by `#anchor`.
    named: HashMap<String, &'a Value>,
    /// Up to draft 7, the keywords next to a `$ref` do not apply.
    ref_stands_alone: bool,
    left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(root: &'a Value) -> Self {
        let mut named = HashMap::new();
        let mut pending = vec![root];
        for _ in 0..BUDGET / STEP {
            let Some(value) = pending.pop() else { break };
            for (key, prefix) in [("$id", ""), ("id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")] {
                if let Some(name) = value[key].as_str() {
                    named.entry(format!("{prefix}{}", name.trim_end_matches('#'))).or_insert(value);
                }
            }
            pending.extend(value.as_object().into_iter().flat_map(Map::values).chain(list(Some(value))));
        }
        let ref_stands_alone = root["$schema"].as_str().is_some_and(|draft| draft.contains("/draft-0"));
        Self { root, named, ref_stands_alone, left: BUDGET }
    }

    pub fn spend(&mut self, units: usize) -> Result<(), OverBudget> {
        self.left = self.left.checked_sub(units).ok_or(OverBudget)?;
        Ok(())
    }

    /// A value as JSON text, paid for.
    pub fn quote(&mut self, value: &Value) -> Result<String, OverBudget> {
        let text = value.to_string();
        self.spend(STEP + text.len())?;
        Ok(text)
    }

    pub fn alternatives(&mut self, any_of: &AnyOf<'a>) -> Result<Vec<Alternative<'a>>, OverBudget> {
        let mut all = Vec::new();
        for schemas in any_of {
            let mut found = vec![Alternative::default()];
            for schema in schemas {
                found = self.narrow(found, schema, &mut Vec::new())?;
            }
            all.append(&mut found);
        }
        Ok(all)
    }

    /// Adds `schema` to each alternative. `chain` has the schemas that led to it.
    fn narrow(
        &mut self,
        mut found: Vec<Alternative<'a>>,
        schema: &'a Value,
        chain: &mut Vec<&'a Value>,
    ) -> Result<Vec<Alternative<'a>>, OverBudget> {
        self.spend(STEP + found.iter().map(|one| STEP + one.path.len()).sum::<usize>())?;
        if schema == false || accepts_all(&schema["not"]) {
            return Ok(Vec::new());
        }
        let Some(keywords) = schema.as_object() else { return Ok(found) };
        if chain.len() == MAX_CHAIN || chain.iter().any(|outer| std::ptr::eq(*outer, schema)) {
            return Ok(found);
        }
        self.spend(keywords.len() + list(keywords.get("anyOf")).len() + list(keywords.get("oneOf")).len())?;
        let reference = ["$ref", "$dynamicRef", "$recursiveRef"].iter().find_map(|key| schema[key].as_str());
        let applies = reference.is_none() || !self.ref_stands_alone;
        let constrains = applies && crate::keywords::constrains(keywords);
        for one in &mut found {
            one.path.push(keywords);
            one.referenced |= reference.is_some();
            if constrains && !one.parts.iter().any(|part| std::ptr::eq(*part, keywords)) {
                one.parts.push(keywords);
            }
        }
        chain.push(schema);
        if let Some(reference) = reference {
            self.spend(reference.len())?;
            if let Some(target) = self.resolve(reference) {
                found = self.narrow(found, target, chain)?;
            }
        }
        if applies {
            for member in list(keywords.get("allOf")) {
                found = self.narrow(found, member, chain)?;
            }
            for members in [list(keywords.get("anyOf")), list(keywords.get("oneOf"))] {
                if members.is_empty() || only_requires(members) {
                    continue;
                }
                let before = std::mem::take(&mut found);
                for member in members {
                    found.append(&mut self.narrow(before.clone(), member, chain)?);
                }
            }
        }
        chain.pop();
        Ok(found)
    }

    /// Nothing is fetched: a reference that leads out of the schema allows any value.
    fn resolve(&self, reference: &str) -> Option<&'a Value> {
        let (base, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        if !fragment.is_empty() && !fragment.starts_with(['/', '%']) {
            return self.named.get(&format!("#{fragment}")).copied();
        }
        let document = if base.is_empty() { self.root } else { self.named.get(base)? };
        document.pointer(&percent_decode_str(fragment).decode_utf8().ok()?)
    }
}

pub fn list(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn accepts_all(schema: &Value) -> bool {
    schema == true || schema.as_object().is_some_and(Map::is_empty)
}

/// A union such as "`id` or `name` is required" is said in words, which is shorter than a copy of the object for each.
pub fn only_requires(members: &[Value]) -> bool {
    members.iter().all(|member| member.as_object().is_some_and(|only| only.len() == 1 && only.contains_key("required")))
}
