//! The supervisor's directory: state, workspaces, copies of conversations' files, and unpacked packages.
//!
//! Each of these is `<kind>/<group>/<name>/data`. A child sees only `data`. The directory around it carries a lock
//! while it is in use, also against other supervisors on a shared volume, and its mtime is the last use.
//! Whoever waits for the lock leaves a mark there, which asks the holder to let go.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use capmesh_platform::capability::{CapabilityKey, origin_name};
use tempfile::TempDir;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::spec::digest;

const STATE: &str = "state";
const WORKSPACES: &str = "workspaces";
const COPIES: &str = "copies";
const PACKAGES: &str = "packages";
const SOCKETS: &str = "sockets";
const WANTED: &str = "wanted";
/// Beside `data`: since its making, children with a subject's own secrets have been kept out of a tenant's folder.
const KEPT_APART: &str = "kept-apart";
const PACKAGE_TTL: Duration = Duration::from_secs(24 * 3600);
const LOCK_WAIT: Duration = Duration::from_secs(5);
const LOCK_RETRY: Duration = Duration::from_millis(20);
const WANTED_POLL: Duration = Duration::from_millis(500);

/// A writable folder, relative to the supervisor's directory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FolderName(PathBuf);

impl FolderName {
    pub fn new(capability: &CapabilityKey, tenant: &str, whose: &[&str], swept: bool) -> Self {
        let kind = if swept { WORKSPACES } else { STATE };
        let name = format!("{}{}", prefix(tenant), hex::encode(&digest(whose.iter().copied())[..16]));
        Self([kind, &group(capability), &name].iter().collect())
    }

    /// For one child's copy of a conversation's files. It goes with the child.
    pub fn for_copy(capability: &CapabilityKey, tenant: &str) -> Self {
        Self([COPIES, &group(capability), &format!("{}{}", prefix(tenant), Uuid::new_v4().simple())].iter().collect())
    }

    pub fn is_copy(&self) -> bool {
        self.0.starts_with(COPIES)
    }

    /// The same for all folders of one tenant, and for no other's.
    pub fn tenant_label(&self) -> String {
        let [.., name] = self.parts();
        name.split('.').next().unwrap_or_default().into()
    }

    /// Its kind, its capability's group, and its own name.
    pub fn parts(&self) -> [String; 3] {
        let mut parts = self.0.iter().map(|part| part.to_string_lossy().into_owned());
        std::array::from_fn(|_| parts.next().unwrap_or_default())
    }
}

/// How the names of one tenant's folders start, and no other's.
fn prefix(tenant: &str) -> String {
    label(tenant, &[]) + "."
}

fn group(capability: &CapabilityKey) -> String {
    label(&capability.id, &[origin_name(capability.origin), &capability.tenant])
}

/// A file name that an operator can recognise, made unique by a digest.
fn label(name: &str, rest: &[&str]) -> String {
    let readable: String = name.chars().take(48).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    format!("{readable}-{}", hex::encode(&digest([name].into_iter().chain(rest.iter().copied()))[..16]))
}

/// A folder that is in use until this is dropped.
pub struct Held {
    lock: File,
    pub data: PathBuf,
    /// Where the mark would be, for a folder that only one can hold.
    wanted: Option<PathBuf>,
}

impl Held {
    /// Removes the folder, which no child may be using.
    pub async fn remove(self) -> io::Result<()> {
        spawn_blocking(move || remove_tree(&self.data.with_file_name(""))).await?
    }
}

/// Resolves when another supervisor waits for one of the folders: their calls have moved there.
pub async fn wanted(held: &[Held]) {
    let marks: Vec<_> = held.iter().filter_map(|held| held.wanted.as_ref()).collect();
    if marks.is_empty() {
        return std::future::pending().await;
    }
    while !marks.iter().any(|mark| mark.exists()) {
        tokio::time::sleep(WANTED_POLL).await;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = self.lock.set_modified(SystemTime::now());
        // Closing is not enough: a process that is being forked shares the lock.
        let _ = self.lock.unlock();
    }
}

#[derive(Clone)]
pub struct Folders {
    root: Arc<Path>,
    inherited: Arc<HashSet<FolderName>>,
}

impl Folders {
    pub fn open(dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        for kind in [STATE, WORKSPACES, COPIES, PACKAGES, SOCKETS] {
            private_dir(&dir.join(kind))?;
        }
        let root = dir.canonicalize()?;
        let inherited = names(&root, STATE).filter(|name| is_inherited(&root.join(&name.0))).collect();
        Ok(Self { inherited: Arc::new(inherited), root: root.into() })
    }

    /// The directory around a folder's `data`.
    pub fn path(&self, name: &FolderName) -> PathBuf {
        self.root.join(&name.0)
    }

    /// Whether a state folder has files from a release in which subjects with their own secrets shared it.
    pub fn is_inherited(&self, name: &FolderName) -> bool {
        // It may have been purged since the start.
        self.inherited.contains(name) && is_inherited(&self.path(name))
    }

    /// Takes a folder for one child, and makes it on first use.
    pub async fn writable(&self, name: &FolderName) -> io::Result<Held> {
        let folder = self.path(name);
        let mark = folder.join(WANTED);
        let ask = |lock: &File| lock.try_lock().inspect_err(|_| drop(File::create(&mark)));
        let mut held = hold(folder, ask).await?;
        let _ = fs::remove_file(&mark);
        held.wanted = Some(mark);
        if entries(&held.data).next().is_none() {
            File::create(held.data.with_file_name(KEPT_APART))?;
        }
        private_dir(&held.data)?;
        // The last child may have locked itself out.
        fs::set_permissions(&held.data, Permissions::from_mode(0o700))?;
        Ok(held)
    }

    /// The place of a version's package, which may not be unpacked yet.
    pub async fn package(&self, version: &str) -> io::Result<Held> {
        hold(self.root.join(PACKAGES).join("versions").join(label(version, &[])), File::try_lock_shared).await
    }

    /// A place for one child's socket, or one command's files.
    pub fn socket_dir(&self) -> io::Result<TempDir> {
        TempDir::new_in(self.root.join(SOCKETS))
    }

    /// Removes the workspaces and packages that nobody has used for their time, and what a crash has left behind.
    pub async fn sweep(&self, workspace_ttl: Duration) {
        let root = self.root.clone();
        let swept = spawn_blocking(move || {
            let groups = |kind, ttl| entries(&root.join(kind)).map(move |group| (group, ttl));
            let all = groups(WORKSPACES, workspace_ttl).chain(groups(PACKAGES, PACKAGE_TTL));
            let all = all.chain(groups(COPIES, LOCK_WAIT));
            for (group, ttl) in all.chain([(root.join(SOCKETS), PACKAGE_TTL)]) {
                for folder in entries(&group) {
                    if let Err(error) = remove_unused(&folder, ttl) {
                        tracing::warn!(%error, folder = %folder.display(), "cannot remove an unused folder");
                    }
                }
            }
        });
        let _ = swept.await;
    }

    /// A tenant's writable folders, of every capability that has left any.
    pub fn of_tenant(&self, tenant: &str) -> Vec<FolderName> {
        let prefix = prefix(tenant);
        self.all().filter(|name| name.parts()[2].starts_with(&prefix)).collect()
    }

    /// Every writable folder. Blocks.
    pub fn all(&self) -> impl Iterator<Item = FolderName> {
        [STATE, WORKSPACES, COPIES].into_iter().flat_map(|kind| names(&self.root, kind))
    }

    pub async fn remove(&self, name: &FolderName) -> io::Result<()> {
        self.writable(name).await?.remove().await
    }

    /// Removes a capability's state and workspaces.
    pub async fn purge(&self, capability: &CapabilityKey) -> io::Result<()> {
        for kind in [STATE, WORKSPACES] {
            for folder in entries(&self.root.join(kind).join(group(capability))) {
                hold(folder, File::try_lock).await?.remove().await?;
            }
        }
        Ok(())
    }
}

fn names(root: &Path, kind: &str) -> impl Iterator<Item = FolderName> {
    let folders = entries(&root.join(kind)).flat_map(|group| entries(&group));
    folders.filter_map(move |folder| Some(FolderName(folder.strip_prefix(root).ok()?.into())))
}

fn is_inherited(folder: &Path) -> bool {
    !folder.join(KEPT_APART).exists() && entries(&folder.join("data")).next().is_some()
}

async fn hold(folder: PathBuf, try_lock: impl Fn(&File) -> Result<(), TryLockError>) -> io::Result<Held> {
    let retry = async {
        loop {
            private_dir(&folder)?;
            let lock = match File::open(&folder) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            match try_lock(&lock) {
                // The sweep may have removed it between the opening and the lock.
                Ok(()) if lock.metadata()?.nlink() > 0 => {
                    lock.set_modified(SystemTime::now())?;
                    return Ok(Held { lock, data: folder.join("data"), wanted: None });
                }
                Ok(()) | Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_RETRY).await,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    };
    tokio::time::timeout(LOCK_WAIT, retry).await.map_err(|_| io::Error::other("another child is using it"))?
}

fn remove_unused(folder: &Path, ttl: Duration) -> io::Result<()> {
    let lock = File::open(folder)?;
    let expired = || io::Result::Ok(lock.metadata()?.modified()?.elapsed().is_ok_and(|age| age > ttl));
    if expired()? && lock.try_lock().is_ok() && expired()? { remove_tree(folder) } else { Ok(()) }
}

/// Also removes directories that a child made unwritable. No child may be using the tree.
pub fn remove_tree(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder).or_else(|_| {
        let mut closed = vec![folder.to_owned()];
        while let Some(dir) = closed.pop() {
            fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
            closed.extend(entries(&dir).filter(|path| path.symlink_metadata().is_ok_and(|file| file.is_dir())));
        }
        fs::remove_dir_all(folder)
    })
}

fn private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// What can be read of a directory that may be gone.
pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
