//! Short exclusive claims on keys. The primary key picks the winner.

use capmesh_platform::{
    database::{Sql, db_error},
    error::invalid,
};
use sqlx::Row;
use tonic::Status;

use crate::{limits::over, records::Collection};

const DEFAULT_SECONDS: u64 = 60;
const MAX_SECONDS: u64 = 300;
const MAX_KEYS: usize = 256;

impl Collection<'_> {
    /// Wins every key for `holder`, or none.
    pub async fn claim(&self, holder: &str, keys: Vec<String>, seconds: u64) -> Result<bool, Status> {
        let keys = self.distinct(keys)?;
        let seconds = if seconds == 0 { DEFAULT_SECONDS } else { seconds.min(MAX_SECONDS) };
        let mut write = self.partition.write().await?;
        // Expired claims go first, so they can be taken over and never pile up between sweeps.
        self.partition
            .query("DELETE FROM @.claims WHERE tenant = $1 AND expires_at <= statement_timestamp()")
            .execute(&mut *write.tx)
            .await
            .map_err(db_error)?;
        let row = self
            .partition
            .query(
                "WITH won AS (
                     INSERT INTO @.claims (tenant, collection, key, holder, expires_at)
                     SELECT $1, $2, unnest($3::text[]), $4, statement_timestamp() + make_interval(secs => $5)
                     ON CONFLICT DO NOTHING RETURNING 1
                 )
                 SELECT (SELECT count(*) FROM won), (SELECT count(*) FROM @.claims WHERE tenant = $1)",
            )
            .one(&mut *write.tx, (&self.name, &keys, holder, seconds as f64))
            .await?;
        let (won, before): (i64, i64) = (row.get(0), row.get(1));
        if won < keys.len() as i64 {
            return Ok(false);
        }
        let limit = self.partition.store.limits.store_max_claims;
        if before + won > limit {
            return Err(over("the tenant's store", limit, "live claims"));
        }
        write.commit().await?;
        Ok(true)
    }

    /// Frees the keys that `holder` has, and says whether that was all of them.
    pub async fn release(&self, holder: &str, keys: Vec<String>) -> Result<bool, Status> {
        let keys = self.distinct(keys)?;
        let mut write = self.partition.write().await?;
        let freed = self
            .partition
            .query(
                "DELETE FROM @.claims WHERE tenant = $1 AND collection = $2 AND key = ANY($3) AND holder = $4
                     AND expires_at > statement_timestamp()",
            )
            .run(&mut *write.tx, (&self.name, &keys, holder))
            .await?;
        write.commit().await?;
        Ok(freed == keys.len() as u64)
    }

    fn distinct(&self, mut keys: Vec<String>) -> Result<Vec<String>, Status> {
        if keys.is_empty() {
            return Err(invalid("give a `key`, or a list of `keys`"));
        }
        if keys.len() > MAX_KEYS {
            return Err(over("`keys`", MAX_KEYS as i64, "keys"));
        }
        keys.iter().try_for_each(|key| self.partition.store.limits.check_name("a claim's key", key))?;
        keys.sort();
        keys.dedup();
        Ok(keys)
    }
}
