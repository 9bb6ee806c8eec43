//! Bounds the state directories and workspaces of one tenant together. Each conversation may have one of its own.
//!
//! A folder is measured again when a child has taken or released it. While a child runs, its own limit holds.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use anyhow::ensure;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::{
    folders::{FolderName, Folders},
    sandbox::folder_bytes,
};

/// What a folder takes while it is empty, so that their number is bounded too.
const EMPTY_BYTES: u64 = 16 << 10;

pub struct Disk {
    pub folders: Folders,
    limit_mb: u64,
    measured: Mutex<Arc<Measured>>,
}

#[derive(Default)]
struct Measured {
    /// Each folder's bytes, with the time of its last use.
    folders: HashMap<FolderName, (u64, SystemTime)>,
    /// By [`FolderName::tenant_label`].
    tenants: HashMap<String, u64>,
}

impl Disk {
    pub fn new(folders: Folders, limit_mb: u64) -> Arc<Self> {
        Arc::new(Self { folders, limit_mb, measured: Mutex::default() })
    }

    pub async fn measure(self: &Arc<Self>) {
        let this = self.clone();
        let measure = move || {
            let (before, mut now) = (this.measured.lock().clone(), Measured::default());
            for name in this.folders.all() {
                let folder = this.folders.path(&name);
                let Ok(used_at) = folder.metadata().and_then(|file| file.modified()) else { continue };
                let known = before.folders.get(&name).filter(|(_, measured_at)| *measured_at == used_at);
                let bytes = known.map_or_else(|| folder_bytes(&folder.join("data")), |(bytes, _)| *bytes);
                *now.tenants.entry(name.tenant_label()).or_default() += EMPTY_BYTES + bytes;
                now.folders.insert(name, (bytes, used_at));
            }
            *this.measured.lock() = now.into();
        };
        let _ = spawn_blocking(measure).await;
    }

    /// `Some` for a tenant at its bound, with the MiB that the folder has now and must keep to. It gets no new folder.
    pub fn most_mb(&self, name: &FolderName) -> anyhow::Result<Option<u64>> {
        let measured = self.measured.lock().clone();
        if measured.tenants.get(&name.tenant_label()).copied().unwrap_or(0) >> 20 < self.limit_mb {
            return Ok(None);
        }
        let known = measured.folders.get(name);
        let limit = self.limit_mb;
        ensure!(known.is_some(), "the tenant is at the limit of {limit} MiB in its folders (--tenant-folders-mb)");
        Ok(known.map(|(bytes, _)| bytes.div_ceil(1 << 20)))
    }
}
