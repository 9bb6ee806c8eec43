//! `UpkeepService`: work that spans every service. Each does its own part, and the registry leads.

mod reseal;
mod tenant;

use std::sync::Arc;

use capmesh_platform::{
    Link, Mesh, Reply, Routes, client,
    database::db_error,
    error::{Reason, fail},
    identity::{Bearer, Scope, from_key},
    route,
    shares::{Bounds, Shares},
    tenant_data::{self, Chunks, Export},
};
use capmesh_proto::{
    hostdesk::v1::{DescribeUpkeepRequest, upkeep_service_client::UpkeepServiceClient as Hostdesk},
    registry::v1::{
        upkeep_service_server::{UpkeepService, UpkeepServiceServer},
        *,
    },
};
use serde_json::{Value, json};
use tonic::{Request, Response};

use crate::{Result, api::Registry, audit};

/// Each holds a database connection beyond the pool's.
const EXPORTS: Bounds = Bounds::per_tenant("running exports", 2, 2);

#[derive(Clone)]
struct Upkeep {
    registry: Arc<Registry>,
    mesh: Mesh,
    exports: Shares,
    /// A tenant's exports run one after the other.
    exporting: Shares,
}

pub fn add(registry: &Arc<Registry>, mesh: &Mesh, routes: &mut Routes) {
    let (exports, exporting) = (Shares::new(EXPORTS), Shares::new(Bounds::one_at_a_time("exports", "tenant")));
    route!(routes, UpkeepServiceServer, Upkeep { registry: registry.clone(), mesh: mesh.clone(), exports, exporting });
}

#[tonic::async_trait]
impl UpkeepService for Upkeep {
    type ExportTenantStream = Chunks<ExportTenantResponse>;

    async fn export_tenant(&self, request: Request<ExportTenantRequest>) -> Reply<Self::ExportTenantStream> {
        let (admin, ExportTenantRequest { tenant }) = from_admin(request)?;
        let tenant = tenant_data::check(admin.operates(&tenant)?)?;
        self.registry.tenants.owner(&tenant).await?;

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
        let tenant = tenant_data::check(admin.operates(&tenant)?)?;
        // Beforehand, so that a purge which fails halfway is on record; and under no tenant, so that it stays there.
        self.record("tenant.purge", &Scope::default(), &admin, json!({"tenant": tenant})).await?;
        let removed = self.registry.to_the_end(|_| async move { this.purge(&tenant).await }).await?;
        Ok(Response::new(PurgeTenantResponse { removed }))
    }

    async fn reseal(&self, request: Request<ResealRequest>) -> Reply<ResealResponse> {
        let (admin, _) = from_admin(request)?;
        self.record("secrets.reseal", &Scope::default(), &admin, json!({})).await?;
        Ok(Response::new(ResealResponse { reports: self.reseal_all().await? }))
    }
}

impl Upkeep {
    /// A mesh may do without the shipped providers only if they have never stored anything.
    async fn hostdesk(&self) -> Result<Hostdesk<Link>> {
        let mut hostdesk = client!(Hostdesk, self.mesh.hostdesk);
        let ran = sqlx::query_scalar("SELECT to_regnamespace('capmesh_providers') IS NOT NULL");
        let ran: bool = ran.fetch_one(&self.registry.base.pool).await.map_err(db_error)?;
        match hostdesk.describe_upkeep(DescribeUpkeepRequest {}).await {
            Ok(said) if ran && !said.get_ref().has_shipped_providers => {
                Err(fail(Reason::DependencyUnmet, "hostdesk has no --providers-address"))
            }
            // The first release's hostdesk refuses by itself if it lacks them.
            Err(status) if status.code() != tonic::Code::Unimplemented => Err(status),
            _ => Ok(hostdesk),
        }
    }

    async fn record(&self, action: &str, tenant: &Scope, admin: &Bearer, detail: Value) -> Result<()> {
        self.registry.base.audit.place().await?.commit(audit::Entry::new(action, tenant, admin.id(), detail)).await
    }
}

fn from_admin<T>(request: Request<T>) -> Result<(Bearer, T)> {
    let (bearer, message) = from_key(request)?;
    bearer.one_of(&[KeyKind::Admin])?;
    Ok((bearer, message))
}
