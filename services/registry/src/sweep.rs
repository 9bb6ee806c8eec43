//! Removes what has expired or is no longer referred to.

use std::time::Duration;

use capmesh_platform::pool::Pool;

const PERIOD: Duration = Duration::from_secs(600);

/// Each removes a bounded batch. A version is spared for an hour, since it is stored before it is published, and
/// calls may still be running on it after it is replaced.
const SWEEPS: &[&str] = &[
    "DELETE FROM sign_in_links WHERE code_hash IN (
         SELECT code_hash FROM sign_in_links WHERE expires_at < now() LIMIT 5000)",
    "DELETE FROM signatures WHERE ticket_hash IN (
         SELECT ticket_hash FROM signatures WHERE used_at < now() - interval '1 hour' LIMIT 5000)",
    "DELETE FROM stored_bytes WHERE ctid = ANY(ARRAY(SELECT ctid FROM stored_bytes WHERE kept_until < now() LIMIT 5000))",
    "DELETE FROM approvals WHERE id IN (SELECT id FROM approvals WHERE kept_until < now() LIMIT 5000)",
    "DELETE FROM packages WHERE used_at < now() - interval '1 hour' AND version IN (
         SELECT version FROM packages p WHERE used_at < now() - interval '1 hour'
         AND NOT EXISTS (SELECT FROM capabilities WHERE version = p.version) LIMIT 1)",
    "DELETE FROM listings l WHERE updated_at < now() - interval '1 hour'
     AND NOT EXISTS (SELECT FROM capabilities WHERE version = l.version)",
];

pub async fn run(pool: Pool) {
    loop {
        // Not at start-up, when a version that is about to be published again may look unused.
        tokio::time::sleep(PERIOD).await;
        for &sweep in SWEEPS {
            loop {
                match sqlx::query(sweep).execute(&pool).await {
                    Ok(done) if done.rows_affected() > 0 => continue,
                    Ok(_) => {}
                    Err(error) => tracing::warn!(%error, "a sweep failed"),
                }
                break;
            }
        }
    }
}
