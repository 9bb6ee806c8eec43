//! One PostgreSQL schema per capability: documents, claims, settings rows, and the counts behind quotas.
//!
//! Every query is bound to a [`partition::Partition`], which is one tenant's share of one schema. Writes to its
//! records take turns, so a count and the rows that it counts always change together. A charge locks only its tally.

mod claims;
mod grpc;
mod insert;
mod limits;
mod meters;
mod partition;
mod query;
mod records;
mod schema;
mod sealed_rows;
mod setting_rows;
mod sweep;
mod tables;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{Mesh, Routes, cipher::Cipher, database::Database};

pub use crate::limits::Limits;

const SCHEMA: &str = "capmesh_store";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "store")]
pub struct Settings {
    #[command(flatten)]
    pub limits: Limits,
    /// Seconds between sweeps of expired claims, holds and quota windows
    #[arg(long, env = "CAPMESH_STORE_SWEEP_SECONDS", default_value_t = 300, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub store_sweep_seconds: u64,
}

/// `cipher` protects the passwords of capabilities' roles. Replicas must share one of its keys.
pub async fn build(
    settings: Settings,
    mesh: &Mesh,
    database: &Database,
    cipher: Cipher,
    routes: &mut Routes,
) -> anyhow::Result<()> {
    let pool = database.open(SCHEMA, sqlx::migrate!("../../migrations/store")).await?;
    mesh.lifecycle.spawn_until_stopped(sweep::run(pool.clone(), Duration::from_secs(settings.store_sweep_seconds)));
    let tables = tables::Tables::open(pool.clone(), database.clone(), cipher, settings.limits.clone()).await?;
    grpc::add(Arc::new(partition::Store::new(pool, settings.limits)), Arc::new(tables), mesh, routes);
    Ok(())
}
