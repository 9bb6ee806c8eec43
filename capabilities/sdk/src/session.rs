//! What the host says about the session behind a call.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Who a call is for. The host sends it to a capability that names host ops, or sets `transport.send_context`. What is absent is empty.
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
    pub corpus_scope: CorpusScope,
    pub caller: Caller,
    pub call_id: String,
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
    /// The tenant's own id for the person.
    pub user_id: Option<String>,
    /// The session's roles, in their order.
    pub roles: Vec<String>,
}

/// Which documents the session's roles may read, as globs over URIs. Providers enforce it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CorpusScope {
    pub granted: Vec<String>,
    pub denied: Vec<String>,
    pub published_only: bool,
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
