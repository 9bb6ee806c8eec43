//! The gRPC services. A handler parses, authorizes, asks one of the parts, and converts.

mod access;
mod approvals;
mod audit;
mod catalogue;
mod events;
mod files;
mod items;
mod mesh;
mod ops;
mod sessions;
mod usage;

use std::sync::Arc;

use capmesh_platform::{Routes, route};
use capmesh_proto::registry::v1::{
    access_service_server::AccessServiceServer, approval_service_server::ApprovalServiceServer,
    audit_service_server::AuditServiceServer, catalogue_service_server::CatalogueServiceServer,
    event_service_server::EventServiceServer, file_service_server::FileServiceServer,
    folder_service_server::FolderServiceServer, item_service_server::ItemServiceServer,
    mesh_service_server::MeshServiceServer, op_service_server::OpServiceServer,
    session_service_server::SessionServiceServer, usage_service_server::UsageServiceServer,
};

use crate::{
    Base, Result, approvals::Approvals, catalogue::Catalogue, events::Events, files::Files, identity::Identity,
    pipeline::Pipeline, search::Search, sessions::Sessions, tenants::Tenants, toolbox::Toolbox, usage::Usage,
};

/// Every part. Only the handlers have them all.
#[derive(Clone)]
pub struct Registry {
    pub base: Base,
    pub events: Arc<Events>,
    pub catalogue: Arc<Catalogue>,
    pub tenants: Arc<Tenants>,
    pub usage: Arc<Usage>,
    pub sessions: Arc<Sessions>,
    pub identity: Arc<Identity>,
    pub approvals: Arc<Approvals>,
    pub pipeline: Arc<Pipeline>,
    pub search: Arc<Search>,
    pub files: Arc<Files>,
    pub toolbox: Arc<Toolbox>,
    /// `None` behind a transaction pooler.
    pub listening: Option<sqlx::postgres::PgConnectOptions>,
}

impl Registry {
    pub fn add(&self, routes: &mut Routes) {
        route!(routes, AccessServiceServer, self.clone());
        route!(routes, ApprovalServiceServer, self.clone());
        route!(routes, AuditServiceServer, self.clone());
        route!(routes, CatalogueServiceServer, self.clone());
        route!(routes, EventServiceServer, self.clone());
        route!(routes, FileServiceServer, self.clone());
        route!(routes, FolderServiceServer, self.clone());
        route!(routes, ItemServiceServer, self.clone());
        route!(routes, MeshServiceServer, self.clone());
        route!(routes, OpServiceServer, self.clone());
        route!(routes, SessionServiceServer, self.clone());
        route!(routes, UsageServiceServer, self.clone());
    }

    /// Runs a change that spans services to its end, also if its caller goes away.
    pub async fn to_the_end<T: Send + 'static, F>(&self, change: impl FnOnce(Self) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.base.lifecycle.spawn_work(change(self.clone())).await.map_err(capmesh_platform::error::internal)?
    }
}
