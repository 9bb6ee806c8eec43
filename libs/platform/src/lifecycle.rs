//! A process's readiness, and the order in which it stops.

use std::{
    panic::AssertUnwindSafe,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};
use tonic::Status;
use tracing::Instrument;

use crate::{
    account::{self, Account},
    error::{Reason, fail},
    heavy,
};

/// The longest wait for background tasks, and by default for calls in flight.
const DRAIN: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub struct Lifecycle {
    pending: watch::Sender<usize>,
    outages: Arc<Outages>,
    draining: CancellationToken,
    stopping: CancellationToken,
    work: TaskTracker,
    background: TaskTracker,
    drain: Arc<OnceLock<Duration>>,
}

/// Health is NOT_SERVING until every one of these is dropped.
pub struct NotReady(watch::Sender<usize>);

impl Drop for NotReady {
    fn drop(&mut self) {
        self.0.send_modify(|pending| *pending -= 1);
    }
}

/// How many have found that the database takes no writes. Every call reads this, so it is no lock.
#[derive(Default)]
struct Outages {
    count: AtomicUsize,
    changed: watch::Sender<()>,
}

/// Health is NOT_SERVING, and no call starts, until every one of these is dropped.
pub(crate) struct Outage(Arc<Outages>);

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Relaxed);
        self.0.changed.send_replace(());
    }
}

struct Detaching<T: 'static> {
    /// `None` once it has ended.
    work: Option<(BoxFuture<'static, T>, TaskTrackerToken)>,
    account: Account,
    is_heavy: bool,
}

impl<T> Future for Detaching<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let polled = self.work.as_mut().map_or(Poll::Pending, |(work, _)| work.poll_unpin(context));
        self.work.take_if(|_| polled.is_ready());
        self.is_heavy = heavy::is_on();
        polled
    }
}

impl<T> Drop for Detaching<T> {
    fn drop(&mut self) {
        let (Some((work, tracked)), is_heavy) = (self.work.take(), self.is_heavy) else { return };
        tokio::spawn(self.account.clone().scope(heavy::task(async move {
            if is_heavy {
                heavy::begin().await;
            }
            work.await;
            drop(tracked);
        })));
    }
}

impl Lifecycle {
    pub(crate) fn database_outage(&self) -> Outage {
        self.outages.count.fetch_add(1, Relaxed);
        self.outages.changed.send_replace(());
        Outage(self.outages.clone())
    }

    /// For work that must not start unless it can be recorded.
    pub fn check_database(&self) -> Result<(), Status> {
        match self.outages.count.load(Relaxed) {
            0 => Ok(()),
            _ => Err(fail(Reason::CheckFailed, "the database takes no writes, so the call could not be recorded")),
        }
    }

    /// Resolves when [`Self::is_serving`] is no longer `known`. For a process that has been ready.
    pub(crate) async fn serving_changed(&self, known: bool) {
        let mut outages = self.outages.changed.subscribe();
        while self.is_serving() == known {
            tokio::select! {
                _ = outages.changed() => {}
                () = self.draining(), if known => {}
            }
        }
    }

    pub fn not_ready(&self) -> NotReady {
        self.pending.send_modify(|pending| *pending += 1);
        NotReady(self.pending.clone())
    }

    pub async fn ready(&self) {
        // The sender is our own, so the channel cannot close.
        let _ = self.pending.subscribe().wait_for(|pending| *pending == 0).await;
    }

    pub fn is_serving(&self) -> bool {
        *self.pending.borrow() == 0 && self.outages.count.load(Relaxed) == 0 && !self.draining.is_cancelled()
    }

    /// Sets how long shutdown waits for the calls in flight.
    pub fn drain_for(&self, longest: Duration) {
        self.drain.get_or_init(|| longest);
    }

    /// Runs work that may outlive its request, in that request's trace and on its account.
    /// Shutdown waits for it while every service still answers.
    pub fn spawn_work<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.work.spawn(account::inherit(work).in_current_span())
    }

    /// As [`Self::spawn_work`], but the work gets a task of its own only if the future is dropped before its end.
    /// That spares two changes of task. `None` stands for a panic.
    pub fn run_work<T: 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let work = AssertUnwindSafe(work).catch_unwind().map(Result::ok).boxed();
        Detaching { work: Some((work, self.work.token())), account: Account::current(), is_heavy: heavy::is_on() }
    }

    /// As [`Self::spawn_work`], for a connection, whose requests each have an account of their own.
    pub fn spawn_connection(&self, connection: impl Future<Output = ()> + Send + 'static) {
        self.work.spawn(connection);
    }

    /// Runs a task that ends by itself, or that watches [`Self::stopping`] and then tidies up. Shutdown waits for it.
    pub fn spawn_background<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.background.spawn(task)
    }

    /// Runs a task that is simply dropped at shutdown.
    pub fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Resolves when the listeners for users must take no more requests.
    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    /// Resolves when the calls in flight are done.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Drains the calls in flight, then stops the background tasks.
    pub async fn shut_down(&self) {
        for (signal, tracker, longest, what) in [
            (&self.draining, &self.work, *self.drain.get().unwrap_or(&DRAIN), "calls in flight"),
            (&self.stopping, &self.background, DRAIN, "background tasks"),
        ] {
            signal.cancel();
            tracker.close();
            if timeout(longest, tracker.wait()).await.is_err() {
                tracing::warn!("gave up on {what} after {longest:?}");
            }
        }
        crate::trace::flush().await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_whose_caller_has_gone_runs_on_its_account_and_shutdown_waits_for_it() {
        let (lifecycle, (report, mut reported)) = (Lifecycle::default(), oneshot::channel());
        let work = async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            report.send(Account::current().party)
        };
        let begun = Account::of_calls("acme").scope(async { lifecycle.run_work(work).now_or_never() }).await;
        assert!(begun.is_none());
        lifecycle.shut_down().await;
        assert_eq!(&*reported.try_recv().unwrap(), "acme");
    }
}
