//! Lets messages that are ready at the same time leave in one write.
//!
//! tokio runs a woken task next. So a writer would send each message alone, as soon as it is queued, though the tasks
//! behind it are about to queue theirs. Calls that leave together also come back together, and then share commits.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::Poll,
};

use futures::{pending, poll};
use hyper::rt::Executor;
use tokio::task::yield_now;

/// A lone call under `up` counts as up to four requests. Yielding for it would only wake another thread.
const REQUESTS_OF_ONE_CALL: usize = 4;

static REQUESTS: AtomicUsize = AtomicUsize::new(0);

/// Counts as an RPC that this process serves, until it is dropped. One that only waits counts too, so beside a few slow
/// calls a lone one pays for yields that gather nothing: some microseconds each.
pub struct InFlight(());

pub fn in_flight() -> InFlight {
    REQUESTS.fetch_add(1, Relaxed);
    InFlight(())
}

impl Drop for InFlight {
    fn drop(&mut self) {
        REQUESTS.fetch_sub(1, Relaxed);
    }
}

/// For a writer that has just been woken: in a busy process, the other tasks that are ready run first. No timer is involved.
pub async fn gather() {
    if REQUESTS.load(Relaxed) > REQUESTS_OF_ONE_CALL {
        yield_now().await;
    }
}

/// Runs an HTTP/2 connection, and [gathers](gather) each time that it is woken.
pub(crate) async fn gathering<F: Future>(connection: F) -> F::Output {
    let mut connection = pin!(connection);
    loop {
        if let Poll::Ready(ended) = poll!(&mut connection) {
            return ended;
        }
        pending!();
        gather().await;
    }
}

/// Runs the tasks of a client's connection with [`gathering`].
pub(crate) struct Gathering;

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Gathering {
    fn execute(&self, task: F) {
        tokio::spawn(gathering(task));
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn messages_of_tasks_that_are_ready_together_leave_in_one_write() {
        let (queue, mut queued) = mpsc::channel(32);
        let writer = tokio::spawn(gathering(async move {
            let mut write = Vec::new();
            queued.recv_many(&mut write, 32).await
        }));
        let _requests = [(); 32].map(|()| in_flight());
        // From the worker, where a woken task jumps the queue.
        tokio::spawn(async move {
            for queue in std::iter::repeat_n(queue, 32) {
                tokio::spawn(async move { queue.try_send(()) });
            }
        });
        assert_eq!(writer.await.unwrap(), 32);
    }
}
