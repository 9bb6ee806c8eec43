//! What the public RPCs of config, quota and the store ask of the registry.

use capmesh_proto::registry::v1::{
    RecordChangeRequest, ResolveCapabilityRequest, ResolvePlanRequest, ResolveRolesRequest,
    mesh_service_client::MeshServiceClient,
};
use tonic::Status;

use crate::{
    Mesh,
    capability::Declared,
    client,
    error::{Reason, fail},
};

impl Mesh {
    pub async fn capability(&self, tenant: &str, id: &str) -> Result<Declared, Status> {
        let request = ResolveCapabilityRequest { tenant: tenant.into(), capability_id: id.into() };
        let resolved = client!(MeshServiceClient, self.registry).resolve_capability(request).await?;
        Declared::from_wire(resolved.into_inner().capability)
    }

    /// Those that the subject is registered with.
    pub async fn roles(&self, tenant: &str, subject: &str) -> Result<Vec<String>, Status> {
        let request = ResolveRolesRequest { tenant: tenant.into(), subject: subject.into() };
        Ok(client!(MeshServiceClient, self.registry).resolve_roles(request).await?.into_inner().roles)
    }

    /// Empty for none.
    pub async fn plan(&self, tenant: &str) -> Result<String, Status> {
        match client!(MeshServiceClient, self.registry).resolve_plan(ResolvePlanRequest { tenant: tenant.into() }).await
        {
            // The first release's registry has no plans.
            Err(status) if status.code() == tonic::Code::Unimplemented => Ok(String::new()),
            resolved => Ok(resolved?.into_inner().plan),
        }
    }

    /// `done` says what has happened, for the error.
    pub async fn audit(&self, change: RecordChangeRequest, done: &str) -> Result<(), Status> {
        let recorded = client!(MeshServiceClient, self.registry).record_change(change.clone()).await;
        recorded.map(drop).map_err(|status| {
            tracing::error!(?change, cause = status.message(), "cannot audit a change");
            fail(Reason::Internal, format!("{done}, but the audit log could not record that"))
        })
    }
}
