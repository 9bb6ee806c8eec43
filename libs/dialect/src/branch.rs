//! Writes one shape: a scalar, an array, or the JSON text that stands in for what a vendor cannot express.

use serde_json::{Value, json};

use crate::Dialect::Gemini;
use crate::keywords::{constrain, note, say};
use crate::plan::{Plan, PlanId, Type};
use crate::read::OverBudget;
use crate::rules::Rules;
use crate::shape::Shape;
use crate::write::{Branch, Name, Writer};

const TEXT: &str = "JSON text of";

impl<'a> Writer<'a> {
    pub fn branch(&mut self, shape: &Shape<'a>, name: Name<'a>) -> Result<Branch, OverBudget> {
        let Some(of) = shape.of else { return Ok(self.any()) };
        let subset = self.rules.subset.is_some();
        let (mut schema, plan) = match of {
            Type::Object | Type::Array if subset && !shape.values.is_empty() => return self.as_text(shape, of, name),
            Type::Object if shape.values.is_empty() => {
                let properties = shape.properties(&mut self.reader)?;
                let only_empty = properties.closed && properties.others.is_empty();
                if subset && !properties.declared && !only_empty {
                    return self.as_text(shape, of, name);
                }
                let (schema, plan) = self.object(properties)?;
                // Gemini refuses a nested object without properties.
                if self.rules.is(Gemini) && schema["properties"] == json!({}) {
                    return Ok(self.text("an empty object", vec![of], None));
                }
                (schema, plan)
            }
            Type::Array if shape.values.is_empty() => self.array(shape, name)?,
            _ => self.scalar(shape, of),
        };
        constrain(&mut self.reader, self.rules, shape, &mut schema)?;
        Ok((schema, plan))
    }

    fn scalar(&mut self, shape: &Shape, of: Type) -> Branch {
        let mut schema = json!({"type": self.rules.type_name(of)});
        let values: Value = shape.values.iter().copied().cloned().collect();
        if !shape.values.iter().all(|value| self.rules.keeps_in_enum(value)) {
            say(&mut schema, &format!("One of: {values}"));
        } else if !shape.values.is_empty() {
            schema["enum"] = values;
        }
        let comparable = |value: &&Value| match value {
            Value::String(text) => text.clone(),
            other => other.as_f64().map_or_else(|| other.to_string(), |number| number.to_string()),
        };
        let values = shape.values.iter().map(comparable).collect();
        (schema, self.plan(if of.is_container() { Plan::Keep } else { Plan::Scalar { of, values } }))
    }

    fn array(&mut self, shape: &Shape<'a>, name: Name<'a>) -> Result<Branch, OverBudget> {
        let items = self.union(&shape.items(), Name { item: true, ..name })?;
        let only_empty = items.branches.is_empty() && !items.nullable;
        let (items, plan) = self.present(items);
        let mut schema = json!({"type": self.rules.type_name(Type::Array)});
        schema["items"] = items;
        if only_empty {
            say(&mut schema, "Always empty");
        } else if !shape.positions().is_empty() {
            let positions: Result<Vec<_>, _> = shape.positions().iter().map(|one| self.reader.quote(one)).collect();
            note(&mut schema, "Items in order:", &positions?.join(", "));
        }
        Ok((schema, self.plan(Plan::Array(plan))))
    }

    pub fn any(&mut self) -> Branch {
        if self.rules.subset.is_none() {
            return (json!({}), self.plan(Plan::Keep));
        }
        self.text(r#"any value, such as 12, "word" or {"a":[true]}"#, Type::ALL.to_vec(), None)
    }

    /// Shapes whose insides are not written, because they are recursive or too deep.
    pub fn undescribed(&mut self, shapes: &[Shape], what: &str, then: Option<PlanId>) -> Branch {
        if self.rules.subset.is_none() {
            return (json!({"description": format!("A value of {what}")}), self.plan(Plan::Keep));
        }
        let types = Type::ALL.into_iter().filter(|of| shapes.iter().any(|shape| shape.of == Some(*of)));
        self.text(&format!("a value of {what}"), types.collect(), then)
    }

    /// JSON text whose description quotes the shape's schema, with its references resolved.
    fn as_text(&mut self, shape: &Shape<'a>, of: Type, name: Name<'a>) -> Result<Branch, OverBudget> {
        let quoted = self.quoted(|writer| Ok(writer.branch(shape, name)?.0))?;
        Ok(self.text_of(of, &quoted))
    }

    pub fn text_of(&mut self, of: Type, quoted: &Value) -> Branch {
        let (mut schema, plan) = self.text(&format!("an {}", of.name()), vec![of], None);
        if *quoted != json!({"type": of.name()}) {
            note(&mut schema, "Its schema:", &quoted.to_string());
        }
        (schema, plan)
    }

    /// Writes in plain JSON Schema, and keeps no plans.
    pub fn quoted(&mut self, write: impl FnOnce(&mut Self) -> Result<Value, OverBudget>) -> Result<Value, OverBudget> {
        let (rules, plans) = (std::mem::replace(&mut self.rules, Rules::QUOTED), self.plans.len());
        let schema = write(self);
        self.rules = rules;
        self.plans.truncate(plans);
        schema
    }

    fn text(&mut self, what: &str, of: Vec<Type>, then: Option<PlanId>) -> Branch {
        let schema = json!({"type": self.rules.type_name(Type::String), "description": format!("{TEXT} {what}")});
        (schema, self.plan(Plan::Text { of, then }))
    }
}
