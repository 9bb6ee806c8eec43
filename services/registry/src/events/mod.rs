//! Events and hooks.
//!
//! Publishing commits the event together with one row in `deliveries` for each subscriber, and a change of a switch
//! commits its hook in the same way. Any replica then [delivers](delivery) them. Backends read the [`stream`].

mod delivery;
mod grpc;
mod hooks;
mod retention;
mod stream;

use std::time::Duration;

use capmesh_platform::{
    capability::Declared,
    database::db_error,
    error::{Reason, fail},
    json::Exact,
};
use capmesh_proto::common::v1::{CallContext, Lineage, Origin};
use chrono::{DateTime, SubsecRound, Utc};
pub use delivery::Delivery;
pub use hooks::queue_hooks;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use tokio::sync::{Notify, watch};
use uuid::Uuid;

use crate::{Registry, Result, input};

const MAX_PAYLOAD_BYTES: usize = 64 << 10;
/// Events that each follow from the delivery of the one before.
const MAX_CHAIN_DEPTH: u32 = 8;
/// Events that follow from one call, directly or not.
const MAX_CHAIN_EVENTS: usize = 1000;
/// Deliveries of one tenant that are not dead.
const MAX_BACKLOG: usize = 10_000;
/// How soon a replica notices what another has published, or that a retry is due.
const POLL: Duration = Duration::from_millis(250);
/// While the database is away.
const OUTAGE_PAUSE: Duration = Duration::from_secs(2);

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

/// What saves this replica's tasks the wait for their next poll.
#[derive(Default)]
pub struct Signals {
    pub delivery_due: Notify,
    published: Notify,
    /// The last position given, as far as this replica knows.
    head: watch::Sender<i64>,
    streams: stream::OpenStreams,
}

/// Deliveries store it as JSON, so a new field needs a default.
#[derive(Serialize, Deserialize, sqlx::FromRow)]
pub struct Event {
    id: Uuid,
    tenant: String,
    source: String,
    #[sqlx(rename = "type")]
    event_type: String,
    /// JSON text.
    payload: String,
    time: DateTime<Utc>,
    call_id: String,
}

pub fn start(registry: &Registry) {
    registry.lifecycle.spawn_until_stopped(delivery::run(registry.clone()));
    registry.lifecycle.spawn_until_stopped(stream::keep_placing(registry.clone()));
    registry.lifecycle.spawn_until_stopped(retention::run(registry.clone()));
}

impl Registry {
    pub async fn publish(
        &self,
        source: &Declared,
        context: &CallContext,
        lineage: &Lineage,
        event_type: &str,
        payload_json: &str,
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

        let view = self.view(&context.tenant).await?;
        // An owner cannot call an internal tool, so neither can a capability that an owner installs.
        let trusts_source = |origin| origin == Origin::Owner || source.key.origin != Origin::Owner;
        let subscribers: Vec<_> = view
            .entries
            .iter()
            .filter(|entry| entry.enabled && trusts_source(entry.declared.key.origin))
            .filter(|entry| entry.manifest().events.receiver(&source.key.id, event_type).is_some())
            .map(|entry| entry.reference.as_str())
            .collect();
        // Parallel publishers can pass these two bounds by one event each.
        let (in_chain, backlog): (i64, i64) = sqlx::query_as(
            "SELECT (SELECT count(*) FROM events WHERE chain = $1),
                 (SELECT count(*) FROM deliveries WHERE $3 AND tenant = $2 AND dead_at IS NULL)",
        )
        .bind(&lineage.chain)
        .bind(&context.tenant)
        .bind(!subscribers.is_empty())
        .fetch_one(&self.pool)
        .await
        .map_err(db_error)?;
        input::at_most("this chain", in_chain as usize + 1, MAX_CHAIN_EVENTS, "events that follow from one call")?;
        input::at_most("the tenant", backlog as usize + subscribers.len(), MAX_BACKLOG, "deliveries that wait")?;

        let event = Event {
            id: Uuid::now_v7(),
            tenant: context.tenant.clone(),
            source: source.key.id.clone(),
            event_type: event_type.into(),
            payload,
            time: Utc::now().trunc_subsecs(6),
            call_id: context.call_id.clone(),
        };
        sqlx::query(
            "WITH event AS (
                 INSERT INTO events (id, tenant, source, type, payload, time, call_id, chain)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
             )
             INSERT INTO deliveries (tenant, capability, event, chain, depth) SELECT $2, unnest($9), $10, $8, $11",
        )
        .bind(event.id)
        .bind(&event.tenant)
        .bind(&event.source)
        .bind(&event.event_type)
        .bind(&event.payload)
        .bind(event.time)
        .bind(&event.call_id)
        .bind(&lineage.chain)
        .bind(&subscribers)
        .bind(Json(&event))
        .bind(depth as i32)
        .execute(&self.pool)
        .await
        .map_err(db_error)?;
        self.events.published.notify_one();
        self.events.delivery_due.notify_one();
        Ok(())
    }
}
