//! An index of the values in JSON text. Values stay text, so numbers keep their digits, and it takes one pass, where
//! parsing a `RawValue` at each level would read a value once for each level above it.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::value::RawValue;

use crate::plan::Type;

pub const MAX_DEPTH: usize = 64;

/// A value or a key.
struct Token {
    start: u32,
    end: u32,
    /// The first token after it and its contents.
    next: u32,
}

pub struct Tokens<'t> {
    text: &'t str,
    tokens: Vec<Token>,
}

#[derive(Clone, Copy)]
pub struct Node<'t> {
    all: &'t Tokens<'t>,
    pub index: usize,
}

pub enum Unreadable {
    NotJson(serde_json::Error),
    /// It is JSON, but may not be passed on.
    Refused(String),
}

impl<'t> Tokens<'t> {
    /// `depth` is the number of objects and arrays around the text.
    pub fn read(text: &'t str, depth: usize) -> Result<Self, Unreadable> {
        let text = serde_json::from_str::<&RawValue>(text).map_err(Unreadable::NotJson)?.get();
        if u32::try_from(text.len()).is_err() {
            return Err(Unreadable::Refused("is longer than 4 GiB".into()));
        }
        // From here on the text is known to be valid.
        let bytes = text.as_bytes();
        let (mut tokens, mut open) = (Vec::<Token>::new(), Vec::new());
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let start = at;
            at += 1;
            match byte {
                b',' | b':' | b' ' | b'\t' | b'\n' | b'\r' => continue,
                b'}' | b']' => {
                    if let Some(index) = open.pop() {
                        let next = tokens.len() as u32;
                        let token: &mut Token = &mut tokens[index];
                        (token.end, token.next) = (at as u32, next);
                    }
                    continue;
                }
                b'{' | b'[' if depth + open.len() >= MAX_DEPTH => {
                    return Err(Unreadable::Refused(format!("is nested more than {MAX_DEPTH} deep")));
                }
                b'{' | b'[' => open.push(tokens.len()),
                b'"' => {
                    while bytes[at] != b'"' {
                        at += if bytes[at] == b'\\' { 2 } else { 1 };
                    }
                    at += 1;
                }
                _ => at += bytes[at..].iter().take_while(|b| b.is_ascii_alphanumeric() || b"+-.".contains(b)).count(),
            }
            tokens.push(Token { start: start as u32, end: at as u32, next: tokens.len() as u32 + 1 });
        }
        let all = Self { text, tokens };
        all.check_keys()?;
        Ok(all)
    }

    /// Parsers differ on which of two equal keys counts, so a server could act on a value that was never validated.
    fn check_keys(&self) -> Result<(), Unreadable> {
        for node in (0..self.tokens.len()).map(|index| Node { all: self, index }).filter(|n| n.is(Type::Object)) {
            let mut seen = HashSet::new();
            if let Some((key, _)) = node.members().find(|(key, _)| !seen.insert(key.string())) {
                return Err(Unreadable::Refused(repeated(&key.string())));
            }
        }
        Ok(())
    }

    pub fn root(&self) -> Node<'_> {
        Node { all: self, index: 0 }
    }
}

pub fn repeated(key: &str) -> String {
    format!("has the key {:?} twice", &key[..key.floor_char_boundary(100)])
}

impl<'t> Node<'t> {
    pub fn raw(self) -> &'t str {
        let token = &self.all.tokens[self.index];
        &self.all.text[token.start as usize..token.end as usize]
    }

    /// Every number is a `Type::Number`.
    pub fn kind(self) -> Type {
        kind_of(self.raw())
    }

    pub fn is(self, of: Type) -> bool {
        self.kind() == of
    }

    /// The contents of a string. One with half a surrogate pair has no such form, and is given with its escapes.
    pub fn string(self) -> Cow<'t, str> {
        let raw = self.raw();
        let inside = Cow::Borrowed(&raw[1..raw.len() - 1]);
        if raw.contains('\\') { serde_json::from_str::<String>(raw).map_or(inside, Cow::Owned) } else { inside }
    }

    pub fn items(self) -> impl Iterator<Item = Node<'t>> {
        let after = move |index: usize| self.all.tokens[index].next as usize;
        let within = move |index: usize| Some(index).filter(|index| *index < after(self.index));
        std::iter::successors(within(self.index + 1), move |index| within(after(*index)))
            .map(move |index| Node { all: self.all, index })
    }

    pub fn members(self) -> impl Iterator<Item = (Node<'t>, Node<'t>)> {
        let mut items = self.items();
        std::iter::from_fn(move || items.next().zip(items.next()))
    }
}

/// The type that JSON text has, going by its first character.
pub fn kind_of(text: &str) -> Type {
    match text.trim_start().bytes().next() {
        Some(b'{') => Type::Object,
        Some(b'[') => Type::Array,
        Some(b'"') => Type::String,
        Some(b't' | b'f') => Type::Boolean,
        Some(b'n') => Type::Null,
        _ => Type::Number,
    }
}
