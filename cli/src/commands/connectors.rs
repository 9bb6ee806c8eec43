//! `capmesh connectors`: a tenant's accounts, and what was done with them. `capmesh apply` sets them.

use std::process::ExitCode;

use capmesh_platform::{Link, client};
use capmesh_proto::providers::v1::{
    Connector, DeleteConnectorRequest, GetInferenceUsageRequest, ListConnectorsRequest, ListOutboxEntriesRequest,
    OutboxEntry, OutboxState, TestConnectorRequest, connector_service_client::ConnectorServiceClient,
    inference_service_client::InferenceServiceClient, outbox_service_client::OutboxServiceClient,
};

use crate::{
    client::{Actions, Connection, pages},
    output::{self, Format},
};

/// Whose data a command reaches in the shipped providers, and how.
#[derive(clap::Args)]
pub struct TenantProviders {
    /// May be left out with a key of one tenant
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT", global = true)]
    pub tenant: Option<String>,
    #[command(flatten)]
    pub providers: Providers,
}

/// How a command reaches the shipped providers.
#[derive(clap::Args)]
pub struct Providers {
    #[command(flatten)]
    pub connection: Connection,
    /// Where `serve providers` listens, if not at the registry's address
    #[arg(long, env = "CAPMESH_PROVIDERS_ADDRESS", value_name = "ADDR", global = true, help_heading = "Connection")]
    providers_address: Option<String>,
}

impl Providers {
    pub fn link(&self) -> anyhow::Result<Link> {
        self.connection.service(self.providers_address.as_deref())
    }
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the connectors, without their passwords and keys
    List(Format),
    /// Test a connector against its server, and learn anew what the account may do. Exits with 1 if the test fails
    Test {
        /// calendar, mail, inference or embeddings
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a connector with its credentials
    Delete { name: String },
    /// List background writes, newest first
    Outbox {
        #[arg(long, value_parser = ["pending", "delivered", "failed"])]
        state: Option<String>,
        /// The most entries to show
        #[arg(long, value_name = "COUNT", default_value_t = 100)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Show how much of the token budget is used
    Usage(Format),
}

const STATE_PREFIX: &str = "OUTBOX_STATE_";

pub async fn run(Actions { action, via }: Actions<Action, TenantProviders>) -> anyhow::Result<ExitCode> {
    let (tenant, link) = (via.tenant.unwrap_or_default(), via.providers.link()?);
    let mut service = client!(ConnectorServiceClient, link);
    match action {
        Action::List(format) => {
            let filter = ListConnectorsRequest { tenant, ..Default::default() };
            let request = |page_token| ListConnectorsRequest { page_token, ..filter.clone() };
            let fetch = async |token| service.list_connectors(request(token)).await;
            let list = pages(usize::MAX, fetch, |page| (&mut page.connectors, &mut page.next_page_token)).await?;
            format.print(list, |list| show(list.connectors))?;
        }
        Action::Test { name, format } => {
            let response = service.test_connector(TestConnectorRequest { tenant, name }).await?.into_inner();
            let connector = response.connector.clone().unwrap_or_default();
            let passed = connector.test_error.is_empty();
            format.print(response, |_| show(vec![connector]))?;
            return Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        Action::Delete { name } => {
            service.delete_connector(DeleteConnectorRequest { tenant, name: name.clone() }).await?;
            output::line(format!("deleted {name}"))?;
        }
        Action::Outbox { state, limit, format } => outbox(link, tenant, state, limit, format).await?,
        Action::Usage(format) => {
            let request = GetInferenceUsageRequest { tenant };
            let usage = client!(InferenceServiceClient, link).get_inference_usage(request).await?.into_inner();
            let [budget, used, reserved] = [usage.token_budget, usage.used_tokens, usage.reserved_tokens];
            let row = [budget.to_string(), used.to_string(), reserved.to_string(), output::time(usage.resets_at)];
            format.print(usage, |_| output::table(["BUDGET", "USED", "RESERVED", "RESETS"], [row]))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn show(connectors: Vec<Connector>) -> std::io::Result<()> {
    let row = |each: Connector| {
        let result =
            if each.test_error.is_empty() { "passed".to_owned() } else { format!("failed: {}", each.test_error) };
        [each.name, each.kind, each.operations.join(","), output::time(each.tested_at), result]
    };
    output::table(["NAME", "KIND", "OPERATIONS", "TESTED", "RESULT"], connectors.into_iter().map(row))
}

async fn outbox(link: Link, tenant: String, state: Option<String>, limit: usize, format: Format) -> anyhow::Result<()> {
    let state = state.and_then(|name| OutboxState::from_str_name(&format!("{STATE_PREFIX}{}", name.to_uppercase())));
    let state = state.unwrap_or_default().into();
    let mut service = client!(OutboxServiceClient, link);
    let request =
        |page_token| ListOutboxEntriesRequest { tenant: tenant.clone(), state, page_token, ..Default::default() };
    let fetch = async |token| service.list_outbox_entries(request(token)).await;
    let list = pages(limit, fetch, |page| (&mut page.entries, &mut page.next_page_token)).await?;
    let row = |each: OutboxEntry| {
        let state = output::word(each.state().as_str_name(), STATE_PREFIX);
        let (created, what) = (output::time(each.created_at), format!("{}:{}", each.connector, each.verb));
        [created, what, each.target, each.capability_id, state, each.attempts.to_string(), each.last_error]
    };
    let header = ["CREATED", "CALL", "TARGET", "CAPABILITY", "STATE", "ATTEMPTS", "LAST ERROR"];
    format.print(list, |list| output::table(header, list.entries.into_iter().map(row)))
}
