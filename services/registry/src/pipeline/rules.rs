//! The tenant's rules: arguments are pinned, conditions are tried, and the result is masked before anything keeps it.

use capmesh_platform::{error::reason_of, json::Exact, quote::may_quote};
use capmesh_proto::registry::v1::CallToolResponse;
use capmesh_rules::Redactor;

use super::Admitted;
use crate::{
    Result,
    outcome::{self, End},
    sessions::{Rules, redacted, redacted_failure},
};

impl<'a> Admitted<'a> {
    /// `None` if no rule covers the call.
    pub(super) fn rules(&self) -> Option<Rules<'a, '_>> {
        Some(self.gate.rules(Some(&self.tool))).filter(|rules| self.call.terms.heeds_policy && !rules.all.is_empty())
    }

    pub(super) async fn pin_arguments(&self, arguments: Exact) -> Result<Exact> {
        let Some(rules) = self.rules() else { return Ok(arguments) };
        rules.begin_heavy_if_costly(self.call.request.arguments_json.len()).await;
        Box::pin(rules.pin(arguments)).await
    }

    /// Gives the text for the child: exactly what was checked, and not what another parser might read otherwise.
    pub(super) fn apply_rules(&self, arguments: Exact) -> Result<String> {
        let text = arguments.text();
        if let Some(rules) = self.rules() {
            let ruling = rules.decide(&arguments);
            let mut notes = self.notes.lock();
            notes.arguments_json = self.gate.entry.policy.record.arguments.then(|| text.clone());
            notes.ruling = ruling?;
        }
        Ok(text)
    }

    pub(super) fn redactor(&self) -> Redactor<'a> {
        self.notes.lock().ruling.redactor.clone()
    }

    pub(super) async fn redact(&self, end: End) -> End {
        let redactor = self.redactor();
        if redactor.is_empty() { end } else { Box::pin(self.masked(&redactor, end)).await }
    }

    /// A rule may be newer than the first result of an idempotency key.
    pub(super) async fn redact_replay(&self, end: End) -> End {
        let is_replay =
            matches!(&end, End::Answered(response) if response.replayed && !response.result_json.is_empty());
        let Some(rules) = is_replay.then(|| self.rules()).flatten() else { return end };
        rules.begin_heavy_if_costly(self.call.request.arguments_json.len()).await;
        let arguments = Box::pin(self.parse_arguments()).await;
        let redactor = rules.redactor(arguments.ok().as_ref().map(|arguments| &arguments.value));
        Box::pin(self.masked(&redactor, end)).await
    }

    /// The outcome stays as it was judged from the server's own words.
    async fn masked(&self, redactor: &Redactor<'_>, end: End) -> End {
        let failure = |status| {
            if reason_of(&status).is_some_and(may_quote) { redacted_failure(redactor, status) } else { status }
        };
        match end {
            End::Answered(response) => match redacted(redactor, &response.result_json).await {
                Ok(masked) if masked == response.result_json => End::Answered(response),
                Ok(masked) => {
                    let judged = outcome::judge(masked, self.gate.entry.manifest().transport.outcome_by_is_error);
                    let CallToolResponse { result_json, code, message, .. } = judged;
                    End::Answered(CallToolResponse { result_json, code, message, ..response })
                }
                Err(too_slow) => End::Lost(too_slow),
            },
            End::Refused(status) => End::Refused(failure(status)),
            End::Lost(status) => End::Lost(failure(status)),
        }
    }
}
