//! The call pipeline. Every call and refusal leaves one audit entry, whose id is the call's.

mod dispatch;
mod idempotency;
mod outcome;

use std::sync::Arc;

use capmesh_platform::{
    database::db_error,
    error::{Reason, denied, fail, internal, invalid, not_found},
    identity::Bearer,
    json,
    time::timestamp,
};
use capmesh_proto::{
    common::v1::{CallContext, QuotaState},
    registry::v1::{CallToolRequest, CallToolResponse, GetCallResponse, KeyKind, Outcome, ToolProgress},
};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use self::dispatch::{Dispatch, End};
use crate::{
    Registry, Result, audit,
    gate::{Gate, reason},
    input,
    session::{Need, Session},
    view::Tool,
};

/// Calls that one replica runs at once, those whose callers have gone included.
pub const MAX_RUNNING: usize = 4096;
pub const MAX_ARGUMENT_BYTES: usize = 4 << 20;
const MAX_CAPABILITIES_BYTES: usize = 4 << 10;

struct Call {
    registry: Registry,
    session: Arc<Session>,
    request: CallToolRequest,
    progress: Option<mpsc::Sender<ToolProgress>>,
    caller_gone: CancellationToken,
    id: Uuid,
}

/// What the pipeline learns for the audit entry.
struct Trace {
    entry: audit::Entry,
    version: String,
    /// The entry must be committed before the reply.
    durable: bool,
}

impl Registry {
    /// The call runs apart from its request, so that its holds, key and audit entry are always seen to.
    /// Dropping the returned future tells it that the caller has gone.
    pub async fn start_call(
        &self,
        bearer: Bearer,
        request: CallToolRequest,
        progress: Option<mpsc::Sender<ToolProgress>>,
    ) -> Result<impl Future<Output = Result<CallToolResponse>> + use<>> {
        let session = self.session_even_if_ended(&bearer, &request.session_id, Need::Use).await?;
        let busy = |_| fail(Reason::Overloaded, format!("over the limit of {MAX_RUNNING} running calls"));
        let slot = self.running_calls.clone().try_acquire_owned().map_err(busy)?;
        let place = self.audit.place().await?;
        let entry = audit::Entry::in_session("call", &bearer, &session, Value::Null);
        let caller_gone = CancellationToken::new();
        let waiting = caller_gone.clone().drop_guard();
        let span = tracing::info_span!("call", id = %entry.id, tenant = session.tenant);
        let call = Call { registry: self.clone(), session, request, progress, caller_gone, id: entry.id };
        let running = self.lifecycle.spawn_work(
            async move {
                let _slot = slot;
                call.audited(entry, place).await
            }
            .instrument(span),
        );
        Ok(async move {
            let _waiting = waiting;
            running.await.map_err(internal)?
        })
    }

    pub async fn past_call(&self, bearer: &Bearer, call_id: &str) -> Result<GetCallResponse> {
        let unknown = || not_found("there is no finished call with this id");
        let id: Uuid = call_id.parse().map_err(|_| unknown())?;
        self.audit.flush().await?;
        let entry = sqlx::query_as("SELECT * FROM audit_log WHERE id = $1 AND action = 'call'").bind(id);
        let entry: audit::Entry = entry.fetch_optional(&self.pool).await.map_err(db_error)?.ok_or_else(unknown)?;
        bearer.tenant(&entry.tenant)?;
        match bearer.kind() {
            KeyKind::Subject if entry.key_id != bearer.id() => return Err(denied("this key did not make that call")),
            KeyKind::Backend if serde_json::from_str::<Value>(&entry.detail).map_err(internal)?["owner"] == true => {
                return Err(denied("a backend key cannot read the owner's calls"));
            }
            _ => {}
        }
        let result =
            sqlx::query_scalar("SELECT result FROM idempotency_keys WHERE call_id = $1 AND expires_at > now()");
        let result: Option<Option<String>> = result.bind(id).fetch_optional(&self.pool).await.map_err(db_error)?;
        let outcome = outcome::named(&entry.result);
        let judged = result.flatten().map(|result| outcome::judge(result, outcome == Some(Outcome::Succeeded)));
        let CallToolResponse { result_json, code, message, .. } = judged.unwrap_or_default();
        Ok(GetCallResponse {
            call_id: id.to_string(),
            tenant: entry.tenant,
            subject: entry.subject,
            session_id: entry.session_id,
            turn_id: entry.turn_id,
            capability_id: entry.capability_id,
            tool: entry.tool,
            outcome: outcome.unwrap_or_default().into(),
            reason: if outcome.is_some() { String::new() } else { entry.result },
            time: timestamp(entry.time),
            result_json,
            code,
            message,
        })
    }
}

impl Call {
    async fn audited(self, entry: audit::Entry, place: audit::Place) -> Result<CallToolResponse> {
        let started = Instant::now();
        let mut trace = Trace { entry, version: String::new(), durable: false };
        let result = self.run(&mut trace).await;
        let Trace { mut entry, version, durable } = trace;
        entry.result = result.as_ref().map_or_else(reason, |response| outcome::name(response.outcome())).into();
        entry.receipt &= result.as_ref().is_ok_and(|response| response.outcome() == Outcome::Succeeded);
        let mut detail = json!({"version": version, "ms": started.elapsed().as_millis()});
        if self.session.owner {
            detail["owner"] = true.into();
        }
        if let Some(first) = result.as_ref().ok().filter(|response| response.replayed) {
            detail["replay_of"] = first.call_id.as_str().into();
        }
        entry.detail = detail.to_string();
        tracing::debug!(capability = entry.capability_id, tool = entry.tool, result = entry.result, "call ended");
        if !durable {
            place.queue(entry);
        } else if place.commit(entry).await.is_err() && result.is_ok() {
            return Err(unrecorded());
        }
        result
    }

    /// The steps stand in the order in which their refusals win.
    async fn run(&self, trace: &mut Trace) -> Result<CallToolResponse> {
        let (registry, request) = (&self.registry, &self.request);
        input::names(&[
            ("tool", &request.tool),
            ("capability_id", &request.capability_id),
            ("turn_id", &request.turn_id),
            ("idempotency_key", &request.idempotency_key),
        ])?;
        (trace.entry.tool, trace.entry.turn_id) = (request.tool.clone(), request.turn_id.clone());
        self.session.check_open()?;
        let mut view = registry.view(&self.session.tenant).await?;
        let known = |found: &(Gate, Option<&Tool>)| found.1.is_some() && !found.0.entry.awaits_secrets();
        if !registry.find_tool(&view, &self.session, &request.tool, &request.capability_id).as_ref().is_ok_and(known) {
            view = registry.view_for(&self.session).await?;
        }
        let (mut gate, tool) = registry.find_tool(&view, &self.session, &request.tool, &request.capability_id)?;
        (trace.entry.capability_id, trace.version) = (gate.entry.id().into(), gate.entry.declared.version().into());
        let Some(tool) = tool else {
            gate.enabled()?;
            if gate.entry.listed.is_none() {
                gate.decide(None).await?;
            }
            return Err(fail(Reason::UnknownTool, format!("`{}` has no tool `{}`", gate.entry.id(), request.tool)));
        };
        trace.entry.tool = tool.server_name.clone();
        gate.admit(Some(tool))?;

        let manifest = gate.entry.manifest();
        trace.entry.receipt =
            manifest.claim_gate.as_ref().is_some_and(|claims| claims.tools.contains(&tool.server_name));
        trace.durable = trace.entry.receipt || !manifest.quotas.is_empty() || !request.idempotency_key.is_empty();
        let arguments = json::object("arguments_json", &request.arguments_json, MAX_ARGUMENT_BYTES).map(Value::from);
        let (end, quotas) = match (request.idempotency_key.as_str(), &arguments) {
            ("", _) | (_, Err(_)) => self.checked(&gate, tool, arguments).await,
            (key, Ok(parsed)) => {
                let key = idempotency::Key::new(&registry.pool, &gate, tool, key, parsed, self.id);
                self.once(&key, &gate, tool, arguments).await?
            }
        };
        match end {
            End::Refused(status) | End::Lost(status) => Err(status),
            End::Answered(mut response) => {
                if let Some(quotas) = quotas {
                    gate.learn_quotas(quotas);
                }
                if !response.replayed {
                    response.call_id = self.id.to_string();
                }
                Ok(CallToolResponse { capability: Some(gate.state().await), ..response })
            }
        }
    }

    async fn once(
        &self,
        key: &idempotency::Key<'_>,
        gate: &Gate<'_>,
        tool: &Tool,
        arguments: Result<Value>,
    ) -> Result<Ended> {
        // The first call may wait for a hold, and then run.
        let wait = 2 * dispatch::lifetime(gate, tool);
        if let Some(first) = key.take(self.registry.settings.idempotency_ttl, wait, &self.caller_gone).await? {
            return Ok((End::Answered(first), None));
        }
        let (end, quotas) = key.hold_during(self.checked(gate, tool, arguments)).await;
        match &end {
            End::Answered(response) if response.outcome() != Outcome::InputRequired => {
                key.finish(Some(response)).await.map_err(|_| unrecorded())?;
            }
            End::Answered(_) | End::Refused(_) => key.give_back().await,
            // Left alone, the lease runs out to the same effect.
            End::Lost(_) => drop(key.finish(None).await),
        }
        Ok((end, quotas))
    }

    /// Everything that follows the idempotency key.
    async fn checked(&self, gate: &Gate<'_>, tool: &Tool, arguments: Result<Value>) -> Ended {
        let checks = async {
            gate.dependencies(Some(tool)).await?;
            gate.available(Some(tool)).await?;
            let arguments = arguments?;
            tool.live.as_ref().ok_or_else(|| internal("an available tool has no definition"))?.check(&arguments)?;
            json::object("input_responses_json", &self.request.input_responses_json, MAX_ARGUMENT_BYTES)?;
            json::object("client_capabilities_json", &self.request.client_capabilities_json, MAX_CAPABILITIES_BYTES)?;
            input::at_most("request_state", self.request.request_state().len(), MAX_ARGUMENT_BYTES, "bytes")?;
            if tool.rules.idempotency_required && self.request.idempotency_key.is_empty() {
                return Err(invalid(format!("`{}` needs an idempotency_key", tool.exposed_name)));
            }
            // The child gets exactly what was checked, not text that another parser might read otherwise.
            Ok(arguments.to_string())
        };
        match checks.await {
            Ok(arguments_json) => {
                let (call_id, idempotency_key) = (self.id.to_string(), self.request.idempotency_key.clone());
                let context = CallContext { call_id, idempotency_key, ..gate.context() };
                Dispatch { call: self, gate, tool, context, arguments_json }.run().await
            }
            Err(refusal) => (End::Refused(refusal), None),
        }
    }

    /// Cancelled once nobody can want the result. A call with a key can be asked for again, so it runs on.
    fn abandoned(&self) -> CancellationToken {
        if self.request.idempotency_key.is_empty() { self.caller_gone.clone() } else { CancellationToken::new() }
    }
}

/// With the quotas' states, where settling told them.
type Ended = (End, Option<Vec<QuotaState>>);

/// Not UNAVAILABLE, which would promise that the tool did not run.
fn unrecorded() -> tonic::Status {
    fail(Reason::Internal, "the tool ran, but the database did not take the record of it")
}
