//! Short-lived copies of what is in the database.
//!
//! A change made through this replica shows at once, and one made through another within [`MAX_AGE`]. An older copy
//! counts only while [`notices`](crate::notices) vouch that it has not changed. When the database cannot be read,
//! copies run out and every gate closes.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use quick_cache::sync::Cache;

use crate::{Result, notices::Heard};

pub const MAX_AGE: Duration = Duration::from_millis(500);
/// Bounds the effect of a change that gave no notice, such as one by hand with triggers off.
const MAX_VOUCHED_AGE: Duration = Duration::from_secs(600);
const SHARDS: usize = 4096;

pub struct Fresh<V> {
    copies: Cache<String, Kept<V>>,
    /// A copy counts only under the epoch in which its read began, so a slow read cannot undo an invalidation.
    epochs: Vec<AtomicU64>,
    hasher: RandomState,
    heard: Arc<Heard>,
    /// False for a value that can end without a notice.
    noticed: fn(&V) -> bool,
}

#[derive(Clone)]
struct Kept<V> {
    value: V,
    epoch: u64,
    read_at: Instant,
}

impl<V: Clone> Fresh<V> {
    pub fn new(capacity: usize, heard: &Arc<Heard>, noticed: fn(&V) -> bool) -> Self {
        let epochs = std::iter::repeat_with(AtomicU64::default).take(SHARDS).collect();
        Self { copies: Cache::new(capacity), epochs, hasher: RandomState::new(), heard: heard.clone(), noticed }
    }

    /// `read` gets the outdated copy, if there is one, and may find that it still holds.
    pub async fn get<F: Future<Output = Result<V>>>(&self, key: &str, read: impl FnOnce(Option<V>) -> F) -> Result<V> {
        let epoch = self.epoch(key).load(Ordering::SeqCst);
        let outdated = match self.copies.get(key) {
            Some(kept) if kept.epoch == epoch && self.holds(&kept) => return Ok(kept.value),
            other => other.map(|kept| kept.value),
        };
        let read_at = Instant::now();
        let value = Box::pin(read(outdated)).await?;
        self.copies.insert(key.to_owned(), Kept { value: value.clone(), epoch, read_at });
        Ok(value)
    }

    /// Call this after the change is committed.
    pub fn invalidate(&self, key: &str) {
        self.epoch(key).fetch_add(1, Ordering::SeqCst);
    }

    pub fn invalidate_all(&self) {
        for epoch in &self.epochs {
            epoch.fetch_add(1, Ordering::SeqCst);
        }
    }

    fn holds(&self, kept: &Kept<V>) -> bool {
        let age = kept.read_at.elapsed();
        age < MAX_AGE || age < MAX_VOUCHED_AGE && (self.noticed)(&kept.value) && self.heard.all_since(kept.read_at)
    }

    fn epoch(&self, key: &str) -> &AtomicU64 {
        &self.epochs[self.hasher.hash_one(key) as usize % SHARDS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_read_that_began_before_a_change_is_not_kept() {
        let fresh = Fresh::new(8, &Arc::default(), |_| true);
        let overtaken = fresh.get("key", |_| async {
            fresh.invalidate("key");
            Ok("old")
        });
        assert_eq!(overtaken.await.unwrap(), "old");
        assert_eq!(fresh.get("key", |_| async { Ok("new") }).await.unwrap(), "new");
    }
}
