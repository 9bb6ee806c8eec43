//! Turns text into the terms that are indexed and looked up.

use std::hash::{DefaultHasher, Hasher};

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// A longer run of letters is no word, and only its start is kept.
const MAX_WORD: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A word's stem, or two neighbouring characters of text without spaces.
    Word,
    /// An English word such as "the", which is only looked up when a query has nothing else.
    Stop,
    /// The whole of an identifier that was split, so that "github" finds "GitHub".
    Joined,
    /// One character of a longer text without spaces, so that a query of that character finds it.
    Character,
}

/// Indexes keep hashes in place of text, so that a term has a fixed size. A collision only adds a wrong match.
pub(crate) fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    hasher.finish()
}

/// Gives each term of `text`, in order.
pub(crate) fn split(text: &str, mut emit: impl FnMut(&str, Kind)) {
    let stemmer = Stemmer::create(Algorithm::English);
    for run in normalise(text).chunk_by(|a, b| class(*a) == class(*b)) {
        match class(run[0]) {
            Class::Separator => {}
            Class::Spaced => identifier(run, &stemmer, &mut emit),
            Class::Unspaced if run.len() == 1 => emit(&String::from_iter(run), Kind::Word),
            Class::Unspaced => {
                run.windows(2).for_each(|pair| emit(&String::from_iter(pair), Kind::Word));
                run.iter().for_each(|one| emit(one.encode_utf8(&mut [0; 4]), Kind::Character));
            }
        }
    }
}

/// NFKC, without accents and invisible characters. Case stays, since it shows where an identifier splits.
fn normalise(text: &str) -> Vec<char> {
    if text.is_ascii() {
        return text.chars().collect();
    }
    // One character can decompose into 18, which must not lift the caller's bound on the text.
    text.nfkd().filter(|c| !is_ignored(*c)).take(text.len()).nfc().collect()
}

fn is_ignored(c: char) -> bool {
    let accent = matches!(c, '\u{300}'..='\u{36f}');
    accent || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200d}' | '\u{2060}' | '\u{fe00}'..='\u{fe0f}')
}

#[derive(PartialEq)]
enum Class {
    Separator,
    Spaced,
    Unspaced,
}

fn class(c: char) -> Class {
    if !c.is_alphanumeric() && (c.is_ascii() || !is_combining_mark(c)) {
        return Class::Separator;
    }
    match c {
        '\u{e00}'..='\u{eff}' // Thai and Lao
        | '\u{1000}'..='\u{109f}' // Myanmar
        | '\u{1780}'..='\u{17ff}' // Khmer
        | '\u{3005}'..='\u{30ff}' // kana
        | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}' // Han
        | '\u{ac00}'..='\u{d7af}' // Hangul, which has spaces but joins particles to its words
        => Class::Unspaced,
        _ => Class::Spaced,
    }
}

fn identifier(run: &[char], stemmer: &Stemmer, emit: &mut impl FnMut(&str, Kind)) {
    let mut from = 0;
    for to in (1..=run.len()).filter(|&at| at == run.len() || starts_word(run, at)) {
        let word = fold_case(&run[from..to]);
        emit(&stemmer.stem(&word), if is_stop_word(&word) { Kind::Stop } else { Kind::Word });
        if from > 0 && to == run.len() {
            emit(&stemmer.stem(&fold_case(run)), Kind::Joined);
        }
        from = to;
    }
}

/// Finds the boundaries in `get|HTTP|Status|2`. A plural such as `URLs` is one word.
fn starts_word(run: &[char], at: usize) -> bool {
    let (before, here) = (run[at - 1], run[at]);
    let lower = |offset: usize| run.get(at + offset).is_some_and(|c| c.is_lowercase());
    let ends_acronym = || lower(1) && (run[at + 1] != 's' || lower(2));
    before.is_numeric() != here.is_numeric() || here.is_uppercase() && (!before.is_uppercase() || ends_acronym())
}

fn fold_case(word: &[char]) -> String {
    let mut folded = String::with_capacity(word.len().min(MAX_WORD));
    for c in word.iter().take(MAX_WORD).flat_map(|c| c.to_lowercase()) {
        match c {
            'ß' => folded.push_str("ss"),
            'ς' => folded.push('σ'),
            _ => folded.push(c),
        }
    }
    folded
}

/// Tools are described tersely, so these words are rare enough among them for BM25 to take them as meaningful.
/// Words that tell tools apart, such as "on", "off", "all" and "not", are left out.
fn is_stop_word(word: &str) -> bool {
    const WORDS: [&str; 49] = [
        "a", "about", "an", "and", "are", "as", "at", "be", "been", "but", "by", "can", "could", "do", "does", "for",
        "from", "has", "have", "how", "i", "if", "in", "into", "is", "it", "its", "me", "my", "of", "or", "please",
        "s", "should", "such", "that", "the", "their", "them", "then", "these", "this", "to", "was", "what", "which",
        "with", "you", "your",
    ];
    WORDS.contains(&word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(text: &str) -> String {
        let mut terms = Vec::new();
        split(text, |term, _| terms.push(term.to_owned()));
        terms.join(" ")
    }

    #[test]
    fn identifiers_are_split_and_also_kept_whole() {
        assert_eq!(terms("read_file git-log a.b/c"), "read file git log a b c");
        assert_eq!(terms("getHTTPBody"), "get http bodi gethttpbodi");
        assert_eq!(terms("sha256sum"), "sha 256 sum sha256sum");
        assert_eq!(terms("listURLs"), "list url listurl");
        assert_eq!(terms("DBUser"), "db user dbuser");
    }

    #[test]
    fn forms_of_a_word_give_one_term() {
        for (one, other) in [
            ("searching", "Searches"),
            ("café", "cafe\u{301}"),
            ("RÉSUMÉ", "resume"),
            ("ＰＤＦ", "pdf"),
            ("ﬁle", "fi\u{ad}le"),
            ("Straße", "STRASSE"),
            ("οδός", "ΟΔΟΣ"),
            ("ｶﾞｲﾄﾞ", "ガイド"),
        ] {
            assert_eq!(terms(one), terms(other));
        }
    }

    #[test]
    fn marks_that_are_letters_stay_in_their_word() {
        assert_eq!(terms("हिन्दी"), "हिन्दी");
        assert_ne!(terms("パス"), terms("バス"));
    }

    #[test]
    fn text_without_spaces_gives_pairs_and_characters() {
        assert_eq!(terms("查天气"), "查天 天气 查 天 气");
        assert_eq!(terms("读PDF文件。"), "读 pdf 文件 文 件");
    }

    #[test]
    fn words_and_decompositions_are_bounded() {
        assert_eq!(terms(&"x".repeat(1000)).len(), MAX_WORD);
        let ligatures = "\u{fdfa}".repeat(100);
        assert_eq!(normalise(&ligatures).len(), ligatures.len());
    }
}
