//! Requests and their replies over one connection, whatever carries the messages.

use std::{
    borrow::Cow,
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use capmesh_platform::{error::Reason, heavy};
use capmesh_proto::supervisor::v1::Progress;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{Agreed, MAX_MESSAGE_BYTES, handshake, headers::Mirrored, loose_json, questions::Listener, task};
use crate::logs::Journal;

/// The fuzz seeds answer the ids that follow from this one.
const FIRST_ID: u64 = 100;
const SEND_QUEUE: usize = 1024;
/// For a handshake's result, and for what a server asks or notifies.
pub(super) const MAX_CONTROL_BYTES: usize = 1 << 20;
const MAX_PROGRESS_BYTES: usize = 4096;

/// Why a request has no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub reason: Reason,
    pub message: String,
    /// The scopes that a server asks for, when it finds a token too weak.
    pub scope: String,
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self::unavailable(message)
    }
}

impl Fault {
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Self { reason, message: message.to_string(), scope: String::new() }
    }

    pub fn crashed(message: impl ToString) -> Self {
        Self::new(Reason::CapabilityCrashed, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(Reason::CapabilityUnavailable, message)
    }

    pub fn is_rejection(&self) -> bool {
        self.reason == Reason::CredentialsRejected
    }

    /// As it is reported where no tool has run.
    pub fn before_dispatch(self) -> Self {
        if self.is_rejection() { self } else { Self::unavailable(self.message) }
    }

    pub fn reworded(self, words: impl FnOnce(&str) -> String) -> Self {
        Self { message: words(&self.message), ..self }
    }

    pub fn oversized() -> Self {
        let limit = MAX_MESSAGE_BYTES >> 20;
        Self::new(Reason::LimitExceeded, format!("the server sent a message over the limit of {limit} MiB"))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Option<Box<RawValue>>,
}

pub enum Reply {
    Result(Box<RawValue>),
    Error(RpcError),
    Lost(Fault),
}

#[derive(Default, Serialize)]
pub struct Params {
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    /// Fields that must reach the server exactly as they came.
    #[serde(flatten)]
    pub verbatim: HashMap<Cow<'static, str>, Box<RawValue>>,
    #[serde(rename = "_meta", skip_serializing_if = "Map::is_empty")]
    pub meta: Map<String, Value>,
    #[serde(skip)]
    pub client_capabilities: Option<Value>,
    /// Lets the server answer with a task, in the way of its era.
    #[serde(skip)]
    pub as_task: bool,
    #[serde(skip)]
    pub listener: Option<Arc<Listener>>,
}

impl Params {
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name.to_owned(), value.into());
        self
    }
}

/// Whether a message has left, settled once between its sender and the transport.
#[derive(Default)]
pub struct Ticket {
    sent: Mutex<bool>,
    /// Nobody waits for the reply any more.
    pub abandoned: CancellationToken,
}

impl Ticket {
    /// For the transport, before the first byte. False if the message must stay.
    pub fn depart(&self) -> bool {
        let mut sent = self.sent.lock();
        *sent = !self.abandoned.is_cancelled();
        *sent
    }

    /// For the transport, when it is certain that the server did not get the message.
    pub fn turn_back(&self) {
        *self.sent.lock() = false;
    }
}

pub struct Outgoing {
    /// Free of line breaks.
    pub text: String,
    pub ticket: Arc<Ticket>,
}

pub(super) struct Waiting {
    reply: oneshot::Sender<Reply>,
    progress: Option<mpsc::Sender<Progress>>,
    pub role: Role,
    pub listener: Option<Arc<Listener>>,
}

/// Whether a request can make its server ask a question.
#[derive(PartialEq)]
pub(super) enum Role {
    /// It is made for a caller.
    Work,
    /// It has been answered with the task of this id, which still runs.
    Task(String),
    Other,
}

pub struct Connection {
    outgoing: mpsc::Sender<Outgoing>,
    pub(super) agreed: OnceLock<Agreed>,
    pub(super) waiting: Mutex<HashMap<u64, Waiting>>,
    /// Some caller's request may still run in the server, though nobody waits for it.
    pub(super) has_strays: AtomicBool,
    next_id: AtomicU64,
    pub(super) opening: AtomicBool,
    pub(super) list_changed: AtomicBool,
    /// The same for resources and prompts.
    pub(super) offers_changed: AtomicBool,
    pub(super) mirrored: Mutex<Mirrored>,
    fault: OnceLock<Fault>,
    pub closed: CancellationToken,
    /// Asks the server to end by itself.
    pub hang_up: CancellationToken,
    /// A new connection would do better, so the child should be replaced as soon as it is idle.
    pub outdated: CancellationToken,
    /// Nothing of the server is left, and its folders are free.
    pub gone: CancellationToken,
    pub journal: Arc<Journal>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: String,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl Connection {
    /// The transport sends what comes out of the receiver, and hands what it gets to [`Self::receive`].
    pub fn new(journal: Arc<Journal>) -> (Arc<Self>, mpsc::Receiver<Outgoing>) {
        let (outgoing, queue) = mpsc::channel(SEND_QUEUE);
        let connection = Self {
            outgoing,
            agreed: OnceLock::new(),
            waiting: Mutex::default(),
            has_strays: AtomicBool::new(false),
            next_id: AtomicU64::new(FIRST_ID),
            opening: AtomicBool::new(false),
            list_changed: AtomicBool::new(false),
            offers_changed: AtomicBool::new(false),
            mirrored: Mutex::default(),
            fault: OnceLock::new(),
            closed: CancellationToken::new(),
            hang_up: CancellationToken::new(),
            outdated: CancellationToken::new(),
            gone: CancellationToken::new(),
            journal,
        };
        (Arc::new(connection), queue)
    }

    pub fn request(
        self: &Arc<Self>,
        method: &str,
        mut params: Params,
        progress: Option<mpsc::Sender<Progress>>,
    ) -> Request {
        #[derive(Serialize)]
        struct Message<'a> {
            jsonrpc: &'a str,
            id: u64,
            method: &'a str,
            params: Params,
        }
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        if self.is_sessionless() {
            let usual = || handshake::usual_capabilities(method);
            let mut capabilities = params.client_capabilities.take().filter(Value::is_object).unwrap_or_else(usual);
            if params.as_task {
                task::declare(&mut capabilities);
            }
            params.meta.extend(handshake::meta(capabilities));
        } else if params.as_task {
            params.fields.insert("task".into(), json!({}));
        }
        if progress.is_some() {
            params.meta.insert("progressToken".into(), id.into());
        }
        let (sender, reply) = oneshot::channel();
        let role = match method {
            "tools/call" | "resources/read" | "prompts/get" | "completion/complete" => Role::Work,
            _ => Role::Other,
        };
        self.waiting.lock().insert(id, Waiting { reply: sender, progress, role, listener: params.listener.take() });
        let ticket = self.send(&Message { jsonrpc: "2.0", id, method, params });
        if let Some(fault) = self.fault() {
            self.settle(id, Reply::Lost(fault));
        } else if ticket.is_none() {
            self.settle(id, Reply::Lost(Fault::unavailable("the server does not read its input")));
        }
        Request { connection: self.clone(), id, reply, ticket: ticket.unwrap_or_default() }
    }

    /// `None` if the queue is full or the transport has ended.
    pub(super) fn send(&self, message: &impl Serialize) -> Option<Arc<Ticket>> {
        // In JSON text a line break can only be white space.
        let text = serde_json::to_string(message).ok()?.replace(['\n', '\r'], " ");
        let ticket = Arc::<Ticket>::default();
        self.outgoing.try_send(Outgoing { text, ticket: ticket.clone() }).ok().map(|()| ticket)
    }

    /// Takes one message from the server. True if it answered a request.
    pub async fn receive(self: &Arc<Self>, text: &str) -> bool {
        self.receive_for(None, text).await
    }

    /// `origin` is the request on whose HTTP response the message came.
    pub(super) async fn receive_for(self: &Arc<Self>, origin: Option<u64>, text: &str) -> bool {
        if text.len() <= heavy::LARGE_BYTES {
            return self.take_message(origin, text).await;
        }
        self.journal.charged(text.len(), self.take_message(origin, text)).await
    }

    async fn take_message(self: &Arc<Self>, origin: Option<u64>, text: &str) -> bool {
        let (text, finite) = (&*loose_json::with_whole_characters(text), OnceLock::new());
        let mended = |_| serde_json::from_str(finite.get_or_init(|| loose_json::with_finite_numbers(text)));
        // serde would also fill the fields from an array, in their order.
        let is_object = text.trim_start().starts_with('{');
        let envelope = is_object.then(|| serde_json::from_str::<Envelope>(text).or_else(mended).ok()).flatten();
        let Some(envelope) = envelope.filter(|envelope| envelope.jsonrpc == "2.0") else {
            self.journal.write("stdout", text);
            return false;
        };
        match (envelope.method.as_deref(), envelope.id) {
            (None, id) if let Some(id) = id.and_then(number) => return self.settle(id, reply_of(&envelope)),
            // A server that cannot make sense of a request answers without its id. In a handshake only one waits.
            (None, None) if envelope.error.is_some() && self.opening.load(Ordering::Relaxed) => {
                return self.settle(self.next_id.load(Ordering::Relaxed) - 1, reply_of(&envelope));
            }
            (Some(method), None) => self.notified(method, envelope.params.map_or("{}", RawValue::get)),
            (Some(method), Some(id)) if method.len() + id.get().len() <= MAX_CONTROL_BYTES => {
                self.asked(id, method, envelope.params.map_or("{}", RawValue::get), origin);
            }
            _ => self.journal.write("stdout", text),
        }
        false
    }

    fn notified(&self, method: &str, params: &str) {
        let params = Some(params).filter(|params| params.len() <= MAX_CONTROL_BYTES);
        let params: Value = params.and_then(|params| serde_json::from_str(params).ok()).unwrap_or_default();
        match method {
            "notifications/progress" => {
                let progress = Progress {
                    progress: params["progress"].as_f64().unwrap_or_default(),
                    total: params["total"].as_f64(),
                    message: self.progress_message(params["message"].as_str().unwrap_or_default()),
                };
                let waiting = self.waiting.lock();
                let request = params["progressToken"].as_u64().and_then(|id| waiting.get(&id));
                // A caller that reads slowly misses some progress, and holds up nobody.
                let _ = request.and_then(|request| request.progress.as_ref()).map(|sink| sink.try_send(progress));
            }
            "notifications/tools/list_changed" => self.list_changed.store(true, Ordering::Relaxed),
            "notifications/resources/list_changed" | "notifications/prompts/list_changed" => {
                self.offers_changed.store(true, Ordering::Relaxed);
            }
            "notifications/message" => self.journal.write("stdout", &params.to_string()),
            _ => {}
        }
    }

    pub(super) fn progress_message(&self, text: &str) -> String {
        let message = self.journal.redactor().text(text);
        message[..message.floor_char_boundary(MAX_PROGRESS_BYTES)].to_owned()
    }

    pub(super) fn settle(&self, id: u64, reply: Reply) -> bool {
        self.remove(id, matches!(reply, Reply::Lost(_))).is_some_and(|waiting| waiting.reply.send(reply).is_ok())
    }

    fn remove(&self, id: u64, may_run_on: bool) -> Option<Waiting> {
        let mut all = self.waiting.lock();
        let waiting = all.remove(&id)?;
        if may_run_on && waiting.role == Role::Work {
            self.has_strays.store(true, Ordering::Relaxed);
        }
        Some(waiting)
    }

    /// Tells a server that keeps a caller's roots to ask again, and returns once it has read that.
    pub async fn take_back_roots(self: &Arc<Self>) {
        self.send(&json!({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}));
        self.request("ping", Params::default(), None).reply().await;
    }

    /// Fails every open request, and ends the server. The first fault stays.
    pub fn close(&self, fault: Fault) {
        let message = self.journal.redactor().text(&fault.message);
        let fault = self.fault.get_or_init(|| Fault { message, ..fault });
        self.closed.cancel();
        let waiting = std::mem::take(&mut *self.waiting.lock());
        for request in waiting.into_values() {
            let _ = request.reply.send(Reply::Lost(fault.clone()));
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.get().cloned()
    }
}

/// Some servers give a number back as a string.
fn number(id: &RawValue) -> Option<u64> {
    id.get().trim_matches('"').parse().ok()
}

fn reply_of(envelope: &Envelope) -> Reply {
    match (envelope.result, envelope.error) {
        (_, Some(error)) => {
            let unshaped = |_| RpcError { code: 0, message: error.get().to_owned(), data: None };
            Reply::Error(serde_json::from_str(error.get()).unwrap_or_else(unshaped))
        }
        (Some(result), None) if result.get().starts_with('{') => Reply::Result(result.to_owned()),
        _ => Reply::Lost(Fault::crashed("the server's reply has neither a result object nor an error")),
    }
}

/// An open request. A reply that comes after this is dropped goes nowhere.
pub struct Request {
    connection: Arc<Connection>,
    id: u64,
    reply: oneshot::Receiver<Reply>,
    ticket: Arc<Ticket>,
}

impl Request {
    pub async fn reply(&mut self) -> Reply {
        (&mut self.reply).await.unwrap_or_else(|_| Reply::Lost(Fault::crashed("the connection was dropped")))
    }

    /// After the reply. A task reports its progress under the token of the request that made it.
    pub fn go_on_as_task(&self, id: &str, progress: Option<mpsc::Sender<Progress>>, listener: Option<Arc<Listener>>) {
        let waiting = Waiting { reply: oneshot::channel().0, progress, role: Role::Task(id.into()), listener };
        self.connection.waiting.lock().insert(self.id, waiting);
    }

    /// Keeps the request from leaving if it has not left yet. True if the server may have got it.
    pub fn abandon(&self) -> bool {
        let sent = self.ticket.sent.lock();
        self.ticket.abandoned.cancel();
        *sent
    }

    pub fn cancel(&self, reason: &str) {
        let params = json!({"requestId": self.id, "reason": reason});
        self.connection.send(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}));
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.connection.remove(self.id, self.abandon());
    }
}

#[cfg(test)]
mod properties;
