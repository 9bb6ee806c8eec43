//! Each tenant's data key, which encrypts its recorded calls and its webhooks.
//!
//! Config seals the data keys. So the registry needs no encryption key, and a new one takes no pass over the records.

use std::sync::Arc;

use capmesh_platform::{
    cipher::Cipher,
    database::{Sql, db_error},
    error::internal,
    identity::Scope,
    keys::{Keys, MIN_KEY_BYTES},
    pool::Pool,
};
use capmesh_proto::{
    common::v1::ResealReport,
    config::v1::{OpenDataKeyRequest, OpenDataKeyResponse},
};
use sqlx::PgConnection;

use crate::{
    Result,
    cache::{Cached, RowCache},
    invalidation::Invalidation,
    peers::Peers,
};

pub struct Vault {
    pool: Pool,
    peers: Peers,
    pub sealing: RowCache<(Scope, Cipher)>,
}

impl Cached for (Scope, Cipher) {
    fn tenant(&self) -> &str {
        &self.0
    }

    fn group(&self) -> &str {
        &self.0
    }

    fn bytes(&self) -> usize {
        1024
    }
}

impl Vault {
    pub fn new(pool: Pool, peers: Peers, invalidation: &Arc<Invalidation>) -> Arc<Self> {
        Arc::new(Self { pool, peers, sealing: RowCache::new(32 << 20, invalidation) })
    }

    /// It may lack a key that another replica has made at the same time, so it is not for opening.
    pub async fn for_sealing(&self, tenant: &Scope) -> Result<Cipher> {
        Ok(self.sealing.get(tenant, |_| async { Ok((tenant.clone(), self.for_opening(tenant).await?)) }).await?.1)
    }

    pub async fn for_opening(&self, tenant: &Scope) -> Result<Cipher> {
        self.cipher(&mut *self.pool.acquire().await.map_err(db_error)?, tenant).await
    }

    /// With all of the tenant's keys that open. If there is none, it gets a new one.
    pub async fn cipher(&self, database: &mut PgConnection, tenant: &Scope) -> Result<Cipher> {
        let mut keys = String::new();
        for sealed in
            sqlx::query_scalar("SELECT sealed FROM data_keys WHERE tenant = $1").all(&mut *database, (tenant,)).await?
        {
            keys += &(self.open(tenant, sealed).await?.key + " ");
        }
        if keys.trim().is_empty() {
            let OpenDataKeyResponse { key, sealed } = self.open(tenant, Vec::new()).await?;
            sqlx::query("INSERT INTO data_keys VALUES ($1, $2)").run(database, (tenant, sealed)).await?;
            keys = key;
        }
        Keys::fixed("a data key", &keys, MIN_KEY_BYTES).map(Cipher::new).map_err(internal)
    }

    pub async fn reseal(&self, key_fingerprint: String) -> Result<ResealReport> {
        let mut report = ResealReport { kind: "data keys".into(), key_fingerprint, ..Default::default() };
        let mut after = Scope::default();
        loop {
            let next = sqlx::query_as(
                "SELECT tenant, sealed FROM data_keys WHERE tenant = (SELECT min(tenant) FROM data_keys WHERE tenant > $1)",
            );
            let keys: Vec<(Scope, Vec<u8>)> = next.all(&self.pool, (&after,)).await?;
            let Some((tenant, _)) = keys.first() else { return Ok(report) };
            after = tenant.clone();
            for (tenant, old) in keys {
                let OpenDataKeyResponse { key, sealed } = self.open(&tenant, old.clone()).await?;
                match (key.is_empty(), sealed.is_empty()) {
                    (true, _) => report.unreadable += 1,
                    (_, true) => report.current += 1,
                    _ => {
                        let update = sqlx::query("UPDATE data_keys SET sealed = $3 WHERE (tenant, sealed) = ($1, $2)");
                        report.resealed += update.run(&self.pool, (&tenant, old, sealed)).await?;
                    }
                }
            }
        }
    }

    async fn open(&self, tenant: &str, sealed: Vec<u8>) -> Result<OpenDataKeyResponse> {
        Ok(self.peers.config().open_data_key(OpenDataKeyRequest { tenant: tenant.into(), sealed }).await?.into_inner())
    }
}
