//! How a command reaches a running mesh.

use std::{env, path::PathBuf};

use anyhow::Context;
use capmesh_platform::{Link, tls::Dial};
use tonic::Status;

use crate::state::StateDir;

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

/// Without one, a state directory's admin key is used.
pub fn given_key() -> Option<String> {
    env::var(KEY).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
}

/// Joins the pages of a list, up to `limit` items. `page` takes a token, and gives the items and the next token.
pub async fn pages<T>(
    limit: usize,
    mut page: impl AsyncFnMut(String) -> Result<(Vec<T>, String), Status>,
) -> Result<Vec<T>, Status> {
    let (mut items, mut token) = page(String::new()).await?;
    while !token.is_empty() && items.len() < limit {
        let (more, next) = page(token).await?;
        items.extend(more);
        token = next;
    }
    items.truncate(limit);
    Ok(items)
}
