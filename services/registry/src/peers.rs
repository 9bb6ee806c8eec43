//! Clients of the services that the registry calls.

use capmesh_platform::{Link, Mesh, client, neighbours::CallEvents};
use capmesh_proto::{
    config::v1::settings_service_client::SettingsServiceClient,
    hostdesk::v1::hostdesk_service_client::HostdeskServiceClient,
    quota::v1::hold_service_client::HoldServiceClient,
    store::v1::schema_service_client::SchemaServiceClient,
    supervisor::v1::{
        InspectRequest, InvokeRequest, LogLine, RetireRequest, supervisor_service_client::SupervisorServiceClient,
    },
};
use futures::future::join_all;
use tonic::Response;

use crate::{Reply, Result};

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

    /// The quota replica at which this tenant's calls of this capability wait in line.
    pub fn quota_line(&self, tenant: &str, capability_id: &str) -> HoldServiceClient<Link> {
        client!(HoldServiceClient, self.0.quota.with_affinity(&[tenant, capability_id]))
    }

    pub fn store(&self) -> SchemaServiceClient<Link> {
        client!(SchemaServiceClient, self.0.store)
    }

    pub fn hostdesk(&self) -> HostdeskServiceClient<Link> {
        client!(HostdeskServiceClient, self.0.hostdesk)
    }

    /// The supervisor that has this tenant's children of this capability.
    pub fn supervisor(&self, tenant: &str, capability_id: &str) -> SupervisorServiceClient<Link> {
        client!(SupervisorServiceClient, self.0.supervisor.with_affinity(&[tenant, capability_id]))
    }

    pub async fn invoke(&self, tenant: &str, capability_id: &str, request: InvokeRequest) -> Result<CallEvents> {
        if let Some(invoke) = self.0.neighbours.invoke.get() {
            return Ok(invoke(request));
        }
        Ok(Box::pin(Box::pin(self.supervisor(tenant, capability_id).invoke(request)).await?.into_inner()))
    }

    /// Every supervisor's answer, of which there is at least one. Any of them may have children from before a failover.
    pub async fn each_supervisor<T, F: Future<Output = Reply<T>>>(
        &self,
        ask: impl Fn(SupervisorServiceClient<Link>) -> F,
    ) -> Vec<Result<T>> {
        let links = match self.0.supervisor.each_replica().await {
            Ok(links) => links,
            Err(status) => return vec![Err(status)],
        };
        let asked: Vec<_> = links.iter().map(|link| ask(client!(SupervisorServiceClient, link))).collect();
        join_all(asked).await.into_iter().map(|reply| reply.map(Response::into_inner)).collect()
    }

    /// Fails if any supervisor does.
    pub async fn retire(&self, request: RetireRequest) -> Result<()> {
        let answers = self.each_supervisor(|mut supervisor| {
            let request = request.clone();
            async move { supervisor.retire(request).await }
        });
        answers.await.into_iter().try_for_each(|answer| answer.map(drop))
    }

    /// The newest lines that the supervisors have, oldest first. Fails only if none answers.
    pub async fn log_lines(&self, request: InspectRequest) -> Result<Vec<LogLine>> {
        let answers = self.each_supervisor(|mut supervisor| {
            let request = request.clone();
            async move { supervisor.inspect(request).await }
        });
        let mut answers = answers.await;
        if answers.iter().any(Result::is_ok) {
            answers.retain(Result::is_ok);
        }
        let mut lines = Vec::new();
        for answer in answers {
            lines.extend(answer?.lines);
        }
        lines.sort_by_key(|line| line.time.map(|time| (time.seconds, time.nanos)));
        Ok(lines.split_off(lines.len().saturating_sub(request.lines as usize)))
    }
}

/// A request that may take longer than a link's default wait.
pub fn patient<T>(message: T, wait: std::time::Duration) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.set_timeout(wait);
    request
}
