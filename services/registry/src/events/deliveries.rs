//! The queue of deliveries. Each is tried until it succeeds or its attempts are used up.
//!
//! An attempt keeps moving its row's `due_at` on, so the row of a replica that has died falls due again.

use std::{pin::Pin, time::Duration};

use capmesh_platform::{
    database::{Sql, db_error},
    error::{conflict, not_found},
    identity::{Bearer, Scope},
    ids::CapabilityRef,
    json::with_field,
    page::Page,
};
use capmesh_proto::registry::v1::CallToolRequest;
use chrono::{DateTime, Utc};
use serde_json::json;
use sqlx::types::Json;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Event, Events, OUTAGE_PAUSE, POLL};
use crate::{Result, audit, lease, lease::LEASE};

const MAX_RUNNING_PER_TENANT: i64 = 8;
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

/// Takes one row for each tenant: the oldest that is due, of a capability that is not taking another.
/// A switch's hook also waits for those before it, which an event does not: one bad event must not hold up the rest.
const CLAIM: &str = "
    WITH running AS (
        SELECT tenant, capability FROM deliveries WHERE attempt_id IS NOT NULL AND due_at > now()
    ), next AS (
        SELECT DISTINCT ON (tenant) id FROM deliveries d
        WHERE dead_at IS NULL AND due_at <= now() AND ($4 OR capability NOT LIKE 'webhook:%')
        AND (tenant, capability) NOT IN (SELECT * FROM running)
        AND tenant NOT IN (SELECT tenant FROM running GROUP BY tenant HAVING count(*) >= $3)
        AND (hook IS NULL OR hook = 'on_timer' OR NOT EXISTS (
            SELECT FROM deliveries WHERE (tenant, capability) = (d.tenant, d.capability)
            AND serial < d.serial AND hook <> 'on_timer' AND dead_at IS NULL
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
    pub serial: i64,
    pub tenant: Scope,
    pub capability: CapabilityRef,
    pub hook: Option<String>,
    pub event: Option<Json<Event>>,
    pub chain: String,
    pub depth: i32,
    pub(super) attempts: i32,
    pub(super) attempt_id: Option<Uuid>,
    pub(super) due_at: DateTime<Utc>,
    pub(super) dead_at: Option<DateTime<Utc>>,
    pub problem: String,
}

impl Delivery {
    pub fn request(&self) -> CallToolRequest {
        let (key, arguments) = match &self.event {
            Some(Json(Event { id, source, event_type, time, payload, .. })) => {
                let about = json!({"id": id, "source": source, "type": event_type, "time": time});
                (*id, with_field(&about, "payload", payload))
            }
            None => (self.id, "{}".into()),
        };
        CallToolRequest { arguments_json: arguments, idempotency_key: key.into(), ..Default::default() }
    }
}

fn backoff(first: Duration, attempts: i32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(attempts.unsigned_abs().saturating_sub(1))).min(LONGEST_BACKOFF)
}

impl Events {
    /// Takes up to `most` deliveries that are due. If there are none, it waits a little.
    pub async fn claim(&self, most: usize, with_webhooks: bool) -> Vec<Delivery> {
        let claim =
            sqlx::query_as(CLAIM).bind(most as i64).bind(LEASE).bind(MAX_RUNNING_PER_TENANT).bind(with_webhooks);
        match claim.fetch_all(&self.pool).await {
            Ok(claimed) if !claimed.is_empty() => return claimed,
            Ok(_) => drop(timeout(POLL, self.delivery_due.notified()).await),
            Err(error) => {
                tracing::warn!(%error, "cannot look for events to deliver");
                sleep(OUTAGE_PAUSE).await;
            }
        }
        Vec::new()
    }

    /// Keeps the claim while `call` runs, and notes how that ended. Its error is the delivery's problem.
    pub async fn attempt(&self, delivery: &Delivery, call: Pin<&mut impl Future<Output = Result<(), String>>>) {
        let renewal = "UPDATE deliveries SET due_at = now() + $2 WHERE attempt_id = $1";
        let noted = match lease::hold(&self.pool, renewal, delivery.attempt_id.unwrap_or_default(), call).await {
            Ok(()) => sqlx::query("DELETE FROM deliveries WHERE id = $1")
                .bind(delivery.id)
                .execute(&self.pool)
                .await
                .map(drop),
            Err(problem) => self.put_off(delivery, problem.replace('\0', "\u{fffd}")).await,
        };
        if let Err(error) = noted {
            tracing::warn!(%error, delivery = %delivery.id, "cannot note how a delivery ended; it will be made again");
        }
    }

    async fn put_off(&self, delivery: &Delivery, problem: String) -> sqlx::Result<()> {
        let Delivery { id, tenant, capability, attempts, .. } = delivery;
        let dead = *attempts >= self.settings.delivery_attempts;
        tracing::warn!(delivery = %id, %tenant, capability = capability.id(), attempts, dead, problem, "a delivery failed");
        sqlx::query(
            "UPDATE deliveries SET attempt_id = NULL, problem = $2, due_at = now() + $3 * interval '1 second',
                 dead_at = CASE WHEN $4 THEN now() END
             WHERE attempt_id = $1",
        )
        .bind(delivery.attempt_id)
        .bind(problem)
        .bind(backoff(self.settings.delivery_backoff, *attempts).as_secs_f64())
        .bind(dead)
        .execute(&self.pool)
        .await
        .map(drop)
    }

    pub async fn deliveries(&self, tenant: Option<&Scope>, dead: bool, page: &Page) -> Result<Vec<Delivery>> {
        let query = sqlx::query_as(
            "SELECT * FROM deliveries WHERE ($1::text IS NULL OR tenant = $1) AND (dead_at IS NOT NULL OR NOT $2) AND serial > $3
             ORDER BY serial LIMIT $4",
        );
        let after: i64 = page.after.parse().unwrap_or(0);
        query.all(&self.pool, (tenant, dead, after, page.limit())).await
    }

    pub async fn revive(&self, bearer: &Bearer, tenant: Option<&Scope>, id: &str) -> Result<()> {
        let unknown = || not_found("there is no delivery with this id; it may have succeeded");
        let id: Uuid = id.parse().map_err(|_| unknown())?;
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        let found: Option<(Scope, CapabilityRef, bool, Option<bool>)> = sqlx::query_as(
            "SELECT tenant, capability, dead_at IS NOT NULL, hook <> 'on_timer' AND (hook = 'on_enable') <> enabled
             FROM deliveries d LEFT JOIN hook_states USING (tenant, capability)
             WHERE id = $1 AND tenant = coalesce($2, tenant) FOR UPDATE OF d",
        )
        .optional(&mut *transaction, (id, tenant))
        .await?;
        let (tenant, capability, dead, outdated) = found.ok_or_else(unknown)?;
        if !dead {
            return Err(conflict("the delivery is not dead, and will be tried again by itself"));
        }
        if outdated == Some(true) {
            return Err(conflict("the capability's switch has changed back since this hook"));
        }
        let revival = sqlx::query("UPDATE deliveries SET dead_at = NULL, attempts = 0, due_at = now() WHERE id = $1");
        revival.run(&mut *transaction, (id,)).await?;
        let entry = audit::Entry::new("delivery.retry", &tenant, bearer.id(), json!({"delivery": id}));
        self.audit.record(&mut *transaction, entry.about(capability.id())).await?;
        transaction.commit().await.map_err(db_error)?;
        self.delivery_due.notify_one();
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
