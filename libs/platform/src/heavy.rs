//! Keeps large or costly work off the async workers, which every tenant's calls share.
//!
//! A task that meets such work calls [`begin`]. From then on each of its polls waits for one of its tenant's threads,
//! and runs while another thread takes the worker's place. So all that the task does with a large message is covered,
//! in whichever function or library that happens.

use std::{
    cell::RefCell,
    future::poll_fn,
    sync::LazyLock,
    task::{Context, Poll, ready},
    thread::available_parallelism,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use tokio::{task::block_in_place, time::sleep};
use tonic::Status;

use crate::{
    account::Account,
    contention,
    shares::{Bounds, Party, Share, Shares},
    time_slice,
};

/// Parsing or copying a message of this size takes about as long as a whole small call.
pub const LARGE_BYTES: usize = 64 << 10;
/// Well within tokio's 512 blocking threads.
const MAX_THREADS: usize = 64;
/// Work up to this length needs no rest.
const SHORT_WORK: Duration = Duration::from_millis(1);
const RESTS_PER_WORK: u32 = 7;
const LONGEST_REST: Duration = Duration::from_secs(1);

/// A task is never refused here, since it may have to record what a tool did. Its request was counted on arrival.
static THREADS: LazyLock<Shares> = LazyLock::new(|| {
    let half = half_the_cores().min(MAX_THREADS / 4);
    Shares::new(Bounds { waiting: usize::MAX, ..Bounds::per_tenant("threads", half, MAX_THREADS) })
});

pub fn half_the_cores() -> usize {
    available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))
}

#[derive(Clone, Default)]
enum Mode {
    /// No [`task`] is being polled on this thread, so there is nothing to move.
    #[default]
    Outside,
    Light,
    /// Heavy from the next poll on.
    Asked(Party),
    Heavy(Party),
}

thread_local! {
    static MODE: RefCell<Mode> = RefCell::default();
}

/// Makes the rest of the current task heavy.
pub async fn begin() {
    poll_fn(poll_begin).await;
}

pub async fn begin_if_large(bytes: usize) {
    if bytes > LARGE_BYTES {
        begin().await;
    }
}

pub(crate) fn poll_begin(context: &mut Context<'_>) -> Poll<()> {
    MODE.with_borrow_mut(|mode| match mode {
        Mode::Outside | Mode::Heavy(_) => Poll::Ready(()),
        Mode::Light | Mode::Asked(_) => {
            *mode = Mode::Asked(Account::current().party);
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
}

pub(crate) fn is_on() -> bool {
    MODE.with_borrow(|mode| matches!(mode, Mode::Asked(_) | Mode::Heavy(_)))
}

/// The current task now works for this party.
pub(crate) fn follow(party: &Party) {
    MODE.with_borrow_mut(|mode| {
        if let Mode::Asked(known) | Mode::Heavy(known) = mode {
            known.clone_from(party);
        }
    });
}

/// Wraps all that a task does for one request, so that [`begin`] has an effect in it. It starts as its creator is.
///
/// It needs the multi-threaded runtime, and must be polled whenever it is woken, since it may hold a thread's share then.
pub fn task<F: Future>(work: F) -> impl Future<Output = F::Output> + use<F> {
    let mut party = MODE.with_borrow(Mode::party);
    // Boxed once here, or each wrapper around it and the runtime would copy it again.
    let mut work = Box::pin(work);
    let mut waiting: Option<BoxFuture<'static, Result<Share, Status>>> = None;
    poll_fn(move |context| {
        // Within another one it would wait for the thread that the outer one has.
        if MODE.with_borrow(|mode| !matches!(mode, Mode::Outside)) {
            return work.as_mut().poll(context);
        }
        let (polled, mode) = match party.clone() {
            None => within(Mode::Light, || work.as_mut().poll(context)),
            Some(party) => {
                let own = party.clone();
                let wait =
                    waiting.get_or_insert_with(|| Box::pin(async move { THREADS.wait(&own, Duration::MAX).await }));
                let (thread, began) = (ready!(wait.as_mut().poll(context)), Instant::now());
                waiting = None;
                let poll = || within(Mode::Heavy(party), || work.as_mut().poll(context));
                let polled = off_worker(poll);
                thread.into_iter().for_each(|thread| rest(thread, began.elapsed()));
                polled
            }
        };
        party = mode.party();
        polled
    })
}

/// Runs `work` at once, while another thread takes the worker's place.
pub(crate) fn off_worker<T>(work: impl FnOnce() -> T) -> T {
    // In this order, so that the thread which takes over does not wait for this one.
    time_slice::long(|| block_in_place(work))
}

/// Counts work that another process does for the current account, such as storing a large value, as work of a thread.
pub async fn elsewhere<T>(bytes: usize, work: impl Future<Output = T>) -> T {
    let (began, done) = (Instant::now(), work.await);
    if bytes > LARGE_BYTES {
        rest(THREADS.overdraw(&Account::current().party, 1), began.elapsed());
    }
    done
}

/// Beside other tenants, a thread that has worked for long stays taken for a while. That also slows what feeds
/// the work and what follows from it, in children and in PostgreSQL.
fn rest(thread: Share, worked: Duration) {
    if worked > SHORT_WORK && contention::beside(thread.party()) {
        tokio::spawn(async move {
            sleep(LONGEST_REST.min(RESTS_PER_WORK * worked)).await;
            drop(thread);
        });
    }
}

impl Mode {
    fn party(&self) -> Option<Party> {
        match self {
            Self::Asked(party) | Self::Heavy(party) => Some(party.clone()),
            Self::Outside | Self::Light => None,
        }
    }
}

/// Also gives the mode that `poll` has left.
fn within<T>(mode: Mode, poll: impl FnOnce() -> T) -> (T, Mode) {
    /// Holds the outer mode, which a panic must put back too.
    struct Outer(Mode);
    impl Drop for Outer {
        fn drop(&mut self) {
            MODE.set(std::mem::take(&mut self.0));
        }
    }
    let _outer = Outer(MODE.replace(mode));
    (poll(), MODE.take())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::account::inherit;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn tasks_that_never_yield_stop_neither_the_worker_nor_another_tenant() {
        let spawn = |tenant: &str, work: Box<dyn FnOnce() + Send>| {
            tokio::spawn(Account::of_calls(tenant).scope(task(async move {
                begin().await;
                task(begin()).await;
                // What a heavy task starts is heavy too.
                tokio::spawn(inherit(async move { work() })).await.unwrap();
            })))
        };
        let (gates, blocked): (Vec<_>, Vec<_>) = (0..2 * MAX_THREADS)
            .map(|_| {
                let (gate, opened) = mpsc::channel::<()>();
                (gate, spawn("loud", Box::new(move || _ = opened.recv())))
            })
            .unzip();
        while THREADS.held_by("loud") == 0 {
            tokio::task::yield_now().await;
        }
        spawn("quiet", Box::new(|| {})).await.unwrap();
        tokio::spawn(async {}).await.unwrap();
        assert!(THREADS.held_by("loud") <= MAX_THREADS / 4);
        drop(gates);
        futures::future::try_join_all(blocked).await.unwrap();
    }

    #[tokio::test]
    async fn a_thread_stays_taken_after_long_work_beside_another_tenant() {
        contention::note("other");
        for (worked, held) in [(SHORT_WORK, 0), (LONGEST_REST, 1)] {
            rest(THREADS.overdraw("busy", 1), worked);
            assert_eq!(THREADS.held_by("busy"), held);
        }
    }
}
