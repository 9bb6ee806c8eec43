//! What `up` and `serve` both need to run as a server: logs, keys, listeners and signals.

use std::{
    env::{self, VarError},
    fs::{self, File},
    io::{self, IsTerminal},
    os::fd::AsRawFd,
    path::{self, Path},
};

use anyhow::{Context, bail, ensure};
use capmesh_hostdesk::Provider;
use capmesh_platform::{Lifecycle, Link, Listener, database::Database};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

pub const REGISTRY_ADDRESS: &str = "127.0.0.1:7400";

// Keys have no flags, because every local user can read a command line.
pub const MESH_KEY: &str = "CAPMESH_MESH_KEY";
pub const ADMIN_KEY: &str = "CAPMESH_ADMIN_KEY";
pub const ENCRYPTION_KEY: &str = "CAPMESH_ENCRYPTION_KEY";
pub const PROVIDER_KEY: &str = "CAPMESH_PROVIDER_KEY";
const MIN_KEY_BYTES: usize = 32;
const KEY_ADVICE: &str = "make one with `openssl rand -hex 32`";

const MAX_SOCKET_PATH_BYTES: usize = 107;

pub fn key(variable: &str) -> anyhow::Result<String> {
    optional_key(variable)?.with_context(|| format!("{variable} is not set: {KEY_ADVICE}"))
}

pub fn optional_key(variable: &str) -> anyhow::Result<Option<String>> {
    match env::var(variable) {
        Ok(text) => checked_key(variable, &text).map(Some),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("{variable} is not text: {KEY_ADVICE}"),
    }
}

/// A key without the line break that a file or a mounted secret leaves at its end.
pub fn checked_key(source: &str, text: &str) -> anyhow::Result<String> {
    let key = text.trim();
    ensure!(
        key.len() >= MIN_KEY_BYTES && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "{source} must hold at least {MIN_KEY_BYTES} printable ASCII characters, without spaces: {KEY_ADVICE}"
    );
    Ok(key.to_owned())
}

#[derive(clap::Args)]
pub struct Logging {
    /// What to log on stderr, written like RUST_LOG
    #[arg(long, env = "CAPMESH_LOG", value_name = "FILTER", default_value = "warn,capmesh=info,rmcp=off,sqlx=error")]
    log: String,
    /// How to write each line of the log
    #[arg(long, env = "CAPMESH_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logging {
    pub fn install(&self) -> anyhow::Result<()> {
        let filter = EnvFilter::try_new(&self.log).with_context(|| format!("--log `{}` is not a filter", self.log))?;
        // Reporting a closed stderr on stderr would panic in whichever task was logging.
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
            LogFormat::Json => logs.json().init(),
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Connections {
    /// The most PostgreSQL connections of each service that has tables
    #[arg(long, env = "CAPMESH_DATABASE_CONNECTIONS", value_name = "N", default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    database_connections: u32,
}

impl Connections {
    pub fn to(&self, url: &str) -> anyhow::Result<Database> {
        Database::new(url, self.database_connections).context("write --database-url as postgres://USER@HOST/DATABASE")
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
}

pub fn shipped_providers(link: Link) -> Provider {
    let owned = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    Provider {
        name: "providers".into(),
        link,
        ops: owned(capmesh_providers::OPS),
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
