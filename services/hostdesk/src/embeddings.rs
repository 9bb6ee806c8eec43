//! Asks the shipped providers for the embeddings of the registry's tool search.

use capmesh_platform::error::{Reason, fail, internal};
use capmesh_proto::{
    common::v1::CallContext,
    hostdesk::v1::{EmbedResponse, Embedding, InvokeRequest},
};
use serde::Deserialize;
use serde_json::json;
use tonic::Status;

use crate::Desk;

const CONNECTOR: &str = "embeddings";

#[derive(Deserialize)]
struct Embedded {
    model: String,
    vectors: Vec<Vec<f32>>,
}

impl Desk {
    pub async fn embeddings(&self, tenant: String, texts: Vec<String>) -> Result<EmbedResponse, Status> {
        let unmet = || fail(Reason::DependencyUnmet, "the tenant has no embeddings connector");
        let failed = |cause: String| fail(Reason::CheckFailed, cause);
        let peer = self.shipped.as_ref().and_then(|name| self.directory.named(name)).ok_or_else(unmet)?;
        if !peer.check(&tenant, CONNECTOR).await.map_err(failed)?.connected {
            return Err(unmet());
        }
        let request = InvokeRequest {
            op: "embeddings.embed".into(),
            request_json: json!({"texts": texts}).to_string(),
            context: Some(CallContext { tenant, ..Default::default() }),
            ..Default::default()
        };
        let reply = peer.send(request).await.map_err(|failure| failed(failure.message))?;
        let Embedded { model, vectors } = serde_json::from_str(&reply).map_err(internal)?;
        Ok(EmbedResponse { model, embeddings: vectors.into_iter().map(|values| Embedding { values }).collect() })
    }
}
