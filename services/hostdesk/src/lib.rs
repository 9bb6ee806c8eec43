//! The single way in from a sandbox.

use capmesh_platform::{Link, Mesh, Routes};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hostdesk")]
pub struct Settings {}

/// A provider as hostdesk's settings list it, so that its names are known while it is down.
#[derive(Clone)]
pub struct Provider {
    pub name: String,
    /// Carries this provider's own key.
    pub link: Link,
    pub ops: Vec<String>,
    /// Names and aliases.
    pub connectors: Vec<String>,
}

/// `shipped` is the providers service, where the stack has one; `Settings` lists the others.
pub fn build(_: Settings, _shipped: Option<Provider>, _: &Mesh, _: &mut Routes) -> anyhow::Result<()> {
    Ok(())
}
