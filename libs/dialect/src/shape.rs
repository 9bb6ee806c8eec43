//! Splits alternatives into shapes of one type each, and finds their items and properties.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::keywords;
use crate::plan::Type;
use crate::read::{Alternative, AnyOf, Keywords, OverBudget, Reader, STEP, list};

pub struct Shape<'a> {
    /// `None` is any value.
    pub of: Option<Type>,
    /// The values of `enum` or `const` that have this type.
    pub values: Vec<&'a Value>,
    pub source: Alternative<'a>,
}

pub struct Property<'a> {
    pub name: &'a str,
    pub schema: AnyOf<'a>,
    pub required: bool,
}

#[derive(Default)]
pub struct Properties<'a> {
    pub named: Vec<Property<'a>>,
    /// Whether any of them has a schema, and is not merely required.
    pub declared: bool,
    /// The schemas of other properties. Empty unless the schema says outright that it takes some.
    pub others: AnyOf<'a>,
    /// Whether the schema says outright that it takes no others.
    pub closed: bool,
}

pub fn shapes<'a>(reader: &mut Reader<'a>, any_of: &AnyOf<'a>) -> Result<Vec<Shape<'a>>, OverBudget> {
    let mut shapes = Vec::new();
    for source in reader.alternatives(any_of)? {
        let values = listed_values(reader, &source.parts)?;
        let declared: Vec<&Value> = source.parts.iter().filter_map(|part| part.get("type")).collect();
        reader.spend(declared.iter().map(|names| STEP + list(Some(names)).len()).sum())?;
        let mut types: Vec<Type> = Type::ALL.into_iter().filter(|of| declared.iter().all(|d| allows(d, *of))).collect();
        if declared.is_empty() && values.is_none() {
            // Strictly, `properties` without a type allows a string too, but no author means that.
            types.retain(|of| source.parts.iter().any(|part| keywords::implies(part, *of)));
            if types.is_empty() {
                shapes.push(Shape { of: None, values: Vec::new(), source });
                continue;
            }
        }
        let fractions = values.as_ref().is_none_or(|values| values.iter().any(|value| type_of(value) == Type::Number));
        let redundant = if fractions && types.contains(&Type::Number) { Type::Integer } else { Type::Number };
        for of in types.into_iter().filter(|of| *of != redundant) {
            let own: Vec<_> = values.iter().flatten().copied().filter(|value| of.includes(type_of(value))).collect();
            if values.is_none() || !own.is_empty() {
                shapes.push(Shape { of: Some(of), values: own, source: source.clone() });
            }
        }
    }
    Ok(shapes)
}

/// The values that every `enum` and `const` allows, once each.
fn listed_values<'a>(reader: &mut Reader, parts: &[&'a Keywords]) -> Result<Option<Vec<&'a Value>>, OverBudget> {
    let enums = parts.iter().filter_map(|part| part.get("enum")?.as_array()).map(Vec::as_slice);
    let constants = parts.iter().filter_map(|part| part.get("const")).map(std::slice::from_ref);
    let mut so_far: Option<HashSet<String>> = None;
    let mut kept = None;
    for values in enums.chain(constants) {
        let (mut texts, mut both) = (HashSet::new(), Vec::new());
        for value in values {
            let text = reader.quote(value)?;
            if so_far.as_ref().is_none_or(|allowed| allowed.contains(&text)) && texts.insert(text) {
                both.push(value);
            }
        }
        (so_far, kept) = (Some(texts), Some(both));
    }
    Ok(kept)
}

/// Whether a `type` keyword allows a type. A name that no draft has allows everything.
fn allows(declared: &Value, of: Type) -> bool {
    let names = declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice);
    names.iter().any(|name| Type::ALL.iter().find(|known| name == known.name()).is_none_or(|known| known.includes(of)))
}

fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::Null,
        Value::Bool(_) => Type::Boolean,
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => Type::Integer,
        Value::Number(_) => Type::Number,
        Value::String(_) => Type::String,
        Value::Array(_) => Type::Array,
        Value::Object(_) => Type::Object,
    }
}

impl<'a> Shape<'a> {
    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &'a Value> {
        self.source.parts.iter().filter_map(move |part| part.get(key))
    }

    /// The schemas of a tuple's positions, if this is a tuple.
    pub fn positions(&self) -> &'a [Value] {
        list(self.all("prefixItems").chain(self.all("items")).find(|items| items.is_array()))
    }

    /// What any item may be. No vendor has tuples, so the item of a tuple may be what any position allows.
    pub fn items(&self) -> AnyOf<'a> {
        let rest: Vec<_> = self.all("items").filter(|items| !items.is_array()).collect();
        if self.positions().is_empty() {
            return vec![rest];
        }
        let rest = rest.into_iter().chain(self.all("additionalItems"));
        self.positions().iter().chain(rest).map(|schema| vec![schema]).collect()
    }

    pub fn properties(&self, reader: &mut Reader) -> Result<Properties<'a>, OverBudget> {
        let members = |map: &'a Value| map.as_object().into_iter().flat_map(Map::iter);
        let required = || self.all("required").flat_map(|names| list(Some(names)));
        // An object is closed when it is converted, so what only a condition declares has to be listed too.
        let dependents = self.all("dependentSchemas").chain(self.all("dependencies")).flat_map(members);
        let mut conditional: HashMap<&str, AnyOf> = HashMap::new();
        let mut names: Vec<&str> = Vec::new();
        for (name, _) in self.all("properties").flat_map(members) {
            reader.spend(STEP + name.len())?;
            names.push(name);
        }
        for branch in self.all("then").chain(self.all("else")).chain(dependents.map(|(_, schema)| schema)) {
            reader.spend(STEP)?;
            for (name, schema) in members(&branch["properties"]) {
                reader.spend(STEP + name.len())?;
                conditional.entry(name).or_default().push(vec![schema]);
                names.push(name);
            }
        }
        let mut found = Properties { declared: !names.is_empty(), ..Properties::default() };
        let mut needed = HashSet::new();
        for name in required() {
            reader.spend(STEP + name.as_str().map_or(0, str::len))?;
            needed.extend(name.as_str());
            names.extend(name.as_str());
        }

        let mut seen = HashSet::new();
        for name in names.into_iter().filter(|name| seen.insert(*name)) {
            reader.spend((1 + name.len()) * self.source.parts.len())?;
            let of_part = |part: &&'a Keywords| {
                let otherwise = part.get("additionalProperties").filter(|_| !part.contains_key("patternProperties"));
                part.get("properties").and_then(|properties| properties.get(name)).or(otherwise)
            };
            let all_of: Vec<_> = self.source.parts.iter().filter_map(of_part).collect();
            let schema = conditional.remove(name).filter(|_| all_of.is_empty()).unwrap_or_else(|| vec![all_of]);
            found.named.push(Property { name, schema, required: needed.contains(name) });
        }
        let others: Vec<_> = self.all("additionalProperties").chain(self.all("unevaluatedProperties")).collect();
        found.closed = others.iter().any(|schema| *schema == false);
        if !found.closed && !others.is_empty() {
            found.others.push(others);
        }
        found.others.extend(self.all("patternProperties").flat_map(members).map(|(_, schema)| vec![schema]));
        reader.spend(found.others.len())?;
        Ok(found)
    }
}
