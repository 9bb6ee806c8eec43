//! The state directory: what `up` keeps there, and how a client finds the mesh through it.

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use capmesh_platform::{
    cipher::random_token,
    keys::{Keys, MIN_KEY_BYTES},
};
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};

use crate::process::checked_key;

const ADDRESS: &str = "address";
const URL: &str = "url";
const ADMIN_KEY: &str = "admin.key";
const ENCRYPTION_KEY: &str = "encryption.key";
/// A process that was just killed holds its lock until the kernel has torn it down.
const LOCK_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct StateArgs {
    /// Where to keep keys, sockets and data [default: ~/.local/state/capmesh]
    #[arg(long, env = "CAPMESH_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl StateArgs {
    pub fn create(&self) -> anyhow::Result<StateDir> {
        let state = StateDir::find(self.state_dir.as_deref())?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&state.0);
        made.with_context(|| format!("cannot create the state directory {}", state.0.display()))?;
        Ok(state)
    }
}

pub struct StateDir(PathBuf);

/// The right to run a mesh in a state directory.
pub struct Claim {
    addresses: [PathBuf; 2],
    _lock: File,
}

impl Drop for Claim {
    /// Clients must not send the admin key to whoever has the port next.
    fn drop(&mut self) {
        self.addresses.iter().for_each(|file| drop(fs::remove_file(file)));
    }
}

impl StateDir {
    /// The given directory, else CAPMESH_STATE_DIR, else the user's own.
    pub fn find(given: Option<&Path>) -> anyhow::Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let dir = (given.map(Path::to_owned))
            .or_else(|| variable("CAPMESH_STATE_DIR"))
            .or_else(|| Some(variable("XDG_STATE_HOME")?.join("capmesh")))
            .or_else(|| Some(env::home_dir()?.join(".local/state/capmesh")))
            .context("this user has no home directory: give --state-dir")?;
        Ok(Self(path::absolute(dir)?))
    }

    pub fn capabilities(&self) -> PathBuf {
        self.0.join("capabilities")
    }

    pub fn files(&self) -> capmesh_registry::FilesLocation {
        capmesh_registry::FilesLocation::Folder(self.0.join("files"))
    }

    pub fn supervisor(&self) -> PathBuf {
        self.0.join("supervisor")
    }

    pub fn postgres(&self) -> PathBuf {
        self.0.join("postgres")
    }

    pub fn bridge(&self) -> PathBuf {
        self.0.join("hostdesk.sock")
    }

    pub async fn claim(&self) -> anyhow::Result<Claim> {
        let path = self.0.join("lock");
        let lock = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
                Err(TryLockError::WouldBlock) => {
                    bail!("another `capmesh up` is using {}: stop it, or give another --state-dir", self.0.display())
                }
                Err(TryLockError::Error(error)) => {
                    return Err(error).context(format!("cannot lock {}", path.display()));
                }
            }
        }
        let addresses = [ADDRESS, URL].map(|name| self.0.join(name));
        // What a killed process left, if anything.
        addresses.iter().for_each(|file| drop(fs::remove_file(file)));
        Ok(Claim { addresses, _lock: lock })
    }

    pub fn publish_address(&self, address: &str) -> anyhow::Result<()> {
        self.write(ADDRESS, address)
    }

    pub fn publish_url(&self, url: &str) -> anyhow::Result<()> {
        self.write(URL, url)
    }

    /// The address of the mesh that runs here.
    pub fn address(&self) -> anyhow::Result<String> {
        let running = File::open(self.0.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err());
        self.read(ADDRESS)?.filter(|_| running).with_context(|| {
            format!("no mesh is running in {}: start `capmesh up`, or give --state-dir or --server", self.0.display())
        })
    }

    /// The gateway's origin, if the mesh that runs here has one.
    pub fn url(&self) -> anyhow::Result<Option<String>> {
        self.read(URL)
    }

    /// For clients, which never make a key.
    pub fn existing_admin_key(&self) -> anyhow::Result<String> {
        self.read(ADMIN_KEY)?.with_context(|| format!("{} has no {ADMIN_KEY}: set CAPMESH_KEY", self.0.display()))
    }

    pub fn admin_key(&self) -> anyhow::Result<String> {
        if let Some(key) = self.read(ADMIN_KEY)? {
            return checked_key(&self.0.join(ADMIN_KEY).to_string_lossy(), &key);
        }
        let key = random_token();
        self.keep_admin_key(&key).map(|()| key)
    }

    pub fn keep_admin_key(&self, key: &str) -> anyhow::Result<()> {
        self.write(ADMIN_KEY, key)
    }

    pub fn encryption_keys(&self) -> anyhow::Result<Keys> {
        if !self.0.join(ENCRYPTION_KEY).try_exists()? {
            anyhow::ensure!(
                !self.postgres().exists(),
                "{} has a database but no {ENCRYPTION_KEY}: restore that file. A new one, of {MIN_KEY_BYTES} or more random characters, gives up every stored secret",
                self.0.display()
            );
            self.write(ENCRYPTION_KEY, &random_token())?;
        }
        Keys::file(&self.0.join(ENCRYPTION_KEY), MIN_KEY_BYTES).map_err(anyhow::Error::msg)
    }

    fn read(&self, name: &str) -> anyhow::Result<Option<String>> {
        let path = self.0.join(name);
        match fs::read_to_string(&path) {
            Ok(text) => Ok(Some(text.trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).context(format!("cannot read {}", path.display())),
        }
    }

    /// The file has mode 0600, appears whole, and survives a power cut.
    fn write(&self, name: &str, line: &str) -> anyhow::Result<()> {
        let path = self.0.join(name);
        let write = || {
            let mut file = NamedTempFile::new_in(&self.0)?;
            writeln!(file, "{line}")?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
