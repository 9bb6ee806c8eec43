//! Text to search terms, the same way for notes and for queries.
//!
//! PostgreSQL stems, indexes and ranks. Its parser is left out: it cannot split Chinese, and it varies with the locale.

use std::collections::{BTreeMap, HashMap};

use sqlx::PgExecutor;
use unicode_normalization::UnicodeNormalization;

const MAX_WORD_BYTES: usize = 100;
/// Enough to rank by frequency.
const MAX_POSITIONS: usize = 16;
const LAST_POSITION: usize = 16_383;
/// A stem of this many letters also finds the words that start with it, such as German compounds.
const PREFIX_CHARS: usize = 5;

fn is_unspaced(c: char) -> bool {
    // Thai and Lao, kana, Han with its extensions, Hangul.
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
        || matches!(c, '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

/// Words without case or accents. A script without spaces gives each pair of neighbours, and with `singles` each
/// character too.
fn split(text: &str, singles: bool) -> Vec<String> {
    let ignored = |c: &char| matches!(c, '\u{300}'..='\u{36f}' | '\u{ad}');
    let plain: String = text.nfkd().filter(|c| !ignored(c)).nfc().collect();
    let characters: Vec<char> = plain.to_lowercase().replace('ß', "ss").chars().collect();
    let class = |c: char| c.is_alphanumeric().then(|| is_unspaced(c));
    let mut words = Vec::new();
    for run in characters.chunk_by(|a, b| class(*a) == class(*b)) {
        match class(run[0]) {
            Some(true) => {
                words.extend(run.windows(2).map(String::from_iter));
                if singles || run.len() == 1 {
                    words.extend(run.iter().map(char::to_string));
                }
            }
            Some(false) => words.push(String::from_iter(run)),
            None => {}
        }
    }
    words.retain(|word| word.len() <= MAX_WORD_BYTES);
    words
}

/// A word's English and German stem; `None` where it is a stop word of that language.
type Stems = HashMap<String, [Option<String>; 2]>;

async fn stems(database: impl PgExecutor<'_>, words: Vec<&str>) -> sqlx::Result<Stems> {
    let query = sqlx::query_as(
        "SELECT word, (ts_lexize('english_stem', word))[1], (ts_lexize('german_stem', word))[1] FROM unnest($1) AS word",
    );
    let spaced: Vec<_> = words.into_iter().filter(|word| !word.starts_with(is_unspaced)).collect();
    let rows: Vec<(String, Option<String>, Option<String>)> = query.bind(spaced).fetch_all(database).await?;
    Ok(rows.into_iter().map(|(word, english, german)| (word, [english, german])).collect())
}

/// Only letters and digits, so that each can stand in quotes in a `tsvector` or `tsquery` as it is.
fn forms<'a>(word: &'a str, stems: &'a Stems) -> Vec<&'a str> {
    let mut forms: Vec<_> = stems.get(word).into_iter().flatten().flatten().map(String::as_str).chain([word]).collect();
    forms.retain(|form| !form.is_empty() && form.chars().all(char::is_alphanumeric));
    forms.sort_unstable();
    forms.dedup();
    forms
}

/// Each word of a note, with its positions and their weights.
pub struct Index(BTreeMap<String, Vec<(usize, char)>>);

impl Index {
    /// From the most telling text to the least.
    pub fn of(names: &str, description: &str, body: &str) -> Self {
        let parts = [(names, 'A'), (description, 'B'), (body, 'D')];
        let words = parts
            .into_iter()
            .flat_map(|(text, weight)| split(text, true).into_iter().zip([weight].into_iter().cycle()));
        let mut index = BTreeMap::<_, Vec<_>>::new();
        for (place, (word, weight)) in words.enumerate() {
            let positions = index.entry(word).or_default();
            if positions.len() < MAX_POSITIONS {
                positions.push(((place + 1).min(LAST_POSITION), weight));
            }
        }
        Self(index)
    }

    pub async fn tsvector(&self, database: impl PgExecutor<'_>) -> sqlx::Result<String> {
        let stems = stems(database, self.0.keys().map(String::as_str).collect()).await?;
        let mut lexemes = Vec::new();
        for (word, positions) in &self.0 {
            let positions: Vec<_> = positions.iter().map(|(place, weight)| format!("{place}{weight}")).collect();
            lexemes.extend(forms(word, &stems).into_iter().map(|form| format!("'{form}':{}", positions.join(","))));
        }
        Ok(lexemes.join(" "))
    }
}

/// One query as three `tsquery` texts.
pub struct Query {
    /// Every word that is no stop word.
    pub all: String,
    /// Any of those.
    pub any: String,
    /// Any word at all: German's stop words "war" and "die" matter in English.
    pub rank: String,
}

impl Query {
    /// `None` for text without a word.
    pub async fn of(database: impl PgExecutor<'_>, text: &str) -> sqlx::Result<Option<Self>> {
        let mut words = split(text, false);
        words.sort_unstable();
        words.dedup();
        let stems = stems(database, words.iter().map(String::as_str).collect()).await?;
        let term = |word: &String| {
            let lexeme =
                |form: &str| format!("'{form}'{}", if form.chars().count() >= PREFIX_CHARS { ":*" } else { "" });
            format!("({})", forms(word, &stems).into_iter().map(lexeme).collect::<Vec<_>>().join(" | "))
        };
        let is_telling = |word: &&String| stems.get(*word).is_none_or(|stems| stems.iter().all(Option::is_some));
        let every: Vec<_> = words.iter().map(term).collect();
        let telling: Vec<_> = words.iter().filter(is_telling).map(term).collect();
        let needed = if telling.is_empty() { &every } else { &telling };
        Ok((!every.is_empty()).then(|| Self {
            all: needed.join(" & "),
            any: needed.join(" | "),
            rank: every.join(" | "),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_splits_into_plain_words_and_pairs() {
        assert_eq!(split("Größe, CAFE\u{301}'s ＡＰＩ & !x:*", false), ["grosse", "cafe", "s", "api", "x"]);
        assert_eq!(split("用Rust写数据库。", false), ["用", "rust", "写数", "数据", "据库"]);
        assert_eq!(split("退款", true), ["退款", "退", "款"]);
    }
}
