//! The capabilities, and each tenant's [`View`] of them. It is the only reader of manifests.
//!
//! A version is published with its package and its server's tool list, so that listing starts no child and a
//! supervisor needs no access to the operator's directory.

mod admit;
mod changes;
mod info;
mod install;
mod items;
mod listings;
mod live;
mod loader;
mod packages;
pub mod policy;
mod reach;
mod settings;
mod trial;
mod view;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use capmesh_platform::{
    cache::Cache,
    error::{Reason, fail},
    pool::Pool,
    shares::{Bounds, Shares},
    sweep::Sweep,
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout_at},
};

use self::{admit::Candidate, loader::Loader};
pub use self::{
    changes::unknown_tenant,
    view::{
        Audience, Entry, Grant, LiveTool, Offer, Offered, Offers, Reach, Role, TaskSupport, Tool, View, is_pinned,
        mirrored,
    },
};
use crate::{Base, Result, audit::Audit, cache::RowCache, events::Events, peers::Peers, stored::Stored};

/// How long after start-up a request still waits for the first load, rather than see a part of the catalogue.
const FIRST_LOAD_WAIT: Duration = Duration::from_secs(20);
const WAITING_RELOADS: usize = 8;
const INSTALLS: Bounds = Bounds::per_tenant("running installs", 1, 8);

pub struct Catalogue {
    pool: Pool,
    peers: Peers,
    stored: Arc<Stored>,
    audit: Arc<Audit>,
    events: Arc<Events>,
    pub views: RowCache<Arc<View>>,
    pub settings: RowCache<settings::Answer>,
    loaded: watch::Receiver<bool>,
    started: Instant,
    reloads: mpsc::Sender<oneshot::Sender<Result<()>>>,
    installs: Shares,
    /// Sessions that need the same list of a server share one request for it.
    asking: Shares,
    /// By a digest of the subject's secrets.
    personal: Cache<(Instant, Arc<Offer>)>,
    /// The resources and prompts of running children, by whom they were read for.
    live: Cache<Arc<Offers>>,
    /// Recent tries to list a server with someone's secrets.
    tries: Cache<(Instant, Result<()>)>,
}

/// What is loaded for all tenants.
pub struct Sources {
    builtins: Vec<Candidate>,
    dir: Option<PathBuf>,
}

impl Sources {
    /// Fails on a built-in with an error, and on a directory that cannot be read.
    pub fn read(builtins: &[&str], dir: Option<PathBuf>) -> anyhow::Result<Self> {
        if let Some(dir) = &dir {
            dir.read_dir().with_context(|| format!("cannot read the capabilities directory {}", dir.display()))?;
        }
        let builtins = builtins.iter().map(|manifest| Candidate::builtin(manifest)).collect::<anyhow::Result<_>>()?;
        Ok(Self { builtins, dir })
    }
}

impl Catalogue {
    pub fn start(Sources { builtins, dir }: Sources, base: &Base, events: Arc<Events>) -> Arc<Self> {
        let (reloads, requests) = mpsc::channel(WAITING_RELOADS);
        let (announce, loaded) = watch::channel(false);
        let Base { pool, peers, stored, audit, invalidation, lifecycle, .. } = base.clone();
        let catalogue = Arc::new(Self {
            pool,
            peers,
            stored,
            audit,
            events,
            views: RowCache::new(1 << 30, &invalidation),
            settings: RowCache::new(128 << 20, &invalidation),
            loaded,
            started: Instant::now(),
            reloads,
            installs: Shares::new(INSTALLS),
            asking: Shares::new(Bounds::one_at_a_time("requests for a list of tools", "server")),
            personal: Cache::new(128 << 20),
            live: Cache::new(128 << 20),
            tries: Cache::new(16 << 20),
        });
        let loader = Loader { builtins, dir, requests, loaded: announce, not_ready: Some(lifecycle.not_ready()) };
        lifecycle.spawn_until_stopped(loader.run(catalogue.clone()));
        catalogue
    }

    /// A version is spared for an hour, since it is stored before it is published, and calls may still be running on it
    /// after it is replaced.
    pub fn sweeps() -> [Sweep; 2] {
        let (hour, unused) =
            (Duration::from_secs(3600), "NOT EXISTS (SELECT FROM capabilities WHERE version = aged.version)");
        [("packages", "used_at"), ("listings", "updated_at")]
            .map(|(table, time)| Sweep::older_where(table, time, hour, unused, 1))
    }

    async fn first_load(&self) {
        if !*self.loaded.borrow() {
            let _ = timeout_at(self.started + FIRST_LOAD_WAIT, self.loaded.clone().wait_for(|loaded| *loaded)).await;
        }
    }

    pub async fn reload(&self) -> Result<()> {
        let (done, result) = oneshot::channel();
        let busy = |_| fail(Reason::Overloaded, format!("{WAITING_RELOADS} reloads are waiting already"));
        self.reloads.try_send(done).map_err(busy)?;
        result.await.map_err(|_| fail(Reason::ServiceUnavailable, "the registry is stopping"))?
    }
}
