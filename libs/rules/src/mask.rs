//! Finds what is to be masked in a text.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

const MAX_PATTERN_BYTES: usize = 1024;
const CARD: &str = "card";
/// Word boundaries are ASCII's, so that a number is found in text without spaces too.
static KINDS: LazyLock<[(&str, Regex); 5]> = LazyLock::new(|| {
    [
        ("email", r"[\w.+'%-]+(?:@|%40)[\w-]+(?:\.[\w-]+)+"),
        // Groups of digits, among which `cards` looks.
        (CARD, r"[0-9](?:[ \x{a0}-]?[0-9]){12,}"),
        (
            "phone",
            r"\+[0-9](?:[ ().-]{0,2}[0-9]){7,14}|(?:\([0-9]{3}\) ?|(?-u:\b)[0-9]{3}[ .-])[0-9]{3}[ .-][0-9]{4}(?-u:\b)",
        ),
        ("ssn", r"(?-u:\b)[0-9]{3}-[0-9]{2}-[0-9]{4}(?-u:\b)"),
        ("iban", r"(?-u:\b)[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?-u:\b)"),
    ]
    .map(|(name, source)| (name, Regex::new(source).expect("a literal pattern")))
});

pub enum Mask {
    Kind(&'static str, &'static Regex),
    Pattern(Regex),
}

impl Mask {
    pub fn kind(name: &str) -> Result<Self, String> {
        let known = KINDS.iter().find(|(known, _)| *known == name).map(|(name, regex)| Self::Kind(name, regex));
        let names = || Vec::from_iter(KINDS.iter().map(|(name, _)| *name)).join(", ");
        known.ok_or_else(|| format!("`{name}` is not one of {}; for anything else, write {{pattern: ...}}", names()))
    }

    pub fn pattern(source: &str) -> Result<Self, String> {
        if source.is_empty() || source.len() > MAX_PATTERN_BYTES {
            return Err(format!("a pattern has 1 to {MAX_PATTERN_BYTES} bytes"));
        }
        crate::pattern::compile(source).map(Self::Pattern)
    }

    pub(crate) fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> {
        let regex = match self {
            Self::Kind(_, regex) => regex,
            Self::Pattern(regex) => regex,
        };
        let is_card = matches!(self, Self::Kind(CARD, _));
        regex
            .find_iter(text)
            .flat_map(move |found| if is_card { cards(text, found.range()) } else { vec![found.range()] })
    }
}

/// Any groups in a row may be the card, since a date or a code can stand right beside it.
fn cards(text: &str, run: Range<usize>) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let is_digit = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
    let is_fraction = |at: usize| at > 1 && bytes[at - 1] == b'.' && is_digit(at - 2);
    let starts =
        run.clone().filter(|&at| matches!(bytes[at], b'2'..=b'6') && !is_digit(at.wrapping_sub(1)) && !is_fraction(at));
    let longest = |start: usize| {
        let places = Vec::from_iter((start..run.end).filter(|&at| is_digit(at)).take(19));
        let is_card = |count: &usize| {
            !is_digit(places[count - 1] + 1) && passes_luhn(places[..*count].iter().map(|&at| bytes[at]))
        };
        (13..=places.len()).rfind(is_card).map(|count| start..places[count - 1] + 1)
    };
    starts.filter_map(longest).collect()
}

fn passes_luhn(digits: impl DoubleEndedIterator<Item = u8>) -> bool {
    let weighed = digits.rev().enumerate().map(|(place, digit)| usize::from(digit - b'0') << (place % 2));
    weighed.map(|value| value / 10 + value % 10).sum::<usize>() % 10 == 0
}
