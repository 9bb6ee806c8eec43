//! Leads a client's person to the link at which an account is connected.
//!
//! A capability's tools are hidden until then, so one tool of the gateway's own stands in for them.

use std::{ops::ControlFlow, time::Duration};

use capmesh_platform::{
    cipher::random_token,
    error::{Reason, about, fail_about, invalid, reason_name, reason_of},
};
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse, CapabilityState, Tool};
use serde_json::{Value, json};
use tokio::time::sleep;
use tonic::Status;

use super::{
    Exchange,
    call::{CALL_KEY, failure},
    message::{Error, URL_ELICITATION_REQUIRED},
};
use crate::{Result, raw::Object};

const TOOL: &str = "capmesh_connect";
/// The `requestState` of the round in which a stateless client opens the link.
pub const STATE: &str = "capmesh/connect";
/// Such a client comes back as soon as it has opened the link. Its call is then tried after each of these pauses,
/// which end before the minute that clients usually wait.
const PAUSE_SECONDS: [u64; 10] = [1, 2, 3, 4, 5, 6, 7, 7, 7, 8];

fn is_unconnected(capability: &CapabilityState) -> bool {
    capability.reason == reason_name(Reason::AuthRequired)
}

/// `None` while nothing waits for an account.
pub fn tool(capabilities: &[CapabilityState]) -> Option<Tool> {
    let ids: Vec<_> = capabilities.iter().filter(|each| is_unconnected(each)).map(|each| each.id.as_str()).collect();
    (!ids.is_empty()).then(|| Tool {
        name: TOOL.into(),
        declared_name: TOOL.into(),
        title: "Connect an account".into(),
        description: format!(
            "Lets the user connect their account, so that the tools of {} can be used.",
            ids.join(", ")
        ),
        input_schema_json: json!({
            "type": "object",
            "properties": {"capability": {"type": "string", "enum": ids}},
            "required": ["capability"],
        })
        .to_string(),
        ..Tool::default()
    })
}

/// A server's own tool of that name wins, since the registry is asked first.
pub fn may_help(request: &CallToolRequest, refusal: &Status) -> bool {
    let reason = reason_of(refusal);
    reason == Some(Reason::AuthRequired) || reason == Some(Reason::UnknownTool) && request.tool == TOOL
}

impl Exchange {
    /// Continues with the call's outcome, if the account gets connected meanwhile.
    pub async fn offer_connection(
        &self,
        params: &Object,
        request: &CallToolRequest,
        mut refusal: Status,
    ) -> ControlFlow<std::result::Result<Object, Error>, Result<CallToolResponse>> {
        let is_second_round = params.get::<String>("requestState").as_deref() == Some(STATE);
        let answers = params.get::<Value>("inputResponses").unwrap_or_default();
        if is_second_round && answers["connect"]["action"] != "accept" {
            return ControlFlow::Break(Ok(unconnected("The user has chosen not to connect an account.", Value::Null)));
        }
        let mut pauses = PAUSE_SECONDS.into_iter().filter(|_| is_second_round);
        loop {
            if request.tool == TOOL {
                match self.check_connection(params).await {
                    Ok(connected) => return ControlFlow::Break(Ok(connected)),
                    Err(status) => refusal = status,
                }
            }
            if reason_of(&refusal) != Some(Reason::AuthRequired) {
                return ControlFlow::Continue(Err(refusal));
            }
            let Some(pause) = pauses.next() else { return ControlFlow::Break(self.link(&refusal).await) };
            sleep(Duration::from_secs(pause)).await;
            if request.tool != TOOL {
                match self.call_tool(params, request).await {
                    Ok(call) => return ControlFlow::Continue(Ok(call)),
                    Err(status) => refusal = status,
                }
            }
        }
    }

    /// What [`TOOL`] does: it is refused as the capability's own tools would be.
    async fn check_connection(&self, params: &Object) -> Result<Object> {
        let arguments = params.get::<Value>("arguments").unwrap_or_default();
        let capabilities = self.listing().await?.capabilities;
        let named = capabilities.iter().find(|each| arguments["capability"] == each.id);
        match named.ok_or_else(|| invalid("`capability` must be one of those that the tool's schema lists"))? {
            waiting if is_unconnected(waiting) => {
                Err(fail_about(Reason::AuthRequired, &waiting.detail, "capability_id", &waiting.id))
            }
            CapabilityState { id, exposed: true, .. } => {
                let text = format!("The tools of `{id}` can be used. List the tools again to see them.");
                Ok(Object::default().with("content", json!([{"type": "text", "text": text}])))
            }
            CapabilityState { detail, .. } => Ok(failure(detail)),
        }
    }

    async fn link(&self, refusal: &Status) -> std::result::Result<Object, Error> {
        let id = about(refusal, "capability_id").unwrap_or_default();
        let url = match self.peer.access.connection_link(&id).await {
            Ok(url) => url,
            Err(cause) => {
                let text = format!("{}; {}", refusal.message(), Error::from(cause).message);
                return Ok(unconnected(&text, Value::Null));
            }
        };
        let mut question = json!({"mode": "url", "url": url, "message": format!("Connect your account to use {id}.")});
        if !self.peer.abilities.has("url") {
            let text = format!("{}. Ask the user to open this link, and then try again: {url}", refusal.message());
            Ok(unconnected(&text, url.into()))
        } else if self.stateless {
            let questions = json!({"connect": {"method": "elicitation/create", "params": question}});
            let result = Object::default().with("resultType", "input_required").with("requestState", STATE);
            Ok(result.with("inputRequests", questions))
        } else {
            question["elicitationId"] = random_token().into();
            let error = Error::new(URL_ELICITATION_REQUIRED, refusal.message()).with("elicitations", [question]);
            Err(error.with("reason", reason_name(Reason::AuthRequired)))
        }
    }
}

fn unconnected(text: &str, url: Value) -> Object {
    failure(text).with("_meta", json!({CALL_KEY: {"reason": reason_name(Reason::AuthRequired), "connect_url": url}}))
}
