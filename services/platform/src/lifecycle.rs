//! A process's readiness, and the order in which it stops.

use std::time::Duration;

use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The longest wait for calls in flight, and then again for background tasks.
const DRAIN: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub struct Lifecycle {
    pending: watch::Sender<usize>,
    draining: CancellationToken,
    stopping: CancellationToken,
    work: TaskTracker,
    background: TaskTracker,
}

/// Health is NOT_SERVING until every one of these is dropped.
pub struct NotReady(watch::Sender<usize>);

impl Drop for NotReady {
    fn drop(&mut self) {
        self.0.send_modify(|pending| *pending -= 1);
    }
}

impl Lifecycle {
    pub fn not_ready(&self) -> NotReady {
        self.pending.send_modify(|pending| *pending += 1);
        NotReady(self.pending.clone())
    }

    pub async fn ready(&self) {
        // The sender is our own, so the channel cannot close.
        let _ = self.pending.subscribe().wait_for(|pending| *pending == 0).await;
    }

    /// Runs work that may outlive its request. Shutdown waits for it while every service still answers.
    pub fn spawn_work<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.work.spawn(work)
    }

    /// Runs a task that watches [`Self::stopping`] and then tidies up. Shutdown waits for it.
    pub fn spawn_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn(task);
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
        for (signal, tracker, what) in
            [(&self.draining, &self.work, "calls in flight"), (&self.stopping, &self.background, "background tasks")]
        {
            signal.cancel();
            tracker.close();
            if timeout(DRAIN, tracker.wait()).await.is_err() {
                tracing::warn!("gave up on {what} after {DRAIN:?}");
            }
        }
    }
}
