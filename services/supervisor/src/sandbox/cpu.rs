//! A tenant's share of the processor: one cgroup above all of its sandboxes, with the same weight as every other's.
//!
//! Weights divide time, but whoever wakes may still wait some milliseconds for a spinning process's turn to end. So a
//! tenant that keeps using more than its allowance moves to the kernel's idle class, which gives way at once and has
//! all the time that nobody else wants. If that is less than the allowance, the tenant comes back, so it never starves.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::stillness::Stillness;
use crate::folders::entries;

pub const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// In cores.
const ALLOWANCE: f64 = 0.5;
/// Processor seconds that a tenant can save up.
const BURST: f64 = 0.5;
/// Of the times in `/proc/PID/stat`, on every architecture that the sandbox runs on.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    V1,
    V2,
}

/// Removed with its last sandbox.
pub struct Share {
    pub dir: PathBuf,
    pub stillness: Arc<Stillness>,
    version: Version,
    account: Mutex<Account>,
}

struct Account {
    reviewed: Instant,
    /// In processor seconds, as is `credit`.
    used: f64,
    credit: f64,
    gives_way: bool,
}

impl Account {
    fn new(now: Instant) -> Self {
        Self { reviewed: now, used: 0.0, credit: BURST, gives_way: false }
    }

    /// Gives the new verdict, if it has changed.
    fn review(&mut self, now: Instant, used: f64) -> Option<bool> {
        let earned = ALLOWANCE * (now - self.reviewed).as_secs_f64();
        // A sum over processes falls when a sandbox ends.
        self.credit = (self.credit + earned - (used - self.used).max(0.0)).clamp(0.0, BURST);
        (self.reviewed, self.used) = (now, used);
        let changes = if self.gives_way { self.credit >= BURST } else { self.credit <= 0.0 };
        self.gives_way ^= changes;
        changes.then_some(self.gives_way)
    }
}

impl Share {
    pub fn create(dir: PathBuf, version: Version) -> io::Result<Self> {
        fs::create_dir(&dir)?;
        Ok(Self { dir, stillness: Arc::default(), version, account: Account::new(Instant::now()).into() })
    }

    /// Blocks.
    pub fn review(&self) {
        let mut account = self.account.lock();
        let used = match self.stillness.has_lasted_since(account.reviewed) {
            true => account.used,
            false => {
                self.stillness.review(|| self.processes().collect());
                self.used()
            }
        };
        let Some(gives_way) = account.review(Instant::now(), used) else { return };
        // Before Linux 5.15 the least weight has to do.
        let (file, least, usual) = match self.version {
            Version::V1 => ("cpu.shares", "2", "1024"),
            Version::V2 => ("cpu.weight", "1", "100"),
        };
        let set = fs::write(self.dir.join("cpu.idle"), if gives_way { "1" } else { "0" })
            .or_else(|_| fs::write(self.dir.join(file), if gives_way { least } else { usual }));
        if let Err(error) = set {
            tracing::warn!(%error, cgroup = %self.dir.display(), "cannot change a tenant's share of the processor");
        }
    }

    fn used(&self) -> f64 {
        let read = |file: &str| fs::read_to_string(self.dir.join(file)).ok();
        let counted = match self.version {
            Version::V2 => read("cpu.stat").and_then(|stat| {
                Some(stat.lines().find_map(|line| line.strip_prefix("usage_usec "))?.parse::<f64>().ok()? / 1e6)
            }),
            // There only where both controllers are mounted together.
            Version::V1 => read("cpuacct.usage").and_then(|usage| Some(usage.trim().parse::<f64>().ok()? / 1e9)),
        };
        counted.unwrap_or_else(|| self.processes().filter_map(used_by).sum())
    }

    fn processes(&self) -> impl Iterator<Item = i32> {
        subgroups(&self.dir).flat_map(|sandbox| members(&sandbox))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        remove(&self.dir);
    }
}

/// A process's own time, and that of the children that it has waited for.
fn used_by(pid: i32) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4);
    Some(times.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND)
}

pub fn members(cgroup: &Path) -> Vec<i32> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).collect()
}

fn subgroups(cgroup: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(cgroup)
        .filter(|entry| entry.file_name().is_some_and(|name| name.to_string_lossy().starts_with(super::cgroup::PREFIX)))
}

/// With its sandboxes' cgroups. The kernel refuses to remove one that is in use.
pub fn remove(cgroup: &Path) {
    subgroups(cgroup).chain([cgroup.to_owned()]).for_each(|dir| drop(fs::remove_dir(dir)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_gives_way_while_it_gets_more_than_its_allowance() {
        let (mut now, mut used) = (Instant::now(), 0.0);
        let mut account = Account::new(now);
        let mut after = |reviews: usize, cores: f64| {
            let review = |_| {
                (now, used) = (now + REVIEW_PERIOD, used + cores * REVIEW_PERIOD.as_secs_f64());
                account.review(now, used)
            };
            (0..reviews).filter_map(review).collect::<Vec<_>>()
        };
        assert_eq!([after(100, 0.4), after(1, 2.0), after(100, 0.0)], [[false; 0]; 3]);
        assert_eq!(after(100, 2.0), [true]);
        assert_eq!(after(100, 0.6), [false; 0]);
        assert_eq!(after(5, 0.0), [false]);
    }
}
