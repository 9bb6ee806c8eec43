//! Invalidates caches through LISTEN/NOTIFY, so that a copy of what has not changed needs no read.
//!
//! Notices arrive in the order of their commits. So when a beat of our own comes back, every change that was committed
//! before it was sent has been heard. Without beats, as behind a transaction pooler, copies just run out.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use capmesh_platform::database::CHANGES;
use parking_lot::RwLock;
use sqlx::{
    PgPool,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::cache::MAX_AGE;

const BEAT: Duration = Duration::from_millis(200);
const BEAT_WAIT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

/// The span of time of which no change was missed.
#[derive(Default)]
pub struct Invalidation(RwLock<Option<(Instant, Instant)>>);

impl Invalidation {
    /// Whether every change between `moment` and a short while ago has been heard.
    pub fn all_since(&self, moment: Instant) -> bool {
        self.0.read().is_some_and(|(from, until)| from <= moment && until.elapsed() < MAX_AGE)
    }
}

/// `changed` gets each change's kind, which is `tenant`, `settings`, `session` or `key`, and its id.
pub async fn follow(state: Arc<Invalidation>, options: PgConnectOptions, changed: impl Fn(&str, &str)) {
    let mut reported = false;
    loop {
        let began = Instant::now();
        let Err(cause) = listen(&state, &options, &changed).await;
        if !reported || began.elapsed() > 2 * BEAT_WAIT {
            tracing::warn!(cause = format!("{cause:#}"), "no notices of changes arrive, so calls read the database");
        }
        reported = true;
        sleep(RETRY).await;
    }
}

async fn listen(
    state: &Invalidation,
    options: &PgConnectOptions,
    changed: &impl Fn(&str, &str),
) -> anyhow::Result<std::convert::Infallible> {
    let own = PgPoolOptions::new().max_connections(2).acquire_timeout(BEAT_WAIT).test_before_acquire(false);
    let own = own.connect_lazy_with(options.clone());
    let mut listener = PgListener::connect_with(&own).await?;
    timeout(BEAT_WAIT, listener.listen(CHANGES)).await??;
    let (from, name) = (Instant::now(), format!("beat {}", Uuid::new_v4()));
    loop {
        let sent = Instant::now();
        timeout(BEAT_WAIT, beat(changed, &own, &mut listener, &name)).await.context("a beat did not come back")??;
        *state.0.write() = Some((from, sent));
        sleep(BEAT).await;
    }
}

async fn beat(
    changed: &impl Fn(&str, &str),
    own: &PgPool,
    listener: &mut PgListener,
    name: &str,
) -> anyhow::Result<()> {
    sqlx::query("SELECT pg_notify($1, $2)").bind(CHANGES).bind(name).execute(own).await?;
    loop {
        let notice = listener.try_recv().await?.context("the connection broke")?;
        match notice.payload().split_once(' ').unwrap_or_default() {
            _ if notice.payload() == name => return Ok(()),
            (kind, id) => changed(kind, id),
        }
    }
}
