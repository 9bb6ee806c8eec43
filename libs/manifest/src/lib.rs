//! The manifest format, and the YAML reader that it shares with the tenant file. This crate does no I/O.

mod auth;
mod document;
mod finding;
mod load;
mod model;
mod setting;
mod table;
mod template;
mod yaml;

pub use auth::{Auth, ClientAuth, OAuthGrant};
pub use document::{Document, Field};
pub use finding::{Finding, Severity, nearest};
pub use load::{
    MAX_MANIFEST_BYTES, MAX_TIMEOUT_S, PERMISSIONS, RESERVED_COLLECTIONS, Report, Trust, api_url, is_id, load,
    read_auth,
};
pub use model::*;
pub use table::*;
pub use template::{render_template, template_keys};
