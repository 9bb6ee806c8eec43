//! Taking a child's secrets out of what it says.

use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use serde_json::Value;

const REDACTED: &str = "[redacted]";
/// Up to this many bytes, searching for each needle in turn is cheaper than building a finder.
const SHORT_SEARCH: usize = 256 << 10;

pub struct Redactor {
    needles: Vec<String>,
    /// Built on first use. One pass, so that a short secret is never found again inside a replacement.
    finder: OnceLock<Result<AhoCorasick, BuildError>>,
}

impl Redactor {
    /// Covers each line of a secret, since logs are split into lines, and its spellings inside a JSON string and a query.
    pub fn new<'a>(secrets: impl Iterator<Item = &'a String>) -> Self {
        let escaped = |text: &str| {
            let quoted = Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let spellings = |secret: &'a String| {
            secret
                .lines()
                .map(|line| line.trim().to_owned())
                .chain([escaped(secret), url::form_urlencoded::byte_serialize(secret.as_bytes()).collect()])
        };
        let needles = secrets.flat_map(spellings).filter(|needle| !needle.is_empty()).collect();
        Self { needles, finder: OnceLock::new() }
    }

    pub fn text(&self, text: &str) -> String {
        if !self.finds(text) {
            return text.to_owned();
        }
        let replace = |finder: &AhoCorasick| finder.replace_all(text, &vec![REDACTED; self.needles.len()]);
        self.finder().map_or_else(|| REDACTED.to_owned(), replace)
    }

    pub fn finds(&self, text: &str) -> bool {
        if self.needles.len().saturating_mul(text.len()) <= SHORT_SEARCH {
            return self.needles.iter().any(|needle| text.contains(needle));
        }
        self.finder().is_none_or(|finder| finder.is_match(text))
    }

    /// In bytes.
    pub fn longest(&self) -> usize {
        self.needles.iter().map(String::len).max().unwrap_or_default()
    }

    /// Without one, any text counts as a secret.
    fn finder(&self) -> Option<&AhoCorasick> {
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&self.needles);
        self.finder.get_or_init(build).as_ref().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_line_by_line_and_inside_json() {
        let redactor = Redactor::new(["top \"line\"\nbottom".to_owned(), String::new()].iter());
        assert_eq!(redactor.text("at the bottom"), "at the [redacted]");
        assert_eq!(redactor.text(r#"{"key": "top \"line\"\nbottom"}"#), r#"{"key": "[redacted]"}"#);
    }

    #[test]
    fn a_replacement_is_not_searched_again() {
        assert_eq!(Redactor::new(["r\ne\nd".to_owned()].iter()).text("or"), "o[redacted]");
    }
}
