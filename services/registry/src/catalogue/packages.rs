//! Packages in PostgreSQL, as tar archives in chunks.

use std::{io::Seek, sync::Arc};

use capmesh_package::Folder;
use capmesh_platform::{
    database::{Sql, db_error},
    error::{internal, invalid, not_found},
    pool::Pool,
};
use futures::{Stream, StreamExt, stream};
use tokio::{io::AsyncReadExt, task::spawn_blocking};

use super::Catalogue;
use crate::Result;

const CHUNK_BYTES: u64 = 1 << 20;

/// Does nothing for a version that is stored already. INVALID_INPUT is the folder's fault.
pub async fn store(pool: &Pool, version: &str, folder: Arc<Folder>) -> Result<()> {
    let touch = sqlx::query("UPDATE packages SET used_at = now() WHERE version = $1").bind(version);
    if touch.execute(pool).await.map_err(db_error)?.rows_affected() > 0 {
        return Ok(());
    }
    let expected = version.to_owned();
    let packed = spawn_blocking(move || {
        let mut archive = tempfile::tempfile().map_err(internal)?;
        folder.pack(&mut archive).map_err(invalid)?;
        if folder.version().map_err(invalid)? != expected {
            return Err(invalid("its files changed while they were being read; reload when they are complete"));
        }
        archive.rewind().map_err(internal).map(|()| archive)
    });
    let mut archive = tokio::fs::File::from_std(packed.await.map_err(internal)??);
    let mut transaction = pool.begin().await.map_err(db_error)?;
    let claim = sqlx::query("INSERT INTO packages (version) VALUES ($1) ON CONFLICT DO NOTHING").bind(version);
    if claim.execute(&mut *transaction).await.map_err(db_error)?.rows_affected() == 0 {
        return Ok(());
    }
    for position in 0_i32.. {
        let mut chunk = Vec::new();
        if (&mut archive).take(CHUNK_BYTES).read_to_end(&mut chunk).await.map_err(internal)? == 0 {
            break;
        }
        let insert = sqlx::query("INSERT INTO package_chunks VALUES ($1, $2, $3)");
        insert.run(&mut *transaction, (version, position, chunk)).await?;
    }
    transaction.commit().await.map_err(db_error)
}

impl Catalogue {
    /// Reads one chunk at a time, so that a slow reader holds no connection.
    pub async fn package(&self, version: String) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let pool = self.pool.clone();
        let count =
            sqlx::query_scalar("SELECT max(position) + 1 FROM package_chunks WHERE version = $1").bind(&version);
        let count: Option<i32> = count.fetch_one(&pool).await.map_err(db_error)?;
        let count = count.ok_or_else(|| not_found("no package has this version"))?;
        Ok(stream::iter(0..count).then(move |position| {
            let (pool, version) = (pool.clone(), version.clone());
            async move {
                let chunk = sqlx::query_scalar("SELECT bytes FROM package_chunks WHERE version = $1 AND position = $2");
                chunk.one(&pool, (version, position)).await
            }
        }))
    }
}
