//! Within a tenant and tool, a key runs once.
//!
//! The first call inserts the key's row and keeps renewing a lease on it. It then stores its result, or removes the
//! row if the tool certainly did not run. A row with neither a result nor a live lease has the outcome UNKNOWN.

use std::{pin::Pin, time::Duration};

use capmesh_platform::{
    batch::MAX_ITEM_BYTES,
    cipher::sha256_hex,
    database::{Sql, db_error},
    error::{Reason, fail},
    heavy,
    identity::Bearer,
    json::Exact,
    pool::Pool,
    sweep::Sweep,
    time::timestamp,
};
use capmesh_proto::registry::v1::{CallToolResponse, GetCallResponse, Outcome};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    Admitted, Call,
    record::{Notes, Record},
    start::Pipeline,
};
use crate::{
    Result, audit::KeyResult, background, lease, lease::LEASE, outcome, outcome::End, sessions::Session, stored::Kind,
};

/// PostgreSQL might refuse to index a longer key with its names, and that would fail its whole batch.
const MAX_SHARED_BYTES: usize = 2000;
const FIRST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_POLL: Duration = Duration::from_millis(250);

/// A call's request for a key that is probably new.
pub struct Claim {
    /// Tenant, capability, tool and key.
    pub path: [String; 4],
    pub fingerprint: String,
}

pub struct Key<'a> {
    pool: &'a Pool,
    /// Whether another result may be stored. If not, keys that are known still give their results.
    room: Result<()>,
    /// Tenant, capability, tool and key.
    path: [&'a str; 4],
    fingerprint: String,
    session: &'a Session,
    arguments_json: &'a str,
    call_id: Uuid,
    by_is_error: bool,
    in_background: bool,
}

#[derive(sqlx::FromRow)]
struct Row {
    fingerprint: String,
    call_id: Uuid,
    running: bool,
    /// If the call is running in the background, the id by which its caller knows it.
    background_id: Option<Uuid>,
    outcome: Option<String>,
    result: Option<String>,
}

impl Admitted<'_> {
    /// `None` if the call has none that counts, or if its arguments will be refused.
    pub(super) fn idempotency_key(&self, arguments: &Result<Exact>) -> Option<Key<'_>> {
        let Call { pipeline, bearer, session, request, terms, .. } = self.call;
        let arguments = arguments.as_ref().ok().filter(|_| terms.heeds_key && !request.idempotency_key.is_empty())?;
        Some(Key {
            pool: &pipeline.base.pool,
            room: pipeline.base.stored.check(Kind::Results, &session.tenant, bearer),
            path: [&session.tenant, &self.gate.entry.reference, &self.tool.server_name, &request.idempotency_key],
            fingerprint: fingerprint(session, [arguments.value.clone()].into_iter().chain(arguments.spelled())),
            session,
            arguments_json: &request.arguments_json,
            call_id: self.call.id,
            by_is_error: self.gate.entry.manifest().transport.outcome_by_is_error,
            in_background: self.call.job.is_some(),
        })
    }

    /// Gives the key's first result, or else runs `perform` and sees to it that its result is stored.
    pub(super) async fn once(
        &self,
        key: Key<'_>,
        has_key: bool,
        record: &mut Record,
        perform: Pin<&mut impl Future<Output = Result<End>>>,
    ) -> Result<End> {
        let Call { pipeline, session, bearer, .. } = self.call;
        if !has_key && let Some(first) = Box::pin(self.first_result(&key)).await.transpose() {
            Box::pin(self.undo_upfront()).await;
            // What the rules have said is of a call that does not run.
            *self.notes.lock() = Notes::default();
            return first.map(End::Answered);
        }
        let end = self.call.hold_key_during(perform).await.unwrap_or_else(End::Refused);
        match &end {
            End::Answered(response) if response.outcome() != Outcome::InputRequired => {
                let kept = pipeline.idempotency_ttl;
                pipeline.base.stored.add(Kind::Results, &session.tenant, bearer.id(), response.result_json.len(), kept);
                if response.result_json.len() <= MAX_ITEM_BYTES {
                    let (outcome, result_json) = (outcome::name(response.outcome()), response.result_json.clone());
                    record.result = Some(KeyResult { outcome, result_json });
                } else if heavy::elsewhere(response.result_json.len(), self.call.store_result(Some(response)))
                    .await
                    .is_err()
                {
                    return Ok(End::Lost(outcome::unrecorded()));
                }
            }
            End::Answered(_) | End::Refused(_) => key.give_back(self.call.id).await,
            // Left alone, the lease runs out to the same effect.
            End::Lost(_) => drop(self.call.store_result(None).await),
        }
        Ok(end)
    }

    /// `None` if there is none, and the key is now this call's.
    async fn first_result(&self, key: &Key<'_>) -> Result<Option<CallToolResponse>> {
        let Call { pipeline, terms, caller_gone, .. } = self.call;
        // The first call may wait for a hold, and then run.
        let wait = terms.at_most(2 * self.patience());
        let Some(first) = key.take(pipeline.idempotency_ttl, wait, caller_gone).await? else { return Ok(None) };
        pipeline.as_of_now(key, first).await.map(Some)
    }
}

impl Call {
    /// Keeps the lease alive while `work` runs.
    pub(super) async fn hold_key_during<T>(&self, work: Pin<&mut impl Future<Output = T>>) -> T {
        let renewal = "UPDATE idempotency_keys SET running_until = now() + $2 WHERE call_id = $1 AND outcome IS NULL";
        lease::hold(&self.pipeline.base.pool, renewal, self.id, work).await
    }

    /// Without a result, the key's outcome becomes UNKNOWN.
    pub(super) async fn store_result(&self, response: Option<&CallToolResponse>) -> Result<()> {
        let outcome = outcome::name(response.map_or(Outcome::Unknown, CallToolResponse::outcome));
        let update = sqlx::query("UPDATE idempotency_keys SET outcome = $2, result = $3 WHERE call_id = $1");
        update.run(&self.pipeline.base.pool, (self.id, outcome, response.map(|it| &it.result_json))).await.map(drop)
    }
}

impl Pipeline {
    pub fn sweep() -> Sweep {
        Sweep::older_where("idempotency_keys", "expires_at", Duration::ZERO, "running_until < now()", 5000)
    }

    /// A finished call, with its result if it had a key.
    pub async fn past_call(&self, bearer: &Bearer, call_id: &str) -> Result<GetCallResponse> {
        let entry = self.base.audit.call(bearer, call_id).await?;
        let result =
            sqlx::query_scalar("SELECT result FROM idempotency_keys WHERE call_id = $1 AND expires_at > now()");
        let result: Option<Option<String>> = result.optional(&self.base.pool, (entry.id,)).await?;
        let outcome = outcome::named(&entry.result);
        let result = result.flatten();
        heavy::begin_if_large(result.as_ref().map_or(0, String::len)).await;
        let judged = result.map(|result| outcome::judge(result, outcome == Some(Outcome::Succeeded)));
        let CallToolResponse { result_json, code, message, .. } = judged.unwrap_or_default();
        Ok(GetCallResponse {
            call_id: entry.id.to_string(),
            tenant: entry.tenant.to_string(),
            subject: entry.subject,
            session_id: entry.session_id,
            turn_id: entry.turn_id,
            capability_id: entry.capability_id,
            tool: entry.tool,
            outcome: outcome.unwrap_or_default().into(),
            reason: if outcome.is_some() { String::new() } else { entry.result },
            time: timestamp(entry.time),
            result_json,
            code,
            message,
            ..Default::default()
        })
    }

    /// What has become of a key's first call, if that waited for approval.
    async fn as_of_now(&self, key: &Key<'_>, first: CallToolResponse) -> Result<CallToolResponse> {
        // UNKNOWN too, since a registry may die between storing the call and noting that under its key.
        if !matches!(first.outcome(), Outcome::Pending | Outcome::Unknown) {
            return Ok(first);
        }
        let Some(stored) = self.approvals.read(&first.call_id).await? else { return Ok(first) };
        let response = stored.response();
        if response.outcome() == Outcome::InputRequired {
            key.give_back(stored.id).await;
        }
        Ok(CallToolResponse { replayed: true, ..response })
    }
}

impl Key<'_> {
    /// `None` if it cannot be claimed in a batch.
    pub(super) fn claim(&self) -> Option<Claim> {
        let fits = self.room.is_ok() && self.path.iter().map(|part| part.len()).sum::<usize>() <= MAX_SHARED_BYTES;
        fits.then(|| Claim { path: self.path.map(Into::into), fingerprint: self.fingerprint.clone() })
    }

    /// Takes the key and gives `None`, or gives its first call's result, waiting for that up to `wait`.
    async fn take(&self, keep: Duration, wait: Duration, gone: &CancellationToken) -> Result<Option<CallToolResponse>> {
        let (deadline, mut pause) = (Instant::now() + wait, FIRST_POLL);
        loop {
            match self.read().await? {
                None if self.room.is_err() || self.insert(keep).await? => return self.room.clone().map(|()| None),
                // Its batch has failed to answer.
                Some(row) if row.call_id == self.call_id && row.running => return Ok(None),
                Some(row) if !self.matches(&row.fingerprint) => {
                    let message = "this idempotency key was used with other arguments or by another subject";
                    return Err(fail(Reason::IdempotencyMismatch, message));
                }
                Some(row) if !row.running => {
                    heavy::begin_if_large(row.result.as_ref().map_or(0, String::len)).await;
                    return Ok(Some(self.replay(row)));
                }
                Some(Row { background_id: Some(id), .. }) if self.in_background => {
                    return Ok(Some(CallToolResponse { replayed: true, ..background::running(id) }));
                }
                _ if Instant::now() > deadline || gone.is_cancelled() => {
                    return Err(fail(Reason::Timeout, "the first call with this idempotency key is still running"));
                }
                _ => sleep(pause).await,
            }
            pause = SLOWEST_POLL.min(pause * 2);
        }
    }

    /// If this fails the lease runs out, and the key errs on the side of not running again.
    async fn give_back(&self, call_id: Uuid) {
        let removal = sqlx::query("DELETE FROM idempotency_keys WHERE call_id = $1").bind(call_id);
        if let Err(error) = removal.execute(self.pool).await {
            tracing::warn!(%error, "cannot give an idempotency key back");
        }
    }

    /// The first release took its fingerprints from what `serde_json` had made of the arguments.
    fn matches(&self, stored: &str) -> bool {
        let as_released = |arguments| fingerprint(self.session, [arguments]) == stored;
        stored == self.fingerprint || serde_json::from_str(self.arguments_json).is_ok_and(as_released)
    }

    async fn read(&self) -> Result<Option<Row>> {
        let query = sqlx::query_as(
            "SELECT *, outcome IS NULL AND running_until > now() AS running,
                 (SELECT id FROM background_calls b WHERE run_id = call_id AND b.outcome IS NULL) AS background_id
             FROM idempotency_keys
             WHERE (tenant, capability, tool, key) = ($1, $2, $3, $4)
             AND (expires_at > now() OR outcome IS NULL AND running_until > now())",
        );
        self.path.iter().fold(query, |query, part| query.bind(*part)).fetch_optional(self.pool).await.map_err(db_error)
    }

    /// Also takes over a key that has expired.
    async fn insert(&self, keep: Duration) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO idempotency_keys AS old (tenant, capability, tool, key, fingerprint, call_id, running_until, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, now() + $7, now() + $8 * interval '1 second')
             ON CONFLICT (tenant, capability, tool, key) DO UPDATE
             SET fingerprint = $5, call_id = $6, running_until = excluded.running_until,
                 expires_at = excluded.expires_at, outcome = NULL, result = NULL
             WHERE old.expires_at <= now() AND (old.outcome IS NOT NULL OR old.running_until <= now())",
        );
        let query = self.path.iter().fold(query, |query, part| query.bind(*part));
        let query = query.bind(&self.fingerprint).bind(self.call_id).bind(LEASE).bind(keep.as_secs_f64());
        Ok(query.execute(self.pool).await.map_err(db_error)?.rows_affected() == 1)
    }

    fn replay(&self, row: Row) -> CallToolResponse {
        let outcome = row.outcome.as_deref().and_then(outcome::named).unwrap_or(Outcome::Unknown);
        let first = row.result.map(|result| outcome::judge(result, self.by_is_error)).unwrap_or_default();
        CallToolResponse { call_id: row.call_id.to_string(), outcome: outcome.into(), replayed: true, ..first }
    }
}

fn fingerprint(session: &Session, arguments: impl IntoIterator<Item = Value>) -> String {
    // Anonymous sessions have only their conversation to tell them apart.
    let conversation = session.holder().is_empty().then_some(&session.conversation_id);
    let mut identity: Value = [json!(session.holder()), json!(conversation)].into_iter().chain(arguments).collect();
    identity.sort_all_objects();
    sha256_hex(identity.to_string())
}
