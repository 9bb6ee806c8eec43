//! The claim gate: an answer may say that something was done only if a receipt shows it.

use std::sync::Arc;

use capmesh_manifest::ClaimGate;
use capmesh_platform::{error::internal, heavy, identity::Bearer, time::timestamp};
use capmesh_proto::registry::v1::{JudgeTurnResponse, Receipt, Verdict, Violation};
use regex::Regex;
use serde_json::json;

use super::{Session, Sessions, wording::Answer};
use crate::{Result, audit, catalogue::Entry};

/// About what a compiled pattern keeps in memory.
const PATTERN_BYTES: usize = 256 << 10;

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
        heavy::begin_if_large(64 * answer.len()).await;
        let (answer, mut claims) = (Answer::new(answer), Vec::new());
        let (mut violations, claim) =
            (Vec::new(), audit::Entry { turn_id: turn.into(), ..session.audit_entry("turn.judge", bearer, json!({})) });
        for entry in view.entries.iter().filter(|entry| self.gate(session, entry).granted()) {
            let Some(gate) = &entry.manifest().claim_gate else { continue };
            let Some(Claim { words, rule }) = self.find_claim(&answer, entry, gate).await? else { continue };
            let receipt = self.audit.best_receipt(&claim, entry.id(), &gate.tools).await?;
            if receipt.as_ref().is_some_and(|call| call.session_id == session.id && call.turn_id == turn) {
                continue;
            }
            claims.push(json!({"capability": entry.id(), "phrase": rule}));
            violations.push(Violation {
                capability_id: entry.id().into(),
                tools: gate.tools.clone(),
                correction: correction(&words, receipt.is_some()),
                phrase: words,
                earlier_receipt: receipt.map(|call| Receipt {
                    call_id: call.id.to_string(),
                    tool: call.tool,
                    turn_id: call.turn_id,
                    time: timestamp(call.time),
                }),
            });
        }
        let verdict = if violations.is_empty() { Verdict::Ok } else { Verdict::ClaimUnbacked };
        let place = self.audit.place_for(bearer, &session.tenant).await?;
        let entry = audit::Entry {
            result: verdict.as_str_name().trim_start_matches("VERDICT_").into(),
            detail: json!({"unbacked": claims}).to_string(),
            ..claim
        };
        self.audit.queue_any_size(place, entry).await?;
        Ok(JudgeTurnResponse { verdict: verdict.into(), violations })
    }

    async fn find_claim(&self, answer: &Answer, entry: &Entry, gate: &ClaimGate) -> Result<Option<Claim>> {
        if let Some(phrase) = gate.phrases.iter().find(|phrase| answer.asserts(phrase)) {
            return Ok(Some(Claim { words: phrase.clone(), rule: phrase.clone() }));
        }
        let found = |(index, pattern)| {
            Some(Claim { words: answer.asserted(pattern, &gate.except)?, rule: format!("patterns[{index}]") })
        };
        Ok(self.compiled(entry, &gate.patterns).await?.iter().enumerate().find_map(found))
    }

    async fn compiled(&self, entry: &Entry, sources: &[String]) -> Result<Arc<[Regex]>> {
        if sources.is_empty() {
            return Ok(Arc::default());
        }
        if let Some(known) = self.patterns.get(entry.declared.version()) {
            return Ok(known);
        }
        heavy::begin().await;
        let all: Arc<[_]> =
            sources.iter().map(|source| Regex::new(source)).collect::<Result<_, _>>().map_err(internal)?;
        self.patterns.insert(entry.declared.version(), all.clone(), "", all.len() * PATTERN_BYTES);
        Ok(all)
    }
}

struct Claim {
    words: String,
    /// For the audit log, which keeps nothing of an answer.
    rule: String,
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
