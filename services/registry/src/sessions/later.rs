//! Reading a call that has outlasted its request: one that waited for approval, or ran in the background.

use std::sync::Arc;

use capmesh_platform::{
    error::denied,
    identity::{Bearer, Scope},
};
use capmesh_proto::registry::v1::{GetCallResponse, KeyKind, Outcome};
use serde_json::json;

use super::{Need, Session, Sessions};
use crate::{Result, audit, input, outcome};

/// Who made a call.
pub struct Maker<'a> {
    pub tenant: &'a Scope,
    /// The subject, or "owner".
    pub holder: &'a str,
    pub conversation_id: &'a str,
    pub key_id: &'a str,
}

impl Maker<'_> {
    pub fn check_key(&self, bearer: &Bearer) -> Result<()> {
        bearer.tenant(self.tenant)?;
        match bearer.kind() {
            KeyKind::Subject if self.key_id != bearer.id() => Err(denied("this key did not make that call")),
            KeyKind::Backend if self.holder == "owner" => Err(denied("a backend key cannot reach the owner's calls")),
            _ => Ok(()),
        }
    }
}

impl Sessions {
    /// A session of the same subject or, without one, of the same conversation.
    pub async fn session_of(&self, maker: &Maker<'_>, bearer: &Bearer, id: &str) -> Result<Arc<Session>> {
        let session = self.session(bearer, id, Need::Use).await?;
        let same_holder = session.tenant == *maker.tenant && session.holder() == maker.holder;
        if !same_holder || maker.holder.is_empty() && session.conversation_id != maker.conversation_id {
            return Err(denied("that call was made by another subject"));
        }
        Ok(session)
    }

    /// Records that a turn has the result, as a replay would.
    pub async fn hand_over(
        &self,
        bearer: &Bearer,
        session: &Session,
        turn_id: &str,
        call: &GetCallResponse,
        receipt: bool,
    ) -> Result<()> {
        input::names(&[("turn_id", turn_id)])?;
        if call.outcome() != Outcome::Succeeded {
            return Ok(());
        }
        let detail = json!({"replay_of": call.call_id, "owner": session.owner});
        let entry = audit::Entry {
            turn_id: turn_id.into(),
            tool: call.tool.clone(),
            result: outcome::name(Outcome::Succeeded).into(),
            receipt,
            ..session.audit_entry("call", bearer, detail).about(&call.capability_id)
        };
        self.audit.place_for(bearer, &session.tenant).await?.commit(entry).await
    }
}
