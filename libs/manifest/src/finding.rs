//! What is wrong with a file, and where.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// From 1. For a missing key, the line of its parent.
    pub line: usize,
    /// Such as `config[0].type`. Empty for the file as a whole.
    pub key: String,
    pub message: String,
}

impl Finding {
    pub(crate) fn fatal(line: usize, message: impl Into<String>) -> Self {
        // A parser's own message quotes the file's keys.
        let message = message.into().replace(char::is_control, "\u{fffd}");
        Self { severity: Severity::Error, line, key: String::new(), message }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// `file:line: severity: key: message`, which editors can jump to.
    pub fn render(&self, file: &str) -> String {
        let Self { line, key, message, .. } = self;
        let severity = if self.is_error() { "error" } else { "warning" };
        let separator = if key.is_empty() { "" } else { ": " };
        format!("{file}:{line}: {severity}: {key}{separator}{message}")
    }
}

/// The candidate that `word` is most likely a slip for, if any is close.
pub fn nearest<'a, S>(word: &str, candidates: impl IntoIterator<Item = &'a S>) -> Option<&'a str>
where
    S: AsRef<str> + ?Sized + 'a,
{
    let word = word.chars().take(256).collect::<String>().to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.as_ref().to_lowercase()), candidate.as_ref()))
        .filter(|(likeness, _)| *likeness >= 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// What to write instead of `word`: the nearest candidate, or else all of them.
pub(crate) fn suggestion(word: &str, candidates: &[&str]) -> String {
    match nearest(word, candidates) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("write one of: {}", candidates.join(", ")),
    }
}

/// A user's word, made safe to print and short enough to read.
pub(crate) fn excerpt(word: &str) -> String {
    let mut shown: String = word.chars().take(160).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    if word.chars().nth(160).is_some() {
        shown.push('…');
    }
    shown
}
