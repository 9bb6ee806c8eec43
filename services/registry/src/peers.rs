//! Clients of the services that the registry calls.

use capmesh_platform::{Link, Mesh, capability::Declared, client};
use capmesh_proto::{
    config::v1::{
        authorization_service_client::AuthorizationServiceClient, settings_service_client::SettingsServiceClient,
    },
    hostdesk::v1::hostdesk_service_client::HostdeskServiceClient,
    quota::v1::hold_service_client::HoldServiceClient,
    store::v1::{schema_service_client::SchemaServiceClient, table_service_client::TableServiceClient},
    supervisor::v1::{InspectRequest, LogLine, RetireRequest, supervisor_service_client::SupervisorServiceClient},
};
use futures::future::join_all;
use tonic::Response;

use crate::Result;

#[derive(Clone)]
pub struct Peers(pub Mesh);

impl Peers {
    pub fn config(&self) -> SettingsServiceClient<Link> {
        client!(SettingsServiceClient, self.0.config)
    }

    pub fn authorization(&self) -> AuthorizationServiceClient<Link> {
        client!(AuthorizationServiceClient, self.0.config)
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

    pub fn tables(&self) -> TableServiceClient<Link> {
        client!(TableServiceClient, self.0.store)
    }

    pub fn hostdesk(&self) -> HostdeskServiceClient<Link> {
        client!(HostdeskServiceClient, self.0.hostdesk)
    }

    /// The supervisor that has this tenant's children of this capability.
    pub fn supervisor(&self, tenant: &str, capability_id: &str) -> SupervisorServiceClient<Link> {
        client!(SupervisorServiceClient, self.0.supervisor.with_affinity(&[tenant, capability_id]))
    }

    /// Every supervisor's answer, of which there is at least one. Any of them may have children from before a failover.
    pub async fn each_supervisor<R: Clone, T, F: Future<Output = Result<Response<T>>>>(
        &self,
        request: &R,
        ask: impl Fn(SupervisorServiceClient<Link>, R) -> F,
    ) -> Vec<Result<T>> {
        let links = match self.0.supervisor.each_replica().await {
            Ok(links) => links,
            Err(status) => return vec![Err(status)],
        };
        let asked: Vec<_> =
            links.iter().map(|link| ask(client!(SupervisorServiceClient, link), request.clone())).collect();
        join_all(asked).await.into_iter().map(|reply| reply.map(Response::into_inner)).collect()
    }

    /// The number of a capability's live children, and why none starts now, if the supervisor knows of a reason.
    pub async fn children(&self, capability: &Declared, tenant: &str) -> (u32, Option<String>) {
        let request = InspectRequest { capability: capability.wire(), tenant: tenant.into(), lines: 0 };
        match self.supervisor(tenant, &capability.key.id).inspect(request).await.map(Response::into_inner) {
            Ok(response) => (response.children, Some(response.failing).filter(|cause| !cause.is_empty())),
            Err(status) => (0, Some(format!("the supervisor does not answer: {}", status.message()))),
        }
    }

    /// Fails if any supervisor does.
    pub async fn retire(&self, request: RetireRequest) -> Result<()> {
        let answers = self.each_supervisor(&request, |mut each, request| async move { each.retire(request).await });
        answers.await.into_iter().try_for_each(|answer| answer.map(drop))
    }

    /// The newest lines that the supervisors have, oldest first. Fails only if none answers.
    pub async fn log_lines(&self, request: InspectRequest) -> Result<Vec<LogLine>> {
        let answers = self.each_supervisor(&request, |mut each, request| async move { each.inspect(request).await });
        let mut answers = answers.await;
        if answers.iter().any(Result::is_ok) {
            answers.retain(Result::is_ok);
        }
        let answers = answers.into_iter().map(|answer| answer.map(|answer| answer.lines));
        let mut lines = answers.collect::<Result<Vec<_>>>()?.concat();
        lines.sort_by_key(|line| line.time.map(|time| (time.seconds, time.nanos)));
        Ok(lines.split_off(lines.len().saturating_sub(request.lines as usize)))
    }
}
