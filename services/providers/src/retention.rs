//! What is removed once it is older than the operator keeps.

use std::time::Duration;

use capmesh_platform::sweep::Sweep;

pub fn sweeps(kept: Duration) -> Vec<Sweep> {
    let tables = [
        ("calendar_attempts", "expires_at", "true"),
        ("calendar_events", "ends_at", "location <> ''"),
        ("reports", "created_at", "true"),
        ("capmesh_providers.conversations", "updated_at", "true"),
        ("outbox", "created_at", "state <> 'pending'"),
    ];
    tables.map(|(table, time, condition)| Sweep::older_where(table, time, kept, condition, 500)).into()
}
