//! Turning someone else's MCP server into a capability, for `add`, `import` and the RPC `AddServer`.
//!
//! A [`Draft`] sorts what the user gave into a [`Recipe`], which is safe to write into a manifest, and tokens, which
//! are not. The recipe's [`Package`] is fetched by an [`installer`] in a sandbox, or its [`Container`] is pulled, and
//! the [`Destination`] puts the result in place, whole or not at all.

mod arguments;
mod container;
mod databases;
mod destination;
mod draft;
mod git;
mod hosted;
mod installer;
mod known;
mod local;
pub mod mcp_registry;
mod npm;
mod openapi;
mod package;
pub mod placeholders;
mod pypi;
mod reach;
mod recipe;
pub mod remote;
pub mod tokens;

pub use container::{Container, Volume};
pub use destination::Destination;
pub use draft::Draft;
pub use hosted::build_for_tenant;
pub use openapi::Spec;
pub use package::{Origin, Package, Registry, requirements, short_name};
pub use reach::Reach;
pub use recipe::{Recipe, Server};
