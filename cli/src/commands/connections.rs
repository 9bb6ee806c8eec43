//! `capmesh connections`: the accounts that are connected with OAuth.

use capmesh_platform::client;
use capmesh_proto::config::v1::{
    ConfirmConnectionRequest, DeleteConnectionRequest, ListConnectionsRequest, StartConnectionRequest,
    connection_service_client::ConnectionServiceClient,
};

use crate::{
    client::{Actions, Connection, pages},
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Whose {
    /// May be left out with a key of one tenant
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT", global = true)]
    tenant: Option<String>,
    /// Whose account, such as user:ann [default: the tenant's or its owner's; for a list, everybody's]
    #[arg(long, value_name = "SUBJECT", global = true)]
    subject: Option<String>,
    #[command(flatten)]
    connection: Connection,
    /// Where `serve config` listens, if not at the registry's address
    #[arg(long, env = "CAPMESH_CONFIG_ADDRESS", value_name = "ADDR", global = true, help_heading = "Connection")]
    config_address: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the connections, without their tokens
    List {
        /// Only this capability's
        capability: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Print the link at which a person signs in. It works once, for ten minutes
    Start {
        /// A capability's id, or connector:calendar
        capability: String,
        /// Where the browser takes the confirmation [default: a page of the gateway asks the person]
        #[arg(long, value_name = "URL")]
        return_url: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Finish a connection that was started with --return-url
    Confirm {
        #[arg(allow_hyphen_values = true)]
        confirmation: String,
        #[command(flatten)]
        format: Format,
    },
    /// Remove a connection, and have its issuer revoke it
    Delete {
        capability: String,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(Actions { action, via }: Actions<Action, Whose>) -> anyhow::Result<()> {
    let mut service = client!(ConnectionServiceClient, via.connection.service(via.config_address.as_deref())?);
    let (tenant, subject) = (via.tenant.unwrap_or_default(), via.subject.unwrap_or_default());
    match action {
        Action::List { capability, format } => {
            let capability_id = capability.unwrap_or_default();
            let filter = ListConnectionsRequest { tenant, subject, capability_id, ..Default::default() };
            let request = |page_token| ListConnectionsRequest { page_token, ..filter.clone() };
            let fetch = async |token| service.list_connections(request(token)).await;
            let list = pages(usize::MAX, fetch, |page| (&mut page.connections, &mut page.next_page_token)).await?;
            format.print(list, |list| show(list.connections))
        }
        Action::Start { capability: capability_id, return_url, format } => {
            let request =
                StartConnectionRequest { tenant, subject, capability_id, return_url: return_url.unwrap_or_default() };
            format.print(service.start_connection(request).await?.into_inner(), |started| output::line(started.url))
        }
        Action::Confirm { confirmation, format } => {
            let confirmed =
                service.confirm_connection(ConfirmConnectionRequest { tenant, subject, confirmation }).await?;
            format.print(confirmed.into_inner(), |confirmed| show(confirmed.connection))
        }
        Action::Delete { capability: capability_id, format } => {
            let deleted = service.delete_connection(DeleteConnectionRequest { tenant, subject, capability_id }).await?;
            format.print(deleted.into_inner(), |deleted| match deleted.revoked {
                true => output::line("deleted and revoked"),
                false => output::line(format!("deleted, but not revoked: {}", deleted.problem)),
            })
        }
    }
}

fn show(connections: impl IntoIterator<Item = capmesh_proto::config::v1::Connection>) -> std::io::Result<()> {
    let rows = connections.into_iter().map(|each| {
        let holder = match each.subject.as_str() {
            "" if each.tenant_held => "(tenant)",
            "" => "(owner)",
            subject => subject,
        };
        let state = match (each.usable, each.problem.as_str()) {
            (false, problem) => format!("connect again: {problem}"),
            (true, "") if each.missing_scopes.is_empty() => "connected".into(),
            (true, "") => format!("connected, without {}", each.missing_scopes.join(" ")),
            (true, problem) => format!("connected, but {problem}"),
        };
        [each.capability_id, holder.into(), each.issuer, each.scopes.join(" "), output::time(each.connected_at), state]
    });
    output::table(["CAPABILITY", "HOLDER", "ISSUER", "SCOPES", "SINCE", "STATE"], rows)
}
