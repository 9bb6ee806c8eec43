//! `UpkeepService`: export, purge and resealing.

use capmesh_platform::{
    Reply,
    database::db_error,
    identity::{Scope, from_hostdesk},
    tenant_data::{self, Export, Rule, Rules},
    upkeep_service,
};
use capmesh_proto::providers::v1::{upkeep_service_server::UpkeepService, *};
use tonic::{Request, Response, Status};

use super::Service;
use crate::{SCHEMA, connectors};

const RULES: &Rules = &[("connectors", Rule::Omit("{sealed}")), ("notes", Rule::Omit("{search}"))];

impl Service {
    async fn export(&self, export: &mut Export) -> Result<(), Status> {
        export.schema(&self.0.pool, SCHEMA, "", RULES).await
    }

    async fn purge(&self, tenant: &Scope) -> Result<u64, Status> {
        tenant_data::purge(&self.0.pool, SCHEMA, RULES, tenant).await
    }
}

upkeep_service!(Service, "providers", from_hostdesk, {
    async fn reseal(&self, request: Request<ResealRequest>) -> Reply<ResealResponse> {
        from_hostdesk(request)?;
        Ok(Response::new(ResealResponse { report: Some(connectors::reseal(&self.0).await.map_err(db_error)?) }))
    }
});
