//! Stores a file. Its bytes count against the bounds before they are written, and it gets its name after the last one.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use capmesh_platform::{
    database::{Sql, db_error},
    error::{Reason, conflict, exceeded, fail, internal, invalid},
    heavy,
    load::Place,
    pool::Transaction,
};
use capmesh_proto::registry::v1::File;
use futures::{Stream, TryStreamExt};
use object_store::buffered::BufWriter;
use ring::digest::{Context, SHA256};
use tokio::{io::AsyncWriteExt, time::timeout};
use uuid::Uuid;

use super::{
    Files, Folder, Kind, Mover, Row, name,
    objects::{self, unavailable},
    turns::{LONGEST_PAUSE, LONGEST_TRANSFER},
};
use crate::{Result, input};

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_FILES: i64 = 1000;
/// The least that a file counts for, which also bounds their number.
const LEAST_BYTES: u64 = 64 << 10;
/// The smallest part that S3 takes. An upload has up to two in memory.
const PART_BYTES: usize = 5 << 20;

pub struct NewFile {
    pub folder: Folder,
    pub kind: Kind,
    pub name: String,
    /// Empty for an upload.
    pub capability_id: String,
}

/// Some bytes, and in at least one chunk the number that there are in all.
pub type Chunk = (Bytes, Option<u64>);

impl Files {
    /// It runs apart from its request, so that one which is cut off still tidies up.
    pub async fn put(
        self: &Arc<Self>,
        file: NewFile,
        mover: Mover,
        chunks: impl Stream<Item = Result<Chunk>> + Send + 'static,
    ) -> Result<File> {
        name::check(&file.name)?;
        let (this, turn) = (self.clone(), self.uploads.wait(&file.folder, mover).await?);
        let upload = async move {
            let (_turn, id) = (turn, Uuid::now_v7());
            let path = objects::path(&file.folder.tenant, id);
            let writer = BufWriter::with_capacity(this.objects.store().await?.clone(), path, PART_BYTES);
            let stored = this.receive(id, &file, chunks, writer.with_max_concurrency(1)).await;
            if stored.is_err() {
                // It has a name if only the answer to the last commit was lost.
                let has_name =
                    sqlx::query_scalar("SELECT EXISTS (SELECT FROM files WHERE id = $1 AND name IS NOT NULL)");
                if has_name.one(&this.pool, (id,)).await.is_ok_and(|has_name: bool| !has_name) {
                    this.discard(&file.folder.tenant, id).await;
                }
            }
            stored
        };
        self.lifecycle.spawn_work(upload).await.map_err(internal)?
    }

    async fn receive(
        &self,
        id: Uuid,
        file: &NewFile,
        chunks: impl Stream<Item = Result<Chunk>>,
        mut writer: BufWriter,
    ) -> Result<File> {
        let written = timeout(LONGEST_TRANSFER, self.write(id, file, chunks, &mut writer)).await;
        let (size, sha256) = match written.unwrap_or_else(|_| Err(late("the upload took", LONGEST_TRANSFER))) {
            Ok(written) => written,
            Err(cause) => {
                let _ = writer.abort().await;
                return Err(cause);
            }
        };
        writer.shutdown().await.map_err(unavailable)?;
        self.publish(id, file, size, &sha256).await
    }

    /// Gives the size and the SHA-256.
    async fn write(
        &self,
        id: Uuid,
        file: &NewFile,
        chunks: impl Stream<Item = Result<Chunk>>,
        writer: &mut BufWriter,
    ) -> Result<(u64, String)> {
        let (mut chunks, mut hash) = (pin!(chunks), Context::new(&SHA256));
        let (mut size, mut announced, mut reserved) = (0, None, 0);
        let silent = |_| late("the upload has paused for", LONGEST_PAUSE);
        while let Some((chunk, total)) = timeout(LONGEST_PAUSE, chunks.try_next()).await.map_err(silent)?? {
            (size, announced) = (size + chunk.len() as u64, total.or(announced));
            let needed = size.max(announced.unwrap_or(0)).max(LEAST_BYTES);
            input::at_most("the file", needed as usize, MAX_FILE_BYTES as usize, "bytes")?;
            if needed > reserved {
                let wanted = if announced.is_some() { needed } else { MAX_FILE_BYTES.min(2 * needed) };
                reserved = self.reserve(id, file, [needed, wanted], reserved == 0).await?;
            }
            heavy::begin_if_large(size as usize).await;
            hash.update(&chunk);
            writer.put(chunk).await.map_err(unavailable)?;
            Place::current().inspect(|place| place.release_request());
        }
        match announced {
            None => Err(invalid("no message gives the file's size, so it may not be whole")),
            Some(announced) if announced == size => Ok((size, hex::encode(hash.finish()))),
            Some(announced) => Err(invalid(format!("the file was to have {announced} bytes, but {size} came"))),
        }
    }

    /// Counts `wanted` bytes for an upload, or as many as there is room for, but no fewer than `needed`.
    async fn reserve(&self, id: Uuid, file: &NewFile, [needed, wanted]: [u64; 2], is_first: bool) -> Result<u64> {
        let Folder { tenant, conversation_id, holder } = &file.folder;
        let mut transaction = self.exclusive(&file.folder).await?;
        // The file that this one replaces makes room for it.
        let used: (i64, i64) = sqlx::query_as(
            "SELECT coalesce(sum(counted), 0)::bigint, coalesce(sum(counted) FILTER (WHERE holder = $2), 0)::bigint
             FROM files WHERE tenant = $1 AND expires_at > now() AND id <> $3
             AND (conversation_id, is_result, name) IS DISTINCT FROM ($4, $5, $6)",
        )
        .one(&mut *transaction, (tenant, holder, id, conversation_id, file.kind == Kind::Result, &file.name))
        .await?;
        let mut reserved = wanted;
        let bounds =
            [("tenant", used.0, self.settings.tenant_files_mb), ("subject", used.1, self.settings.subject_files_mb)];
        for (who, used, megabytes) in bounds {
            reserved = reserved.min((u64::from(megabytes) << 20).saturating_sub(used.unsigned_abs()));
            if reserved < needed {
                let limit = format!("the limit of {megabytes} MiB of files (--{who}-files-mb)");
                return Err(exceeded(format!(
                    "this would take the {who} over {limit}; delete some, or let them expire"
                )));
            }
        }
        let changed = if is_first {
            let insert = sqlx::query(
                "INSERT INTO files (id, tenant, conversation_id, holder, is_result, counted, capability_id, expires_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, now() + $8)",
            );
            let (is_result, life) = (file.kind == Kind::Result, 2 * LONGEST_TRANSFER);
            let row = (id, tenant, conversation_id, holder, is_result, reserved as i64, &file.capability_id, life);
            insert.run(&mut *transaction, row).await?
        } else {
            let update = sqlx::query("UPDATE files SET counted = $2 WHERE id = $1 AND expires_at > now()");
            update.run(&mut *transaction, (id, reserved as i64)).await?
        };
        transaction.commit().await.map_err(db_error)?;
        if changed == 1 { Ok(reserved) } else { Err(purged()) }
    }

    async fn publish(&self, id: Uuid, file: &NewFile, size: u64, sha256: &str) -> Result<File> {
        let (Folder { tenant, conversation_id, .. }, is_result) = (&file.folder, file.kind == Kind::Result);
        let mut transaction = self.exclusive(&file.folder).await?;
        let replaced: Option<Uuid> = sqlx::query_scalar(
            "UPDATE files SET name = NULL, expires_at = now()
             WHERE (tenant, conversation_id, is_result, name) = ($1, $2, $3, $4) RETURNING id",
        )
        .optional(&mut *transaction, (tenant, conversation_id, is_result, &file.name))
        .await?;
        if !is_result {
            let (others, in_the_way): (i64, Option<String>) = sqlx::query_as(
                "SELECT count(*), min(name) FILTER (WHERE starts_with(name, $3 || '/') OR starts_with($3, name || '/'))
                 FROM files WHERE (tenant, conversation_id) = ($1, $2) AND NOT is_result AND name IS NOT NULL AND expires_at > now()",
            )
            .one(&mut *transaction, (tenant, conversation_id, &file.name))
            .await?;
            input::at_most("the conversation", others as usize + 1, MAX_FILES as usize, "files")?;
            if let Some(other) = in_the_way {
                return Err(conflict(format!("one name cannot be a file and a folder, and there is a file `{other}`")));
            }
        }
        let stored: Option<Row> = sqlx::query_as(
            "UPDATE files SET name = $2, size = $3, counted = greatest($3, $4), sha256 = $5, created_at = now(),
                 expires_at = now() + $6 * interval '1 second'
             WHERE id = $1 AND expires_at > now() RETURNING *",
        )
        .optional(
            &mut *transaction,
            (id, &file.name, size as i64, LEAST_BYTES as i64, sha256, self.settings.file_ttl.as_secs_f64()),
        )
        .await?;
        let stored = stored.ok_or_else(purged)?;
        transaction.commit().await.map_err(db_error)?;
        if let Some(replaced) = replaced {
            self.discard(tenant, replaced).await;
        }
        Ok(stored.into())
    }

    /// A tenant's uploads count one after the other.
    async fn exclusive(&self, folder: &Folder) -> Result<Transaction> {
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        let lock = sqlx::query("SELECT FROM tenants WHERE id = $1 FOR NO KEY UPDATE");
        match lock.optional(&mut *transaction, (&folder.tenant,)).await? {
            Some(_) => Ok(transaction),
            None => Err(purged()),
        }
    }
}

fn late(what: &str, limit: Duration) -> tonic::Status {
    fail(Reason::Timeout, format!("{what} over {limit:?}"))
}

fn purged() -> tonic::Status {
    conflict("the tenant has been purged")
}
