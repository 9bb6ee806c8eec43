//! Sandboxes whose supervisor was killed while they started, before `--die-with-parent` could take hold.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::folders::entries;

/// The `argv[0]` of the sandboxes of a live process. Its start time tells it from a later one with the same id.
pub fn mark_of(owner: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{owner}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, started) = (*fields.first()?, fields.get(19)?);
    (state != "Z").then_some(format!("{}{owner}:{started}", prefix()?))
}

/// A process id means something only within its namespace.
fn prefix() -> Option<String> {
    Some(format!("bwrap-of-capmesh:{}:", fs::metadata("/proc/self/ns/pid").ok()?.ino()))
}

/// Whether this is the mark of a process that has ended.
pub fn is_orphaned(mark: &str) -> bool {
    let owner = || mark.strip_prefix(&prefix()?)?.split_once(':')?.0.parse().ok();
    owner().is_some_and(|owner| mark_of(owner).as_deref() != Some(mark))
}

/// Kills each process that bears the mark of one that has ended. Blocks.
pub fn end_all() {
    let orphan = |process: &Path| {
        let pid = process.file_name()?.to_str()?.parse().ok()?;
        let command = fs::read_to_string(process.join("cmdline")).ok()?;
        is_orphaned(command.split('\0').next()?).then(|| Pid::from_raw(pid))
    };
    for pid in entries(Path::new("/proc")).filter_map(|process| orphan(&process)) {
        if kill(pid, Signal::SIGKILL).is_ok() {
            tracing::info!(%pid, "ended a sandbox that a killed supervisor had left");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        os::unix::process::{CommandExt, ExitStatusExt},
        process::Command,
    };

    use super::*;

    #[test]
    fn only_the_sandboxes_of_a_dead_supervisor_end() {
        let sleeper = |name: String| {
            let child = Command::new("sleep").arg0(&name).arg("100").spawn().unwrap();
            while !fs::read_to_string(format!("/proc/{}/cmdline", child.id())).unwrap().starts_with(&name) {}
            child
        };
        let mut supervisor = sleeper("supervisor".into());
        let [mut orphan, mut kept] =
            [supervisor.id(), std::process::id()].map(|owner| sleeper(mark_of(owner).unwrap()));
        supervisor.kill().unwrap();
        supervisor.wait().unwrap();
        end_all();
        assert_eq!(orphan.wait().unwrap().signal(), Some(libc::SIGKILL));
        kill(Pid::from_raw(kept.id() as i32), Signal::SIGTERM).unwrap();
        assert_eq!(kept.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}
