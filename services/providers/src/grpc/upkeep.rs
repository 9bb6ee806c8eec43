//! `UpkeepService`: export, purge and resealing.

use capmesh_platform::{
    database::db_error,
    identity::from_hostdesk,
    tenant_data::{self, Chunks, Export, Rule, Rules},
};
use capmesh_proto::providers::v1::{upkeep_service_server::UpkeepService, *};
use tonic::{Request, Response};

use super::{Reply, Service};
use crate::{SCHEMA, connectors};

const RULES: &Rules = &[("connectors", Rule::Omit("{sealed}")), ("notes", Rule::Omit("{search}"))];

#[tonic::async_trait]
impl UpkeepService for Service {
    type ExportTenantStream = Chunks<ExportTenantResponse>;

    async fn export_tenant(&self, request: Request<ExportTenantRequest>) -> Reply<Self::ExportTenantStream> {
        let (tenant, pool) = (from_hostdesk(request)?.tenant, self.0.pool.clone());
        let write = |mut export: Export| async move { export.schema(&pool, SCHEMA, "", RULES).await.map(|()| export) };
        Export::stream("providers", tenant, |chunk| ExportTenantResponse { chunk }, write).map(Response::new)
    }

    async fn purge_tenant(&self, request: Request<PurgeTenantRequest>) -> Reply<PurgeTenantResponse> {
        let tenant = from_hostdesk(request)?.tenant;
        let removed = tenant_data::purge(&self.0.pool, SCHEMA, RULES, &tenant).await?;
        Ok(Response::new(PurgeTenantResponse { removed }))
    }

    async fn reseal(&self, request: Request<ResealRequest>) -> Reply<ResealResponse> {
        from_hostdesk(request)?;
        Ok(Response::new(ResealResponse { report: Some(connectors::reseal(&self.0).await.map_err(db_error)?) }))
    }
}
