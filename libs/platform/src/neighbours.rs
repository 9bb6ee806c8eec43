//! The two steps of every tool call that are plain function calls where both sides share a process, since framing them
//! as gRPC costs more than they do. A service implements its own step, and a [`Link`] reaches one in another process.

use capmesh_proto::{
    registry::v1::{AuthenticateRequest, Key, mesh_service_client::MeshServiceClient},
    supervisor::v1::{InvokeRequest, InvokeResponse, supervisor_service_client::SupervisorServiceClient},
};
use futures::{StreamExt, stream::BoxStream};
use tonic::Status;

use crate::{Link, client, error::internal};

pub type CallEvents = BoxStream<'static, Result<InvokeResponse, Status>>;

/// `MeshService/Authenticate`
#[tonic::async_trait]
pub trait Authenticator: Send + Sync {
    async fn authenticate(&self, secret: String) -> Result<Key, Status>;
}

/// `SupervisorService/Invoke`
#[tonic::async_trait]
pub trait Invoker: Send + Sync {
    async fn invoke(&self, tenant: &str, capability_id: &str, request: InvokeRequest) -> Result<CallEvents, Status>;
}

#[tonic::async_trait]
impl Authenticator for Link {
    async fn authenticate(&self, secret: String) -> Result<Key, Status> {
        let reply = client!(MeshServiceClient, self).authenticate(AuthenticateRequest { secret }).await?;
        reply.into_inner().key.ok_or_else(|| internal("the registry gave no key"))
    }
}

#[tonic::async_trait]
impl Invoker for Link {
    async fn invoke(&self, tenant: &str, capability_id: &str, request: InvokeRequest) -> Result<CallEvents, Status> {
        let mut supervisor = client!(SupervisorServiceClient, self.with_affinity(&[tenant, capability_id]));
        Ok(supervisor.invoke(request).await?.into_inner().boxed())
    }
}
