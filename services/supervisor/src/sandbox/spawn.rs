//! Starting bwrap, and holding its command back until the limits are in place.

use std::{
    fs::File,
    io::{self, Seek, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::{Arc, LazyLock, Weak, mpsc},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use nix::{
    sys::{
        memfd::{MFdFlags, memfd_create},
        resource::{Resource, getrlimit, setrlimit},
    },
    unistd::geteuid,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{TcpListener, unix::pipe},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    runtime::Handle,
    sync::oneshot,
    task::spawn_blocking,
    time::timeout,
};

use super::{
    Mount, Network, PROXY_ADDRESS, Plan,
    arguments::{self, Descriptors},
    bytes,
    cgroup::{Cgroup, Cgroups},
    cpu,
    kernel::{self, Descent, Init},
    orphans, root, seccomp,
    watch::Watch,
};

const SETUP_WAIT: Duration = Duration::from_secs(20);
const COMPLAINT_WAIT: Duration = Duration::from_secs(1);
const MAX_COMPLAINT_BYTES: u64 = 4096;
const OPEN_FILES: u64 = 1024;
/// The data limit counts stacks and heaps that are reserved but never touched, so it lies well above the real one.
/// It stops a runaway between two looks of the watch.
const DATA_SLACK_MB: u64 = 512;
/// Without a share of the processor, a sandbox's thread gets about a tenth of what one of the host's gets.
const NICENESS: i32 = 10;

/// What this machine starts sandboxes with.
pub struct Sandbox {
    bwrap: PathBuf,
    mark: String,
    layout: Vec<(PathBuf, Option<PathBuf>)>,
    filters: Vec<Vec<u8>>,
    /// The user that sandboxes run as, when this process is root.
    pub(super) other_user: Option<u32>,
    cgroups: Option<Arc<Cgroups>>,
    niceness: i32,
}

pub struct Running {
    init: Init,
    bwrap: Child,
    pub watch: Watch,
    cgroup: Option<Cgroup>,
    /// For [`Network::Proxied`]: the proxy's, and then one for each door.
    pub listeners: Vec<TcpListener>,
}

pub fn find_bwrap() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&path).map(|dir| dir.join("bwrap")).find(|file| file.is_absolute() && file.is_file())
}

impl Sandbox {
    pub(super) fn new(child_uid: u32) -> anyhow::Result<Self> {
        Ok(Self {
            bwrap: find_bwrap().context("bubblewrap is not installed: there is no `bwrap` on the PATH")?,
            mark: orphans::mark_of(std::process::id()).context("cannot read this process's entry in /proc")?,
            layout: arguments::system_layout(),
            filters: seccomp::filters().context("cannot build the seccomp filter")?,
            other_user: geteuid().is_root().then_some(child_uid),
            cgroups: None,
            niceness: 0,
        })
    }

    /// For a service: proves that a sandbox starts, and takes the descriptors and cgroup that many of them need.
    pub async fn checked(child_uid: u32, cgroup: Option<&Path>) -> anyhow::Result<Self> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let mut sandbox = Self::new(child_uid)?;
        spawn_blocking(orphans::end_all).await?;
        sandbox.cgroups = Cgroups::adopt(cgroup, &sandbox.mark)?.map(Arc::new);
        if !sandbox.cgroups.as_ref().is_some_and(|cgroups| cgroups.shares_cpu) {
            sandbox.niceness = NICENESS;
        }
        if let Some(cgroups) = sandbox.cgroups.as_ref().map(Arc::downgrade) {
            std::thread::Builder::new().name("cpu-shares".into()).spawn(move || review_shares(&cgroups))?;
        }
        sandbox.try_out().await?;
        Ok(sandbox)
    }

    pub(super) async fn try_out(&self) -> anyhow::Result<()> {
        let plan = Plan { command: vec!["true".into()], network: Network::Proxied, ..Plan::default() };
        let mut running = self.start(plan).await?;
        let status = timeout(SETUP_WAIT, running.wait()).await.context("a trial sandbox did not end")??;
        let complaint = complaint(&mut running.bwrap).await;
        running.end().await;
        ensure!(status.success(), "{}", complaint.unwrap_or_else(|| format!("a trial sandbox ended with {status}")));
        Ok(())
    }

    pub async fn start(&self, mut plan: Plan) -> anyhow::Result<Running> {
        let (mut plan, watch) = spawn_blocking(move || {
            root::make_mount_points(&plan)?;
            root::list_layered(&mut plan)?;
            let watch = Watch::prepare(&mut plan);
            anyhow::Ok((plan, watch))
        })
        .await??;
        let descent = self.reach_sources(&mut plan)?;
        let (info, info_writer) = io::pipe()?;
        // Open for both reading and writing, it never ends: if this process dies, the command is never started.
        let (gate, _writer) = io::pipe()?;
        let mut gate = File::options().read(true).write(true).open(format!("/proc/self/fd/{}", gate.as_raw_fd()))?;
        let (command, inherited) = self.command(&plan, descent, info_writer.into(), &gate)?;
        let mut bwrap = spawn(command, inherited).await.map_err(|error| match error.raw_os_error() {
            Some(libc::EPERM) if self.other_user.is_some() => anyhow!("root may not make a mount namespace: {error}"),
            _ => anyhow!("cannot run {}: {error}", self.bwrap.display()),
        })?;

        let outfitted = timeout(SETUP_WAIT, self.outfit(&plan, info.into(), watch.largest_file())).await;
        let (init, cgroup, listeners) = match outfitted.context("bwrap did not start in time").flatten() {
            Ok(outfitted) => outfitted,
            // If bwrap gave up, it knows the cause better.
            Err(error) => return Err(complaint(&mut bwrap).await.map_or(error, anyhow::Error::msg)),
        };
        gate.write_all(b"\n")?;
        let mut watch = watch.of(init.pid);
        cgroup.iter().for_each(|cgroup| watch.move_to(cgroup));
        Ok(Running { watch, init, bwrap, cgroup, listeners })
    }

    /// Moves a sandbox to a tenant's share of the processor.
    pub async fn give_to(&self, running: &mut Running, tenant: String) -> anyhow::Result<()> {
        let Some((cgroups, mut cgroup)) = self.cgroups.clone().zip(running.cgroup.take()) else { return Ok(()) };
        let (moved, cgroup) = spawn_blocking(move || (cgroups.hand_over(&mut cgroup, &tenant), cgroup)).await?;
        running.watch.move_to(&cgroup);
        running.cgroup = Some(cgroup);
        moved
    }

    fn reach_sources(&self, plan: &mut Plan) -> anyhow::Result<Option<Descent>> {
        let mut descent = self.other_user.map(Descent::to);
        for mount in &mut plan.mounts {
            if let (Mount::Writable { source, .. }, Some(uid)) = (&*mount, self.other_user)
                && source.metadata()?.uid() != uid
            {
                hand_over(source, uid, uid)?;
            }
            let (Mount::ReadOnly { source, .. } | Mount::Writable { source, .. } | Mount::Layered { source, .. }) =
                mount
            else {
                continue;
            };
            source.metadata().with_context(|| format!("cannot mount {}", source.display()))?;
            if let Some(descent) = &mut descent {
                *source = descent.stage(source)?;
            }
        }
        Ok(descent)
    }

    /// The options travel in a file, and bwrap has no environment, so no secret shows in a list of processes.
    fn command(
        &self,
        plan: &Plan,
        descent: Option<Descent>,
        info: OwnedFd,
        gate: &File,
    ) -> anyhow::Result<(Command, Vec<OwnedFd>)> {
        let mut descriptors = Descriptors { info: info.as_raw_fd(), gate: -1, filters: Vec::new(), files: Vec::new() };
        let mut inherited = vec![info];
        let mut inherit = |file: File| {
            let descriptor = file.as_raw_fd();
            inherited.push(file.into());
            descriptor
        };
        descriptors.gate = inherit(gate.try_clone()?);
        for filter in &self.filters {
            descriptors.filters.push(inherit(in_memory(filter)?));
        }
        for (path, text) in arguments::files(plan) {
            descriptors.files.push((path, inherit(in_memory(text.as_bytes())?)));
        }
        let mut options = Vec::new();
        for option in arguments::options(plan, &self.layout, &descriptors) {
            // It would end the value, and what follows would be read as further options.
            ensure!(!option.as_bytes().contains(&0), "a path or an environment variable holds a NUL character");
            options.extend(option.as_bytes().iter().chain(&[0]));
        }
        let options = inherit(in_memory(&options)?);

        let mut command = Command::new(&self.bwrap);
        command.arg0(&self.mark).args(["--args", &options.to_string(), "--"]).args(&plan.command);
        command.env_clear().current_dir("/").kill_on_drop(true);
        match plan.inherit_output {
            true => command.stdin(Stdio::null()),
            // A group of its own keeps a terminal's Ctrl-C from ending calls that the mesh wants to finish.
            false => command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0),
        };
        kernel::prepare(&mut command, inherited.iter().map(AsRawFd::as_raw_fd).collect(), self.niceness, descent);
        Ok((command, inherited))
    }

    async fn outfit(
        &self,
        plan: &Plan,
        info: OwnedFd,
        largest_file: u64,
    ) -> anyhow::Result<(Init, Option<Cgroup>, Vec<TcpListener>)> {
        let mut report = Vec::new();
        BufReader::new(pipe::Receiver::from_owned_fd(info)?).read_until(b'}', &mut report).await?;
        let pid =
            serde_json::from_slice::<serde_json::Value>(&report).ok().and_then(|report| report["child-pid"].as_i64());
        let Some(pid) = pid.and_then(|pid| i32::try_from(pid).ok()) else { bail!("bwrap made no sandbox") };
        let init = Init::open(pid).context("cannot follow the sandbox's first process")?;
        let (cgroups, tenant, limits) = (self.cgroups.clone(), plan.tenant.clone(), plan.limits);
        let confine = move || cgroups.map(|cgroups| cgroups.confine(pid, &tenant, limits)).transpose();
        let cgroup = spawn_blocking(confine).await??;
        let limits = [
            (libc::RLIMIT_NPROC as _, plan.limits.tasks()),
            (libc::RLIMIT_DATA as _, bytes(plan.limits.memory_mb.saturating_mul(2).saturating_add(DATA_SLACK_MB))),
            (libc::RLIMIT_FSIZE as _, largest_file),
            (libc::RLIMIT_NOFILE as _, OPEN_FILES),
            (libc::RLIMIT_CORE as _, 0),
        ];
        let proxy = (plan.network == Network::Proxied).then_some(PROXY_ADDRESS);
        let addresses: Vec<_> = proxy.into_iter().chain(plan.doors.iter().map(|door| door.address)).collect();
        let listeners = spawn_blocking(move || kernel::outfit(pid, &limits, &addresses))
            .await?
            .context("cannot set the sandbox's limits and addresses")?;
        Ok((init, cgroup, listeners.into_iter().map(TcpListener::from_std).collect::<io::Result<_>>()?))
    }
}

impl Running {
    pub fn pipes(&mut self) -> Option<(ChildStdin, ChildStdout, ChildStderr)> {
        Some((self.bwrap.stdin.take()?, self.bwrap.stdout.take()?, self.bwrap.stderr.take()?))
    }

    /// Resolves when the command has ended. What it started may still run until [`Self::end`].
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.bwrap.wait().await
    }

    /// Kills whatever is left and waits for it. Names the limit, if the kernel had killed the sandbox for one.
    pub async fn end(mut self) -> Option<String> {
        self.init.kill();
        let _ = self.bwrap.wait().await;
        self.init.ended().await;
        self.cgroup.as_ref().and_then(Cgroup::breach)
    }
}

fn review_shares(cgroups: &Weak<Cgroups>) {
    while let Some(cgroups) = cgroups.upgrade() {
        cgroups.review_shares();
        std::thread::sleep(cpu::REVIEW_PERIOD);
    }
}

/// Gives a tree to a user. No sandbox may be using it.
pub(super) fn hand_over(tree: &Path, uid: u32, gid: u32) -> io::Result<()> {
    let mut entries = walkdir::WalkDir::new(tree).contents_first(true).into_iter();
    entries.try_for_each(|entry| std::os::unix::fs::lchown(entry?.path(), Some(uid), Some(gid)))
}

fn in_memory(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"capmesh", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

async fn complaint(bwrap: &mut Child) -> Option<String> {
    let mut text = String::new();
    let _ = timeout(COMPLAINT_WAIT, bwrap.stderr.take()?.take(MAX_COMPLAINT_BYTES).read_to_string(&mut text)).await;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// `--die-with-parent` follows the thread that forked, so all sandboxes are started by one that never ends.
async fn spawn(mut command: Command, inherited: Vec<OwnedFd>) -> io::Result<Child> {
    type Job = Box<dyn FnOnce() + Send>;
    static PARENT: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || queue.into_iter().for_each(|job| job()));
        jobs
    });
    let (runtime, (done, spawned)) = (Handle::current(), oneshot::channel());
    let _ = PARENT.send(Box::new(move || {
        let _runtime = runtime.enter();
        let child = command.spawn();
        drop(inherited);
        let _ = done.send(child);
    }));
    spawned.await.map_err(io::Error::other)?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::{DEFAULT_CHILD_UID, Door};

    /// The addresses exist only in the sandbox's own network, and the test itself answers at them.
    #[tokio::test]
    async fn a_door_opens_at_any_address_and_port() {
        let doors = [("db.test", "198.18.0.1:25"), ("192.0.2.7", "192.0.2.7:5432"), ("2001:db8::7", "[2001:db8::7]:1")];
        let has_ipv6 = Path::new("/proc/net/if_inet6").exists();
        let doors = doors.map(|(host, address)| Door { host: host.into(), address: address.parse().unwrap() });
        let doors: Vec<_> = doors.into_iter().filter(|door| has_ipv6 || door.address.is_ipv4()).collect();
        let greet = |door: &Door| format!("printf {0} > /dev/tcp/{0}/{1}", door.host, door.address.port());
        let script = doors.iter().map(greet).collect::<Vec<_>>().join(" && ");
        let command = vec!["bash".into(), "-c".into(), script];
        let plan = Plan { command, network: Network::Proxied, doors: doors.clone(), ..Plan::default() };
        let mut running = Sandbox::new(DEFAULT_CHILD_UID).unwrap().start(plan).await.unwrap();
        assert!(running.wait().await.unwrap().success(), "{:?}", complaint(&mut running.bwrap).await);
        for (door, listener) in doors.iter().zip(&running.listeners[1..]) {
            let mut said = String::new();
            listener.accept().await.unwrap().0.read_to_string(&mut said).await.unwrap();
            assert_eq!(said, door.host);
        }
        running.end().await;
    }
}
