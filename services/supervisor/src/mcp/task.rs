//! Follows a server's MCP task to its result, so that to the registry it is one call.
//!
//! In 2025-11-25 the client asks for a task, and fetches its result apart. From 2026-07-28 the server chooses, and the
//! result comes with the task's state. There a task's questions end the call as `input_required`, and the call that
//! brings the answers takes the task up again.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use capmesh_platform::{heavy, json::parse};
use capmesh_proto::supervisor::v1::Progress;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use tokio::{sync::mpsc, time::sleep};

use super::{
    Connection, Fault, Params, Reply, Request,
    connection::{MAX_CONTROL_BYTES, RpcError},
};

pub const EXTENSION: &str = "io.modelcontextprotocol/tasks";
const MISSING_CAPABILITY: i64 = -32021;
/// The pause doubles from here up to the one that the server suggests, so that a short task is not kept waiting.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Polls in a row that may get no answer from a remote server.
const MAX_LOST_POLLS: u32 = 5;

#[derive(Clone)]
pub struct Task {
    connection: Arc<Connection>,
    pub id: String,
    /// The questions that have been answered. A server may go on showing them for a moment.
    answered: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    status: String,
    status_message: Option<String>,
    #[serde(alias = "pollInterval")]
    poll_interval_ms: Option<f64>,
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
    input_requests: Option<HashMap<String, Box<RawValue>>>,
}

/// Adds the extension to a client's capabilities, which are an object.
pub(super) fn declare(capabilities: &mut Value) {
    if !capabilities["extensions"].is_object() {
        capabilities["extensions"] = json!({});
    }
    capabilities["extensions"][EXTENSION] = json!({});
}

/// Whether a server of 2026-07-28 has refused a call because it can only run as a task.
pub fn is_demanded(reply: &Reply) -> bool {
    let Reply::Error(RpcError { code: MISSING_CAPABILITY, data: Some(data), .. }) = reply else { return false };
    data.get().len() <= MAX_CONTROL_BYTES
        && parse(data.get()).is_ok_and(|data| data["requiredCapabilities"]["extensions"][EXTENSION].is_object())
}

impl Task {
    /// The task that a call's reply stands for, if any.
    pub fn made_by(connection: &Arc<Connection>, reply: &Reply, was_asked: bool) -> Option<Self> {
        let Reply::Result(result) = reply else { return None };
        let (text, is_sessionless) = (result.get(), connection.is_sessionless());
        if !(is_sessionless || was_asked) || text.len() > MAX_CONTROL_BYTES || !text.contains("\"taskId\"") {
            return None;
        }
        let result = parse(text).ok()?;
        let task = if is_sessionless && result["resultType"] == "task" { &result } else { &result["task"] };
        Some(Self { connection: connection.clone(), id: task["taskId"].as_str()?.into(), answered: Vec::new() })
    }

    /// The task whose questions a call answers, with the request that hands those answers over.
    pub fn resumed(connection: &Arc<Connection>, id: &str, answers: Option<&RawValue>) -> (Self, Request) {
        let text = answers.map_or("{}", RawValue::get);
        let names: HashMap<String, IgnoredAny> = serde_json::from_str(text).unwrap_or_default();
        let task = Self { connection: connection.clone(), id: id.into(), answered: names.into_keys().collect() };
        let mut params = task.params();
        params.verbatim.extend(RawValue::from_string(text.into()).map(|answers| ("inputResponses".into(), answers)));
        (task, connection.request("tasks/update", params, None))
    }

    /// Gives what the call itself would have answered. `messages` gets each new status message.
    pub async fn follow(self, request_state: String, messages: Option<mpsc::Sender<Progress>>) -> Reply {
        let (mut pause, mut longest, mut lost, mut said) = (FIRST_PAUSE, USUAL_PAUSE, 0, String::new());
        loop {
            sleep(pause).await;
            pause = longest.min(2 * pause);
            let mut state = match self.request("tasks/get").reply().await {
                Reply::Result(state) => match self.read(&state).await {
                    Ok(state) => state,
                    Err(fault) => return Reply::Lost(fault),
                },
                Reply::Lost(_) if lost < MAX_LOST_POLLS && !self.connection.closed.is_cancelled() => {
                    lost += 1;
                    continue;
                }
                Reply::Lost(fault) => return Reply::Lost(fault),
                Reply::Error(error) => return Reply::Lost(self.forgotten(&error)),
            };
            lost = 0;
            let suggested = state.poll_interval_ms.and_then(|ms| Duration::try_from_secs_f64(ms / 1000.0).ok());
            longest = suggested.unwrap_or(USUAL_PAUSE).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            if let Some(message) = state.status_message.take().filter(|message| *message != said) {
                let step = Progress { message: self.connection.progress_message(&message), ..Progress::default() };
                let _ = messages.as_ref().map(|sink| sink.try_send(step));
                said = message;
            }
            if let Some(reply) = self.end(state, &request_state).await {
                return reply;
            }
        }
    }

    pub fn cancel(&self) -> Request {
        self.connection.has_strays.store(true, Ordering::Relaxed);
        self.request("tasks/cancel")
    }

    /// `None` while the task goes on.
    async fn end(&self, state: State, request_state: &str) -> Option<Reply> {
        let failure = |message: &str| Reply::Error(RpcError { code: -32603, message: message.into(), data: None });
        Some(match state.status.as_str() {
            "working" => return None,
            _ if !self.connection.is_sessionless() => self.request("tasks/result").reply().await,
            "input_required" => {
                let mut questions = state.input_requests?;
                questions.retain(|name, _| !self.answered.contains(name));
                let about = json!({"resultType": "input_required", "requestState": request_state});
                let questions = serde_json::to_string(&questions).ok().filter(|_| !questions.is_empty())?;
                let result = capmesh_platform::json::with_field(&about, "inputRequests", &questions);
                Reply::Result(RawValue::from_string(result).ok()?)
            }
            "completed" => match state.result.filter(|result| result.get().starts_with('{')) {
                Some(result) => Reply::Result(result),
                None => Reply::Lost(Fault::crashed("the server's completed task has no result")),
            },
            "cancelled" => failure("the server cancelled the task"),
            _ => state.error.map_or_else(|| failure("the task failed"), Reply::Error),
        })
    }

    async fn read(&self, state: &RawValue) -> Result<State, Fault> {
        heavy::begin_if_large(state.get().len()).await;
        let misshapen = |_| Fault::crashed("the result of tasks/get is not as MCP describes it");
        serde_json::from_str(state.get()).map_err(misshapen)
    }

    fn forgotten(&self, error: &RpcError) -> Fault {
        Fault::crashed(format!("the server lost the task: {}", self.connection.progress_message(&error.message)))
    }

    fn request(&self, method: &str) -> Request {
        self.connection.request(method, self.params(), None)
    }

    fn params(&self) -> Params {
        Params { as_task: self.connection.is_sessionless(), ..Params::default().with("taskId", &*self.id) }
    }
}
