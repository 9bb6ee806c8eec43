//! `MeshService`: what the other services ask of the registry.

use capmesh_platform::{database::db_error, identity::from_mesh, json};
use capmesh_proto::registry::v1::{mesh_service_server::MeshService, *};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response};

use crate::{Registry, Reply, Result, access, audit, catalogue};

const MAX_DETAIL_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl MeshService for Registry {
    type FetchPackageStream = BoxStream<'static, Result<FetchPackageResponse>>;

    async fn authenticate(&self, request: Request<AuthenticateRequest>) -> Reply<AuthenticateResponse> {
        Ok(Response::new(AuthenticateResponse { key: Some(self.key_for(&from_mesh(request)?.secret).await?) }))
    }

    async fn resolve_capability(&self, request: Request<ResolveCapabilityRequest>) -> Reply<ResolveCapabilityResponse> {
        let request = from_mesh(request)?;
        let capability = self.view(&request.tenant).await?.require(&request.capability_id)?.declared.wire();
        Ok(Response::new(ResolveCapabilityResponse { capability }))
    }

    async fn resolve_roles(&self, request: Request<ResolveRolesRequest>) -> Reply<ResolveRolesResponse> {
        let request = from_mesh(request)?;
        let registration = access::registration(&self.pool, &request.tenant, &request.subject).await?;
        Ok(Response::new(ResolveRolesResponse { roles: registration.unwrap_or_default().roles }))
    }

    async fn get_owner(&self, request: Request<GetOwnerRequest>) -> Reply<GetOwnerResponse> {
        Ok(Response::new(GetOwnerResponse {
            owner: Some(access::owner(&self.pool, &from_mesh(request)?.tenant).await?),
        }))
    }

    async fn fetch_package(&self, request: Request<FetchPackageRequest>) -> Reply<Self::FetchPackageStream> {
        let chunks = catalogue::packages::chunks(self.pool.clone(), from_mesh(request)?.version).await?;
        Ok(Response::new(chunks.map_ok(|chunk| FetchPackageResponse { chunk }).boxed()))
    }

    async fn record_change(&self, request: Request<RecordChangeRequest>) -> Reply<RecordChangeResponse> {
        let request = from_mesh(request)?;
        let detail = json::object("detail_json", &request.detail_json, MAX_DETAIL_BYTES)?;
        let entry = audit::Entry::new(&request.action, &request.tenant, &request.key_id, detail.into());
        audit::insert(&self.pool, &[entry.about(&request.capability_id)]).await.map_err(db_error)?;
        Ok(Response::new(RecordChangeResponse {}))
    }
}
