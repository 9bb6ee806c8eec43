//! One PostgreSQL schema per capability.

use capmesh_platform::{Mesh, Routes, database::Database};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "store")]
pub struct Settings {}

pub async fn build(_: Settings, _: &Mesh, _: &Database, _: &mut Routes) -> anyhow::Result<()> {
    Ok(())
}
