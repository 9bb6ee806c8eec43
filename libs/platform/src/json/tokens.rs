//! The strings and numbers of valid JSON text, as they are written there.

use std::ops::Range;

/// A double never needs more to be written out.
const DOUBLE_DIGITS: usize = 17;

/// Rewrites each string (with its quotes) and each number for which `change` gives another text. Keys stay.
pub fn rewrite(json: &str, mut change: impl FnMut(&str) -> Option<String>) -> String {
    rewrite_with_keys(json, |token, is_key| if is_key { None } else { change(token) })
}

/// As [`rewrite`], for keys too. `change` learns whether the token is one.
pub fn rewrite_with_keys(json: &str, mut change: impl FnMut(&str, bool) -> Option<String>) -> String {
    let (mut rewritten, mut done) = (String::with_capacity(json.len()), 0);
    for token in tokens(json) {
        if let Some(changed) = change(&json[token.clone()], json[token.end..].trim_start().starts_with(':')) {
            rewritten.extend([&json[done..token.start], &changed]);
            done = token.end;
        }
    }
    rewritten + &json[done..]
}

pub fn wide_numbers(json: &str) -> impl Iterator<Item = &str> {
    tokens(json).map(|token| &json[token]).filter(|token| is_wide(token))
}

/// Whether a token is a number that neither a 64-bit integer nor a double holds.
pub fn is_wide(token: &str) -> bool {
    if token.starts_with('"') {
        return false;
    }
    if is_integer(token) {
        return token.parse::<i64>().is_err() && token.parse::<u64>().is_err();
    }
    let (mantissa, exponent) = token.split_once(['e', 'E']).unwrap_or((token, ""));
    let digits = mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    let may_vanish = digits > 0 && (exponent.starts_with('-') || mantissa.len() > DOUBLE_DIGITS);
    digits > DOUBLE_DIGITS || may_vanish && token.parse() == Ok(0.0)
}

/// By its spelling.
pub fn is_integer(number: &str) -> bool {
    !number.contains(['.', 'e', 'E'])
}

fn tokens(json: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (json.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = at + bytes.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        at = start + 1;
        if bytes[start] == b'"' {
            while *bytes.get(at)? != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            at += 1;
        } else {
            at += bytes[at..]
                .iter()
                .take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-'))
                .count();
        }
        Some(start..at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_parsing_would_change_are_wide() {
        let narrow = r#"18446744073709551615, -9223372036854775808, 1e300, 0.10000000000000001, 1.50000000000000000000,
            0e-999, -0.000000000000000000000001, "18446744073709551616", "\" 18446744073709551616\\", true"#;
        let wide = ["18446744073709551616", "-9223372036854775809", "1.000000000000000001", "1E-400"];
        assert_eq!(wide_numbers(&format!("[{narrow},{}]", wide.join(","))).collect::<Vec<_>>(), wide);
    }
}
