//! Within a tenant and tool, a key runs once.
//!
//! The first call inserts the key's row and keeps renewing a lease on it. It then stores its result, or removes the
//! row if the tool certainly did not run. A row with neither a result nor a live lease has the outcome UNKNOWN.

use std::time::Duration;

use capmesh_platform::{
    cipher::sha256_hex,
    database::db_error,
    error::{Reason, fail},
    heavy,
    json::Exact,
    pool::Pool,
};
use capmesh_proto::registry::v1::{CallToolResponse, Outcome};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::outcome;
use crate::{
    Result,
    gate::Gate,
    lease::{self, LEASE},
    session::Session,
    view::Tool,
};

const FIRST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_POLL: Duration = Duration::from_millis(250);

pub struct Key<'a> {
    pool: &'a Pool,
    /// Tenant, capability, tool and key.
    path: [&'a str; 4],
    fingerprint: String,
    session: &'a Session,
    arguments_json: &'a str,
    call_id: Uuid,
    by_is_error: bool,
}

#[derive(sqlx::FromRow)]
struct Row {
    fingerprint: String,
    call_id: Uuid,
    running: bool,
    outcome: Option<String>,
    result: Option<String>,
}

impl<'a> Key<'a> {
    pub fn new(
        pool: &'a Pool,
        gate: &Gate<'a>,
        tool: &'a Tool,
        key: &'a str,
        (arguments, arguments_json): (&Exact, &'a str),
        call_id: Uuid,
    ) -> Self {
        let session = gate.session;
        Self {
            pool,
            path: [&session.tenant, &gate.entry.reference, &tool.server_name, key],
            fingerprint: fingerprint(session, [arguments.value.clone()].into_iter().chain(arguments.spelled())),
            session,
            arguments_json,
            call_id,
            by_is_error: gate.entry.manifest().transport.outcome_by_is_error,
        }
    }

    /// Takes the key and gives `None`, or gives its first call's result, waiting for that up to `wait`.
    ///
    /// `room` says whether another result may be stored. Without it, keys that are known still give their results.
    pub async fn take(
        &self,
        room: Result<()>,
        keep: Duration,
        wait: Duration,
        gone: &CancellationToken,
    ) -> Result<Option<CallToolResponse>> {
        let (deadline, mut pause) = (Instant::now() + wait, FIRST_POLL);
        loop {
            match self.read().await? {
                None if room.is_err() || self.insert(keep).await? => return room.map(|()| None),
                Some(row) if !self.matches(&row.fingerprint) => {
                    let message = "this idempotency key was used with other arguments or by another subject";
                    return Err(fail(Reason::IdempotencyMismatch, message));
                }
                Some(row) if !row.running => {
                    heavy::begin_if_large(row.result.as_ref().map_or(0, String::len)).await;
                    return Ok(Some(self.replay(row)));
                }
                _ if Instant::now() > deadline || gone.is_cancelled() => {
                    return Err(fail(Reason::Timeout, "the first call with this idempotency key is still running"));
                }
                _ => sleep(pause).await,
            }
            pause = SLOWEST_POLL.min(pause * 2);
        }
    }

    /// Keeps the lease alive while `call` runs.
    pub async fn hold_during<T>(&self, call: impl Future<Output = T>) -> T {
        let renewal = "UPDATE idempotency_keys SET running_until = now() + $2 WHERE call_id = $1 AND outcome IS NULL";
        lease::hold(self.pool, renewal, self.call_id, call).await
    }

    /// Stores the result; without one, the key's outcome becomes UNKNOWN.
    pub async fn finish(&self, response: Option<&CallToolResponse>) -> Result<()> {
        sqlx::query("UPDATE idempotency_keys SET outcome = $2, result = $3 WHERE call_id = $1")
            .bind(self.call_id)
            .bind(outcome::name(response.map_or(Outcome::Unknown, CallToolResponse::outcome)))
            .bind(response.map(|response| &response.result_json))
            .execute(self.pool)
            .await
            .map(drop)
            .map_err(db_error)
    }

    /// If this fails the lease runs out, and the key errs on the side of not running again.
    pub async fn give_back(&self, call_id: Uuid) {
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
            "SELECT *, outcome IS NULL AND running_until > now() AS running FROM idempotency_keys
             WHERE (tenant, capability, tool, key) = ($1, $2, $3, $4)
             AND (expires_at > now() OR outcome IS NULL AND running_until > now())",
        );
        self.path.iter().fold(query, |query, part| query.bind(*part)).fetch_optional(self.pool).await.map_err(db_error)
    }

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
