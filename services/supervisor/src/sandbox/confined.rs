//! One command in a sandbox that has the network, for installers.

use std::{collections::BTreeMap, os::unix::fs::MetadataExt, path::PathBuf, process::ExitStatus, time::Duration};

use anyhow::{Context, anyhow};

use super::{Alarm, DEFAULT_CHILD_UID, Limits, Mount, Network, Plan, Sandbox, spawn::hand_over};

const LIMITS: Limits = Limits { memory_mb: 4096, processes: 1024, folder_mb: 4096 };
const SCRATCH_MB: u64 = 2048;

#[derive(Clone, Debug)]
pub struct Confined {
    /// The program and its arguments. It starts in /plugin.
    pub command: Vec<String>,
    /// The whole environment, beside defaults for `PATH`, `HOME` (/tmp) and `LANG`.
    pub env: BTreeMap<String, String>,
    /// Mounted writable at /plugin. It must exist.
    pub folder: PathBuf,
    /// Absolute paths, each mounted read-only at the same place.
    pub mounts: Vec<PathBuf>,
    pub timeout: Duration,
}

/// Runs a command with this process's stdout and stderr. An error means that it could not run, or was stopped.
pub async fn run_confined(confined: Confined) -> anyhow::Result<ExitStatus> {
    let sandbox = Sandbox::new(DEFAULT_CHILD_UID)?;
    sandbox.try_out().await.context("no sandbox can start here (run `capmesh doctor`)")?;
    let folder = confined.folder.canonicalize().with_context(|| format!("cannot use {}", confined.folder.display()))?;
    let owner = folder.metadata()?;
    let mut mounts: Vec<_> = confined.mounts.iter().map(|path| Mount::read_only(path, path)).collect();
    mounts.push(Mount::Writable { source: folder.clone(), target: "/plugin".into() });
    let plan = Plan {
        command: confined.command,
        env: confined.env,
        mounts,
        network: Network::Host,
        limits: LIMITS,
        scratch_mb: Some(SCRATCH_MB),
        inherit_output: true,
        ..Plan::default()
    };
    let outcome = run(&sandbox, plan, confined.timeout).await;
    if sandbox.other_user.is_some() {
        hand_over(&folder, owner.uid(), owner.gid())?;
    }
    outcome
}

async fn run(sandbox: &Sandbox, plan: Plan, timeout: Duration) -> anyhow::Result<ExitStatus> {
    let mut running = sandbox.start(plan).await?;
    let mut watch = running.watch.clone();
    let outcome = tokio::select! {
        status = running.wait() => status.map_err(Into::into),
        Alarm::Breach(limit) = watch.next() => Err(anyhow!("the command was ended: {limit}")),
        () = tokio::time::sleep(timeout) => Err(anyhow!("the command did not end within {}", humantime::format_duration(timeout))),
    };
    running.end().await;
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_writes_to_its_folder_and_ends_at_its_time() {
        let folder = tempfile::tempdir().unwrap();
        let shell = |script: &str, seconds| Confined {
            command: ["sh", "-c", script].map(Into::into).into(),
            env: [("WORD".into(), "given".into())].into(),
            folder: folder.path().into(),
            mounts: Vec::new(),
            timeout: Duration::from_secs(seconds),
        };
        let status = run_confined(shell("printf $WORD > made; test -w /usr || exit 7", 120)).await.unwrap();
        assert_eq!(status.code(), Some(7));
        let made = folder.path().join("made");
        assert_eq!(std::fs::read_to_string(&made).unwrap(), "given");
        assert_eq!(made.metadata().unwrap().uid(), nix::unistd::geteuid().as_raw());
        assert!(run_confined(shell("sleep 120", 1)).await.unwrap_err().to_string().contains("within 1s"));
    }
}
