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

    /// The hooks that the change calls for are committed with it.
    pub async fn commit_change(&self, tenant: &Scope, mut transaction: Transaction) -> Result<()> {
        queue_hooks(&mut transaction, tenant).await?;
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
