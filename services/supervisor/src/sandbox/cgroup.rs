//! A cgroup for each sandbox, below one for its tenant, where capmesh has a cgroup to divide.
//!
//! With v2 the kernel holds the memory limit exactly. With v1 only the cpu controller is used.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use anyhow::{Context, ensure};
use nix::unistd::{AccessFlags, access};
use parking_lot::Mutex;

use super::{
    Limits, bytes,
    cpu::{self, Share, Version},
    kernel::is_delegated,
    orphans,
    stillness::Stillness,
};
use crate::folders::entries;

pub(super) const PREFIX: &str = "child-";
/// A cgroup that limits its children can hold no process itself, so its processes move here.
const OWN_LEAF: &str = "capmesh";
/// As much as ten tenants: every call needs the host's threads.
const OWN_WEIGHT: &str = "1000";
/// A sandbox can fork while it is moved.
const MOVE_ROUNDS: usize = 8;

pub struct Cgroups {
    dir: PathBuf,
    version: Version,
    pub shares_cpu: bool,
    /// This process's, so that others leave its cgroups alone for as long as it lives.
    mark: String,
    tenants: Mutex<Tenants>,
}

#[derive(Default)]
struct Tenants {
    shares: HashMap<String, Weak<Share>>,
    /// Names are never used twice: an old share may still be on its way out.
    made: u64,
}

pub struct Cgroup {
    dir: PathBuf,
    pid: i32,
    limits: Limits,
    tenant: Arc<Share>,
}

fn own(is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let listed = fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut hierarchies = listed.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    hierarchies.find(|(controllers, _)| controllers.split(',').any(&is_wanted)).map(|(_, path)| path.to_owned())
}

/// This process's cgroup v2, if it is delegated and has the controllers.
pub fn delegated() -> Option<PathBuf> {
    let own = Path::new("/sys/fs/cgroup").join(own(str::is_empty)?);
    (is_delegated(&own) && has_controllers(&own, &["memory", "pids"])).then_some(own)
}

/// This process's cgroup in v1's cpu hierarchy, if it may make others below it.
pub fn own_v1() -> Option<PathBuf> {
    let own = Path::new("/sys/fs/cgroup/cpu").join(own(|controller| controller == "cpu")?);
    // In a container the hierarchy may be mounted from further down, so that the path leads to another cgroup.
    let is_own = cpu::members(&own).contains(&(std::process::id() as i32));
    (is_own && access(&own, AccessFlags::W_OK).is_ok()).then_some(own)
}

pub fn has_controllers(dir: &Path, wanted: &[&str]) -> bool {
    let listed = fs::read_to_string(dir.join("cgroup.controllers")).unwrap_or_default();
    wanted.iter().all(|wanted| listed.split_whitespace().any(|controller| controller == *wanted))
}

impl Cgroups {
    /// A directory that the operator names must work. One that is only found may be left alone.
    pub fn adopt(named: Option<&Path>, mark: &str) -> anyhow::Result<Option<Self>> {
        if let Some(dir) = named {
            return Self::take(dir, mark).map(Some).with_context(|| format!("cannot use the cgroup {}", dir.display()));
        }
        let unusable = |error: &anyhow::Error| tracing::warn!(%error, "cannot use this process's cgroup");
        let v2 = delegated().and_then(|dir| Self::take(&dir, mark).inspect_err(unusable).ok());
        let v1 = || {
            let cgroups = Self::new(&own_v1()?, Version::V1, true, mark);
            cgroups.share("").inspect_err(unusable).is_ok().then_some(cgroups)
        };
        Ok(v2.or_else(v1))
    }

    fn take(dir: &Path, mark: &str) -> anyhow::Result<Self> {
        ensure!(has_controllers(dir, &["memory", "pids"]), "it is no cgroup v2 with the memory and pids controllers");
        let members = cpu::members(dir);
        if members.contains(&(std::process::id() as i32)) {
            fs::create_dir_all(dir.join(OWN_LEAF))?;
            for pid in members {
                // It may have ended since. One that stays makes the next step fail.
                let _ = fs::write(dir.join(OWN_LEAF).join("cgroup.procs"), pid.to_string());
            }
        }
        let enable = |controllers: &str| fs::write(dir.join("cgroup.subtree_control"), controllers);
        enable("+memory +pids").context("cannot enable its controllers")?;
        // The kernel can refuse it, as when a member has a real-time thread.
        let shares_cpu = has_controllers(dir, &["cpu"]) && enable("+cpu").is_ok();
        if shares_cpu && dir.join(OWN_LEAF).exists() {
            fs::write(dir.join(OWN_LEAF).join("cpu.weight"), OWN_WEIGHT).context("cannot set the host's weight")?;
        }
        Ok(Self::new(dir, Version::V2, shares_cpu, mark))
    }

    /// Removes what a crash has left.
    fn new(dir: &Path, version: Version, shares_cpu: bool, mark: &str) -> Self {
        let is_stale = |name: &str| match name.rsplit_once('.') {
            Some((mark, _)) => orphans::is_orphaned(&mark.replace('_', ":")),
            // The first release had no cgroups for tenants.
            None => version == Version::V2 && name.starts_with(PREFIX),
        };
        let stale = entries(dir).filter(|path| path.file_name().is_some_and(|name| is_stale(&name.to_string_lossy())));
        stale.for_each(|cgroup| cpu::remove(&cgroup));
        // Some programs split /proc/self/cgroup at every colon.
        Self { dir: dir.to_owned(), version, shares_cpu, mark: mark.replace(':', "_"), tenants: Mutex::default() }
    }

    /// Blocks.
    pub fn confine(&self, pid: i32, tenant: &str, limits: Limits) -> anyhow::Result<Cgroup> {
        let share = self.share(tenant)?;
        let cgroup = Cgroup { dir: share.dir.join(format!("{PREFIX}{pid}")), pid, limits, tenant: share };
        fs::create_dir_all(&cgroup.dir).context("cannot make a cgroup")?;
        if self.version == Version::V2 {
            cgroup.set("memory.max", bytes(limits.memory_mb))?;
            // Absent where the kernel does not account for swap.
            let _ = cgroup.set("memory.swap.max", 0);
            cgroup.set("memory.oom.group", 1)?;
            cgroup.set("pids.max", limits.tasks())?;
        }
        cgroup.admit(pid)?;
        Ok(cgroup)
    }

    /// Moves a sandbox that was started ahead of its tenant. Blocks.
    pub fn hand_over(&self, cgroup: &mut Cgroup, tenant: &str) -> anyhow::Result<()> {
        let old = std::mem::replace(cgroup, self.confine(cgroup.pid, tenant, cgroup.limits)?);
        for _ in 0..MOVE_ROUNDS {
            for pid in cpu::members(&old.dir) {
                // It may have ended since.
                let _ = cgroup.admit(pid);
            }
        }
        ensure!(cpu::members(&old.dir).is_empty(), "its processes do not leave their cgroup");
        Ok(())
    }

    /// Blocks.
    pub fn review_shares(&self) {
        let mut live = Vec::new();
        self.tenants.lock().shares.retain(|_, share| share.upgrade().map(|share| live.push(share)).is_some());
        live.iter().filter(|_| self.shares_cpu).for_each(|share| share.review());
    }

    fn share(&self, tenant: &str) -> anyhow::Result<Arc<Share>> {
        let mut tenants = self.tenants.lock();
        if let Some(share) = tenants.shares.get(tenant).and_then(Weak::upgrade) {
            return Ok(share);
        }
        tenants.made += 1;
        let dir = self.dir.join(format!("{}.{}", self.mark, tenants.made));
        let share = Arc::new(Share::create(dir, self.version).context("cannot make a tenant's cgroup")?);
        if self.version == Version::V2 {
            fs::write(share.dir.join("cgroup.subtree_control"), "+memory +pids")
                .context("cannot enable controllers")?;
        }
        tenants.shares.insert(tenant.to_owned(), Arc::downgrade(&share));
        Ok(share)
    }
}

impl Cgroup {
    pub fn breach(&self) -> Option<String> {
        let events = fs::read_to_string(self.dir.join("memory.events")).ok()?;
        let kills = events.lines().find_map(|line| line.strip_prefix("oom_kill "))?;
        (kills != "0").then(|| self.limits.over_memory())
    }

    /// Of all its tenant's sandboxes, since they may share folders.
    pub fn stillness(&self) -> Arc<Stillness> {
        self.tenant.stillness.clone()
    }

    fn admit(&self, pid: i32) -> anyhow::Result<()> {
        self.set("cgroup.procs", pid as u64).inspect(|()| self.tenant.stillness.end())
    }

    fn set(&self, file: &str, value: u64) -> anyhow::Result<()> {
        fs::write(self.dir.join(file), value.to_string()).with_context(|| format!("cannot set {file}"))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.dir);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plain files stand in for the kernel's, so this shows what is written and not what it does.
    #[test]
    fn a_sandbox_s_cgroup_gets_its_limits_and_its_process() {
        let root = tempfile::tempdir().unwrap();
        let read = |file: &str| fs::read_to_string(root.path().join(file)).unwrap();
        assert!(Cgroups::adopt(Some(root.path()), "m").is_err());
        fs::write(root.path().join("cgroup.controllers"), "cpu memory pids\n").unwrap();
        fs::write(root.path().join("cgroup.procs"), format!("{}\n", std::process::id())).unwrap();
        let cgroups = Cgroups::adopt(Some(root.path()), "m").unwrap().unwrap();
        assert_eq!(read("capmesh/cgroup.procs"), std::process::id().to_string());
        assert_eq!([read("cgroup.subtree_control"), read("capmesh/cpu.weight")], ["+cpu", OWN_WEIGHT]);

        let limits = Limits { memory_mb: 2, processes: 9, folder_mb: 1 };
        let [cgroup, _sibling, _other] =
            [(7, "a"), (8, "a"), (9, "b")].map(|(pid, tenant)| cgroups.confine(pid, tenant, limits).unwrap());
        assert_eq!([read("m.1/child-8/cgroup.procs"), read("m.2/child-9/cgroup.procs")], ["8", "9"]);
        fs::write(root.path().join("m.2/cpu.stat"), "usage_usec 9000000000\nuser_usec 1\n").unwrap();
        cgroups.review_shares();
        assert!(read("m.2/cpu.idle") == "1" && !root.path().join("m.1/cpu.idle").exists());
        let written = ["memory.max", "pids.max", "cgroup.procs"].map(|file| read(&format!("m.1/child-7/{file}")));
        assert_eq!(written, ["2097152", "10", "7"]);
        assert_eq!(cgroup.breach(), None);
        fs::write(root.path().join("m.1/child-7/memory.events"), "oom 1\noom_kill 3\n").unwrap();
        assert!(cgroup.breach().unwrap().contains("2 MB"));
    }
}
