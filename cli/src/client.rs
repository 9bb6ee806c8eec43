//! How a command reaches a running mesh.

use std::{env, mem, path::PathBuf};

use anyhow::Context;
use capmesh_platform::{Link, client, tls::Dial};
use capmesh_proto::registry::v1::{
    access_service_client::AccessServiceClient, catalogue_service_client::CatalogueServiceClient,
    session_service_client::SessionServiceClient,
};
use tonic::{Response, Status};

use crate::{output::Format, state::StateDir};

const KEY: &str = "CAPMESH_KEY";

/// Flatten this into a command's arguments, and wrap its links with `capmesh_platform::client!`.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The state directory of a `capmesh up`, which holds its address and admin key. Wins over --server
    /// [default: CAPMESH_STATE_DIR, or ~/.local/state/capmesh]
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
    /// The address of the registry, or of a `capmesh up`. The key comes from CAPMESH_KEY
    #[arg(long, env = "CAPMESH_SERVER", value_name = "ADDR", global = true)]
    server: Option<String>,
    /// Reach --server over TLS, trusting the authorities in this PEM file. Without it, https://host:port trusts the system's
    #[arg(long, env = "CAPMESH_CA_FILE", value_name = "FILE", global = true)]
    ca_file: Option<PathBuf>,
}

impl Connection {
    pub fn registry(&self) -> anyhow::Result<Link> {
        self.service(None)
    }

    pub fn access(&self) -> anyhow::Result<AccessServiceClient<Link>> {
        Ok(client!(AccessServiceClient, self.registry()?))
    }

    pub fn catalogue(&self) -> anyhow::Result<CatalogueServiceClient<Link>> {
        Ok(client!(CatalogueServiceClient, self.registry()?))
    }

    pub fn sessions(&self) -> anyhow::Result<SessionServiceClient<Link>> {
        Ok(client!(SessionServiceClient, self.registry()?))
    }

    /// The state directory in use, unless the mesh is reached through --server.
    pub fn local_state(&self) -> anyhow::Result<Option<StateDir>> {
        let is_local = self.state_dir.is_some() || self.server.is_none();
        is_local.then(|| StateDir::find(self.state_dir.as_deref())).transpose()
    }

    /// A link to config, quota, the store or the providers. `address` is the command's own `--<service>-address`
    /// (CAPMESH_<SERVICE>_ADDRESS); without one, the service is taken to be where the registry is.
    pub fn service(&self, address: Option<&str>) -> anyhow::Result<Link> {
        let given = given_key();
        if let (None, Some(server)) = (&self.state_dir, &self.server) {
            let key = given.with_context(|| format!("--server needs a key in {KEY}"))?;
            let way = self.ca_file.as_deref().map_or(Ok(Dial::default()), |ca| Dial::secure(Some(ca)));
            return Ok(Link::over(&way.map_err(anyhow::Error::msg)?, address.unwrap_or(server), &key)?);
        }
        let state = StateDir::find(self.state_dir.as_deref())?;
        let address = address.map_or_else(|| state.address(), |address| Ok(address.to_owned()))?;
        Ok(Link::remote(&address, &given.map_or_else(|| state.existing_admin_key(), Ok)?)?)
    }
}

/// The flags of a command that prints one answer of the mesh.
#[derive(clap::Args)]
pub struct Query {
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub connection: Connection,
}

/// The arguments of a command whose subcommands all reach the mesh in the same way.
#[derive(clap::Args)]
pub struct Actions<Action: clap::Subcommand, Via: clap::Args = Connection> {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub via: Via,
}

/// Without one, a state directory's admin key is used.
pub fn given_key() -> Option<String> {
    env::var(KEY).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
}

/// Joins the pages of a list into one, of up to `limit` items. `fetch` takes a page's token, and `parts` names a page's
/// items and the next token.
pub async fn pages<Page: Default, Item>(
    limit: usize,
    mut fetch: impl AsyncFnMut(String) -> Result<Response<Page>, Status>,
    parts: fn(&mut Page) -> (&mut Vec<Item>, &mut String),
) -> Result<Page, Status> {
    let (mut joined, mut token) = (Page::default(), String::new());
    loop {
        let mut page = fetch(token).await?.into_inner();
        let ((items, _), (more, next)) = (parts(&mut joined), parts(&mut page));
        items.extend(more.drain(..).take(limit - items.len()));
        if next.is_empty() || items.len() == limit {
            return Ok(joined);
        }
        token = mem::take(next);
    }
}
