//! `FileService`, and `FolderService`, which is the same for a supervisor.

use capmesh_platform::{
    Reply, account,
    error::{denied, internal, invalid},
    identity::{Peer, from_key, from_peer},
};
use capmesh_proto::registry::v1::{
    self as wire, file_service_server::FileService, folder_service_server::FolderService, *,
};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use serde_json::json;
use tonic::{Request, Response, Streaming};

use super::Registry;
use crate::{
    Result,
    files::{Chunks, Folder, Kind, Mover, NewFile},
    sessions::Need,
};

#[tonic::async_trait]
impl FileService for Registry {
    type GetFileStream = BoxStream<'static, Result<GetFileResponse>>;

    async fn put_file(&self, request: Request<Streaming<PutFileRequest>>) -> Reply<PutFileResponse> {
        let (bearer, mut messages) = from_key(request)?;
        if bearer.kind() == KeyKind::Viewer {
            return Err(denied("a viewer key can only read"));
        }
        let first = messages.message().await?.ok_or_else(|| invalid("the request holds no file"))?;
        let session = self.sessions.session(&bearer, &first.session_id, Need::Use).await?;
        let place = self.base.audit.place_for(&bearer, &session.tenant).await?;
        let (folder, name) = (Folder::from(&*session), first.name.clone());
        let chunks = stream::iter([Ok(first)]).chain(messages).map_ok(|each| (each.chunk.into(), each.size));
        let file = NewFile { folder, kind: Kind::File, name, capability_id: String::new() };
        let files = self.files.clone();
        // A caller that leaves after its last byte must not escape the audit log.
        let put = self.base.lifecycle.spawn_work(async move {
            let file = files.put(file, Mover::User, chunks).await?;
            place.queue(session.audit_entry("file.put", &bearer, json!({"name": file.name, "size": file.size})));
            Ok(Response::new(PutFileResponse { file: Some(file) }))
        });
        put.await.map_err(internal)?
    }

    async fn get_file(&self, request: Request<GetFileRequest>) -> Reply<Self::GetFileStream> {
        let (bearer, GetFileRequest { session_id, name, stored_result_id }) = from_key(request)?;
        let session = self.sessions.session(&bearer, &session_id, Need::Use).await?;
        let (kind, name) = match (name.is_empty(), stored_result_id.is_empty()) {
            (false, true) => (Kind::File, name),
            (true, false) => (Kind::Result, stored_result_id),
            _ => return Err(invalid("give either name or stored_result_id")),
        };
        let place = self.base.audit.place_for(&bearer, &session.tenant).await?;
        let found = self.files.get(&Folder::from(&*session), kind, &name, Mover::User).await?;
        place.queue(session.audit_entry("file.get", &bearer, json!({"name": name})));
        Ok(messages(found, |file, chunk| GetFileResponse { file, chunk }))
    }

    async fn list_files(&self, request: Request<ListFilesRequest>) -> Reply<ListFilesResponse> {
        let (bearer, request) = from_key(request)?;
        let session = self.sessions.session(&bearer, &request.session_id, Need::Read).await?;
        Ok(Response::new(ListFilesResponse { files: self.files.list(&Folder::from(&*session)).await? }))
    }

    async fn delete_file(&self, request: Request<DeleteFileRequest>) -> Reply<DeleteFileResponse> {
        let (bearer, DeleteFileRequest { session_id, name }) = from_key(request)?;
        let session = self.sessions.session(&bearer, &session_id, Need::Use).await?;
        let place = self.base.audit.place_for(&bearer, &session.tenant).await?;
        if !self.files.delete(&Folder::from(&*session), &name, None).await? {
            return Err(Kind::File.absent(&name));
        }
        place.queue(session.audit_entry("file.delete", &bearer, json!({"name": name})));
        Ok(Response::new(DeleteFileResponse {}))
    }
}

#[tonic::async_trait]
impl FolderService for Registry {
    type FetchFileStream = BoxStream<'static, Result<FetchFileResponse>>;

    async fn list_folder(&self, request: Request<ListFolderRequest>) -> Reply<ListFolderResponse> {
        let (peer, request) = from_peer(request)?;
        Ok(Response::new(ListFolderResponse { files: self.files.list(&folder(peer, request.folder)?).await? }))
    }

    async fn fetch_file(&self, request: Request<FetchFileRequest>) -> Reply<Self::FetchFileStream> {
        let (peer, request) = from_peer(request)?;
        let found = self.files.get(&folder(peer, request.folder)?, Kind::File, &request.name, Mover::Mesh).await?;
        Ok(messages(found, |file, chunk| FetchFileResponse { file, chunk }))
    }

    async fn store_file(&self, request: Request<Streaming<StoreFileRequest>>) -> Reply<StoreFileResponse> {
        let (peer, mut messages) = from_peer(request)?;
        let StoreFileRequest { folder: named, name, capability_id, size, chunk } =
            messages.message().await?.ok_or_else(|| invalid("the request holds no file"))?;
        let rest = messages.map_ok(|each| (each.chunk.into(), None));
        let file = NewFile { folder: folder(peer, named)?, kind: Kind::File, name, capability_id };
        let file =
            self.files.put(file, Mover::Mesh, stream::iter([Ok((chunk.into(), Some(size)))]).chain(rest)).await?;
        Ok(Response::new(StoreFileResponse { file: Some(file) }))
    }

    async fn remove_file(&self, request: Request<RemoveFileRequest>) -> Reply<RemoveFileResponse> {
        let (peer, request) = from_peer(request)?;
        self.files.delete(&folder(peer, request.folder)?, &request.name, Some(&request.sha256)).await?;
        Ok(Response::new(RemoveFileResponse {}))
    }
}

fn folder(peer: Peer, named: Option<wire::Folder>) -> Result<Folder> {
    let wire::Folder { tenant, conversation_id, holder } = named.unwrap_or_default();
    account::charge(&tenant)?;
    Ok(Folder { tenant: peer.scope(&tenant)?, conversation_id, holder })
}

fn messages<T: Send + 'static>(
    (file, chunks): (File, Chunks),
    message: fn(Option<File>, Vec<u8>) -> T,
) -> Response<BoxStream<'static, Result<T>>> {
    let rest = chunks.map_ok(move |chunk| message(None, chunk));
    Response::new(stream::iter([Ok(message(Some(file), Vec::new()))]).chain(rest).boxed())
}
