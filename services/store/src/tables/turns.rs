//! How many statements run at once, so that one tenant's slow ones leave connections for the others.

use std::{sync::Arc, time::Duration};

use capmesh_platform::error::{Reason, fail, internal};
use quick_cache::sync::Cache;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tonic::Status;

const RUNNING: usize = 16;
const RUNNING_PER_TENANT: usize = 2;
const REMEMBERED_TENANTS: usize = 4096;
const WAIT: Duration = Duration::from_secs(10);

pub struct Turns {
    all: Arc<Semaphore>,
    tenants: Cache<String, Arc<Semaphore>>,
}

impl Turns {
    pub fn new() -> Self {
        Self { all: Arc::new(Semaphore::new(RUNNING)), tenants: Cache::new(REMEMBERED_TENANTS) }
    }

    pub async fn take(&self, tenant: &str) -> Result<[OwnedSemaphorePermit; 2], Status> {
        let new = || Ok::<_, Status>(Arc::new(Semaphore::new(RUNNING_PER_TENANT)));
        let own = self.tenants.get_or_insert_with(tenant, new)?;
        let both = async {
            let own = own.acquire_owned().await.map_err(internal)?;
            Ok([own, self.all.clone().acquire_owned().await.map_err(internal)?])
        };
        timeout(WAIT, both).await.map_err(|_| fail(Reason::Overloaded, "other statements are still running"))?
    }
}
