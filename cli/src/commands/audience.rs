//! Whose view of the tools `tools`, `call` and `explain` take.

use crate::{client::Connection, output::Format};

#[derive(clap::Args)]
#[command(next_help_heading = "Whose tools")]
pub struct Audience {
    /// The tenant; a key of one tenant may leave it out
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
    pub tenant: Option<String>,
    /// code:ID, api_key:ID or user:ID. Without a subject, the session is anonymous
    #[arg(long, value_name = "SUBJECT")]
    pub subject: Option<String>,
    /// A role, in place of the subject's registered ones; may be repeated
    #[arg(long = "role", value_name = "ROLE")]
    pub roles: Vec<String>,
    /// The tenant's owner
    #[arg(long, conflicts_with_all = ["subject", "roles"])]
    pub owner: bool,
    /// A session that is already open
    #[arg(long, value_name = "ID", conflicts_with_all = ["subject", "roles", "owner"])]
    pub session: Option<String>,
}

/// The flags of a command that prints one answer for an audience.
#[derive(clap::Args)]
pub struct AudienceQuery {
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub audience: Audience,
    #[command(flatten)]
    pub connection: Connection,
}
