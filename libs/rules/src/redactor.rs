//! Masks an MCP result. JSON stays valid, also where it stands inside a text, and MCP's own fields stay as they are.

use std::{
    collections::BTreeMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::json::rewrite_with_keys;
use regex::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::{Value, value::RawValue};

use crate::Mask;

const MASKED: &str = "[redacted]";
/// A pattern can search the rest of the text again for each of its matches.
const MAX_TIME: Duration = Duration::from_secs(10);
/// Of parts within parts, and of JSON within strings. Anything deeper is masked as plain data or text.
const MAX_DEPTH: usize = 8;
/// A client would refuse the result if these were changed.
const PROTOCOL: [&str; 8] =
    ["type", "mimeType", "resultType", "requestState", "isError", "role", "size", "annotations"];
const PARTS: [&str; 5] = ["content", "contents", "resource", "messages", "completion"];

static QUOTED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""(?:[^"\\\n]|\\.)*""#).expect("a literal pattern"));

/// Nothing of the text may be passed on.
#[derive(Debug)]
pub struct TooSlow;

#[derive(Clone, Default)]
pub struct Redactor<'a>(pub Vec<&'a Mask>);

struct Run<'a> {
    masks: &'a [&'a Mask],
    deadline: Instant,
    too_slow: bool,
    masked_keys: usize,
}

impl Redactor<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn result(&self, json: &str) -> Result<String, TooSlow> {
        self.run(|run| run.part(json, 0))
    }

    /// Any text, which may be JSON.
    pub fn text(&self, text: &str) -> Result<String, TooSlow> {
        if self.is_empty() { Ok(text.into()) } else { self.run(|run| run.text(text, 0)) }
    }

    fn run(&self, work: impl FnOnce(&mut Run) -> String) -> Result<String, TooSlow> {
        let mut run = Run { masks: &self.0, deadline: Instant::now() + MAX_TIME, too_slow: false, masked_keys: 0 };
        let masked = work(&mut run);
        if run.too_slow { Err(TooSlow) } else { Ok(masked) }
    }
}

impl Run<'_> {
    /// The result, one of its content parts, or a list of those.
    fn part(&mut self, json: &str, depth: usize) -> String {
        if depth > MAX_DEPTH {
            return self.data(json, 0);
        }
        if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
            return format!(
                "[{}]",
                Vec::from_iter(items.iter().map(|item| self.part(item.get(), depth + 1))).join(",")
            );
        }
        let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) else { return self.data(json, 0) };
        let is_media = fields.get("type").is_some_and(|kind| ["\"image\"", "\"audio\""].contains(&kind.get()));
        let masked = fields.iter().map(|(key, value)| {
            let value = match key.as_str() {
                key if PROTOCOL.contains(&key) => value.get().into(),
                key if PARTS.contains(&key) => self.part(value.get(), depth + 1),
                key if key == "blob" || key == "data" && is_media => self.encoded(value.get()),
                _ => self.data(value.get(), 0),
            };
            format!("{}:{value}", Value::from(key.as_str()))
        });
        format!("{{{}}}", Vec::from_iter(masked).join(","))
    }

    /// A string in base64, which is masked if it holds UTF-8.
    fn encoded(&mut self, json: &str) -> String {
        let bytes = serde_json::from_str::<String>(json).ok().and_then(|text| BASE64_STANDARD.decode(text).ok());
        match bytes.map(String::from_utf8) {
            Some(Ok(text)) => format!("\"{}\"", BASE64_STANDARD.encode(self.text(&text, 0))),
            Some(Err(_)) => json.into(),
            None => self.data(json, 0),
        }
    }

    /// A number that is masked becomes a string. Keys that are masked are numbered, so that they stay distinct.
    fn data(&mut self, json: &str, depth: usize) -> String {
        rewrite_with_keys(json, |token, is_key| {
            let text = if token.starts_with('"') { serde_json::from_str(token).ok() } else { Some(token.to_owned()) };
            let mut masked = match &text {
                Some(text) => Some(self.text(text, depth + 1)).filter(|masked| masked != text)?,
                // It holds half a surrogate pair.
                None => MASKED.into(),
            };
            if is_key {
                self.masked_keys += 1;
                masked = format!("{masked} {}", self.masked_keys);
            }
            Some(Value::from(masked).to_string())
        })
    }

    fn text(&mut self, text: &str, depth: usize) -> String {
        let looks_like_json = depth <= MAX_DEPTH && text.trim_start().starts_with(['{', '[', '"']);
        if looks_like_json && serde_json::from_str::<IgnoredAny>(text).is_ok() {
            return self.data(text, depth);
        }
        if depth > MAX_DEPTH || !text.contains('\\') {
            return self.plain(text);
        }
        // JSON among other text, or one value on each line. Its escapes would hide matches.
        let unescaped = QUOTED.replace_all(text, |found: &Captures| match serde_json::from_str::<String>(&found[0]) {
            Ok(_) if found[0].contains('\\') => self.data(&found[0], depth),
            _ => found[0].to_owned(),
        });
        self.plain(&unescaped)
    }

    /// All masks search the same text, so that one rule's mask cannot hide a match from another's.
    fn plain(&mut self, text: &str) -> String {
        let mut spans = Vec::new();
        for mask in self.masks {
            for span in mask.find(text).map(Some).chain([None]) {
                self.too_slow |= matches!(mask, Mask::Pattern(_)) && Instant::now() > self.deadline;
                if self.too_slow {
                    return String::new();
                }
                spans.extend(span.filter(|span| !span.is_empty()));
            }
        }
        spans.sort_by_key(|span| span.start);
        let (mut masked, mut done) = (String::new(), 0);
        for span in spans {
            if span.start >= done {
                masked.extend([&text[done..span.start], MASKED]);
            }
            done = done.max(span.end);
        }
        masked + &text[done..]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn masks(names: &[&str]) -> Vec<Mask> {
        names.iter().map(|name| Mask::kind(name).or_else(|_| Mask::pattern(name)).unwrap()).collect()
    }

    fn result(names: &[&str], json: &str) -> Value {
        serde_json::from_str(&Redactor(masks(names).iter().collect()).result(json).unwrap()).unwrap()
    }

    #[test]
    fn each_kind_is_found_as_people_write_it_and_little_else_is() {
        let masks = masks(&["email", "card", "phone", "ssn", "iban"]);
        let redactor = Redactor(masks.iter().collect());
        let hidden = [
            "ann.o'hara+x@mail.example.co.uk",
            "jörg@bücher.example",
            "ann%40example.com",
            "4111111111111111",
            "4111 1111 1111 1111",
            "3782-822463-10005",
            "+49 30 1234567",
            "(415) 555-0132",
            "078-05-1120",
            "DE89 3704 0044 0532 0130 00",
        ];
        for text in hidden {
            assert_eq!(redactor.text(&format!("is: {text}, yes")).unwrap(), "is: [redacted], yes", "{text}");
        }
        assert_eq!(redactor.text("12 4111 1111 1111 1111 123").unwrap(), "12 [redacted] 123");
        assert_eq!(redactor.text("卡号4111111111111111。").unwrap(), "卡号[redacted]。");
        let escaped =
            redactor.text(r#"Found: {"a": "j\u00f6rg@b\u00fccher.example", "b": "SSN:\n078-05-1120"} in C:\tmp"#);
        assert_eq!(escaped.unwrap(), r#"Found: {"a": "[redacted]", "b": "SSN:\n[redacted]"} in C:\tmp"#);
        for text in ["4111111111111112", "1798761600000", "0.4111111111111111", "2030-01-31 09:00", "@ann", "10.0.0.1"]
        {
            assert_eq!(redactor.text(text).unwrap(), text);
        }
    }

    #[test]
    fn every_part_is_masked_and_json_stays_json() {
        let inner = r#"{"to": "ann\u0040a.example", "card": 4111111111111111, "big": 18446744073709551616}"#;
        let given = json!({
            "content": [
                {"type": "text", "text": inner},
                {"type": "resource", "resource": {"uri": "mailto:ann@a.example", "blob": BASE64_STANDARD.encode("ann@a.example")}},
                {"type": "image", "mimeType": "image/png", "data": "/9j/4111111111111111"},
            ],
            "structuredContent": {"ann@a.example": 1, "bob@a.example": [{"type": "bob@a.example"}]},
            "_meta": {"by": "ann@a.example"},
        });
        let wanted = json!({
            "content": [
                {"type": "text", "text": r#"{"to": "[redacted]", "card": "[redacted]", "big": 18446744073709551616}"#},
                {"type": "resource", "resource": {"uri": "mailto:[redacted]", "blob": BASE64_STANDARD.encode("[redacted]")}},
                given["content"][2],
            ],
            "structuredContent": {"[redacted] 1": 1, "[redacted] 2": [{"type": "[redacted]"}]},
            "_meta": {"by": "[redacted]"},
        });
        assert_eq!(result(&["email", "card"], &given.to_string()), wanted);
    }

    #[test]
    fn a_pattern_breaks_neither_the_protocol_nor_another_mask() {
        let masked =
            result(&["@", "text", "email"], r#"{"content": [{"type": "text", "text": "text to ann@a.example"}]}"#);
        assert_eq!(masked, json!({"content": [{"type": "text", "text": "[redacted] to [redacted]"}]}));
    }
}
