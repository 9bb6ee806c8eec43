//! Export and purge of one tenant.

use capmesh_platform::{
    client,
    database::db_error,
    error::conflict,
    identity::Scope,
    tenant_data::{self, Export, Rule, Rules, patient},
};
use capmesh_proto::{
    hostdesk::v1 as hostdesk,
    store::{v1 as store, v1::upkeep_service_client::UpkeepServiceClient as Store},
    supervisor::{v1 as supervisor, v1::upkeep_service_client::UpkeepServiceClient as Supervisor},
};

use super::Upkeep;
use crate::{Result, SCHEMA, cache};

const OF_ITS_KEYS: &str = "key_id IN (SELECT id FROM keys WHERE tenant = $1)";
const OF_ITS_CAPABILITIES: &str = "version IN (SELECT version FROM capabilities WHERE tenant = $1)";
const RULES: &Rules = &[
    ("approvals", Rule::Omit("{session,secrets}")),
    ("call_records", Rule::Sealed),
    ("data_keys", Rule::Sealed),
    // It may quote one of the operator's servers, and an export is made for the tenant.
    ("deliveries", Rule::Omit("{problem}")),
    ("event_head", Rule::Shared),
    // Each goes only after its object.
    ("files", Rule::Borrowed("tenant = $1")),
    ("keys", Rule::Omit("{hash}")),
    // The sweep removes a package that nobody refers to.
    ("package_chunks", Rule::Borrowed(OF_ITS_CAPABILITIES)),
    ("packages", Rule::Borrowed(OF_ITS_CAPABILITIES)),
    ("purges", Rule::Shared),
    ("reloads", Rule::Shared),
    ("retired_secrets", Rule::Where(OF_ITS_KEYS)),
    ("retired_secrets", Rule::Omit("{hash}")),
    ("sessions", Rule::Omit("{frozen,secrets}")),
    // Only hashes, which stand for nothing once their key is gone.
    ("sign_in_links", Rule::Shared),
    ("signatures", Rule::Where(OF_ITS_KEYS)),
    ("signatures", Rule::Omit("{ticket_hash}")),
    ("tenants", Rule::Where("id = $1")),
    ("webhooks", Rule::Omit("{sealed}")),
];
const MAX_PASSES: usize = 20;

impl Upkeep {
    pub(super) async fn export(&self, export: &mut Export) -> Result<()> {
        let tenant = export.tenant.to_string();
        export.schema(&self.registry.base.pool, SCHEMA, "", RULES).await?;
        self.registry.pipeline.records.export(export).await?;
        self.registry.files.export(export).await?;
        let request = store::ExportTenantRequest { tenant: tenant.clone() };
        let part = client!(Store, self.mesh.store).export_tenant(request).await?;
        export.relay(part.into_inner(), |piece| piece.chunk).await?;
        let part =
            self.hostdesk().await?.export_tenant(hostdesk::ExportTenantRequest { tenant: tenant.clone() }).await?;
        export.relay(part.into_inner(), |piece| piece.chunk).await?;
        for link in self.mesh.supervisor.each_replica().await? {
            let request = supervisor::ExportTenantRequest { tenant: tenant.clone() };
            let part = client!(Supervisor, link).export_tenant(request).await?;
            export.relay(part.into_inner(), |piece| piece.chunk).await?;
        }
        Ok(())
    }

    /// Calls that are under way, and replicas that still have a copy of the tenant, write after a pass has gone by.
    /// So passes follow each other until one finds nothing.
    pub(super) async fn purge(&self, tenant: &Scope) -> Result<u64> {
        let note = |sql: &'static str| sqlx::query(sql).bind(tenant).execute(&self.registry.base.pool);
        note("INSERT INTO purges VALUES ($1) ON CONFLICT DO NOTHING").await.map_err(db_error)?;
        let mut removed = 0;
        for _ in 0..MAX_PASSES {
            match self.pass(tenant).await? {
                0 => return note("DELETE FROM purges WHERE id = $1").await.map(|_| removed).map_err(db_error),
                more => removed += more,
            }
            tokio::time::sleep(2 * cache::MAX_AGE).await;
        }
        Err(conflict(format!("something still writes for `{tenant}`; stop it, and purge again")))
    }

    /// The registry's rows go first, which shuts the tenant out. Its children go before the data that they write.
    async fn pass(&self, tenant: &Scope) -> Result<u64> {
        let registry = &self.registry;
        registry.base.audit.flush().await?;
        let mut removed = tenant_data::purge(&registry.base.pool, SCHEMA, RULES, tenant).await?;
        registry.identity.keys.forget(tenant);
        registry.sessions.cache.forget(tenant);
        registry.catalogue.views.forget(tenant);
        registry.catalogue.settings.forget(tenant);
        registry.base.stored.forget(tenant);
        registry.base.vault.sealing.forget(tenant);
        registry.events.forget(tenant);
        registry.search.forget(tenant);
        removed += registry.files.purge(tenant).await?;
        for link in self.mesh.supervisor.each_replica().await? {
            let request = patient(supervisor::PurgeTenantRequest { tenant: tenant.to_string() });
            removed += client!(Supervisor, link).purge_tenant(request).await?.into_inner().removed;
        }
        let request = patient(hostdesk::PurgeTenantRequest { tenant: tenant.to_string() });
        removed += self.hostdesk().await?.purge_tenant(request).await?.into_inner().removed;
        let request = patient(store::PurgeTenantRequest { tenant: tenant.to_string() });
        Ok(removed + client!(Store, self.mesh.store).purge_tenant(request).await?.into_inner().removed)
    }
}
