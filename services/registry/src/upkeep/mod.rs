//! `UpkeepService`: work that spans every service. Each does its own part, and the registry leads.

mod reseal;
mod tenant;

use capmesh_platform::{
    Mesh, Routes,
    database::db_error,
    error::{Reason, reason_of},
    identity::{Bearer, from_key},
    route,
    shares::{Bounds, Shares},
    tenant_data::{self, Chunks, Export},
};
use capmesh_proto::registry::v1::{
    upkeep_service_server::{UpkeepService, UpkeepServiceServer},
    *,
};
use serde_json::{Value, json};
use tonic::{Request, Response};

use crate::{Registry, Reply, Result, access, audit};

/// Each holds a database connection beyond the pool's.
const EXPORTS: Bounds = Bounds::per_tenant("running exports", 2, 2);

#[derive(Clone)]
struct Upkeep {
    registry: Registry,
    mesh: Mesh,
    exports: Shares,
    /// A tenant's exports run one after the other.
    exporting: Shares,
}

pub fn add(registry: &Registry, mesh: &Mesh, routes: &mut Routes) {
    let (exports, exporting) = (Shares::new(EXPORTS), Shares::new(Bounds::one_at_a_time("exports", "tenant")));
    route!(routes, UpkeepServiceServer, Upkeep { registry: registry.clone(), mesh: mesh.clone(), exports, exporting });
}

#[tonic::async_trait]
impl UpkeepService for Upkeep {
    type ExportTenantStream = Chunks<ExportTenantResponse>;

    async fn export_tenant(&self, request: Request<ExportTenantRequest>) -> Reply<Self::ExportTenantStream> {
        let (admin, ExportTenantRequest { tenant }) = from_admin(request)?;
        tenant_data::check(&tenant)?;
        access::owner(&self.registry.pool, &tenant).await?;

        let (turn, this) = (self.exports.take(&tenant, 1)?, self.clone());
        // This also commits the entries that were queued before it.
        self.record("tenant.export", &tenant, &admin, json!({})).await?;
        let write = |mut export: Export| async move {
            let _turns = (turn, this.exporting.wait(&export.tenant, std::time::Duration::MAX).await?);
            this.export(&mut export).await.map(|()| export)
        };
        Export::stream("registry", tenant, |chunk| ExportTenantResponse { chunk }, write).map(Response::new)
    }

    async fn purge_tenant(&self, request: Request<PurgeTenantRequest>) -> Reply<PurgeTenantResponse> {
        let ((admin, PurgeTenantRequest { tenant }), this) = (from_admin(request)?, self.clone());
        tenant_data::check(&tenant)?;
        // Beforehand, so that a purge which fails halfway is on record; and under no tenant, so that it stays there.
        self.record("tenant.purge", "", &admin, json!({"tenant": tenant})).await?;
        let removed = self.registry.to_the_end(|_| async move { this.purge(&tenant).await }).await?;
        Ok(Response::new(PurgeTenantResponse { removed }))
    }

    async fn reseal(&self, request: Request<ResealRequest>) -> Reply<ResealResponse> {
        let (admin, _) = from_admin(request)?;
        self.record("secrets.reseal", "", &admin, json!({})).await?;
        Ok(Response::new(ResealResponse { reports: self.reseal_all().await? }))
    }
}

impl Upkeep {
    /// hostdesk's answer for the shipped providers. A mesh may do without them only if they have never stored anything.
    async fn of_providers<T>(&self, answer: Reply<T>) -> Result<Option<T>> {
        match answer {
            Err(absent) if reason_of(&absent) == Some(Reason::DependencyUnmet) => {
                let ran = sqlx::query_scalar("SELECT to_regnamespace('capmesh_providers') IS NOT NULL");
                if ran.fetch_one(&self.registry.pool).await.map_err(db_error)? { Err(absent) } else { Ok(None) }
            }
            answer => Ok(Some(answer?.into_inner())),
        }
    }

    async fn record(&self, action: &str, tenant: &str, admin: &Bearer, detail: Value) -> Result<()> {
        self.registry.audit.place().await?.commit(audit::Entry::new(action, tenant, admin.id(), detail)).await
    }
}

fn from_admin<T>(request: Request<T>) -> Result<(Bearer, T)> {
    let (bearer, message) = from_key(request)?;
    bearer.one_of(&[KeyKind::Admin])?;
    Ok((bearer, message))
}
