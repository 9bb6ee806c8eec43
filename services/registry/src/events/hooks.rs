//! Queues `on_enable` and `on_disable`.
//!
//! Every change to a tenant compares each effective switch with what its capability was last told. So it does not
//! matter what made the difference: the switch, its removal, a plan, the shared tenant, a new tenant or a new capability.

use capmesh_platform::{
    database::{Sql, db_error},
    identity::{SHARED_TENANT, Scope},
};
use sqlx::PgConnection;

use crate::Result;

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
