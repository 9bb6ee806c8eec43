//! An OAuth client as MCP's authorization specification describes it. It stores nothing.

mod assertion;
mod challenge;
mod client;
mod discovery;
mod flow;
mod web;

pub use challenge::Challenge;
pub use client::{Client, Profile};
pub use discovery::{Discovered, Issuer, metadata_urls, wants_oauth};
pub use flow::{Party, Tokens};
pub use web::Web;

/// No message holds a token or a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Another try may work.
    #[error("{0}")]
    Outage(String),
    /// The code or the refresh token is of no more use.
    #[error("{0}")]
    InvalidGrant(String),
    /// The issuer does not know the client, or its secret.
    #[error("{0}")]
    InvalidClient(String),
    /// Something must be changed first: in the manifest, on the server or at its issuer.
    #[error("{0}")]
    Refused(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The start of another party's text, on one line.
fn excerpt(text: &str) -> String {
    text.chars().take(200).map(|each| if each.is_control() { ' ' } else { each }).collect()
}
