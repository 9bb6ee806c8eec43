//! `capmesh mcp`: the gateway's MCP server on stdin and stdout, for desktop clients.

use capmesh_proto::{common::v1::Caller, registry::v1::OpenSessionRequest};

use super::audience::Audience;
use crate::client::Connection;

#[derive(clap::Args)]
pub struct Args {
    /// Offer only this capability, under its own tool names
    #[arg(long, value_name = "ID")]
    capability: Option<String>,
    /// The conversation that every call belongs to [default: a new one]
    #[arg(long, value_name = "ID", conflicts_with = "session")]
    conversation: Option<String>,
    /// The session's options, as in the query of a URL: 'search=true&max_result_bytes=50000'
    #[arg(long, value_name = "QUERY", conflicts_with = "session")]
    options: Option<String>,
    #[command(flatten)]
    audience: Audience,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { capability, conversation, options, audience, connection }: Args) -> anyhow::Result<()> {
    let request = OpenSessionRequest {
        tenant: audience.tenant.unwrap_or_default(),
        subject: audience.subject.unwrap_or_default(),
        roles: audience.roles,
        owner: audience.owner,
        conversation_id: conversation.unwrap_or_default(),
        caller: Some(Caller { kind: "ai".into(), ..Default::default() }),
        options: capmesh_gateway::options_from_query(&options.unwrap_or_default())?,
        ..Default::default()
    };
    capmesh_gateway::serve_stdio(&connection.registry()?, audience.session, request, capability.unwrap_or_default())
        .await
}
