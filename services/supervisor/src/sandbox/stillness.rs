//! Tells cheaply that none of a tenant's processes has run, so that their use of memory, disk and processor need not be read again.
//!
//! Only a process that runs can start another. So while the processor clocks of all known processes stand still, there are no others.

use std::time::{Duration, Instant};

use nix::{time::clock_getcpuclockid, unistd::Pid};
use parking_lot::Mutex;

/// After this, everything is read again all the same.
const LONGEST: Duration = Duration::from_secs(30);
/// All of a tenant's sandboxes ask, so they share one reading of the clocks for this long.
const SHARED: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Stillness(Mutex<State>);

#[derive(Default)]
struct State {
    /// The processes, each with its clock if that could be read.
    clocks: Vec<(i32, Option<Duration>)>,
    /// When a new list of the processes showed that these are all, and that none had run since the reading before.
    since: Option<Instant>,
    /// When the clocks were last found to stand still.
    confirmed: Option<Instant>,
}

impl Stillness {
    /// Whether no process has run from `time` until at most [`SHARED`] ago.
    pub fn has_lasted_since(&self, time: Instant) -> bool {
        let mut state = self.0.lock();
        if state.since.is_none_or(|since| since > time || since.elapsed() >= LONGEST) {
            return false;
        }
        if state.confirmed.is_none_or(|confirmed| confirmed.elapsed() >= SHARED) {
            state.confirmed = Some(Instant::now()).filter(|_| state.stands_still());
        }
        state.confirmed.is_some()
    }

    /// Notices that the processes have stopped running, or run again. Blocks.
    /// It lists the processes only if the known ones have not run, or one has ended.
    pub fn review(&self, list: impl FnOnce() -> Vec<i32>) {
        let mut state = self.0.lock();
        let is_still = state.clocks.is_empty() || state.stands_still();
        let has_ended = state.clocks.iter().any(|(_, clock)| clock.is_none());
        let pids = if is_still || has_ended { list() } else { state.clocks.iter().map(|(pid, _)| *pid).collect() };
        let clocks: Vec<_> = pids.into_iter().map(|pid| (pid, clock(pid))).collect();
        *state = State { since: (is_still && clocks == state.clocks).then(Instant::now), clocks, confirmed: None };
    }

    /// For after a process has joined from outside.
    pub fn end(&self) {
        *self.0.lock() = State::default();
    }
}

impl State {
    fn stands_still(&self) -> bool {
        !self.clocks.is_empty() && self.clocks.iter().all(|(pid, known)| known.is_some() && clock(*pid) == *known)
    }
}

/// The processor time of all its threads.
fn clock(pid: i32) -> Option<Duration> {
    clock_getcpuclockid(Pid::from_raw(pid)).and_then(|clock| clock.now()).ok().map(Into::into)
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        process::{Child, Command, Stdio},
    };

    use super::*;

    fn cat() -> Child {
        Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    }

    fn stir(cat: &mut Child) {
        cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    /// Gives a time since which no process has run.
    fn settle(stillness: &Stillness, cats: &[&Child]) -> Instant {
        for _ in 0..500 {
            std::thread::sleep(Duration::from_millis(20));
            stillness.review(|| cats.iter().map(|cat| cat.id() as i32).collect());
            let now = Instant::now();
            if stillness.has_lasted_since(now) {
                return now;
            }
        }
        panic!("the processes never stood still");
    }

    #[test]
    fn stillness_ends_when_a_process_runs_joins_or_ends() {
        let (stillness, before, mut first, mut second) = (Stillness::default(), Instant::now(), cat(), cat());
        let within = settle(&stillness, &[&first]);
        assert!(!stillness.has_lasted_since(before));
        stir(&mut first);
        std::thread::sleep(SHARED);
        assert!(!stillness.has_lasted_since(within));

        // As if the first had started the second.
        let within = settle(&stillness, &[&first, &second]);
        stir(&mut second);
        std::thread::sleep(SHARED);
        assert!(!stillness.has_lasted_since(within));

        let within = settle(&stillness, &[&first, &second]);
        stillness.end();
        assert!(!stillness.has_lasted_since(within));

        let within = settle(&stillness, &[&first, &second]);
        second.wait().unwrap();
        std::thread::sleep(SHARED);
        assert!(!stillness.has_lasted_since(within));
        settle(&stillness, &[&first]);
        first.wait().unwrap();
    }

    #[test]
    fn processes_that_cannot_be_listed_or_read_never_count_as_still() {
        for pids in [vec![], vec![i32::MAX >> 4]] {
            let stillness = Stillness::default();
            (0..3).for_each(|_| stillness.review(|| pids.clone()));
            assert!(!stillness.has_lasted_since(Instant::now()));
        }
    }
}
