//! `POST /api/plugins/<capability>/capabilities/<tool>`.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use capmesh_platform::{
    error::{Reason, reason_of},
    heavy,
};
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse, Outcome};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    Gateway,
    access::patient,
    problem::Problem,
    raw::Object,
    sign_in::{SignedIn, Surface, header},
};

pub async fn call(
    State(gateway): State<Arc<Gateway>>,
    Path((capability_id, tool)): Path<(String, String)>,
    request: Request,
) -> Result<Response, Problem> {
    let SignedIn { access, headers, body, .. } = gateway.sign_in(request, Surface::Rest).await?;
    // A bad body is the registry's to refuse, after the checks that come first. This stand-in is no JSON either.
    let arguments = str::from_utf8(&body).unwrap_or("\u{fffd}");
    let request = CallToolRequest {
        capability_id,
        tool,
        turn_id: header(&headers, "capmesh-turn")?,
        idempotency_key: header(&headers, "idempotency-key")?,
        client_capabilities_json: "{}".into(),
        ..Default::default()
    };
    let called = access.run(|mut client, session_id| {
        let request = patient(CallToolRequest { session_id, arguments_json: arguments.into(), ..request.clone() });
        async move { client.call_tool(request).await }
    });
    let call = match called.await {
        Ok(call) => call.into_inner(),
        Err(refusal) if reason_of(&refusal) == Some(Reason::AuthRequired) => {
            let link = Box::pin(access.connection_link(&request.capability_id)).await;
            return Err(link.into_iter().fold(Problem::from(refusal), |problem, url| problem.with("connect_url", url)));
        }
        Err(refusal) => return Err(refusal.into()),
    };
    heavy::begin_if_large(call.result_json.len()).await;
    Ok(answer(&call))
}

fn answer(call: &CallToolResponse) -> Response {
    let problem = |status, text| Problem::new(status, text).with("call_id", &*call.call_id);
    let explained = |problem: Problem| {
        let detail = Object::parse(&data(&call.result_json)).unwrap_or_default().get::<String>("detail");
        detail.into_iter().fold(problem, |problem, detail| problem.with("detail", detail)).into_response()
    };
    let response = match (call.outcome(), call.code.as_str()) {
        (Outcome::Succeeded, _) => ([(CONTENT_TYPE, "application/json")], data(&call.result_json)).into_response(),
        (Outcome::Pending, _) => {
            (StatusCode::ACCEPTED, Json(json!({"status": "pending", "call_id": call.call_id}))).into_response()
        }
        (Outcome::Conflict, code) => problem(StatusCode::CONFLICT, &call.message).with("code", code).into_response(),
        (Outcome::Failed, "not_found") => explained(problem(StatusCode::NOT_FOUND, "not found")),
        (Outcome::Failed, "invalid_args") => explained(problem(StatusCode::BAD_REQUEST, "invalid input")),
        (Outcome::Unknown, _) => problem(StatusCode::BAD_GATEWAY, "outcome unknown").into_response(),
        (Outcome::InputRequired, _) => problem(StatusCode::PRECONDITION_REQUIRED, "input required").into_response(),
        _ => problem(StatusCode::INTERNAL_SERVER_ERROR, "internal error").into_response(),
    };
    let id = HeaderValue::try_from(&call.call_id).ok().map(|id| [(HeaderName::from_static("capmesh-call-id"), id)]);
    (id, call.replayed.then_some([("idempotent-replayed", "true")]), response).into_response()
}

/// The structured content; else the sole text, if that is a JSON object or array; else the whole MCP result.
fn data(result_json: &str) -> String {
    let result = Object::parse(result_json).unwrap_or_default();
    let sole_text = || result.get::<[Object; 1]>("content")?[0].get::<String>("text");
    let is_json =
        |text: &String| text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok();
    result
        .text("structuredContent")
        .map(Into::into)
        .or_else(|| sole_text().filter(is_json))
        .unwrap_or_else(|| result_json.into())
}
