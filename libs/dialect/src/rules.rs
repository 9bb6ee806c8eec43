//! What each vendor takes.

use serde_json::{Map, Value};

use crate::Dialect::{self, Anthropic, Gemini, OpenAi};
use crate::plan::Type;
use crate::read::list;

const OPENAI_FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
const MAX_NAME: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rules {
    /// Whose subset of JSON Schema is kept to. `None` is all of draft 2020-12.
    pub subset: Option<Dialect>,
    /// Whose rule for property names applies.
    names: Option<Dialect>,
    /// Whether `$ref` may be used. Anthropic's strict mode has it, but not for recursion.
    pub references: bool,
}

impl Rules {
    /// For a schema that is quoted in a description.
    pub const QUOTED: Self = Self { subset: None, names: None, references: false };

    pub fn strict(dialect: Dialect) -> Self {
        Self { subset: Some(dialect), names: Some(dialect), references: dialect == OpenAi }
    }

    pub fn loose(dialect: Dialect) -> Self {
        match dialect {
            OpenAi => Self { subset: None, names: None, references: true },
            Anthropic => Self { subset: None, names: Some(Anthropic), references: true },
            Gemini => Self::strict(Gemini),
        }
    }

    pub fn is(self, dialect: Dialect) -> bool {
        self.subset == Some(dialect)
    }

    pub fn type_name(self, of: Type) -> Value {
        if self.is(Gemini) { of.name().to_ascii_uppercase().into() } else { of.name().into() }
    }

    /// Whether a constraint can stay a keyword.
    pub fn keeps(self, key: &str, value: &Value) -> bool {
        let text = value.as_str().unwrap_or_default();
        let well_formed = match key {
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
            "multipleOf" => value.as_f64().is_some_and(|factor| factor > 0.0),
            "minLength" | "maxLength" | "minItems" | "maxItems" => value.as_i64().is_some_and(|count| count >= 0),
            "pattern" => value.is_string() && is_plain_pattern(text),
            "format" => value.is_string(),
            _ => false,
        };
        well_formed
            && match (self.subset, key) {
                (None, _) => true,
                (Some(OpenAi), "format") => OPENAI_FORMATS.contains(&text),
                (Some(OpenAi), _) => !matches!(key, "minLength" | "maxLength"),
                (Some(Anthropic), "format") => text == "uri" || OPENAI_FORMATS.contains(&text),
                (Some(Anthropic), _) => key == "minItems" && (value == 0 || value == 1),
                (Some(Gemini), "format") => text == "date-time",
                (Some(Gemini), _) => !matches!(key, "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf"),
            }
    }

    pub fn keeps_in_enum(self, value: &Value) -> bool {
        match self.subset {
            Some(OpenAi) => value.as_str().is_none_or(is_plain_literal),
            Some(Gemini) => value.as_str().is_some_and(|text| !text.is_empty()),
            Some(Anthropic) | None => true,
        }
    }

    /// A name that the vendor takes in place of one that it does not. It leaves room for a number at the end.
    pub fn substitute(self, name: &str) -> Option<String> {
        let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let sized = (1..=MAX_NAME).contains(&name.len());
        let taken = match self.names? {
            OpenAi => is_plain_literal(name),
            Anthropic => sized && name.chars().all(|c| word(c) || c == '.' || c == '-'),
            Gemini => sized && name.chars().all(word) && !name.starts_with(|c: char| c.is_ascii_digit()),
        };
        let prefix = if name.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" };
        let letters = name.chars().map(|c| if word(c) { c } else { '_' });
        (!taken).then(|| prefix.chars().chain(letters).take(MAX_NAME - 8).collect())
    }
}

/// OpenAI refuses a name or an enum value that JSON has to escape.
fn is_plain_literal(text: &str) -> bool {
    !text.contains(|c: char| c == '"' || c == '\\' || c.is_control())
}

/// No lookaround, flags, backreferences, word boundaries or Unicode classes: vendors refuse a request for those.
fn is_plain_pattern(pattern: &str) -> bool {
    let plain_escape = |rest: &str| !rest.starts_with(|c: char| c.is_alphanumeric() && !"dDwWsSnrt".contains(c));
    pattern.split("(?").skip(1).all(|rest| rest.starts_with(':')) && pattern.split('\\').skip(1).all(plain_escape)
}

/// Whether a request with this schema alone is within the limits of the vendor's strict mode.
pub fn within_limits(dialect: Dialect, schema: &Value, levels: usize) -> bool {
    let mut size = Size::default();
    size.add(schema);
    match dialect {
        OpenAi => {
            levels <= 10 && size.properties <= 5000 && size.values <= 1000 && size.text <= 120_000 && !size.long_enum
        }
        Anthropic => size.properties - size.required <= 24 && size.unions <= 16,
        Gemini => true,
    }
}

#[derive(Default)]
struct Size {
    properties: usize,
    required: usize,
    unions: usize,
    values: usize,
    /// Characters in names and enum values.
    text: usize,
    long_enum: bool,
}

impl Size {
    fn add(&mut self, schema: &Value) {
        let values = list(schema.get("enum"));
        let length = |value: &Value| value.as_str().map_or_else(|| value.to_string().len(), |s| s.chars().count());
        let text: usize = values.iter().map(length).sum();
        self.values += values.len();
        self.text += text;
        self.long_enum |= values.len() > 250 && text > 15_000;
        self.properties += schema["properties"].as_object().map_or(0, Map::len);
        self.required += list(schema.get("required")).len();
        self.unions += usize::from(schema["anyOf"].is_array() || schema["type"].is_array());
        for (name, inner) in ["properties", "$defs"].iter().filter_map(|key| schema[key].as_object()).flatten() {
            self.text += name.chars().count();
            self.add(inner);
        }
        list(schema.get("anyOf")).iter().chain(schema.get("items")).for_each(|inner| self.add(inner));
    }
}
