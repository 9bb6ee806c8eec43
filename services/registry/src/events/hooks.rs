//! Queues `on_enable`, `on_disable` and `on_timer`.
//!
//! Every change to a tenant compares each effective switch with what its capability was last told. So it does not
//! matter what made the difference: the switch, its removal, a plan, the shared tenant, a new tenant or a new capability.

use std::time::Duration;

use capmesh_manifest::TIMER_HOOK;
use capmesh_platform::{
    capability::Declared,
    database::{Sql, db_error},
    error::{Reason, fail, invalid},
    identity::{SHARED_TENANT, Scope},
};
use sqlx::PgConnection;

use super::Events;
use crate::Result;

const LONGEST_TIMER: Duration = Duration::from_secs(30 * 86_400);

const FORGET_REMOVED: &str = "
    DELETE FROM hook_states h WHERE ($1 = '*' OR tenant = $1) AND NOT EXISTS (
        SELECT FROM capabilities c WHERE c.tenant IN ('', h.tenant) AND c.origin || ':' || c.id = h.capability
    )";

const QUEUE_CHANGED: &str = "
    WITH effective AS (
        SELECT DISTINCT ON (t.id, reference) t.id AS tenant, reference AS capability, c.hooks, coalesce((
            SELECT enabled FROM switches_of(t.id, t.plan) s WHERE s.capability = reference
        ), NOT c.off_by_default) AS enabled
        FROM tenants t JOIN capabilities c ON c.tenant IN ('', t.id), concat(c.origin, ':', c.id) reference
        WHERE ($1 = '*' OR t.id = $1) AND t.id NOT LIKE '*%' AND c.resolved AND c.hooks <> '{}'
    ), changed AS (
        SELECT e.*, CASE WHEN e.enabled THEN 'on_enable' ELSE 'on_disable' END AS hook
        FROM effective e LEFT JOIN hook_states told USING (tenant, capability)
        WHERE e.enabled <> coalesce(told.enabled, false)
    ), noted AS (
        INSERT INTO hook_states SELECT tenant, capability, enabled FROM changed
        ON CONFLICT (tenant, capability) DO UPDATE SET enabled = excluded.enabled
    )
    INSERT INTO deliveries (tenant, capability, hook) SELECT tenant, capability, hook FROM changed WHERE hook = ANY(hooks)";

/// The last step of a change to `tenant`, before its commit.
pub async fn queue_hooks(transaction: &mut PgConnection, tenant: &Scope) -> Result<()> {
    // A change to the shared tenant and one to another may alter a switch only together, so one must see the other.
    let lock = match &***tenant {
        SHARED_TENANT => "LOCK hook_states IN SHARE ROW EXCLUSIVE MODE",
        _ => "LOCK hook_states IN ROW EXCLUSIVE MODE",
    };
    sqlx::query(lock).execute(&mut *transaction).await.map_err(db_error)?;
    for step in [FORGET_REMOVED, QUEUE_CHANGED] {
        sqlx::query(step).run(&mut *transaction, (tenant,)).await?;
    }
    Ok(())
}

impl Events {
    /// A capability has one timer for each tenant. A delivery that is running stays, and the new one follows it.
    pub async fn set_timer(&self, tenant: &Scope, capability: &Declared, after: Duration) -> Result<()> {
        if !capability.manifest.hooks.contains_key(TIMER_HOOK) {
            return Err(fail(Reason::NotDeclared, "the manifest names no tool in `hooks.on_timer`"));
        }
        if after < Duration::from_secs(1) || after > LONGEST_TIMER {
            return Err(invalid(format!("`after_s` must be from 1 to {}", LONGEST_TIMER.as_secs())));
        }
        // Of two that come at once, neither would see the other's row.
        let (mut transaction, reference) = (self.pool.begin().await.map_err(db_error)?, capability.key.reference());
        let lock = sqlx::query("SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))");
        lock.run(&mut *transaction, (tenant, &reference)).await?;
        let set = sqlx::query(
            "WITH replaced AS (
                 DELETE FROM deliveries WHERE (tenant, capability, hook) = ($1, $2, $3) AND attempt_id IS NULL AND dead_at IS NULL
             )
             INSERT INTO deliveries (tenant, capability, hook, due_at) VALUES ($1, $2, $3, now() + $4)",
        );
        set.run(&mut *transaction, (tenant, &reference, TIMER_HOOK, after)).await?;
        transaction.commit().await.map_err(db_error)
    }
}
