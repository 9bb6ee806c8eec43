//! Group commit: items that wait together are served by one statement or one RPC.
//!
//! A lane serves one batch at a time, and the next batch is what has arrived meanwhile. So a lone item waits for no timer.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};
use tonic::Status;
use tracing::{Instrument, Span};

use crate::{
    error::internal,
    gather::gather,
    shares::{Bounds, Share, Shares},
};

/// A larger item would hold up the others of its batch, so its caller must serve it alone.
pub const MAX_ITEM_BYTES: usize = 16 << 10;
const MAX_ITEMS: usize = 256;
/// A quarter of a batch, so that a tenant's flood leaves room in the next one.
const PLACES: Bounds = Bounds::per_tenant("places in a batch of writes", MAX_ITEMS / 4, usize::MAX);
const PLACE_WAIT: Duration = Duration::from_secs(30);
/// After this a lane that tenants share goes on without its batch, which may be waiting for a lock.
pub const SHARED: Duration = Duration::from_millis(100);
/// The same for one tenant's lane. Its next batch would only wait for the same lock, on one more connection.
pub const OF_ONE_TENANT: Duration = Duration::from_secs(30);
/// PostgreSQL's `lock_timeout` for a batch of several tenants, of which one may have its rows locked for long.
pub const SHARED_LOCK_WAIT: &str = "200ms";

type Serve<L, T, R> = dyn Fn(L, Vec<T>) -> BoxFuture<'static, Result<Vec<R>, Status>> + Send + Sync;

pub struct Batches<L, T, R> {
    /// A lane is here for as long as a task serves it.
    lanes: Mutex<HashMap<L, Vec<Waiting<T, R>>>>,
    places: Shares,
    patience: Duration,
    turns: Option<Turns<L>>,
    serve: Box<Serve<L, T, R>>,
}

/// For lanes of several [`Batches`] whose statements take the same lock in PostgreSQL. A batch that waited there could not
/// grow meanwhile, so a lane waits here, and forms its batch when it has its turn. Clones share their turns.
#[derive(Clone)]
pub struct Turns<L> {
    locks: Shares,
    name: fn(&L) -> String,
    patience: Duration,
}

impl<L> Turns<L> {
    /// Lanes with the same name take turns. A turn only saves work and guards nothing, so after `patience` a lane goes on
    /// without one.
    pub fn new(name: fn(&L) -> String, patience: Duration) -> Self {
        Self { locks: Shares::new(Bounds::one_at_a_time("batches at once", "lane")), name, patience }
    }

    fn wait(&self, lane: &L) -> impl Future<Output = Option<Share>> + use<'_, L> {
        let name = (self.name)(lane);
        async move { self.locks.wait(&name, self.patience).await.ok() }
    }
}

struct Waiting<T, R> {
    item: T,
    answer: oneshot::Sender<Result<R, Status>>,
    span: Span,
    place: Share,
}

impl<L: Clone + Eq + Hash + Send + 'static, T: Send + 'static, R: Send + 'static> Batches<L, T, R> {
    /// `patience` is [`SHARED`] or [`OF_ONE_TENANT`]. `serve` answers each item, in their order.
    /// It runs on the mesh's own account, and in the first item's trace.
    pub fn new<F>(patience: Duration, serve: impl Fn(L, Vec<T>) -> F + Send + Sync + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<Vec<R>, Status>> + Send + 'static,
    {
        Self::with(patience, None, serve)
    }

    /// For lanes of one tenant each.
    pub fn in_turns<F>(turns: Turns<L>, serve: impl Fn(L, Vec<T>) -> F + Send + Sync + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<Vec<R>, Status>> + Send + 'static,
    {
        Self::with(OF_ONE_TENANT, Some(turns), serve)
    }

    fn with<F>(
        patience: Duration,
        turns: Option<Turns<L>>,
        serve: impl Fn(L, Vec<T>) -> F + Send + Sync + 'static,
    ) -> Arc<Self>
    where
        F: Future<Output = Result<Vec<R>, Status>> + Send + 'static,
    {
        let serve = Box::new(move |lane, items| serve(lane, items).boxed());
        Arc::new(Self { lanes: Mutex::default(), places: Shares::new(PLACES), patience, turns, serve })
    }

    /// An error may be another item's fault, and does not say whether the batch had its effect.
    pub async fn submit(self: &Arc<Self>, lane: L, tenant: &str, item: T) -> Result<R, Status> {
        let (place, (answer, answered)) = (self.places.wait(tenant, PLACE_WAIT).await?, oneshot::channel());
        let waiting = Waiting { item, answer, span: Span::current(), place };
        self.lanes.lock().entry(lane).or_insert_with_key(|lane| self.open(lane.clone())).push(waiting);
        answered.await.unwrap_or_else(|_| Err(internal("a batch left an item without an answer")))
    }

    fn open(self: &Arc<Self>, lane: L) -> Vec<Waiting<T, R>> {
        let this = self.clone();
        tokio::spawn(async move {
            loop {
                // Kept until the batch is answered.
                let _turn = OptionFuture::from(this.turns.as_ref().map(|turns| turns.wait(&lane))).await;
                gather().await;
                let Some(batch) = this.next_batch(&lane) else { return };
                // In a task of its own, so that not even a panic in it can leave the lane unserved.
                let _ = timeout(this.patience, tokio::spawn(this.clone().answer(lane.clone(), batch))).await;
            }
        });
        Vec::new()
    }

    fn next_batch(&self, lane: &L) -> Option<Vec<Waiting<T, R>>> {
        let mut lanes = self.lanes.lock();
        let waiting = lanes.get_mut(lane)?;
        if waiting.is_empty() {
            return lanes.remove(lane).and(None);
        }
        Some(waiting.drain(..waiting.len().min(MAX_ITEMS)).collect())
    }

    async fn answer(self: Arc<Self>, lane: L, mut batch: Vec<Waiting<T, R>>) {
        batch.retain(|waiting| !waiting.answer.is_closed());
        let Some(span) = batch.first().map(|first| first.span.clone()) else { return };
        let (items, waiters): (Vec<_>, Vec<_>) = batch.into_iter().map(|it| (it.item, (it.answer, it.place))).unzip();
        let mut served = (self.serve)(lane, items).instrument(span).await.map(Vec::into_iter);
        for (answer, _place) in waiters {
            let own = served.as_mut().map(Iterator::next).map_err(|failure| failure.clone());
            own.transpose().map(|own| answer.send(own));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_flood_shares_batches_and_leaves_room_for_a_newcomer() {
        // Each item learns its own number, and the number of its batch.
        let served = Mutex::new(0);
        let batches = Batches::new(SHARED, move |(), items: Vec<usize>| {
            *served.lock() += 1;
            let batch = *served.lock();
            async move { Ok(items.into_iter().map(|item| (item, batch)).collect()) }
        });
        let answers =
            join_all((0..1000).map(|item| batches.submit((), if item < 999 { "loud" } else { "quiet" }, item)));
        let (items, numbers): (Vec<_>, Vec<_>) = answers.await.into_iter().map(Result::unwrap).unzip();
        assert_eq!(items, Vec::from_iter(0..1000));
        assert!(numbers[999] <= 2 && numbers[998] < 100, "{numbers:?}");
    }

    #[tokio::test]
    async fn a_batch_grows_until_its_turn_and_does_not_wait_for_ever() {
        let turns = Turns::new(|lane: &&str| lane.to_string(), OF_ONE_TENANT);
        // Each item learns the size of its batch.
        let sizes = async |_, items: Vec<()>| Ok(vec![items.len(); items.len()]);
        let batches = Batches::in_turns(turns.clone(), sizes);
        let taken = turns.wait(&"acme").await;
        let mut first = batches.submit("acme", "acme", ()).boxed();
        assert!(timeout(SHARED / 2, &mut first).await.is_err());
        assert_eq!(batches.submit("bolt", "bolt", ()).await.unwrap(), 1);
        let impatient = Batches::in_turns(Turns { patience: SHARED / 10, ..turns.clone() }, sizes);
        assert_eq!(impatient.submit("acme", "acme", ()).await.unwrap(), 1);

        let (first, second, ()) = tokio::join!(first, batches.submit("acme", "acme", ()), async { drop(taken) });
        assert_eq!((first.unwrap(), second.unwrap()), (2, 2));
    }

    #[tokio::test]
    async fn a_batch_that_hangs_or_panics_does_not_stop_its_lane() {
        let batches = Batches::new(SHARED, |(), items: Vec<&'static str>| async move {
            assert_ne!(items, ["panics"]);
            if items == ["hangs"] {
                std::future::pending::<()>().await;
            }
            Ok(items)
        });
        assert!(batches.submit((), "acme", "panics").await.is_err());
        let mut hanging = batches.submit((), "acme", "hangs").boxed();
        assert!(timeout(SHARED / 2, &mut hanging).await.is_err());
        assert_eq!(batches.submit((), "acme", "next").await.unwrap(), "next");
    }
}
