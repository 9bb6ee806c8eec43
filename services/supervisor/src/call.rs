//! One tool call, from the wait for a child until that child can no longer act for it.

use std::{sync::Arc, time::Duration};

use capmesh_manifest::Server;
use capmesh_platform::{
    error::{Reason, reason_name},
    heavy, json,
    trace::{self, TRACEPARENT, Traced},
};
use capmesh_proto::{
    common::v1::{CallContext, Origin},
    supervisor::v1::{Ended, invoke_response::Event},
};
use serde_json::{Value, value::RawValue};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    child::RELIST_WAIT,
    mcp::{Fault, Params, Reply, listing},
    offers,
    paused::{Suspended, take_back_roots},
    pool::{Lease, Pool},
    rpc_error, session,
    spec::Spec,
};

/// After a timeout or a cancellation, the time in which a child can finish or undo its work.
pub const GRACE: Duration = Duration::from_secs(2);
/// How long a host op may go on after the grace.
const OP_WAIT: Duration = Duration::from_secs(3);
/// No op of a call is waited for longer than this after its deadline.
pub const OVERTIME: Duration = GRACE.saturating_add(OP_WAIT);
/// Children that turn out to have ended before they got the request.
const MAX_ATTEMPTS: usize = 3;
/// The OpenAPI server's code for a 401.
const API_REFUSAL: &str = "http_401";
pub const PROGRESS_QUEUE: usize = 64;
/// Places in the queue of events that progress leaves free, so that no other event waits for the caller.
pub const RESERVED_EVENTS: usize = 4;
pub const EVENT_QUEUE: usize = PROGRESS_QUEUE + RESERVED_EVENTS;

pub struct Call {
    pub spec: Arc<Spec>,
    pub context: CallContext,
    pub tool: String,
    pub arguments: Box<RawValue>,
    pub input_responses: Option<Box<RawValue>>,
    pub request_state: Option<String>,
    pub client_capabilities: Option<Value>,
    pub wait: Duration,
    pub timeout: Duration,
    pub progress: bool,
    pub listing_digest: String,
    pub pinned: bool,
    pub as_task: bool,
    pub events: mpsc::Sender<Event>,
    pub stop: Stop,
}

#[derive(Clone, PartialEq)]
pub struct Stop {
    pub cancelled: CancellationToken,
    /// Ends only the wait for a child.
    pub withdrawn: CancellationToken,
}

impl Default for Stop {
    fn default() -> Self {
        let cancelled = CancellationToken::new();
        Self { withdrawn: cancelled.child_token(), cancelled }
    }
}

/// A call without a result.
struct Failure {
    fault: Fault,
    dispatched: bool,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, dispatched: false }
    }
}

pub fn ended(fault: Fault, dispatched: bool) -> Event {
    let Fault { reason, message, scope } = fault;
    Event::Ended(Ended { reason: reason_name(reason).to_owned(), message, dispatched, scope })
}

impl Call {
    pub async fn run(mut self, pool: &Arc<Pool>) {
        let outcome = match self.answers_a_question() {
            true => Box::pin(self.go_on()).await,
            false => self.on_a_live_child(pool).await,
        };
        let last = match outcome {
            Ok(result) => Event::ResultJson(result),
            Err(Failure { fault, dispatched }) => ended(fault, dispatched),
        };
        let _ = self.events.send(last).await;
    }

    async fn on_a_live_child(&mut self, pool: &Arc<Pool>) -> Result<String, Failure> {
        let (deadline, mut attempts) = (Instant::now() + self.wait, 0);
        loop {
            attempts += 1;
            let lease = self.unless_given_up(pool.lease(&self.spec, deadline)).await??;
            let mut suspended = None;
            let outcome = match self.check_listing(&lease, deadline).await {
                Ok(()) if lease.child.handle.files.is_some() => {
                    Box::pin(self.among_files(&lease, &mut suspended)).await
                }
                Ok(()) => self.traced(&lease, &mut suspended).await,
                Err(fault) => Err(fault.into()),
            };
            if let Some(suspended) = suspended {
                self.pause(suspended, lease);
                return outcome;
            }
            match outcome {
                Err(Failure { fault, dispatched: false })
                    if fault.reason == Reason::CapabilityUnavailable
                        && !lease.child.usable()
                        && attempts < MAX_ATTEMPTS => {}
                outcome => return outcome,
            }
        }
    }

    /// With the answers to an older server's questions, on the child that waits for them.
    async fn go_on(&mut self) -> Result<String, Failure> {
        let (suspended, lease) = self.take_paused().await?;
        let mut suspended = Some(suspended);
        let outcome = self.among_files(&lease, &mut suspended).await;
        match (suspended, &outcome) {
            (Some(suspended), Ok(_)) => self.pause(suspended, lease),
            (Some(suspended), Err(failure)) => suspended.cancel(&lease, &self.spec, &failure.fault.message).await,
            (None, _) => {}
        }
        outcome
    }

    async fn check_listing(&mut self, lease: &Lease, deadline: Instant) -> Result<(), Fault> {
        let listing =
            self.unless_given_up(timeout_at(deadline, lease.child.listing_unless(&self.listing_digest))).await?;
        let listing = listing.unwrap_or_else(|_| Err(Fault::unavailable("the server did not list its tools in time")));
        let Some(listing) = listing.inspect_err(|_| _ = lease.retire())? else { return Ok(()) };
        self.listing_digest.clone_from(&listing.digest);
        self.emit(Event::Listing(listing));
        match self.pinned {
            true => Err(Fault::new(Reason::ToolWithheld, "the server's tools have changed since they were accepted")),
            false => Ok(()),
        }
    }

    /// After any failure the child goes, and with it a folder that may no longer agree with the conversation's files.
    async fn among_files(&self, lease: &Lease, suspended: &mut Option<Box<Suspended>>) -> Result<String, Failure> {
        let handle = &lease.child.handle;
        let Some(files) = &handle.files else { return self.traced(lease, suspended).await };
        let unless_in_step = handle.connection.outdated.drop_guard_ref();
        self.unless_given_up(files.fetch(&self.context)).await??;
        let result = self.traced(lease, suspended).await?;
        let changes = files.store(&self.context, &self.spec.capability.key.id).await;
        if changes.is_complete() {
            unless_in_step.disarm();
        }
        Ok(changes.note_in(result, &self.spec.redactor).await)
    }

    /// A child cannot reach a collector, so this span stands for its work, and its host ops hang on it.
    async fn traced(&self, lease: &Lease, suspended: &mut Option<Box<Suspended>>) -> Result<String, Failure> {
        let span = trace::mcp_span("client", None, "tools/call", &self.tool);
        span.set("network.transport", if lease.child.handle.remote { "tcp" } else { "pipe" });
        self.dispatch(lease, suspended)
            .instrument(span.clone())
            .await
            .inspect_err(|failure| span.fail(reason_name(failure.fault.reason)))
    }

    /// Goes on with `suspended` if there is one, and leaves one there if the server has questions for the caller.
    async fn dispatch(&self, lease: &Lease, suspended: &mut Option<Box<Suspended>>) -> Result<String, Failure> {
        let handle = &lease.child.handle;
        let (deadline, resumed) = (Instant::now() + self.timeout, self.resumed_task()?);
        let binding =
            handle.relay.as_ref().map(|relay| match suspended.as_ref().and_then(|it| it.call_token.clone()) {
                Some(token) => relay.bind_as(token, self.context.clone(), deadline),
                None => relay.bind(self.context.clone(), deadline),
            });
        let binding = binding.transpose().map_err(|error| {
            lease.retire();
            Fault::unavailable(error)
        })?;
        let token = binding.as_ref().map(|binding| binding.token.as_str());
        let mut exchange = suspended.take().map_or_else(|| self.send(lease, token, resumed), |it| it.exchange);
        self.hand_over_answers(&mut exchange);
        let Some(answer) = self.follow(&handle.connection, &mut exchange, token, deadline).await.transpose() else {
            let result = suspended.insert(Suspended::new(exchange, token.map(Into::into))).result();
            if let Some(binding) = binding {
                Box::pin(binding.release()).await;
            }
            return Ok(result);
        };
        binding.iter().for_each(|binding| binding.over.cancel());
        let dispatched = exchange.request.abandon();
        let gave_roots = exchange.inbox.gave_roots();
        let must_end = match (&answer, dispatched) {
            (Err(fault), true) => Box::pin(exchange.cancel(handle, &self.spec, &fault.message)).await,
            _ => false,
        };
        drop(exchange);
        let last = must_end && lease.retire();
        let release = async {
            if let Some(binding) = binding {
                Box::pin(binding.release()).await;
            }
        };
        let kill = async {
            if last || handle.connection.closed.is_cancelled() {
                Box::pin(handle.kill("the server was ended after a call that timed out or was cancelled")).await;
            }
        };
        tokio::join!(release, kill);
        if gave_roots {
            Box::pin(take_back_roots(handle, &self.spec)).await;
        }

        let result = match answer {
            Ok(Reply::Result(result)) if self.api_refused_token(&result) => {
                return Err(Fault::new(Reason::CredentialsRejected, "the API answered HTTP 401").into());
            }
            Ok(Reply::Result(result)) => {
                heavy::begin_if_large(result.get().len()).await;
                self.without_secrets(result)
            }
            Ok(Reply::Error(error)) => rpc_error::as_result(&error, &self.spec.redactor),
            Ok(Reply::Lost(fault)) if !dispatched => return Err(fault.before_dispatch().into()),
            Ok(Reply::Lost(fault)) | Err(fault) => return Err(Failure { fault, dispatched }),
        };
        if listing::changed(&handle.connection)
            && let Ok(Ok(Some(listing))) = timeout(RELIST_WAIT, lease.child.listing_unless(&self.listing_digest)).await
        {
            self.emit(Event::Listing(listing));
        }
        offers::note(lease, &self.spec, &self.context, &result).await;
        Ok(result)
    }

    pub fn params(&self, call_token: Option<&str>, as_task: bool) -> Params {
        let mut params = Params { as_task, ..Params::default().with("name", &*self.tool) };
        params.verbatim.insert("arguments".into(), self.arguments.clone());
        params.verbatim.extend(self.input_responses.clone().map(|responses| ("inputResponses".into(), responses)));
        params.fields.extend(self.request_state.clone().map(|state| ("requestState".to_owned(), state.into())));
        params.client_capabilities.clone_from(&self.client_capabilities);
        params.meta.extend(trace::fields().remove(TRACEPARENT).map(|parent| (TRACEPARENT.to_owned(), parent.into())));
        let capability = &self.spec.capability;
        let informed = match &capability.manifest.transport.server {
            Server::Process(process) => call_token.is_some() || process.send_context,
            Server::Remote(remote) => remote.send_context && capability.key.origin != Origin::Owner,
        };
        if informed {
            let session = session::object(&self.context, call_token.unwrap_or_default());
            params.meta.extend(session::META_KEYS.map(|key| (key.to_owned(), session.clone())));
        }
        params
    }

    /// Only the host's own OpenAPI server is known to make one request for a call, which can then be made again.
    fn api_refused_token(&self, result: &RawValue) -> bool {
        let manifest = &self.spec.capability.manifest;
        let says_so = |result: Value| {
            let text = json::parse(result["content"][0]["text"].as_str().unwrap_or_default()).unwrap_or_default();
            text["error"] == API_REFUSAL
        };
        manifest.transport.auth.is_some()
            && manifest.process().is_some_and(|process| process.openapi.is_some())
            && result.get().contains(API_REFUSAL)
            && json::parse(result.get()).is_ok_and(says_so)
    }

    /// Servers quote their credentials in errors. Any other result is the tool's data, and stays as it is.
    fn without_secrets(&self, result: Box<RawValue>) -> String {
        if self.spec.redactor.finds(result.get())
            && json::parse(result.get()).is_ok_and(|result| reports_trouble(&result))
        {
            return json::map_strings(result.get(), |text| self.spec.redactor.text(text));
        }
        Box::<str>::from(result).into()
    }

    pub fn emit(&self, event: Event) {
        let _ = self.events.try_send(event);
    }

    pub async fn given_up(&self, stop: &CancellationToken) -> Fault {
        stop.run_until_cancelled(self.events.closed()).await;
        Fault::new(Reason::Cancelled, "the caller cancelled the call")
    }

    async fn unless_given_up<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::select! {
            biased;
            fault = self.given_up(&self.stop.withdrawn) => Err(fault),
            done = work => Ok(done),
        }
    }
}

/// True of every result that can be judged a failure or a conflict.
fn reports_trouble(result: &Value) -> bool {
    let text = json::parse(result["content"][0]["text"].as_str().unwrap_or_default()).unwrap_or_default();
    let says_so = |data: &Value| data["ok"] == false || !data["error"].is_null() || !data["conflict"].is_null();
    result["isError"] == true || !result.is_object() || says_so(&result["structuredContent"]) || says_so(&text)
}
