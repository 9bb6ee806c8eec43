//! One session, as it is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capmesh_platform::{
    error::{Reason, denied, fail},
    identity::{Bearer, Scope},
    ids::{CapabilityRef, SubjectId},
};
use capmesh_proto::{
    common::v1::{CallContext, Caller, FrozenSettings, Visitor},
    registry::v1::KeyKind,
};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Options;
use crate::{
    Result, audit,
    cache::Cached,
    catalogue::{Audience, Entry, Grant, Reach},
    usage::Spender,
};

/// Stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub id: String,
    pub tenant: Scope,
    /// The key that opened it.
    pub key_id: String,
    pub subject: SubjectId,
    pub owner: bool,
    pub roles: Vec<String>,
    /// Whether a backend chose `roles`. Otherwise they are the subject's registered ones and `claimed_roles`.
    pub(super) named_roles: bool,
    /// An access token's.
    pub(super) claimed_roles: Vec<String>,
    /// The tenant's directory when a `user:` subject's session was opened. Under any other, the session is closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) directory: Option<CapabilityRef>,
    pub conversation_id: String,
    pub caller_kind: String,
    pub caller_user_id: String,
    pub(super) visitor_name: String,
    pub(super) visitor_email: String,
    pub grants: Vec<Grant>,
    pub deny: Vec<Grant>,
    pub permissions: BTreeSet<String>,
    pub(super) corpus_scope: Option<Reach>,
    pub(super) settings: BTreeMap<CapabilityRef, Frozen>,
    /// Sealed by config, in hex.
    pub(super) secrets: BTreeMap<CapabilityRef, String>,
    pub expires_at: DateTime<Utc>,
    #[serde(skip_serializing_if = "Options::is_default")]
    pub options: Options,
    #[serde(skip)]
    pub(super) closed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Frozen {
    pub(super) role_values: String,
    pub(super) capability_config: String,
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

    pub fn spender(&self) -> Spender<'_> {
        // The session of a delivery is no visitor's.
        let is_anonymous = self.holder().is_empty() && !(self.id.is_empty() && self.is_machine());
        let Self { tenant, subject, conversation_id, owner, .. } = self;
        Spender { tenant, subject, conversation_id, owner: *owner, is_anonymous }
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
            tenant: self.tenant.to_string(),
            subject: self.subject.to_string(),
            owner: self.owner,
            roles: self.roles.clone(),
            conversation_id: self.conversation_id.clone(),
            caller: Some(Caller { kind: self.caller_kind.clone(), user_id: self.caller_user_id.clone() }),
            visitor: Some(Visitor { name: self.visitor_name.clone(), email: self.visitor_email.clone() }),
            corpus_scope: self.corpus_scope.clone().map(Into::into),
            frozen: Some(frozen),
            plan: entry.policy.plan.clone(),
            read_only: entry.manifest().is_read_only(),
            ..Default::default()
        }
    }

    pub fn audit_entry(&self, action: &str, bearer: &Bearer, detail: Value) -> audit::Entry {
        audit::Entry {
            subject: self.subject.to_string(),
            caller_kind: self.caller_kind.clone(),
            caller_user_id: self.caller_user_id.clone(),
            session_id: self.id.clone(),
            conversation_id: self.conversation_id.clone(),
            ..audit::Entry::new(action, &self.tenant, bearer.id(), detail)
        }
    }

    pub(super) fn role_values(&self, entry: &Entry) -> &str {
        self.settings.get(&entry.reference).map_or("", |frozen| &frozen.role_values)
    }

    pub fn check_open(&self) -> Result<()> {
        match (self.closed, self.expires_at <= Utc::now()) {
            (true, _) => Err(fail(Reason::SessionExpired, "the session was closed")),
            (_, true) => Err(fail(Reason::SessionExpired, "the session has expired")),
            _ => Ok(()),
        }
    }

    pub(super) fn check_key(&self, bearer: &Bearer, need: Need) -> Result<()> {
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
