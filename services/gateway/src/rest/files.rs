//! The files and the stored results of a conversation. No file is ever whole in memory.

use std::sync::Arc;

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{StatusCode, header::*},
    response::{IntoResponse, Response},
};
use capmesh_platform::{error::internal, time::datetime};
use capmesh_proto::registry::v1::{DeleteFileRequest, File, GetFileRequest, ListFilesRequest, PutFileRequest};
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{
    Gateway,
    access::{Access, patient},
    path::Path,
    problem::Problem,
    sign_in::{SignedIn, Surface},
};

pub async fn list(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Json<Value>, Problem> {
    let (_, files) = listed(&gateway.sign_in(request, Surface::Rest).await?.access).await?;
    Ok(Json(json!({"files": Vec::from_iter(files.iter().map(shown))})))
}

pub async fn put(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let SignedIn { access, body, .. } = gateway.sign_in_to_stream(request).await?;
    // The body can be sent only once, so this finds a session that is open.
    let (session_id, _) = listed(&access).await?;
    let first = PutFileRequest { session_id, name, chunk: Vec::new(), size: body.size_hint().exact() };
    // A request stream cannot fail. It only ends, and without the last message's size it stores nothing.
    let rest = stream::unfold(Some((body.into_data_stream(), 0)), |state| async move {
        let (mut chunks, size) = state?;
        Some(match chunks.try_next().await.ok()? {
            Some(chunk) => {
                let size = size + chunk.len() as u64;
                (PutFileRequest { chunk: chunk.into(), ..Default::default() }, Some((chunks, size)))
            }
            None => (PutFileRequest { size: Some(size), ..Default::default() }, None),
        })
    });
    let messages = stream::iter([first]).chain(rest);
    let stored = access.files().put_file(patient(messages)).await?.into_inner();
    Ok((StatusCode::CREATED, Json(shown(&stored.file.unwrap_or_default()))))
}

pub async fn get(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, Problem> {
    let access = gateway.sign_in(request, Surface::Rest).await?.access;
    download(&access, GetFileRequest { name, ..Default::default() }).await
}

pub async fn get_result(
    State(gateway): State<Arc<Gateway>>,
    Path(stored_result_id): Path<String>,
    request: Request,
) -> Result<Response, Problem> {
    let access = gateway.sign_in(request, Surface::Rest).await?.access;
    download(&access, GetFileRequest { stored_result_id, ..Default::default() }).await
}

pub async fn delete(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<StatusCode, Problem> {
    let access = gateway.sign_in(request, Surface::Rest).await?.access;
    let delete = |_, session_id| {
        let (mut files, name) = (access.files(), name.clone());
        async move { files.delete_file(DeleteFileRequest { session_id, name }).await }
    };
    access.run(delete).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// With the session's id.
async fn listed(access: &Access) -> crate::Result<(String, Vec<File>)> {
    let list = |_, session_id: String| async move {
        let listed = access.files().list_files(ListFilesRequest { session_id: session_id.clone() }).await?;
        Ok((session_id, listed.into_inner().files))
    };
    access.run(list).await
}

/// A tool may have written it, so no browser is to show it as a page of this origin.
async fn download(access: &Access, request: GetFileRequest) -> Result<Response, Problem> {
    let get = |_, session_id| {
        let request = patient(GetFileRequest { session_id, ..request.clone() });
        async move { access.files().get_file(request).await }
    };
    let mut messages = access.run(get).await?.into_inner();
    let first = messages.message().await?.ok_or_else(|| internal("a file's stream is empty"))?;
    let file = first.file.unwrap_or_default();
    let leaf = utf8_percent_encode(file.name.rsplit('/').next().unwrap_or_default(), NON_ALPHANUMERIC);
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_LENGTH, file.size.to_string()),
        (CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{leaf}")),
        (CONTENT_SECURITY_POLICY, "sandbox".into()),
        (ETAG, format!("\"{}\"", file.sha256)),
    ];
    let chunks = stream::iter([Ok(first.chunk)]).chain(messages.map_ok(|message| message.chunk));
    Ok((headers, Body::from_stream(chunks)).into_response())
}

fn shown(file: &File) -> Value {
    let [created_at, expires_at] = [file.created_at, file.expires_at].map(|time| datetime(time?).ok());
    json!({
        "name": file.name, "path": file.path, "size": file.size, "sha256": file.sha256,
        "created_at": created_at, "expires_at": expires_at, "capability_id": file.capability_id,
    })
}
