//! Every call and refusal leaves one audit entry, whose id is the call's. Its span and metric tell what that tells, and
//! nothing of the arguments or the result.

use std::time::Duration;

use capmesh_platform::{metrics, metrics::Durations, trace, trace::Traced};
use capmesh_proto::registry::v1::Outcome;
use serde_json::json;
use tokio::time::Instant;

use super::{Admitted, Call};
use crate::{
    audit::{self, KeyResult},
    catalogue::{Entry, Tool},
    outcome::{self, End, reason},
};

static CALLS: Durations<2> =
    Durations::new("capmesh_tool_call_duration_seconds", "Tool calls and refusals", ["capability", "result"]);

/// What the steps learn for the audit entry.
pub(super) struct Record {
    pub entry: audit::Entry,
    /// For the call's idempotency key.
    pub result: Option<KeyResult>,
    place: audit::Place,
    started: Instant,
    version: String,
    /// The entry must be committed before the reply.
    durable: bool,
}

/// A call that no request made, such as an event's delivery, starts a trace of its own.
pub fn span(entry: &audit::Entry) -> tracing::Span {
    let (kind, name) = trace::is_on().then_some(("internal", "capmesh.call")).unzip();
    tracing::info_span!("call", id = %entry.id, tenant = &**entry.tenant, otel.kind = kind, otel.name = name)
}

impl Call {
    pub(super) async fn write(&self, record: Record, end: End) -> End {
        let result = match &end {
            End::Answered(response) => Ok(response),
            End::Refused(status) | End::Lost(status) => Err(status),
        };
        let Record { mut entry, result: for_key, place, started, version, durable } = record;
        entry.result = result.map_or_else(reason, |response| outcome::name(response.outcome())).into();
        entry.receipt &= result.is_ok_and(|response| response.outcome() == Outcome::Succeeded);
        let mut detail = json!({"version": version, "ms": started.elapsed().as_millis()});
        if self.session.owner {
            detail["owner"] = true.into();
        }
        if let Some(first) = result.ok().filter(|response| response.replayed) {
            detail["replay_of"] = first.call_id.as_str().into();
        }
        if let Some((name, id)) = &self.terms.cause {
            detail[*name] = id.as_str().into();
        }
        entry.detail = detail.to_string();
        observe(&entry, started.elapsed());
        tracing::debug!(capability = entry.capability_id, tool = entry.tool, result = entry.result, "call ended");
        if !durable {
            place.queue(entry);
            return end;
        }
        let written = match for_key {
            None => place.commit(entry).await,
            Some(for_key) => match Box::pin(self.hold_key_during(place.commit_with(entry, for_key))).await {
                Ok(false) => Box::pin(self.store_result(result.ok())).await,
                committed => committed.map(drop),
            },
        };
        if written.is_err() && result.is_ok() { End::Lost(outcome::unrecorded()) } else { end }
    }
}

impl Record {
    pub fn new(entry: audit::Entry, place: audit::Place) -> Self {
        Self { entry, result: None, place, started: Instant::now(), version: String::new(), durable: false }
    }

    pub fn found(&mut self, entry: &Entry, tool: Option<&Tool>) {
        (self.entry.capability_id, self.version) = (entry.id().into(), entry.declared.version().into());
        if let Some(tool) = tool {
            self.entry.tool = tool.server_name.clone();
        }
    }

    pub fn admitted(&mut self, Admitted { call, gate, tool }: &Admitted) {
        self.entry.receipt = gate.entry.backs_claims(tool);
        self.durable = self.entry.receipt
            || !gate.entry.manifest().quotas.is_empty()
            || !call.request.idempotency_key.is_empty()
            || tool.rules.approval_required;
    }
}

fn observe(entry: &audit::Entry, took: Duration) {
    CALLS.observe([metrics::bounded(&entry.capability_id), &entry.result], took);
    if trace::is_on() {
        let span = tracing::Span::current();
        span.set("capmesh.call.id", &entry.id.to_string());
        span.set("capmesh.tenant", &entry.tenant);
        span.set("capmesh.capability", &entry.capability_id);
        span.set("gen_ai.tool.name", &entry.tool);
        span.set("capmesh.result", &entry.result);
        if entry.result == "FAILED" {
            span.fail("tool_error");
        }
    }
}
