//! Calls that run on after their request. This module keeps their rows; the pipeline runs them.
//!
//! The registry that runs a call renews a lease on its row each second, with the latest progress, and learns there whether
//! it is to stop. A lease that has run out is never renewed, so what one reader has seen as UNKNOWN stays so.

mod job;
mod read;

use std::{pin::pin, sync::Arc, time::Duration};

use capmesh_platform::{
    database::{Sql, db_error},
    error::{Reason, conflict, fail},
    identity::{Bearer, Scope},
    pool::Pool,
    shares::{Bounds, Shares},
    sweep::Sweep,
};
use capmesh_proto::registry::v1::{Outcome, StartCallRequest, ToolProgress};
use prost::Message;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval, sleep},
};
use uuid::Uuid;

use self::job::Run;
pub use self::job::{Job, running};
use crate::{
    Base, Result,
    audit::{self, Audit},
    catalogue::Tool,
    events::{Event, Events},
    outcome::{self, End},
    sessions::Gate,
    stored::{Kind, Stored},
};

/// On one replica.
pub const RUNNING: Bounds = Bounds::per_tenant("background calls", 64, 512);
const RUNNING_FOR_SUBJECT: Bounds = Bounds { per: "subject", each: RUNNING.each / 4, ..RUNNING };
/// Beyond any call's timeout and its waits.
const LONGEST: Duration = Duration::from_secs(24 * 3600);
const LEASE: Duration = Duration::from_secs(20);
const RENEWAL: Duration = Duration::from_secs(1);
const HOST_LOST: &str = "the registry that ran the call has stopped, or has lost its database";

pub struct Background {
    pool: Pool,
    stored: Arc<Stored>,
    audit: Arc<Audit>,
    events: Arc<Events>,
    /// How long a call is kept after its end.
    kept: Duration,
    places: Shares,
    subjects_places: Shares,
}

/// What an event says of a call.
#[derive(sqlx::FromRow)]
struct Finished {
    id: Uuid,
    run_id: Uuid,
    tenant: Scope,
    holder: String,
    key_id: String,
    capability_id: String,
    tool: String,
    outcome: String,
    reason: String,
}

impl Background {
    pub fn start(base: &Base, events: Arc<Events>, kept: Duration) -> Arc<Self> {
        let Base { pool, stored, audit, lifecycle, .. } = base.clone();
        let [places, subjects_places] = [RUNNING, RUNNING_FOR_SUBJECT].map(Shares::new);
        let background = Arc::new(Self { pool, stored, audit, events, kept, places, subjects_places });
        let this = background.clone();
        base.lifecycle.spawn_until_stopped(async move {
            lifecycle.ready().await;
            loop {
                if let Err(cause) = this.end_the_lost().await {
                    tracing::warn!(
                        cause = cause.message(),
                        "cannot look for background calls that have lost their host"
                    );
                }
                sleep(LEASE / 2).await;
            }
        });
        background
    }

    pub fn sweep() -> Sweep {
        Sweep::older_where("background_calls", "kept_until", Duration::ZERO, "true", 500)
    }

    /// Gives a call that is about to run its row.
    pub async fn begin(
        &self,
        job: &Job,
        (bearer, run_id): (&Bearer, Uuid),
        (gate, tool): (&Gate<'_>, &Tool),
        request: StartCallRequest,
    ) -> Result<()> {
        let (session, id) = (gate.session, job.known_as.unwrap_or(run_id));
        self.stored.check(Kind::Results, &session.tenant, bearer)?;
        let subject = Some(session.holder()).filter(|holder| !holder.is_empty()).unwrap_or(&session.conversation_id);
        let places = [
            self.places.take(&session.tenant, 1)?,
            self.subjects_places.take(&format!("{} {subject}", session.tenant), 1)?,
        ];
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        // The call may have waited long for a hold. With the lock, a CloseSessions is either seen here or finds the row.
        let is_closed = sqlx::query_scalar("SELECT closed FROM sessions WHERE id = $1 FOR SHARE");
        if is_closed.optional(&mut *transaction, (&session.id,)).await? != Some(false) {
            return Err(fail(Reason::SessionExpired, "the session was closed"));
        }
        let begun = sqlx::query(
            "INSERT INTO background_calls AS old (id, run_id, tenant, holder, roles, key_id, session_id, conversation_id,
                 turn_id, capability_id, tool, receipt, running_until, kept_until, session_key_id)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, now() + $13, now() + $14 * interval '1 second', $15)
             ON CONFLICT (id) DO UPDATE SET run_id = $2, running_until = excluded.running_until, kept_until = excluded.kept_until,
                 updated_at = now(), outcome = NULL, result = NULL, request = NULL
             WHERE old.outcome = 'INPUT_REQUIRED'",
        )
        .params((id, run_id, &session.tenant, session.holder(), &session.roles, bearer.id(), &session.id))
        .params((&session.conversation_id, &request.turn_id, gate.entry.id(), &tool.server_name))
        .run(&mut *transaction, (gate.entry.backs_claims(tool), LEASE, (LONGEST + self.kept).as_secs_f64(), &session.key_id))
        .await?;
        if begun == 0 {
            return Err(conflict("the call has just got its answers, or has been cancelled"));
        }
        // The call's own entry is written at its end, which a host that dies never reaches.
        let entry = session.audit_entry("call.start", bearer, json!({"call_id": id})).about(gate.entry.id());
        let (turn_id, tool) = (request.turn_id.clone(), tool.server_name.clone());
        self.audit.record(&mut *transaction, audit::Entry { turn_id, tool, ..entry }).await?;
        transaction.commit().await.map_err(db_error)?;
        job.run.get_or_init(|| Run { id, run_id, request, _places: places });
        job.started.cancel();
        Ok(())
    }

    /// Keeps the row up to date for as long as `call` runs, and stores its end.
    pub async fn attend(
        &self,
        job: &Job,
        progress: mpsc::Receiver<ToolProgress>,
        call: impl Future<Output = End>,
    ) -> End {
        let mut call = pin!(call);
        let end = tokio::select! {
            end = &mut call => end,
            () = self.renew(job, progress) => call.await,
        };
        let Some(run) = job.run.get() else { return end };
        let deadline = tokio::time::Instant::now() + LEASE;
        while let Err(cause) = self.finish(run, &end).await {
            if tokio::time::Instant::now() > deadline {
                tracing::error!(call = %run.id, cause = cause.message(), "cannot store a background call's result");
                break;
            }
            sleep(RENEWAL).await;
        }
        end
    }

    /// Returns only if the lease is lost.
    async fn renew(&self, job: &Job, mut steps: mpsc::Receiver<ToolProgress>) {
        job.started.cancelled().await;
        let Some(run) = job.run.get() else { return };
        let (mut ticks, mut latest) = (interval(RENEWAL), None::<ToolProgress>);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Some(step) = steps.recv() => {
                    // A task's status message has no numbers, and leaves those that there are.
                    let numbers = latest.filter(|_| step.progress == 0.0 && step.total.is_none());
                    latest = Some(ToolProgress { message: step.message.clone(), ..numbers.unwrap_or(step) });
                    continue;
                }
            }
            let renew = sqlx::query_scalar(
                "UPDATE background_calls SET running_until = now() + $2, progress = coalesce($3, progress),
                     updated_at = CASE WHEN coalesce($3, progress) IS DISTINCT FROM progress THEN now() ELSE updated_at END
                 WHERE run_id = $1 AND outcome IS NULL AND running_until > now()
                 RETURNING cancelled OR EXISTS (SELECT FROM keys WHERE keys.id IN (key_id, session_key_id) AND revoked_at IS NOT NULL)",
            );
            match renew.optional(&self.pool, (run.run_id, LEASE, latest.as_ref().map(Message::encode_to_vec))).await {
                Ok(Some(true)) => job.cancelled.cancel(),
                Ok(None) => return job.cancelled.cancel(),
                Ok(Some(false)) | Err(_) => {}
            }
        }
    }

    async fn finish(&self, run: &Run, end: &End) -> Result<()> {
        let (outcome, failure, result) = match end {
            End::Answered(response) => (outcome::name(response.outcome()), None, Some(&response.result_json)),
            End::Lost(status) => (outcome::name(Outcome::Unknown), Some(status), None),
            End::Refused(status) => ("", Some(status), None),
        };
        let (reason, message) = failure.map(|status| (outcome::reason(status), status.message())).unwrap_or_default();
        let request = (outcome == outcome::name(Outcome::InputRequired)).then(|| run.request.encode_to_vec());
        let bytes = result.map_or(0, String::len) + request.as_ref().map_or(0, Vec::len);
        let finish = sqlx::query_as(
            "UPDATE background_calls SET outcome = $2, reason = $3, message = $4, result = $5, request = $6,
                 updated_at = now(), kept_until = now() + $7 * interval '1 second'
             WHERE run_id = $1 AND outcome IS NULL AND running_until > now()
             RETURNING id, run_id, tenant, holder, key_id, capability_id, tool, outcome, reason",
        );
        let row = (run.run_id, outcome, reason, message.replace('\0', ""), result, request, self.kept.as_secs_f64());
        if let Some(finished) = finish.optional(&self.pool, row).await? {
            self.announce(finished, bytes).await;
        }
        Ok(())
    }

    async fn end_the_lost(&self) -> Result<()> {
        let lost = sqlx::query_as(
            "UPDATE background_calls SET outcome = 'UNKNOWN', reason = 'CAPABILITY_CRASHED', message = $1, updated_at = running_until,
                 kept_until = now() + $2 * interval '1 second'
             WHERE outcome IS NULL AND running_until < now()
             RETURNING id, run_id, tenant, holder, key_id, capability_id, tool, outcome, reason",
        );
        for finished in lost.all(&self.pool, (HOST_LOST, self.kept.as_secs_f64())).await? {
            self.announce(finished, 0).await;
        }
        Ok(())
    }

    async fn announce(&self, finished: Finished, bytes: usize) {
        let Finished { id, run_id, tenant, holder, key_id, capability_id, tool, outcome, reason } = finished;
        self.stored.add(Kind::Results, &tenant, &key_id, bytes, self.kept);
        let payload = json!({
            "call_id": id, "subject": holder, "capability_id": capability_id, "tool": tool, "outcome": outcome, "reason": reason,
        });
        let event = || Event::of_host(&tenant, "call.finished", &id.to_string(), payload);
        self.events.announce_once(&tenant, &format!("finished {run_id} {outcome}"), event).await;
    }
}
