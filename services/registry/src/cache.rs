//! Caches of what is in the database.
//!
//! A change made through this replica shows at once, and one made through another within [`MAX_AGE`]. An older copy
//! counts only while LISTEN/NOTIFY works, which would have invalidated it. When the database cannot be read,
//! copies run out and every gate closes.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use capmesh_platform::{
    cache::Cache,
    shares::{Bounds, Shares},
};
use tonic::Code;

use crate::{Result, invalidation::Invalidation};

pub const MAX_AGE: Duration = Duration::from_millis(500);
/// Bounds the effect of a change that gave no notice, such as one by hand with triggers off.
pub const MAX_VOUCHED_AGE: Duration = Duration::from_secs(600);
/// For another request's read of the same value.
const READ_WAIT: Duration = Duration::from_secs(25);
const SLOTS: usize = 16_384;

pub trait Cached: Clone {
    /// Whose share of the cache it takes.
    fn tenant(&self) -> &str;
    /// The name under which [`RowCache::invalidate_group`] outdates it.
    fn group(&self) -> &str;
    /// About what it keeps in memory.
    fn bytes(&self) -> usize;
    /// How long it counts while no notice outdates it. Less, for a value that can end without one.
    fn longest_age(&self) -> Duration {
        MAX_VOUCHED_AGE
    }
}

pub struct RowCache<V> {
    copies: Cache<Kept<V>>,
    /// Counts invalidations. A copy keeps the count at which its read began, so a slow read cannot undo one.
    clock: AtomicU64,
    /// The count at the latest invalidation: of everything, and by the hash of a group or a key.
    all_changed: AtomicU64,
    group_changed: Vec<AtomicU64>,
    key_changed: Vec<AtomicU64>,
    hasher: RandomState,
    /// Requests that miss the same key share one read.
    reading: Shares,
    invalidation: Arc<Invalidation>,
}

#[derive(Clone)]
struct Kept<V> {
    value: V,
    began: u64,
    read_at: Instant,
}

impl<V: Cached> RowCache<V> {
    pub fn new(bytes: usize, invalidation: &Arc<Invalidation>) -> Self {
        let slots = || std::iter::repeat_with(AtomicU64::default).take(SLOTS).collect();
        Self {
            copies: Cache::new(bytes),
            clock: AtomicU64::default(),
            all_changed: AtomicU64::default(),
            group_changed: slots(),
            key_changed: slots(),
            hasher: RandomState::new(),
            reading: Shares::new(Bounds::one_at_a_time("reads of the database", "key, session or tenant")),
            invalidation: invalidation.clone(),
        }
    }

    /// `read` gets the outdated copy, if there is one, and may find that it still holds.
    pub async fn get<F: Future<Output = Result<V>>>(&self, key: &str, read: impl FnOnce(Option<V>) -> F) -> Result<V> {
        match self.copies.get(key).filter(|kept| self.holds(kept)) {
            Some(kept) => Ok(kept.value),
            None => Box::pin(self.read(key, read)).await,
        }
    }

    async fn read<F: Future<Output = Result<V>>>(&self, key: &str, read: impl FnOnce(Option<V>) -> F) -> Result<V> {
        let _turn = self.reading.wait(key, READ_WAIT).await?;
        let outdated = match self.copies.get(key) {
            Some(kept) if self.holds(&kept) => return Ok(kept.value),
            other => other.map(|kept| kept.value),
        };
        let (began, read_at) = (self.clock.load(SeqCst), Instant::now());
        let is_gone = |status: &tonic::Status| matches!(status.code(), Code::NotFound | Code::Unauthenticated);
        let value = read(outdated).await.inspect_err(|status| _ = is_gone(status).then(|| self.copies.remove(key)))?;
        self.copies.insert(key, Kept { value: value.clone(), began, read_at }, value.tenant(), value.bytes());
        // After the insert, so that an invalidation either shows here or removes the copy itself.
        if self.key_changed[self.slot(key)].load(SeqCst) > began {
            self.copies.remove(key);
        }
        Ok(value)
    }

    /// Call this, or one of the next three, after the change is committed. No other key's copy is touched.
    pub fn invalidate(&self, key: &str) {
        self.note(&self.key_changed[self.slot(key)]);
        self.copies.remove(key);
    }

    /// By chance this also has one in [`SLOTS`] of the other groups read again.
    pub fn invalidate_group(&self, group: &str) {
        self.note(&self.group_changed[self.slot(group)]);
    }

    /// Only for what the operator does.
    pub fn invalidate_all(&self) {
        self.note(&self.all_changed);
    }

    /// Also frees the memory.
    pub fn forget(&self, tenant: &str) {
        self.invalidate_group(tenant);
        self.copies.forget(tenant);
    }

    pub fn bytes(&self) -> usize {
        self.copies.bytes()
    }

    fn note(&self, changed: &AtomicU64) {
        changed.fetch_max(self.clock.fetch_add(1, SeqCst) + 1, SeqCst);
    }

    fn holds(&self, kept: &Kept<V>) -> bool {
        let changed = self.all_changed.load(SeqCst).max(self.group_changed[self.slot(kept.value.group())].load(SeqCst));
        let age = kept.read_at.elapsed();
        let is_vouched = || age < kept.value.longest_age() && self.invalidation.all_since(kept.read_at);
        changed <= kept.began && (age < MAX_AGE || is_vouched())
    }

    fn slot(&self, name: &str) -> usize {
        self.hasher.hash_one(name) as usize % SLOTS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Cached for &'static str {
        fn tenant(&self) -> &str {
            "acme"
        }

        fn group(&self) -> &str {
            "group"
        }

        fn bytes(&self) -> usize {
            self.len()
        }
    }

    #[tokio::test]
    async fn a_read_that_began_before_a_change_is_not_kept() {
        let changes: [fn(&RowCache<&'static str>); 3] =
            [|fresh| fresh.invalidate("key"), |fresh| fresh.invalidate_group("group"), RowCache::invalidate_all];
        for change in changes {
            let fresh = RowCache::new(1 << 20, &Arc::default());
            let overtaken = fresh.get("key", |_| async {
                change(&fresh);
                Ok("old")
            });
            assert_eq!(overtaken.await.unwrap(), "old");
            assert_eq!(fresh.get("key", |_| async { Ok("new") }).await.unwrap(), "new");
        }
    }

    #[tokio::test]
    async fn invalidating_other_keys_leaves_a_copy() {
        let fresh = RowCache::new(1 << 20, &Arc::default());
        fresh.get("key", |_| async { Ok("kept") }).await.unwrap();
        (0..10 * SLOTS).for_each(|other| fresh.invalidate(&other.to_string()));
        assert_eq!(fresh.copies.get("key").unwrap().value, "kept");
    }
}
