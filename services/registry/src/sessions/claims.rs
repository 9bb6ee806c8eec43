//! The claim gate: an answer may say that something was done only if a receipt shows it.

use capmesh_platform::{heavy, identity::Bearer, time::timestamp};
use capmesh_proto::registry::v1::{JudgeTurnResponse, Receipt, Verdict, Violation};
use serde_json::json;
use unicode_normalization::UnicodeNormalization;

use super::{Session, Sessions};
use crate::{Result, audit};

const APOSTROPHES: [char; 8] = ['\u{2018}', '\u{2019}', '\u{201b}', '\u{2032}', '\u{02bc}', '\u{02b9}', '´', '＇'];
/// Markdown emphasis, and characters that show as nothing.
const UNSEEN: [char; 10] = ['*', '_', '~', '`', '\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}', '\u{feff}'];

impl Sessions {
    pub async fn judge(
        &self,
        bearer: &Bearer,
        session: &Session,
        turn: &str,
        answer: &str,
    ) -> Result<JudgeTurnResponse> {
        let view = self.catalogue.view(&session.tenant).await?;
        // Folding is far slower than parsing.
        heavy::begin_if_large(16 * answer.len()).await;
        let answer = fold(answer);
        let (mut violations, claim) =
            (Vec::new(), audit::Entry { turn_id: turn.into(), ..session.audit_entry("turn.judge", bearer, json!({})) });
        for entry in view.entries.iter().filter(|entry| self.gate(session, entry).granted()) {
            let Some(gate) = &entry.manifest().claim_gate else { continue };
            let Some(phrase) = gate.phrases.iter().find(|phrase| holds(&answer, phrase)) else { continue };
            let receipt = self.audit.best_receipt(&claim, entry.id(), &gate.tools).await?;
            if receipt.as_ref().is_some_and(|call| call.session_id == session.id && call.turn_id == turn) {
                continue;
            }
            violations.push(Violation {
                capability_id: entry.id().into(),
                phrase: phrase.clone(),
                tools: gate.tools.clone(),
                correction: correction(phrase, receipt.is_some()),
                earlier_receipt: receipt.map(|call| Receipt {
                    call_id: call.id.to_string(),
                    tool: call.tool,
                    turn_id: call.turn_id,
                    time: timestamp(call.time),
                }),
            });
        }
        let verdict = if violations.is_empty() { Verdict::Ok } else { Verdict::ClaimUnbacked };
        let claims: Vec<_> =
            violations.iter().map(|each| json!({"capability": each.capability_id, "phrase": each.phrase})).collect();
        let place = self.audit.place_for(bearer, &session.tenant).await?;
        let entry = audit::Entry {
            result: verdict.as_str_name().trim_start_matches("VERDICT_").into(),
            detail: json!({"unbacked": claims}).to_string(),
            ..claim
        };
        self.audit.queue_any_size(place, entry).await?;
        Ok(JudgeTurnResponse { verdict: verdict.into(), violations })
    }
}

fn correction(phrase: &str, done_earlier: bool) -> String {
    if done_earlier {
        format!(
            "Correction: the answer says \"{phrase}\", but that was done earlier; nothing new was done in this turn."
        )
    } else {
        format!("Correction: the answer says \"{phrase}\", but that has not been done.")
    }
}

fn holds(folded_answer: &str, phrase: &str) -> bool {
    let phrase = fold(phrase);
    !phrase.is_empty() && folded_answer.contains(&phrase)
}

/// Reduces text to what a reader would take it to say.
fn fold(text: &str) -> String {
    let marks = text.chars().map(|each| if APOSTROPHES.contains(&each) { '\'' } else { each });
    // Through upper case, so that ß and SS meet.
    let chars: Vec<char> = marks.nfkc().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
    let letter_at =
        |index: Option<usize>| index.and_then(|index| chars.get(index)).is_some_and(char::is_ascii_alphabetic);
    let mut folded = String::with_capacity(text.len());
    let mut gap = false;
    for (index, &each) in chars.iter().enumerate() {
        let each =
            if each == '`' && letter_at(index.checked_sub(1)) && letter_at(Some(index + 1)) { '\'' } else { each };
        if each.is_whitespace() {
            gap = true;
        } else if !UNSEEN.contains(&each) {
            if gap && !is_unspaced(each) && folded.chars().next_back().is_some_and(|last| !is_unspaced(last)) {
                folded.push(' ');
            }
            gap = false;
            folded.push(each);
        }
    }
    folded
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
        ];
        for (phrase, answer) in cases {
            assert!(holds(&fold(answer), phrase), "{answer}");
        }
    }

    #[test]
    fn other_words_are_no_claim() {
        for (phrase, answer) in [("i've saved", "I haven't saved it"), ("we're done", "were done"), ("**", "any")] {
            assert!(!holds(&fold(answer), phrase), "{answer}");
        }
    }
}
