//! The single way in from a sandbox.
//!
//! It serves only the ops that a manifest names, always for the call that the supervisor vouches for: storage and
//! settings through the other services, and everything else through providers.

mod connectors;
mod core_ops;
mod directory;
mod embeddings;
mod grpc;
mod listing;
mod ops;
mod provider;
mod registry_ops;
mod request;
mod tenant_ops;
mod upkeep;

use std::time::Duration;

use capmesh_platform::{Link, Mesh, Routes, route};
use capmesh_proto::hostdesk::v1::{
    hostdesk_service_server::HostdeskServiceServer, upkeep_service_server::UpkeepServiceServer,
};

use crate::{directory::Directory, provider::Peer};

/// The shipped providers bound their own waits, the longest of which is for a model.
const SHIPPED_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hostdesk")]
pub struct Settings {
    /// An outside provider: "name=N address=HOST:PORT key_file=PATH ops=A,B connectors=C,D timeout_s=10", with key=K
    /// as the other way to give its key. Repeat the flag, or separate providers with ";"
    #[arg(long = "provider", env = "CAPMESH_PROVIDER", value_name = "FIELDS", value_delimiter = ';')]
    #[arg(hide_env_values = true)]
    pub outside_providers: Vec<listing::Listing>,
    /// Host ops, beside capstore and capconfig, that capabilities installed by tenants may use
    #[arg(long, env = "CAPMESH_OWNER_HOST_OPS", value_name = "OPS", value_delimiter = ',')]
    pub owner_host_ops: Vec<String>,
}

/// A provider as hostdesk's settings list it, so that its names are known while it is down.
#[derive(Clone)]
pub struct Provider {
    pub name: String,
    /// Carries this provider's own key.
    pub link: Link,
    pub ops: Vec<String>,
    /// Those of `ops` that an outside provider may have too. It then serves all but the built-ins.
    pub yielded_ops: Vec<String>,
    /// Names and aliases.
    pub connectors: Vec<String>,
}

struct Desk {
    mesh: Mesh,
    directory: Directory,
    /// The name of the shipped providers in the directory.
    shipped: Option<String>,
    owner_host_ops: Vec<String>,
}

/// `shipped` is the providers service, where the stack has one; `Settings` lists the others.
pub fn build(settings: Settings, shipped: Option<Provider>, mesh: &Mesh, routes: &mut Routes) -> anyhow::Result<()> {
    let mut upkeep =
        upkeep::Upkeep { shipped: shipped.as_ref().map(|shipped| shipped.link.clone()), outside: Vec::new() };
    let name = shipped.as_ref().map(|shipped| shipped.name.clone());
    let mut peers: Vec<_> = shipped.into_iter().map(|shipped| Peer::new(shipped, SHIPPED_TIMEOUT)).collect();
    for listing in settings.outside_providers.iter().filter(|listing| !listing.is_blank()) {
        let (provider, timeout) = listing.read()?;
        upkeep.outside.push(provider.clone());
        peers.push(Peer::new(provider, timeout));
    }
    route!(routes, UpkeepServiceServer, upkeep);
    let directory = Directory::new(peers)?;
    let desk = Desk { mesh: mesh.clone(), directory, shipped: name, owner_host_ops: settings.owner_host_ops };
    route!(routes, HostdeskServiceServer, desk);
    Ok(())
}
