//! `UpkeepService`: passes the registry's requests on to the shipped providers, whose key only hostdesk has.

use capmesh_platform::{
    Link, client,
    error::{Reason, fail},
    identity::from_mesh,
    tenant_data::{Chunks, patient},
};
use capmesh_proto::{
    hostdesk::v1::{upkeep_service_server::UpkeepService, *},
    providers::v1::{self as providers, upkeep_service_client::UpkeepServiceClient},
};
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

/// `None` in a mesh without the shipped providers.
pub struct Upkeep(pub Option<Link>);

impl Upkeep {
    /// The registry decides whether it can do without them.
    fn providers(&self) -> Result<UpkeepServiceClient<Link>, Status> {
        let absent = || fail(Reason::DependencyUnmet, "hostdesk has no --providers-address");
        self.0.as_ref().map(|link| client!(UpkeepServiceClient, link)).ok_or_else(absent)
    }
}

#[tonic::async_trait]
impl UpkeepService for Upkeep {
    type ExportTenantStream = Chunks<ExportTenantResponse>;

    async fn export_tenant(
        &self,
        request: Request<ExportTenantRequest>,
    ) -> Result<Response<Self::ExportTenantStream>, Status> {
        let tenant = from_mesh(request)?.tenant;
        let mut client = self.providers()?;
        let part = client.export_tenant(providers::ExportTenantRequest { tenant }).await?.into_inner();
        Ok(Response::new(part.map_ok(|piece| ExportTenantResponse { chunk: piece.chunk }).boxed()))
    }

    async fn purge_tenant(
        &self,
        request: Request<PurgeTenantRequest>,
    ) -> Result<Response<PurgeTenantResponse>, Status> {
        let tenant = from_mesh(request)?.tenant;
        let mut client = self.providers()?;
        let purged = client.purge_tenant(patient(providers::PurgeTenantRequest { tenant })).await?;
        Ok(Response::new(PurgeTenantResponse { removed: purged.into_inner().removed }))
    }

    async fn reseal(&self, request: Request<ResealRequest>) -> Result<Response<ResealResponse>, Status> {
        from_mesh(request)?;
        let mut client = self.providers()?;
        let resealed = client.reseal(patient(providers::ResealRequest {})).await?;
        Ok(Response::new(ResealResponse { report: resealed.into_inner().report }))
    }
}
