//! What every service shares: serving, dialling, identity, errors, limits and telemetry.

pub mod account;
pub mod batch;
pub mod cache;
pub mod capability;
pub mod cipher;
pub mod connections;
pub mod contention;
pub mod database;
pub mod error;
pub mod gather;
pub mod heavy;
pub mod identity;
pub mod ids;
pub mod json;
pub mod keys;
mod layers;
mod lifecycle;
mod link;
mod listener;
pub mod load;
pub mod metrics;
pub mod neighbours;
pub mod netguard;
pub mod page;
pub mod pool;
pub mod quote;
mod registry;
mod replicas;
mod rpc;
pub mod schema;
mod serve;
pub mod shares;
pub mod subject;
pub mod sweep;
pub mod tenant_data;
pub mod time;
pub mod time_slice;
pub mod tls;
pub mod trace;
mod watched;

pub use lifecycle::{Lifecycle, NotReady};
pub use link::{Link, Mesh, patient};
pub use listener::Listener;
pub use serve::Host;
pub use tonic::service::RoutesBuilder as Routes;

/// What an RPC's handler gives.
pub type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

/// The largest gRPC message that a service or client takes: a 16 MiB result, with room for what travels beside it.
pub const MAX_MESSAGE_BYTES: usize = 20 << 20;

/// A generated client over a [`Link`], with the mesh's message limit.
#[macro_export]
macro_rules! client {
    ($client:ident, $link:expr) => {
        $client::new($link.clone()).max_decoding_message_size($crate::MAX_MESSAGE_BYTES)
    };
}

/// Adds a generated server to [`Routes`], with the mesh's message limit.
#[macro_export]
macro_rules! route {
    ($routes:expr, $server:ident, $service:expr) => {
        $routes.add_service($server::new($service).max_decoding_message_size($crate::MAX_MESSAGE_BYTES))
    };
}
