//! Bounds what a tenant, and each of its subject keys, keeps in the registry's tables until retention removes it.
//!
//! A call only looks at a number in memory and adds to it. In the background each replica adds what it has counted to
//! `stored_bytes`, and reads the sums back. So the bounds are not exact: work that has begun is always recorded.

use std::{collections::HashMap, sync::Arc, time::Duration};

use capmesh_platform::{Lifecycle, error::exceeded, identity::Bearer, pool::Pool, sweep, sweep::Sweep};
use capmesh_proto::registry::v1::KeyKind;
use chrono::Utc;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::Result;

const PERIOD: Duration = Duration::from_secs(5);
/// One who has added this much is counted before the period is over, but no sooner than [`SHORTEST_PERIOD`].
const EARLY_BYTES: u64 = 4 << 20;
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
/// What a row costs beside its large column, with its indexes.
const ROW_BYTES: usize = 512;
/// The times at which data goes are rounded up to this part of its life, which bounds the rows in `stored_bytes`.
const STEPS: u64 = 32;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "stored")]
pub struct Limits {
    /// The most MiB that one tenant keeps of each: results of calls with a key or an approval, sessions, uploads, and
    /// recorded calls
    #[arg(long, env = "CAPMESH_TENANT_STORED_MB", value_name = "MIB", default_value_t = 64 << 10)]
    tenant_stored_mb: u32,
    /// The same for one subject key
    #[arg(long, env = "CAPMESH_KEY_STORED_MB", value_name = "MIB", default_value_t = 256)]
    key_stored_mb: u32,
    /// The most MiB of audit entries that one tenant keeps
    #[arg(long, env = "CAPMESH_TENANT_AUDIT_MB", value_name = "MIB", default_value_t = 1 << 20)]
    tenant_audit_mb: u32,
    /// The same for one subject key
    #[arg(long, env = "CAPMESH_KEY_AUDIT_MB", value_name = "MIB", default_value_t = 4 << 10)]
    key_audit_mb: u32,
}

/// Each is bounded apart, so that a key whose results are at their bound can still make other calls.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Results,
    Sessions,
    Uploads,
    Audit,
    Records,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Results, Self::Sessions, Self::Uploads, Self::Audit, Self::Records];

    /// As it stands in `stored_bytes` and in a refusal.
    fn name(self) -> &'static str {
        ["results", "sessions", "uploads", "audit entries", "recorded calls"][self as usize]
    }
}

pub struct Stored {
    limits: Limits,
    /// By tenant, and then by key id, which is empty for the whole tenant. Only those who are active or at a bound.
    usage: Mutex<HashMap<String, HashMap<String, Usage>>>,
    growing_fast: Notify,
}

#[derive(Default)]
struct Usage {
    /// By kind: the last sums that were read, and what has been added since.
    bytes: [u64; Kind::ALL.len()],
    unwritten: Vec<Added>,
    /// It was checked or added to since the sums were last read.
    active: bool,
}

#[derive(Clone)]
struct Added {
    kind: Kind,
    /// In seconds since 1970.
    kept_until: i64,
    bytes: u64,
}

/// A tenant, a key id, and what has yet to be written for them.
type Batch = Vec<(String, String, Vec<Added>)>;

impl Stored {
    pub fn start(limits: Limits, pool: Pool, lifecycle: &Lifecycle) -> Arc<Self> {
        let stored = Arc::new(Self { limits, usage: Mutex::default(), growing_fast: Notify::new() });
        let (this, process) = (stored.clone(), lifecycle.clone());
        lifecycle.spawn_background(async move {
            loop {
                let due = async {
                    sleep(SHORTEST_PERIOD).await;
                    timeout(PERIOD, this.growing_fast.notified()).await
                };
                let is_last = tokio::select! { _ = due => false, () = process.stopping() => true };
                if let Err(error) = this.exchange(&pool).await {
                    tracing::warn!(%error, "cannot count what tenants have stored");
                }
                if is_last {
                    return;
                }
            }
        });
        stored
    }

    pub fn sweep() -> Sweep {
        Sweep::older("stored_bytes", "kept_until", Duration::ZERO)
    }

    /// Refuses work that would store more of this kind.
    pub fn check(&self, kind: Kind, tenant: &str, bearer: &Bearer) -> Result<()> {
        self.check_one(kind, tenant, "", 1)?;
        if bearer.kind() == KeyKind::Subject { self.check_one(kind, tenant, bearer.id(), 1) } else { Ok(()) }
    }

    /// Changes to a tenant go on up to twice its bound, so that its owner can still act when calls have reached that.
    pub fn check_audit_of_change(&self, tenant: &str) -> Result<()> {
        self.check_one(Kind::Audit, tenant, "", 2)
    }

    /// Counts one row with `bytes` of text, which retention removes after `life`.
    pub fn add(&self, kind: Kind, tenant: &str, key_id: &str, bytes: usize, life: Duration) {
        let life = life.min(sweep::LONGEST_AGE);
        let (bytes, step) = ((ROW_BYTES + bytes) as u64, (life.as_secs() / STEPS + 1).next_power_of_two());
        let kept_until = (Utc::now().timestamp().unsigned_abs() + life.as_secs() + 1).next_multiple_of(step) as i64;
        for key_id in [""].into_iter().chain(Some(key_id).filter(|id| !id.is_empty())) {
            self.with_usage(tenant, key_id, |usage| {
                usage.bytes[kind as usize] += bytes;
                match usage.unwritten.iter_mut().find(|added| (added.kind, added.kept_until) == (kind, kept_until)) {
                    Some(added) => added.bytes += bytes,
                    None => usage.unwritten.push(Added { kind, kept_until, bytes }),
                }
                if usage.unwritten.iter().map(|added| added.bytes).sum::<u64>() > EARLY_BYTES {
                    self.growing_fast.notify_one();
                }
            });
        }
    }

    pub fn forget(&self, tenant: &str) {
        self.usage.lock().remove(tenant);
    }

    fn check_one(&self, kind: Kind, tenant: &str, key_id: &str, times: u64) -> Result<()> {
        let (megabytes, flag) = self.limit(kind, key_id);
        if self.with_usage(tenant, key_id, |usage| usage.bytes[kind as usize]) >> 20 < times * megabytes {
            return Ok(());
        }
        let (who, what) = (if key_id.is_empty() { "the tenant" } else { "this key" }, kind.name());
        let message =
            format!("{who} is at the limit of {megabytes} MiB of stored {what} ({flag}); the oldest expire in time");
        Err(exceeded(message))
    }

    /// In MiB, with the flag that sets it.
    fn limit(&self, kind: Kind, key_id: &str) -> (u64, &'static str) {
        match (kind, key_id) {
            (Kind::Audit, "") => (self.limits.tenant_audit_mb.into(), "--tenant-audit-mb"),
            (Kind::Audit, _) => (self.limits.key_audit_mb.into(), "--key-audit-mb"),
            (_, "") => (self.limits.tenant_stored_mb.into(), "--tenant-stored-mb"),
            (_, _) => (self.limits.key_stored_mb.into(), "--key-stored-mb"),
        }
    }

    fn with_usage<T>(&self, tenant: &str, key_id: &str, act: impl FnOnce(&mut Usage) -> T) -> T {
        let mut all = self.usage.lock();
        let usage = match all.get_mut(tenant).and_then(|keys| keys.get_mut(key_id)) {
            Some(usage) => usage,
            None => all.entry(tenant.into()).or_default().entry(key_id.into()).or_default(),
        };
        usage.active = true;
        act(usage)
    }

    /// What cannot be written is tried again with the next batch.
    async fn exchange(&self, pool: &Pool) -> sqlx::Result<()> {
        let batch = self.take_batch();
        if batch.is_empty() {
            return Ok(());
        }
        if let Err(error) = write(pool, &batch).await {
            for (tenant, key_id, unwritten) in batch {
                self.with_usage(&tenant, &key_id, |usage| usage.unwritten.extend(unwritten));
            }
            return Err(error);
        }
        let sums = read(pool, &batch).await?;
        let mut all = self.usage.lock();
        for ((tenant, key_id, _), sums) in batch.iter().zip(sums) {
            let Some(usage) = all.get_mut(tenant).and_then(|keys| keys.get_mut(key_id)) else { continue };
            usage.bytes = std::array::from_fn(|kind| sums[kind].unsigned_abs());
            usage.unwritten.iter().for_each(|added| usage.bytes[added.kind as usize] += added.bytes);
        }
        Ok(())
    }

    /// Those who were idle for a period are forgotten, unless they are at a bound: that must hold after a pause too.
    fn take_batch(&self) -> Batch {
        let mut batch = Batch::new();
        self.usage.lock().retain(|tenant, keys| {
            keys.retain(|key_id, usage| {
                let is_full = |kind| usage.bytes[kind as usize] >> 20 >= self.limit(kind, key_id).0;
                let stays = Kind::ALL.into_iter().any(is_full) | std::mem::take(&mut usage.active);
                batch.extend(stays.then(|| (tenant.clone(), key_id.clone(), std::mem::take(&mut usage.unwritten))));
                stays
            });
            !keys.is_empty()
        });
        batch
    }
}

/// In the order of the key, so that two replicas cannot deadlock. A tenant that has been purged gets no row.
async fn write(pool: &Pool, batch: &Batch) -> sqlx::Result<()> {
    let rows = || batch.iter().flat_map(|(tenant, key_id, all)| all.iter().map(move |added| (tenant, key_id, added)));
    sqlx::query(
        "INSERT INTO stored_bytes AS old
         SELECT tenant, key_id, kind, to_timestamp(until), sum(bytes)
         FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::bigint[]) AS new (tenant, key_id, kind, until, bytes)
         WHERE EXISTS (SELECT FROM tenants WHERE id = tenant) GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
         ON CONFLICT (tenant, key_id, kind, kept_until) DO UPDATE SET bytes = old.bytes + excluded.bytes",
    )
    .bind(Vec::from_iter(rows().map(|(tenant, ..)| tenant)))
    .bind(Vec::from_iter(rows().map(|(_, key_id, _)| key_id)))
    .bind(Vec::from_iter(rows().map(|(.., added)| added.kind.name())))
    .bind(Vec::from_iter(rows().map(|(.., added)| added.kept_until)))
    .bind(Vec::from_iter(rows().map(|(.., added)| added.bytes as i64)))
    .execute(pool)
    .await
    .map(drop)
}

/// For each of the batch, the sum of each kind.
async fn read(pool: &Pool, batch: &Batch) -> sqlx::Result<Vec<Vec<i64>>> {
    sqlx::query_scalar(
        "SELECT ARRAY(
             SELECT (SELECT coalesce(sum(bytes), 0)::bigint FROM stored_bytes s
                     WHERE (s.tenant, s.key_id, s.kind) = (who.tenant, who.key_id, kinds.kind) AND kept_until > now())
             FROM unnest($3::text[]) WITH ORDINALITY AS kinds (kind, place) ORDER BY place
         ) FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS who (tenant, key_id, place) ORDER BY place",
    )
    .bind(Vec::from_iter(batch.iter().map(|(tenant, ..)| tenant)))
    .bind(Vec::from_iter(batch.iter().map(|(_, key_id, _)| key_id)))
    .bind(Kind::ALL.map(Kind::name))
    .fetch_all(pool)
    .await
}
