//! Removes what is older than the operator keeps.

use std::{sync::Arc, time::Duration};

use chrono::{DateTime, TimeDelta, Utc};

use crate::Providers;

const EVERY: Duration = Duration::from_secs(60 * 60);
/// In batches, so that a backlog cannot pass the statement timeout and stay for ever.
const SWEEPS: [&str; 5] = [
    "DELETE FROM calendar_attempts WHERE id IN (SELECT id FROM calendar_attempts WHERE expires_at < $1 LIMIT 500)",
    "DELETE FROM calendar_events
     WHERE (tenant, id) IN (SELECT tenant, id FROM calendar_events WHERE location <> '' AND ends_at < $1 LIMIT 500)",
    "DELETE FROM reports WHERE (tenant, id) IN (SELECT tenant, id FROM reports WHERE created_at < $1 LIMIT 500)",
    "DELETE FROM capmesh_providers.conversations WHERE updated_at < $1
         AND (tenant, id) IN (SELECT tenant, id FROM capmesh_providers.conversations WHERE updated_at < $1 LIMIT 500)",
    "DELETE FROM outbox WHERE id IN (SELECT id FROM outbox WHERE state <> 'pending' AND created_at < $1 LIMIT 500)",
];

pub async fn sweep_for_ever(providers: Arc<Providers>) {
    let retention = providers.settings.provider_retention;
    let kept = TimeDelta::from_std(retention).unwrap_or(TimeDelta::MAX);
    loop {
        let cutoff = Utc::now().checked_sub_signed(kept).unwrap_or_default().max(DateTime::UNIX_EPOCH);
        if let Err(error) = sweep(&providers, cutoff).await {
            tracing::error!(%error, "cannot remove old reports, conversations and outbox entries");
        }
        tokio::time::sleep(retention.clamp(Duration::from_secs(1), EVERY)).await;
    }
}

async fn sweep(providers: &Providers, cutoff: DateTime<Utc>) -> sqlx::Result<()> {
    for statement in SWEEPS {
        while sqlx::query(statement).bind(cutoff).execute(&providers.pool).await?.rows_affected() > 0 {}
    }
    Ok(())
}
