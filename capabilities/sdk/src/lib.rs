//! Write a capmesh capability in Rust.
//!
//! A tool is an async function from a [`Call`] and typed arguments to a [`Result`]. A [`Server`] offers tools over
//! MCP on standard input and output, and [`Call::host`] reaches the ops that the manifest names. `docs/sdk.md` has a
//! whole example.

mod call;
mod cancel;
mod card;
mod commands;
mod error;
mod host;
mod items;
mod server;
mod session;
mod sql;
mod store;
mod tool;

pub use call::Call;
pub use card::Card;
pub use commands::{Event, Invoked, Issued, Outcome};
pub use error::{Code, Error, HostError, Result};
pub use host::{Connector, Host, OwnerField};
pub use items::{Item, Items, Requirements};
pub use server::Server;
pub use session::{Caller, CorpusScope, Session};
pub use sql::{Paging, RowId, Rows};
pub use store::{Collection, Page, Record};
pub use tool::{NoArguments, Tool};

#[cfg(test)]
mod tests;

/// Compiles the manual's example.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/sdk.md")]
struct Manual;
