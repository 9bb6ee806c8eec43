//! A tenant's Markdown notes, and the `corpus_*` ops that read them within a session's scope.

mod comments;
pub mod edit;
mod front_matter;
mod grep;
mod list;
mod map;
mod names;
mod note;
mod ops;
pub mod shelf;
mod view;
mod words;

use std::time::Duration;

use capmesh_platform::{heavy, identity::Scope, shares::Share};
pub use ops::invoke;

use crate::{Providers, fault::Fault};

const SLOT_WAIT: Duration = Duration::from_secs(10);

/// Corpus work reads and writes many notes, so it is heavy however small the request.
async fn slot(providers: &Providers, tenant: &Scope) -> Result<Share, Fault> {
    let slot = providers.corpus_work.wait(tenant, SLOT_WAIT).await;
    heavy::begin().await;
    slot.map_err(|refusal| Fault::Unavailable(refusal.message().into()))
}
