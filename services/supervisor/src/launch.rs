//! From a [`Spec`] to a running [`Child`].

use std::{collections::BTreeMap, path::PathBuf, pin::pin, process::ExitStatus, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use capmesh_manifest::{FILES_PATH, OpenApi, Process, Server};
use capmesh_platform::{
    Lifecycle, Link, Mesh,
    error::Reason,
    netguard::NetGuard,
    quote::ENDED_FOR,
    shares::{Bounds, Shares},
};
use capmesh_proto::common::v1::Origin;
use quick_cache::sync::Cache;
use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::JoinSet,
    time::timeout,
};

use crate::{
    Settings,
    child::{Child, Handle},
    disk::Disk,
    egress::{self, Proxy},
    files::Files,
    folders::{self, FolderName, Held},
    java,
    logs::{Journal, Logs},
    mcp::{Connection, Era, Fault, Outgoing, stdio},
    once::Runner,
    packages::Packages,
    relay::Relay,
    remote,
    sandbox::{Alarm, Mount, Network, Plan, Running, Sandbox},
    spec::Spec,
};

const HOST_SOCKET: &str = "/run/capmesh/host.sock";
/// Not below /home, where `sandbox.mounts` often lie.
const SUBJECT_HOME: &str = "/subject";
/// How long a child has to end by itself once its input is closed.
const EXIT_WAIT: Duration = Duration::from_secs(1);
const DRAIN_WAIT: Duration = Duration::from_secs(1);
/// It may quote the server, and is kept.
const MAX_CAUSE_BYTES: usize = 2048;
const KNOWN_ERAS: usize = 4096;

pub struct Launcher {
    settings: Settings,
    /// The error says why no sandbox can start here.
    pub sandbox: Result<Arc<Sandbox>, String>,
    /// Read at start-up: once the file is replaced, the kernel reports another path.
    executable: std::io::Result<PathBuf>,
    disk: Arc<Disk>,
    packages: Packages,
    logs: Arc<Logs>,
    guard: NetGuard,
    hostdesk: Link,
    registry: Link,
    lifecycle: Lifecycle,
    /// For the commands of `sandbox.run`.
    run_places: Shares,
    /// By version.
    eras: Cache<String, Era>,
}

impl Launcher {
    pub async fn new(settings: Settings, disk: Arc<Disk>, logs: Arc<Logs>, guard: NetGuard, mesh: &Mesh) -> Self {
        let sandbox = Sandbox::checked(settings.child_uid, settings.cgroup.as_deref()).await;
        let sandbox = sandbox
            .map(Arc::new)
            .map_err(|cause| format!("no sandbox can start here (run `capmesh doctor`): {cause:#}"));
        if let Err(cause) = &sandbox {
            tracing::error!(cause, "no local server will run");
        }
        Self {
            run_places: Shares::new(Bounds::per_tenant(
                "running commands",
                settings.max_runs.div_ceil(2),
                settings.max_runs,
            )),
            settings,
            sandbox,
            executable: std::env::current_exe(),
            packages: Packages::new(mesh.registry.clone(), disk.folders.clone()),
            disk,
            logs,
            guard,
            hostdesk: mesh.hostdesk.clone(),
            registry: mesh.registry.clone(),
            lifecycle: mesh.lifecycle.clone(),
            eras: Cache::new(KNOWN_ERAS),
        }
    }

    /// The error is free of secrets.
    pub async fn start(&self, spec: &Arc<Spec>) -> Result<Child, Fault> {
        let mut started = self.start_in_either_era(spec).await;
        if let Err(Fault { message: cause, reason, .. }) = &mut started {
            *cause = cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].to_owned();
            Journal::new(self.logs.clone(), spec.clone()).write("host", &format!("cannot start: {cause}"));
            // A server that uses OAuth is asked for its tools before anyone has a token.
            if *reason != Reason::CredentialsRejected || spec.capability.manifest.transport.auth.is_none() {
                tracing::warn!(
                    capability = spec.capability.key.id,
                    tenant = spec.tenant,
                    cause,
                    "a server cannot start"
                );
            }
        }
        started
    }

    async fn start_in_either_era(&self, spec: &Arc<Spec>) -> Result<Child, Fault> {
        let version = spec.capability.version();
        let questions = spec.capability.manifest.transport.questions();
        let attempt = async |era| {
            let handle = self.connect(spec).await.map_err(|cause| spec.redactor.text(&format!("{cause:#}")))?;
            Ok::<_, String>(Child::start(handle, era, questions, self.settings.start_timeout).await)
        };
        let child = match attempt(self.eras.get(version)).await? {
            Ok(child) => child,
            Err(first) => {
                let Some(era) = first.other_era else { return Err(first.cause) };
                let telling = |second| if era == Era::Initialize { second } else { first.cause };
                attempt(Some(era)).await?.map_err(|second| telling(second.cause))?
            }
        };
        self.eras.insert(version.to_owned(), child.agreed.era);
        Ok(child)
    }

    async fn connect(&self, spec: &Arc<Spec>) -> anyhow::Result<Handle> {
        let (connection, queue) = Connection::new(Journal::new(self.logs.clone(), spec.clone()));
        let remote = spec.capability.manifest.process().is_none();
        let mut handle = Handle { connection, relay: None, files: None, remote };
        match &spec.capability.manifest.transport.server {
            Server::Process(process) => self.spawn(spec, process, &mut handle, queue).await?,
            Server::Remote(server) => {
                remote::connect(spec, server, &self.guard, handle.connection.clone(), queue).await?
            }
        }
        Ok(handle)
    }

    async fn spawn(
        &self,
        spec: &Spec,
        process: &Process,
        handle: &mut Handle,
        queue: mpsc::Receiver<Outgoing>,
    ) -> anyhow::Result<()> {
        let sandbox = self.sandbox.clone().map_err(anyhow::Error::msg)?;
        let mut limits = self.settings.limits(process.sandbox.limits);
        if process.sandbox.files && process.sandbox.limits.workspace_mb.is_none() {
            limits.folder_mb = self.settings.max_workspace_mb;
        }
        let copy = FolderName::for_copy(&spec.capability.key, &spec.tenant);
        let copy = Some(copy).filter(|_| process.sandbox.files && !spec.describing);
        let sizes =
            spec.folders().chain(&copy).map(|name| self.disk.most_mb(name)).collect::<anyhow::Result<Vec<_>>>()?;
        limits.folder_mb = sizes.into_iter().flatten().max().unwrap_or(u64::MAX).min(limits.folder_mb);
        let (mut mounts, held) = self.mounts(spec, process, &handle.connection.journal).await?;
        let copy = match copy {
            Some(name) => Some(self.disk.folders.writable(&name).await.context("cannot make its folder of files")?),
            None => None,
        };
        if let Some(Held { data, .. }) = &copy {
            mounts.push(Mount::Writable { source: data.clone(), target: FILES_PATH.into() });
            handle.files = Some(Files::new(data, limits.folder_mb, self.registry.clone())?);
        } else if process.sandbox.files {
            mounts.push(Mount::Scratch { target: FILES_PATH.into() });
        }
        let mut env = environment(spec, process);
        if !process.sandbox.host_ops.is_empty() {
            let (dir, closed) = (self.disk.folders.socket_dir()?, handle.connection.closed.clone());
            let runner = Runner {
                sandbox: sandbox.clone(),
                folders: self.disk.folders.clone(),
                journal: handle.connection.journal.clone(),
                limits: self.settings.limits(process.sandbox.limits),
                own_places: Semaphore::new(self.settings.pool_size),
                places: self.run_places.clone(),
                capability: spec.capability.key.clone(),
                registry: self.registry.clone(),
            };
            let relay = Relay::open(dir, spec, self.hostdesk.clone(), self.lifecycle.clone(), runner, closed)?;
            mounts.push(Mount::read_only(relay.path(), HOST_SOCKET));
            env.extend(["CAPMESH_HOST_SOCKET", "STANDMEET_HOST_SOCKET"].map(|name| (name.into(), HOST_SOCKET.into())));
            handle.relay = Some(relay);
        }
        let mut plan = Plan {
            command: [&process.command].into_iter().chain(&process.args).cloned().collect(),
            env,
            cwd: process.cwd.as_ref().map(Into::into),
            mounts,
            network: if process.sandbox.allow_net { Network::Host } else { Network::None },
            limits,
            tenant: spec.tenant.clone(),
            ..Plan::default()
        };
        let rules = &spec.egress;
        let doors = egress::doors(rules)?;
        if !rules.is_empty() {
            (plan.network, plan.doors) = (Network::Proxied, doors.clone());
            plan.files.push(egress::NODE_PRELOAD);
            egress::announce(rules, &mut plan.env);
        }
        java::announce(process, &mut plan);
        // A start that is dropped halfway would leave a process that waits for ever and that nothing can name.
        let starter = sandbox.clone();
        let mut running = tokio::spawn(async move { starter.start(plan).await }).await??;

        let (connection, mut readers) = (&handle.connection, JoinSet::new());
        if !running.listeners.is_empty() {
            let (journal, closed) = (connection.journal.clone(), connection.closed.clone());
            let report = Box::new(move |line: &str| journal.write("host", line));
            Proxy { rules: rules.clone(), guard: self.guard.clone(), report, closed }
                .serve(std::mem::take(&mut running.listeners), doors);
        }
        let (stdin, stdout, stderr) = running.pipes().context("the child has no pipes")?;
        tokio::spawn(connection.hang_up.clone().run_until_cancelled_owned(stdio::write(queue, stdin)));
        readers.spawn(stdio::read(connection.clone(), stdout));
        readers.spawn(connection.journal.clone().follow_stderr(stderr));
        tokio::spawn(supervise(
            sandbox,
            running,
            readers,
            (held, copy),
            connection.clone(),
            connection.journal.tenant(),
        ));
        Ok(())
    }

    async fn mounts(
        &self,
        spec: &Spec,
        process: &Process,
        journal: &Journal,
    ) -> anyhow::Result<(Vec<Mount>, Vec<Held>)> {
        let (mut mounts, mut held) = (Vec::new(), Vec::new());
        let executable = || self.executable.as_ref().map_err(|error| anyhow!("cannot find capmesh itself: {error}"));
        if spec.capability.key.origin == Origin::Builtin {
            mounts.push(Mount::read_only(executable()?, "/plugin/capmesh"));
        } else {
            let package = self.packages.get(spec.capability.version()).await.context("cannot get the package")?;
            mounts.push(Mount::read_only(&package.data, process.sandbox.package_path()));
            if let Some((folder, cwd)) = process.cwd_in_package().zip(process.cwd.as_ref()) {
                match Mount::layered(&package.data, folder, cwd.as_ref())? {
                    Some(layered) => mounts.push(layered),
                    None => journal.write("host", &format!("{cwd} has too many entries, and stays read-only")),
                }
            }
            held.push(package);
        }
        mounts.extend(process.sandbox.mounts.iter().map(|path| Mount::read_only(path, path)));
        if process.openapi.is_some() {
            mounts.push(Mount::read_only(executable()?, OpenApi::COMMAND));
        }
        let writable = [
            ("/state", process.sandbox.state, &spec.state),
            (SUBJECT_HOME, spec.home.is_some(), &spec.home),
            ("/workspace", process.sandbox.workspace, &spec.workspace),
        ];
        for (target, _, name) in writable.into_iter().filter(|(_, declared, _)| *declared) {
            let Some(name) = name else {
                mounts.push(Mount::Scratch { target: target.into() });
                continue;
            };
            let folder = self.disk.folders.writable(name).await.with_context(|| format!("cannot open {target}"))?;
            mounts.push(Mount::Writable { source: folder.data.clone(), target: target.into() });
            held.push(folder);
        }
        Ok((mounts, held))
    }
}

fn environment(spec: &Spec, process: &Process) -> BTreeMap<String, String> {
    let usual = if process.sandbox.state { "/state" } else { "/tmp" };
    let home = ("HOME".to_owned(), if spec.home.is_some() { SUBJECT_HOME } else { usual }.to_owned());
    let api = process.openapi.as_ref().map(|api| (OpenApi::VARIABLE.to_owned(), serde_json::json!(api).to_string()));
    let resident = spec.is_resident().then(|| ("CAPMESH_RESIDENT".to_owned(), "1".to_owned()));
    [home].into_iter().chain(process.env.clone()).chain(spec.secrets.clone()).chain(api).chain(resident).collect()
}

/// Follows a child to its end, however that comes, and then frees what it held.
async fn supervise(
    sandbox: Arc<Sandbox>,
    mut running: Running,
    readers: JoinSet<()>,
    (held, copy): (Vec<Held>, Option<Held>),
    connection: Arc<Connection>,
    mut tenant: watch::Receiver<String>,
) {
    let Connection { hang_up, outdated, gone, .. } = &*connection;
    let asked = async {
        if hang_up.run_until_cancelled(folders::wanted(&held)).await.is_some() {
            outdated.cancel();
        }
        hang_up.cancelled().await;
        tokio::time::sleep(EXIT_WAIT).await;
    };
    let cause = {
        let mut asked = pin!(asked);
        loop {
            let watch = running.watch.clone();
            tokio::select! {
                status = running.wait() => break Some(status.map_or_else(|error| format!("the server was lost: {error}"), exited)),
                alarm = watch.next() => match alarm {
                    Alarm::RoomAgain => outdated.cancel(),
                    Alarm::Breach(limit) => break Some(format!("{ENDED_FOR}{limit}")),
                },
                () = &mut asked => break None,
                () = connection.closed.cancelled() => break None,
                // A spare has got its tenant.
                Ok(()) = tenant.changed() => {
                    let tenant = tenant.borrow_and_update().clone();
                    if let Err(error) = sandbox.give_to(&mut running, tenant).await {
                        break Some(format!("the server cannot join its tenant's cgroup: {error:#}"));
                    }
                }
            }
        }
    };
    outdated.cancel();
    let killed_for = running.end().await;
    // Its last reply, and its last words, may still be in the pipes.
    let _ = timeout(DRAIN_WAIT, readers.join_all()).await;
    let cause = killed_for.map(|limit| format!("{ENDED_FOR}{limit}")).or(cause);
    let cause = cause.filter(|_| !hang_up.is_cancelled());
    let fault = connection.fault().map(|fault| fault.message);
    connection.journal.write("host", fault.as_deref().or(cause.as_deref()).unwrap_or("the server was stopped"));
    let cause = cause.as_deref().unwrap_or("the server was stopped");
    connection.close(Fault::crashed(connection.journal.with_last_words(cause)));
    hang_up.cancel();
    drop(held);
    if let Some(copy) = copy
        && let Err(error) = copy.remove().await
    {
        tracing::warn!(%error, "cannot remove a child's copy of a conversation's files");
    }
    gone.cancel();
}

fn exited(status: ExitStatus) -> String {
    // bwrap reports a signal as a shell does.
    match status.code() {
        Some(code @ 129..=192) => format!("the server was killed by signal {}", code - 128),
        Some(code) => format!("the server exited with status {code}"),
        None => "the server's sandbox was killed".to_owned(),
    }
}
