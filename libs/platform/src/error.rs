//! The one mapping from an error's reason to its gRPC status.

use std::{collections::HashMap, fmt::Display, time::Duration};

pub use capmesh_proto::common::v1::ErrorReason as Reason;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

const DOMAIN: &str = "capmesh";
const PREFIX: &str = "ERROR_REASON_";
/// A status travels in HTTP/2 headers, percent-encoded and again in its details, and many clients take only 8 KiB.
const MAX_MESSAGE_BYTES: usize = 1200;
const MAX_VIOLATIONS: usize = 8;
const MAX_VIOLATION_BYTES: usize = 200;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub fn fail(reason: Reason, message: impl Display) -> Status {
    with_details(reason, &message.to_string(), ErrorDetails::new(), HashMap::new())
}

/// As [`fail`], with one entry in the `ErrorInfo`'s metadata.
pub fn fail_about(reason: Reason, message: impl Display, key: &str, value: &str) -> Status {
    with_details(reason, &message.to_string(), ErrorDetails::new(), [(key.into(), value.into())].into())
}

/// Keeps the `ErrorInfo`'s metadata.
pub fn reworded(status: &Status, reason: Reason, message: &str) -> Status {
    let about = status.get_details_error_info().map(|info| info.metadata).unwrap_or_default();
    with_details(reason, message, ErrorDetails::new(), about)
}

/// An entry of the `ErrorInfo`'s metadata.
pub fn about(status: &Status, key: &str) -> Option<String> {
    status.get_details_error_info()?.metadata.remove(key)
}

pub fn invalid(message: impl Display) -> Status {
    fail(Reason::InvalidInput, message)
}

pub fn denied(message: impl Display) -> Status {
    fail(Reason::PermissionDenied, message)
}

pub fn not_found(message: impl Display) -> Status {
    fail(Reason::NotFound, message)
}

pub fn conflict(message: impl Display) -> Status {
    fail(Reason::Conflict, message)
}

pub fn exceeded(message: impl Display) -> Status {
    fail(Reason::LimitExceeded, message)
}

/// INVALID_INPUT for `(field, description)` pairs. The message repeats them for clients that read no details.
pub fn invalid_fields(violations: impl IntoIterator<Item = (String, String)>) -> Status {
    let violations: Vec<_> = violations
        .into_iter()
        .take(MAX_VIOLATIONS)
        .map(|(field, text)| FieldViolation::new(cut(&field, MAX_VIOLATION_BYTES), cut(&text, MAX_VIOLATION_BYTES)))
        .collect();
    let lines: Vec<_> = violations.iter().map(|each| format!("{}: {}", each.field, each.description)).collect();
    with_details(Reason::InvalidInput, &lines.join("; "), ErrorDetails::with_bad_request(violations), HashMap::new())
}

/// The `(field, description)` pairs of a status made by [`invalid_fields`].
pub fn violations(status: &Status) -> Vec<(String, String)> {
    let fields = status.get_details_bad_request().map(|details| details.field_violations).unwrap_or_default();
    fields.into_iter().map(|each| (each.field, each.description)).collect()
}

/// Logs the cause, and tells the caller nothing of it.
pub fn internal(cause: impl Display) -> Status {
    tracing::error!(%cause, "internal error");
    fail(Reason::Internal, "internal error")
}

/// `None` for a status that no capmesh service made, such as a broken connection's.
pub fn reason_of(status: &Status) -> Option<Reason> {
    reason_named(&status.get_details_error_info()?.reason)
}

/// The name in `ErrorInfo.reason`.
pub fn reason_name(reason: Reason) -> &'static str {
    &reason.as_str_name()[PREFIX.len()..]
}

pub fn reason_named(name: &str) -> Option<Reason> {
    Reason::from_str_name(&format!("{PREFIX}{name}"))
}

/// Gives an `ErrorInfo` to a status that tonic made itself.
pub(crate) fn with_reason(status: &Status) -> Status {
    let reason = match status.code() {
        Code::OutOfRange | Code::ResourceExhausted => Reason::LimitExceeded,
        Code::InvalidArgument => Reason::InvalidInput,
        Code::DeadlineExceeded => Reason::Timeout,
        Code::Cancelled => Reason::Cancelled,
        Code::Unimplemented => {
            let details = ErrorDetails::with_error_info(reason_name(Reason::NotFound), DOMAIN, HashMap::new());
            return Status::with_error_details(Code::Unimplemented, "this address serves no such method", details);
        }
        Code::Internal if status.message().starts_with("failed to decode") => Reason::InvalidInput,
        _ => Reason::Internal,
    };
    fail(reason, status.message())
}

fn with_details(reason: Reason, message: &str, mut details: ErrorDetails, about: HashMap<String, String>) -> Status {
    details.set_error_info(reason_name(reason), DOMAIN, about);
    if reason == Reason::Overloaded {
        details.set_retry_info(Some(RETRY_AFTER));
    }
    Status::with_error_details(code(reason), cut(message, MAX_MESSAGE_BYTES), details)
}

fn code(reason: Reason) -> Code {
    match reason {
        Reason::Unauthenticated | Reason::SessionExpired => Code::Unauthenticated,
        Reason::PermissionDenied | Reason::NotDeclared | Reason::RuleDenied => Code::PermissionDenied,
        Reason::UnknownTool | Reason::CapabilityDisabled | Reason::NotFound => Code::NotFound,
        Reason::IdempotencyMismatch | Reason::Conflict => Code::AlreadyExists,
        Reason::DependencyUnmet
        | Reason::ToolWithheld
        | Reason::CallCycle
        | Reason::AuthRequired
        | Reason::CredentialsRejected => Code::FailedPrecondition,
        Reason::InvalidInput | Reason::LimitExceeded => Code::InvalidArgument,
        Reason::QuotaExhausted => Code::ResourceExhausted,
        Reason::CapabilityUnavailable | Reason::Overloaded | Reason::CheckFailed | Reason::ServiceUnavailable => {
            Code::Unavailable
        }
        Reason::Timeout => Code::DeadlineExceeded,
        Reason::CapabilityCrashed => Code::Unknown,
        Reason::Cancelled => Code::Cancelled,
        Reason::Internal | Reason::Unspecified => Code::Internal,
    }
}

fn cut(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}...", &text[..text.floor_char_boundary(bytes)]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_survives_the_status() {
        let status = fail(Reason::QuotaExhausted, "spent");
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert_eq!(status.get_details_error_info().unwrap().reason, "QUOTA_EXHAUSTED");
        assert_eq!(reason_of(&status), Some(Reason::QuotaExhausted));
    }

    #[test]
    fn a_huge_refusal_still_fits_in_headers() {
        let status = invalid_fields((0..1000).map(|_| ("é".repeat(9000), "é".repeat(9000))));
        let mut headers = http::HeaderMap::new();
        status.add_header(&mut headers).unwrap();
        assert!(headers.values().map(|value| value.len()).sum::<usize>() < 10_000);
    }
}
