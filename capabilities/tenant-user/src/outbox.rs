//! Ends a changed user's sessions, and audits and publishes the change. Those are host ops of their own, and can fail after
//! the write. So the write also leaves a row in `outbox`, which goes only once all are done, and a timer looks for such rows.

use std::time::Duration;

use capmesh_sdk::{Call, Host, HostError, NoArguments, Result};
use serde::Deserialize;
use serde_json::{Value, json};

/// How many changes that earlier calls left behind one call takes on.
const MAX_LATE: usize = 10;
/// Longer than a call can run. Each write sets the timer anew, so it goes off once the last one has ended.
pub const TIMER: Duration = Duration::from_secs(20);

/// Removes one change and takes the next. A row that was tried within a minute may be a running call's.
const NEXT: &str = "
    WITH done AS (DELETE FROM outbox WHERE id = $1)
    UPDATE outbox SET tried_at = now()
    WHERE $2 AND id = (SELECT id FROM outbox WHERE id IS DISTINCT FROM $1 AND tried_at < now() - interval '1 minute'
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
        withdraw(host, &change).await?;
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

/// For a write that has changed nothing. It too has put the timer off, so it must take on what is late.
pub async fn catch_up(host: &Host) -> Result<(), HostError> {
    match host.sql_row(NEXT, (None::<&str>, true)).await? {
        Some(late) => announce(host, late).await,
        None => Ok(()),
    }
}

/// The host calls it again after a failure or a timeout. A change that fails goes to the back, and holds up no other.
pub async fn drain(call: Call, _: NoArguments) -> Result<Value> {
    const OLDEST: &str = "
        UPDATE outbox SET tried_at = now() WHERE id = (SELECT id FROM outbox ORDER BY tried_at LIMIT $1)
        RETURNING id, event, payload";
    while let Some(change) = call.host().sql_row(OLDEST, [1]).await? {
        announce(call.host(), change).await?;
    }
    Ok(json!({"ok": true}))
}

/// It does nothing unless the tenant has named this capability as its directory.
async fn withdraw(host: &Host, Change { event, payload, .. }: &Change) -> Result<(), HostError> {
    let user = &payload["user"]["username"];
    let fields = match event.as_str() {
        "user.deactivated" => json!({"user": user}),
        "user.role_unassigned" => json!({"user": user, "role": payload["role"]}),
        "user.deleted" => json!({"user": user, "removed": true}),
        _ => return Ok(()),
    };
    host.op::<Value>("directory.withdraw", fields).await.map(drop)
}
