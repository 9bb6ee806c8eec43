//! Children and remote servers.

use std::path::Path;

use capmesh_platform::{Mesh, Routes, netguard::NetGuard};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "supervisor")]
pub struct Settings {}

/// `dir` is the supervisor's own: packages, state directories and workspaces.
pub async fn build(_: Settings, _dir: &Path, _: NetGuard, _: &Mesh, _: &mut Routes) -> anyhow::Result<()> {
    Ok(())
}
