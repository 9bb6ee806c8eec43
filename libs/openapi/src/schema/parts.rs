//! What the schemas that describe one value say together, across `$ref` and `allOf`.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::{Schemas, target};
use crate::{fields, items};

pub const ALL_BRANCHES: &[&str] = &["allOf", "anyOf", "oneOf"];
/// Those that always apply.
const SURE_BRANCHES: &[&str] = &["allOf"];

impl<'a> Schemas<'a> {
    /// The schema, and those that it takes in through `$ref` and these keywords. Past the limit of effort it stops
    /// short, and the document is refused.
    pub fn parts<'b>(&mut self, schema: &'b Value, branches: &[&str]) -> Vec<&'b Value>
    where
        'a: 'b,
    {
        let (mut found, mut seen, mut waiting) = (Vec::new(), HashSet::new(), vec![schema]);
        while let Some(part) = waiting.pop().filter(|_| self.check_effort().is_ok()) {
            self.spend_on_keywords(1);
            if part.is_object() && seen.insert(std::ptr::from_ref(part)) {
                found.push(part);
                waiting.extend(part["$ref"].as_str().and_then(|reference| target(self.root, reference).ok()));
                waiting.extend(branches.iter().flat_map(|key| items(&part[key])));
            }
        }
        found
    }

    /// The properties that are `readOnly` in any part of this schema.
    pub(super) fn read_only(&mut self, schema: &Value) -> BTreeSet<String> {
        // A bare reference adds nothing to its definition.
        if !["properties", "required", "allOf", "anyOf", "oneOf", "if"].iter().any(|key| schema.get(key).is_some()) {
            return BTreeSet::new();
        }
        let properties = self.parts(schema, SURE_BRANCHES).into_iter().flat_map(|part| fields(&part["properties"]));
        let marked = properties
            .filter(|(_, property)| self.parts(property, SURE_BRANCHES).iter().any(|part| part["readOnly"] == true));
        marked.map(|(name, _)| name.clone()).collect()
    }

    /// Those of the `read_only` properties that this schema names and does not mark itself.
    pub(super) fn news_to(&mut self, schema: &Value, read_only: &BTreeSet<String>) -> BTreeSet<String> {
        if read_only.is_empty() {
            return BTreeSet::new();
        }
        let mut named = BTreeSet::new();
        for part in self.parts(schema, ALL_BRANCHES) {
            let required = items(&part["required"]).iter().filter_map(Value::as_str);
            let names = Vec::from_iter(required.chain(fields(&part["properties"]).map(|(name, _)| name.as_str())));
            self.spend_on_keywords(names.len());
            named.extend(names.into_iter().filter(|name| read_only.contains(*name)).map(str::to_owned));
        }
        &named - &self.read_only(schema)
    }
}
