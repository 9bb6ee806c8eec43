//! The operator's bounds.

use std::{path::PathBuf, time::Duration};

use clap::builder::RangedU64ValueParser;
use humantime::parse_duration;
use url::Url;

use crate::sandbox::{DEFAULT_CHILD_UID, Limits};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "supervisor")]
pub struct Settings {
    /// Children of one capability for one tenant, where each takes one call at a time
    #[arg(long, env = "CAPMESH_POOL_SIZE", value_name = "N", default_value_t = 4, value_parser = count())]
    pub pool_size: usize,
    /// Children and remote connections in all; the least recently used makes room
    #[arg(long, env = "CAPMESH_MAX_CHILDREN", value_name = "N", default_value_t = 256, value_parser = count())]
    pub max_children: usize,
    /// Children and remote connections of one tenant
    #[arg(long, env = "CAPMESH_TENANT_CHILDREN", value_name = "N", default_value_t = 32, value_parser = count())]
    pub tenant_children: usize,
    /// Children that serve background calls, beyond --max-children
    #[arg(long, env = "CAPMESH_MAX_BACKGROUND_CHILDREN", value_name = "N", default_value_t = 64, value_parser = count())]
    pub max_background_children: usize,
    /// One tenant's share of those, beyond --tenant-children
    #[arg(long, env = "CAPMESH_TENANT_BACKGROUND_CHILDREN", value_name = "N", default_value_t = 16)]
    #[arg(value_parser = count())]
    pub tenant_background_children: usize,
    /// How many of --max-children may be resident
    #[arg(long, env = "CAPMESH_MAX_RESIDENTS", value_name = "N", default_value_t = 128)]
    pub max_residents: usize,
    /// How many of --tenant-children may be resident
    #[arg(long, env = "CAPMESH_TENANT_RESIDENTS", value_name = "N", default_value_t = 4)]
    pub tenant_residents: usize,
    /// The most that the memory limits of one tenant's children add up to. Those for background calls have as much again
    #[arg(long, env = "CAPMESH_TENANT_MEMORY_MB", value_name = "MB", default_value_t = 16 << 10)]
    pub tenant_memory_mb: u64,
    /// The most that one tenant keeps in all its state directories and workspaces
    #[arg(long, env = "CAPMESH_TENANT_FOLDERS_MB", value_name = "MB", default_value_t = 64 << 10)]
    pub tenant_folders_mb: u64,
    /// Calls of one tenant that run at once
    #[arg(long, env = "CAPMESH_TENANT_CALLS", value_name = "N", default_value_t = 128, value_parser = count())]
    pub tenant_calls: usize,
    /// Calls of one tenant that wait for a child
    #[arg(long, env = "CAPMESH_TENANT_QUEUE", value_name = "N", default_value_t = 1024, value_parser = count())]
    pub tenant_queue: usize,
    /// Children that are kept started for a slow server's next new tenant, for each such server
    #[arg(long, env = "CAPMESH_SPARES", value_name = "N", default_value_t = 1)]
    pub spares: usize,
    /// Commands of the host op `sandbox.run`, such as skills' scripts, that run at once; one tenant runs half as many
    #[arg(long, env = "CAPMESH_MAX_RUNS", value_name = "N", default_value_t = 16, value_parser = count())]
    pub max_runs: usize,
    /// How long a child stays warm without a call
    #[arg(long, env = "CAPMESH_CHILD_IDLE", value_name = "TIME", default_value = "10m", value_parser = parse_duration)]
    pub child_idle: Duration,
    /// How long a server may take to start and list its tools
    #[arg(long, env = "CAPMESH_START_TIMEOUT", value_name = "TIME", default_value = "25s", value_parser = parse_duration)]
    pub start_timeout: Duration,
    /// How long a workspace is kept after its last use
    #[arg(long, env = "CAPMESH_WORKSPACE_TTL", value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    pub workspace_ttl: Duration,
    /// The most that a manifest's `sandbox.limits.memory_mb` gets
    #[arg(long, env = "CAPMESH_MAX_MEMORY_MB", value_name = "MB", default_value_t = 2048)]
    pub max_memory_mb: u64,
    /// The most that a manifest's `sandbox.limits.processes` gets; threads count
    #[arg(long, env = "CAPMESH_MAX_PROCESSES", value_name = "N", default_value_t = 512)]
    pub max_processes: u64,
    /// The most that a manifest's `sandbox.limits.workspace_mb` gets, for each of /workspace, /state and /files
    #[arg(long, env = "CAPMESH_MAX_WORKSPACE_MB", value_name = "MB", default_value_t = 4096)]
    pub max_workspace_mb: u64,
    /// Where AddServer and the console get npm packages
    #[arg(long, env = "CAPMESH_NPM_REGISTRY", value_name = "URL", default_value = "https://registry.npmjs.org")]
    #[arg(value_parser = index)]
    pub npm_registry: Url,
    /// Where AddServer and the console get Python packages
    #[arg(long, env = "CAPMESH_PYPI_INDEX", value_name = "URL", default_value = "https://pypi.org/simple")]
    #[arg(value_parser = index)]
    pub pypi_index: Url,
    /// The user and group id of children, when capmesh runs as root
    #[arg(long, env = "CAPMESH_CHILD_UID", value_name = "UID", default_value_t = DEFAULT_CHILD_UID)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..i64::from(u32::MAX)))]
    pub child_uid: u32,
    /// A cgroup v2 directory that is delegated to capmesh [default: its own, if systemd marks it as delegated]
    #[arg(long, env = "CAPMESH_CGROUP", value_name = "DIR")]
    pub cgroup: Option<PathBuf>,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

fn index(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let open = url.filter(|url| url.username().is_empty() && url.password().is_none());
    open.ok_or("write an http or https URL without a login, which tenants' install scripts could read")
}

impl Settings {
    /// What a manifest asks for, or the default, within the ceilings.
    pub(crate) fn limits(&self, asked: capmesh_manifest::Limits) -> Limits {
        let usual = Limits::default();
        Limits {
            memory_mb: asked.memory_mb.unwrap_or(usual.memory_mb).min(self.max_memory_mb),
            processes: asked.processes.unwrap_or(usual.processes).min(self.max_processes),
            folder_mb: asked.workspace_mb.unwrap_or(usual.folder_mb).min(self.max_workspace_mb),
        }
    }
}
