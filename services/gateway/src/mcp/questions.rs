//! A server's `input_required` result. A stateless client gets it as it is; an older one is asked each question.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use capmesh_platform::{account, cipher::random_token};
use capmesh_proto::registry::v1::CallToolRequest;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{Exchange, message::*};
use crate::{
    access::{Access, Client, patient},
    raw::Object,
};

/// Each method that a server may ask for, with the ability that it takes.
const QUESTIONS: [(&str, &str); 3] =
    [("elicitation/create", "elicitation"), ("sampling/createMessage", "sampling"), ("roots/list", "roots")];
const MAX_ROUNDS: usize = 32;
/// Starts the `requestState` of a call that an older server keeps open. That server can be told of a client's error.
const OPEN_CALL: &str = "capmesh/question:";
/// For all rounds together. A signed request's ticket lasts five minutes, and must serve the last round too.
const ANSWER_WAIT: Duration = Duration::from_secs(240);

/// When it is dropped with a request, it sends that to end a call that an older server keeps open.
struct Withdrawal(Option<Box<(Access, CallToolRequest)>>);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        let Some((access, request)) = self.0.take().map(|boxed| *boxed) else { return };
        let withdraw = move |mut client: Client, session_id| {
            let request = patient(CallToolRequest { session_id, ..request.clone() });
            async move { client.call_tool(request).await }
        };
        // If this fails, the call ends when its question expires.
        tokio::spawn(account::inherit(async move { drop(access.run(withdraw).await) }));
    }
}

impl Exchange {
    pub async fn until_complete(&self) -> Result<Object, Error> {
        let (mut params, started) = (Cow::Borrowed(&self.request.params), Instant::now());
        let mut withdrawal = Withdrawal(None);
        for _ in 0..MAX_ROUNDS {
            withdrawal.0.take();
            let result = match self.request.method.as_str() {
                "tools/call" => self.call(&params).await?,
                _ => self.forward(&params).await?,
            };
            if result.get::<String>("resultType").as_deref() != Some("input_required") {
                return Ok(result);
            }
            let questions = self.questions(&result)?;
            if self.stateless {
                return Ok(result);
            }
            withdrawal.0 = self.withdrawal(&result);
            let answers = Box::pin(self.answers(&result, questions, started)).await?;
            let again = self.request.params.clone().with("inputResponses", answers);
            params = Cow::Owned(match result.get::<String>("requestState") {
                Some(state) => again.with("requestState", state),
                None => again,
            });
        }
        Err(Error::new(INTERNAL_ERROR, format!("the server still needs input after {MAX_ROUNDS} rounds")))
    }

    fn withdrawal(&self, result: &Object) -> Option<Box<(Access, CallToolRequest)>> {
        let request = |state| CallToolRequest {
            capability_id: self.peer.capability_id.clone(),
            tool: self.request.params.get("name").unwrap_or_default(),
            arguments_json: self.request.params.text("arguments").unwrap_or_default().into(),
            // Some tools take no call without a key.
            idempotency_key: random_token(),
            input_responses_json: json!({"capmesh/cancel": {}}).to_string(),
            request_state: Some(state),
            ..Default::default()
        };
        open_call(result).map(|state| Box::new((self.peer.access.clone(), request(state))))
    }

    /// Asks a client of the `initialize` era the `questions` of `result`. `since` is the start of the first round.
    pub async fn answers(
        &self,
        result: &Object,
        questions: BTreeMap<String, Object>,
        since: Instant,
    ) -> Result<Object, Error> {
        let mut answers = Object::default();
        for (name, question) in questions {
            let late = |_| Error::new(INTERNAL_ERROR, format!("the client gave no answer within {ANSWER_WAIT:?}"));
            let response =
                timeout(ANSWER_WAIT.saturating_sub(since.elapsed()), self.ask(&question)).await.map_err(late)??;
            let error = response.get::<Object>("error").filter(|_| open_call(result).is_some());
            let answer = response.get("result").or_else(|| Some(Object::default().with("error", error?)));
            answers = answers.with(&name, answer.ok_or_else(unanswered)?);
        }
        Ok(answers)
    }

    /// Only questions that this client has said it can answer.
    pub fn questions(&self, result: &Object) -> Result<BTreeMap<String, Object>, Error> {
        let malformed = || Error::new(INTERNAL_ERROR, "the server's request for input is not as MCP describes it");
        let questions: BTreeMap<String, Object> =
            serde_json::from_str(result.text("inputRequests").unwrap_or("{}")).map_err(|_| malformed())?;
        let mut missing = Value::Null;
        for question in questions.values() {
            let method = question.get::<String>("method").unwrap_or_default();
            let (_, ability) = QUESTIONS.iter().find(|(known, _)| *known == method).ok_or_else(malformed)?;
            if !self.peer.abilities.has(ability) {
                missing[ability] = json!({});
            }
        }
        if missing.is_null() {
            return Ok(questions);
        }
        let message = format!("the server needs input, and so a client with these capabilities: {missing}");
        Err(Error::new(MISSING_CAPABILITY, message).with("requiredCapabilities", missing))
    }

    /// Gives the client's whole response.
    async fn ask(&self, question: &Object) -> Result<Object, Error> {
        let id = Value::from(random_token());
        let mut waiter = self.peer.signals.expect(self.peer.tag("question", &id).ok_or_else(unanswered)?);
        let method: String = question.get("method").unwrap_or_default();
        let request = Outgoing::interim(Some(&id), &method, question.get::<Object>("params").unwrap_or_default());
        self.out.send(request).await.map_err(|_| unanswered())?;
        Object::parse(&waiter.arrived().await).map_err(|_| unanswered())
    }
}

fn open_call(result: &Object) -> Option<String> {
    result.get::<String>("requestState").filter(|state| state.starts_with(OPEN_CALL))
}

fn unanswered() -> Error {
    Error::new(INTERNAL_ERROR, "the client did not answer the server's question")
}
