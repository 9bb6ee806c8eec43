//! Inserts whose outcome is unknown. A server may carry one out after the deletion that was meant to undo it.

use std::time::Duration;

use capmesh_platform::{identity::Scope, pool::Pool};
use uuid::Uuid;

use super::EventId;

/// How long a server is thought able to hold a request back.
const LIFE: Duration = Duration::from_secs(60 * 60);

/// Recorded before the request, so that it also stays after a timeout, a cancellation or a crash.
pub async fn begin(pool: &Pool, tenant: &Scope, event: &EventId) -> sqlx::Result<Uuid> {
    let id = Uuid::now_v7();
    let query = sqlx::query("INSERT INTO calendar_attempts VALUES ($1, $2, $3, now() + $4)");
    query.bind(id).bind(tenant).bind(event.as_str()).bind(LIFE).execute(pool).await.map(|_| id)
}

/// One that stored its event stays while another is open, so that deleting that event does not close the other.
pub async fn end(pool: &Pool, id: Uuid, stored: bool) -> sqlx::Result<()> {
    let query = sqlx::query(
        "DELETE FROM calendar_attempts AS own WHERE id = $1 AND NOT ($2 AND EXISTS (
             SELECT FROM calendar_attempts
             WHERE tenant = own.tenant AND event_id = own.event_id AND id <> $1 AND expires_at > now()))",
    );
    query.bind(id).bind(stored).execute(pool).await.map(drop)
}

pub async fn open(pool: &Pool, tenant: &Scope, event: &EventId) -> sqlx::Result<Vec<Uuid>> {
    let query = sqlx::query_scalar(
        "SELECT id FROM calendar_attempts WHERE tenant = $1 AND event_id = $2 AND expires_at > now() ORDER BY id",
    );
    query.bind(tenant).bind(event.as_str()).fetch_all(pool).await
}
