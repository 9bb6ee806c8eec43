//! How a tool or a host op says no.

use serde::Deserialize;
use serde_json::{Value, json};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A tool's refusal or failure. The model reads both `code` and `detail`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {detail}")]
pub struct Error {
    code: String,
    detail: String,
    conflict: bool,
    more: Vec<(String, Value)>,
}

impl Error {
    /// The request is sound, but the state of things does not allow it. The outcome is `CONFLICT`.
    pub fn conflict(code: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { conflict: true, ..Self::failed(code, detail) }
    }

    /// The outcome is `FAILED`.
    pub fn failed(code: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { code: code.into(), detail: detail.into(), conflict: false, more: Vec::new() }
    }

    /// A failure that the REST route answers with 400.
    pub fn invalid_args(detail: impl Into<String>) -> Self {
        Self::failed("invalid_args", detail)
    }

    /// A failure that the REST route answers with 404.
    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::failed("not_found", detail)
    }

    /// Adds a field to the result, beside the code and the detail.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.more.push((key.into(), value.into()));
        self
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn detail(&self) -> &str {
        &self.detail
    }

    pub fn is_conflict(&self) -> bool {
        self.conflict
    }

    pub(crate) fn to_json(&self) -> Value {
        let key = if self.conflict { "conflict" } else { "error" };
        let own = [("ok", json!(false)), (key, json!(self.code)), ("detail", json!(self.detail))];
        let more = self.more.iter().map(|(key, value)| (key.as_str(), value.clone()));
        own.into_iter().chain(more.filter(|(key, _)| !["ok", "error", "conflict", "detail"].contains(key))).collect()
    }
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        match error.code {
            Code::Conflict => Self::conflict("conflict", error.message),
            Code::Invalid => Self::invalid_args(error.message),
            code => Self::failed(code.as_str(), error.message),
        }
    }
}

/// A host op's failure. `?` passes it on as the tool's own, with the same code, but `invalid_args` for `invalid`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, thiserror::Error)]
#[error("{}: {message}", code.as_str())]
#[non_exhaustive]
pub struct HostError {
    pub code: Code,
    #[serde(rename = "error")]
    pub message: String,
}

impl HostError {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The manifest does not name the op.
    NotDeclared,
    /// The call has ended.
    NoCall,
    Invalid,
    NotFound,
    QuotaExhausted,
    Conflict,
    NotConfigured,
    /// There was no usable answer, so the op may or may not have had its effect.
    Unavailable,
    /// A provider's own code, or the reason for which [`Host::invoke`](crate::Host::invoke) was refused.
    #[serde(untagged)]
    Other(String),
}

impl Code {
    pub fn as_str(&self) -> &str {
        match self {
            Self::NotDeclared => "not_declared",
            Self::NoCall => "no_call",
            Self::Invalid => "invalid",
            Self::NotFound => "not_found",
            Self::QuotaExhausted => "quota_exhausted",
            Self::Conflict => "conflict",
            Self::NotConfigured => "not_configured",
            Self::Unavailable => "unavailable",
            Self::Other(code) => code,
        }
    }
}
