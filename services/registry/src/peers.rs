//! Clients of the services that the registry calls.

use capmesh_platform::{Link, Mesh, client};
use capmesh_proto::{
    config::v1::settings_service_client::SettingsServiceClient,
    hostdesk::v1::hostdesk_service_client::HostdeskServiceClient, quota::v1::hold_service_client::HoldServiceClient,
    store::v1::schema_service_client::SchemaServiceClient,
    supervisor::v1::supervisor_service_client::SupervisorServiceClient,
};

pub struct Peers(Mesh);

impl Peers {
    pub fn new(mesh: &Mesh) -> Self {
        Self(mesh.clone())
    }

    pub fn config(&self) -> SettingsServiceClient<Link> {
        client!(SettingsServiceClient, self.0.config)
    }

    pub fn quota(&self) -> HoldServiceClient<Link> {
        client!(HoldServiceClient, self.0.quota)
    }

    pub fn store(&self) -> SchemaServiceClient<Link> {
        client!(SchemaServiceClient, self.0.store)
    }

    pub fn hostdesk(&self) -> HostdeskServiceClient<Link> {
        client!(HostdeskServiceClient, self.0.hostdesk)
    }

    pub fn supervisor(&self) -> SupervisorServiceClient<Link> {
        client!(SupervisorServiceClient, self.0.supervisor)
    }
}

/// A request that may take longer than a link's default wait.
pub fn patient<T>(message: T, wait: std::time::Duration) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.set_timeout(wait);
    request
}
