//! Sessions: one subject's or the owner's view of the tools, with its grants frozen.

mod explain;
mod grpc;
mod listing;
mod open;
mod resources;
mod unattended;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capmesh_platform::{
    database::db_error,
    error::{Reason, denied, fail, internal},
    identity::Bearer,
};
use capmesh_proto::{
    common::v1::{CallContext, Caller, FrozenSettings, Visitor},
    registry::v1::KeyKind,
};
use chrono::{DateTime, Utc};
pub use open::{MAX_ROLES, opening};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sqlx::types::Json;
pub use unattended::on_behalf_of;

use crate::{
    Registry, Result,
    access::{Grant, Reach},
    fresh::Cached,
    input,
    view::{Audience, Entry},
};

/// Stored as JSON, so a new field needs a default.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub id: String,
    pub tenant: String,
    /// The key that opened it.
    pub key_id: String,
    pub subject: String,
    pub owner: bool,
    pub roles: Vec<String>,
    /// Whether a backend chose `roles`. Otherwise they are the subject's registered ones and `claimed_roles`.
    named_roles: bool,
    /// An access token's.
    claimed_roles: Vec<String>,
    pub conversation_id: String,
    pub caller_kind: String,
    pub caller_user_id: String,
    visitor_name: String,
    visitor_email: String,
    pub grants: Vec<Grant>,
    pub deny: Vec<Grant>,
    pub permissions: BTreeSet<String>,
    corpus_scope: Option<Reach>,
    /// By capability reference, as is `secrets`.
    settings: BTreeMap<String, Frozen>,
    /// Sealed by config, in hex.
    secrets: BTreeMap<String, String>,
    expires_at: DateTime<Utc>,
    #[serde(skip)]
    closed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct Frozen {
    role_values: String,
    capability_config: String,
}

impl Cached for Arc<Session> {
    fn tenant(&self) -> &str {
        &self.tenant
    }

    /// It ends with the key that opened it.
    fn group(&self) -> &str {
        &self.key_id
    }

    fn bytes(&self) -> usize {
        size_of::<Session>() + 2 * Session::bytes(self)
    }
}

/// What a request does with a session.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Read,
    Use,
}

impl Session {
    /// Its size as JSON.
    pub fn bytes(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |json| json.len())
    }

    pub fn audience(&self) -> Audience {
        if self.owner { Audience::Owner } else { Audience::Visitor }
    }

    /// Whom its conversation is bound to.
    pub fn holder(&self) -> &str {
        if self.owner { "owner" } else { &self.subject }
    }

    pub fn context(&self, entry: &Entry) -> CallContext {
        let frozen = match self.settings.get(&entry.reference) {
            Some(frozen) => FrozenSettings {
                role_values_json: frozen.role_values.clone(),
                capability_config_json: frozen.capability_config.clone(),
            },
            // It has no role settings, or came after the session opened.
            None => {
                let defaults = entry.manifest().role_config.iter().map(|each| (each.key.clone(), each.default.clone()));
                let defaults = Value::from(defaults.collect::<Map<_, _>>());
                FrozenSettings { role_values_json: String::new(), capability_config_json: defaults.to_string() }
            }
        };
        CallContext {
            tenant: self.tenant.clone(),
            subject: self.subject.clone(),
            owner: self.owner,
            roles: self.roles.clone(),
            conversation_id: self.conversation_id.clone(),
            caller: Some(Caller { kind: self.caller_kind.clone(), user_id: self.caller_user_id.clone() }),
            visitor: Some(Visitor { name: self.visitor_name.clone(), email: self.visitor_email.clone() }),
            corpus_scope: self.corpus_scope.clone().map(Into::into),
            frozen: Some(frozen),
            ..Default::default()
        }
    }

    pub fn sealed_secrets(&self, entry: &Entry) -> Result<Vec<u8>> {
        self.secrets.get(&entry.reference).map_or(Ok(Vec::new()), hex::decode).map_err(internal)
    }

    pub fn check_open(&self) -> Result<()> {
        match (self.closed, self.expires_at <= Utc::now()) {
            (true, _) => Err(fail(Reason::SessionExpired, "the session was closed")),
            (_, true) => Err(fail(Reason::SessionExpired, "the session has expired")),
            _ => Ok(()),
        }
    }

    fn check_key(&self, bearer: &Bearer, need: Need) -> Result<()> {
        bearer.tenant(&self.tenant)?;
        let allowed = match bearer.kind() {
            KeyKind::Admin => true,
            KeyKind::Backend => !self.owner,
            KeyKind::Owner => self.owner || need == Need::Read,
            KeyKind::Viewer => need == Need::Read,
            // Not just any session of its subject: a backend may have given that one wider roles.
            KeyKind::Subject => self.key_id == bearer.id(),
            KeyKind::Unspecified => false,
        };
        if allowed { Ok(()) } else { Err(denied("this key may not use this session")) }
    }
}

impl Registry {
    /// An open session that the key may read or use.
    pub async fn session(&self, bearer: &Bearer, id: &str, need: Need) -> Result<Arc<Session>> {
        let session = self.session_even_if_ended(bearer, id, need).await?;
        session.check_open().map(|()| session)
    }

    pub async fn session_even_if_ended(&self, bearer: &Bearer, id: &str, need: Need) -> Result<Arc<Session>> {
        if need == Need::Use && bearer.kind() == KeyKind::Viewer {
            return Err(denied("a viewer key can only read"));
        }
        input::names(&[("session_id", id)])?;
        let read = |_| async {
            // The join covers a session that was being opened while its key was revoked. An access token has no row.
            let row: Option<(Json<Session>, bool)> = sqlx::query_as(
                "SELECT frozen, closed OR revoked_at IS NOT NULL FROM sessions s LEFT JOIN keys ON keys.id = key_id
                 WHERE s.id = $1",
            )
            .bind(id)
            .fetch_optional(&self.pool)
            .await
            .map_err(db_error)?;
            let (Json(session), closed) =
                row.ok_or_else(|| fail(Reason::SessionExpired, "there is no such session"))?;
            Ok(Arc::new(Session { closed, ..session }))
        };
        let session = self.sessions.get(id, read).await?;
        session.check_key(bearer, need).map(|()| session)
    }
}
