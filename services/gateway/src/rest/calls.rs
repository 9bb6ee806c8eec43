//! Calls of tools, in the foreground or in the background.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Request, State},
    http::{
        HeaderName, HeaderValue, StatusCode,
        header::{CONTENT_TYPE, LOCATION},
    },
    response::{IntoResponse, Response},
};
use capmesh_platform::{
    error::{Reason, about, reason_of},
    heavy,
};
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse, Outcome, ToolProgress};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::parameter;
use crate::{
    Gateway,
    access::{as_response, patient, start_call},
    path::Path,
    problem::Problem,
    raw::Object,
    sign_in::{SignedIn, Surface, header},
};

#[derive(Deserialize)]
pub struct Named {
    #[serde(default, rename = "capability")]
    capability_id: String,
    tool: String,
}

pub async fn call(
    State(gateway): State<Arc<Gateway>>,
    Path(Named { capability_id, tool }): Path<Named>,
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
    let preferences = header(&headers, "prefer")?;
    let in_background = preferences.split([',', ';']).any(|each| each.trim().eq_ignore_ascii_case("respond-async"));
    let called = access.run(|mut client, session_id| {
        let request = CallToolRequest { session_id, arguments_json: arguments.into(), ..request.clone() };
        async move {
            match in_background {
                true => Box::pin(start_call(client, request)).await,
                false => client.call_tool(patient(request)).await.map(tonic::Response::into_inner),
            }
        }
    });
    let call = match called.await {
        Ok(call) => call,
        Err(refusal) if reason_of(&refusal) == Some(Reason::AuthRequired) => {
            let id = about(&refusal, "capability_id").unwrap_or(request.capability_id);
            let link = Box::pin(access.connection_link(&id)).await;
            return Err(link.into_iter().fold(Problem::from(refusal), |problem, url| problem.with("connect_url", url)));
        }
        Err(refusal) => return Err(refusal.into()),
    };
    heavy::begin_if_large(call.result_json.len()).await;
    Ok(answer(&call, None))
}

pub async fn get(
    State(gateway): State<Arc<Gateway>>,
    Path(call_id): Path<String>,
    request: Request,
) -> Result<Response, Problem> {
    let uri = request.uri().clone();
    let SignedIn { access, headers, .. } = gateway.sign_in(request, Surface::Rest).await?;
    let wait = Duration::from_secs(parameter::<u32>(&uri, "wait")?.unwrap_or(0).into());
    let call = access.call(&call_id, &header(&headers, "capmesh-turn")?, wait).await?;
    if call.outcome() == Outcome::Unknown && !call.reason.is_empty() {
        let problem = Problem::new(StatusCode::BAD_GATEWAY, "outcome unknown");
        return Err(problem.with("call_id", call_id).with("reason", call.reason));
    }
    let progress = call.progress.clone();
    Ok(answer(&as_response(call)?, progress))
}

pub async fn cancel(
    State(gateway): State<Arc<Gateway>>,
    Path(call_id): Path<String>,
    request: Request,
) -> Result<StatusCode, Problem> {
    gateway.sign_in(request, Surface::Rest).await?.access.cancel(&call_id).await?;
    Ok(StatusCode::ACCEPTED)
}

fn answer(call: &CallToolResponse, progress: Option<ToolProgress>) -> Response {
    let problem = |status, text| Problem::new(status, text).with("call_id", &*call.call_id);
    let explained = |problem: Problem| {
        let detail = Object::parse(&data(&call.result_json)).unwrap_or_default().get::<String>("detail");
        detail.into_iter().fold(problem, |problem, detail| problem.with("detail", detail)).into_response()
    };
    let response = match (call.outcome(), call.code.as_str()) {
        (Outcome::Succeeded, _) => ([(CONTENT_TYPE, "application/json")], data(&call.result_json)).into_response(),
        (outcome @ (Outcome::Pending | Outcome::Running), _) => {
            let status = if outcome == Outcome::Running { "running" } else { "pending" };
            let mut body = json!({"status": status, "call_id": call.call_id});
            if let Some(ToolProgress { progress, total, message }) = progress {
                body["progress"] = json!({"progress": progress, "total": total, "message": message});
            }
            (StatusCode::ACCEPTED, [(LOCATION, format!("/api/calls/{}", call.call_id))], Json(body)).into_response()
        }
        (Outcome::Conflict, code) => problem(StatusCode::CONFLICT, &call.message).with("code", code).into_response(),
        (Outcome::Failed, _) if let Some(why) = unsaved_files(&call.result_json) => {
            problem(StatusCode::CONFLICT, "files not saved").with("detail", why).into_response()
        }
        (Outcome::Failed, "not_found") => explained(problem(StatusCode::NOT_FOUND, "not found")),
        (Outcome::Failed, "invalid_args") => explained(problem(StatusCode::BAD_REQUEST, "invalid input")),
        (Outcome::Failed, code) if let Some((status, text)) = callers_mistake(code) => {
            explained(problem(status, text).with("code", code))
        }
        (Outcome::Unknown, _) => problem(StatusCode::BAD_GATEWAY, "outcome unknown").into_response(),
        (Outcome::InputRequired, _) => problem(StatusCode::PRECONDITION_REQUIRED, "input required").into_response(),
        _ => problem(StatusCode::INTERNAL_SERVER_ERROR, "internal error").into_response(),
    };
    let id = HeaderValue::try_from(&call.call_id).ok().filter(|id| !id.is_empty());
    let id = id.map(|id| [(HeaderName::from_static("capmesh-call-id"), id)]);
    (id, call.replayed.then_some([("idempotent-replayed", "true")]), response).into_response()
}

fn callers_mistake(code: &str) -> Option<(StatusCode, &'static str)> {
    // A tool's `error` may as well be a sentence, which is not for a subject to read.
    if code.len() > 64 || !code.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return None;
    }
    match Vec::from_iter(code.to_ascii_lowercase().split(['_', '-']))[..] {
        [.., "not", "found"] => Some((StatusCode::NOT_FOUND, "not found")),
        ["invalid", _, ..] => Some((StatusCode::BAD_REQUEST, "invalid input")),
        _ => None,
    }
}

fn unsaved_files(result_json: &str) -> Option<String> {
    Object::parse(result_json).ok()?.get::<Object>("_meta")?.get::<Object>("capmesh/files")?.get("failure")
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
