//! Calls that wait for a person. This module stores them and says what became of them; the pipeline runs them.

mod decide;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    database::{Sql, db_error},
    error::{exceeded, not_found},
    heavy,
    identity::{Bearer, Scope},
    ids::CapabilityRef,
    page::Page,
    pool::Pool,
    sweep::Sweep,
    time::timestamp,
};
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{Approval, ApprovalState, CallToolRequest, CallToolResponse, GetCallResponse, KeyKind, Outcome},
};
use chrono::{DateTime, Utc};
pub use decide::{Approved, Decision};
use serde_json::{Value, json};
use sqlx::types::Json;
use uuid::Uuid;

use crate::{
    Base, Result,
    audit::Audit,
    catalogue::{Tool, policy::Rule},
    events::{Event, Events},
    input,
    outcome::{self, host_result},
    sessions::{Gate, Maker, Session, Sessions},
    stored::{Kind, Stored},
    usage::check_room,
};

/// For each subject, for the owner, and for all of a tenant's anonymous sessions together.
const MAX_PENDING: usize = 32;
/// Of what a call gives its tool, all of which a person is asked to read.
const MAX_STORED_BYTES: usize = 64 << 10;

#[derive(sqlx::FromRow)]
pub struct StoredCall {
    pub id: Uuid,
    key_id: String,
    session: Json<Session>,
    turn_id: String,
    capability: CapabilityRef,
    tool: String,
    exposed_name: String,
    arguments: String,
    input_responses: String,
    request_state: Option<String>,
    idempotency_key: String,
    pub receipt: bool,
    background_timeout_s: Option<f64>,
    created_at: DateTime<Utc>,
    expires_at: DateTime<Utc>,
    approved: Option<bool>,
    decided_at: Option<DateTime<Utc>>,
    decider_key_id: String,
    decider_kind: String,
    decider_user_id: String,
    note: String,
    running_until: Option<DateTime<Utc>>,
    outcome: Option<String>,
    /// Lists leave out these two.
    #[sqlx(default)]
    message: String,
    #[sqlx(default)]
    pub result: Option<String>,
    /// The database's clock, which is the one that all replicas share.
    now: DateTime<Utc>,
}

impl StoredCall {
    fn state(&self) -> ApprovalState {
        match self.approved {
            None if self.expires_at > self.now => ApprovalState::Pending,
            None => ApprovalState::Expired,
            Some(false) => ApprovalState::Denied,
            Some(true) if self.outcome.is_none() && self.running_until > Some(self.now) => ApprovalState::Running,
            Some(true) => ApprovalState::Done,
        }
    }

    /// Of a call that is done.
    fn outcome(&self) -> Outcome {
        self.outcome.as_deref().and_then(outcome::named).unwrap_or(Outcome::Unknown)
    }

    /// What its caller is told as of now.
    pub fn response(&self) -> CallToolResponse {
        let conflict = |code: &str, detail: String| {
            outcome::judge(host_result(json!({"ok": false, "conflict": code, "detail": detail})), false)
        };
        let pending = |status: &str, detail: &str| {
            let data = json!({"status": status, "call_id": self.id, "expires_at": self.expires_at, "detail": format!("{detail} {}", self.message).trim_end()});
            CallToolResponse { outcome: Outcome::Pending.into(), result_json: host_result(data), ..Default::default() }
        };
        let response = match self.state() {
            ApprovalState::Pending | ApprovalState::Unspecified => pending(
                "pending_approval",
                "This call has not run: a person must approve it first. Say that it waits for approval, \
                 not that it is done, and do not call the tool again for it.",
            ),
            ApprovalState::Running => pending("running", "This call is approved and is running. It has no result yet."),
            ApprovalState::Denied => {
                let detail = format!("A person denied this call, and it did not run. {}", self.note);
                conflict("approval_denied", detail.trim_end().into())
            }
            ApprovalState::Expired => {
                conflict("approval_expired", "Nobody approved this call in time, and it did not run.".into())
            }
            ApprovalState::Done => {
                let outcome = self.outcome();
                // The data's fields were judged when it ran, by the manifest of that time.
                let judged = self.result.clone().map(|result| outcome::judge(result, outcome == Outcome::Succeeded));
                CallToolResponse { outcome: outcome.into(), ..judged.unwrap_or_default() }
            }
        };
        let background = self.background_timeout_s.is_some() && response.outcome() == Outcome::Pending;
        CallToolResponse { call_id: self.id.to_string(), background, ..response }
    }

    /// `payload` is an object, to which this adds which call it is.
    fn event(&self, event_type: &str, mut payload: Value) -> Event {
        (payload["call_id"], payload["subject"]) = (json!(self.id), json!(self.session.holder()));
        (payload["capability_id"], payload["tool"]) = (json!(self.capability.id()), json!(self.tool));
        Event::of_host(&self.session.tenant, event_type, &self.id.to_string(), payload)
    }

    pub fn maker(&self) -> Maker<'_> {
        let Session { tenant, conversation_id, .. } = &*self.session;
        Maker { tenant, holder: self.session.holder(), conversation_id, key_id: &self.key_id }
    }

    /// `None` for a call in the foreground.
    pub fn background_timeout(&self) -> Option<Duration> {
        self.background_timeout_s.map(Duration::from_secs_f64)
    }
}

/// What is stored of a call.
pub struct Held<'a> {
    pub request: CallToolRequest,
    /// The one that asks for approval.
    pub rule: Option<&'a Rule>,
    /// For a call that is to run in the background.
    pub timeout: Option<Duration>,
}

pub struct Approvals {
    pool: Pool,
    stored: Arc<Stored>,
    audit: Arc<Audit>,
    events: Arc<Events>,
    sessions: Arc<Sessions>,
    /// How long a call waits, and how long it is kept after that.
    ttl: Duration,
    kept: Duration,
}

impl Approvals {
    pub fn new(base: &Base, events: Arc<Events>, sessions: Arc<Sessions>, ttl: Duration, kept: Duration) -> Arc<Self> {
        let Base { pool, stored, audit, .. } = base.clone();
        Arc::new(Self { pool, stored, audit, events, sessions, ttl, kept })
    }

    pub fn sweep() -> Sweep {
        Sweep::older("approvals", "kept_until", Duration::ZERO)
    }

    pub async fn read(&self, call_id: &str) -> Result<Option<StoredCall>> {
        let Ok(id) = call_id.parse::<Uuid>() else { return Ok(None) };
        let stored = sqlx::query_as("SELECT *, now() FROM approvals WHERE id = $1").bind(id).fetch_optional(&self.pool);
        let stored: Option<StoredCall> = stored.await.map_err(db_error)?;
        heavy::begin_if_large(stored.iter().flat_map(|stored| &stored.result).map(String::len).sum()).await;
        Ok(stored)
    }

    /// Stores a call that has passed every gate before quota and budgets. Those are checked too, but nothing is taken.
    pub async fn hold(
        &self,
        id: Uuid,
        bearer: &Bearer,
        gate: &Gate<'_>,
        tool: &Tool,
        Held { request, rule, timeout }: Held<'_>,
    ) -> Result<CallToolResponse> {
        let session = gate.session;
        let size = request.arguments_json.len() + request.input_responses_json.len() + request.request_state().len();
        input::at_most("a call that needs approval", size, MAX_STORED_BYTES, "bytes")?;
        self.stored.check(Kind::Results, &session.tenant, bearer)?;
        gate.quota(Some(tool)).await?;
        let policy = &gate.entry.policy;
        check_room(&self.sessions.usage.budgets(policy, &session.spender()).await?, policy.cost(gate.entry, tool))?;

        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        // Parallel calls count one after the other.
        let lock = sqlx::query("SELECT FROM tenants WHERE id = $1 FOR NO KEY UPDATE").bind(&session.tenant);
        lock.execute(&mut *transaction).await.map_err(db_error)?;
        let stored: Option<StoredCall> = sqlx::query_as(
            "INSERT INTO approvals (id, tenant, holder, key_id, session, turn_id, capability, tool,
                 exposed_name, arguments, input_responses, request_state, idempotency_key, receipt, expires_at, kept_until,
                 message, background_timeout_s)
             SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14,
                 now() + $15 * interval '1 second', now() + ($15 + $16) * interval '1 second', $18, $19
             WHERE $17 > (
                 SELECT count(*) FROM approvals WHERE (tenant, holder) = ($2, $3) AND approved IS NULL AND expires_at > now()
             ) RETURNING *, now()",
        )
        .bind(id)
        .bind(&session.tenant)
        .bind(session.holder())
        .bind(bearer.id())
        .bind(Json(session))
        .bind(&request.turn_id)
        .bind(&gate.entry.reference)
        .bind(&tool.server_name)
        .bind(&tool.exposed_name)
        .bind(&request.arguments_json)
        .bind(&request.input_responses_json)
        .bind(&request.request_state)
        .bind(&request.idempotency_key)
        .bind(gate.entry.backs_claims(tool))
        .bind(self.ttl.as_secs_f64())
        .bind(self.kept.as_secs_f64())
        .bind(MAX_PENDING as i64)
        .bind(rule.map_or("", |rule| &rule.message))
        .bind(timeout.map(|timeout| timeout.as_secs_f64()))
        .fetch_optional(&mut *transaction)
        .await
        .map_err(db_error)?;
        let full = || exceeded(format!("the caller is at the limit of {MAX_PENDING} calls that wait for approval"));
        let stored = stored.ok_or_else(full)?;
        let event = stored
            .event("approval.pending", json!({"expires_at": stored.expires_at, "rule": rule.map(|rule| &rule.name)}));
        self.events.announce(&mut *transaction, event).await?;
        transaction.commit().await.map_err(db_error)?;
        self.count_approval(&stored, size + session.bytes());
        Ok(stored.response())
    }

    fn count_approval(&self, approval: &StoredCall, bytes: usize) {
        let kept = self.ttl.saturating_add(self.kept);
        self.stored.add(Kind::Results, &approval.session.tenant, &approval.key_id, bytes, kept);
    }

    /// Closing a subject's or a role's sessions takes their rights away, so it ends their pending calls too.
    pub async fn expire(&self, tenant: &Scope, subject: &str, role: &str) -> Result<()> {
        let query = sqlx::query(
            "UPDATE approvals SET expires_at = now() WHERE $1 IN ('*', tenant) AND $2 IN ('', session->>'subject')
             AND ($3 = '' OR session->'roles' ? $3) AND outcome IS NULL AND expires_at > now()",
        );
        query.run(&self.pool, (tenant, subject, role)).await.map(drop)
    }

    /// Ends a call that still waits. Gives whether it did.
    pub async fn withdraw(&self, id: Uuid) -> Result<bool> {
        let expire = sqlx::query(
            "UPDATE approvals SET expires_at = least(expires_at, now()) WHERE id = $1 AND approved IS NOT TRUE",
        );
        Ok(expire.run(&self.pool, (id,)).await? == 1)
    }

    /// For the keys of `ApprovalService`.
    pub async fn get(&self, bearer: &Bearer, call_id: &str) -> Result<StoredCall> {
        let stored = self.read(call_id).await?.ok_or_else(|| not_found("no call with this id needs approval"))?;
        stored.maker().check_key(bearer).map(|()| stored)
    }

    pub async fn list(
        &self,
        bearer: &Bearer,
        tenant: Option<&Scope>,
        subject: &str,
        all: bool,
        page: &Page,
    ) -> Result<Vec<StoredCall>> {
        sqlx::query_as(
            "SELECT id, key_id, session, turn_id, capability, tool, exposed_name, arguments,
                 input_responses, request_state, idempotency_key, receipt, background_timeout_s, created_at, expires_at, approved, decided_at,
                 decider_key_id, decider_kind, decider_user_id, note, running_until, outcome, now()
             FROM approvals WHERE ($1::text IS NULL OR tenant = $1) AND ($2 = '' OR holder = $2) AND (holder <> 'owner' OR $3)
             AND ($4 OR approved IS NULL AND expires_at > now()) AND id < $5 ORDER BY id DESC LIMIT $6",
        )
        .bind(tenant)
        .bind(subject)
        .bind(bearer.kind() != KeyKind::Backend)
        .bind(all)
        .bind(page.after.parse().unwrap_or(Uuid::max()))
        .bind(page.limit())
        .fetch_all(&self.pool)
        .await
        .map_err(db_error)
    }
}

impl From<StoredCall> for GetCallResponse {
    fn from(stored: StoredCall) -> Self {
        let (response, Json(session)) = (stored.response(), stored.session);
        Self {
            call_id: response.call_id,
            tenant: session.tenant.to_string(),
            subject: session.subject.to_string(),
            session_id: session.id,
            turn_id: stored.turn_id,
            capability_id: stored.capability.id().into(),
            tool: stored.tool,
            outcome: response.outcome,
            time: timestamp(stored.created_at),
            result_json: response.result_json,
            code: response.code,
            message: response.message,
            ..Default::default()
        }
    }
}

impl From<StoredCall> for Approval {
    fn from(stored: StoredCall) -> Self {
        let state = stored.state();
        let outcome = if state == ApprovalState::Done { stored.outcome() } else { Outcome::Unspecified };
        let Json(session) = stored.session;
        let mut maker_key_ids = vec![stored.key_id, session.key_id];
        maker_key_ids.dedup();
        Approval {
            maker_key_ids,
            call_id: stored.id.to_string(),
            tenant: session.tenant.to_string(),
            subject: session.subject.to_string(),
            owner: session.owner,
            caller: Some(Caller { kind: session.caller_kind, user_id: session.caller_user_id }),
            conversation_id: session.conversation_id,
            capability_id: stored.capability.id().into(),
            tool: stored.tool,
            arguments_json: stored.arguments,
            input_responses_json: stored.input_responses,
            state: state.into(),
            created_at: timestamp(stored.created_at),
            expires_at: timestamp(stored.expires_at),
            decided_at: stored.decided_at.and_then(timestamp),
            decider_key_id: stored.decider_key_id,
            decider: stored.approved.map(|_| Caller { kind: stored.decider_kind, user_id: stored.decider_user_id }),
            note: stored.note,
            outcome: outcome.into(),
        }
    }
}
