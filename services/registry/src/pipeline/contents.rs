//! Keeps a call's arguments and result, where the tenant asks for that.

use capmesh_proto::registry::v1::Outcome;

use super::{Admitted, record::Record};
use crate::{
    Result,
    outcome::{End, reason},
};

impl Admitted<'_> {
    /// The call has had its effect by now, so a failure here is only noted in its audit entry.
    pub(super) async fn keep_contents(&self, end: &End, record: &mut Record) {
        let wanted = self.gate.entry.policy.record;
        let is_replay = matches!(end, End::Answered(response) if response.replayed);
        if (wanted.arguments || wanted.results)
            && !is_replay
            && let Err(cause) = Box::pin(self.keep(end)).await
        {
            tracing::warn!(cause = cause.message(), "a call is not recorded");
            record.details.push(("not_recorded", reason(&cause).into()));
        }
    }

    async fn keep(&self, end: &End) -> Result<()> {
        let (call, wanted) = (self.call, self.gate.entry.policy.record);
        let result_json = match end {
            End::Answered(response) if wanted.results && response.outcome() != Outcome::Pending => {
                &response.result_json
            }
            _ => "",
        };
        let arguments_json = if wanted.arguments { self.masked_arguments().await } else { String::new() };
        if arguments_json.is_empty() && result_json.is_empty() {
            return Ok(());
        }
        call.pipeline
            .records
            .keep(&call.bearer, &call.session.tenant, call.id, [&arguments_json, result_json], wanted.ttl)
            .await
    }

    /// With their pins, if the call came that far. Empty if they are not a JSON object.
    async fn masked_arguments(&self) -> String {
        let pinned = self.notes.lock().arguments_json.take();
        let text = match pinned {
            Some(text) => text,
            None => self.parse_arguments().await.map(|arguments| arguments.text()).unwrap_or_default(),
        };
        let Some(rules) = self.rules() else { return text };
        rules.begin_heavy_if_costly(text.len()).await;
        rules.redactor(None).text(&text).unwrap_or_default()
    }
}
