//! Keeps a call of an older server open while its caller is asked a question.
//!
//! The call ends as `input_required`, as it would with a server of 2026-07-28, and the call that brings the answers takes the
//! open request up again. In between the child stays leased, and gets no host ops.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, LazyLock},
    time::Duration,
};

use capmesh_platform::{
    cipher::{random_token, sha256_hex},
    error::Reason,
    shares::{Bounds, Share, Shares},
};
use capmesh_proto::common::v1::CallContext;
use parking_lot::Mutex;
use serde_json::{Map, json, value::RawValue};
use tokio::{sync::oneshot, time::timeout};
use tonic::Status;

use crate::{
    call::{Call, GRACE},
    child::Handle,
    exchange::Exchange,
    mcp::{
        Fault,
        questions::{MAX_OPEN, Question, ROOTS},
    },
    pool::Lease,
    resume::whose,
    spec::Spec,
};

const PREFIX: &str = "capmesh/question:";
/// In place of the answers, it ends the call.
const CANCEL: &str = "capmesh/cancel";
const ANSWER_WAIT: Duration = Duration::from_secs(300);
const WHAT: &str = "calls that wait for an answer";

/// Each holds one of its tenant's places for running calls.
static BY_TENANT: LazyLock<Shares> = LazyLock::new(|| Shares::new(Bounds::per_tenant(WHAT, 32, 1024)));
static BY_SUBJECT: LazyLock<Shares> =
    LazyLock::new(|| Shares::new(Bounds { per: "subject", ..Bounds::per_tenant(WHAT, 8, usize::MAX) }));
/// By [`Call::pause_key`].
static PAUSED: LazyLock<Mutex<HashMap<String, Paused>>> = LazyLock::new(Mutex::default);

/// The questions of one call.
pub struct Asked {
    /// Those without an answer, by the name that the caller knows.
    open: BTreeMap<String, Question>,
    count: usize,
    pub gave_roots: bool,
    _places: [Share; 2],
}

/// A request that its server is still working on, while no call attends to it.
pub struct Suspended {
    pub exchange: Exchange,
    pub call_token: Option<String>,
    /// The `requestState` that takes it up again.
    state: String,
}

struct Paused {
    suspended: Box<Suspended>,
    lease: Lease,
    spec: Arc<Spec>,
    /// Dropping it ends the wait for the expiry.
    _timer: oneshot::Sender<()>,
}

impl Asked {
    /// A question over a limit is refused, and its call goes on.
    pub fn add(asked: &mut Option<Box<Self>>, question: Question, context: &CallContext) {
        let mut all = match asked.take().map_or_else(|| Self::new(context), Ok) {
            Ok(all) => all,
            Err(refusal) => return question.refuse(refusal.message()),
        };
        all.count += 1;
        if all.open.len() < MAX_OPEN {
            all.open.insert(format!("q{}", all.count), question);
        } else {
            question.refuse(&format!("the call is over the limit of {MAX_OPEN} open questions"));
        }
        *asked = Some(all);
    }

    fn new(context: &CallContext) -> Result<Box<Self>, Status> {
        let places = [BY_SUBJECT.take(&whose(context).to_string(), 1)?, BY_TENANT.take(&context.tenant, 1)?];
        Ok(Box::new(Self { open: BTreeMap::new(), count: 0, gave_roots: false, _places: places }))
    }

    pub fn is_answered(&self) -> bool {
        self.open.is_empty()
    }
}

impl Suspended {
    pub fn new(exchange: Exchange, call_token: Option<String>) -> Box<Self> {
        exchange.inbox.set_paused(true);
        Box::new(Self { exchange, call_token, state: format!("{PREFIX}{}", random_token()) })
    }

    /// What the caller gets.
    pub fn result(&self) -> String {
        let open = self.exchange.inbox.asked.iter().flat_map(|asked| &asked.open);
        let requests = open.map(|(name, it)| (name.clone(), json!({"method": it.method, "params": it.params})));
        let requests: Map<_, _> = requests.collect();
        json!({"resultType": "input_required", "inputRequests": requests, "requestState": self.state}).to_string()
    }

    pub async fn cancel(mut self: Box<Self>, lease: &Lease, spec: &Spec, why: &str) {
        let (handle, gave_roots) = (&lease.child.handle, self.exchange.inbox.gave_roots());
        if self.exchange.cancel(handle, spec, why).await && lease.retire() {
            handle.kill("the server was ended after a call whose question got no answer").await;
        }
        drop(self);
        if gave_roots {
            take_back_roots(handle, spec).await;
        }
        // What the tool has written since its question is in no conversation's files.
        if handle.files.is_some() {
            handle.connection.outdated.cancel();
        }
    }
}

/// After a call that has given its caller's roots, if other subjects' calls come to the same child.
pub async fn take_back_roots(handle: &Handle, spec: &Spec) {
    let manifest = &spec.capability.manifest;
    let is_own = manifest.process().is_some_and(|process| process.sandbox.per_subject || process.sandbox.workspace);
    if !(is_own || spec.personal || manifest.transport.has_files()) {
        let _ = timeout(GRACE, handle.connection.take_back_roots()).await;
    }
}

impl Call {
    pub fn answers_a_question(&self) -> bool {
        self.request_state.as_ref().is_some_and(|state| state.starts_with(PREFIX))
    }

    pub fn pause(&self, suspended: Box<Suspended>, lease: Lease) {
        let (key, (timer, taken)) = (self.pause_key(&suspended.state), oneshot::channel());
        let closed = lease.child.handle.connection.closed.clone();
        PAUSED.lock().insert(key.clone(), Paused { suspended, lease, spec: self.spec.clone(), _timer: timer });
        tokio::spawn(async move {
            let _ = timeout(ANSWER_WAIT, closed.run_until_cancelled(taken)).await;
            let Some(Paused { suspended, lease, spec, .. }) = PAUSED.lock().remove(&key) else { return };
            suspended.cancel(&lease, &spec, "the caller gave no answer in time").await;
        });
    }

    /// A state works once.
    pub async fn take_paused(&mut self) -> Result<(Box<Suspended>, Lease), Fault> {
        let key = self.pause_key(self.request_state.as_deref().unwrap_or_default());
        let Some(Paused { suspended, lease, spec, .. }) = PAUSED.lock().remove(&key) else {
            let problem = format!(
                "request_state belongs to another tool, other arguments or another subject, or its question has been \
                 answered, is over {ANSWER_WAIT:?} old, or has ended with its server"
            );
            return Err(Fault::new(Reason::InvalidInput, problem));
        };
        // The child may have been started with an older token, which its errors can quote.
        self.spec = spec;
        if self.answers().contains_key(CANCEL) {
            let why = "the caller cancelled the call";
            suspended.cancel(&lease, &self.spec, why).await;
            return Err(Fault::new(Reason::Cancelled, why));
        }
        Ok((suspended, lease))
    }

    /// A question that gets no answer here is asked again.
    pub fn hand_over_answers(&self, exchange: &mut Exchange) {
        exchange.inbox.set_paused(false);
        let Some(asked) = &mut exchange.inbox.asked else { return };
        for (name, answer) in self.answers() {
            if let Some(question) = asked.open.remove(&name) {
                asked.gave_roots |= question.method == ROOTS;
                question.answer(answer);
            }
        }
    }

    fn answers(&self) -> HashMap<String, &RawValue> {
        serde_json::from_str(self.input_responses.as_deref().map_or("{}", RawValue::get)).unwrap_or_default()
    }

    /// The same only for the same subject, tool and arguments.
    fn pause_key(&self, state: &str) -> String {
        sha256_hex(self.signed_part(state))
    }
}
