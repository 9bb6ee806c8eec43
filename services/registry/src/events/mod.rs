//! Events and hooks.
//!
//! Publishing commits the event together with one row in `deliveries` for each subscriber, and a change of a switch
//! commits its hook in the same way. Any replica's pipeline then makes the [`deliveries`]. Backends read the [`stream`],
//! or have [`webhooks`]. The [`host`] publishes events of its own.

mod deliveries;
mod hooks;
mod host;
mod stream;
mod webhooks;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle,
    cache::Cache,
    capability::Declared,
    database::{Sql, db_error},
    error::{Reason, fail},
    identity::Scope,
    ids::CapabilityRef,
    json::Exact,
    netguard::NetGuard,
    pool::Pool,
    shares::Shares,
    sweep::Sweep,
    time::timestamp,
};
use capmesh_proto::{
    common::v1::Lineage,
    registry::{
        v1 as wire,
        v1::{PublishedEvent, delivery::Cause},
    },
};
use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{PgExecutor, types::Json};
use tokio::sync::{Notify, watch};
use uuid::Uuid;

pub use self::{
    deliveries::Delivery,
    hooks::queue_hooks,
    host::{Level, id_of},
    stream::{Placed, Selection},
    webhooks::Endpoint,
};
use crate::{Base, Result, audit::Audit, input, vault::Vault};

const MAX_PAYLOAD_BYTES: usize = 64 << 10;
/// Events that each follow from the delivery of the one before.
const MAX_CHAIN_DEPTH: u32 = 8;
/// Events that follow from one call, directly or not.
const MAX_CHAIN_EVENTS: usize = 1000;
/// Deliveries of one tenant that are not dead: to all of its capabilities, and to each webhook.
const MAX_BACKLOG: usize = 10_000;
/// How soon a replica notices what another has published, or that a retry is due.
const POLL: Duration = Duration::from_millis(250);
/// While the database is away.
const OUTAGE_PAUSE: Duration = Duration::from_secs(2);

/// Of events, and of dead letters: a tenant's oldest go early beyond this.
const MAX_PER_TENANT: i64 = 100_000;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "events")]
pub struct Settings {
    /// How long events and dead letters are kept
    #[arg(long, env = "CAPMESH_EVENT_RETENTION", value_name = "DURATION", default_value = "7days")]
    #[arg(value_parser = humantime::parse_duration)]
    pub event_retention: Duration,
    /// How often the delivery of an event or a hook is tried before it is a dead letter
    #[arg(long, env = "CAPMESH_DELIVERY_ATTEMPTS", value_name = "N", default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub delivery_attempts: i32,
    /// The pause after a delivery's first failure. It doubles each time, up to an hour
    #[arg(long, env = "CAPMESH_DELIVERY_BACKOFF", value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = humantime::parse_duration)]
    pub delivery_backoff: Duration,
}

pub struct Events {
    pool: Pool,
    audit: Arc<Audit>,
    lifecycle: Lifecycle,
    settings: Settings,
    vault: Arc<Vault>,
    guard: NetGuard,
    /// What has been announced once already, as far as this replica remembers.
    announced: Cache<()>,
    /// This and the next save this replica's tasks the wait for their next poll.
    pub delivery_due: Notify,
    published: Notify,
    /// The last position given, as far as this replica knows.
    head: watch::Sender<i64>,
    streams: [Shares; 2],
}

/// Deliveries store it as JSON, so a new field needs a default.
#[derive(Serialize, Deserialize, sqlx::FromRow)]
pub struct Event {
    id: Uuid,
    tenant: Scope,
    pub source: String,
    #[sqlx(rename = "type")]
    pub event_type: String,
    /// JSON text.
    payload: String,
    time: DateTime<Utc>,
    call_id: String,
}

impl Events {
    pub fn start(base: &Base, settings: Settings, guard: NetGuard) -> Arc<Self> {
        let (Base { pool, audit, vault, lifecycle, .. }, (delivery_due, published, head)) =
            (base.clone(), Default::default());
        let (streams, announced) = (stream::STREAMS.map(Shares::new), Cache::new(32 << 20));
        let events = Arc::new(Self {
            pool,
            audit,
            lifecycle,
            settings,
            vault,
            guard,
            announced,
            delivery_due,
            published,
            head,
            streams,
        });
        events.lifecycle.spawn_until_stopped(events.clone().keep_placing());
        events
    }

    /// The first notes how far it got, so that a stream can tell a cursor that it has a gap.
    pub fn sweeps(&self) -> [Sweep; 2] {
        let events = format!(
            "WITH gone AS (
                 DELETE FROM events WHERE id IN (
                     SELECT id FROM (
                         SELECT id, time, position, row_number() OVER (PARTITION BY tenant ORDER BY position DESC) AS rank
                         FROM events WHERE position IS NOT NULL
                     ) ranked WHERE time < now() - $1 * interval '1 second' OR rank > {MAX_PER_TENANT} ORDER BY position LIMIT 5000
                 ) RETURNING tenant, position
             )
             INSERT INTO event_trims AS old SELECT tenant, max(position) FROM gone GROUP BY tenant
             ON CONFLICT (tenant) DO UPDATE SET position = greatest(old.position, excluded.position)"
        );
        let dead_letters = format!(
            "DELETE FROM deliveries WHERE dead_at IS NOT NULL AND id IN (
                 SELECT id FROM (
                     SELECT id, dead_at, row_number() OVER (PARTITION BY tenant ORDER BY serial DESC) AS rank
                     FROM deliveries WHERE dead_at IS NOT NULL
                 ) ranked WHERE dead_at < now() - $1 * interval '1 second' OR rank > {MAX_PER_TENANT} LIMIT 5000
             )"
        );
        [events, dead_letters].map(|sql| Sweep { sql, age: self.settings.event_retention })
    }

    pub async fn publish(
        &self,
        tenant: &Scope,
        source: &Declared,
        (call_id, lineage): (&str, &Lineage),
        (event_type, payload_json): (&str, &str),
        subscribers: &[&CapabilityRef],
    ) -> Result<()> {
        if !source.manifest.events.publishes.iter().any(|declared| declared == event_type) {
            let message = format!("the manifest's `events.publishes` does not name `{event_type:.128}`");
            return Err(fail(Reason::NotDeclared, message));
        }
        // Readers get exactly what was checked.
        let payload = Exact::object("`payload`", payload_json, MAX_PAYLOAD_BYTES)?.text();
        input::at_most("`payload`", payload.len(), MAX_PAYLOAD_BYTES, "bytes")?;
        let depth = lineage.event_depth + 1;
        input::at_most("this chain", depth as usize, MAX_CHAIN_DEPTH as usize, "events that cause each other")?;

        // Parallel publishers can pass these two bounds by one event each.
        let (in_chain, backlog): (i64, i64) = sqlx::query_as(
            "SELECT (SELECT count(*) FROM events WHERE chain = $1),
                 (SELECT count(*) FROM deliveries WHERE $3 AND tenant = $2 AND dead_at IS NULL AND capability NOT LIKE 'webhook:%')",
        )
        .one(&self.pool, (&lineage.chain, tenant, !subscribers.is_empty()))
        .await?;
        input::at_most("this chain", in_chain as usize + 1, MAX_CHAIN_EVENTS, "events that follow from one call")?;
        input::at_most("the tenant", backlog as usize + subscribers.len(), MAX_BACKLOG, "deliveries that wait")?;

        let event = Event {
            id: Uuid::now_v7(),
            tenant: tenant.clone(),
            source: source.key.id.clone(),
            event_type: event_type.into(),
            payload,
            time: Utc::now().trunc_subsecs(6),
            call_id: call_id.into(),
        };
        self.store(&self.pool, event, (&lineage.chain, depth), subscribers).await
    }

    /// With a delivery for each subscriber and webhook. One to a webhook that is far behind is dead from the start, so
    /// that no webhook can hold up whoever publishes.
    async fn store(
        &self,
        database: impl PgExecutor<'_>,
        event: Event,
        (chain, depth): (&str, u32),
        subscribers: &[&CapabilityRef],
    ) -> Result<()> {
        sqlx::query(
            "WITH event AS (
                 INSERT INTO events (id, tenant, source, type, payload, time, call_id, chain)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING RETURNING id
             ), receivers (receiver, is_behind) AS (
                 SELECT unnest($9), false UNION ALL
                 SELECT receiver, $13 <= (SELECT count(*) FROM deliveries WHERE tenant = $2 AND capability = receiver AND dead_at IS NULL)
                 FROM webhooks, concat('webhook:', CASE WHEN tenant = '*' THEN '*/' END, name COLLATE \"default\") receiver
                 WHERE tenant IN ('*', $2) AND (events = '{}' OR events && $12)
             )
             INSERT INTO deliveries (tenant, capability, event, chain, depth, dead_at, problem)
             SELECT $2, receiver, $10, $8, $11, CASE WHEN is_behind THEN now() END,
                 CASE WHEN is_behind THEN 'OVERLOADED: too many deliveries wait for this webhook' ELSE '' END
             FROM event, receivers",
        )
        .bind(event.id)
        .bind(&event.tenant)
        .bind(&event.source)
        .bind(&event.event_type)
        .bind(&event.payload)
        .bind(event.time)
        .bind(&event.call_id)
        .bind(chain)
        .bind(subscribers)
        .bind(Json(&event))
        .bind(depth as i32)
        .bind([event.full_type(), format!("{}/*", event.source)])
        .bind(MAX_BACKLOG as i64)
        .execute(database)
        .await
        .map_err(db_error)?;
        self.published.notify_one();
        self.delivery_due.notify_one();
        Ok(())
    }
}

impl From<Event> for PublishedEvent {
    fn from(event: Event) -> Self {
        Self {
            id: event.id.into(),
            tenant: event.tenant.to_string(),
            source: event.source,
            r#type: event.event_type,
            payload_json: event.payload,
            time: timestamp(event.time),
            call_id: event.call_id,
        }
    }
}

impl From<Delivery> for wire::Delivery {
    fn from(delivery: Delivery) -> Self {
        let waits = delivery.dead_at.is_none() && delivery.attempt_id.is_none();
        let webhook = delivery.webhook().unwrap_or_default().to_owned();
        Self {
            id: delivery.id.into(),
            tenant: delivery.tenant.to_string(),
            capability_id: if webhook.is_empty() { delivery.capability.id().into() } else { String::new() },
            webhook,
            cause: delivery.event.map(|event| Cause::Event(event.0.into())).or(delivery.hook.map(Cause::Hook)),
            attempts: delivery.attempts.unsigned_abs(),
            dead: delivery.dead_at.is_some(),
            next_attempt_at: timestamp(delivery.due_at).filter(|_| waits),
            problem: delivery.problem,
        }
    }
}
