//! The gRPC services: parse, authorize, call, convert.

mod connectors;
mod corpus;
mod provider;
mod records;
mod upkeep;

use std::sync::Arc;

use capmesh_platform::{
    Routes, client,
    error::invalid,
    identity::{Bearer, Scope},
    route,
};
use capmesh_proto::{
    hostdesk::v1::provider_service_server::ProviderServiceServer,
    providers::v1::{
        connector_service_server::ConnectorServiceServer, conversation_service_server::ConversationServiceServer,
        corpus_service_server::CorpusServiceServer, inference_service_server::InferenceServiceServer,
        outbox_service_server::OutboxServiceServer, report_service_server::ReportServiceServer,
        upkeep_service_server::UpkeepServiceServer,
    },
    registry::v1::{RecordChangeRequest, mesh_service_client::MeshServiceClient},
};
use serde_json::Value;
use tonic::Status;

use crate::Providers;

#[derive(Clone)]
struct Service(Arc<Providers>);

pub fn add(providers: Arc<Providers>, routes: &mut Routes) {
    let service = Service(providers);
    route!(routes, ProviderServiceServer, service.clone());
    route!(routes, ConnectorServiceServer, service.clone());
    route!(routes, CorpusServiceServer, service.clone());
    route!(routes, ConversationServiceServer, service.clone());
    route!(routes, ReportServiceServer, service.clone());
    route!(routes, OutboxServiceServer, service.clone());
    route!(routes, UpkeepServiceServer, service.clone());
    route!(routes, InferenceServiceServer, service);
}

impl Service {
    /// Passes on an authorized tenant, if it exists.
    async fn existing(&self, tenant: Scope) -> Result<Scope, Status> {
        self.0.owner(not_shared(&tenant)?).await?;
        Ok(tenant)
    }

    async fn audit(&self, key: &Bearer, tenant: &Scope, action: &str, detail: Value) -> Result<(), Status> {
        self.record(key.id(), tenant, action, detail).await
    }

    async fn record(&self, key_id: &str, tenant: &Scope, action: &str, detail: Value) -> Result<(), Status> {
        let change = RecordChangeRequest {
            tenant: tenant.to_string(),
            key_id: key_id.to_owned(),
            action: action.to_owned(),
            detail_json: detail.to_string(),
            ..Default::default()
        };
        client!(MeshServiceClient, self.0.mesh.registry).record_change(change).await.map(drop)
    }
}

fn not_shared(tenant: &Scope) -> Result<&Scope, Status> {
    if tenant.is_shared() {
        return Err(invalid("connectors, notes and conversations belong to one tenant, so \"*\" has none"));
    }
    Ok(tenant)
}
