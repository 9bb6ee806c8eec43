//! Takes the tenant's credentials out of an answer. APIs repeat them in redirects, in links to a next page and in errors.

use std::borrow::Cow;

use regex::bytes::Regex;

use crate::credentials::encoded;

/// A shorter one would also match ordinary data.
const SHORTEST: usize = 8;

pub struct Scrubber(Option<Regex>);

impl Scrubber {
    /// A value may begin with a scheme such as `Bearer`, which is no secret.
    pub fn new<'a>(values: impl Iterator<Item = &'a str>) -> Result<Self, regex::Error> {
        let mut secrets = Vec::new();
        for value in values.flat_map(|value| [value.trim().to_owned(), encoded(value)]) {
            secrets.extend(value.split_once(' ').map(|(_, token)| token.to_owned()));
            secrets.push(value);
        }
        secrets.retain(|secret| secret.len() >= SHORTEST);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let patterns: Vec<String> = secrets.iter().map(|secret| secret.chars().map(spellings).collect()).collect();
        Ok(Self((!patterns.is_empty()).then(|| Regex::new(&patterns.join("|"))).transpose()?))
    }

    pub fn clean<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.as_ref().map_or(bytes.into(), |secrets| secrets.replace_all(bytes, b"[redacted]"))
    }
}

/// A pattern for a character as it is, as a URL escapes it once or more, and as JSON does.
fn spellings(character: char) -> String {
    let text = character.to_string();
    if character.is_ascii_alphanumeric() {
        return text;
    }
    let in_url: String = text.bytes().map(|byte| format!("%(?:25)*{byte:02x}")).collect();
    let in_json: String = text.encode_utf16().map(|unit| format!(r"\\u{unit:04x}")).collect();
    let in_form = if character == ' ' { r"|\+" } else { "" };
    format!(r"(?:(?i-u:{in_url}|{in_json})|\\?{}{in_form})", regex::escape(&text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_found_however_it_is_escaped() {
        let scrubber = Scrubber::new(["Bearer a+b/c ü==", "Basic ann:open sesame", "short"].into_iter()).unwrap();
        let clean = |text: &str| String::from_utf8(scrubber.clean(text.as_bytes()).into()).unwrap();
        for text in ["a+b/c ü==", "a%2Bb/c+%c3%bc%3D%253D", r"a\u002Bb\/c \u00fc==", "YW5uOm9wZW4gc2VzYW1l"] {
            assert_eq!(clean(&format!("<{text}>")), "<[redacted]>");
        }
        assert_eq!(clean("Bearer of short news"), "Bearer of short news");
    }
}
