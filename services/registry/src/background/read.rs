//! What has become of a background call, on whichever replica it runs.

use capmesh_platform::{
    database::Sql,
    error::{Reason, conflict, internal, not_found, reason_name},
    heavy,
    identity::{Bearer, Scope},
    json,
    time::timestamp,
};
use capmesh_proto::registry::v1::{CallToolResponse, GetCallResponse, Outcome, StartCallRequest, ToolProgress};
use chrono::{DateTime, Utc};
use prost::Message;
use uuid::Uuid;

use super::{Background, HOST_LOST, LONGEST};
use crate::{Result, outcome, sessions::Maker};

#[derive(sqlx::FromRow)]
pub struct BackgroundCall {
    pub id: Uuid,
    tenant: Scope,
    holder: String,
    key_id: String,
    session_id: String,
    conversation_id: String,
    turn_id: String,
    capability_id: String,
    tool: String,
    pub receipt: bool,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
    kept_until: DateTime<Utc>,
    progress: Option<Vec<u8>>,
    outcome: Option<String>,
    reason: String,
    message: String,
    result: Option<String>,
    request: Option<Vec<u8>>,
    is_leased: bool,
}

impl Background {
    /// `None` for any other call.
    pub async fn read(&self, bearer: &Bearer, call_id: &str) -> Result<Option<BackgroundCall>> {
        let Ok(id) = call_id.parse::<Uuid>() else { return Ok(None) };
        let read =
            "SELECT *, running_until > now() AS is_leased FROM background_calls WHERE id = $1 AND kept_until > now()";
        let Some(call): Option<BackgroundCall> = sqlx::query_as(read).optional(&self.pool, (id,)).await? else {
            return Ok(None);
        };
        heavy::begin_if_large(call.result.as_ref().map_or(0, String::len)).await;
        call.maker().check_key(bearer).map(|()| Some(call))
    }

    /// Answers that need approval go on as a call of their own, for which the first id still stands.
    pub async fn current_id(&self, call_id: &str) -> Result<String> {
        let Ok(id) = call_id.parse::<Uuid>() else { return Ok(call_id.into()) };
        let next = "SELECT coalesce((SELECT continued_as FROM background_calls WHERE id = $1), $1)::text";
        sqlx::query_scalar(next).one(&self.pool, (id,)).await
    }

    pub async fn require(&self, bearer: &Bearer, call_id: &str) -> Result<BackgroundCall> {
        self.read(bearer, call_id).await?.ok_or_else(|| not_found("no background call has this id"))
    }

    /// Its registry learns of it within a second. A call that waits for answers ends at once.
    pub async fn cancel(&self, call: &BackgroundCall) -> Result<()> {
        let asking = sqlx::query_as(
            "UPDATE background_calls SET outcome = 'UNKNOWN', reason = 'CANCELLED', result = NULL, request = NULL, updated_at = now()
             WHERE id = $1 AND outcome = 'INPUT_REQUIRED'
             RETURNING id, run_id, tenant, holder, key_id, capability_id, tool, outcome, reason",
        );
        if let Some(finished) = asking.optional(&self.pool, (call.id,)).await? {
            self.announce(finished, 0).await;
        }
        let running = sqlx::query("UPDATE background_calls SET cancelled = true WHERE id = $1 AND outcome IS NULL");
        running.run(&self.pool, (call.id,)).await.map(drop)
    }

    /// From now on `call`, and any that went on as it, stand for `next`. False if it no longer waits for answers.
    pub async fn continue_as(&self, call: &BackgroundCall, next: Uuid) -> Result<bool> {
        let forward = sqlx::query(
            "UPDATE background_calls SET continued_as = $2, outcome = 'PENDING', result = NULL, request = NULL,
                 kept_until = now() + $3 * interval '1 second'
             WHERE id = $1 AND outcome = 'INPUT_REQUIRED' OR continued_as = $1",
        );
        Ok(forward.run(&self.pool, (call.id, next, (2 * LONGEST + self.kept).as_secs_f64())).await? > 0)
    }

    /// Closing a subject's or a role's sessions takes their rights away, so it cancels their calls too.
    pub async fn cancel_matching(&self, tenant: &Scope, subject: &str, role: &str) -> Result<()> {
        let cancel = sqlx::query(
            "UPDATE background_calls SET cancelled = true WHERE $1 IN ('*', tenant) AND $2 IN ('', holder)
             AND ($3 = '' OR $3 = ANY(roles)) AND outcome IS NULL",
        );
        cancel.run(&self.pool, (tenant, subject, role)).await.map(drop)
    }
}

impl BackgroundCall {
    pub fn maker(&self) -> Maker<'_> {
        let Self { tenant, holder, conversation_id, key_id, .. } = self;
        Maker { tenant, holder, conversation_id, key_id }
    }

    /// For a call that waits for answers: its request, and the server's `requestState`.
    pub fn unanswered(&self) -> Result<(StartCallRequest, Option<String>)> {
        let request = self.request.as_deref().ok_or_else(|| conflict("the call does not wait for answers"))?;
        let result = json::parse(self.result.as_deref().unwrap_or_default()).unwrap_or_default();
        Ok((StartCallRequest::decode(request).map_err(internal)?, result["requestState"].as_str().map(Into::into)))
    }
}

impl From<BackgroundCall> for GetCallResponse {
    fn from(call: BackgroundCall) -> Self {
        let (outcome, reason, why) = match call.outcome.as_deref() {
            None if call.is_leased => (Outcome::Running, String::new(), String::new()),
            None => (Outcome::Unknown, reason_name(Reason::CapabilityCrashed).into(), HOST_LOST.into()),
            Some(name) => (outcome::named(name).unwrap_or_default(), call.reason, call.message),
        };
        // The data's fields were judged when it ran, by the manifest of that time.
        let judged = call.result.map(|result| outcome::judge(result, outcome == Outcome::Succeeded));
        let CallToolResponse { result_json, code, message, .. } =
            judged.unwrap_or(CallToolResponse { message: why, ..Default::default() });
        Self {
            call_id: call.id.to_string(),
            tenant: call.tenant.to_string(),
            subject: if call.holder == "owner" { String::new() } else { call.holder },
            session_id: call.session_id,
            turn_id: call.turn_id,
            capability_id: call.capability_id,
            tool: call.tool,
            outcome: outcome.into(),
            reason,
            time: timestamp(call.created_at),
            result_json,
            code,
            message,
            progress: call.progress.and_then(|progress| ToolProgress::decode(&*progress).ok()),
            updated_at: timestamp(call.updated_at),
            kept_until: timestamp(call.kept_until),
            ..Default::default()
        }
    }
}
