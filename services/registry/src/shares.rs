//! Each tenant's share of something scarce, so that no tenant can take all of it.

use std::{convert::Infallible, sync::Arc};

use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

/// A tenant that was forgotten starts afresh, but it is the quiet ones that are forgotten.
const TENANTS: usize = 16_384;

pub struct Shares {
    size: usize,
    tenants: Cache<String, Arc<Semaphore>>,
}

impl Shares {
    pub fn new(size: usize) -> Self {
        Self { size, tenants: Cache::new(TENANTS) }
    }

    pub fn of(&self, tenant: &str) -> Arc<Semaphore> {
        let Ok(share) =
            self.tenants.get_or_insert_with(tenant, || Ok::<_, Infallible>(Arc::new(Semaphore::new(self.size))));
        share
    }
}
