//! YAML text to a tree that knows each node's line and each scalar's spelling, within a budget.
//!
//! serde shows a scalar either typed or as written, and shows no positions. So the text is read twice: once for shape
//! and types, and once for spellings, which are slices of the text and so give positions too.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::finding::{Finding, excerpt};

const MAX_DEPTH: usize = 64;
/// What a node costs beside its text.
const NODE_COST: usize = 16;
const OVER_BUDGET: &str = "the file has too many values once its aliases are expanded";

pub(crate) struct Node {
    /// The line of its key, where it has one. `None` for text that is folded or has escapes.
    pub line: Option<usize>,
    /// Where its key stands in the text. The copies that an alias makes share it.
    pub key_offset: Option<usize>,
    pub content: Content,
}

pub(crate) enum Content {
    Scalar { value: Value, written: String },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

pub(crate) fn parse(bytes: &[u8], max_bytes: usize) -> Result<Node, Finding> {
    if bytes.len() > max_bytes {
        return Err(Finding::fatal(1, format!("the file is over the limit of {max_bytes} bytes")));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let source = Source {
        breaks: text.match_indices('\n').map(|(at, _)| at).collect(),
        text: &text,
        budget: Cell::new(max_bytes.saturating_mul(4)),
    };
    if let Some(at) = text.find(|c| c == '\0' || (malformed && c == '\u{fffd}')) {
        return Err(Finding::fatal(source.line_at(at), "this is not UTF-8 text; save the file as UTF-8"));
    }
    let mut root = Shape { source: &source, depth: 0 }
        .deserialize(serde_yaml::Deserializer::from_str(&text))
        .map_err(|error| source.explain(&error))?;
    if !matches!(root.content, Content::Scalar { .. }) {
        Spelling { source: &source, node: &mut root }
            .deserialize(serde_yaml::Deserializer::from_str(&text))
            .map_err(|error| source.explain(&error))?;
    }
    merge(&mut root)?;
    Ok(root)
}

struct Source<'a> {
    text: &'a str,
    breaks: Vec<usize>,
    /// Aliases are charged each time that they are used.
    budget: Cell<usize>,
}

impl Source<'_> {
    fn line_at(&self, offset: usize) -> usize {
        1 + self.breaks.partition_point(|at| *at < offset)
    }

    fn offset_of(&self, slice: &str) -> Option<usize> {
        slice.as_ptr().addr().checked_sub(self.text.as_ptr().addr()).filter(|offset| *offset < self.text.len())
    }

    fn line_of(&self, slice: &str) -> Option<usize> {
        self.offset_of(slice).map(|offset| self.line_at(offset))
    }

    fn spend<E: de::Error>(&self, cost: usize) -> Result<(), E> {
        let left = self.budget.get().checked_sub(cost);
        self.budget.set(left.ok_or_else(|| E::custom(OVER_BUDGET))?);
        Ok(())
    }

    fn spend_on<E: de::Error>(&self, text: &str) -> Result<(), E> {
        if text.contains('\0') {
            return Err(E::custom("text cannot hold the character U+0000"));
        }
        self.spend(text.len())
    }

    fn explain(&self, error: &serde_yaml::Error) -> Finding {
        let line = error.location().map_or(1, |at| at.line());
        // The library has a bound of its own on aliases, which a small file meets first.
        if error.to_string() == "repetition limit exceeded" {
            return Finding::fatal(line, OVER_BUDGET);
        }
        // The parser often notices one line late.
        let near: Vec<_> = self.text.lines().take(line).skip(line.saturating_sub(2)).collect();
        let hint = if near.iter().any(|text| text.trim_start_matches(' ').starts_with('\t')) {
            "; indent with spaces, not tabs"
        } else if near.iter().any(|text| text.contains('\u{a0}')) {
            "; there is a no-break space here, where YAML needs a plain one"
        } else if near.iter().any(|text| text.starts_with("```")) {
            "; remove the ``` lines"
        } else {
            ""
        };
        Finding::fatal(line, format!("{}{hint}", error.to_string().chars().take(500).collect::<String>()))
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Written<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Clone, Copy)]
struct Shape<'a> {
    source: &'a Source<'a>,
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(format!("values are nested deeper than the limit of {MAX_DEPTH}")));
        }
        self.source.spend(NODE_COST)?;
        let content = deserializer.deserialize_any(Self { depth: self.depth + 1, ..self })?;
        Ok(Node { line: None, key_offset: None, content })
    }
}

fn scalar<E>(value: impl Into<Value>) -> Result<Content, E> {
    Ok(Content::Scalar { value: value.into(), written: String::new() })
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = Content;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a plain value; put quotes around very long numbers and text that starts with `!`")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Content, E> {
        scalar(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Content, E> {
        scalar(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Content, E> {
        scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Content, E> {
        scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Content, E> {
        scalar(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Content, E> {
        if value.is_finite() { scalar(value) } else { Err(E::custom("a number must be finite")) }
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Content, E> {
        self.source.spend_on(value)?;
        scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some(Written(key)) = map.next_key()? {
            self.source.spend_on(&key)?;
            let (line, key_offset) = (self.source.line_of(&key), self.source.offset_of(&key));
            let node = Node { line, key_offset, ..map.next_value_seed(self)? };
            entries.push((key.into_owned(), node));
        }
        Ok(Content::Map(entries))
    }
}

struct Spelling<'a> {
    source: &'a Source<'a>,
    node: &'a mut Node,
}

impl<'de> DeserializeSeed<'de> for Spelling<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Content::Scalar { value, written } = &mut self.node.content else {
            return deserializer.deserialize_any(self);
        };
        let Written(text) = Written::deserialize(deserializer)?;
        if !value.is_string() {
            self.source.spend_on(&text)?;
        }
        self.node.line = self.node.line.or(self.source.line_of(&text));
        *written = text.into_owned();
        Ok(())
    }
}

impl<'de> Visitor<'de> for Spelling<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let Content::List(items) = &mut self.node.content {
            for node in items {
                list.next_element_seed(Spelling { source: self.source, node })?;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let Content::Map(entries) = &mut self.node.content {
            self.node.line = self.node.line.or(entries.first().and_then(|(_, first)| first.line));
            for (_, node) in entries {
                map.next_key::<Written>()?;
                map.next_value_seed(Spelling { source: self.source, node })?;
            }
        }
        Ok(())
    }
}

/// Refuses repeated keys and resolves `<<`.
fn merge(node: &mut Node) -> Result<(), Finding> {
    let entries = match &mut node.content {
        Content::Scalar { .. } => return Ok(()),
        Content::List(items) => return items.iter_mut().try_for_each(merge),
        Content::Map(entries) => entries,
    };
    let mut seen = HashSet::new();
    for (key, child) in entries.iter_mut() {
        if !seen.insert(key.clone()) {
            let repeated = Finding::fatal(child.line.unwrap_or(1), "this key is given twice; keep one");
            return Err(Finding { key: excerpt(key), ..repeated });
        }
        merge(child)?;
    }
    let Some(at) = entries.iter().position(|(key, _)| key == "<<") else { return Ok(()) };
    let (_, Node { line, content, .. }) = entries.remove(at);
    let bases = match content {
        Content::List(items) => items.into_iter().map(|item| item.content).collect(),
        single => vec![single],
    };
    for base in bases {
        let Content::Map(inherited) = base else {
            return Err(Finding::fatal(line.unwrap_or(1), "`<<` takes a mapping or a list of mappings"));
        };
        entries.extend(inherited.into_iter().filter(|(key, _)| seen.insert(key.clone())));
    }
    Ok(())
}
