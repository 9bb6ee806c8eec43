//! A result over the session's limit is stored, and the model gets its start.

use bytes::Bytes;
use capmesh_platform::{
    error::{internal, invalid},
    heavy,
};
use capmesh_proto::registry::v1::{CallToolResponse, Outcome};
use futures::{TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Toolbox, excerpt};
use crate::{
    Result,
    files::{Folder, Kind, Mover, NewFile},
    input,
    sessions::{OwnTool, Session},
};

/// For the JSON around a page, and for its last line.
pub(super) const FRAME_BYTES: usize = 160;
const MAX_QUERY_BYTES: usize = 256;
const PIECE_BYTES: usize = 1 << 20;

/// What a result keeps beside the start of its text.
#[derive(Default, Deserialize)]
struct Kept {
    #[serde(rename = "isError", default)]
    is_error: Value,
    #[serde(rename = "_meta", default)]
    meta: Value,
}

impl Toolbox {
    /// The tool has run by now, so a result that cannot be stored is cut all the same, and says so.
    pub(super) async fn within_limit(&self, session: &Session, response: CallToolResponse) -> CallToolResponse {
        let limit = session.options.max_result_bytes as usize;
        let is_final = matches!(response.outcome(), Outcome::Succeeded | Outcome::Failed | Outcome::Conflict);
        if limit == 0 || response.result_json.len() <= limit || !is_final {
            return response;
        }
        heavy::begin_if_large(response.result_json.len()).await;
        let CallToolResponse { call_id: id, result_json, .. } = &response;
        let (stored, text) = (self.store(session, id, result_json).await, excerpt::text_of(result_json));
        let stored_result_id = if stored.is_ok() { id.clone() } else { String::new() };
        let note = |shown: usize| match &stored {
            Ok(()) if shown == text.len() => "[That is all of its text. Its other parts are too large to show.]".into(),
            Ok(()) => format!(
                "[The result is too long: these are its first {shown} of {} bytes. To read on, call {} with result_id \"{id}\" \
                 and offset {shown}, or with a query to search it.]",
                text.len(),
                OwnTool::ReadResult.name()
            ),
            Err(cause) => format!("[The result is too long, and its rest is lost: {:.300}]", cause.message()),
        };
        let Kept { is_error, meta } = serde_json::from_str(result_json).unwrap_or_default();
        let mut meta =
            Some(meta).filter(|meta| meta.is_object() && meta.to_string().len() < limit / 4).unwrap_or_default();
        meta["capmesh/stored_result"] = json!({"id": stored_result_id, "bytes": result_json.len()});
        let with = |start: &str, note: String| {
            let content = [start, &note].map(|text| json!({"type": "text", "text": text}));
            json!({"content": content, "isError": is_error == true, "_meta": meta}).to_string()
        };
        let longest_note = note(text.len().saturating_sub(1));
        let start = excerpt::start(&text, limit.saturating_sub(with("", longest_note).len()));
        CallToolResponse { result_json: with(start, note(start.len())), stored_result_id, ..response }
    }

    pub(super) async fn read_result(&self, session: &Session, id: &str, offset: usize, query: &str) -> Result<String> {
        input::at_most("query", query.len(), MAX_QUERY_BYTES, "bytes")?;
        let (file, chunks) =
            self.files.get(&session.into(), Kind::Result, id, Mover::Mesh).await.map_err(unknown_id)?;
        heavy::begin_if_large(file.size as usize).await;
        let text = excerpt::text_of(&String::from_utf8(chunks.try_concat().await?).map_err(internal)?);
        let room = session.options.max_result_bytes as usize - FRAME_BYTES;
        if query.is_empty() {
            Ok(excerpt::page(&text, offset, room))
        } else {
            excerpt::matches(&text, offset, query, room).map_err(invalid)
        }
    }

    /// A replay finds it there, unless a newer rule has masked it differently.
    async fn store(&self, session: &Session, id: &str, result_json: &str) -> Result<()> {
        let (folder, bytes) = (Folder::from(session), Bytes::copy_from_slice(result_json.as_bytes()));
        let known = self.files.about(&folder, Kind::Result, id).await;
        if known.is_ok_and(|known| known.sha256 == capmesh_platform::cipher::sha256_hex(&bytes)) {
            return Ok(());
        }
        let (size, starts) = (bytes.len(), (0..bytes.len()).step_by(PIECE_BYTES));
        let pieces = starts.map(move |from| Ok((bytes.slice(from..size.min(from + PIECE_BYTES)), Some(size as u64))));
        let file = NewFile { folder, kind: Kind::Result, name: id.into(), capability_id: String::new() };
        self.files.put(file, Mover::Mesh, stream::iter(pieces)).await.map(drop)
    }
}

/// A model can mend a wrong id, so it is told of one as of any bad argument.
fn unknown_id(cause: tonic::Status) -> tonic::Status {
    if cause.code() == tonic::Code::NotFound { invalid(cause.message()) } else { cause }
}
