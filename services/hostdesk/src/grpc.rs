//! Parse, authorize, call, convert.

use capmesh_platform::{Reply, account, capability::Declared, heavy, identity::from_mesh};
use capmesh_proto::hostdesk::v1::{hostdesk_service_server::HostdeskService, *};
use tonic::{Request, Response};

use crate::{Desk, ops::Call};

#[tonic::async_trait]
impl HostdeskService for Desk {
    async fn dispatch(&self, request: Request<DispatchRequest>) -> Reply<DispatchResponse> {
        let request = from_mesh(request)?;
        let declared = Declared::from_wire(request.capability)?;
        let context = request.context.unwrap_or_default();
        account::charge(&context.tenant)?;
        heavy::begin_if_large(request.request_json.len()).await;
        let reply = self.serve(&Call { declared, context }, &request.request_json).await;
        Ok(Response::new(DispatchResponse {
            succeeded: Some(reply.is_ok()),
            reply_json: reply.unwrap_or_else(|failure| failure.line()),
        }))
    }

    async fn check_ops(&self, request: Request<CheckOpsRequest>) -> Reply<CheckOpsResponse> {
        let declared = Declared::from_wire(from_mesh(request)?.capability)?;
        Ok(Response::new(CheckOpsResponse { problems: self.problems(&declared) }))
    }

    async fn check_requirements(&self, request: Request<CheckRequirementsRequest>) -> Reply<CheckRequirementsResponse> {
        let request = from_mesh(request)?;
        let unmet = self.unmet(&request.tenant, &request.requirements).await?;
        Ok(Response::new(CheckRequirementsResponse { unmet }))
    }

    async fn embed(&self, request: Request<EmbedRequest>) -> Reply<EmbedResponse> {
        let EmbedRequest { tenant, texts } = from_mesh(request)?;
        account::charge(&tenant)?;
        self.embeddings(tenant, texts).await.map(Response::new)
    }
}
