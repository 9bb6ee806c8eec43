//! Reading a command line from the left.

use std::collections::VecDeque;

use anyhow::Context;

pub struct Words {
    rest: VecDeque<String>,
    /// What followed the last option within its word: after `=`, or after a short option's letter.
    attached: Option<String>,
    was_short: bool,
}

impl Words {
    pub fn new(words: impl IntoIterator<Item = String>) -> Self {
        Self { rest: words.into_iter().collect(), attached: None, was_short: false }
    }

    /// The next option's name, without its value. `-it` gives `-i`, and then `-t`.
    pub fn option(&mut self) -> Option<String> {
        if let Some(letters) = self.attached.take().filter(|letters| self.was_short && !letters.starts_with('=')) {
            self.rest.push_front(format!("-{letters}"));
        }
        if self.take("--") {
            return None;
        }
        let mut word = self.rest.pop_front_if(|word| word.starts_with('-') && word.len() > 1)?;
        self.was_short = !word.starts_with("--");
        let end = if self.was_short { word.char_indices().nth(2).map(|(at, _)| at) } else { word.find('=') };
        self.attached = end.map(|end| word.split_off(end));
        Some(word)
    }

    pub fn value(&mut self, option: &str) -> anyhow::Result<String> {
        let attached = self.attached.take().map(|value| value.strip_prefix('=').unwrap_or(&value).into());
        attached.or_else(|| self.rest.pop_front()).with_context(|| format!("the option {option} has no value"))
    }

    pub fn word(&mut self) -> Option<String> {
        self.rest.pop_front()
    }

    /// Passes the next word, if it is this one.
    pub fn take(&mut self, expected: &str) -> bool {
        self.rest.pop_front_if(|word| word == expected).is_some()
    }

    /// Passes the next word, if it is in this list with spaces between its words.
    pub fn take_any(&mut self, list: &str) -> bool {
        self.rest.pop_front_if(|word| is_among(word, list)).is_some()
    }

    /// Passes all the next words that are in the list.
    pub fn skip(&mut self, list: &str) {
        while self.take_any(list) {}
    }

    pub fn rest(&mut self) -> Vec<String> {
        self.rest.drain(..).collect()
    }
}

/// Whether a list of options, with spaces between them, has this one.
pub fn is_among(option: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == option)
}
