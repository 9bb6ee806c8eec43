//! Typed reading of a YAML file that collects every finding instead of stopping at the first.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use serde_json::Value;

use crate::finding::{Finding, Severity, excerpt, suggestion};
use crate::yaml::{self, Content, Node};

/// Of each severity, so that warnings never crowd out an error.
const MAX_FINDINGS: usize = 100;

pub struct Document {
    root: Node,
    findings: RefCell<Vec<Finding>>,
    /// How many nodes have their key at each offset of the text.
    copies: OnceCell<HashMap<usize, usize>>,
}

impl Document {
    /// Reads UTF-8, or UTF-16 with a byte order mark. Aliases may expand to four times `max_bytes`.
    pub fn parse(bytes: &[u8], max_bytes: usize) -> Result<Self, Finding> {
        Ok(Self { root: yaml::parse(bytes, max_bytes)?, findings: RefCell::default(), copies: OnceCell::new() })
    }

    pub fn root(&self) -> Field<'_> {
        Field { document: self, node: Some(&self.root), line: self.root.line.unwrap_or(1), key: String::new() }
    }

    /// The field at a JSON pointer. Where the file lacks it, its line is that of the nearest parent.
    pub fn at(&self, pointer: &str) -> Field<'_> {
        pointer.split('/').skip(1).fold(self.root(), |field, step| match (field.content(), step.parse()) {
            (Some(Content::List(items)), Ok(index)) => field.item(index, items.get(index)),
            // One value, written in place of a list of one.
            (Some(Content::Scalar { .. }), Ok(0)) => field,
            _ => field.get(&step.replace("~1", "/").replace("~0", "~")),
        })
    }

    /// What has been found since the last call, by line.
    pub fn take_findings(&self) -> Vec<Finding> {
        let mut findings = self.findings.take();
        findings.sort_by_key(|finding| finding.line);
        findings
    }
}

/// A place in a document, which the file may have left out. Each reader gives nothing for an absent or null value, and
/// records an error for one of the wrong type.
#[derive(Clone)]
pub struct Field<'a> {
    document: &'a Document,
    node: Option<&'a Node>,
    line: usize,
    key: String,
}

impl<'a> Field<'a> {
    pub fn line(&self) -> usize {
        self.line
    }

    pub fn is_set(&self) -> bool {
        self.content().is_some()
    }

    /// The key is there, with no value.
    pub fn is_blank(&self) -> bool {
        self.node.is_some() && !self.is_set()
    }

    pub fn is_mapping(&self) -> bool {
        matches!(self.content(), Some(Content::Map(_)))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.content(), Some(Content::List(_)))
    }

    /// Whether an alias repeats this key, as it is written once, in several places.
    pub(crate) fn is_aliased(&self) -> bool {
        let copies = self.document.copies.get_or_init(|| {
            let mut copies = HashMap::new();
            count_copies(&self.document.root, &mut copies);
            copies
        });
        self.node.and_then(|node| copies.get(&node.key_offset?)).is_some_and(|count| *count > 1)
    }

    pub fn error(&self, message: impl Into<String>) {
        self.report(Severity::Error, message.into());
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.report(Severity::Warning, message.into());
    }

    /// Records an error if the file sets this field.
    pub fn forbid(&self, message: impl Into<String>) {
        if self.is_set() {
            self.error(message);
        }
    }

    pub fn get(&self, key: &str) -> Self {
        let node = match self.content() {
            Some(Content::Map(entries)) => entries.iter().find(|(name, _)| name == key).map(|(_, node)| node),
            _ => None,
        };
        self.entry(key, node)
    }

    /// Expects a mapping, and reports each key that is not `known`.
    pub fn known_keys(&self, known: &[&str], severity: Severity) {
        for (key, field) in self.entries().into_iter().filter(|(key, _)| !known.contains(key)) {
            field.report(severity, format!("unknown key; {}", suggestion(key, known)));
        }
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        match self.content() {
            Some(Content::Map(entries)) => {
                entries.iter().map(|(key, node)| (key.as_str(), self.entry(key, Some(node)))).collect()
            }
            _ => self.mistyped("a mapping of `key: value` lines").unwrap_or_default(),
        }
    }

    pub fn items(&self) -> Vec<Self> {
        match self.content() {
            Some(Content::List(items)) => {
                items.iter().enumerate().map(|(at, node)| self.item(at, Some(node))).collect()
            }
            _ => self.mistyped("a list, such as [a, b]").unwrap_or_default(),
        }
    }

    /// Any scalar as it is written, so that `1.10` and `+4930` lose nothing.
    pub fn text(&self) -> Option<&'a str> {
        match self.content() {
            Some(Content::Scalar { written, .. }) => Some(written),
            _ => self.mistyped("text; put quotes around text that starts with { or [, or holds a colon"),
        }
    }

    /// Text that must be there, and not be empty.
    pub fn required_text(&self, example: &str) -> Option<&'a str> {
        if !self.is_set() || self.text()?.is_empty() {
            self.error(format!("is missing; write {example}"));
            return None;
        }
        self.text()
    }

    /// A list of texts, none of them empty.
    pub fn names(&self) -> Vec<String> {
        self.items()
            .iter()
            .filter_map(|item| item.required_text("a name, or remove the item"))
            .map(Into::into)
            .collect()
    }

    pub fn flag(&self) -> Option<bool> {
        self.scalar().and_then(Value::as_bool).or_else(|| self.mistyped("true or false"))
    }

    pub fn integer(&self) -> Option<i64> {
        self.scalar().and_then(Value::as_i64).or_else(|| self.mistyped("a whole number"))
    }

    pub fn number(&self) -> Option<f64> {
        self.scalar().and_then(Value::as_f64).or_else(|| self.mistyped("a number"))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let word = self.text()?;
        let chosen = choices.iter().find(|(name, _)| *name == word).map(|(_, value)| *value);
        if chosen.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.error(format!("`{}` is not known here; {}", excerpt(word), suggestion(word, &names)));
        }
        chosen
    }

    pub fn json(&self) -> Value {
        self.node.map_or(Value::Null, json)
    }

    fn content(&self) -> Option<&'a Content> {
        self.node.map(|node| &node.content).filter(|it| !matches!(it, Content::Scalar { value: Value::Null, .. }))
    }

    fn scalar(&self) -> Option<&'a Value> {
        match self.content()? {
            Content::Scalar { value, .. } => Some(value),
            _ => None,
        }
    }

    fn entry(&self, key: &str, node: Option<&'a Node>) -> Self {
        let dot = if self.key.is_empty() { "" } else { "." };
        self.child(format!("{}{dot}{}", self.key, excerpt(key)), node)
    }

    fn item(&self, index: usize, node: Option<&'a Node>) -> Self {
        self.child(format!("{}[{index}]", self.key), node)
    }

    fn child(&self, key: String, node: Option<&'a Node>) -> Self {
        Self { document: self.document, node, line: node.and_then(|node| node.line).unwrap_or(self.line), key }
    }

    fn mistyped<T>(&self, wanted: &str) -> Option<T> {
        if self.is_set() {
            let subject = if self.key.is_empty() { "the file " } else { "" };
            self.error(format!("{subject}must be {wanted}"));
        }
        None
    }

    fn report(&self, severity: Severity, message: String) {
        let finding = Finding { severity, line: self.line, key: self.key.clone(), message };
        let mut findings = self.document.findings.borrow_mut();
        let room = findings.iter().filter(|other| other.severity == severity).count() < MAX_FINDINGS;
        if room && !findings.contains(&finding) {
            findings.push(finding);
        }
    }
}

fn count_copies(node: &Node, copies: &mut HashMap<usize, usize>) {
    if let Some(offset) = node.key_offset {
        *copies.entry(offset).or_default() += 1;
    }
    match &node.content {
        Content::Scalar { .. } => {}
        Content::List(items) => items.iter().for_each(|item| count_copies(item, copies)),
        Content::Map(entries) => entries.iter().for_each(|(_, entry)| count_copies(entry, copies)),
    }
}

fn json(node: &Node) -> Value {
    match &node.content {
        Content::Scalar { value, .. } => value.clone(),
        Content::List(items) => items.iter().map(json).collect(),
        Content::Map(entries) => Value::Object(entries.iter().map(|(key, node)| (key.clone(), json(node))).collect()),
    }
}
