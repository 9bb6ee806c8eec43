//! The events that the host publishes itself.

use capmesh_platform::identity::Scope;
use chrono::{DateTime, SubsecRound, Utc};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use sqlx::PgExecutor;
use uuid::Uuid;

use super::{Event, Events};
use crate::Result;

/// No capability's id has a colon.
const SOURCE: &str = "capmesh:host";
/// In percent, the highest first.
const THRESHOLDS: [i128; 2] = [100, 80];

/// How much of a quota or a budget is used.
pub struct Level<'a> {
    /// Empty for a budget.
    pub capability_id: &'a str,
    pub name: &'a str,
    pub scope: &'a str,
    /// The subject or the conversation, where each has a count of its own.
    pub whose: &'a str,
    pub used: i64,
    pub limit: i64,
    /// A charge did not fit, which counts as 100% whatever is left.
    pub has_refused: bool,
    pub resets_at: Option<DateTime<Utc>>,
}

/// The same on every replica.
pub fn id_of(words: &[&str]) -> Uuid {
    let digest = digest(&SHA256, json!(words).to_string().as_bytes());
    uuid::Builder::from_custom_bytes(std::array::from_fn(|at| digest.as_ref()[at])).into_uuid()
}

impl Event {
    pub const HOST_TYPES: [&str; 6] = [
        "approval.pending",
        "approval.decided",
        "call.finished",
        "connection.expired",
        "quota.threshold",
        "tool.withheld",
    ];

    pub fn of_host(tenant: &Scope, event_type: &str, call_id: &str, payload: Value) -> Self {
        Self {
            id: Uuid::now_v7(),
            tenant: tenant.clone(),
            source: SOURCE.into(),
            event_type: event_type.into(),
            payload: payload.to_string(),
            time: Utc::now().trunc_subsecs(6),
            call_id: call_id.into(),
        }
    }

    /// For webhooks. A capability's has its id in front, so that it cannot pass for the host's.
    pub(super) fn full_type(&self) -> String {
        if self.source == SOURCE { self.event_type.clone() } else { format!("{}/{}", self.source, self.event_type) }
    }
}

impl Events {
    /// `database` may be the transaction of the change that it tells of.
    pub async fn announce(&self, database: impl PgExecutor<'_>, event: Event) -> Result<()> {
        self.store(database, event, ("", 0), &[]).await
    }

    /// Publishes nothing while an earlier event `about` the same is kept. A failure is only logged.
    pub async fn announce_once(&self, tenant: &Scope, about: &str, event: impl FnOnce() -> Event) {
        let key = format!("{tenant} {about}");
        if self.announced.get(&key).is_some() {
            return;
        }
        match Box::pin(self.announce(&self.pool, Event { id: id_of(&["event", &key]), ..event() })).await {
            Ok(()) => self.announced.insert(&key, (), tenant, 0),
            Err(cause) => tracing::warn!(%tenant, cause = cause.message(), "cannot publish an event of the host"),
        }
    }

    /// Once for each threshold, window and limit.
    pub async fn announce_threshold(&self, tenant: &Scope, level: Level<'_>) {
        let Level { capability_id, name, scope, whose, used, limit, has_refused, resets_at } = level;
        let is_reached = |percent: &i128| has_refused || 100 * i128::from(used) >= percent * i128::from(limit);
        let Some(percent) = THRESHOLDS.into_iter().find(is_reached) else { return };
        let event = || {
            let kind = if capability_id.is_empty() { "budget" } else { "quota" };
            let payload = json!({
                "kind": kind, "capability_id": capability_id, "name": name, "scope": scope, "holder": whose,
                "percent": percent, "used": used, "limit": limit, "resets_at": resets_at,
            });
            Event::of_host(tenant, "quota.threshold", "", payload)
        };
        let about = format!("threshold {percent} {limit} {resets_at:?} {capability_id} {name} {scope} {whose}");
        self.announce_once(tenant, &about, event).await;
    }

    pub fn forget(&self, tenant: &str) {
        self.announced.forget(tenant);
    }
}
