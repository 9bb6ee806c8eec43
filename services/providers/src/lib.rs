//! The shipped providers.

use capmesh_platform::{Mesh, Routes, cipher::Cipher, database::Database, netguard::NetGuard};

/// For hostdesk's settings.
pub const OPS: &[&str] = &[];
/// Names and aliases, for hostdesk's settings.
pub const CONNECTORS: &[&str] = &[];

#[derive(Clone, Debug, clap::Args)]
#[group(id = "providers")]
pub struct Settings {}

pub async fn build(_: Settings, _: &Mesh, _: &Database, _: Cipher, _: NetGuard, _: &mut Routes) -> anyhow::Result<()> {
    Ok(())
}
