//! What operators and owners ask for.

use capmesh_platform::{
    Reply,
    error::{internal, invalid, not_found},
    identity::{Scope, from_key},
    page::Page,
    subject,
};
use capmesh_proto::{
    registry::v1::RecordChangeRequest,
    store::v1::{store_service_server::StoreService, *},
};
use serde_json::json;
use tonic::{Request, Response, Status};

use super::Api;
use crate::{
    partition::Partition,
    query::{Search, usage},
    records::{Collection, Selection},
};

/// Most gRPC clients take 4 MiB unless told otherwise.
const PAGE_BYTES: i64 = 3 << 20;

impl Api {
    async fn resolve(&self, tenant: &Scope, capability_id: &str) -> Result<Partition<'_>, Status> {
        self.store.partition(&self.mesh.capability(tenant, capability_id).await?.key, tenant).await
    }

    async fn delete_and_audit(self, key_id: String, tenant: Scope, request: DeleteRecordRequest) -> Result<(), Status> {
        let collection = Collection::new(self.resolve(&tenant, &request.capability_id).await?, request.collection)?;
        if collection.delete(Selection::Id(&request.record_id)).await? == 0 {
            return Err(not_found("the collection has no record with this id"));
        }
        let change = RecordChangeRequest {
            tenant: tenant.to_string(),
            key_id,
            action: "record.delete".into(),
            capability_id: request.capability_id,
            detail_json: json!({"collection": collection.name, "record_id": request.record_id}).to_string(),
            ..Default::default()
        };
        self.mesh.audit(change, "the record was deleted").await
    }
}

#[tonic::async_trait]
impl StoreService for Api {
    async fn list_records(&self, request: Request<ListRecordsRequest>) -> Reply<ListRecordsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?;
        let ListRecordsRequest { capability_id, collection, subject, filter_json, .. } = &request;
        if !subject.is_empty() {
            subject::parse(subject).map_err(invalid)?;
        }
        let list = ("records", &tenant, capability_id, collection, subject, filter_json);
        let page = Page::new(request.page_size, &request.page_token, list)?;
        let collection = Collection::new(self.resolve(&tenant, capability_id).await?, collection.clone())?;
        let rows = (page.size as u64).min(self.store.limits.store_max_page_rows as u64);
        let search =
            Search { filter: filter_json, subject, rows: Some(rows), bytes: Some(PAGE_BYTES), after: &page.after };
        let found = collection.search(search).await?;
        let next_page_token = found.next.map(|next| page.token(&next)).unwrap_or_default();
        Ok(Response::new(ListRecordsResponse { records: found.records, next_page_token }))
    }

    async fn delete_record(&self, request: Request<DeleteRecordRequest>) -> Reply<DeleteRecordResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.manages(&request.tenant)?;
        // A caller that hangs up cannot part the change from its audit entry.
        let work = self.mesh.lifecycle.spawn_work(self.clone().delete_and_audit(bearer.id().into(), tenant, request));
        work.await.map_err(internal)??;
        Ok(Response::new(DeleteRecordResponse {}))
    }

    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Reply<GetUsageResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?;
        let page = Page::new(request.page_size, &request.page_token, ("usage", &tenant, &request.capability_id))?;
        usage(&self.resolve(&tenant, &request.capability_id).await?, &page).await.map(Response::new)
    }
}
