//! The catalogue, access, sessions, the call pipeline and audit.

use std::path::PathBuf;

use capmesh_platform::{Mesh, Routes, database::Database};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "registry")]
pub struct Settings {
    /// A directory with one folder for each managed capability
    #[arg(long, env = "CAPMESH_CAPABILITIES", value_name = "DIR")]
    pub capabilities: Option<PathBuf>,
}

/// `builtins` are manifests. `admin_key` becomes the first admin key, unless it has been revoked.
pub async fn build(
    _: Settings,
    _builtins: &[&'static str],
    _admin_key: Option<&str>,
    _: &Mesh,
    _: &Database,
    _: &mut Routes,
) -> anyhow::Result<()> {
    Ok(())
}
