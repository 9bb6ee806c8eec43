//! A tenant's Markdown notes, and the `corpus_*` ops that read them within a session's scope.

mod comments;
mod front_matter;
mod grep;
mod map;
mod names;
mod note;
mod ops;
mod search;
pub mod shelf;
mod view;
mod words;

use std::time::Duration;

pub use ops::invoke;
use tokio::{sync::SemaphorePermit, time::timeout};

use crate::{Providers, fault::Fault};

const SLOT_WAIT: Duration = Duration::from_secs(10);

async fn slot(providers: &Providers) -> Result<SemaphorePermit<'_>, Fault> {
    let busy = |_| Fault::Unavailable(format!("other corpus work took every connection for {SLOT_WAIT:?}"));
    timeout(SLOT_WAIT, providers.corpus_slots.acquire()).await.map_err(busy)?.map_err(Fault::outage)
}
