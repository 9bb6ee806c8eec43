//! Children and remote servers: launching, pooling, limiting and ending them.
//!
//! A call ([`call`]) leases a [`child`] from the [`pool`], speaks [`mcp`] to it, and binds it to the caller in the
//! host-op [`relay`]. A local child runs in a [`sandbox`]. The supervisor has no database: all that it knows of a
//! capability comes with the request.

mod call;
mod child;
mod disk;
mod egress;
mod exchange;
mod files;
mod folders;
mod grpc;
mod java;
mod launch;
mod logs;
mod mcp;
mod offers;
mod once;
mod packages;
mod paused;
mod pool;
mod redact;
mod relay;
mod remote;
mod residents;
mod resume;
mod rpc_error;
mod sandbox;
mod session;
mod settings;
mod spec;
mod upkeep;
mod workshop;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use capmesh_platform::{Mesh, Routes, neighbours::Invoker, netguard::NetGuard, route};
use capmesh_proto::supervisor::v1::{
    supervisor_service_server::SupervisorServiceServer, upkeep_service_server::UpkeepServiceServer,
};
pub use sandbox::{Confined, Finding, Needed, doctor, run_confined};
pub use settings::Settings;
pub use workshop::{Builder, Workshop};

use crate::{folders::Folders, launch::Launcher, logs::Logs, pool::Pool, workshop::Workshops};

const LONGEST_TIDY_PAUSE: Duration = Duration::from_secs(60);
const SHORTEST_TIDY_PAUSE: Duration = Duration::from_millis(100);

/// `dir` is the supervisor's own: packages, state directories and workspaces.
pub async fn build(
    settings: Settings,
    dir: &Path,
    guard: NetGuard,
    builder: Builder,
    mesh: &Mesh,
    routes: &mut Routes,
) -> anyhow::Result<Arc<dyn Invoker>> {
    let folders = Folders::open(dir).with_context(|| format!("cannot use {}", dir.display()))?;
    let logs = Arc::new(Logs::default());
    let disk = disk::Disk::new(folders.clone(), settings.tenant_folders_mb);
    let launcher = Launcher::new(settings.clone(), disk.clone(), logs.clone(), guard.clone(), mesh).await;
    let workshops = Workshops::new(
        (settings.clone(), guard, builder),
        launcher.sandbox.clone(),
        folders.clone(),
        mesh.lifecycle.clone(),
    );
    let pool = Pool::new(settings, launcher);

    let (lifecycle, children) = (mesh.lifecycle.clone(), pool.clone());
    mesh.lifecycle.spawn_background(async move {
        lifecycle.stopping().await;
        children.shut_down().await;
    });
    mesh.lifecycle.spawn_until_stopped(tidy(pool.clone(), disk));
    let supervisor = grpc::Supervisor::new(pool, logs, folders, workshops, mesh.lifecycle.clone());
    route!(routes, UpkeepServiceServer, supervisor.clone());
    route!(routes, SupervisorServiceServer, supervisor.clone());
    Ok(Arc::new(supervisor))
}

async fn tidy(pool: Arc<Pool>, disk: Arc<disk::Disk>) {
    let Settings { child_idle, workspace_ttl, .. } = pool.settings;
    let pause = (child_idle.min(workspace_ttl) / 4).clamp(SHORTEST_TIDY_PAUSE, LONGEST_TIDY_PAUSE);
    loop {
        disk.measure().await;
        tokio::time::sleep(pause).await;
        pool.tidy();
        disk.folders.sweep(workspace_ttl).await;
    }
}
