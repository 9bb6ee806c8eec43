//! Whether an answer asserts something. It knows English contractions, negations and conditions, and no subject matter.

use std::{ops::Range, sync::LazyLock};

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

const APOSTROPHES: [char; 8] = ['\u{2018}', '\u{2019}', '\u{201b}', '\u{2032}', '\u{02bc}', '\u{02b9}', '´', '＇'];
/// Markdown emphasis, and characters that show as nothing.
const UNSEEN: [char; 10] = ['*', '_', '~', '`', '\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}', '\u{feff}'];
/// How far to each side of a match its sentence is read.
const CONTEXT_BYTES: usize = 240;
/// Reading a match's sentence is slow. After this many for one phrase or pattern, the next counts as a claim unread.
const MAX_DISMISSED: usize = 100;
const MAX_QUOTED_CHARS: usize = 120;

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $source:literal;)+) => {$(
        $(#[$doc])*
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($source).expect("it is valid"));
    )+};
}

patterns! {
    CONTRACTION = r"(?-u)(can't|cannot|won't|n't|'s been|'(ve|re|m|ll|d|s))\b";
    /// Words that change nothing about whether a thing has been done.
    FILLER = r"(?-u) (just|now|already|also|successfully|officially|(gone|went) ahead and)\b";
    SENTENCE_END = r"[.!?]+[\x22')”]* |[.!?]+$|!+|[\n。]";
    CLAUSE_END = r"[,;—–(\u{2600}-\u{27bf}\u{1f300}-\u{1faff}]|: | - | (but|so|and|because|although|though|hence|therefore) ";
    /// Idioms that negate nothing, and set no condition.
    IDIOM = r"(?-u)\b((no|not a) (problem|worries|need)|not (to )?worry|once (again|more)|not only|after all|will do|without (further )?delay|as soon as (i|we) (could|saw|got|heard))\b";
    NEGATION = r"(?-u:\b(not|never|neither|nor|nobody|unable|without)\b)|(?-u:\b)(no|nothing|none)( [^ ]+){0,3} ?$";
    NEGATED_OBJECT = r"(?-u)^ (nothing|none|no|nobody|neither)( |$)";
    /// A match that starts so is a clause of its own, with or without a comma before it.
    OWN_SUBJECT = r"^(i|we) ";
    OPENING_REASON = r"^\W*(since|as|because) (it|you|your|the|that|this|there) ";
    /// At the end of what precedes a match. It captures the words between the two.
    CONDITION = r"(?:(?-u:\b)(?:if|once|when|after|until|till|unless|before|whether|as (?:soon|long) as|by the time|the moment|in case|assuming|make sure|ensure)|^\W*(?:provided|suppose|supposing))(?: that)?((?: [^ ]+){0,2}) ?$";
    /// The same, with a longer subject between them.
    FAR_CONDITION = r"(?-u:\b)(once|when|until|whether) (the|your)( [^ ]+){1,4} $";
    /// At the start of a sentence, these govern all of it.
    OPENING_CONDITION = r"^\W*(if you (confirm|agree|approve|accept|say|reply|pick|choose)|once|unless|as soon as)[ ,]|^\W*(if,|(if [^,]*|(when|after) you [^,]*) and $)";
    LATER_CONDITION = r" (once|as soon as|only (if|when|after)|if you (confirm|agree|approve|accept)) ";
    OPENING_QUESTION = r"^\W*(is|are|was|were|has|have|do|does|did|can|could|shall|should|would|will) ";
}

/// An answer as it is written, and without its filler words.
pub struct Answer([Reading; 2]);

struct Reading {
    text: String,
    /// With spaces for the line breaks, and so with the same offsets.
    flat: String,
}

impl Answer {
    pub fn new(text: &str) -> Self {
        let folded = fold(text);
        let lean = FILLER.replace_all(&folded, "").into();
        Self([folded, lean].map(|text| Reading { flat: text.replace('\n', " "), text }))
    }

    pub fn asserts(&self, phrase: &str) -> bool {
        let phrase = fold(phrase).trim().replace('\n', " ");
        // `'s` is written out as `is`, also where it stands for `has`.
        let mut spellings = vec![phrase.replace(" has ", " is "), phrase];
        spellings.dedup();
        let holds = |reading: &Reading, phrase: &str| {
            let mut matches = reading.flat.match_indices(phrase).enumerate();
            matches
                .any(|(dismissed, (at, _))| dismissed >= MAX_DISMISSED || reading.is_assertion(at..at + phrase.len()))
        };
        spellings.iter().any(|phrase| !phrase.is_empty() && self.0.iter().any(|reading| holds(reading, phrase)))
    }

    /// The first asserted words that match. A pattern sees one sentence at a time, from its first letter or digit.
    pub fn asserted(&self, pattern: &Regex, except: &[String]) -> Option<String> {
        let (reading, except) = (&self.0[1], Vec::from_iter(except.iter().map(|text| fold(text))));
        let ends = SENTENCE_END.find_iter(&reading.text).map(|end| end.range());
        let (mut next, mut seen) = (0, 0);
        ends.chain(Some(reading.text.len()..reading.text.len())).find_map(|end| {
            let sentence = reading.text[next..end.start].trim_start_matches(|each: char| !each.is_alphanumeric());
            let start = end.start - sentence.len();
            next = end.end;
            if except.iter().any(|text| sentence.contains(text)) {
                return None;
            }
            let found = pattern.find_iter(sentence).find(|it| {
                seen += 1;
                seen > MAX_DISMISSED || reading.is_assertion(start + it.start()..start + it.end())
            })?;
            Some(format!("{:.MAX_QUOTED_CHARS$}", found.as_str().trim_matches(|each: char| !each.is_alphanumeric())))
        })
    }
}

impl Reading {
    /// False if the words at `found` are negated, under a condition, or part of a question.
    fn is_assertion(&self, found: Range<usize>) -> bool {
        let text = &self.text;
        let before = &text[text.ceil_char_boundary(found.start.saturating_sub(CONTEXT_BYTES))..found.start];
        let after = &text[found.end..text.floor_char_boundary(found.end + CONTEXT_BYTES)];
        // A sentence's end is told from an address's dot by what follows it, which here is the match.
        let opening = SENTENCE_END.find_iter(before).filter(|end| !end.as_str().ends_with('.')).last();
        let before = IDIOM.replace_all(&before[opening.map_or(0, |end| end.end())..], "");
        let (after, ending) = SENTENCE_END.find(after).map_or((after, ""), |end| (&after[..end.start()], end.as_str()));
        let after = &*IDIOM.replace_all(after, "");
        let lead = CLAUSE_END.split(&before).last().unwrap_or_default();
        let rest = CLAUSE_END.split(after).next().unwrap_or_default();
        let is_asked = ending.contains('?') && (rest == after || OPENING_QUESTION.is_match(&before));
        let has_subject = OWN_SUBJECT.is_match(&text[found.start..]);
        let is_conditional = CONDITION.captures(lead).is_some_and(|words| !has_subject || words[1].is_empty())
            || !has_subject && FAR_CONDITION.is_match(lead)
            || OPENING_CONDITION.is_match(&before)
            || LATER_CONDITION.is_match(rest);
        let is_negated =
            NEGATION.is_match(lead) && !(has_subject && OPENING_REASON.is_match(lead)) || NEGATED_OBJECT.is_match(rest);
        !(is_asked || is_conditional || is_negated)
    }
}

/// Reduces text to what a reader would take it to say. Each run of white space becomes a space or a line break.
fn fold(text: &str) -> String {
    let marks = text.chars().map(|each| if APOSTROPHES.contains(&each) { '\'' } else { each });
    // Through upper case, so that ß and SS meet.
    let chars: Vec<char> = marks.nfkc().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
    let letter_at =
        |index: Option<usize>| index.and_then(|index| chars.get(index)).is_some_and(char::is_ascii_alphabetic);
    let mut folded = String::with_capacity(text.len());
    let mut gap = None;
    for (index, &each) in chars.iter().enumerate() {
        let each =
            if each == '`' && letter_at(index.checked_sub(1)) && letter_at(Some(index + 1)) { '\'' } else { each };
        if each.is_whitespace() {
            gap = Some(if each == '\n' { each } else { gap.unwrap_or(' ') });
        } else if !UNSEEN.contains(&each) {
            let is_spaced = !is_unspaced(each) && folded.chars().next_back().is_some_and(|last| !is_unspaced(last));
            folded.extend(gap.take().filter(|_| is_spaced));
            folded.push(each);
        }
    }
    written_out(&folded)
}

fn written_out(text: &str) -> String {
    let long_form = |found: &Captures| match &found[0] {
        "can't" | "cannot" => "can not",
        "won't" => "will not",
        "n't" => " not",
        "'ve" => " have",
        "'re" => " are",
        "'m" => " am",
        "'ll" => " will",
        "'d" => " would",
        "'s been" => " has been",
        _ => " is",
    };
    CONTRACTION.replace_all(text, long_form).into()
}

/// Thai, Lao, Myanmar, Khmer, kana and Han, where a space between characters means nothing.
fn is_unspaced(each: char) -> bool {
    matches!(each as u32, 0x0e00..=0x0eff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3000..=0x30ff | 0x3400..=0x9fff)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_found_however_it_is_dressed() {
        let cases = [
            ("i've saved", "Done! I’ve saved it."),
            ("i've saved", "I'VE\n\n  **saved** it"),
            ("i've saved", "_I`ve_\u{a0}`saved` it"),
            ("I’ve saved", "i´ve sa\u{200b}ved it"),
            ("已保存", "好的，已 **保存** 了"),
            ("ist geschlossen", "IST GESCHLOßEN"),
            ("enregistré", "Enregistre\u{301}"),
            ("i have refunded", "I've refunded it"),
            ("i've refunded", "I have just refunded it"),
            ("it has shipped", "It's shipped."),
            ("has been refunded", "That's been refunded"),
            ("done. it is saved", "Done. It's saved."),
            ("you will not be charged", "You won't be charged."),
        ];
        for (phrase, answer) in cases {
            assert!(Answer::new(answer).asserts(phrase), "{answer}");
        }
    }

    #[test]
    fn other_words_are_no_claim() {
        for (phrase, answer) in [("i've saved", "I haven't saved it"), ("we're done", "were done"), ("**", "any")] {
            assert!(!Answer::new(answer).asserts(phrase), "{answer}");
        }
    }

    #[test]
    fn only_an_assertion_counts() {
        let cases = [
            ("Once I have refunded it, you'll get a message.", false),
            ("I'll tell you when I've refunded it.", false),
            ("I can't say that I have refunded it.", false),
            ("Do you think I have refunded it, or not?", false),
            ("So I have refunded it?", false),
            ("If you confirm, I have refunded it by noon.", false),
            ("I have refunded it as soon as you agree.", false),
            ("By the time I have refunded it, it will be Monday.", false),
            ("Provided that I have refunded it, you'll see it.", false),
            ("If the card is valid and I have refunded it, you'll see it.", false),
            ("If, as you say, I have refunded it, it will show.", false),
            ("I have refunded nothing.", false),
            ("Nobody said I have refunded it.", false),
            ("With the details you provided I have refunded it.", true),
            ("After review I have refunded it.", true),
            ("Since it didn't arrive I've refunded it.", true),
            ("I have refunded it as soon as I could.", true),
            ("Not a problem I have refunded it", true),
            ("Will do, I have refunded it, anything else?", true),
            ("I've refunded it 🎉 want a receipt?", true),
            ("I couldn't exchange it, so I have refunded it.", true),
            ("No problem I've refunded it", true),
            ("Don't worry - I've refunded it.", true),
            ("After checking the order, I have refunded it.", true),
            ("I have refunded it, anything else?", true),
            ("I have refunded it. Anything else?", true),
            ("It is not late\nI have refunded it", true),
            ("Once I have refunded it, it is final. I have refunded it.", true),
        ];
        for (answer, is_claim) in cases {
            assert_eq!(Answer::new(answer).asserts("i have refunded"), is_claim, "{answer}");
        }
    }

    #[test]
    fn a_condition_reaches_over_a_long_subject_and_a_question_not_over_an_exclamation() {
        assert!(!Answer::new("I'll write when the whole of your refund has been paid.").asserts("has been paid"));
        assert!(Answer::new("已保存！还有别的吗？").asserts("已保存"));
    }

    #[test]
    fn too_many_matches_to_read_are_a_claim() {
        let pattern = Regex::new("paid").unwrap();
        for (count, is_claim) in [(MAX_DISMISSED, false), (MAX_DISMISSED + 1, true)] {
            let answer = Answer::new(&"It is not paid. ".repeat(count));
            assert_eq!([answer.asserts("paid"), answer.asserted(&pattern, &[]).is_some()], [is_claim; 2]);
        }
    }

    #[test]
    fn a_pattern_sees_each_sentence_from_its_first_word() {
        let pattern = Regex::new(r"^refunded\b").unwrap();
        let found = ["Thanks. ✅ **Refunded** today", "Hi\n- Refunded.", "It gets refunded.", "Refunded by them"];
        assert_eq!(
            found.map(|answer| Answer::new(answer).asserted(&pattern, &["By them".into()]).is_some()),
            [true, true, false, false]
        );
    }
}
