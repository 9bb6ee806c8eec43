//! The one mapping from a refusal to its HTTP status and text.

use axum::{
    Json,
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use capmesh_platform::error::{Reason, reason_name, reason_of, violations};
use serde_json::{Value, json};
use tonic::Status;

pub struct Problem {
    status: StatusCode,
    body: Value,
}

impl Problem {
    pub fn new(status: StatusCode, text: &str) -> Self {
        Self { status, body: json!({"error": text}) }
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.body[field] = value.into();
        self
    }
}

impl From<Status> for Problem {
    fn from(refusal: Status) -> Self {
        let reason = reason_of(&refusal).unwrap_or(Reason::Internal);
        let (status, text) = match reason {
            Reason::Unauthenticated | Reason::SessionExpired => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Reason::UnknownTool => (StatusCode::NOT_FOUND, "unknown capability"),
            Reason::CapabilityDisabled => (StatusCode::NOT_FOUND, "plugin not enabled"),
            Reason::NotFound => (StatusCode::NOT_FOUND, "not found"),
            Reason::PermissionDenied => (StatusCode::FORBIDDEN, "permission denied"),
            Reason::RuleDenied => (StatusCode::FORBIDDEN, "rule denied"),
            Reason::IdempotencyMismatch => (StatusCode::UNPROCESSABLE_ENTITY, "idempotency mismatch"),
            Reason::DependencyUnmet => (StatusCode::FAILED_DEPENDENCY, "dependency unmet"),
            Reason::AuthRequired => (StatusCode::FAILED_DEPENDENCY, "auth required"),
            Reason::CredentialsRejected => (StatusCode::FAILED_DEPENDENCY, "credentials rejected"),
            Reason::ToolWithheld => (StatusCode::FAILED_DEPENDENCY, "tool withheld"),
            Reason::InvalidInput | Reason::LimitExceeded => (StatusCode::BAD_REQUEST, "invalid input"),
            Reason::QuotaExhausted => (StatusCode::TOO_MANY_REQUESTS, "quota_exhausted"),
            Reason::Conflict => (StatusCode::CONFLICT, "conflict"),
            Reason::Cancelled => (StatusCode::CONFLICT, "cancelled"),
            Reason::CapabilityUnavailable | Reason::Overloaded | Reason::CheckFailed | Reason::ServiceUnavailable => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Reason::Timeout => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
            Reason::CapabilityCrashed => (StatusCode::BAD_GATEWAY, "capability crashed"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal error"),
        };
        let problem = Self::new(status, text).with("reason", reason_name(reason));
        if status.is_server_error() && reason != Reason::Overloaded {
            // Such a message may quote a server, or name an address inside the mesh.
            tracing::warn!(reason = reason_name(reason), cause = refusal.message(), "a request failed");
            return problem;
        }
        let issues = violations(&refusal).into_iter().map(|(path, message)| json!({"path": path, "message": message}));
        let (problem, issues) = (problem.with("detail", refusal.message()), issues.collect::<Vec<_>>());
        if issues.is_empty() { problem } else { problem.with("issues", issues) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let retry = (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (self.status, retry, Json(self.body)).into_response()
    }
}
