//! Bounds the work of checking arguments against a schema that a server wrote.
//!
//! A few references can make that work grow exponentially, and the validator cannot be stopped once it runs. So it is
//! counted first, by a walk that takes every branch and gives up at the limit.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::pattern::Pattern;

pub const MAX_STEPS: usize = 4_000_000;
const MAX_DEPTH: usize = 400;

/// Where a schema's references may lead, as JSON pointers, and what its patterns cost.
#[derive(Default)]
pub struct Effort {
    /// The top, and each part with an id of its own.
    resources: Vec<String>,
    anchors: HashMap<String, Vec<String>>,
    patterns: HashMap<String, Pattern>,
}

impl Effort {
    pub fn of(schema: &Value) -> Self {
        let mut effort = Self { resources: vec![String::new()], ..Self::default() };
        effort.collect(schema, "");
        effort
    }

    fn collect(&mut self, node: &Value, at: &str) {
        let id = ["$id", "id"].into_iter().filter_map(|key| node[key].as_str());
        for (base, anchor) in id.map(|id| id.split_once('#').unwrap_or((id, ""))) {
            self.resources.extend((!base.is_empty() && !at.is_empty()).then(|| at.into()));
            self.anchors.entry(anchor.into()).or_default().push(at.into());
        }
        for anchor in ["$anchor", "$dynamicAnchor"].into_iter().filter_map(|key| node[key].as_str()) {
            self.anchors.entry(anchor.into()).or_default().push(at.into());
        }
        let keyed = node["patternProperties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        for pattern in keyed.chain(node["pattern"].as_str()) {
            self.patterns.entry(pattern.into()).or_insert_with(|| Pattern::of(pattern));
        }
        for (key, child) in node.as_object().into_iter().flatten().filter(|(_, child)| !child.is_string()) {
            self.collect(child, &capmesh_platform::json::pointer(at, key));
        }
        for (index, child) in items(node).iter().enumerate() {
            self.collect(child, &format!("{at}/{index}"));
        }
    }

    /// About what the schema's patterns take in memory once they are compiled.
    pub fn pattern_bytes(&self) -> usize {
        self.patterns.values().map(Pattern::bytes).sum()
    }

    /// An upper bound on the steps that checking `value` takes, or `None` past `most`. `backtracks` is each match's limit.
    pub fn steps(&self, schema: &Value, value: &Value, most: usize, backtracks: usize) -> Option<usize> {
        let mut walk = Walk { effort: self, top: schema, left: most, backtracks };
        walk.apply(schema, value, 0)?;
        Some(most - walk.left)
    }
}

struct Walk<'a> {
    effort: &'a Effort,
    top: &'a Value,
    left: usize,
    backtracks: usize,
}

impl Walk<'_> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.left = self.left.checked_sub(steps)?;
        Some(())
    }

    fn apply(&mut self, schema: &Value, value: &Value, depth: usize) -> Option<()> {
        self.spend(if depth < MAX_DEPTH { 1 } else { usize::MAX })?;
        let Some(keywords) = schema.as_object() else {
            return items(schema).iter().try_for_each(|each| self.apply(each, value, depth + 1));
        };
        // These learn what is left by running their neighbours again.
        let rounds = 1 + keywords.keys().filter(|keyword| keyword.starts_with("unevaluated")).count();
        for (keyword, argument) in (0..rounds).flat_map(|_| keywords) {
            self.keyword(keyword, argument, value, depth + 1)?;
        }
        Some(())
    }

    fn keyword(&mut self, keyword: &str, argument: &Value, value: &Value, depth: usize) -> Option<()> {
        let fields = || value.as_object().into_iter().flatten();
        let parts = || argument.as_object().into_iter().flatten();
        match keyword {
            "$ref" | "$dynamicRef" | "$recursiveRef" => self.follow(argument.as_str().unwrap_or("#"), value, depth),
            "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" => self.apply(argument, value, depth),
            "dependentSchemas" | "dependencies" | "dependentRequired" => {
                parts().try_for_each(|(_, schema)| self.apply(schema, value, depth))
            }
            "properties" => {
                self.spend(argument.as_object().map_or(0, Map::len))?;
                fields().try_for_each(|(name, field)| self.apply(&argument[name], field, depth))
            }
            "patternProperties" => parts().try_for_each(|(pattern, schema)| {
                self.spend(1)?;
                fields().try_for_each(|(name, field)| {
                    self.matching(pattern, name)?;
                    self.apply(schema, field, depth)
                })
            }),
            "additionalProperties" | "unevaluatedProperties" => {
                fields().try_for_each(|(_, field)| self.apply(argument, field, depth))
            }
            "propertyNames" => fields().try_for_each(|(name, _)| self.apply(argument, &name.as_str().into(), depth)),
            "items" | "prefixItems" if argument.is_array() => {
                items(argument).iter().zip(items(value)).try_for_each(|(schema, item)| self.apply(schema, item, depth))
            }
            "items" | "additionalItems" | "unevaluatedItems" | "contains" => {
                items(value).iter().try_for_each(|item| self.apply(argument, item, depth))
            }
            "pattern" => self.matching(argument.as_str().unwrap_or_default(), value.as_str().unwrap_or_default()),
            "const" | "enum" | "required" => self.read(argument),
            "uniqueItems" | "minLength" | "maxLength" | "format" | "contentMediaType" | "contentEncoding" => {
                self.read(value)
            }
            _ => self.spend(1),
        }
    }

    /// Takes every place that the fragment may mean, and so need not know which resource the reference names.
    fn follow(&mut self, reference: &str, value: &Value, depth: usize) -> Option<()> {
        let fragment = reference.split_once('#').map_or("", |(_, fragment)| fragment);
        let (fragment, effort, top) = (percent_decode_str(fragment).decode_utf8_lossy(), self.effort, self.top);
        let (places, below) = match fragment.is_empty() || fragment.starts_with('/') {
            true => (Some(&effort.resources), &*fragment),
            false => (effort.anchors.get(&*fragment), ""),
        };
        for place in places.into_iter().flatten() {
            self.spend(8 + (place.len() + reference.len()) / 8)?;
            if let Some(schema) = top.pointer(place).and_then(|place| place.pointer(below)) {
                self.apply(schema, value, depth)?;
            }
        }
        Some(())
    }

    fn matching(&mut self, pattern: &str, text: &str) -> Option<()> {
        self.spend(1 + pattern.len() / 8)?;
        self.spend(self.effort.patterns.get(pattern).map_or(0, |pattern| pattern.steps(text.len(), self.backtracks)))
    }

    fn read(&mut self, value: &Value) -> Option<()> {
        self.spend(1 + value.as_str().map_or(0, str::len) / 64)?;
        let mut children = items(value).iter().chain(value.as_object().into_iter().flat_map(Map::values));
        children.try_for_each(|child| self.read(child))
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fits(schema: Value, value: Value) -> bool {
        Effort::of(&schema).steps(&schema, &value, MAX_STEPS, 20_000).is_some()
    }

    #[test]
    fn ordinary_schemas_take_large_and_deep_values() {
        let tree = json!({"properties": {"name": {"pattern": "^a"}, "kids": {"items": {"$ref": "#"}}}});
        assert!(fits(tree, (0..30).fold(json!({}), |kid, _| json!({"name": "a", "kids": [kid, {}]}))));
        assert!(fits(json!({"items": {"type": "number"}}), json!(vec![0; 1_000_000])));
    }

    #[test]
    fn work_that_multiplies_is_refused_however_it_is_spelled() {
        for prefix in ["#/$defs/d", "#%2F$defs/d", "#a", "urn:d"] {
            let level = |n: u32| {
                let next = json!({"$ref": format!("{prefix}{}", n + 1)});
                let mut schema = json!({"$anchor": format!("a{n}"), "anyOf": [next, next]});
                if prefix == "urn:d" {
                    schema["$id"] = format!("urn:d{n}").into();
                }
                (format!("d{n}"), schema)
            };
            let schema = json!({"$defs": (0..40).map(level).collect::<Map<_, _>>(), "$ref": format!("{prefix}0")});
            assert!(!fits(schema, json!({})), "{prefix}");
        }
        let again = json!({"items": {"$ref": "#"}});
        assert!(!fits(json!({"allOf": [again, again]}), (0..40).fold(json!(0), |inner, _| json!([inner]))));
        assert!(!fits(json!({"items": {"required": vec!["x"; 5000]}}), json!(vec![json!({}); 5000])));
        assert!(!fits(json!({"items": {"pattern": "(a*)*\\1b"}}), json!(vec!["aaaa"; 5000])));
    }
}
