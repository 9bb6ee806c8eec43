//! A cgroup v2 for each sandbox, where one is delegated to capmesh. The kernel then holds the memory limit exactly.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use super::{Limits, bytes, kernel::is_delegated};
use crate::folders::entries;

const PREFIX: &str = "child-";
/// A cgroup that limits its children can hold no process itself, so its processes move here.
const OWN_LEAF: &str = "capmesh";

pub struct Cgroups(PathBuf);

pub struct Cgroup {
    dir: PathBuf,
    limits: Limits,
}

/// This process's cgroup, if it is delegated and has the controllers.
pub fn delegated() -> Option<PathBuf> {
    let listed = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new("/sys/fs/cgroup").join(listed.lines().find_map(|line| line.strip_prefix("0::/"))?);
    (is_delegated(&own) && has_controllers(&own)).then_some(own)
}

fn has_controllers(dir: &Path) -> bool {
    let listed = fs::read_to_string(dir.join("cgroup.controllers")).unwrap_or_default();
    ["memory", "pids"].iter().all(|wanted| listed.split_whitespace().any(|controller| controller == *wanted))
}

impl Cgroups {
    /// A directory that the operator names must work. One that is only found may be left alone.
    pub fn adopt(named: Option<&Path>) -> anyhow::Result<Option<Self>> {
        if let Some(dir) = named {
            return Self::take(dir).map(Some).with_context(|| format!("cannot use the cgroup {}", dir.display()));
        }
        let unusable = |error: &anyhow::Error| tracing::warn!(%error, "cannot use the delegated cgroup");
        Ok(delegated().and_then(|dir| Self::take(&dir).inspect_err(unusable).ok()))
    }

    fn take(dir: &Path) -> anyhow::Result<Self> {
        ensure!(has_controllers(dir), "it is no cgroup v2 with the memory and pids controllers");
        let members = fs::read_to_string(dir.join("cgroup.procs"))?;
        if members.lines().any(|pid| pid == std::process::id().to_string()) {
            fs::create_dir_all(dir.join(OWN_LEAF))?;
            for pid in members.lines() {
                // It may have ended since. One that stays makes the next step fail.
                let _ = fs::write(dir.join(OWN_LEAF).join("cgroup.procs"), pid);
            }
        }
        fs::write(dir.join("cgroup.subtree_control"), "+memory +pids").context("cannot enable its controllers")?;
        // What a crash left. The kernel refuses to remove one that is in use.
        let ours = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
        entries(dir).filter(ours).for_each(|stale| drop(fs::remove_dir(stale)));
        Ok(Self(dir.to_owned()))
    }

    pub fn confine(&self, pid: i32, limits: Limits) -> anyhow::Result<Cgroup> {
        let cgroup = Cgroup { dir: self.0.join(format!("{PREFIX}{pid}")), limits };
        fs::create_dir_all(&cgroup.dir).context("cannot make a cgroup")?;
        let set = |file: &str, value: u64| {
            fs::write(cgroup.dir.join(file), value.to_string()).with_context(|| format!("cannot set {file}"))
        };
        set("memory.max", bytes(limits.memory_mb))?;
        // Absent where the kernel does not account for swap.
        let _ = set("memory.swap.max", 0);
        set("memory.oom.group", 1)?;
        set("pids.max", limits.tasks())?;
        set("cgroup.procs", pid as u64)?;
        Ok(cgroup)
    }
}

impl Cgroup {
    pub fn breach(&self) -> Option<String> {
        let events = fs::read_to_string(self.dir.join("memory.events")).ok()?;
        let kills = events.lines().find_map(|line| line.strip_prefix("oom_kill "))?;
        (kills != "0").then(|| self.limits.over_memory())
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
        assert!(Cgroups::adopt(Some(root.path())).is_err());
        fs::write(root.path().join("cgroup.controllers"), "cpu memory pids\n").unwrap();
        fs::write(root.path().join("cgroup.procs"), format!("{}\n", std::process::id())).unwrap();
        let cgroups = Cgroups::adopt(Some(root.path())).unwrap().unwrap();
        assert_eq!(read("capmesh/cgroup.procs"), std::process::id().to_string());

        let cgroup = cgroups.confine(7, Limits { memory_mb: 2, processes: 9, folder_mb: 1 }).unwrap();
        let written = ["memory.max", "pids.max", "cgroup.procs"].map(|file| read(&format!("child-7/{file}")));
        assert_eq!(written, ["2097152", "10", "7"]);
        assert_eq!(cgroup.breach(), None);
        fs::write(root.path().join("child-7/memory.events"), "oom 1\noom_kill 3\n").unwrap();
        assert!(cgroup.breach().unwrap().contains("2 MB"));
    }
}
