//! Whether several tenants are at work in this process. Only then does a tenant's bulk work take rests.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

const REMEMBERED_MS: u64 = 1000;

static CLOCK: LazyLock<(Instant, RandomState)> = LazyLock::new(|| (Instant::now(), RandomState::new()));
/// The hash of the tenant that was seen last, and the time until which a change of tenant counts.
static LAST_TENANT: AtomicU64 = AtomicU64::new(0);
static UNTIL_MS: AtomicU64 = AtomicU64::new(0);

/// Notes that this tenant is at work.
pub(crate) fn note(tenant: &str) {
    let hash = CLOCK.1.hash_one(tenant);
    if !tenant.is_empty() && LAST_TENANT.load(Relaxed) != hash && LAST_TENANT.swap(hash, Relaxed) != 0 {
        UNTIL_MS.store(now_ms() + REMEMBERED_MS, Relaxed);
    }
}

/// Whether another tenant than this one has been at work within about a second.
pub fn beside(tenant: &str) -> bool {
    note(tenant);
    now_ms() < UNTIL_MS.load(Relaxed)
}

fn now_ms() -> u64 {
    CLOCK.0.elapsed().as_millis() as u64
}
