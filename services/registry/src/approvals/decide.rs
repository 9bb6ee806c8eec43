//! A person's decision. Only one can change a pending row, and only the one that did runs the call.

use std::{pin::pin, sync::Arc};

use capmesh_platform::{
    database::{Sql, db_error},
    error::{conflict, denied},
    identity::Bearer,
    ids::CapabilityRef,
};
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{ApprovalState, CallToolRequest, KeyKind, Outcome},
};
use serde_json::json;
use uuid::Uuid;

use super::{Approvals, StoredCall};
use crate::{
    Result, audit, input,
    lease::{self, LEASE},
    outcome::{self, End, reason},
    sessions::Session,
};

const MAX_NOTE_BYTES: usize = 1 << 10;

pub struct Decision {
    pub bearer: Bearer,
    pub call_id: String,
    pub decider: Caller,
    pub note: String,
}

/// A stored call that a person has approved, of exactly this tool.
pub struct Approved {
    pub call_id: Uuid,
    pub capability: CapabilityRef,
    pub tool: String,
}

impl Approvals {
    pub async fn deny(&self, mut decision: Decision) -> Result<StoredCall> {
        let stored = self.undecided(&mut decision).await?;
        self.record(&decision, stored.id, false).await
    }

    /// `run` takes the call through the pipeline.
    pub async fn approve<F: Future<Output = End>>(
        &self,
        mut decision: Decision,
        run: impl FnOnce(Bearer, Arc<Session>, CallToolRequest, Approved) -> F,
    ) -> Result<StoredCall> {
        let stored = self.undecided(&mut decision).await?;
        let session = self.sessions.renewed_session(stored.session.0).await?;
        let stored = self.record(&decision, stored.id, true).await?;
        let request = CallToolRequest {
            capability_id: stored.capability.id().into(),
            tool: stored.exposed_name,
            arguments_json: stored.arguments,
            input_responses_json: stored.input_responses,
            request_state: stored.request_state,
            idempotency_key: stored.idempotency_key,
            ..Default::default()
        };
        let (id, bearer) = (stored.id, Bearer::on_behalf_of(&stored.key_id, None));
        let approved = Approved { call_id: id, capability: stored.capability, tool: stored.tool };
        let renewal = "UPDATE approvals SET running_until = now() + $2 WHERE id = $1 AND approved AND outcome IS NULL";
        match lease::hold(&self.pool, renewal, id, pin!(run(bearer, session, request, approved))).await {
            End::Answered(response) => {
                let bytes = response.result_json.len();
                let done = self.finish(id, response.outcome(), Some(response.result_json)).await;
                done.inspect(|done| self.count_approval(done, bytes))
            }
            End::Lost(_) => self.finish(id, Outcome::Unknown, None).await,
            End::Refused(refusal) => {
                let reopened = self.reopen(id).await?;
                let again = json!({"expires_at": reopened.expires_at, "rule": null, "reason": reason(&refusal)});
                self.events.announce(&self.pool, reopened.event("approval.pending", again)).await?;
                let detail = json!({"call_id": id, "reason": reason(&refusal)});
                let entry = reopened.session.audit_entry("approval.reopen", &decision.bearer, detail);
                self.audit.place().await?.commit(entry.about(reopened.capability.id())).await.and(Err(refusal))
            }
        }
    }

    /// The pending call, if this decider may decide it.
    async fn undecided(&self, decision: &mut Decision) -> Result<StoredCall> {
        let Decision { bearer, call_id, decider, note } = decision;
        bearer.one_of(&[KeyKind::Admin, KeyKind::Owner, KeyKind::Backend])?;
        let stored = self.get(bearer, call_id).await?;
        input::names(&[("decider.user_id", &decider.user_id)])?;
        input::at_most("note", note.len(), MAX_NOTE_BYTES, "bytes")?;
        if bearer.kind() == KeyKind::Backend && (decider.kind.is_empty() || decider.user_id.is_empty()) {
            return Err(denied("a backend key must name the person who decides, with a kind and a user_id"));
        }
        if decider.kind.is_empty() {
            decider.kind = "operator".into();
        }
        if !["user", "operator"].contains(&decider.kind.as_str()) {
            return Err(denied("only a person decides: the decider's kind is user or operator"));
        }
        if [&stored.key_id, &stored.session.key_id].iter().any(|own| *own == bearer.id()) {
            return Err(denied("the key that made a call cannot decide it; use another key"));
        }
        match stored.state() {
            ApprovalState::Pending => Ok(stored),
            ApprovalState::Expired => Err(conflict("the call has expired")),
            ApprovalState::Denied => Err(conflict("the call has been denied")),
            _ => Err(conflict("the call has been approved already")),
        }
    }

    async fn record(&self, decision: &Decision, id: Uuid, approved: bool) -> Result<StoredCall> {
        let Decision { bearer, decider, note, .. } = decision;
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        let stored: Option<StoredCall> = sqlx::query_as(
            "UPDATE approvals SET approved = $2, decided_at = now(), decider_key_id = $3, decider_kind = $4,
                 decider_user_id = $5, note = $6, running_until = now() + $7,
                 session = CASE WHEN $2 THEN session ELSE session - 'secrets' END
             WHERE id = $1 AND approved IS NULL AND expires_at > now() RETURNING *, now()",
        )
        .optional(&mut *transaction, (id, approved, bearer.id(), &decider.kind, &decider.user_id, note, LEASE))
        .await?;
        let stored = stored.ok_or_else(|| conflict("the call has just been decided, or has expired"))?;
        let action = if approved { "approval.approve" } else { "approval.deny" };
        let entry = audit::Entry {
            caller_kind: decider.kind.clone(),
            caller_user_id: decider.user_id.clone(),
            tool: stored.tool.clone(),
            ..stored.session.audit_entry(action, bearer, json!({"call_id": id, "note": note}))
        };
        self.audit.record(&mut *transaction, entry.about(stored.capability.id())).await?;
        let decided =
            json!({"approved": approved, "decider": {"kind": decider.kind, "user_id": decider.user_id}, "note": note});
        self.events.announce(&mut *transaction, stored.event("approval.decided", decided)).await?;
        transaction.commit().await.map_err(db_error)?;
        Ok(stored)
    }

    async fn finish(&self, id: Uuid, outcome: Outcome, result: Option<String>) -> Result<StoredCall> {
        let query = sqlx::query_as(
            "UPDATE approvals SET outcome = $2, result = $3, session = session - 'secrets' WHERE id = $1
             RETURNING *, now()",
        );
        let stored = query.bind(id).bind(outcome::name(outcome)).bind(result).fetch_one(&self.pool).await;
        let stored: StoredCall = stored.map_err(|error| {
            tracing::error!(%error, call = %id, "cannot store an approved call's result");
            outcome::unrecorded()
        })?;
        // A background call tells of its own end.
        if stored.background_timeout_s.is_none() {
            let finished = || stored.event("call.finished", json!({"outcome": outcome::name(outcome)}));
            self.events.announce_once(&stored.session.tenant, &format!("finished {id}"), finished).await;
        }
        Ok(stored)
    }

    /// The tool certainly did not run. If this fails the lease runs out, and the call errs on the side of not running.
    async fn reopen(&self, id: Uuid) -> Result<StoredCall> {
        let query = sqlx::query_as(
            "UPDATE approvals SET approved = NULL, decided_at = NULL, decider_key_id = '', decider_kind = '',
                 decider_user_id = '', note = '', running_until = NULL
             WHERE id = $1 RETURNING *, now()",
        );
        query.one(&self.pool, (id,)).await
    }
}
