//! Packages, fetched from the registry and unpacked once per version.

use std::{
    fs::{self, File, Permissions},
    io::BufReader,
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, anyhow};
use capmesh_package::unpack_within;
use capmesh_platform::{
    Link, client,
    shares::{Bounds, Shares},
};
use capmesh_proto::registry::v1::{FetchPackageRequest, mesh_service_client::MeshServiceClient};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, task::spawn_blocking, time::timeout};

use crate::folders::{Folders, Held};

const FETCH_WAIT: Duration = Duration::from_secs(300);

pub struct Packages {
    registry: Link,
    folders: Folders,
    unpacking: Shares,
}

impl Packages {
    pub fn new(registry: Link, folders: Folders) -> Self {
        let unpacking = Shares::new(Bounds { waiting: usize::MAX, ..Bounds::one_at_a_time("unpacking", "version") });
        Self { registry, folders, unpacking }
    }

    pub async fn get(&self, version: &str) -> anyhow::Result<Held> {
        let held = self.folders.package(version).await?;
        let _turn = self.unpacking.wait(version, Duration::MAX).await?;
        if !held.data.exists() {
            self.install(version, &held.data).await?;
        }
        Ok(held)
    }

    /// `place` appears whole or not at all.
    async fn install(&self, version: &str, place: &Path) -> anyhow::Result<()> {
        let scratch = TempDir::with_prefix_in("partial", place.with_file_name(""))?;
        let archive = scratch.path().join("package.tar");
        timeout(FETCH_WAIT, self.fetch(version, &archive)).await.context("the registry took too long")??;
        let place = place.to_owned();
        let unpack = move || {
            let tree = scratch.path().join("tree");
            fs::create_dir(&tree)?;
            // The registry has held the package to its own bounds.
            unpack_within(BufReader::new(File::open(archive)?), &tree, capmesh_package::Bounds::ROOT)?;
            fs::set_permissions(&tree, Permissions::from_mode(0o755))?;
            match fs::rename(tree, &place) {
                // Another supervisor on the same volume may have been first.
                Err(error) if !place.exists() => Err(error.into()),
                _ => Ok(()),
            }
        };
        spawn_blocking(unpack).await?
    }

    async fn fetch(&self, version: &str, archive: &Path) -> anyhow::Result<()> {
        let refused = |status: tonic::Status| anyhow!("{}", status.message());
        let request = FetchPackageRequest { version: version.to_owned() };
        let mut registry = client!(MeshServiceClient, self.registry);
        let mut pieces = registry.fetch_package(request).await.map_err(refused)?.into_inner();
        let mut file = tokio::fs::File::create(archive).await?;
        while let Some(piece) = pieces.message().await.map_err(refused)? {
            file.write_all(&piece.chunk).await?;
        }
        Ok(file.flush().await?)
    }
}
