//! Writes objects: their names, what is optional, and what null means.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use crate::Dialect::{Gemini, OpenAi};
use crate::keywords::{constrain, note, say};
use crate::plan::{Field, NULL_WORD, Plan, Target, Type};
use crate::read::{AnyOf, Keywords, OverBudget, STEP};
use crate::shape::{Properties, Property, Shape};
use crate::write::{Branch, Name, Union, Writer};

/// The property that carries the properties which have no name in the schema.
const OTHERS: &str = "other_properties";

impl<'a> Writer<'a> {
    /// No vendor takes a union at the root, so its objects become one that requires what all of them require.
    pub fn root(&mut self, shapes: &[Shape<'a>]) -> Result<Branch, OverBudget> {
        let mut merged = Properties { closed: true, ..Properties::default() };
        // For each name: its place in `merged`, and how many of the objects require it.
        let mut seen: HashMap<&str, (usize, usize)> = HashMap::new();
        let mut forms = Vec::new();
        for shape in shapes {
            let mut one = shape.properties(&mut self.reader)?;
            merged.closed &= one.closed;
            merged.others.append(&mut one.others);
            let mut form = Vec::new();
            for Property { name, mut schema, required } in one.named {
                let constant = schema.iter().flatten().find_map(|schema| schema.get("const"));
                let constant = constant.map(|value| self.reader.quote(value)).transpose()?;
                let constant = constant.map(|value| format!("={value}")).unwrap_or_default();
                form.push(format!("{name}{}{constant}", if required { "" } else { "?" }));
                let (place, count) = seen.entry(name).or_insert_with(|| {
                    merged.named.push(Property { name, schema: Vec::new(), required });
                    (merged.named.len() - 1, 0)
                });
                *count += usize::from(required);
                merged.named[*place].required = *count == shapes.len();
                merged.named[*place].schema.append(&mut schema);
            }
            forms.push(format!("({})", form.join(", ")));
        }
        let (mut schema, plan) = self.object(merged)?;
        match shapes {
            [] => {}
            [shape] => constrain(&mut self.reader, self.rules, shape, &mut schema)?,
            _ => note(&mut schema, "Give", &forms.join(" or ")),
        }
        Ok((schema, plan))
    }

    pub fn object(&mut self, properties: Properties<'a>) -> Result<Branch, OverBudget> {
        let mut names = Names::of(&properties);
        let (mut schemas, mut demands, mut fields) = (Keywords::new(), Vec::new(), BTreeMap::new());
        let all_demanded = self.rules.is(OpenAi);
        for Property { name, schema, required } in properties.named {
            self.reader.spend(2 * STEP + name.len())?;
            let mut union = self.union(&schema, Name::of(name))?;
            if union.branches.is_empty() && !union.nullable {
                continue;
            }
            let (shown, target) = match self.rules.substitute(name) {
                Some(substitute) => {
                    union.description = format!("{name}\n{}", union.description).trim_end().to_owned();
                    (names.unused(substitute), Target::Renamed(name.to_owned()))
                }
                None => (name.to_owned(), Target::Same),
            };
            let null_is_absent = !required && (all_demanded || !union.nullable);
            let (schema, plan) = if required { self.present(union) } else { self.optional(union) };
            let demanded = required || all_demanded;
            demands.extend(demanded.then(|| shown.clone()));
            schemas.insert(shown.clone(), schema);
            fields.insert(shown, Field { plan, target, required, demanded, null_is_absent });
        }

        let open = !properties.others.is_empty();
        if self.rules.subset.is_none() {
            let mut schema = self.closed(schemas, demands);
            if open || !properties.closed {
                schema["additionalProperties"] = self.others(&properties.others)?;
            }
            // A quoted schema is shorter without what goes without saying. At the root, vendors want `properties`.
            if let Some(keywords) = schema.as_object_mut().filter(|_| self.enclosing.len() > 1) {
                keywords.retain(|_, value| *value != true && *value != json!({}) && *value != json!([]));
            }
            return Ok((schema, self.plan(Plan::object(fields, open || !properties.closed))));
        }
        if open {
            let mut quoted = json!({"type": "object"});
            let values = self.quoted(|writer| writer.others(&properties.others))?;
            if values != true {
                quoted["additionalProperties"] = values;
            }
            let text = self.text_of(Type::Object, &quoted);
            let (schema, plan) = self.join(vec![text], all_demanded, "Any further properties");
            let shown = names.unused(OTHERS.to_owned());
            demands.extend(all_demanded.then(|| shown.clone()));
            schemas.insert(shown.clone(), schema);
            let (target, demanded) = (Target::Spread, all_demanded);
            fields.insert(shown, Field { plan, target, required: false, demanded, null_is_absent: true });
        }
        Ok((self.closed(schemas, demands), self.plan(Plan::object(fields, open))))
    }

    /// The value of `additionalProperties`.
    fn others(&mut self, any_of: &AnyOf<'a>) -> Result<Value, OverBudget> {
        let union = self.union(any_of, Name::of("value"))?;
        Ok(if any_of.is_empty() || union.any { true.into() } else { self.present(union).0 })
    }

    fn optional(&mut self, mut union: Union) -> Branch {
        // Where null is the default, leaving the property out says the same. Anthropic counts each union.
        let null_matters = union.nullable && !union.any && union.default != Some(&Value::Null);
        if !self.rules.is(OpenAi) {
            return self.join(union.branches, null_matters, &union.description);
        }
        // A model writes null for whatever it has no use for, and a server may take a null as "clear this field".
        if null_matters {
            let word = json!({"type": "string", "enum": [NULL_WORD]});
            union.branches.push((word, self.plan(Plan::NullWord)));
        }
        let (mut schema, plan) = self.join(union.branches, true, &union.description);
        if null_matters {
            say(&mut schema, &format!("null leaves this out, and \"{NULL_WORD}\" sets it to null"));
        }
        (schema, plan)
    }

    pub fn closed(&self, properties: Keywords, required: Vec<String>) -> Value {
        let mut schema = json!({"type": self.rules.type_name(Type::Object)});
        schema["properties"] = properties.into();
        if !required.is_empty() || self.rules.is(OpenAi) {
            schema["required"] = required.into();
        }
        if !self.rules.is(Gemini) {
            schema["additionalProperties"] = false.into();
        }
        schema
    }
}

/// The names in use in an object.
struct Names {
    taken: HashSet<String>,
    last_number: usize,
}

impl Names {
    fn of(properties: &Properties) -> Self {
        Self { taken: properties.named.iter().map(|property| property.name.to_owned()).collect(), last_number: 1 }
    }

    fn unused(&mut self, wanted: String) -> String {
        let mut name = wanted.clone();
        while !self.taken.insert(name.clone()) {
            self.last_number += 1;
            name = format!("{wanted}_{}", self.last_number);
        }
        name
    }
}
