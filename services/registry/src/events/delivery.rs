//! Calls the internal tool for each row of `deliveries`, until it succeeds or its attempts are used up.
//!
//! An attempt keeps moving its row's `due_at` on, so the row of a replica that has died falls due again.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    account::Account,
    database::db_error,
    error::{Reason, fail, not_found},
    identity::Bearer,
    json::with_field,
    page::Page,
};
use capmesh_proto::registry::v1::{CallToolRequest, Outcome};
use chrono::{DateTime, Utc};
use serde_json::json;
use sqlx::types::Json;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use uuid::Uuid;

use super::{Event, OUTAGE_PAUSE, POLL};
use crate::{
    Registry, Result, audit,
    call::{ANSWERS_NOTHING, Via, outcome},
    gate::reason,
    lease::{self, LEASE},
    session::on_behalf_of,
    view::{Entry, Tool, View, id_in},
};

/// Attempts that one replica runs at once.
const MAX_RUNNING: usize = 64;
const MAX_RUNNING_PER_TENANT: i64 = 8;
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

/// Takes one row for each tenant: the oldest that is due, of a capability that is not taking another.
/// A hook also waits for the hooks before it, which an event does not: one bad event must not hold up the rest.
const CLAIM: &str = "
    WITH running AS (
        SELECT tenant, capability FROM deliveries WHERE attempt_id IS NOT NULL AND due_at > now()
    ), next AS (
        SELECT DISTINCT ON (tenant) id FROM deliveries d
        WHERE dead_at IS NULL AND due_at <= now()
        AND (tenant, capability) NOT IN (SELECT * FROM running)
        AND tenant NOT IN (SELECT tenant FROM running GROUP BY tenant HAVING count(*) >= $3)
        AND (hook IS NULL OR NOT EXISTS (
            SELECT FROM deliveries WHERE (tenant, capability) = (d.tenant, d.capability)
            AND serial < d.serial AND hook IS NOT NULL AND dead_at IS NULL
        ))
        ORDER BY tenant, serial
    ), taken AS MATERIALIZED (
        SELECT id FROM deliveries WHERE id IN (SELECT id FROM next) AND dead_at IS NULL AND due_at <= now()
        ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED
    )
    UPDATE deliveries SET attempt_id = gen_random_uuid(), attempts = attempts + 1, due_at = now() + $2
    WHERE id IN (SELECT id FROM taken) RETURNING *";

#[derive(sqlx::FromRow)]
pub struct Delivery {
    pub id: Uuid,
    pub(super) serial: i64,
    pub(super) tenant: String,
    pub(super) capability: String,
    pub hook: Option<String>,
    pub(super) event: Option<Json<Event>>,
    pub chain: String,
    pub depth: i32,
    pub(super) attempts: i32,
    pub(super) attempt_id: Option<Uuid>,
    pub(super) due_at: DateTime<Utc>,
    pub(super) dead_at: Option<DateTime<Utc>>,
    pub(super) problem: String,
}

impl Delivery {
    /// By the manifest of today, so that an upgrade can mend a failing delivery.
    pub fn receiver<'a>(&self, view: &'a View) -> Result<(&'a Entry, Tool)> {
        let id = id_in(&self.capability);
        let entry = view.entry(id).filter(|entry| entry.reference == self.capability);
        let entry = entry.ok_or_else(|| fail(Reason::UnknownTool, view.why_absent(id)))?;
        let name = match (&self.event, &self.hook) {
            (Some(event), _) => entry.manifest().events.receiver(&event.source, &event.event_type),
            (_, hook) => hook.as_ref().and_then(|hook| entry.manifest().hooks.get(hook)).map(String::as_str),
        };
        let name = name.ok_or_else(|| fail(Reason::UnknownTool, format!("`{id}` no longer has a tool for this")))?;
        Ok((entry, entry.internal_tool(name)))
    }

    fn request(&self) -> CallToolRequest {
        let (key, arguments) = match &self.event {
            Some(Json(Event { id, source, event_type, time, payload, .. })) => {
                let about = json!({"id": id, "source": source, "type": event_type, "time": time});
                (*id, with_field(&about, "payload", payload))
            }
            None => (self.id, "{}".into()),
        };
        CallToolRequest {
            arguments_json: arguments,
            idempotency_key: key.into(),
            client_capabilities_json: ANSWERS_NOTHING.into(),
            ..Default::default()
        }
    }
}

pub(super) async fn run(registry: Registry) {
    let workers = Arc::new(Semaphore::new(MAX_RUNNING));
    let work = async {
        registry.lifecycle.ready().await;
        loop {
            let claim = sqlx::query_as(CLAIM).bind(workers.available_permits() as i64).bind(LEASE);
            let claimed: Vec<Delivery> = match claim.bind(MAX_RUNNING_PER_TENANT).fetch_all(&registry.pool).await {
                Ok(claimed) => claimed,
                Err(error) => {
                    tracing::warn!(%error, "cannot look for events to deliver");
                    sleep(OUTAGE_PAUSE).await;
                    continue;
                }
            };
            if claimed.is_empty() {
                let _ = timeout(POLL, registry.events.delivery_due.notified()).await;
            }
            for delivery in claimed {
                let (worker, this) = (workers.clone().acquire_owned().await, registry.clone());
                registry.lifecycle.spawn_work(async move {
                    Account::of_calls(&delivery.tenant).scope(this.attempt(Arc::new(delivery))).await;
                    drop(worker);
                    this.events.delivery_due.notify_one();
                });
            }
        }
    };
    tokio::select! {
        () = work => {}
        () = registry.lifecycle.draining() => {}
    }
}

fn backoff(first: Duration, attempts: i32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(attempts.unsigned_abs().saturating_sub(1))).min(LONGEST_BACKOFF)
}

impl Registry {
    async fn attempt(&self, delivery: Arc<Delivery>) {
        let call = async {
            // Each attempt has the same conversation, which is what an idempotency key of a nested call hangs on.
            let session = self.machine_session(&delivery.tenant, &delivery.id.to_string()).await?;
            self.call(&on_behalf_of(""), session, delivery.request(), Via::Delivery(delivery.clone()))
                .await
                .into_result()
        };
        let renewal = "UPDATE deliveries SET due_at = now() + $2 WHERE attempt_id = $1";
        let noted = match lease::hold(&self.pool, renewal, delivery.attempt_id.unwrap_or_default(), call).await {
            Ok(response) if response.outcome() == Outcome::Succeeded => {
                sqlx::query("DELETE FROM deliveries WHERE id = $1")
                    .bind(delivery.id)
                    .execute(&self.pool)
                    .await
                    .map(drop)
            }
            Ok(response) => self.put_off(&delivery, outcome::name(response.outcome()), &response.code).await,
            Err(status) => self.put_off(&delivery, reason(&status), status.message()).await,
        };
        if let Err(error) = noted {
            tracing::warn!(%error, delivery = %delivery.id, "cannot note how a delivery ended; it will be made again");
        }
    }

    async fn put_off(&self, delivery: &Delivery, result: &str, detail: &str) -> sqlx::Result<()> {
        let Delivery { id, tenant, capability, attempts, .. } = delivery;
        let problem =
            if detail.is_empty() { result.into() } else { format!("{result}: {}", detail.replace('\0', "\u{fffd}")) };
        let dead = *attempts >= self.settings.events.delivery_attempts;
        tracing::warn!(delivery = %id, tenant, capability = id_in(capability), attempts, dead, problem, "a delivery failed");
        sqlx::query(
            "UPDATE deliveries SET attempt_id = NULL, problem = $2, due_at = now() + $3 * interval '1 second',
                 dead_at = CASE WHEN $4 THEN now() END
             WHERE attempt_id = $1",
        )
        .bind(delivery.attempt_id)
        .bind(problem)
        .bind(backoff(self.settings.events.delivery_backoff, *attempts).as_secs_f64())
        .bind(dead)
        .execute(&self.pool)
        .await
        .map(drop)
    }

    pub(super) async fn deliveries(&self, tenant: &str, dead: bool, page: &Page) -> Result<Vec<Delivery>> {
        let query = sqlx::query_as(
            "SELECT * FROM deliveries WHERE ($1 = '' OR tenant = $1) AND (dead_at IS NOT NULL OR NOT $2) AND serial > $3
             ORDER BY serial LIMIT $4",
        );
        let after: i64 = page.after.parse().unwrap_or(0);
        query.bind(tenant).bind(dead).bind(after).bind(page.limit()).fetch_all(&self.pool).await.map_err(db_error)
    }

    /// An empty `tenant` stands for any.
    pub(super) async fn revive(&self, bearer: &Bearer, tenant: &str, id: &str) -> Result<()> {
        let unknown = || not_found("there is no delivery with this id; it may have succeeded");
        let id: Uuid = id.parse().map_err(|_| unknown())?;
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        let found: Option<(String, String, bool, Option<bool>)> = sqlx::query_as(
            "SELECT tenant, capability, dead_at IS NOT NULL, (hook = 'on_enable') <> enabled
             FROM deliveries d LEFT JOIN hook_states USING (tenant, capability)
             WHERE id = $1 AND $2 IN ('', tenant) FOR UPDATE OF d",
        )
        .bind(id)
        .bind(tenant)
        .fetch_optional(&mut *transaction)
        .await
        .map_err(db_error)?;
        let (tenant, capability, dead, outdated) = found.ok_or_else(unknown)?;
        if !dead {
            return Err(fail(Reason::Conflict, "the delivery is not dead, and will be tried again by itself"));
        }
        if outdated == Some(true) {
            return Err(fail(Reason::Conflict, "the capability's switch has changed back since this hook"));
        }
        let revival = sqlx::query("UPDATE deliveries SET dead_at = NULL, attempts = 0, due_at = now() WHERE id = $1");
        revival.bind(id).execute(&mut *transaction).await.map_err(db_error)?;
        let entry = audit::Entry::new("delivery.retry", &tenant, bearer.id(), json!({"delivery": id}));
        self.audit.record(&mut *transaction, entry.about(id_in(&capability))).await?;
        transaction.commit().await.map_err(db_error)?;
        self.events.delivery_due.notify_one();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_an_hour() {
        let pauses = [1, 2, 3, 12, 13, i32::MAX].map(|attempts| backoff(Duration::from_secs(1), attempts).as_secs());
        assert_eq!(pauses, [1, 2, 4, 2048, 3600, 3600]);
    }
}
