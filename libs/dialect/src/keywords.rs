//! Constraints: each stays a keyword if the vendor takes it, and is put into words if not.

use serde_json::Value;

use crate::plan::Type;
use crate::read::{Keywords, OverBudget, Reader, list, only_requires};
use crate::rules::Rules;
use crate::shape::Shape;

/// The longest schema or value that a description quotes, in bytes.
const MAX_QUOTE: usize = 2000;

/// Each keyword, the type that it applies to, and its label in a description.
const CONSTRAINTS: [(&str, Option<Type>, &str); 28] = [
    ("minimum", Some(Type::Number), "At least"),
    ("exclusiveMinimum", Some(Type::Number), "More than"),
    ("maximum", Some(Type::Number), "At most"),
    ("exclusiveMaximum", Some(Type::Number), "Less than"),
    ("multipleOf", Some(Type::Number), "A multiple of"),
    ("minLength", Some(Type::String), "Minimum length:"),
    ("maxLength", Some(Type::String), "Maximum length:"),
    ("pattern", Some(Type::String), "Pattern:"),
    ("format", Some(Type::String), "Format:"),
    ("contentEncoding", Some(Type::String), "Encoding:"),
    ("contentMediaType", Some(Type::String), "Media type:"),
    ("minItems", Some(Type::Array), "Minimum items:"),
    ("maxItems", Some(Type::Array), "Maximum items:"),
    ("uniqueItems", Some(Type::Array), "Unique items:"),
    ("contains", Some(Type::Array), "Contains:"),
    ("minContains", Some(Type::Array), "Minimum of those:"),
    ("maxContains", Some(Type::Array), "Maximum of those:"),
    ("minProperties", Some(Type::Object), "Minimum properties:"),
    ("maxProperties", Some(Type::Object), "Maximum properties:"),
    ("propertyNames", Some(Type::Object), "Property names:"),
    ("patternProperties", Some(Type::Object), "Properties by pattern:"),
    ("dependentRequired", Some(Type::Object), "Properties that need others:"),
    ("dependentSchemas", Some(Type::Object), "If these are given:"),
    ("dependencies", Some(Type::Object), "If these are given:"),
    ("not", None, "Not:"),
    ("if", None, "If:"),
    ("then", None, "Then:"),
    ("else", None, "Else:"),
];

/// Whether a schema has a keyword that makes sense for this type only.
pub fn implies(schema: &Keywords, of: Type) -> bool {
    let structure: &[&str] = match of {
        Type::Object => &["properties", "required", "additionalProperties", "unevaluatedProperties"],
        Type::Array => &["items", "prefixItems"],
        _ => &[],
    };
    let constraints = CONSTRAINTS.iter().filter(|(_, applies, _)| *applies == Some(of)).map(|(key, ..)| key);
    structure.iter().chain(constraints).any(|key| schema.contains_key(*key))
}

/// Whether a schema says anything about a value, other than through references and the unions that are expanded.
pub fn constrains(schema: &Keywords) -> bool {
    ["type", "enum", "const", "not", "if"].iter().any(|key| schema.contains_key(*key))
        || Type::ALL.iter().any(|of| implies(schema, *of))
        || required_sets(schema).next().is_some()
}

fn required_sets(schema: &Keywords) -> impl Iterator<Item = &[Value]> {
    ["anyOf", "oneOf"].iter().map(|key| list(schema.get(*key))).filter(|sets| !sets.is_empty() && only_requires(sets))
}

pub fn constrain(reader: &mut Reader, rules: Rules, shape: &Shape, out: &mut Value) -> Result<(), OverBudget> {
    for part in &shape.source.parts {
        for (key, applies, label) in CONSTRAINTS {
            let Some(value) = part.get(key) else { continue };
            if applies.is_some_and(|applies| !shape.of.is_some_and(|of| applies.includes(of))) {
                continue;
            }
            // In draft 4, `exclusiveMinimum: true` changes the meaning of `minimum`.
            let exclusive = |flag: &str| part.get(flag).is_some_and(|flag| flag == true);
            let (key, label) = match key {
                "minimum" if exclusive("exclusiveMinimum") => ("exclusiveMinimum", "More than"),
                "maximum" if exclusive("exclusiveMaximum") => ("exclusiveMaximum", "Less than"),
                "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => continue,
                "uniqueItems" if value == false => continue,
                _ => (key, label),
            };
            let quoted = reader.quote(value)?;
            // OpenAI refuses an enum with a value that fails another keyword.
            if rules.keeps(key, value) && out.get(key).is_none() && out.get("enum").is_none() {
                out[key] = value.clone();
            } else if out.get(key) != Some(value) {
                note(out, label, value.as_str().unwrap_or(&quoted));
            }
        }
        for sets in required_sets(part).filter(|_| shape.of == Some(Type::Object)) {
            let sets: Result<Vec<_>, _> = sets.iter().map(|set| reader.quote(&set["required"])).collect();
            note(out, "Give", &sets?.join(" or "));
        }
    }
    Ok(())
}

/// Adds a line such as "At most 5" to a schema's description. It has no full stop, which a pattern could seem to own.
pub fn note(schema: &mut Value, label: &str, quoted: &str) {
    let end = quoted.floor_char_boundary(MAX_QUOTE);
    say(schema, &format!("{label} {}{}", &quoted[..end], if end < quoted.len() { "…" } else { "" }));
}

pub fn say(schema: &mut Value, line: &str) {
    match schema.get_mut("description") {
        _ if line.is_empty() => {}
        Some(Value::String(text)) => text.extend(["\n", line]),
        _ => schema["description"] = line.into(),
    }
}

/// Puts the author's words before the lines that the conversion added.
pub fn introduce(schema: &mut Value, words: &str) {
    match schema.get_mut("description") {
        Some(Value::String(text)) if !words.is_empty() => *text = format!("{words}\n{text}"),
        _ => say(schema, words),
    }
}
