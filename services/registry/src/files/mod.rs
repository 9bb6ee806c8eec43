//! The files and the stored results of conversations. PostgreSQL says which there are, and an object store has the bytes.

mod name;
mod objects;
mod turns;
mod upload;

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use capmesh_manifest::FILES_PATH;
use capmesh_platform::{
    Lifecycle, database::Sql, error::not_found, identity::Scope, pool::Pool, shares::Bounds, tenant_data::Export,
    time::timestamp,
};
use capmesh_proto::registry::v1::File;
use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use object_store::ObjectStoreExt;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_util::io::StreamReader;
use uuid::Uuid;

pub use self::{objects::Location, turns::Mover, upload::NewFile};
use self::{
    objects::{Objects, unavailable},
    turns::Turns,
};
use crate::{Base, Result, retention, sessions::Session};

const UPLOADS: Bounds = Bounds::per_tenant("uploads", 16, 64);
const DOWNLOADS: Bounds = Bounds::per_tenant("downloads", 64, 512);
const CHUNK_BYTES: u64 = 512 << 10;
const LONGEST_SWEEP_PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "file-settings")]
pub struct Settings {
    /// Where to keep conversations' files and stored results: a folder, or s3://BUCKET/PREFIX with the usual AWS_
    /// variables. All replicas need the same one [default: files in the state directory]
    #[arg(long, env = "CAPMESH_FILES", value_name = "PLACE", value_parser = Location::parse)]
    pub files: Option<Location>,
    /// How long a file or a stored result is kept after it was written
    #[arg(long, env = "CAPMESH_FILE_TTL", value_name = "DURATION", default_value = "7days", value_parser = retention::age)]
    file_ttl: Duration,
    /// The most MiB of files and stored results that one tenant keeps
    #[arg(long, env = "CAPMESH_TENANT_FILES_MB", value_name = "MIB", default_value_t = 16 << 10)]
    tenant_files_mb: u32,
    /// The same for one subject, for the owner, and for all anonymous sessions together
    #[arg(long, env = "CAPMESH_SUBJECT_FILES_MB", value_name = "MIB", default_value_t = 4 << 10)]
    subject_files_mb: u32,
}

pub struct Files {
    pool: Pool,
    lifecycle: Lifecycle,
    settings: Settings,
    objects: Objects,
    uploads: Turns,
    downloads: Turns,
}

/// One conversation's files.
#[derive(Clone)]
pub struct Folder {
    pub tenant: Scope,
    pub conversation_id: String,
    pub holder: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    /// Its name is its call's id. No tool sees it.
    Result,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    is_result: bool,
    name: String,
    size: i64,
    sha256: String,
    capability_id: String,
    created_at: DateTime<Utc>,
    expires_at: DateTime<Utc>,
}

pub type Chunks = BoxStream<'static, Result<Vec<u8>>>;

impl Files {
    pub fn start(base: &Base, settings: Settings) -> Arc<Self> {
        let (Base { pool, lifecycle, .. }, objects) = (base.clone(), Objects::new(settings.files.clone()));
        let period = settings.file_ttl.clamp(Duration::from_secs(1), LONGEST_SWEEP_PERIOD);
        let (uploads, downloads) = (Turns::new(UPLOADS), Turns::new(DOWNLOADS));
        let files = Arc::new(Self { pool, lifecycle, settings, objects, uploads, downloads });
        let this = files.clone();
        base.lifecycle.spawn_until_stopped(async move {
            this.lifecycle.ready().await;
            loop {
                if let Err(cause) = this.sweep(None).await {
                    tracing::warn!(cause = cause.message(), "cannot remove files that have expired");
                }
                tokio::time::sleep(period).await;
            }
        });
        files
    }

    pub async fn list(&self, folder: &Folder) -> Result<Vec<File>> {
        let list = sqlx::query_as(
            "SELECT * FROM files WHERE (tenant, conversation_id, holder) = ($1, $2, $3) AND NOT is_result
             AND name IS NOT NULL AND expires_at > now() ORDER BY name",
        );
        let rows: Vec<Row> = list.all(&self.pool, (&folder.tenant, &folder.conversation_id, &folder.holder)).await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    pub async fn about(&self, folder: &Folder, kind: Kind, name: &str) -> Result<File> {
        self.row(folder, kind, name).await.map(Into::into)
    }

    pub async fn get(&self, folder: &Folder, kind: Kind, name: &str, mover: Mover) -> Result<(File, Chunks)> {
        let turn = self.downloads.wait(folder, mover).await?;
        let mut row = self.row(folder, kind, name).await?;
        let chunks = loop {
            let failure = match self.read(&folder.tenant, row.id).await {
                Ok(chunks) => break chunks,
                Err(failure) => failure,
            };
            // It may just have been replaced.
            row = Some(self.row(folder, kind, name).await?).filter(|newer| newer.id != row.id).ok_or(failure)?;
        };
        let (feed, chunks) = turns::timed(chunks, turn);
        self.lifecycle.spawn_until_stopped(feed);
        Ok((row.into(), chunks))
    }

    /// With a `sha256`, only a file with that content. Gives whether there was one.
    pub async fn delete(&self, folder: &Folder, name: &str, sha256: Option<&str>) -> Result<bool> {
        name::check(name)?;
        let delete = sqlx::query_scalar(
            "UPDATE files SET name = NULL, expires_at = now() WHERE (tenant, conversation_id, holder, name) = ($1, $2, $3, $4)
             AND NOT is_result AND expires_at > now() AND sha256 = coalesce($5, sha256) RETURNING id",
        );
        let Folder { tenant, conversation_id, holder } = folder;
        let Some(id) = delete.optional(&self.pool, (tenant, conversation_id, holder, name, sha256)).await? else {
            return Ok(false);
        };
        self.discard(tenant, id).await;
        Ok(true)
    }

    /// A row for each piece of a file. The rows of `files` say which file an id is.
    pub async fn export(&self, export: &mut Export) -> Result<()> {
        let tenant = export.tenant.clone();
        let all =
            sqlx::query_scalar("SELECT id FROM files WHERE tenant = $1 AND name IS NOT NULL AND expires_at > now()");
        for id in all.all(&self.pool, (&tenant,)).await? {
            let (mut chunks, mut offset) = (self.read(&tenant, id).await?, 0);
            while let Some(chunk) = chunks.try_next().await? {
                let row =
                    json!({"tenant": tenant, "id": id, "offset": offset, "base64": BASE64_STANDARD.encode(&chunk)});
                export.row("", "file_contents", &row.to_string()).await?;
                offset += chunk.len();
            }
        }
        Ok(())
    }

    /// Gives their number.
    pub async fn purge(&self, tenant: &Scope) -> Result<u64> {
        let expire = sqlx::query("UPDATE files SET name = NULL, expires_at = now() WHERE tenant = $1");
        expire.run(&self.pool, (tenant,)).await?;
        self.sweep(Some(tenant)).await
    }

    async fn sweep(&self, tenant: Option<&Scope>) -> Result<u64> {
        let mut removed = 0;
        loop {
            let expired = sqlx::query_as(
                "SELECT tenant, id FROM files WHERE expires_at <= now() AND ($1::text IS NULL OR tenant = $1) LIMIT 1000",
            );
            let expired: Vec<(Scope, Uuid)> = expired.all(&self.pool, (tenant,)).await?;
            if expired.is_empty() {
                return Ok(removed);
            }
            for (tenant, id) in expired {
                self.remove(&tenant, id).await?;
                removed += 1;
            }
        }
    }

    async fn row(&self, folder: &Folder, kind: Kind, name: &str) -> Result<Row> {
        name::check(name)?;
        let find = sqlx::query_as(
            "SELECT * FROM files WHERE (tenant, conversation_id, holder, is_result, name) = ($1, $2, $3, $4, $5)
             AND expires_at > now()",
        );
        let Folder { tenant, conversation_id, holder } = folder;
        let found = find.optional(&self.pool, (tenant, conversation_id, holder, kind == Kind::Result, name)).await?;
        found.ok_or_else(|| kind.absent(name))
    }

    async fn read(&self, tenant: &str, id: Uuid) -> Result<Chunks> {
        let object = self.objects.store().await?.get(&objects::path(tenant, id)).await.map_err(unavailable)?;
        let reader = StreamReader::<_, Bytes>::new(object.into_stream().map_err(std::io::Error::from));
        let next = |mut reader: StreamReader<_, _>| async move {
            let mut chunk = Vec::new();
            let read = (&mut reader).take(CHUNK_BYTES).read_to_end(&mut chunk).await.map_err(unavailable)?;
            Ok((read > 0).then_some((chunk, reader)))
        };
        Ok(futures::stream::try_unfold(reader, next).boxed())
    }

    /// For a row without a name. If this fails, a sweep tries again.
    async fn discard(&self, tenant: &Scope, id: Uuid) {
        let _ = self.remove(tenant, id).await;
    }

    async fn remove(&self, tenant: &Scope, id: Uuid) -> Result<()> {
        self.objects.remove(tenant, id).await?;
        sqlx::query("DELETE FROM files WHERE id = $1").run(&self.pool, (id,)).await.map(drop)
    }
}

impl Kind {
    pub fn absent(self, name: &str) -> tonic::Status {
        let what = if self == Self::Result { "stored result" } else { "file" };
        not_found(format!("this conversation has no {what} `{name}`"))
    }
}

impl From<&Session> for Folder {
    fn from(session: &Session) -> Self {
        let (tenant, conversation_id) = (session.tenant.clone(), session.conversation_id.clone());
        Self { tenant, conversation_id, holder: session.holder().into() }
    }
}

impl From<Row> for File {
    fn from(Row { is_result, name, size, sha256, capability_id, created_at, expires_at, .. }: Row) -> Self {
        let path = if is_result { String::new() } else { format!("{FILES_PATH}/{name}") };
        let (created_at, expires_at) = (timestamp(created_at), timestamp(expires_at));
        Self { name, path, size: size.unsigned_abs(), sha256, created_at, expires_at, capability_id }
    }
}
