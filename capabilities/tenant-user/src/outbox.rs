//! Audits and publishes changes. Those are host ops of their own, and can fail after the write. So the write also
//! leaves a row in `outbox`, which goes only once both are done.

use capmesh_sdk::{Host, HostError};
use serde::Deserialize;
use serde_json::Value;

/// How many changes that earlier calls left behind one call takes on.
const MAX_LATE: usize = 10;

/// Removes one change and takes the next. A row that was tried within a minute may be a running call's.
const NEXT: &str = "
    WITH done AS (DELETE FROM outbox WHERE id = $1)
    UPDATE outbox SET tried_at = now()
    WHERE $2 AND id = (SELECT id FROM outbox WHERE id <> $1 AND tried_at < now() - interval '1 minute'
                       ORDER BY tried_at LIMIT 1)
    RETURNING id, event, payload";

#[derive(Deserialize)]
pub struct Change {
    id: String,
    event: String,
    pub payload: Value,
}

pub async fn announce(host: &Host, mut change: Change) -> Result<(), HostError> {
    for late in 0..=MAX_LATE {
        // The audit log keeps no names or addresses.
        let (user, mut detail) = (&change.payload["user"], change.payload.as_object().cloned().unwrap_or_default());
        detail.remove("user");
        detail.insert("version".into(), user["version"].clone());
        host.audit(&change.event, user["id"].as_str().unwrap_or_default(), detail).await?;
        host.publish(&change.event, &change.payload).await?;
        let Some(next) = host.sql(NEXT, (&change.id, late < MAX_LATE)).await?.rows.pop() else { break };
        change = next;
    }
    Ok(())
}
