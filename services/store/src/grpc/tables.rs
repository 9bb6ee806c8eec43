//! What hostdesk asks for `data.query`.

use capmesh_platform::{Reply, identity::from_peer};
use capmesh_proto::store::v1::{RunStatementRequest, RunStatementResponse, table_service_server::TableService};
use tonic::{Request, Response};

use super::{Api, key};

#[tonic::async_trait]
impl TableService for Api {
    async fn run_statement(&self, request: Request<RunStatementRequest>) -> Reply<RunStatementResponse> {
        let (peer, request) = from_peer(request)?;
        let rows = self.tables.run(&key(&request.capability)?, &peer.scope(&request.tenant)?, &request).await?;
        Ok(Response::new(RunStatementResponse { rows_json: rows.json, rows_affected: rows.affected }))
    }
}
