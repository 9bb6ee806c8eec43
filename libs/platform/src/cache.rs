//! A cache that is bounded in bytes, of which each tenant may fill an eighth.

use std::sync::Arc;

use quick_cache::{OptionsBuilder, Weighter, sync};

use crate::shares::{Bounds, Share, Shares};

/// A shard holds a quarter of the bytes, and so any value that one tenant may keep.
const SHARDS: usize = 4;
/// What an entry costs beside its key and value.
const ENTRY_BYTES: usize = 256;

pub struct Cache<V> {
    entries: sync::Cache<String, Entry<V>, ByBytes>,
    bytes: Shares,
    tenant_bytes: usize,
}

type Entry<V> = (V, Arc<Share>);

#[derive(Clone)]
struct ByBytes;

impl<V> Weighter<String, Entry<V>> for ByBytes {
    fn weight(&self, _: &String, (_, share): &Entry<V>) -> u64 {
        share.amount() as u64
    }
}

impl<V: Clone> Cache<V> {
    pub fn new(bytes: usize) -> Self {
        let mut options = OptionsBuilder::new();
        options
            .shards(SHARDS)
            .weight_capacity(bytes as u64)
            .estimated_items_capacity((bytes >> 12).clamp(1024, 65_536));
        let options = options.build().expect("both capacities are set");
        let (entries, tenant_bytes) =
            (sync::Cache::with_options(options, ByBytes, <_>::default(), <_>::default()), bytes / 8);
        Self { entries, bytes: Shares::new(Bounds::per_tenant("cached bytes", tenant_bytes, usize::MAX)), tenant_bytes }
    }

    pub fn get(&self, key: &str) -> Option<V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    /// `bytes` is about what the value keeps in memory. An empty `tenant` is for what all of them use.
    ///
    /// A tenant that outgrows its share loses its own entries, and no other's.
    pub fn insert(&self, key: &str, value: V, tenant: &str, bytes: usize) {
        self.remove(key);
        let bytes = (ENTRY_BYTES + key.len() + bytes).min(self.tenant_bytes);
        let share = self.bytes.take(tenant, bytes).unwrap_or_else(|_| {
            self.forget(tenant);
            self.bytes.overdraw(tenant, bytes)
        });
        self.entries.insert(key.to_owned(), (value, Arc::new(share)));
    }

    pub fn remove(&self, key: &str) {
        self.entries.remove(key);
    }

    /// Goes through every entry.
    pub fn forget(&self, tenant: &str) {
        self.entries.retain(|_, (_, share)| **share.party() != *tenant);
    }

    pub fn bytes(&self) -> usize {
        self.bytes.total()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_that_keeps_inserting_evicts_only_itself() {
        let cache = Cache::new(8 << 20);
        cache.insert("rarely read", 0, "quiet", 1000);
        for number in 0..10_000 {
            cache.insert(&number.to_string(), number, "loud", 100_000);
            assert_eq!(cache.get(&number.to_string()), Some(number));
            assert!(cache.bytes() < (1 << 20) + 2000);
        }
        assert_eq!(cache.get("rarely read"), Some(0));
    }

    #[test]
    fn all_tenants_together_stay_within_the_bytes() {
        let cache = Cache::new(8 << 20);
        (0..1000).for_each(|number| cache.insert(&number.to_string(), (), &format!("t{number}"), 100_000));
        assert!((4 << 20..=8 << 20).contains(&cache.bytes()), "{}", cache.bytes());
    }
}
