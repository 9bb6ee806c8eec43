//! Every call and refusal leaves one audit entry, whose id is the call's. Its span and metric tell what that tells, and
//! nothing of the arguments or the result.

use std::{pin::pin, sync::Arc, time::Duration};

use capmesh_platform::{error::about, metrics, metrics::Durations, trace, trace::Traced};
use capmesh_proto::registry::v1::Outcome;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Admitted, Call, upfront::Verdicts};
use crate::{
    audit::{self, KeyResult, Uncounted},
    catalogue::{Entry, Tool},
    events::Event,
    outcome::{self, End},
    sessions::Ruling,
    usage::Charge,
};

static CALLS: Durations<2> =
    Durations::new("capmesh_tool_call_duration_seconds", "Tool calls and refusals", ["capability", "result"]);

/// What the steps learn for the audit entry.
pub(super) struct Record {
    pub entry: audit::Entry,
    /// For the call's idempotency key.
    pub result: Option<KeyResult>,
    pub details: Vec<(&'static str, Value)>,
    place: audit::Place,
    started: Instant,
    version: String,
    /// The entry must be committed before the reply.
    durable: bool,
}

/// What the steps of an admitted call leave for those after them.
#[derive(Default)]
pub(super) struct Notes<'a> {
    pub ruling: Ruling<'a>,
    /// With their pins, if they are to be recorded.
    pub arguments_json: Option<String>,
    pub upfront: Verdicts,
    /// Until it is settled, with what it has left used of its budgets.
    pub charged: Option<(Arc<Charge>, Vec<i64>)>,
    pub has_run: bool,
    /// What it was charged.
    pub credits: Option<i64>,
    pub uncounted: Option<Uncounted>,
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
        let Record { mut entry, result: for_key, details, place, started, version, durable } = record;
        entry.result = end.name().into();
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
        let causes = ["rule", "budget"].into_iter().filter_map(|key| Some((key, about(result.err()?, key)?.into())));
        details.into_iter().chain(causes).for_each(|(key, value)| detail[key] = value);
        entry.detail = detail.to_string();
        observe(&entry, started.elapsed());
        tracing::debug!(capability = entry.capability_id, tool = entry.tool, result = entry.result, "call ended");
        if !durable {
            place.queue(entry);
            return end;
        }
        let written = match for_key {
            None => place.commit(entry).await,
            Some(for_key) => match Box::pin(self.hold_key_during(pin!(place.commit_with(entry, for_key)))).await {
                Ok(false) => Box::pin(self.store_result(result.ok())).await,
                committed => committed.map(drop),
            },
        };
        if written.is_err() && result.is_ok() { End::Lost(outcome::unrecorded()) } else { end }
    }
}

impl Record {
    pub fn new(entry: audit::Entry, place: audit::Place) -> Self {
        Self {
            entry,
            result: None,
            details: Vec::new(),
            place,
            started: Instant::now(),
            version: String::new(),
            durable: false,
        }
    }

    pub fn found(&mut self, entry: &Entry, tool: Option<&Tool>) {
        (self.entry.capability_id, self.version) = (entry.id().into(), entry.declared.version().into());
        if let Some(tool) = tool {
            self.entry.tool = tool.server_name.clone();
        }
    }

    pub fn admitted(&mut self, Admitted { call, gate, tool, .. }: &Admitted) {
        self.entry.receipt = gate.entry.backs_claims(tool);
        self.durable = self.entry.receipt
            || !gate.entry.manifest().quotas.is_empty()
            || !call.request.idempotency_key.is_empty()
            || tool.rules.approval_required
            || call.job.is_some();
    }

    pub fn take_notes(&mut self, call: &Admitted) {
        let notes = call.notes.lock();
        self.entry.uncounted = notes.uncounted;
        self.details.extend(notes.credits.map(|credits| ("credits", credits.into())));
        self.details.extend(notes.ruling.approval.map(|rule| ("rule", rule.name.as_str().into())));
    }
}

impl Admitted<'_> {
    /// Tells of a call that ran on under its idempotency key, after its caller had gone.
    pub(super) async fn announce_if_unattended(&self, end: &End) {
        let Call { pipeline, id, session, request, terms, caller_gone, .. } = self.call;
        if caller_gone.is_cancelled()
            && terms.outlives_caller
            && !request.idempotency_key.is_empty()
            && self.notes.lock().has_run
        {
            let outcome = if matches!(end, End::Answered(_)) { end.name() } else { outcome::name(Outcome::Unknown) };
            let payload = json!({
                "call_id": id, "subject": session.holder(), "capability_id": self.gate.entry.id(), "tool": self.tool.server_name,
                "outcome": outcome, "idempotency_key": request.idempotency_key,
            });
            let event = || Event::of_host(&session.tenant, "call.finished", &id.to_string(), payload);
            Box::pin(pipeline.events.announce_once(&session.tenant, &format!("finished {id}"), event)).await;
        }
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
