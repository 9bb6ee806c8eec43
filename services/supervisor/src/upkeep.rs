//! `UpkeepService`: one tenant's children, folders and logs.

use std::{io, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::{
    error::{Reason, fail},
    identity::{Scope, from_peer},
    tenant_data::Export,
    upkeep_service,
};
use capmesh_proto::supervisor::v1::{upkeep_service_server::UpkeepService, *};
use serde_json::json;
use tokio::{fs::File, io::AsyncReadExt};
use tonic::{Request, Response, Status};
use walkdir::WalkDir;

use crate::{folders::FolderName, grpc::Supervisor};

const PIECE_BYTES: u64 = 512 << 10;

upkeep_service!(Supervisor, "supervisor", from_peer, {});

impl Supervisor {
    async fn export(&self, export: &mut Export) -> Result<(), Status> {
        // The registry exports the files themselves.
        for name in self.folders.of_tenant(&export.tenant).into_iter().filter(|name| !name.is_copy()) {
            // No child runs in a held folder. So its files agree, and none turns into a link to one of the host's.
            self.pool.retire(|spec| spec.folders().any(|used| *used == name));
            let held = self.folders.writable(&name).await.map_err(|error| trouble(&name, &error))?;
            write_folder(export, &name, &held.data).await?;
        }
        Ok(())
    }

    async fn purge(&self, tenant: &Scope) -> Result<u64, Status> {
        let name: &str = tenant;
        let residents = self.residents.dismiss(|spec| spec.tenant == name);
        let mut removed = (self.pool.end_tenant(tenant, "the tenant was purged").await + residents.await) as u64;
        for name in self.folders.of_tenant(tenant) {
            self.folders.remove(&name).await.map_err(|error| trouble(&name, &error))?;
            removed += 1;
        }
        self.logs.forget_tenant(tenant);
        Ok(removed)
    }
}

/// A row for each link and each piece of a file, and one for whatever the child has made unreadable.
async fn write_folder(export: &mut Export, name: &FolderName, data: &Path) -> Result<(), Status> {
    let [kind, capability, folder] = name.parts();
    let about = |path: &Path, field: &str, value: &str| json!({"folder": folder, "path": path.strip_prefix(data).unwrap_or(path).to_string_lossy(), field: value});
    for entry in WalkDir::new(data) {
        let row = match entry {
            Ok(entry) if entry.file_type().is_file() => match File::open(entry.path()).await {
                Ok(mut file) => {
                    for offset in (0_u64..).step_by(PIECE_BYTES as usize) {
                        let mut piece = Vec::new();
                        let read = (&mut file).take(PIECE_BYTES).read_to_end(&mut piece).await;
                        if read.map_err(|error| trouble(name, &error))? == 0 && offset > 0 {
                            break;
                        }
                        let mut row = about(entry.path(), "base64", &BASE64_STANDARD.encode(piece));
                        row["offset"] = offset.into();
                        export.row(&capability, &kind, &row.to_string()).await?;
                    }
                    continue;
                }
                Err(error) => about(entry.path(), "error", &error.to_string()),
            },
            Ok(entry) => match entry.path().read_link() {
                Ok(target) => about(entry.path(), "link", &target.to_string_lossy()),
                Err(_) => continue,
            },
            Err(error) => {
                let cause = error.io_error().map(ToString::to_string).unwrap_or_default();
                about(error.path().unwrap_or(data), "error", &cause)
            }
        };
        export.row(&capability, &kind, &row.to_string()).await?;
    }
    Ok(())
}

fn trouble(name: &FolderName, error: &io::Error) -> Status {
    fail(Reason::CapabilityUnavailable, format!("cannot use the folder {}: {error}", name.parts().join("/")))
}
