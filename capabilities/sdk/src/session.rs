//! What the host says about the session behind a call.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Who a call is for. The host sends it only to a capability that names host ops. What is absent is empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Session {
    #[serde(rename = "owner_id")]
    pub tenant: String,
    /// `code`, `api_key` or `user`.
    pub subject_kind: String,
    pub subject_id: String,
    pub conversation_id: String,
    /// `code`, `api` or `public`.
    pub mode: String,
    pub visitor_name: String,
    pub visitor_email: String,
    pub role_id: String,
    pub corpus_scope: Value,
    #[serde(deserialize_with = "null_as_default")]
    pub caller: Caller,
    pub call_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub idempotency_key: String,
    capability_config: Map<String, Value>,
    pub(crate) call_token: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Caller {
    /// `user`, `operator`, `ai` or `machine`.
    pub kind: String,
    #[serde(deserialize_with = "null_as_default")]
    pub user_id: String,
}

impl Session {
    /// Such as `code:spring`; `None` in an anonymous or owner session. Compare this rather than `subject_id`, which
    /// subjects of different kinds can share.
    pub fn subject(&self) -> Option<String> {
        (!self.subject_id.is_empty()).then(|| format!("{}:{}", self.subject_kind, self.subject_id))
    }

    /// The keys of `role_config`, as they were when the session opened.
    pub fn role_settings<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.capability_config)
            .map_err(|error| Error::failed("not_configured", format!("cannot read the role settings: {error}")))
    }
}

fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
