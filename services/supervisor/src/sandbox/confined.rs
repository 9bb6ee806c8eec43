//! One command in a sandbox that has the network, for installers.

use std::{collections::BTreeMap, os::unix::fs::MetadataExt, path::PathBuf, process::ExitStatus, time::Duration};

use anyhow::{Context, anyhow};

use super::{Alarm, DEFAULT_CHILD_UID, Limits, Mount, Network, Plan, Running, Sandbox, spawn::hand_over};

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

/// Runs a command with this machine's network, and this process's stdout and stderr.
pub async fn run_confined(confined: Confined) -> anyhow::Result<ExitStatus> {
    let sandbox = Sandbox::new(DEFAULT_CHILD_UID)?;
    sandbox.try_out().await.context("no sandbox can start here (run `capmesh doctor`)")?;
    let plan = Plan { network: Network::Host, limits: LIMITS, inherit_output: true, ..Plan::default() };
    sandbox.confine(confined, plan, |_| std::future::pending()).await
}

impl Sandbox {
    /// Runs a command with the network and limits of `plan`. An error means that it could not run, or was stopped.
    ///
    /// `attend` gets the sandbox once it has started, and gives a future that stops it by ending, with the reason.
    pub async fn confine<F: Future<Output = String>>(
        &self,
        Confined { command, env, folder, mounts, timeout }: Confined,
        plan: Plan,
        attend: impl FnOnce(&mut Running) -> F,
    ) -> anyhow::Result<ExitStatus> {
        let folder = folder.canonicalize().with_context(|| format!("cannot use {}", folder.display()))?;
        let owner = folder.metadata()?;
        let mut mounts: Vec<_> = mounts.iter().map(|path| Mount::read_only(path, path)).collect();
        mounts.push(Mount::Writable { source: folder.clone(), target: "/plugin".into() });
        let outcome = async {
            let mut running = self.start(Plan { command, env, mounts, scratch_mb: Some(SCRATCH_MB), ..plan }).await?;
            let (watch, stopped) = (running.watch.clone(), attend(&mut running));
            let outcome = tokio::select! {
                status = running.wait() => status.map_err(Into::into),
                Alarm::Breach(limit) = watch.next() => Err(anyhow!("the command was ended: {limit}")),
                reason = stopped => Err(anyhow!("the command was ended: {reason}")),
                () = tokio::time::sleep(timeout) => Err(anyhow!("the command did not end within {}", humantime::format_duration(timeout))),
            };
            running.end().await;
            outcome
        };
        let outcome = outcome.await;
        if self.other_user.is_some() {
            hand_over(&folder, owner.uid(), owner.gid())?;
        }
        outcome
    }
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
