//! Writes shapes in a vendor's terms, and a plan for each.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::keywords::{introduce, note, say};
use crate::plan::{Plan, PlanId, Type, WRAPPER_KEY};
use crate::read::{AnyOf, Keywords, OverBudget, Reader, STEP};
use crate::rules::Rules;
use crate::shape::{Shape, shapes};

pub struct Written {
    pub schema: Value,
    pub plans: Vec<Plan>,
    /// How deep its objects and arrays are nested.
    pub levels: usize,
    /// False if levels were left out.
    pub complete: bool,
}

/// One member of a union.
pub type Branch = (Value, PlanId);
/// Identifies shapes by the addresses of their schemas, to tell when they come round again.
pub type Key = Vec<(Option<Type>, Vec<*const Keywords>)>;

/// How a description refers to a value: by its property, or as an item of that.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub property: &'a str,
    pub item: bool,
}

impl<'a> Name<'a> {
    pub fn of(property: &'a str) -> Self {
        Self { property, item: false }
    }
}

/// A value's schema, before its place in an object or array decides what becomes of null.
pub struct Union<'a> {
    /// Without null.
    pub branches: Vec<Branch>,
    pub nullable: bool,
    /// Any value is allowed, so the only branch covers null too.
    pub any: bool,
    pub default: Option<&'a Value>,
    pub description: String,
}

pub struct Writer<'a> {
    pub reader: Reader<'a>,
    pub rules: Rules,
    pub plans: Vec<Plan>,
    /// The values being written, outermost first, with their names.
    pub enclosing: Vec<(Key, PlanId, Name<'a>)>,
    shared: HashMap<Key, PlanId>,
    definitions: Keywords,
    max_levels: usize,
    levels: usize,
    complete: bool,
}

impl<'a> Writer<'a> {
    pub fn run(schema: &'a Value, rules: Rules, max_levels: usize) -> Result<Written, OverBudget> {
        let mut writer = Self {
            reader: Reader::new(schema),
            rules,
            plans: vec![Plan::Keep],
            enclosing: Vec::new(),
            shared: HashMap::new(),
            definitions: Keywords::new(),
            max_levels,
            levels: 1,
            complete: true,
        };
        let mut shapes = shapes(&mut writer.reader, &vec![vec![schema]])?;
        shapes.retain(|shape| shape.of == Some(Type::Object));
        writer.enclosing.push((key(&shapes), 0, Name::of("arguments")));
        let (mut schema, plan) = writer.root(&shapes)?;
        writer.plans[0] = Plan::Union(vec![plan]);
        writer.plans.shrink_to_fit();
        introduce(&mut schema, writer.describe(&shared_path(&shapes), "")?);
        if !writer.definitions.is_empty() {
            schema["$defs"] = writer.definitions.into();
        }
        Ok(Written { schema, plans: writer.plans, levels: writer.levels, complete: writer.complete })
    }

    pub fn plan(&mut self, plan: Plan) -> PlanId {
        self.plans.push(plan);
        self.plans.len() - 1
    }

    pub fn union(&mut self, any_of: &AnyOf<'a>, name: Name<'a>) -> Result<Union<'a>, OverBudget> {
        let mut shapes = shapes(&mut self.reader, any_of)?;
        let any = shapes.iter().any(|shape| shape.of.is_none());
        let nullable = any || shapes.iter().any(|shape| shape.of == Some(Type::Null));
        if shapes.iter().any(|shape| shape.of != Some(Type::Null)) {
            shapes.retain(|shape| shape.of != Some(Type::Null));
        }
        let path = shared_path(&shapes);
        shapes.retain(|shape| shape.of != Some(Type::Null));
        let default = path.iter().find_map(|schema| schema.get("default"));
        let mut words = json!({});
        say(&mut words, self.describe(&path, name.property)?);
        for (key, label) in [("default", "Default:"), ("examples", "Examples:")] {
            if let Some(value) = path.iter().find_map(|schema| schema.get(key)).filter(|value| !value.is_null()) {
                note(&mut words, label, &self.reader.quote(value)?);
            }
        }
        let branches = if any {
            vec![self.any()]
        } else if shapes.iter().any(|shape| shape.of.is_some_and(Type::is_container)) {
            self.nested(&shapes, path.len(), name)?
        } else {
            self.branches(&shapes, path.len(), name)?
        };
        let description = words["description"].as_str().unwrap_or_default().to_owned();
        Ok(Union { branches, nullable, any, default, description })
    }

    /// The outermost description, or else a title that says more than the property's name does.
    fn describe(&mut self, path: &[&'a Keywords], name: &str) -> Result<&'a str, OverBudget> {
        let find = |key| path.iter().find_map(|schema| schema.get(key)?.as_str().filter(|text| !text.is_empty()));
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let (description, title) = (find("description"), find("title").filter(|_| !name.is_empty()));
        self.reader.spend(description.or(title).map_or(0, |text| text.len() + name.len()))?;
        Ok(description.or_else(|| title.filter(|title| letters(title) != letters(name))).unwrap_or_default())
    }

    /// Shapes with an object or an array among them, which may be shared, recursive or too deep.
    fn nested(&mut self, shapes: &[Shape<'a>], said: usize, name: Name<'a>) -> Result<Vec<Branch>, OverBudget> {
        let key = key(shapes);
        let reference = |plan: PlanId| vec![(json!({"$ref": format!("#/$defs/d{plan}")}), plan)];
        if self.rules.references {
            if let Some(plan) = self.shared.get(&key) {
                return Ok(reference(*plan));
            }
        } else if let Some(&(_, plan, outer)) = self.enclosing.iter().rfind(|(outer, ..)| *outer == key) {
            self.reader.spend(outer.property.len())?;
            let item = if outer.item { "one item of " } else { "" };
            let what = format!("the same form as {item}the enclosing `{}`", outer.property);
            return Ok(vec![self.undescribed(shapes, &what, Some(plan))]);
        }
        if self.enclosing.len() >= self.max_levels {
            self.complete = false;
            let mut names: Vec<_> = shapes.iter().filter_map(|shape| shape.of).map(Type::name).collect();
            names.dedup();
            return Ok(vec![self.undescribed(shapes, &format!("type {}", names.join(" or ")), None)]);
        }
        let plan = self.plan(Plan::Keep);
        let share = self.rules.references && shapes.iter().any(|shape| shape.source.referenced);
        if share {
            self.shared.insert(key.clone(), plan);
        }
        self.enclosing.push((key, plan, name));
        if self.rules.subset.is_some() {
            self.levels = self.levels.max(self.enclosing.len());
        }
        let branches = self.branches(shapes, said, name)?;
        self.enclosing.pop();
        self.plans[plan] = Plan::Union(branches.iter().map(|(_, plan)| *plan).collect());
        if !share {
            return Ok(branches);
        }
        let (definition, _) = self.join(branches, false, "");
        self.definitions.insert(format!("d{plan}"), definition);
        Ok(reference(plan))
    }

    /// The first `said` schemas on each path are described by the union as a whole.
    fn branches(&mut self, shapes: &[Shape<'a>], said: usize, name: Name<'a>) -> Result<Vec<Branch>, OverBudget> {
        let has_string = shapes.iter().any(|shape| shape.of == Some(Type::String));
        let mut branches = Vec::new();
        for shape in shapes {
            self.reader.spend(4 * STEP)?;
            let (mut schema, mut plan) = self.branch(shape, name)?;
            if has_string && matches!(self.plans[plan], Plan::Text { .. }) {
                schema = self.closed(Keywords::from_iter([(WRAPPER_KEY.into(), schema)]), vec![WRAPPER_KEY.into()]);
                plan = self.plan(Plan::Wrapped(plan));
                self.levels = self.levels.max(self.enclosing.len());
            }
            introduce(&mut schema, self.describe(&shape.source.path[said..], name.property)?);
            branches.push((schema, plan));
        }
        Ok(branches)
    }
}

fn key(shapes: &[Shape]) -> Key {
    shapes.iter().map(|shape| (shape.of, shape.source.parts.iter().map(|part| &raw const **part).collect())).collect()
}

/// The schemas that the paths to all the shapes start with.
fn shared_path<'a>(shapes: &[Shape<'a>]) -> Vec<&'a Keywords> {
    let Some(first) = shapes.first() else { return Vec::new() };
    let shared = |shape: &Shape| {
        shape.source.path.iter().zip(&first.source.path).take_while(|(a, b)| std::ptr::eq(**a, **b)).count()
    };
    first.source.path[..shapes.iter().map(shared).min().unwrap_or(0)].to_vec()
}
