//! From a document's schemas to a tool's input schema: JSON Schema 2020-12 that refers to nothing outside itself.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    rc::Rc,
};

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::{fields, items, plain_name};

const MAX_HOPS: usize = 32;
/// In bytes of schemas read or copied. References can make a small document cost a great deal.
const MAX_EFFORT: usize = 256 << 20;
const KEYWORD_EFFORT: usize = 64;
const PATTERN_EFFORT: usize = 32 << 10;

/// Follows `$ref` until it reaches something else.
pub fn resolve<'a>(root: &'a Value, mut value: &'a Value) -> Result<&'a Value, String> {
    for _ in 0..MAX_HOPS {
        let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
        value = target(root, reference)?;
    }
    Err(format!("the reference {} leads in a circle", value["$ref"]))
}

fn target<'a>(root: &'a Value, reference: &str) -> Result<&'a Value, String> {
    let outside = || format!("`{reference:.200}` is outside the document; bundle it into one file");
    let pointer = percent_decode_str(reference.strip_prefix('#').ok_or_else(outside)?).decode_utf8_lossy();
    root.pointer(&pointer).ok_or_else(|| format!("the document has no `{reference:.200}`"))
}

struct Converted {
    schema: Value,
    bytes: usize,
    /// The definitions that it refers to.
    uses: Vec<usize>,
}

pub struct Argument {
    name: String,
    required: bool,
    converted: Converted,
}

impl Argument {
    pub fn bytes(&self) -> usize {
        self.name.len() + self.converted.bytes
    }
}

/// A schema that a `$ref` names. It is converted once, when a tool first needs it.
struct Definition<'a> {
    name: String,
    source: &'a Value,
    converted: Option<Result<Rc<Converted>, String>>,
}

pub struct Schemas<'a> {
    root: &'a Value,
    definitions: Vec<Definition<'a>>,
    by_reference: HashMap<String, usize>,
    names: HashSet<String>,
    /// Whether the registry's validator can use a pattern.
    patterns: HashMap<String, bool>,
    effort: usize,
}

impl<'a> Schemas<'a> {
    pub fn new(root: &'a Value) -> Self {
        let (by_reference, names, patterns) = Default::default();
        Self { root, definitions: Vec::new(), by_reference, names, patterns, effort: 0 }
    }

    pub fn check_effort(&self) -> Result<(), String> {
        if self.effort > MAX_EFFORT {
            return Err("its schemas take too long to expand; name fewer in `transport.operations`".into());
        }
        Ok(())
    }

    pub fn argument(&mut self, name: &str, schema: &Value, about: &Value, required: bool) -> Result<Argument, String> {
        let mut converted = self.checked(schema).map_err(|why| format!("the schema of `{name}`: {why}"))?;
        if let Some((schema, about)) = converted.schema.as_object_mut().zip(about.as_str()) {
            schema.insert("description".into(), about.into());
            converted.bytes += about.len();
            self.effort += about.len();
        }
        Ok(Argument { name: name.into(), required, converted })
    }

    /// Takes referenced schemas, the nearest first, until they fill `budget` bytes. The rest allow any value, and the
    /// flag is then false. An argument that is only a reference gets its schema in place, where a model looks first.
    pub fn input(&mut self, arguments: &[Argument], mut budget: usize) -> Result<(Value, bool), String> {
        let (mut properties, mut definitions, mut queue) = (Map::new(), Map::new(), VecDeque::<usize>::new());
        let mut is_whole = true;
        for Argument { name, converted: own, .. } in arguments {
            let is_reference = fields(&own.schema).all(|(key, _)| ["$ref", "description"].contains(&key.as_str()));
            let inlined = match own.uses.first().filter(|_| is_reference) {
                Some(index) => self.take(*index, &mut budget)?.filter(|named| named.schema.is_object()),
                None => None,
            };
            let source = inlined.as_deref().unwrap_or(own);
            let mut schema = source.schema.clone();
            if let Some(about) = own.schema.get("description") {
                schema["description"] = about.clone();
            }
            queue.extend(&source.uses);
            properties.insert(name.clone(), schema);
        }
        while let Some(index) = queue.pop_front() {
            let name = self.definitions[index].name.clone();
            if !definitions.contains_key(&name) {
                let taken = self.take(index, &mut budget)?;
                is_whole &= taken.is_some();
                queue.extend(taken.iter().flat_map(|taken| &taken.uses));
                definitions.insert(name, taken.map_or(json!({}), |taken| taken.schema.clone()));
            }
        }
        let mut schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
        let required: Vec<_> = arguments.iter().filter(|each| each.required).map(|each| each.name.as_str()).collect();
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        if !definitions.is_empty() {
            schema["$defs"] = definitions.into();
        }
        Ok((schema, is_whole))
    }

    /// `None` if the definition is over the budget.
    fn take(&mut self, index: usize, budget: &mut usize) -> Result<Option<Rc<Converted>>, String> {
        self.check_effort()?;
        let converted = match self.definitions[index].converted.clone() {
            Some(converted) => converted,
            None => {
                let converted = self.checked(self.definitions[index].source).map(Rc::new);
                let definition = &mut self.definitions[index];
                let converted = converted.map_err(|why| format!("the schema `{}`: {why}", definition.name));
                definition.converted.insert(converted).clone()
            }
        }?;
        self.effort += KEYWORD_EFFORT;
        let Some(left) = budget.checked_sub(converted.bytes) else { return Ok(None) };
        *budget = left;
        self.effort += converted.bytes;
        Ok(Some(converted))
    }

    fn checked(&mut self, source: &Value) -> Result<Converted, String> {
        let mut uses = Vec::new();
        let schema = self.convert(source, &mut uses)?;
        jsonschema::draft202012::meta::validate(&schema)
            .map_err(|error| format!("`{}` is not valid JSON Schema: {}", error.instance_path(), error.masked()))?;
        Ok(Converted { bytes: schema.to_string().len(), schema, uses })
    }

    /// Keeps only the keywords that say what a request may hold. 3.0's spellings are read in 3.1 too.
    fn convert(&mut self, source: &Value, uses: &mut Vec<usize>) -> Result<Value, String> {
        let keywords = match source {
            Value::Object(keywords) => keywords,
            Value::Null | Value::Bool(true) => return Ok(json!({})),
            Value::Bool(false) => return Ok(false.into()),
            _ => return Err("a schema must be a mapping".into()),
        };
        let root = self.root;
        // The server fills these in, so a request leaves them out.
        let is_read_only = |name: &str| {
            let property = &source["properties"][name];
            property["readOnly"] == true || resolve(root, property).is_ok_and(|named| named["readOnly"] == true)
        };
        let mut schema = Map::new();
        for (key, value) in keywords {
            self.effort += KEYWORD_EFFORT;
            self.check_effort()?;
            let mut key = key.as_str();
            let converted = match key {
                "$ref" => self.refer(value, uses)?,
                "items" | "contains" | "additionalProperties" | "propertyNames" | "not" | "if" | "then" | "else" => {
                    match value {
                        Value::Bool(_) => value.clone(),
                        _ => self.convert(value, uses)?,
                    }
                }
                "allOf" | "anyOf" | "oneOf" | "prefixItems" => {
                    // Variants often overlap, and the API tells them apart by a discriminator.
                    if key == "oneOf" && !keywords.contains_key("anyOf") {
                        key = "anyOf";
                    }
                    items(value).iter().map(|each| self.convert(each, uses)).collect::<Result<_, _>>()?
                }
                "patternProperties" if !fields(value).all(|(pattern, _)| self.is_usable(pattern)) => {
                    return Err("a pattern of `patternProperties` cannot be read".into());
                }
                "properties" | "patternProperties" | "dependentSchemas" => {
                    let kept = fields(value).filter(|(name, _)| key != "properties" || !is_read_only(name));
                    let kept = kept.map(|(name, each)| Ok((name.clone(), self.convert(each, uses)?)));
                    kept.collect::<Result<Map<_, _>, String>>()?.into()
                }
                "required" if value.is_array() => {
                    let mut seen = HashSet::new();
                    let names = items(value).iter().filter_map(Value::as_str);
                    self.copy(&names.filter(|name| !is_read_only(name) && seen.insert(*name)).collect())
                }
                "minimum" if source["exclusiveMinimum"] == true => {
                    key = "exclusiveMinimum";
                    self.copy(value)
                }
                "maximum" if source["exclusiveMaximum"] == true => {
                    key = "exclusiveMaximum";
                    self.copy(value)
                }
                "exclusiveMinimum" | "exclusiveMaximum" if !value.is_boolean() => self.copy(value),
                // The API checks a pattern of another dialect itself.
                "pattern" if value.as_str().is_some_and(|pattern| self.is_usable(pattern)) => self.copy(value),
                "title" | "description" | "format" if value.is_string() => self.copy(value),
                "type" | "enum" | "const" | "default" | "minimum" | "maximum" | "multipleOf" | "minLength"
                | "maxLength" | "minItems" | "maxItems" | "uniqueItems" | "minContains" | "maxContains"
                | "minProperties" | "maxProperties" | "dependentRequired" => self.copy(value),
                _ => continue,
            };
            schema.insert(key.into(), converted);
        }
        Ok(if source["nullable"] == true { or_null(schema) } else { schema.into() })
    }

    fn copy(&mut self, value: &Value) -> Value {
        self.effort += value.to_string().len();
        value.clone()
    }

    fn refer(&mut self, reference: &Value, uses: &mut Vec<usize>) -> Result<Value, String> {
        let reference = reference.as_str().ok_or("`$ref` must be text")?;
        if !self.by_reference.contains_key(reference) {
            let source = target(self.root, reference)?;
            resolve(self.root, source)?;
            let mut name = format!("{:.100}", plain_name(reference.rsplit('/').next().unwrap_or_default()));
            while name.is_empty() || !self.names.insert(name.clone()) {
                name = format!("{name}_{}", self.definitions.len());
            }
            self.by_reference.insert(reference.into(), self.definitions.len());
            self.definitions.push(Definition { name, source, converted: None });
        }
        let index = self.by_reference[reference];
        uses.push(index);
        Ok(format!("#/$defs/{}", self.definitions[index].name).into())
    }

    fn is_usable(&mut self, pattern: &str) -> bool {
        *self.patterns.entry(pattern.into()).or_insert_with(|| {
            self.effort += PATTERN_EFFORT;
            self.effort <= MAX_EFFORT && jsonschema::validator_for(&json!({"pattern": pattern})).is_ok()
        })
    }
}

fn or_null(mut schema: Map<String, Value>) -> Value {
    if ["$ref", "allOf", "anyOf", "oneOf", "const"].iter().any(|key| schema.contains_key(*key)) {
        return json!({"anyOf": [schema, {"type": "null"}]});
    }
    if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string() && **kind != "null") {
        *kind = json!([kind.take(), "null"]);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum")
        && !values.contains(&Value::Null)
    {
        values.push(Value::Null);
    }
    schema.into()
}
