//! The two steps of every tool call that are plain function calls where both sides share a process.
//!
//! Each is what its RPC's handler runs, and is open only to the mesh's own code. Framing them as gRPC costs more than they do.

use std::sync::{Arc, OnceLock};

use capmesh_proto::{
    registry::v1::Key,
    supervisor::v1::{InvokeRequest, InvokeResponse},
};
use futures::{future::BoxFuture, stream::BoxStream};
use tonic::Status;

pub type CallEvents = BoxStream<'static, Result<InvokeResponse, Status>>;
type Authenticate = dyn Fn(String) -> BoxFuture<'static, Result<Key, Status>> + Send + Sync;
type Invoke = dyn Fn(InvokeRequest) -> CallEvents + Send + Sync;

/// A service fills in its part when it is built. What stays empty is in another process.
#[derive(Clone, Default)]
pub struct Neighbours {
    /// `MeshService/Authenticate`
    pub authenticate: Arc<OnceLock<Box<Authenticate>>>,
    /// `SupervisorService/Invoke`
    pub invoke: Arc<OnceLock<Box<Invoke>>>,
}
