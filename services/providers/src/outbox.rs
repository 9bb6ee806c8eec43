//! Background writes: stored first, then tried until they succeed, are refused for good, or run out of time.
//!
//! A replica leases an entry for longer than an attempt can last, so no two try it at once. Delivery is at least once.

use std::{collections::HashMap, sync::Arc, time::Duration};

use capmesh_platform::{account::Account, database::Sql, identity::Scope, page::Page, time::timestamp};
use capmesh_proto::providers::v1::{OutboxEntry, OutboxState};
use chrono::{DateTime, Utc};
use sqlx::{Row, postgres::PgRow};
use tokio::{task::JoinSet, time::sleep};
use uuid::Uuid;

use crate::{
    Providers,
    fault::{Fault, within},
    verbs::{Call, Write},
};

const MAX_PENDING: i64 = 10_000;
const MAX_PENDING_BYTES: i64 = 64 << 20;
const POLL: Duration = Duration::from_secs(1);
const ATTEMPT_WAIT: Duration = Duration::from_secs(15);
const LEASE: Duration = Duration::from_secs(45);
const MAX_DELAY: Duration = Duration::from_secs(10 * 60);
const AT_ONCE: usize = 32;
/// One tenant's stalled server must not take every slot.
const AT_ONCE_PER_TENANT: usize = 4;
pub const STATES: [(OutboxState, &str); 3] =
    [(OutboxState::Pending, "pending"), (OutboxState::Delivered, "delivered"), (OutboxState::Failed, "failed")];

/// With its position, by which entries are paged.
type Entry = (i64, OutboxEntry);

#[derive(sqlx::FromRow)]
struct Leased {
    id: Uuid,
    tenant: Scope,
    write_json: String,
    attempts: i32,
    created_at: DateTime<Utc>,
}

pub async fn enqueue(providers: &Providers, call: &Call, write: &Write) -> Result<Uuid, Fault> {
    let (id, tenant) = (Uuid::now_v7(), &call.tenant);
    let crate::verbs::Names { connector, verb, .. } = write.names();
    let mut transaction = providers.exclusive(tenant, "outbox").await?;
    let inserted = sqlx::query(
        "INSERT INTO outbox (id, tenant, connector, verb, target, order_key, write_json, capability_id, call_id)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9 FROM outbox WHERE tenant = $2 AND state = 'pending'
         HAVING count(*) < $10 AND coalesce(sum(octet_length(write_json)), 0) < $11",
    )
    .bind(id)
    .bind(tenant)
    .bind(connector)
    .bind(verb)
    .bind(write.target())
    .bind(write.order_key())
    .bind(serde_json::to_string(write).map_err(Fault::outage)?)
    .bind(&call.capability_id)
    .bind(&call.context.call_id)
    .bind(MAX_PENDING)
    .bind(MAX_PENDING_BYTES)
    .execute(&mut *transaction)
    .await?;
    if inserted.rows_affected() == 0 {
        let limit = format!("{MAX_PENDING} pending entries or {MAX_PENDING_BYTES} bytes");
        return Err(Fault::Unavailable(format!("the tenant's outbox is at its limit of {limit}")));
    }
    transaction.commit().await?;
    providers.outbox_due.notify_one();
    Ok(id)
}

/// Whether a pending entry must run before this write.
pub async fn holds_earlier(providers: &Providers, tenant: &Scope, write: &Write) -> sqlx::Result<bool> {
    sqlx::query_scalar("SELECT EXISTS (SELECT FROM outbox WHERE tenant = $1 AND order_key = $2 AND state = 'pending')")
        .params((tenant, write.order_key()))
        .fetch_one(&providers.pool)
        .await
}

pub async fn list(providers: &Providers, tenant: &Scope, state: Option<&str>, page: &Page) -> sqlx::Result<Vec<Entry>> {
    sqlx::query(
        "SELECT id, position, connector, verb, target, capability_id, call_id, state, attempts, last_error, created_at,
             next_attempt_at
         FROM outbox WHERE tenant = $1 AND state = coalesce($2, state) AND position < $3 ORDER BY position DESC LIMIT $4",
    )
    .params((tenant, state, page.after.parse().unwrap_or(i64::MAX), page.limit()))
    .try_map(entry)
    .fetch_all(&providers.pool)
    .await
}

fn entry(row: PgRow) -> sqlx::Result<Entry> {
    let stored: &str = row.try_get("state")?;
    let state = STATES.iter().find(|(_, name)| *name == stored).map(|(state, _)| *state).unwrap_or_default();
    let entry = OutboxEntry {
        id: row.try_get::<Uuid, _>("id")?.to_string(),
        connector: row.try_get("connector")?,
        verb: row.try_get("verb")?,
        target: row.try_get("target")?,
        capability_id: row.try_get("capability_id")?,
        call_id: row.try_get("call_id")?,
        state: state.into(),
        attempts: row.try_get::<i32, _>("attempts")?.unsigned_abs(),
        last_error: row.try_get("last_error")?,
        created_at: timestamp(row.try_get("created_at")?),
        next_attempt_at: timestamp(row.try_get("next_attempt_at")?).filter(|_| state == OutboxState::Pending),
    };
    Ok((row.try_get("position")?, entry))
}

pub async fn deliver_until_stopped(providers: Arc<Providers>) {
    let mut attempts = JoinSet::new();
    let mut tenants = HashMap::<_, String>::new();
    loop {
        while attempts.len() < AT_ONCE {
            let is_busy =
                |tenant: &&String| tenants.values().filter(|each| each == tenant).count() >= AT_ONCE_PER_TENANT;
            match lease(&providers, tenants.values().filter(is_busy).cloned().collect()).await {
                Ok(Some(entry)) => {
                    let tenant = entry.tenant.to_string();
                    let attempt = Account::of_calls(&tenant).scope(attempt(providers.clone(), entry));
                    tenants.insert(attempts.spawn(attempt).id(), tenant);
                }
                Ok(None) => break,
                Err(error) => {
                    tracing::error!(%error, "cannot read the outbox");
                    break;
                }
            }
        }
        tokio::select! {
            biased;
            () = providers.mesh.lifecycle.stopping() => break,
            Some(done) = attempts.join_next_with_id() => {
                tenants.remove(&done.map_or_else(|error| error.id(), |(id, ())| id));
            }
            () = providers.outbox_due.notified() => {}
            () = sleep(POLL) => {}
        }
    }
    // An attempt that is cut off would be made again, and a mail might arrive twice.
    while attempts.join_next().await.is_some() {}
}

async fn lease(providers: &Providers, busy_tenants: Vec<String>) -> sqlx::Result<Option<Leased>> {
    sqlx::query_as(
        "UPDATE outbox SET attempts = attempts + 1, leased_until = now() + $1 WHERE id = (
             SELECT id FROM outbox AS due
             WHERE state = 'pending' AND next_attempt_at <= now() AND leased_until <= now() AND tenant <> ALL($2)
                 AND NOT EXISTS (SELECT FROM outbox WHERE state = 'pending' AND tenant = due.tenant
                                     AND order_key = due.order_key AND position < due.position)
             ORDER BY next_attempt_at LIMIT 1 FOR UPDATE SKIP LOCKED)
         RETURNING id, tenant, write_json, attempts, created_at",
    )
    .params((LEASE, busy_tenants))
    .fetch_optional(&providers.pool)
    .await
}

async fn attempt(providers: Arc<Providers>, entry: Leased) {
    let Leased { id, tenant, attempts, .. } = &entry;
    let outcome = within(ATTEMPT_WAIT, async {
        let write: Write = serde_json::from_str(&entry.write_json).map_err(Fault::outage)?;
        if *attempts > 1 {
            write.repeat(&providers, tenant, *id).await
        } else {
            write.perform(&providers, tenant, *id).await
        }
    })
    .await;
    let age = (Utc::now() - entry.created_at).to_std().unwrap_or_default();
    let state = match &outcome {
        Ok(()) => "delivered",
        Err(fault) if fault.is_environmental() && age < providers.settings.outbox_retry_for => "pending",
        Err(_) => "failed",
    };
    if let Err(cause) = &outcome {
        tracing::warn!(tenant = &***tenant, entry = %id, attempts, state, %cause, "a background write failed");
    }
    // A replica that outstayed its lease must not overwrite a later attempt's result.
    let recorded = sqlx::query(
        "UPDATE outbox SET state = $3, last_error = $4, next_attempt_at = now() + $5, leased_until = '-infinity',
             write_json = CASE $3 WHEN 'delivered' THEN '' ELSE write_json END
         WHERE id = $1 AND attempts = $2",
    )
    .bind(id)
    .bind(attempts)
    .bind(state)
    .bind(outcome.err().map(|fault| fault.to_string().replace('\0', "")).unwrap_or_default())
    .bind(delay_after(*attempts))
    .execute(&providers.pool)
    .await;
    if let Err(error) = recorded {
        tracing::error!(tenant = &***tenant, entry = %id, %error, "cannot record an attempt, so it will be made again");
    }
}

fn delay_after(attempts: i32) -> Duration {
    Duration::from_secs(1 << (attempts - 1).clamp(0, 20)).min(MAX_DELAY)
}
