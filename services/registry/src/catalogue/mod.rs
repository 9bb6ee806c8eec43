//! Puts capabilities into the database: the only reader of manifests.
//!
//! A version is published with its package and its server's tool list, so that listing starts no child and a
//! supervisor needs no access to the operator's directory.

mod admit;
mod grpc;
mod install;
mod listings;
mod loader;
pub mod packages;
mod reach;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use capmesh_platform::{
    Lifecycle,
    cache::Cache,
    error::{Reason, fail},
    shares::{Bounds, Shares},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout_at},
};

use self::{admit::Candidate, loader::Loader};
use crate::{Result, view::Offer};

/// How long after start-up a request still waits for the first load, rather than see a part of the catalogue.
const FIRST_LOAD_WAIT: Duration = Duration::from_secs(20);
const WAITING_RELOADS: usize = 8;
const INSTALLS: Bounds = Bounds::per_tenant("running installs", 1, 8);

pub struct Catalogue {
    loaded: watch::Receiver<bool>,
    started: Instant,
    reloads: mpsc::Sender<oneshot::Sender<Result<()>>>,
    installs: Shares,
    /// Sessions that need the same list of a server share one request for it.
    asking: Shares,
    /// By a digest of the subject's secrets.
    personal: Cache<(Instant, Arc<Offer>)>,
    /// Recent tries to list a server with someone's secrets.
    tries: Cache<(Instant, Result<()>)>,
}

/// Fails on a built-in with an error, and on a directory that cannot be read.
pub fn prepare(builtins: &[&str], dir: Option<PathBuf>, lifecycle: &Lifecycle) -> anyhow::Result<(Catalogue, Loader)> {
    if let Some(dir) = &dir {
        dir.read_dir().with_context(|| format!("cannot read the capabilities directory {}", dir.display()))?;
    }
    let builtins = builtins.iter().map(|manifest| Candidate::builtin(manifest)).collect::<anyhow::Result<_>>()?;
    let (reloads, requests) = mpsc::channel(WAITING_RELOADS);
    let (announce, loaded) = watch::channel(false);
    let catalogue = Catalogue {
        loaded,
        started: Instant::now(),
        reloads,
        installs: Shares::new(INSTALLS),
        asking: Shares::new(Bounds::one_at_a_time("requests for a list of tools", "server")),
        personal: Cache::new(128 << 20),
        tries: Cache::new(16 << 20),
    };
    Ok((catalogue, Loader { builtins, dir, requests, loaded: announce, not_ready: Some(lifecycle.not_ready()) }))
}

impl Catalogue {
    pub async fn first_load(&self) {
        if !*self.loaded.borrow() {
            let _ = timeout_at(self.started + FIRST_LOAD_WAIT, self.loaded.clone().wait_for(|loaded| *loaded)).await;
        }
    }

    async fn reload(&self) -> Result<()> {
        let (done, result) = oneshot::channel();
        let busy = |_| fail(Reason::Overloaded, format!("{WAITING_RELOADS} reloads are waiting already"));
        self.reloads.try_send(done).map_err(busy)?;
        result.await.map_err(|_| fail(Reason::ServiceUnavailable, "the registry is stopping"))?
    }
}
