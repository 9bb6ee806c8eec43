//! Puts the branches of a union together as one schema.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::Dialect::{Gemini, OpenAi};
use crate::keywords::{introduce, say};
use crate::plan::{Plan, Type};
use crate::write::{Branch, Union, Writer};

impl Writer<'_> {
    /// Makes one schema of the branches.
    pub fn join(&mut self, branches: Vec<Branch>, nullable: bool, description: &str) -> Branch {
        let (schemas, mut plans): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        let mut schemas = merge_enums(schemas);
        if nullable || schemas.is_empty() {
            plans.push(self.plan(Plan::Scalar { of: Type::Null, values: Default::default() }));
            match schemas.as_mut_slice() {
                [first, ..] if self.rules.is(Gemini) => first["nullable"] = true.into(),
                [only] if self.rules.is(OpenAi) && is_plain_scalar(only) => {
                    only["type"] = json!([only["type"], "null"])
                }
                _ => schemas.push(json!({"type": self.rules.type_name(Type::Null)})),
            }
        }
        // Gemini takes nothing next to `anyOf`, and OpenAI nothing next to `$ref`.
        let alone = schemas.len() == 1 && (description.is_empty() || schemas[0].get("$ref").is_none());
        let inside = alone || self.rules.is(Gemini);
        if inside {
            introduce(&mut schemas[0], description);
        }
        let mut schema = if alone { schemas.remove(0) } else { json!({"anyOf": schemas}) };
        if !inside {
            say(&mut schema, description);
        }
        (schema, if let [plan] = plans[..] { plan } else { self.plan(Plan::Union(plans)) })
    }

    /// A value that is always there, such as an item of an array.
    pub fn present(&mut self, union: Union) -> Branch {
        self.join(union.branches, union.nullable && !union.any, &union.description)
    }
}

fn is_plain_scalar(schema: &Value) -> bool {
    schema.get("enum").is_none() && schema["type"].as_str().is_some_and(|name| name != "object" && name != "array")
}

/// Makes one enum of a run of bare constants, and drops a branch that repeats the one before it.
fn merge_enums(schemas: Vec<Value>) -> Vec<Value> {
    let bare = |schema: &Value| schema["enum"].is_array() && schema.as_object().is_some_and(|keys| keys.len() == 2);
    let mut merged: Vec<Value> = Vec::new();
    let mut seen = HashSet::new();
    for mut schema in schemas {
        if bare(&schema)
            && let Value::Array(values) = &mut schema["enum"]
        {
            values.retain(|value| seen.insert(value.to_string()));
            if values.is_empty() {
                continue;
            }
        }
        match merged.last_mut() {
            Some(last) if *last == schema => {}
            Some(last) if bare(last) && bare(&schema) && last["type"] == schema["type"] => {
                if let (Value::Array(all), Value::Array(more)) = (&mut last["enum"], &mut schema["enum"]) {
                    all.append(more);
                }
            }
            _ => merged.push(schema),
        }
    }
    merged
}
