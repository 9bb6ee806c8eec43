//! MCP as a client, in both eras.
//!
//! Users' data stays JSON text. rmcp's typed model would drop unknown fields and round numbers past 64 bits.

mod address;
mod body;
mod connection;
mod handshake;
mod headers;
mod http;
pub mod listing;
mod loose_json;
pub mod questions;
pub mod stdio;
pub mod task;

pub use address::Address;
pub use connection::{Connection, Fault, Outgoing, Params, Reply, Request, RpcError};
pub use handshake::{Agreed, Era};
pub use http::Http;

/// The largest message from a server, and the largest host op.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
