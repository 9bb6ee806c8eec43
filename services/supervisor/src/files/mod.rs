//! A child's copy of its conversation's files. It is brought up to date before each call, and what the call has changed
//! is stored before its result goes out. So the next call finds the same files on any supervisor.

mod changes;
pub mod tree;

use std::{
    collections::{HashMap, HashSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use capmesh_platform::{
    Link, client,
    error::{Reason, exceeded, fail, reason_of},
    patient,
};
use capmesh_proto::{
    common::v1::CallContext,
    registry::v1::{folder_service_client::FolderServiceClient, *},
};
use futures::{StreamExt, future::ready, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Mutex,
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::io::ReaderStream;
use tonic::Status;

use self::{
    changes::Changes,
    tree::{Stamp, Tree},
};
use crate::mcp::Fault;

/// For all files of one call, each way. The registry allows for it.
const COPY_WAIT: Duration = Duration::from_secs(300);
const CHUNK_BYTES: usize = 1 << 20;

pub struct Files {
    tree: Arc<Tree>,
    /// Beside the folder, where the child cannot see it.
    download: PathBuf,
    limit_mb: u64,
    registry: Link,
    known: Mutex<HashMap<String, Known>>,
}

/// An entry of the folder, when it was last in step.
struct Known {
    stamp: Result<Stamp, &'static str>,
    /// `None` for one that was skipped.
    sha256: Option<String>,
}

impl Files {
    pub fn new(folder: &Path, limit_mb: u64, registry: Link) -> io::Result<Self> {
        let (tree, download) = (Tree::open(folder)?.into(), folder.with_file_name("download"));
        Ok(Self { tree, download, limit_mb, registry, known: Mutex::default() })
    }

    pub async fn fetch(&self, call: &CallContext) -> Result<(), Fault> {
        let fetched = timeout(COPY_WAIT, self.fetch_changed(folder_of(call))).await.unwrap_or_else(|_| Err(late()));
        fetched.map_err(|cause| {
            let reason =
                reason_of(&cause).filter(|reason| [Reason::LimitExceeded, Reason::Overloaded].contains(reason));
            let message = format!("the conversation's files cannot be given to the server: {}", cause.message());
            Fault::new(reason.unwrap_or(Reason::CapabilityUnavailable), message)
        })
    }

    pub async fn store(&self, call: &CallContext, capability_id: &str) -> Changes {
        let mut changes = Changes::default();
        let stored = timeout(COPY_WAIT, self.store_changed(folder_of(call), capability_id, &mut changes)).await;
        let failure = stored.unwrap_or_else(|_| Err(late())).err().map(|cause| cause.message().into());
        Changes { failure, ..changes }
    }

    async fn fetch_changed(&self, folder: Option<Folder>) -> Result<(), Status> {
        let mut known = self.known.lock().await;
        let request = ListFolderRequest { folder: folder.clone() };
        let files = client!(FolderServiceClient, self.registry).list_folder(request).await?.into_inner().files;
        if files.iter().map(|file| file.size).sum::<u64>() > self.limit_mb.saturating_mul(1 << 20) {
            return Err(exceeded(format!("together they are over its limit of {} MB", self.limit_mb)));
        }
        let found: HashMap<_, _> = self.with_tree(Tree::walk).await?.into_iter().collect();
        let names: HashSet<_> = files.iter().map(|file| &file.name).collect();
        let deleted = known.extract_if(|name, known| known.sha256.is_some() && !names.contains(name));
        let deleted = Vec::from_iter(deleted.map(|(name, _)| name).filter(|name| found.contains_key(name)));
        for name in deleted {
            self.with_tree(move |tree| tree.remove(&name)).await?;
        }
        for File { name, sha256, .. } in files {
            let is_in_step = |known: &Known| known.sha256 == Some(sha256) && found.get(&name) == Some(&known.stamp);
            if !known.get(&name).is_some_and(is_in_step) {
                match self.download(FetchFileRequest { folder: folder.clone(), name: name.clone() }).await {
                    Err(cause) if reason_of(&cause) == Some(Reason::NotFound) => {}
                    fetched => drop(known.insert(name, fetched?)),
                }
            }
        }
        Ok(())
    }

    async fn download(&self, request: FetchFileRequest) -> Result<Known, Status> {
        let (name, path) = (request.name.clone(), self.download.clone());
        let mut pieces = client!(FolderServiceClient, self.registry).fetch_file(request).await?.into_inner();
        let (mut file, mut about) = (tokio::fs::File::create(&path).await.map_err(unusable)?, File::default());
        while let Some(piece) = pieces.message().await? {
            about = piece.file.unwrap_or(about);
            file.write_all(&piece.chunk).await.map_err(unusable)?;
        }
        file.flush().await.map_err(unusable)?;
        let (file, created) = (file.into_std().await, about.created_at.and_then(|time| time.try_into().ok()));
        let place = move |tree: &Tree| {
            // An earlier time, so that a write within the same tick of the clock still shows.
            created.map_or(Ok(()), |time| file.set_modified(time))?;
            tree.place(&file, &path, &name)
        };
        Ok(Known { stamp: Ok(self.with_tree(place).await?), sha256: Some(about.sha256) })
    }

    async fn store_changed(&self, folder: Option<Folder>, by: &str, changes: &mut Changes) -> Result<(), Status> {
        let mut known = self.known.lock().await;
        let mut found = self.with_tree(Tree::walk).await?;
        found.sort_by(|one, other| one.0.cmp(&other.0));
        let names: HashSet<_> = found.iter().map(|(name, _)| name.clone()).collect();
        // First, since a folder may have taken a file's name.
        for (name, gone) in Vec::from_iter(known.extract_if(|name, _| !names.contains(name))) {
            let Some(sha256) = gone.sha256 else { continue };
            let request = RemoveFileRequest { folder: folder.clone(), name, sha256 };
            client!(FolderServiceClient, self.registry).remove_file(request).await?;
        }
        found.retain(|(name, stamp)| known.get(name).is_none_or(|known| known.stamp != *stamp));
        for (name, stamp) in found {
            let (folder, capability_id) = (folder.clone(), by.into());
            let header = StoreFileRequest { folder, name: name.clone(), capability_id, ..Default::default() };
            let stored = match stamp {
                Ok(_) => self.upload(header).await,
                Err(problem) => Err(fail(Reason::InvalidInput, problem)),
            };
            match &stored {
                Ok(_) => changes.written.push(name.clone()),
                Err(cause) if reason_of(cause) == Some(Reason::InvalidInput) => {
                    changes.skipped.push((name.clone(), cause.message().into()));
                }
                Err(cause) => return Err(Status::unknown(format!("`{name}`: {}", cause.message()))),
            }
            known.insert(name, Known { stamp, sha256: stored.ok() });
        }
        Ok(())
    }

    /// Gives the SHA-256 of what was stored.
    async fn upload(&self, mut header: StoreFileRequest) -> Result<String, Status> {
        let name = header.name.clone();
        let file = self.with_tree(move |tree| tree.read(&name)).await?;
        header.size = file.metadata().map_err(unusable)?.len();
        // A stream that ends early has another size than it has announced, and is refused.
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(header.size), CHUNK_BYTES)
            .scan((), |(), chunk| ready(chunk.ok()))
            .map(|chunk| StoreFileRequest { chunk: chunk.into(), ..Default::default() });
        let request = patient(stream::iter([header]).chain(chunks), COPY_WAIT);
        let stored = client!(FolderServiceClient, self.registry).store_file(request).await?;
        Ok(stored.into_inner().file.unwrap_or_default().sha256)
    }

    async fn with_tree<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tree) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let tree = self.tree.clone();
        spawn_blocking(move || work(&tree)).await.map_err(io::Error::from).flatten().map_err(unusable)
    }
}

fn folder_of(call: &CallContext) -> Option<Folder> {
    let holder = if call.owner { "owner" } else { &call.subject }.into();
    Some(Folder { tenant: call.tenant.clone(), conversation_id: call.conversation_id.clone(), holder })
}

fn unusable(error: io::Error) -> Status {
    Status::unknown(format!("its folder cannot be used: {error}"))
}

fn late() -> Status {
    Status::unknown(format!("copying them took over {COPY_WAIT:?}"))
}
