//! What a server of the `initialize` era asks its client: elicitation, sampling and roots.
//!
//! Such a request does not name the call that caused it, and a child serves many callers. So it goes to a caller only if it
//! names that call's task, comes on that call's HTTP response, or no other call can be running in the server.
//! A caller's own earlier calls that wait for its answer do not count: a client may drop a question without a word.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use capmesh_platform::json::{parse, with_field};
use capmesh_proto::common::v1::CallContext;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::mpsc;

use super::{
    Connection,
    connection::{MAX_CONTROL_BYTES, Role, Waiting},
};

const ELICITATION: &str = "elicitation/create";
const SAMPLING: &str = "sampling/createMessage";
pub const ROOTS: &str = "roots/list";
const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
/// The unanswered questions of one call.
pub const MAX_OPEN: usize = 16;
const INTERNAL_ERROR: i64 = -32603;
const METHOD_NOT_FOUND: i64 = -32601;

/// Where a call's questions go, and which of them its caller can answer.
pub struct Listener {
    sink: mpsc::Sender<Question>,
    /// Whether it is the owner, its subject and its conversation. A child serves one tenant.
    caller: (bool, String, String),
    /// The call waits for its caller's answer.
    is_paused: AtomicBool,
    forms: bool,
    links: bool,
    sampling: bool,
    roots: bool,
}

/// Dropping it without an answer tells the server that none will come.
pub struct Question {
    connection: Arc<Connection>,
    /// `None` once it is answered.
    id: Option<Box<RawValue>>,
    pub method: String,
    pub params: Value,
}

impl Listener {
    /// `None` for a client that can answer nothing.
    pub fn new(capabilities: &Value, context: &CallContext) -> Option<(Arc<Self>, mpsc::Receiver<Question>)> {
        let elicitation = &capabilities["elicitation"];
        let links = elicitation["url"].is_object();
        let forms = elicitation["form"].is_object() || elicitation.is_object() && !links;
        let (sampling, roots) = (capabilities["sampling"].is_object(), capabilities["roots"].is_object());
        let (sink, questions) = (forms || links || sampling || roots).then(|| mpsc::channel(MAX_OPEN))?;
        let caller = (context.owner, context.subject.clone(), context.conversation_id.clone());
        Some((Arc::new(Self { sink, caller, is_paused: false.into(), forms, links, sampling, roots }), questions))
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
    }

    fn yields_to(&self, later: &Self) -> bool {
        self.is_paused.load(Ordering::Relaxed) && self.caller == later.caller
    }

    fn takes(&self, question: &Question) -> bool {
        match question.method.as_str() {
            ELICITATION if question.params["mode"] == "url" => self.links,
            ELICITATION => self.forms,
            SAMPLING => self.sampling,
            _ => self.roots,
        }
    }
}

impl Question {
    /// `answer` is the client's result, or an object that has only its JSON-RPC `error`.
    pub fn answer(mut self, answer: &RawValue) {
        match parse(answer.get()).unwrap_or_default() {
            Value::Object(fields) if fields.len() == 1 && fields.contains_key("error") => {
                let code = fields["error"]["code"].as_i64().unwrap_or(INTERNAL_ERROR);
                self.fail(code, fields["error"]["message"].as_str().unwrap_or("the client gave no answer"));
            }
            _ => self.respond("result", answer.get()),
        }
    }

    pub fn refuse(mut self, why: &str) {
        self.connection.journal.write("host", &format!("{} was refused: {why}", self.method));
        self.fail(INTERNAL_ERROR, why);
    }

    /// For a question that nobody can be asked.
    fn decline(mut self) {
        match self.method.as_str() {
            ROOTS => self.respond("result", r#"{"roots": []}"#),
            ELICITATION => self.respond("result", r#"{"action": "decline"}"#),
            _ => self.fail(METHOD_NOT_FOUND, "the caller does not support sampling"),
        }
    }

    fn fail(&mut self, code: i64, message: &str) {
        self.respond("error", &json!({"code": code, "message": message}).to_string());
    }

    /// Never waits: a server that asks without reading loses the answers, and nothing piles up.
    fn respond(&mut self, field: &str, text: &str) {
        let Some(id) = self.id.take() else { return };
        let response = with_field(&json!({"jsonrpc": "2.0", "id": parse(id.get()).unwrap_or_default()}), field, text);
        let _ = RawValue::from_string(response).map(|response| self.connection.send(&response));
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        self.fail(INTERNAL_ERROR, "the call has ended, so no answer will come");
    }
}

impl Connection {
    /// `origin` is the request on whose HTTP response the question came.
    pub(super) fn asked(self: &Arc<Self>, id: &RawValue, method: &str, params: &str, origin: Option<u64>) {
        let fits = params.len() <= MAX_CONTROL_BYTES;
        let params = fits.then(|| parse(params).ok()).flatten().filter(Value::is_object).unwrap_or_else(|| json!({}));
        let mut question =
            Question { connection: self.clone(), id: Some(id.to_owned()), method: method.into(), params };
        match method {
            ELICITATION | SAMPLING | ROOTS if fits => self.pass_on(question, origin),
            ELICITATION | SAMPLING | ROOTS => {
                question.refuse(&format!("the request is over the limit of {MAX_CONTROL_BYTES} bytes"));
            }
            "ping" => question.respond("result", "{}"),
            _ => question.fail(METHOD_NOT_FOUND, method),
        }
    }

    fn pass_on(&self, mut question: Question, origin: Option<u64>) {
        // Its progress token and task id mean nothing to the caller.
        let meta = question.params.as_object_mut().and_then(|params| params.remove("_meta")).unwrap_or_default();
        let task = meta[RELATED_TASK]["taskId"].as_str();
        let may_have_asked = |(id, request): &(&u64, &Waiting)| match (&request.role, task, origin) {
            (Role::Other, ..) => false,
            (role, Some(task), _) => matches!(role, Role::Task(own) if own == task),
            (_, None, Some(origin)) => **id == origin,
            (_, None, None) => true,
        };
        let waiting = self.waiting.lock();
        let mut calls =
            Vec::from_iter(waiting.iter().filter(may_have_asked).map(|(id, it)| (*id, it.listener.clone())));
        let has_strays = task.is_none() && origin.is_none() && self.has_strays.load(Ordering::Relaxed);
        drop(waiting);
        calls.sort_by_key(|(id, _)| *id);
        if let Some((latest_id, Some(latest))) = calls.last().cloned() {
            calls.retain(|(id, it)| *id == latest_id || !it.as_ref().is_some_and(|it| it.yields_to(&latest)));
        }
        let listeners = Vec::from_iter(calls.into_iter().map(|(_, it)| it.filter(|it| it.takes(&question))));
        match &listeners[..] {
            // Whichever of them has asked, the answer is the same.
            all if all.iter().all(Option::is_none) => question.decline(),
            _ if has_strays => {
                self.outdated.cancel();
                question.refuse("capmesh cannot tell which call asks, since a cancelled one may still run; try again");
            }
            [Some(listener)] => {
                if let Err(full) = listener.sink.try_send(question) {
                    full.into_inner().refuse(&format!("the call is over the limit of {MAX_OPEN} open questions"));
                }
            }
            all => {
                question.refuse(&format!("capmesh cannot tell which of {} running calls asks; try again", all.len()))
            }
        }
    }
}
