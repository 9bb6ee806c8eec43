//! Reads a tenant's view through the cache, and changes what it is made from.

use std::sync::Arc;

use capmesh_platform::{
    account::Account,
    database::{Sql, db_error},
    error::conflict,
    identity::{SHARED_TENANT, Scope},
    pool::Transaction,
};

use super::{Catalogue, View, view::read};
use crate::{Result, events::queue_hooks};

/// Makes `residents` agree with the switches.
const WANT_RESIDENTS: &str = "
    WITH effective AS (
        SELECT DISTINCT t.id AS tenant, reference AS capability
        FROM tenants t JOIN capabilities c ON c.tenant IN ('', t.id), concat(c.origin, ':', c.id) reference
        WHERE ($1 = '*' OR t.id = $1) AND t.id NOT LIKE '*%' AND c.resolved AND c.resident
        AND coalesce((SELECT enabled FROM switches_of(t.id, t.plan) s WHERE s.capability = reference), NOT c.off_by_default)
    ), unwanted AS (
        UPDATE residents r SET wanted = false WHERE ($1 = '*' OR tenant = $1) AND wanted
        AND NOT EXISTS (SELECT FROM effective e WHERE (e.tenant, e.capability) = (r.tenant, r.capability))
    )
    INSERT INTO residents SELECT * FROM effective ON CONFLICT (tenant, capability) DO UPDATE SET wanted = true
    WHERE NOT residents.wanted";

impl Catalogue {
    /// NOT_FOUND for an unknown tenant.
    pub async fn view(&self, tenant: &Scope) -> Result<Arc<View>> {
        self.first_load().await;
        // Calls wait for this read, so it must not queue behind the management request that happens to start it.
        self.views
            .get(tenant, |outdated| Account::of_calls(tenant).scope(read::current(&self.pool, tenant, outdated)))
            .await
    }

    /// Begins a change to what a tenant sees. Changes to one tenant wait for each other here.
    pub async fn begin_change(&self, tenant: &Scope) -> Result<Transaction> {
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        let begun = sqlx::query(
            "INSERT INTO tenants (id) SELECT $1 WHERE NOT EXISTS (SELECT FROM purges WHERE id = $1)
             ON CONFLICT (id) DO UPDATE SET revision = tenants.revision + 1",
        )
        .run(&mut *transaction, (tenant,))
        .await?;
        if begun == 0 {
            return Err(conflict(format!("the purge of `{tenant}` has not ended; if it failed, run it again")));
        }
        Ok(transaction)
    }

    /// The hooks and residents that the change calls for are committed with it.
    pub async fn commit_change(&self, tenant: &Scope, mut transaction: Transaction) -> Result<()> {
        queue_hooks(&mut transaction, tenant).await?;
        // Under the lock that the hooks have taken, for the same reason.
        sqlx::query(WANT_RESIDENTS).run(&mut *transaction, (tenant,)).await?;
        let committed = transaction.commit().await.map_err(db_error);
        self.invalidate(tenant);
        self.events.delivery_due.notify_one();
        committed
    }

    pub fn invalidate(&self, tenant: &str) {
        self.invalidate_settings(tenant);
        if tenant == SHARED_TENANT { self.views.invalidate_all() } else { self.views.invalidate_group(tenant) }
    }
}

pub fn unknown_tenant(tenant: &str) -> tonic::Status {
    capmesh_platform::error::not_found(format!("there is no tenant `{tenant}`; `capmesh apply` creates one"))
}
