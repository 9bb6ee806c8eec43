//! Why an op failed, and how much of that a child may learn.

use std::{error::Error, time::Duration};

use capmesh_platform::{
    account,
    database::db_error,
    error::{Reason, fail, reason_of},
    heavy,
};
use capmesh_proto::hostdesk::v1::OpError;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonic::Status;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub enum Fault {
    Invalid(String),
    OverLimit(String),
    /// A shorter prompt may succeed.
    #[error("the prompt is too long for the model")]
    TooLong,
    NotFound(String),
    Conflict(String),
    Forbidden(String),
    QuotaExhausted(String),
    /// The owner must act. The text names hosts and accounts, so it is for the log and the owner only.
    NotConfigured(String),
    /// May pass by itself. The text is for the log and the owner only.
    Unavailable(String),
}

impl Fault {
    /// An outage, with the whole chain of causes: the outermost alone rarely says what happened.
    pub fn outage(error: impl Error) -> Self {
        let mut text = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        Self::Unavailable(text)
    }

    /// Whether the request was sound, so that the same one may succeed later.
    pub fn is_environmental(&self) -> bool {
        matches!(self, Self::NotConfigured(_) | Self::Unavailable(_))
    }

    /// `what` is the connector or op that failed.
    pub fn for_child(self, what: &str) -> OpError {
        let (code, message) = match self {
            Self::Invalid(text) | Self::OverLimit(text) => ("invalid", text),
            Self::TooLong => ("too_long", self.to_string()),
            Self::NotFound(text) => ("not_found", text),
            Self::Conflict(text) => ("conflict", text),
            Self::Forbidden(text) => ("forbidden", text),
            Self::QuotaExhausted(text) => ("quota_exhausted", text),
            Self::NotConfigured(_) => ("not_configured", format!("{what} is not set up, or its settings were refused")),
            Self::Unavailable(_) => ("unavailable", format!("{what} is unavailable; try again later")),
        };
        OpError { code: code.to_owned(), message }
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        match reason_of(&status) {
            Some(Reason::InvalidInput | Reason::LimitExceeded) => Self::Invalid(status.message().to_owned()),
            _ => Self::Unavailable(status.message().to_owned()),
        }
    }
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        db_error(error).into()
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        let reason = match fault {
            Fault::Invalid(_) => Reason::InvalidInput,
            Fault::OverLimit(_) | Fault::TooLong => Reason::LimitExceeded,
            Fault::NotFound(_) => Reason::NotFound,
            Fault::Conflict(_) => Reason::Conflict,
            Fault::Forbidden(_) => Reason::PermissionDenied,
            Fault::QuotaExhausted(_) => Reason::QuotaExhausted,
            Fault::NotConfigured(_) => Reason::DependencyUnmet,
            Fault::Unavailable(_) => Reason::CheckFailed,
        };
        fail(reason, fault)
    }
}

/// Reads a child's arguments, naming the field that is wrong. A null counts as absent, as many clients mean it.
pub fn arguments<T: DeserializeOwned>(value: Value) -> Result<T, Fault> {
    let mut fields = match value {
        Value::Null => serde_json::Map::new(),
        Value::Object(fields) => fields,
        _ => return Err(Fault::Invalid("the arguments must be an object".into())),
    };
    fields.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| Fault::Invalid(error.to_string()))
}

pub fn at_most(what: &str, size: usize, limit: usize, unit: &str) -> Result<(), Fault> {
    if size > limit { Err(Fault::OverLimit(format!("{what} is over the limit of {limit} {unit}"))) } else { Ok(()) }
}

/// Bounds the wait for a tenant's server.
pub async fn within<T>(wait: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| Fault::Unavailable(format!("the server gave no answer within {wait:?}"));
    tokio::time::timeout(wait, work).await.map_err(late)?
}

/// Runs work whose cost a tenant's data decides, away from the threads that serve requests.
pub async fn computed<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Fault> {
    let heavy = async {
        heavy::begin().await;
        work()
    };
    tokio::spawn(account::inherit(heavy)).await.map_err(Fault::outage)
}
