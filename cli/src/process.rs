//! What `up` and `serve` both need to run as a server: flags, keys, listeners and signals.

use std::{
    env,
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Error, bail, ensure};
use capmesh_hostdesk::Provider;
use capmesh_platform::{
    Host, Lifecycle, Link, Listener,
    database::Database,
    keys::{ADVICE, Keys, MIN_KEY_BYTES},
    load::Limits,
    metrics,
    tls::{MeshFiles, PublicFiles, Tls},
};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::logging::Logging;

pub const REGISTRY_ADDRESS: &str = "127.0.0.1:7400";

// Keys have no flags, because every local user can read a command line.
pub const MESH_KEY: &str = "CAPMESH_MESH_KEY";
const ADMIN_KEY: &str = "CAPMESH_ADMIN_KEY";
pub const ENCRYPTION_KEY: &str = "CAPMESH_ENCRYPTION_KEY";
pub const PROVIDER_KEY: &str = "CAPMESH_PROVIDER_KEY";

const MAX_SOCKET_PATH_BYTES: usize = 107;

pub fn keys(variable: &str) -> anyhow::Result<Keys> {
    optional_keys(variable)?.with_context(|| format!("{variable} is not set: {ADVICE}"))
}

/// The keys in a variable, or in the file that `<variable>_FILE` names, which is followed as it changes.
pub fn optional_keys(variable: &str) -> anyhow::Result<Option<Keys>> {
    let keys = match source(variable)? {
        Some(Source::Text(text)) => Keys::fixed(variable, &text, MIN_KEY_BYTES),
        Some(Source::File(path)) => Keys::file(&path, MIN_KEY_BYTES),
        None => return Ok(None),
    };
    keys.map(Some).map_err(Error::msg)
}

pub fn admin_key() -> anyhow::Result<Option<String>> {
    match source(ADMIN_KEY)? {
        Some(Source::Text(text)) => checked_key(ADMIN_KEY, &text).map(Some),
        Some(Source::File(path)) => {
            let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            checked_key(&path.to_string_lossy(), &encoding_rs::UTF_8.decode(&bytes).0).map(Some)
        }
        None => Ok(None),
    }
}

enum Source {
    Text(String),
    File(PathBuf),
}

fn source(variable: &str) -> anyhow::Result<Option<Source>> {
    Ok(match (env::var_os(variable), env::var_os(format!("{variable}_FILE"))) {
        (Some(_), Some(_)) => bail!("set either {variable} or {variable}_FILE"),
        (Some(text), None) => Some(Source::Text(text.to_string_lossy().into_owned())),
        (None, path) => path.map(|path| Source::File(path.into())),
    })
}

/// A key without the line break that a file or a mounted secret leaves at its end.
pub fn checked_key(source: &str, text: &str) -> anyhow::Result<String> {
    let key = text.trim();
    ensure!(
        key.len() >= MIN_KEY_BYTES && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "{source} must hold at least {MIN_KEY_BYTES} printable ASCII characters, without spaces: {ADVICE}"
    );
    Ok(key.to_owned())
}

/// The flags of every process that serves.
#[derive(clap::Args)]
pub struct Serving {
    #[command(flatten)]
    pub logging: Logging,
    /// Where to serve /metrics, /healthz and /readyz, over plain HTTP and without a key: host:port
    #[arg(long, env = "CAPMESH_METRICS", value_name = "ADDR")]
    metrics: Option<String>,
    /// How long SIGTERM waits for the calls in flight
    #[arg(long, env = "CAPMESH_DRAIN_TIMEOUT", value_name = "DURATION", default_value = "20s")]
    #[arg(value_parser = humantime::parse_duration)]
    drain_timeout: Duration,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    tls: PublicFiles,
}

impl Serving {
    /// Starts metrics, so it comes before any service is built.
    pub async fn host(
        self,
        (mesh_keys, provider_keys): (&Keys, Option<&Keys>),
        mesh_tls: MeshFiles,
        lifecycle: &Lifecycle,
    ) -> anyhow::Result<(Host, Tls)> {
        lifecycle.drain_for(self.drain_timeout);
        let tls = Tls::open(self.tls, mesh_tls).map_err(Error::msg)?;
        // The health endpoints answer from here on, and the host must find the metrics there.
        let _starting = lifecycle.not_ready();
        if let Some(address) = &self.metrics {
            let bound =
                metrics::serve(address, lifecycle).await.with_context(|| format!("cannot listen on {address}"))?;
            tracing::info!(address = %bound, "serving metrics");
        }
        Ok((Host::new(mesh_keys, provider_keys, self.limits, tls.clone(), lifecycle.clone()), tls))
    }
}

#[derive(clap::Args)]
pub struct Connections {
    /// The most PostgreSQL connections of each service that has tables
    #[arg(long, env = "CAPMESH_DATABASE_CONNECTIONS", value_name = "N", default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    database_connections: u32,
    /// Behind a pooler in transaction mode: the same database without that pooler, for the registry's LISTEN
    #[arg(long, env = "CAPMESH_DATABASE_LISTEN_URL", value_name = "URL", hide_env_values = true)]
    database_listen_url: Option<String>,
}

impl Connections {
    pub async fn to(&self, url: &str, lifecycle: &Lifecycle) -> anyhow::Result<Database> {
        Ok(Database::connect(url, self.database_listen_url.as_deref(), self.database_connections, lifecycle).await?)
    }
}

pub async fn bind(address: &str) -> anyhow::Result<Listener> {
    Listener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// The address of a unix socket, however long its path. It is valid in this process, while this value lives.
pub struct Socket {
    address: String,
    _parent: Option<File>,
}

impl Socket {
    pub fn at(path: &Path) -> anyhow::Result<Self> {
        let path = path::absolute(path)?;
        let (parent, name) = path.parent().zip(path.file_name()).context("a socket's path needs a file name")?;
        fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
        if let Some(path) = path.to_str().filter(|path| path.len() <= MAX_SOCKET_PATH_BYTES) {
            return Ok(Self { address: format!("unix:{path}"), _parent: None });
        }
        let parent = File::open(parent).with_context(|| format!("cannot open {}", parent.display()))?;
        Ok(Self {
            address: format!("unix:/proc/self/fd/{}/{}", parent.as_raw_fd(), name.display()),
            _parent: Some(parent),
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The same, for this user's other processes.
    pub fn shared_address(&self) -> String {
        self.address.replacen("unix:/proc/self/", &format!("unix:/proc/{}/", std::process::id()), 1)
    }
}

pub fn shipped_providers(link: Link) -> Provider {
    let owned = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    Provider {
        name: "providers".into(),
        link,
        ops: owned(capmesh_providers::OPS),
        yielded_ops: owned(capmesh_providers::YIELDED_OPS),
        connectors: owned(capmesh_providers::CONNECTORS),
    }
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// From here on a signal is kept until [`Self::run_until_stop`] sees it.
    pub fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Drops `work` when a signal comes, so that it can clear up after itself.
    pub async fn interrupt<T>(&mut self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            result = work => return result,
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        anyhow::bail!("interrupted")
    }

    /// Runs `start`, which gives the address that it serves, and returns when it fails or a signal comes.
    pub async fn run_until_stop(
        &mut self,
        start: impl Future<Output = anyhow::Result<String>>,
        lifecycle: &Lifecycle,
    ) -> anyhow::Result<()> {
        let serve = async {
            let address = start.await?;
            tracing::info!(%address, "listening");
            lifecycle.ready().await;
            tracing::info!(%address, "ready");
            std::future::pending().await
        };
        tokio::select! {
            failed = serve => return failed,
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        Ok(())
    }
}
