//! One command in a bubblewrap sandbox. Nothing here knows of MCP.

mod arguments;
mod cgroup;
mod confined;
mod cpu;
mod doctor;
mod kernel;
mod orphans;
mod packaged;
mod root;
mod seccomp;
mod spawn;
mod stillness;
mod watch;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

pub use capmesh_manifest::PROXY_ADDRESS;
pub use confined::{Confined, run_confined};
pub use doctor::{Finding, doctor};
pub use kernel::{pollable, unread_bytes};
pub use packaged::Needed;
pub use spawn::{Running, Sandbox};
pub use watch::{Alarm, folder_bytes};

/// In the range that Debian reserves and does not hand out. The private PostgreSQL has the one before.
pub const DEFAULT_CHILD_UID: u32 = 64991;

/// What a sandbox holds. It has the system's read-only directories too, unless a read-only mount is at `/`.
#[derive(Debug, Default)]
pub struct Plan {
    /// The program and its arguments.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// By default /plugin, or `/` in a root of its own.
    pub cwd: Option<PathBuf>,
    pub mounts: Vec<Mount>,
    /// Small read-only files: path and text.
    pub files: Vec<(&'static str, &'static str)>,
    pub network: Network,
    /// For [`Network::Proxied`].
    pub doors: Vec<Door>,
    pub limits: Limits,
    /// Whose share of the processor it uses. Empty for the one that all without a tenant have.
    pub tenant: String,
    /// The size of /tmp and of each scratch folder, if not the usual.
    pub scratch_mb: Option<u64>,
    /// Write to this process's stdout and stderr, and read nothing. Otherwise all three are pipes.
    pub inherit_output: bool,
}

impl Plan {
    /// The folder that is its `/`.
    fn root(&self) -> Option<&Path> {
        self.mounts.iter().find_map(|mount| match mount {
            Mount::ReadOnly { source, target } if target == "/" => Some(source.as_path()),
            _ => None,
        })
    }
}

/// A listener in the sandbox's own network that the caller serves from outside, and that stands for a host.
#[derive(Clone, Debug)]
pub struct Door {
    /// A name, which the sandbox resolves to `address`, or that address itself.
    pub host: String,
    pub address: SocketAddr,
}

#[derive(Debug)]
pub enum Mount {
    ReadOnly {
        source: PathBuf,
        target: PathBuf,
    },
    /// Bounded by [`Limits::folder_mb`].
    Writable {
        source: PathBuf,
        target: PathBuf,
    },
    /// Empty, in memory, and gone with the sandbox.
    Scratch {
        target: PathBuf,
    },
    /// As `Scratch`, with each entry of `source` in it, read-only. See [`Mount::layered`].
    Layered {
        source: PathBuf,
        target: PathBuf,
        shown: Vec<root::Shown>,
    },
}

impl Mount {
    fn target(&self) -> &Path {
        let (Self::ReadOnly { target, .. }
        | Self::Writable { target, .. }
        | Self::Scratch { target }
        | Self::Layered { target, .. }) = self;
        target
    }

    pub fn read_only(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self::ReadOnly { source: source.into(), target: target.into() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Network {
    #[default]
    None,
    /// As `None`, with a listener on [`PROXY_ADDRESS`] that the caller serves from outside.
    Proxied,
    Host,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_mb: u64,
    /// Threads count.
    pub processes: u64,
    /// For each writable mount.
    pub folder_mb: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_mb: 512, processes: 128, folder_mb: 256 }
    }
}

fn bytes(mb: u64) -> u64 {
    mb.saturating_mul(1 << 20)
}

impl Limits {
    /// With bwrap's own first process.
    fn tasks(self) -> u64 {
        self.processes.saturating_add(1)
    }

    fn over_memory(self) -> String {
        format!("it is over its memory limit of {} MB", self.memory_mb)
    }
}
