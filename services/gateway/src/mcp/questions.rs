//! A server's `input_required` result. A stateless client gets it as it is; an older one is asked each question.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use capmesh_platform::cipher::random_token;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{Exchange, message::*};
use crate::raw::Object;

/// Each method that a server may ask for, with the ability that it takes.
const QUESTIONS: [(&str, &str); 3] =
    [("elicitation/create", "elicitation"), ("sampling/createMessage", "sampling"), ("roots/list", "roots")];
const MAX_ROUNDS: usize = 8;
/// For all rounds together. A signed request's ticket lasts five minutes, and must serve the last round too.
const ANSWER_WAIT: Duration = Duration::from_secs(240);

impl Exchange {
    pub async fn until_complete(&self) -> Result<Object, Error> {
        let (mut params, started) = (Cow::Borrowed(&self.request.params), Instant::now());
        for _ in 0..MAX_ROUNDS {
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
            let answers = self.answers(questions, started).await?;
            let again = self.request.params.clone().with("inputResponses", answers);
            params = Cow::Owned(match result.get::<String>("requestState") {
                Some(state) => again.with("requestState", state),
                None => again,
            });
        }
        Err(Error::new(INTERNAL_ERROR, format!("the server still needs input after {MAX_ROUNDS} rounds")))
    }

    /// Asks a client of the `initialize` era. `since` is the start of the first round.
    pub async fn answers(&self, questions: BTreeMap<String, Object>, since: Instant) -> Result<Object, Error> {
        let mut answers = Object::default();
        for (name, question) in questions {
            let late = |_| Error::new(INTERNAL_ERROR, format!("the client gave no answer within {ANSWER_WAIT:?}"));
            let answer =
                timeout(ANSWER_WAIT.saturating_sub(since.elapsed()), self.ask(&question)).await.map_err(late)??;
            answers = answers.with(&name, answer);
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

    async fn ask(&self, question: &Object) -> Result<Object, Error> {
        let unanswered = || Error::new(INTERNAL_ERROR, "the client did not answer the server's question");
        let id = Value::from(random_token());
        let mut waiter = self.peer.signals.expect(self.peer.tag("question", &id).ok_or_else(unanswered)?);
        let method: String = question.get("method").unwrap_or_default();
        let request = Outgoing::interim(Some(&id), &method, question.get::<Object>("params").unwrap_or_default());
        self.out.send(request).await.map_err(|_| unanswered())?;
        Object::parse(&waiter.arrived().await).ok().and_then(|response| response.get("result")).ok_or_else(unanswered)
    }
}
