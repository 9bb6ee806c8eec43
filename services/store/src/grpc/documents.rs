//! What hostdesk asks for on behalf of a call.

use std::sync::Arc;

use capmesh_manifest::Manifest;
use capmesh_platform::{
    Reply,
    capability::Declared,
    error::invalid,
    identity::{Peer, from_peer},
};
use capmesh_proto::{
    common::v1::CallContext,
    store::v1::{document_service_server::DocumentService, *},
};
use tonic::{Request, Response, Status};

use super::Api;
use crate::{
    query::Search,
    records::{Collection, Selection},
};

impl Api {
    async fn open(
        &self,
        peer: Peer,
        target: Option<Target>,
    ) -> Result<(Collection<'_>, Arc<Manifest>, CallContext), Status> {
        let target = target.unwrap_or_default();
        let declared = Declared::from_wire(target.capability)?;
        let call = target.context.filter(|call| !call.call_id.is_empty());
        let call = call.ok_or_else(|| invalid("the request belongs to no call"))?;
        let partition = self.store.partition(&declared.key, &peer.scope(&call.tenant)?).await?;
        Ok((Collection::new(partition, target.collection)?, declared.manifest, call))
    }
}

#[tonic::async_trait]
impl DocumentService for Api {
    async fn insert_document(&self, request: Request<InsertDocumentRequest>) -> Reply<InsertDocumentResponse> {
        let (peer, request) = from_peer(request)?;
        let (collection, manifest, call) = self.open(peer, request.target).await?;
        let id = collection.insert(&manifest, call, &request.doc_json).await?;
        Ok(Response::new(InsertDocumentResponse { id: id.to_string() }))
    }

    async fn query_documents(&self, request: Request<QueryDocumentsRequest>) -> Reply<QueryDocumentsResponse> {
        let (peer, request) = from_peer(request)?;
        let (collection, ..) = self.open(peer, request.target).await?;
        let rows = Some(request.limit).filter(|limit| *limit > 0);
        let search = Search { filter: &request.filter_json, subject: "", rows, bytes: None, after: &request.after };
        let found = collection.search(search).await?;
        Ok(Response::new(QueryDocumentsResponse { records: found.records, next: found.next.unwrap_or_default() }))
    }

    async fn count_documents(&self, request: Request<CountDocumentsRequest>) -> Reply<CountDocumentsResponse> {
        let (peer, request) = from_peer(request)?;
        let (collection, ..) = self.open(peer, request.target).await?;
        Ok(Response::new(CountDocumentsResponse { count: collection.count(&request.filter_json).await? }))
    }

    async fn update_document(&self, request: Request<UpdateDocumentRequest>) -> Reply<UpdateDocumentResponse> {
        let (peer, request) = from_peer(request)?;
        let (collection, manifest, _) = self.open(peer, request.target).await?;
        let updated = collection.update(&manifest, &request.record_id, &request.doc_json).await?;
        Ok(Response::new(UpdateDocumentResponse { updated }))
    }

    async fn delete_documents(&self, request: Request<DeleteDocumentsRequest>) -> Reply<DeleteDocumentsResponse> {
        let (peer, request) = from_peer(request)?;
        let (collection, ..) = self.open(peer, request.target).await?;
        let selection = match &request.selection {
            Some(delete_documents_request::Selection::FilterJson(filter)) => Selection::Containing(filter),
            Some(delete_documents_request::Selection::RecordId(id)) => Selection::Id(id),
            None => return Err(invalid("give a filter or a record's id")),
        };
        Ok(Response::new(DeleteDocumentsResponse { deleted: collection.delete(selection).await? }))
    }

    async fn claim_keys(&self, request: Request<ClaimKeysRequest>) -> Reply<ClaimKeysResponse> {
        let (peer, request) = from_peer(request)?;
        let (collection, _, call) = self.open(peer, request.target).await?;
        let claimed = collection.claim(&call.call_id, request.keys, request.ttl_seconds).await?;
        Ok(Response::new(ClaimKeysResponse { claimed }))
    }

    async fn release_keys(&self, request: Request<ReleaseKeysRequest>) -> Reply<ReleaseKeysResponse> {
        let (peer, request) = from_peer(request)?;
        let (collection, _, call) = self.open(peer, request.target).await?;
        Ok(Response::new(ReleaseKeysResponse { released: collection.release(&call.call_id, request.keys).await? }))
    }
}
