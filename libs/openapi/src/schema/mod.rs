//! From a document's schemas to a tool's input schema: JSON Schema 2020-12 that refers to nothing outside itself.

mod keywords;
mod parts;

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    rc::Rc,
};

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use self::keywords::{file_schema, is_constraint, or_null};
pub use self::{
    keywords::{is_file, shortened},
    parts::ALL_BRANCHES,
};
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

/// Where a binary string stands for a file that the model gives.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Files {
    #[default]
    Nowhere,
    /// As this value, or as the items of this list.
    Here,
    InProperties,
}

/// What a schema's surroundings change in it. A named schema has a definition for each.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Context {
    /// The properties that other schemas of the same value mark `readOnly`.
    read_only: BTreeSet<String>,
    files: Files,
}

/// A schema that a `$ref` names. It is converted once, when a tool first needs it.
struct Definition<'a> {
    name: String,
    source: &'a Value,
    context: Context,
    converted: Option<Result<Rc<Converted>, String>>,
}

pub struct Schemas<'a> {
    root: &'a Value,
    definitions: Vec<Definition<'a>>,
    by_reference: HashMap<(String, Context), usize>,
    names: HashSet<String>,
    /// Whether the registry's validator can use a pattern.
    patterns: HashMap<String, bool>,
    description_bytes: usize,
    effort: usize,
}

impl<'a> Schemas<'a> {
    pub fn new(root: &'a Value) -> Self {
        let (by_reference, names, patterns) = Default::default();
        Self { root, definitions: Vec::new(), by_reference, names, patterns, description_bytes: usize::MAX, effort: 0 }
    }

    /// Forgets what was converted, but not what that cost.
    pub fn start_over(&mut self, description_bytes: usize) {
        let patterns = std::mem::take(&mut self.patterns);
        *self = Self { patterns, description_bytes, effort: self.effort, ..Self::new(self.root) };
    }

    /// Counts the work of copying a value, and gives its JSON.
    pub fn spend_on(&mut self, value: &Value) -> String {
        let json = value.to_string();
        self.effort += json.len();
        json
    }

    pub fn spend_on_keywords(&mut self, count: usize) {
        self.effort += count * KEYWORD_EFFORT;
    }

    pub fn check_effort(&self) -> Result<(), String> {
        if self.effort > MAX_EFFORT {
            return Err("its schemas take too long to expand; name fewer in `transport.operations`".into());
        }
        Ok(())
    }

    pub fn argument(
        &mut self,
        name: &str,
        schema: &Value,
        files: Files,
        about: Option<&str>,
        required: bool,
    ) -> Result<Argument, String> {
        let converted = self.checked(schema, &Context { files, ..Context::default() });
        let mut converted = converted.map_err(|why| format!("the schema of `{name}`: {why}"))?;
        let about = about.filter(|_| self.description_bytes > 0).map(|about| shortened(about, self.description_bytes));
        if let Some((schema, about)) = converted.schema.as_object_mut().zip(about) {
            self.effort += about.len();
            converted.bytes += about.len();
            let replaced = schema.insert("description".into(), about.into());
            converted.bytes -= replaced.as_ref().and_then(Value::as_str).map_or(0, str::len);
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
                let Definition { source, context, .. } = &self.definitions[index];
                let converted = self.checked(source, &context.clone()).map(Rc::new);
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

    fn checked(&mut self, source: &Value, context: &Context) -> Result<Converted, String> {
        let mut uses = Vec::new();
        let schema = self.convert(source, context, &mut uses)?;
        jsonschema::draft202012::meta::validate(&schema)
            .map_err(|error| format!("`{}` is not valid JSON Schema: {}", error.instance_path(), error.masked()))?;
        Ok(Converted { bytes: schema.to_string().len(), schema, uses })
    }

    /// Keeps only the keywords that say what a request may hold. 3.0's spellings are read in 3.1 too, and a
    /// keyword that is malformed is left for the API to judge.
    fn convert(&mut self, source: &Value, context: &Context, uses: &mut Vec<usize>) -> Result<Value, String> {
        let keywords = match source {
            Value::Object(keywords) => keywords,
            Value::Null | Value::Bool(true) => return Ok(json!({})),
            Value::Bool(false) => return Ok(false.into()),
            _ => return Err("a schema must be a mapping".into()),
        };
        if context.files == Files::Here && is_file(source) {
            return Ok(file_schema(
                source["description"].as_str().map(|about| shortened(about, self.description_bytes)),
            ));
        }
        // The server fills these in, so a request leaves them out.
        let mut same_value = context.clone();
        same_value.read_only.extend(self.read_only(source));
        self.spend_on_keywords(same_value.read_only.iter().map(|name| 1 + name.len() / KEYWORD_EFFORT).sum());
        let is_read_only = |name: &str| same_value.read_only.contains(name);
        let files_below = |files| Context {
            files: if context.files == files { Files::Here } else { Files::Nowhere },
            ..Context::default()
        };
        let mut schema = Map::new();
        for (key, value) in keywords {
            self.effort += KEYWORD_EFFORT;
            self.check_effort()?;
            let mut key = key.as_str();
            let converted = match key {
                "$ref" => self.refer(value, &same_value, uses)?,
                "items" | "contains" | "additionalProperties" | "propertyNames" | "not" | "if" | "then" | "else" => {
                    match (key, value) {
                        (_, Value::Bool(_)) => value.clone(),
                        // Older drafts' tuple, which documents also write for a list of one type.
                        ("items", Value::Array(_)) => continue,
                        ("items", _) => self.convert(value, &files_below(Files::Here), uses)?,
                        ("then" | "else", _) => self.convert(value, &same_value, uses)?,
                        _ => self.convert(value, &Context::default(), uses)?,
                    }
                }
                "allOf" | "anyOf" | "oneOf" | "prefixItems" if !items(value).is_empty() => {
                    // Variants often overlap, and the API tells them apart by a discriminator.
                    if key == "oneOf" && !keywords.contains_key("anyOf") {
                        key = "anyOf";
                    }
                    let context = if key == "prefixItems" { &Context::default() } else { &same_value };
                    items(value).iter().map(|each| self.convert(each, context, uses)).collect::<Result<_, _>>()?
                }
                "patternProperties" if !fields(value).all(|(pattern, _)| self.is_usable(pattern)) => {
                    return Err("a pattern of `patternProperties` cannot be read".into());
                }
                "properties" | "patternProperties" | "dependentSchemas" => {
                    let kept = fields(value).filter(|(name, _)| key != "properties" || !is_read_only(name));
                    let context =
                        if key == "properties" { files_below(Files::InProperties) } else { Context::default() };
                    let kept = kept.map(|(name, each)| Ok((name.clone(), self.convert(each, &context, uses)?)));
                    kept.collect::<Result<Map<_, _>, String>>()?.into()
                }
                "required" if value.is_array() => {
                    let mut seen = HashSet::new();
                    let names = items(value).iter().filter_map(Value::as_str);
                    self.copy(&names.filter(|name| !is_read_only(name) && seen.insert(*name)).collect())
                }
                "minimum" if source["exclusiveMinimum"] == true && value.is_number() => {
                    key = "exclusiveMinimum";
                    self.copy(value)
                }
                "maximum" if source["exclusiveMaximum"] == true && value.is_number() => {
                    key = "exclusiveMaximum";
                    self.copy(value)
                }
                // The API checks a pattern of another dialect itself.
                "pattern" if value.as_str().is_some_and(|pattern| self.is_usable(pattern)) => self.copy(value),
                "description" if self.description_bytes > 0 && value.is_string() => {
                    self.copy(&shortened(value.as_str().unwrap_or_default(), self.description_bytes).into())
                }
                // Kubernetes calls a port that is a number or a name a string.
                "type" if source["format"] == "int-or-string" => json!(["integer", "string"]),
                _ if is_constraint(key, value) => self.copy(value),
                _ => continue,
            };
            schema.insert(key.into(), converted);
        }
        let is_nullable = source["nullable"] == true || source["x-nullable"] == true;
        Ok(if is_nullable { or_null(schema) } else { schema.into() })
    }

    fn copy(&mut self, value: &Value) -> Value {
        self.spend_on(value);
        value.clone()
    }

    fn refer(&mut self, reference: &Value, context: &Context, uses: &mut Vec<usize>) -> Result<Value, String> {
        let reference = reference.as_str().ok_or("`$ref` must be text")?;
        let source = target(self.root, reference)?;
        let context = Context { read_only: self.news_to(source, &context.read_only), files: context.files };
        let key = (reference.to_owned(), context.clone());
        if !self.by_reference.contains_key(&key) {
            resolve(self.root, source)?;
            let mut name = format!("{:.100}", plain_name(reference.rsplit('/').next().unwrap_or_default()));
            while name.is_empty() || !self.names.insert(name.clone()) {
                name = format!("{name}_{}", self.definitions.len());
            }
            self.by_reference.insert(key.clone(), self.definitions.len());
            self.definitions.push(Definition { name, source, context, converted: None });
        }
        let index = self.by_reference[&key];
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
