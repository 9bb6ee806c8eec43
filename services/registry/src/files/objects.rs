//! Where the bytes of files are kept: a folder, or an S3 bucket.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use capmesh_platform::{
    cipher::sha256_hex,
    error::{Reason, fail},
    netguard,
};
use object_store::{
    ObjectStore, ObjectStoreExt, aws::AmazonS3Builder, local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use tokio::sync::OnceCell;
use tonic::Status;
use url::Url;
use uuid::Uuid;

use crate::Result;

#[derive(Clone, Debug)]
pub enum Location {
    Folder(PathBuf),
    Bucket(Url),
}

impl Location {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        match Url::parse(text) {
            _ if !text.contains("://") => Ok(Self::Folder(text.into())),
            Ok(url) if url.scheme() == "s3" && url.has_host() => Ok(Self::Bucket(url)),
            _ => Err("write a folder, or s3://BUCKET/PREFIX".into()),
        }
    }

    fn open(&self) -> anyhow::Result<Arc<dyn ObjectStore>> {
        Ok(match self {
            Self::Folder(folder) => {
                let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
                made.with_context(|| format!("cannot create {}", folder.display()))?;
                Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))
            }
            Self::Bucket(url) => {
                // It installs the process's TLS provider.
                drop(netguard::http_client());
                let bucket = AmazonS3Builder::from_env().with_url(url.as_str()).build()?;
                Arc::new(PrefixStore::new(bucket, Path::from_url_path(url.path())?))
            }
        })
    }
}

/// It is opened at its first use, so that a registry with no place for files does all the rest.
pub(super) struct Objects {
    location: Option<Location>,
    store: OnceCell<Arc<dyn ObjectStore>>,
}

impl Objects {
    pub fn new(location: Option<Location>) -> Self {
        Self { location, store: OnceCell::new() }
    }

    pub async fn store(&self) -> Result<&Arc<dyn ObjectStore>> {
        let open = async || self.location.as_ref().context("none is given").and_then(Location::open);
        self.store.get_or_try_init(open).await.map_err(|cause| {
            tracing::error!(cause = format!("{cause:#}"), "cannot open the place for files (--files)");
            fail(Reason::DependencyUnmet, "this mesh has no place for files: its operator must give --files")
        })
    }

    /// Also what a killed registry has left of an upload to a folder.
    pub async fn remove(&self, tenant: &str, id: Uuid) -> Result<()> {
        let path = path(tenant, id);
        if let Some(Location::Folder(folder)) = &self.location {
            let _ = fs::remove_file(folder.join(format!("{path}#1")));
        }
        match self.store().await?.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(unavailable(error)),
        }
    }
}

/// No user's text is in it.
pub(super) fn path(tenant: &str, id: Uuid) -> Path {
    Path::from_iter([&sha256_hex(tenant)[..32], &id.to_string()])
}

/// The cause may name the bucket, and so is only logged.
pub(super) fn unavailable(cause: impl std::fmt::Display) -> Status {
    tracing::error!(%cause, "the place for files (--files) has failed");
    fail(Reason::CheckFailed, "the store of files is unavailable, or is not the one that has this file")
}
