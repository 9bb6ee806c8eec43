//! Turning someone else's MCP server into a capability, for `add` and `import`.
//!
//! A [`Recipe`] says what is wanted. Its [`Package`], if it has one, is fetched by an [`installer`] in a sandbox, and
//! the [`Destination`] puts the result in place, whole or not at all.

mod destination;
mod installer;
mod npm;
mod openapi;
mod package;
mod pypi;
mod recipe;
pub mod remote;

pub use destination::Destination;
pub use openapi::Spec;
pub use package::Package;
pub use recipe::{Reach, Recipe, Server, setting_key};
