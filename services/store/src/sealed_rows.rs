//! Rows that the config service has encrypted. They lie outside the capabilities' schemas, and change only by
//! compare-and-swap, so that a refresh token is never overwritten by an older one.

use std::time::Duration;

use capmesh_platform::{
    capability::CapabilityKey,
    database::{CHANGES, Sql, db_error},
    identity::Scope,
};
use capmesh_proto::store::v1::{ReadSealedRowsRequest, SealedRow};
use sqlx::{PgConnection, Row, postgres::PgRow};
use tonic::Status;

use crate::{limits::over, partition::Store};

const MAX_ROW_BYTES: usize = 64 << 10;
const PAGE_ROWS: u32 = 200;
/// Anyone with a session can start authorizations, and must not fill the tenant's share with them.
const MAX_EXPIRING_PER_HOLDER: i64 = 16;

macro_rules! select_live {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT tenant, kind, name, capability, holder, sealed FROM sealed_rows
             WHERE (expires_at IS NULL OR expires_at > now()) AND ",
            $rest
        ))
    };
}

impl Store {
    pub async fn read_sealed(&self, tenant: &Scope, wanted: ReadSealedRowsRequest) -> Result<Vec<SealedRow>, Status> {
        let ReadSealedRowsRequest { kind, name, name_prefix, holders, after_name, limit, .. } = wanted;
        let limit = i64::from(limit.clamp(1, PAGE_ROWS));
        // Three statements, so that each has a plan with its own index.
        let found = if !name.is_empty() {
            select_live!("(tenant, kind, name) = ($1, $2, $3)").all(&self.pool, (tenant, kind, name))
        } else if holders.is_empty() {
            select_live!("(tenant, kind) = ($1, $2) AND name > $3 AND starts_with(name, $4) ORDER BY name LIMIT $5")
                .all(&self.pool, (tenant, kind, after_name, name_prefix, limit))
        } else {
            select_live!(
                "(tenant, kind) = ($1, $2) AND name > $3 AND starts_with(name, $4) AND holder = ANY($6)
                 ORDER BY name LIMIT $5"
            )
            .all(&self.pool, (tenant, kind, after_name, name_prefix, limit, holders))
        };
        Ok(found.await?.iter().map(sealed_row).collect())
    }

    pub async fn scan_sealed(&self, after: SealedRow) -> Result<Vec<SealedRow>, Status> {
        let page = select_live!("(tenant, kind, name) > ($1, $2, $3) ORDER BY 1, 2, 3 LIMIT $4");
        let found = page.all(&self.pool, (after.tenant, after.kind, after.name, i64::from(PAGE_ROWS))).await?;
        Ok(found.iter().map(sealed_row).collect())
    }

    pub async fn swap_sealed(
        &self,
        tenant: &Scope,
        row: &SealedRow,
        expected: &[u8],
        ttl: Option<Duration>,
        announce: bool,
    ) -> Result<bool, Status> {
        if row.sealed.len() > MAX_ROW_BYTES {
            return Err(over("a connection", MAX_ROW_BYTES as i64, "bytes"));
        }
        let mut tx = self.pool.begin().await.map_err(db_error)?;
        let swapped = if expected.is_empty() {
            self.add_sealed(&mut tx, tenant, row, ttl).await?
        } else if row.sealed.is_empty() {
            let delete = sqlx::query("DELETE FROM sealed_rows WHERE (tenant, kind, name, sealed) = ($1, $2, $3, $4)");
            delete.run(&mut *tx, (tenant, &row.kind, &row.name, expected)).await? > 0
        } else {
            sqlx::query(
                "UPDATE sealed_rows SET sealed = $5, capability = $6 WHERE (tenant, kind, name, sealed) = ($1, $2, $3, $4)",
            )
            .run(&mut *tx, (tenant, &row.kind, &row.name, expected, &row.sealed, &row.capability))
            .await?
                > 0
        };
        if swapped && announce {
            sqlx::query("SELECT pg_notify($2, 'settings ' || $1)").run(&mut *tx, (tenant, CHANGES)).await?;
        }
        tx.commit().await.map(|()| swapped).map_err(db_error)
    }

    async fn add_sealed(
        &self,
        tx: &mut PgConnection,
        tenant: &Scope,
        row: &SealedRow,
        ttl: Option<Duration>,
    ) -> Result<bool, Status> {
        let added = sqlx::query(
            "INSERT INTO sealed_rows AS old (tenant, kind, name, capability, holder, sealed, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, now() + $7 * interval '1 second')
             ON CONFLICT (tenant, kind, name) DO UPDATE
             SET capability = $4, holder = $5, sealed = $6, expires_at = excluded.expires_at WHERE old.expires_at <= now()",
        );
        let seconds = ttl.as_ref().map(Duration::as_secs_f64);
        let values = (tenant, &row.kind, &row.name, &row.capability, &row.holder, &row.sealed, seconds);
        if added.run(&mut *tx, values).await? == 0 {
            return Ok(false);
        }
        if ttl.is_some() {
            sqlx::query(
                "DELETE FROM sealed_rows WHERE ctid = ANY(ARRAY(SELECT ctid FROM sealed_rows
                 WHERE (tenant, kind, holder) = ($1, $2, $3) ORDER BY expires_at DESC OFFSET $4 FOR UPDATE SKIP LOCKED))",
            )
            .run(&mut *tx, (tenant, &row.kind, &row.holder, MAX_EXPIRING_PER_HOLDER))
            .await?;
        }
        let count = sqlx::query_scalar(
            "SELECT count(*) FROM sealed_rows WHERE (tenant, kind) = ($1, $2) AND (expires_at IS NULL OR expires_at > now())",
        );
        let (count, limit): (i64, _) = (count.one(tx, (tenant, &row.kind)).await?, self.limits.store_max_accounts);
        if count > limit { Err(over("the tenant", limit, &format!("OAuth {}s", row.kind))) } else { Ok(true) }
    }

    pub(crate) async fn purge_sealed(&self, of: &CapabilityKey) -> Result<(), Status> {
        let delete = sqlx::query("DELETE FROM sealed_rows WHERE tenant = $1 AND capability = $2");
        delete.run(&self.pool, (&of.tenant, of.reference())).await.map(drop)
    }
}

fn sealed_row(row: &PgRow) -> SealedRow {
    SealedRow {
        tenant: row.get("tenant"),
        kind: row.get("kind"),
        name: row.get("name"),
        capability: row.get("capability"),
        holder: row.get("holder"),
        sealed: row.get("sealed"),
    }
}
