//! The call pipeline. [`Call::run`] is its list of steps, and each step has a file of its own.
//!
//! A future is as large as its largest step, and is copied for each call. So the steps that a warm call skips are boxed.

mod approval;
mod arguments;
mod background;
mod budget;
mod contents;
mod dispatch;
mod find;
mod idempotency;
mod quota;
mod record;
mod rules;
mod start;
mod upfront;
mod via;

use std::{borrow::Cow, pin::pin, sync::Arc};

use capmesh_platform::{identity::Bearer, json::Exact};
use capmesh_proto::registry::v1::{CallToolRequest, ToolProgress};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::{
    arguments::MAX_ARGUMENT_BYTES,
    start::{AUDIT_QUEUE, Pipeline},
    via::{Nested, Via},
};
use self::{
    dispatch::Release,
    find::Views,
    record::{Notes, Record},
    via::Terms,
};
use crate::{
    Result,
    background::Job,
    catalogue::Tool,
    outcome::End,
    sessions::{Gate, Session},
};

/// One call, from its start to its audit entry.
struct Call {
    pipeline: Arc<Pipeline>,
    id: Uuid,
    bearer: Bearer,
    session: Arc<Session>,
    request: CallToolRequest,
    progress: Option<mpsc::Sender<ToolProgress>>,
    /// For a background call: that it is cancelled.
    caller_gone: CancellationToken,
    job: Option<Arc<Job>>,
    terms: Terms,
}

/// A call whose tool has been found, and which its session may use.
struct Admitted<'a> {
    call: &'a Call,
    gate: Gate<'a>,
    tool: Cow<'a, Tool>,
    notes: Mutex<Notes<'a>>,
}

impl Call {
    /// A step's error says that the tool did not run.
    async fn run(&self, mut record: Record) -> End {
        let views = Views::default();
        let call = match self.admit(&views, &mut record).await {
            Ok(call) => call,
            Err(refusal) => return self.write(record, End::Refused(refusal)).await,
        };
        let arguments = call.parse_arguments().await;
        let key = call.idempotency_key(&arguments);
        let checked = call.check(arguments).await;
        let has_key = call.write_upfront(key.as_ref(), checked.is_ok()).await;
        // A known idempotency key ends here with its first result, whatever the checks have said.
        let end = match key {
            Some(key) => Box::pin(call.once(key, has_key, &mut record, pin!(call.perform(checked)))).await,
            None => call.perform(checked).await,
        };
        let end = call.redact_replay(end.unwrap_or_else(End::Refused)).await;
        call.keep_contents(&end, &mut record).await;
        record.take_notes(&call);
        let end = self.write(record, end).await;
        call.announce_if_unattended(&end).await;
        call.answer(end).await
    }

    async fn admit<'a>(&'a self, views: &'a Views, record: &mut Record) -> Result<Admitted<'a>> {
        self.check_request(record).await?;
        self.session.check_open()?;
        self.find_tool(views, record).await.inspect(|call| record.admitted(call))
    }
}

impl Admitted<'_> {
    /// The steps that can refuse, in the order in which their refusals win. Gives the child's arguments.
    /// A replay passes them too, so they must take nothing that would have to be given back.
    async fn check(&self, arguments: Result<Exact>) -> Result<String> {
        self.gate.dependencies(Some(&self.tool)).await?;
        self.gate.available(Some(&self.tool)).await?;
        let arguments = self.pin_arguments(arguments?).await?;
        self.check_arguments(&arguments).await?;
        self.apply_rules(arguments)
    }

    /// The steps that run once for an idempotency key. Quota may have been taken [`upfront`], so a new reason to refuse
    /// belongs in [`Self::check`]. Nothing may return between reserving quota and settling it.
    async fn perform(&self, checked: Result<String>) -> Result<End> {
        let arguments_json = checked?;
        if let Some(pending) = self.hold_for_approval(&arguments_json).await? {
            return Ok(End::Answered(pending));
        }
        let taken = self.reserve_quota_and_credits().await?;
        let (end, release) = match self.go_to_background().await {
            Ok(()) => self.dispatch(&arguments_json).await,
            Err(refusal) => (End::Refused(refusal), Release::Now),
        };
        self.settle_quota(taken, end.is_refunded(), release).await;
        self.settle_budgets(end.has_run()).await;
        Ok(self.redact(end).await)
    }

    async fn answer(&self, end: End) -> End {
        let End::Answered(mut response) = end else { return end };
        if !response.replayed {
            response.call_id = self.call.id.to_string();
        }
        if self.call.terms.reports_state {
            response.capability = Some(self.gate.state(Some(&self.tool)).await);
        }
        End::Answered(response)
    }
}
