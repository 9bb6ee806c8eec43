//! `capmesh demo`: starts a mesh of its own, takes the tour, and leaves nothing behind.

mod tour;

use std::{
    env,
    fs::{self, File},
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail};
use capmesh_platform::Link;
use nix::{
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, kill},
    },
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::state::StateDir;

const TOUR_WAIT: Duration = Duration::from_secs(300);
const STOP_WAIT: Duration = Duration::from_secs(60);
const LOG_LINES: usize = 20;
/// It says where programs are. Any other could point the tour at a real mesh's data.
const KEPT_VARIABLE: &str = "CAPMESH_POSTGRES_BIN";

pub async fn run() -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let folder =
        tempfile::Builder::new().prefix("capmesh-demo-").tempdir().context("cannot make a temporary folder")?;
    let (state, log) = (folder.path().join("state"), folder.path().join("log"));
    let mut mesh = start(&state, &log).context("cannot start `capmesh up`")?;

    let toured = async { tour::take(ready(&state).await?).await };
    let result = tokio::select! {
        toured = timeout(TOUR_WAIT, toured) => toured.context("the tour took too long").flatten(),
        status = mesh.wait() => status.map_err(Into::into).and_then(|status| bail!("the mesh ended ({status})")),
        _ = interrupt.recv() => return stop(mesh).await.and_then(|()| bail!("interrupted")),
        _ = terminate.recv() => return stop(mesh).await.and_then(|()| bail!("interrupted")),
    };
    if result.is_err() {
        let log = fs::read_to_string(&log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES)..].iter().for_each(crate::output::note);
    }
    result.and(stop(mesh).await)
}

fn start(state: &Path, log: &Path) -> anyhow::Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CAPMESH_") && name != KEPT_VARIABLE) {
            command.env_remove(name);
        }
    }
    command.args(["up", "--listen", "127.0.0.1:0", "--log", "warn,rmcp=off,sqlx=error", "--state-dir"]).arg(state);
    // It stops with this thread, even after `kill -9`. Ctrl-C is for the tour, which then stops it.
    command.process_group(0);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGTERM)?))
    };
    Ok(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log)?).kill_on_drop(true).spawn()?)
}

async fn ready(state: &Path) -> anyhow::Result<Link> {
    let state = StateDir::find(Some(state))?;
    loop {
        if let Ok(address) = state.address() {
            let link = Link::remote(&address, &state.existing_admin_key()?)?;
            let health = HealthClient::new(link.clone()).check(HealthCheckRequest::default()).await;
            if health.is_ok_and(|health| health.get_ref().status() == ServingStatus::Serving) {
                return Ok(link);
            }
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn stop(mut mesh: Child) -> anyhow::Result<()> {
    if let Some(pid) = mesh.id() {
        kill(Pid::from_raw(pid.try_into()?), Signal::SIGTERM)?;
        timeout(STOP_WAIT, mesh.wait()).await.context("the mesh did not stop")??;
    }
    Ok(())
}
