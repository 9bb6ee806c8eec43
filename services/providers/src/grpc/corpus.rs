//! `CorpusService`.

use capmesh_platform::{Reply, database::db_error, identity::from_key, page::Page};
use capmesh_proto::providers::v1::{
    DeleteNotesRequest, DeleteNotesResponse, ListNotesRequest, ListNotesResponse, PutNotesRequest, PutNotesResponse,
    corpus_service_server::CorpusService,
};
use serde_json::json;
use tonic::{Request, Response};

use super::Service;
use crate::{corpus::shelf, fault::at_most};

const MAX_PUT: usize = 100;
const MAX_DELETE: usize = 1000;

#[tonic::async_trait]
impl CorpusService for Service {
    async fn put_notes(&self, request: Request<PutNotesRequest>) -> Reply<PutNotesResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.manages(&request.tenant)?).await?;
        at_most("notes", request.notes.len(), MAX_PUT, "entries")?;
        let outcome = shelf::put(&self.0, &tenant, request.notes).await?;
        if outcome.created + outcome.updated > 0 || !outcome.problems.is_empty() {
            let detail =
                json!({"created": outcome.created, "updated": outcome.updated, "refused": outcome.problems.len()});
            self.audit(&key, &tenant, "corpus.put", detail).await?;
        }
        Ok(Response::new(outcome))
    }

    async fn delete_notes(&self, request: Request<DeleteNotesRequest>) -> Reply<DeleteNotesResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.manages(&request.tenant)?).await?;
        at_most("paths", request.paths.len(), MAX_DELETE, "entries")?;
        let deleted = shelf::delete(&self.0, &tenant, &request.paths).await.map_err(db_error)? as u32;
        if deleted > 0 {
            self.audit(&key, &tenant, "corpus.delete", json!({"deleted": deleted})).await?;
        }
        Ok(Response::new(DeleteNotesResponse { deleted }))
    }

    async fn list_notes(&self, request: Request<ListNotesRequest>) -> Reply<ListNotesResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.reads(&request.tenant)?).await?;
        let page = Page::new(request.page_size, &request.page_token, ("notes", &tenant, &request.under))?;
        let mut notes = shelf::list(&self.0, &tenant, &request.under, &page).await.map_err(db_error)?;
        let next_page_token = page.finish(&mut notes, |note| note.path.clone());
        Ok(Response::new(ListNotesResponse { notes, next_page_token }))
    }
}
