//! MCP tasks, in both eras. A task is a background call, and has that call's id, so any replica serves it.
//!
//! In 2025-11-25 the client asks for one. From 2026-07-28 it only says that it takes them, and the registry chooses.

use std::time::Duration;

use capmesh_platform::{
    error::{Reason, fail, internal, reason_name, reason_named},
    time::datetime,
};
use capmesh_proto::registry::v1::{CallToolResponse, GetCallResponse, Outcome, ResumeCallRequest, ToolProgress};
use serde_json::json;
use tokio::time::Instant;

use super::{Exchange, call, message::*};
use crate::{
    access::{Client, as_response, patient},
    raw::Object,
};

const POLL_MS: u64 = 1000;
/// For one request of the registry, while a client waits for a result.
const RESULT_WAIT: Duration = Duration::from_secs(60);
/// Covers the renewal at which a call learns that it is cancelled, and its server's grace.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

impl Exchange {
    pub fn asks_for_task(&self) -> bool {
        !self.stateless && self.request.params.text("task").is_some()
    }

    pub fn is_task(&self, call: &CallToolResponse) -> bool {
        call.outcome() == Outcome::Running
            || call.background && self.peer.abilities.has("tasks") && self.stateless
            || self.asks_for_task() && !call.call_id.is_empty()
    }

    pub async fn new_task(&self, id: &str) -> Result<Object, Error> {
        let state = self.state(&self.read(id, Duration::ZERO).await?)?;
        Ok(if self.stateless { state.with("resultType", "task") } else { Object::default().with("task", state) })
    }

    pub async fn about_task(&self) -> Result<Object, Error> {
        if self.stateless && !self.peer.abilities.has("tasks") {
            let error = Error::new(MISSING_CAPABILITY, "this method needs a client with the tasks extension");
            return Err(error.with("requiredCapabilities", json!({"extensions": {TASKS_EXTENSION: {}}})));
        }
        let id: String =
            self.request.params.get("taskId").ok_or_else(|| Error::new(INVALID_PARAMS, "`taskId` is missing"))?;
        let call = self.read(&id, Duration::ZERO).await?;
        match (self.request.method.as_str(), self.stateless) {
            ("tasks/get", true) => self.detailed(call).await,
            ("tasks/get", false) => self.state(&call),
            ("tasks/result", _) => self.result_of(call).await,
            ("tasks/update", _) if call.outcome() == Outcome::InputRequired => {
                let answers = self.request.params.get("inputResponses").unwrap_or_default();
                self.resume(&id, &answers).await.map(|_| Object::default())
            }
            ("tasks/cancel", true) if is_open(&call) => {
                Ok(self.peer.access.cancel(&id).await.map(|()| Object::default())?)
            }
            ("tasks/cancel", false) if is_open(&call) => {
                self.peer.access.cancel(&id).await?;
                self.state(&self.read(&id, CANCEL_WAIT).await?)
            }
            ("tasks/cancel", false) => Err(Error::new(INVALID_PARAMS, "the task has ended already")),
            // It comes too late, which is no error.
            _ => Ok(Object::default()),
        }
    }

    /// With its questions, its result or its error.
    async fn detailed(&self, mut call: GetCallResponse) -> Result<Object, Error> {
        if call.outcome() == Outcome::InputRequired {
            let questions = self.questions(&Object::parse(&call.result_json).map_err(internal)?)?;
            if !questions.is_empty() {
                return Ok(self.state(&call)?.with("inputRequests", questions));
            }
            // The server only wants to be called again.
            let id = self.resume(&call.call_id, &Object::default()).await?;
            call = GetCallResponse { outcome: Outcome::Running.into(), call_id: id, ..call };
        }
        let state = self.state(&call)?;
        Ok(match state.get::<String>("status").as_deref() {
            Some("completed") => state.with("result", outcome(call)?.with("resultType", "complete")),
            Some("failed") => {
                let Error { code, message, data } = failure(&call);
                state.with("error", json!({"code": code, "message": message, "data": data}))
            }
            _ => state,
        })
    }

    /// Waits for the end, and asks the client the server's questions meanwhile.
    async fn result_of(&self, mut call: GetCallResponse) -> Result<Object, Error> {
        let related = json!({"taskId": call.call_id});
        while is_open(&call) {
            if call.outcome() == Outcome::InputRequired {
                let result = Object::parse(&call.result_json).map_err(internal)?;
                let answers = self.answers(&result, self.questions(&result)?, Instant::now()).await?;
                call.call_id = self.resume(&call.call_id, &answers).await?;
            }
            call = self.read(&call.call_id, RESULT_WAIT).await?;
        }
        let result = outcome(call)?;
        let meta =
            result.get::<Object>("_meta").unwrap_or_default().with("io.modelcontextprotocol/related-task", related);
        Ok(result.with("_meta", meta))
    }

    fn state(&self, call: &GetCallResponse) -> Result<Object, Error> {
        let (status, message) = match call.outcome() {
            Outcome::Running => ("working", call.progress.as_ref().map(progress_in_words).unwrap_or_default()),
            Outcome::Pending => ("working", "It waits for a person's approval.".into()),
            Outcome::InputRequired => ("input_required", String::new()),
            _ if call.reason == reason_name(Reason::Cancelled) => ("cancelled", String::new()),
            _ if call.result_json.is_empty() => ("failed", failure(call).message),
            // The newer era keeps that status for errors of the protocol.
            _ if !self.stateless
                && Object::parse(&call.result_json).is_ok_and(|it| it.get("isError") == Some(true)) =>
            {
                ("failed", "The tool has reported an error.".into())
            }
            _ => ("completed", String::new()),
        };
        let created = datetime(call.time.unwrap_or_default())?;
        let updated = call.updated_at.map_or(Ok(created), datetime)?;
        let ttl = call.kept_until.map(datetime).transpose()?.map(|until| (until - created).num_milliseconds());
        let [ttl_field, poll_field] =
            if self.stateless { ["ttlMs", "pollIntervalMs"] } else { ["ttl", "pollInterval"] };
        let state = Object::default().with("taskId", &call.call_id).with("status", status);
        let state = state.with("createdAt", created).with("lastUpdatedAt", updated);
        let state = state.with(ttl_field, ttl).with(poll_field, POLL_MS);
        Ok(if message.is_empty() { state } else { state.with("statusMessage", message) })
    }

    async fn read(&self, id: &str, wait: Duration) -> Result<GetCallResponse, Error> {
        Ok(self.peer.access.call(id, &self.peer.turn_id, wait).await?)
    }

    /// Gives the id under which the call goes on. That is another if the answers need approval.
    async fn resume(&self, id: &str, answers: &Object) -> Result<String, Error> {
        let resume = |mut client: Client, session_id| async move {
            let request = ResumeCallRequest { session_id, call_id: id.into(), input_responses_json: answers.to_text() };
            client.resume_call(patient(request)).await
        };
        Ok(self.peer.access.run(resume).await?.into_inner().call.unwrap_or_default().call_id)
    }
}

fn is_open(call: &GetCallResponse) -> bool {
    matches!(call.outcome(), Outcome::Running | Outcome::Pending | Outcome::InputRequired)
}

fn outcome(call: GetCallResponse) -> Result<Object, Error> {
    if call.result_json.is_empty() { Err(failure(&call)) } else { call::result(&as_response(call)?) }
}

/// For a call that has ended without a result.
fn failure(call: &GetCallResponse) -> Error {
    let message = if call.message.is_empty() { "the call gave no result" } else { &call.message };
    let error = Error::from(fail(reason_named(&call.reason).unwrap_or(Reason::CapabilityCrashed), message));
    error.with("outcome", if call.outcome() == Outcome::Unknown { "UNKNOWN" } else { "NOT_RUN" })
}

fn progress_in_words(step: &ToolProgress) -> String {
    let count = match step.total {
        Some(total) => format!("{} of {total}", step.progress),
        None if step.progress > 0.0 => step.progress.to_string(),
        None => return step.message.clone(),
    };
    if step.message.is_empty() { count } else { format!("{} ({count})", step.message) }
}
