//! `UpkeepService`: passes the registry's requests on to the providers, whose keys only hostdesk has.

use capmesh_platform::{
    Link, Reply, client,
    error::{Reason, fail},
    identity::{Scope, from_mesh, from_peer},
    tenant_data::{Export, patient},
    upkeep_service,
};
use capmesh_proto::{
    hostdesk::v1::{DescribeUpkeepRequest, DescribeUpkeepResponse, upkeep_service_server::UpkeepService, *},
    providers::{v1 as providers, v1::upkeep_service_client::UpkeepServiceClient},
};
use tonic::{Code, Request, Response, Status};

use crate::Provider;

#[derive(Clone)]
pub struct Upkeep {
    pub shipped: Option<Link>,
    pub outside: Vec<Provider>,
}

upkeep_service!(Upkeep, "hostdesk", from_peer, {
    async fn reseal(&self, request: Request<ResealRequest>) -> Reply<ResealResponse> {
        from_mesh(request)?;
        let Some(shipped) = &self.shipped else { return Ok(Response::new(ResealResponse::default())) };
        let resealed = client!(UpkeepServiceClient, shipped).reseal(patient(providers::ResealRequest {})).await?;
        Ok(Response::new(ResealResponse { report: resealed.into_inner().report }))
    }

    async fn describe_upkeep(&self, request: Request<DescribeUpkeepRequest>) -> Reply<DescribeUpkeepResponse> {
        from_mesh(request)
            .map(|_| Response::new(DescribeUpkeepResponse { has_shipped_providers: self.shipped.is_some() }))
    }
});

impl Upkeep {
    async fn export(&self, export: &mut Export) -> Result<(), Status> {
        for (name, mut provider) in self.providers() {
            let request = providers::ExportTenantRequest { tenant: export.tenant.to_string() };
            if let Some(part) = kept(name, provider.export_tenant(request).await)? {
                export.relay(part.into_inner(), |piece| piece.chunk).await.map_err(|status| named(name, status))?;
            }
        }
        Ok(())
    }

    async fn purge(&self, tenant: &Scope) -> Result<u64, Status> {
        let mut removed = 0;
        for (name, mut provider) in self.providers() {
            let purged =
                provider.purge_tenant(patient(providers::PurgeTenantRequest { tenant: tenant.to_string() })).await;
            removed += kept(name, purged)?.map_or(0, |purged| purged.into_inner().removed);
        }
        Ok(removed)
    }

    /// Only the outside ones have a name.
    fn providers(&self) -> Vec<(Option<&str>, UpkeepServiceClient<Link>)> {
        let outside = self.outside.iter().map(|provider| (Some(provider.name.as_str()), &provider.link));
        let all = self.shipped.iter().map(|link| (None, link)).chain(outside);
        all.map(|(name, link)| (name, client!(UpkeepServiceClient, link))).collect()
    }
}

/// An outside provider that does not implement the service keeps nothing.
fn kept<T>(outside: Option<&str>, answer: Result<T, Status>) -> Result<Option<T>, Status> {
    match answer {
        Err(status) if outside.is_some() && status.code() == Code::Unimplemented => Ok(None),
        answer => answer.map(Some).map_err(|status| named(outside, status)),
    }
}

fn named(outside: Option<&str>, status: Status) -> Status {
    let Some(provider) = outside else { return status };
    fail(Reason::ServiceUnavailable, format!("the provider `{provider}` failed: {}", status.message()))
}
