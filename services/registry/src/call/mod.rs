//! The call pipeline. Every call and refusal leaves one audit entry, whose id is the call's.
//!
//! A future is as large as its largest step, and is copied for each call. So the steps that a warm call skips are boxed.

mod arguments;
mod dispatch;
mod idempotency;
pub mod outcome;
mod telemetry;
mod via;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    database::db_error,
    error::{Reason, denied, fail, internal, invalid, not_found},
    heavy,
    identity::Bearer,
    json::{self, Exact},
    shares::Bounds,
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

use self::dispatch::Dispatch;
pub use self::{
    dispatch::End,
    via::{ANSWERS_NOTHING, MAX_DEPTH, Nested, Via},
};
use crate::{
    Registry, Result, approval, audit,
    gate::{Gate, reason},
    input,
    reader::Reader,
    session::{Need, Session},
    stored::Kind,
    view::Tool,
};

/// On one replica. Those whose callers have gone count too, and those that wait for a key or a hold.
pub const RUNNING: Bounds = Bounds::per_tenant("running calls", 1280, 4096);
/// Up to this many running calls of a tenant, one starts at once.
const UNCROWDED: usize = 32;
/// How many of the further ones start in one round of the runtime's queue.
pub const TURNS: Bounds = Bounds::per_tenant("starting calls", 4, usize::MAX);
pub const MAX_ARGUMENT_BYTES: usize = 4 << 20;
const MAX_CAPABILITIES_BYTES: usize = 4 << 10;

struct Call {
    registry: Registry,
    session: Arc<Session>,
    request: CallToolRequest,
    progress: Option<mpsc::Sender<ToolProgress>>,
    caller_gone: CancellationToken,
    id: Uuid,
    bearer: Bearer,
    via: Via,
    reader: Reader,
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
        let end = self.launch(&bearer, session, request, progress, Via::Client).await?;
        Ok(async move { end.await.into_result() })
    }

    /// A call that the mesh makes itself. It is cancelled if this future is dropped.
    pub async fn call(&self, bearer: &Bearer, session: Arc<Session>, request: CallToolRequest, via: Via) -> End {
        match self.launch(bearer, session, request, None, via).await {
            Ok(end) => end.await,
            Err(refusal) => End::Refused(refusal),
        }
    }

    async fn launch(
        &self,
        bearer: &Bearer,
        session: Arc<Session>,
        request: CallToolRequest,
        progress: Option<mpsc::Sender<ToolProgress>>,
        via: Via,
    ) -> Result<impl Future<Output = End> + use<>> {
        self.lifecycle.check_database()?;
        // A nested call runs on its outer call's slot.
        let slot = (!matches!(via, Via::Invoke(_))).then(|| self.running_calls.take(&session.tenant, 1)).transpose()?;
        let crowded = slot.is_some() && self.running_calls.held_by(&session.tenant) > UNCROWDED;
        let place = self.audit.place_for(bearer, &session.tenant).await?;
        let entry = audit::Entry::in_session("call", bearer, &session, Value::Null);
        let caller_gone = CancellationToken::new();
        let waiting = caller_gone.clone().drop_guard();
        let span = tracing::info_span!("call", id = %entry.id, tenant = session.tenant);
        let (id, reader, bearer) = (entry.id, via.reader(bearer), bearer.clone());
        let call = Call { registry: self.clone(), session, request, progress, caller_gone, id, bearer, via, reader };
        let running = self.lifecycle.spawn_work(
            async move {
                let _slot = slot;
                if crowded {
                    call.take_turn().await;
                }
                call.audited(entry, place).await
            }
            .instrument(span),
        );
        Ok(async move {
            let _waiting = waiting;
            running.await.unwrap_or_else(|panic| End::Lost(internal(panic)))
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
        let result = result.flatten();
        heavy::begin_if_large(result.as_ref().map_or(0, String::len)).await;
        let judged = result.map(|result| outcome::judge(result, outcome == Some(Outcome::Succeeded)));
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
    /// A flood waits here, where it costs nothing, and not in front of other tenants' work.
    async fn take_turn(&self) {
        let _turn = self.registry.turns.wait(&self.session.tenant, Duration::MAX).await;
        tokio::task::yield_now().await;
    }

    async fn audited(self, entry: audit::Entry, place: audit::Place) -> End {
        let started = Instant::now();
        let mut trace = Trace { entry, version: String::new(), durable: false };
        let span = telemetry::begin();
        let end = span.scope(self.run(&mut trace)).await.unwrap_or_else(End::Refused);
        let result = match &end {
            End::Answered(response) => Ok(response),
            End::Refused(status) | End::Lost(status) => Err(status),
        };
        let Trace { mut entry, version, durable } = trace;
        entry.result = result.map_or_else(reason, |response| outcome::name(response.outcome())).into();
        entry.receipt &= result.is_ok_and(|response| response.outcome() == Outcome::Succeeded);
        let mut detail = json!({"version": version, "ms": started.elapsed().as_millis()});
        if self.session.owner {
            detail["owner"] = true.into();
        }
        if let Some(first) = result.ok().filter(|response| response.replayed) {
            detail["replay_of"] = first.call_id.as_str().into();
        }
        if let Some((name, id)) = self.via.cause() {
            detail[name] = id.into();
        }
        entry.detail = detail.to_string();
        telemetry::end(span, &entry, started.elapsed());
        tracing::debug!(capability = entry.capability_id, tool = entry.tool, result = entry.result, "call ended");
        if !durable {
            place.queue(entry);
        } else if place.commit(entry).await.is_err() && result.is_ok() {
            return End::Lost(unrecorded());
        }
        end
    }

    /// The steps stand in the order in which their refusals win.
    async fn run(&self, trace: &mut Trace) -> Result<End> {
        let (registry, request) = (&self.registry, &self.request);
        input::names(&[
            ("tool", &request.tool),
            ("capability_id", &request.capability_id),
            ("turn_id", &request.turn_id),
            ("idempotency_key", &request.idempotency_key),
        ])?;
        heavy::begin_if_large(request.arguments_json.len()).await;
        (trace.entry.tool, trace.entry.turn_id) = (request.tool.clone(), request.turn_id.clone());
        self.session.check_open()?;
        let cached = registry.view(&self.session.tenant).await?;
        let mut view = &cached;
        if let Via::Delivery(delivery) = &self.via {
            let (entry, tool) = delivery.receiver(view)?;
            let gate = Gate::new(registry, &self.session, entry);
            trace.note(&gate, Some(&tool));
            // A hook tells of the switch, whichever way that stands by now.
            if delivery.hook.is_none() {
                gate.enabled()?;
            }
            gate.exists(Some(&tool))?;
            return Box::pin(self.admitted(trace, gate, &tool)).await;
        }
        let known = |found: &(Gate, Option<&Tool>)| found.1.is_some() && !found.0.entry.awaits_secrets();
        let completed;
        let found = match registry.named_tool(view, &self.session, &request.tool, &request.capability_id) {
            Ok(Some(found)) if known(&found) => Ok(found),
            _ => {
                completed = Box::pin(registry.view_for(&self.session)).await?;
                view = &completed;
                registry.find_tool(view, &self.session, &request.tool, &request.capability_id)
            }
        };
        let target = found.as_ref().ok().map(|(gate, tool)| (gate.entry, *tool));
        found.iter().for_each(|(gate, tool)| trace.note(gate, *tool));
        self.via.may_reach(view, request, target)?;
        let (gate, tool) = found?;
        let Some(tool) = tool else {
            gate.enabled()?;
            if gate.entry.listed.is_none() {
                Box::pin(gate.decide(None)).await?;
            }
            return Err(fail(Reason::UnknownTool, format!("`{}` has no tool `{}`", gate.entry.id(), request.tool)));
        };
        gate.admit(Some(tool))?;
        self.admitted(trace, gate, tool).await
    }

    async fn admitted(&self, trace: &mut Trace, mut gate: Gate<'_>, tool: &Tool) -> Result<End> {
        let (registry, request) = (&self.registry, &self.request);
        trace.entry.receipt = gate.entry.backs_claims(tool);
        trace.durable = trace.entry.receipt
            || !gate.entry.manifest().quotas.is_empty()
            || !request.idempotency_key.is_empty()
            || tool.rules.approval_required;
        // For an approval or a delivery the key only informs the child: their own rows decide whether they run.
        let key = if matches!(self.via, Via::Client | Via::Invoke(_)) { request.idempotency_key.as_str() } else { "" };
        let arguments = Exact::object("arguments_json", &request.arguments_json, MAX_ARGUMENT_BYTES);
        let (end, quotas) = match (key, &arguments) {
            ("", _) | (_, Err(_)) => self.checked(&gate, tool, arguments).await,
            (key, Ok(parsed)) => {
                let key =
                    idempotency::Key::new(&registry.pool, &gate, tool, key, (parsed, &request.arguments_json), self.id);
                Box::pin(self.once(&key, &gate, tool, arguments)).await?
            }
        };
        let End::Answered(mut response) = end else { return Ok(end) };
        if !response.replayed {
            response.call_id = self.id.to_string();
        }
        if matches!(self.via, Via::Client) {
            if let Some(quotas) = quotas {
                gate.learn_quotas(quotas);
            }
            response.capability = Some(gate.state().await);
        }
        Ok(End::Answered(response))
    }

    async fn once(
        &self,
        key: &idempotency::Key<'_>,
        gate: &Gate<'_>,
        tool: &Tool,
        arguments: Result<Exact>,
    ) -> Result<Ended> {
        // The first call may wait for a hold, and then run.
        let wait = self.via.at_most(2 * dispatch::lifetime(gate, tool));
        let (stored, tenant, kept) =
            (&self.registry.stored, &self.session.tenant, self.registry.settings.idempotency_ttl);
        let room = stored.check(Kind::Results, tenant, &self.bearer);
        if let Some(first) = key.take(room, kept, wait, &self.caller_gone).await? {
            return Ok((End::Answered(self.as_of_now(key, first).await?), None));
        }
        let (end, quotas) = key.hold_during(self.checked(gate, tool, arguments)).await;
        match &end {
            End::Answered(response) if response.outcome() != Outcome::InputRequired => {
                stored.add(Kind::Results, tenant, self.bearer.id(), response.result_json.len(), kept);
                if heavy::elsewhere(response.result_json.len(), key.finish(Some(response))).await.is_err() {
                    return Ok((End::Lost(unrecorded()), quotas));
                }
            }
            End::Answered(_) | End::Refused(_) => key.give_back(self.id).await,
            // Left alone, the lease runs out to the same effect.
            End::Lost(_) => drop(key.finish(None).await),
        }
        Ok((end, quotas))
    }

    /// What has become of a key's first call, if that waited for approval.
    async fn as_of_now(&self, key: &idempotency::Key<'_>, first: CallToolResponse) -> Result<CallToolResponse> {
        // UNKNOWN too, since a registry may die between storing the call and noting that under its key.
        if !matches!(first.outcome(), Outcome::Pending | Outcome::Unknown) {
            return Ok(first);
        }
        let Some(stored) = approval::read(&self.registry.pool, &first.call_id).await? else { return Ok(first) };
        let response = stored.response();
        if response.outcome() == Outcome::InputRequired {
            key.give_back(stored.id).await;
        }
        Ok(CallToolResponse { replayed: true, ..response })
    }

    /// Everything that follows the idempotency key.
    async fn checked(&self, gate: &Gate<'_>, tool: &Tool, arguments: Result<Exact>) -> Ended {
        let checks = async {
            gate.dependencies(Some(tool)).await?;
            gate.available(Some(tool)).await?;
            let arguments = arguments?;
            arguments::check(gate.entry, tool, &arguments).await?;
            json::object("input_responses_json", &self.request.input_responses_json, MAX_ARGUMENT_BYTES)?;
            json::object("client_capabilities_json", &self.request.client_capabilities_json, MAX_CAPABILITIES_BYTES)?;
            input::at_most("request_state", self.request.request_state().len(), MAX_ARGUMENT_BYTES, "bytes")?;
            if tool.rules.idempotency_required && self.request.idempotency_key.is_empty() {
                return Err(invalid(format!("`{}` needs an idempotency_key", tool.exposed_name)));
            }
            // The child gets exactly what was checked, not text that another parser might read otherwise.
            Ok(arguments.text())
        };
        match checks.await {
            Ok(arguments_json) if tool.rules.approval_required && !matches!(self.via, Via::Approval { .. }) => {
                let request = CallToolRequest { arguments_json, ..self.request.clone() };
                let stored = Box::pin(self.registry.await_approval(self.id, &self.bearer, gate, tool, request)).await;
                (stored.map_or_else(End::Refused, End::Answered), None)
            }
            Ok(arguments_json) => {
                let (call_id, idempotency_key) = (self.id.to_string(), self.request.idempotency_key.clone());
                let context = CallContext { call_id, idempotency_key, lineage: Some(self.lineage()), ..gate.context() };
                Dispatch { call: self, gate, tool, context, arguments_json }.run().await
            }
            Err(refusal) => (End::Refused(refusal), None),
        }
    }

    /// Cancelled once nobody can want the result. A client's call with a key can be asked for again, so it runs on.
    fn abandoned(&self) -> CancellationToken {
        let runs_on = matches!(self.via, Via::Client) && !self.request.idempotency_key.is_empty();
        if runs_on { CancellationToken::new() } else { self.caller_gone.clone() }
    }
}

impl Trace {
    fn note(&mut self, gate: &Gate, tool: Option<&Tool>) {
        (self.entry.capability_id, self.version) = (gate.entry.id().into(), gate.entry.declared.version().into());
        if let Some(tool) = tool {
            self.entry.tool = tool.server_name.clone();
        }
    }
}

/// With the quotas' states, where settling told them.
type Ended = (End, Option<Vec<QuotaState>>);

/// Not UNAVAILABLE, which would promise that the tool did not run.
pub fn unrecorded() -> tonic::Status {
    fail(Reason::Internal, "the tool ran, but the database did not take the record of it")
}
