//! `tools/call`.

use std::ops::ControlFlow;

use capmesh_platform::{
    error::{Reason, about, internal, reason_name, reason_of},
    heavy,
};
use capmesh_proto::registry::v1::{
    CallToolRequest, CallToolResponse, Outcome, StreamToolCallRequest, ToolProgress, stream_tool_call_response::Event,
};
use prost::Message;
use serde_json::{Value, json};

use super::{Exchange, connect, message::*};
use crate::{
    access::{Client, patient, start_call},
    raw::Object,
};

/// In a result's `_meta`: the call's id and outcome, or the reason why it has none.
pub const CALL_KEY: &str = "capmesh/call";
/// A model can do something about these, so they are results. Any other refusal is a JSON-RPC error.
const FOR_THE_MODEL: [Reason; 5] =
    [Reason::RuleDenied, Reason::InvalidInput, Reason::LimitExceeded, Reason::Timeout, Reason::CapabilityCrashed];
/// So are these, where the model has named the tool itself.
const AFTER_A_SEARCH: [Reason; 3] = [Reason::UnknownTool, Reason::PermissionDenied, Reason::QuotaExhausted];
const CALL_TOOL: &str = "capmesh_call_tool";

impl Exchange {
    pub async fn call(&self, params: &Object) -> Result<Object, Error> {
        let (peer, meta) = (&self.peer, &self.request.meta);
        let mut request = CallToolRequest {
            capability_id: peer.capability_id.clone(),
            tool: text(params, "name")?.ok_or_else(|| Error::new(INVALID_PARAMS, "`name` is missing"))?,
            turn_id: text(meta, "capmesh/turn_id")?.unwrap_or_else(|| peer.turn_id.clone()),
            idempotency_key: text(meta, "capmesh/idempotency_key")?.unwrap_or_else(|| peer.idempotency_key.clone()),
            input_responses_json: params.text("inputResponses").unwrap_or_default().into(),
            request_state: text(params, "requestState")?,
            client_capabilities_json: peer.abilities.for_server().to_string(),
            param_headers: peer.param_headers.clone(),
            ..Default::default()
        };
        // That round was between the client and us.
        if request.request_state.take_if(|state| state == connect::STATE).is_some() {
            request.input_responses_json.clear();
        }
        let mut called = self.call_tool(params, &request).await;
        if let Err(refusal) = &called
            && connect::may_help(&request, refusal)
        {
            called = match Box::pin(self.offer_connection(params, &request, refusal.clone())).await {
                ControlFlow::Break(answer) => return answer,
                ControlFlow::Continue(called) => called,
            };
        }
        let is_for_the_model = |reason: &Reason| {
            FOR_THE_MODEL.contains(reason)
                || request.tool == CALL_TOOL && AFTER_A_SEARCH.contains(reason)
                || *reason == Reason::QuotaExhausted && peer.access.keeps_spent_tools()
        };
        match called {
            Ok(call) if self.is_task(&call) => Box::pin(self.new_task(&call.call_id)).await,
            // A client that has asked for a task takes nothing else for a result.
            Ok(_) if self.asks_for_task() => Err(Error::new(METHOD_NOT_FOUND, "this tool cannot run as a task")),
            Err(refusal) if self.asks_for_task() => Err(refusal.into()),
            Ok(call) if call.outcome() == Outcome::Failed => self.unless_for_the_client(result(&call)?, &request),
            Ok(call) => result(&call),
            Err(refusal) if about(&refusal, "header").is_some() => Err(Error::new(HEADER_MISMATCH, refusal.message())),
            Err(refusal) => match reason_of(&refusal).filter(is_for_the_model) {
                Some(reason) => {
                    Ok(failure(refusal.message()).with("_meta", json!({CALL_KEY: {"reason": reason_name(reason)}})))
                }
                None => Err(refusal.into()),
            },
        }
    }

    /// A server's JSON-RPC error reaches us as a failed result. One about a `requestState` or a link is not the model's to mend.
    fn unless_for_the_client(&self, result: Object, request: &CallToolRequest) -> Result<Object, Error> {
        let meta = result.get::<Object>("_meta").unwrap_or_default();
        let code = match meta.get(RPC_ERROR_KEY) {
            Some(INVALID_PARAMS) if self.stateless && request.request_state.is_some() => INVALID_PARAMS,
            Some(URL_ELICITATION_REQUIRED) if !self.stateless && self.peer.abilities.has("url") => {
                URL_ELICITATION_REQUIRED
            }
            _ => return Ok(result),
        };
        let text = result.get::<[Object; 1]>("content").and_then(|[part]| part.get::<String>("text"));
        Err(Error::new(code, text.unwrap_or_default()).with_servers_data(meta.text(RPC_DATA_KEY)))
    }

    pub async fn call_tool(&self, params: &Object, request: &CallToolRequest) -> crate::Result<CallToolResponse> {
        let call = |mut client: Client, session_id| {
            let arguments_json = params.text("arguments").unwrap_or_default().into();
            let request = CallToolRequest { session_id, arguments_json, ..request.clone() };
            async move {
                let call = match self.request.meta.text("progressToken") {
                    _ if self.asks_for_task() => Box::pin(start_call(client, request)).await?,
                    Some(_) => Box::pin(self.stream(client, request)).await?,
                    None => client.call_tool(patient(request)).await?.into_inner(),
                };
                heavy::begin_if_large(call.result_json.len()).await;
                Ok(call)
            }
        };
        self.peer.access.run(call).await
    }

    async fn stream(&self, mut client: Client, call: CallToolRequest) -> crate::Result<CallToolResponse> {
        // The two messages have the same fields.
        let request = StreamToolCallRequest::decode(&*call.encode_to_vec()).map_err(internal)?;
        let mut events = client.stream_tool_call(patient(request)).await?.into_inner();
        loop {
            match events.message().await?.ok_or_else(|| internal("a call's stream ended without a result"))?.event {
                Some(Event::Progress(step)) => self.report(step).await,
                Some(Event::Result(call)) => return Ok(call),
                None => {}
            }
        }
    }

    async fn report(&self, step: ToolProgress) {
        let Some(token) = self.request.meta.get::<Value>("progressToken") else { return };
        let mut params = json!({"progressToken": token, "progress": step.progress});
        if let Some(total) = step.total {
            params["total"] = total.into();
        }
        if !step.message.is_empty() {
            params["message"] = step.message.into();
        }
        // A client that has gone cancels the call by itself.
        let _ = self.out.send(Outgoing::interim(None, "notifications/progress", params)).await;
    }
}

pub fn result(call: &CallToolResponse) -> Result<Object, Error> {
    let result = match call.outcome() {
        Outcome::Unknown => {
            failure("An earlier call with this idempotency key gave no result. It may have had its effect.")
        }
        _ => Object::parse(&call.result_json).map_err(internal)?,
    };
    // One of capmesh's own tools is no call.
    if call.call_id.is_empty() {
        return Ok(result);
    }
    let mut about = json!({"id": call.call_id, "outcome": call.outcome().as_str_name().trim_start_matches("OUTCOME_")});
    if !call.code.is_empty() {
        about["code"] = call.code.as_str().into();
    }
    if call.replayed {
        about["replayed"] = true.into();
    }
    let meta = result.get::<Object>("_meta").unwrap_or_default().with(CALL_KEY, about);
    Ok(result.with("_meta", meta))
}

/// Before 2026-07-28 structured content must be an object, and the official clients reject a result with any other.
pub fn for_older_client(result: Object) -> Object {
    let Some(data) = result.text("structuredContent").filter(|data| !data.starts_with('{')) else { return result };
    let mut parts = result.get::<Vec<Object>>("content").unwrap_or_default();
    let holds_it = |part: &Object| {
        let text = part.get::<String>("text").unwrap_or_default();
        text == data || text.parse::<Value>().is_ok_and(|text| data.parse().is_ok_and(|data: Value| data == text))
    };
    if !parts.iter().any(holds_it) {
        parts.push(Object::default().with("type", "text").with("text", data));
    }
    result.without("structuredContent").with("content", parts)
}

pub fn failure(text: &str) -> Object {
    Object::default().with("content", json!([{"type": "text", "text": text}])).with("isError", true)
}

/// A key of the wrong type must not pass for no key.
fn text(object: &Object, name: &str) -> Result<Option<String>, Error> {
    let wrong = || Error::new(INVALID_PARAMS, format!("`{name}` must be a string"));
    object.text(name).map(|_| object.get(name).ok_or_else(wrong)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_client_gets_data_that_is_no_object_once_and_as_text() {
        let older = |result: Value| json!(for_older_client(Object::parse(&result.to_string()).unwrap()));
        let text = |text: &str| json!({"type": "text", "text": text});
        let repeated = json!({"content": [text("[ 1 ]")], "structuredContent": [1]});
        assert_eq!(older(repeated), json!({"content": [text("[ 1 ]")]}));
        let summed_up = json!({"content": [text("One row")], "structuredContent": [1]});
        assert_eq!(older(summed_up), json!({"content": [text("One row"), text("[1]")]}));
        let object = json!({"content": [], "structuredContent": {"a": 1}});
        assert_eq!(older(object.clone()), object);
    }
}
