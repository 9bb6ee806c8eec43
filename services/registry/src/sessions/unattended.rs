//! Sessions for the calls that no client is making at that moment: deliveries, approved calls and nested calls.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    cipher::random_token,
    error::{Reason, denied, reason_of},
    identity::{Bearer, Scope},
};
use chrono::Utc;

use super::{Need, Options, Session, Sessions, Who};
use crate::Result;

const MACHINE: &str = "machine";
/// Longer than any call in the foreground.
const TTL: Duration = Duration::from_secs(3600);

impl Session {
    pub fn is_machine(&self) -> bool {
        self.caller_kind == MACHINE
    }

    /// For the calls that a running tool makes. Options are for the model. A background call outlasts its session, and is
    /// cancelled if the right to it ends.
    pub fn for_nested_calls(self: Arc<Self>, background: bool) -> Arc<Self> {
        if self.options.is_default() && !background {
            return self;
        }
        let (closed, expires_at) = if background { (false, Utc::now() + TTL) } else { (self.closed, self.expires_at) };
        Arc::new(Self { options: Options::default(), closed, expires_at, ..Self::clone(&self) })
    }
}

impl Sessions {
    /// Nobody, with no role. It has no id and is not stored, since any replica can make it again.
    pub async fn machine_session(&self, tenant: &Scope, conversation_id: &str) -> Result<Arc<Session>> {
        let who = Who { tenant: tenant.to_string(), subject: String::new(), roles: Vec::new(), owner: false };
        Ok(Arc::new(Session {
            conversation_id: conversation_id.into(),
            caller_kind: MACHINE.into(),
            expires_at: Utc::now() + TTL,
            ..self.draft_session(&Bearer::on_behalf_of("", None), who, Need::Use).await?
        }))
    }

    /// A new session for the caller of `old`, with the grants, denials and role settings of today.
    pub async fn renewed_session(&self, old: Session) -> Result<Arc<Session>> {
        if old.id.is_empty() {
            return self.machine_session(&old.tenant, &old.conversation_id).await;
        }
        let bearer = Bearer::on_behalf_of(&old.key_id, Some(old.claimed_roles.clone()));
        let roles = if old.named_roles { old.roles.clone() } else { Vec::new() };
        let who = Who { tenant: old.tenant.to_string(), subject: old.subject.to_string(), roles, owner: old.owner };
        let Session { roles, grants, deny, permissions, corpus_scope, settings, directory, .. } =
            self.draft_session(&bearer, who, Need::Use).await?;
        let (id, expires_at) = (format!("s_{}", random_token()), Utc::now() + TTL);
        let session =
            Session { id, expires_at, roles, grants, deny, permissions, corpus_scope, settings, directory, ..old };
        self.store(&session).await?;
        self.session(&bearer, &session.id, Need::Use).await.map_err(|status| match reason_of(&status) {
            Some(Reason::SessionExpired) => denied("the key that made the call has been revoked"),
            _ => status,
        })
    }
}
