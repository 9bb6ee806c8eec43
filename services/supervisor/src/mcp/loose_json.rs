//! What the JSON writers of Python and JavaScript emit, and a strict reader refuses.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

/// A pair of surrogates, a lone one, or an escaped backslash, after which a `u` is just a letter.
static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|(\\u[dD][89a-fA-F][[:xdigit:]]{2})|\\\\")
        .expect("the pattern is valid")
});
static NUMBERS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#).expect("the pattern is valid"));

/// Half of a surrogate pair, as a text that was cut short has, becomes the replacement character.
pub fn with_whole_characters(text: &str) -> Cow<'_, str> {
    if text.contains(r"\ud") || text.contains(r"\uD") { replace(&ESCAPES, text, r"\ufffd") } else { text.into() }
}

/// `NaN` and `Infinity` become `null`, as JavaScript writes them.
pub fn with_finite_numbers(text: &str) -> Cow<'_, str> {
    replace(&NUMBERS, text, "null")
}

/// Replaces the matches of the first group. The others are there to be stepped over.
fn replace<'a>(pattern: &Regex, text: &'a str, with: &str) -> Cow<'a, str> {
    pattern.replace_all(text, |found: &Captures| found.get(1).map_or(&found[0], |_| with).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_strict_reader_refuses_is_changed() {
        assert_eq!(
            with_whole_characters(r#""\ud83d\ude42 \uD83D \ude42\ud83d \\ud83d \ud55c""#),
            r#""\ud83d\ude42 \ufffd \ufffd\ufffd \\ud83d \ud55c""#
        );
        assert_eq!(
            with_finite_numbers(r#"{"NaN \" NaN": [NaN, -Infinity, Infinity, -1, "\\", NaN]}"#),
            r#"{"NaN \" NaN": [null, null, null, -1, "\\", null]}"#
        );
    }
}
