//! A private PostgreSQL, run from the installed binaries.
//!
//! It listens only on a unix socket in its data directory, whose mode of 0700 is all the authentication there is.
//! Both sides name that directory by an open descriptor (`/proc/PID/fd/N`). So the path is short enough for a socket,
//! and PostgreSQL's user need not be able to walk down to it.

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, lchown},
    },
    path::{Path, PathBuf},
    process::{self, Stdio},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, kill},
    },
    unistd::{Pid, User, geteuid, getppid},
};
use sqlx::{Connection, PgConnection};
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};
use walkdir::WalkDir;

/// PostgreSQL refuses to run as root. No account has this id, so no other process can reach the data.
const UID: u32 = 64990;
pub const OLDEST_VERSION: u32 = 14;
/// Recovery after a crash replays the log first.
const START_WAIT: Duration = Duration::from_secs(300);
const STOP_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);
const SETTINGS: &[&str] = &[
    "listen_addresses=",
    "port=5432",
    "max_connections=200",
    "fsync=on",
    "synchronous_commit=on",
    // Errors are the services' to report, and their statements and details hold tenants' data.
    "log_min_messages=log",
    "log_min_error_statement=panic",
];

#[derive(Default, clap::Args)]
pub struct Binaries {
    /// The directory of `postgres` and `initdb` [default: the newest installed]
    #[arg(long, env = "CAPMESH_POSTGRES_BIN", value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
}

pub struct Installation {
    pub dir: PathBuf,
    pub version: u32,
}

impl Binaries {
    /// The installation of this major version, or else the newest.
    pub fn find(&self, version: Option<u32>) -> anyhow::Result<Installation> {
        let dirs = match &self.postgres_bin {
            Some(dir) => vec![std::path::absolute(dir)?],
            None => {
                let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
                let path = env::var_os("PATH").unwrap_or_default();
                env::split_paths(&path).chain(debian.map(|entry| entry.path().join("bin"))).collect()
            }
        };
        let found = dirs.into_iter().filter_map(Installation::at);
        let fitting = found.filter(|each| version.map_or(each.version >= OLDEST_VERSION, |it| each.version == it));
        fitting.max_by_key(|each| each.version).with_context(|| {
            let wanted =
                version.map_or(format!("{OLDEST_VERSION} or newer"), |it| format!("{it}, which made the data"));
            format!("cannot find PostgreSQL {wanted}: install it, or give --postgres-bin or --database-url")
        })
    }
}

impl Installation {
    fn at(dir: PathBuf) -> Option<Self> {
        let output = process::Command::new(dir.join("postgres")).arg("--version").current_dir("/").output().ok()?;
        // "postgres (PostgreSQL) 15.4 (Debian 15.4-1)"
        let number = str::from_utf8(&output.stdout).ok()?.split_whitespace().nth(2)?;
        let version = number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
        dir.join("initdb").is_file().then_some(Self { dir, version })
    }

    /// A program that inherits `dir`, and that the kernel stops when the calling thread ends, even by `kill -9`.
    fn command(&self, program: &str, dir: &File, user: Option<(u32, u32)>) -> io::Result<Command> {
        let mut command = Command::new(self.dir.join(program));
        // In its own group, so that Ctrl-C does not stop it before the services have flushed.
        command.env_clear().current_dir("/").process_group(0).stdin(Stdio::null());
        if let Some((uid, gid)) = user {
            command.uid(uid).gid(gid);
        }
        let (dir, parent) = (dir.try_clone()?, Pid::this());
        command.arg("-D").arg(format!("/proc/self/fd/{}", dir.as_raw_fd()));
        let tie_to_parent = move || {
            fcntl(&dir, FcntlArg::F_SETFD(FdFlag::empty()))?;
            set_pdeathsig(Signal::SIGQUIT)?;
            if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        };
        // SAFETY: the closure makes three system calls, and neither allocates nor locks.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(tie_to_parent)
        };
        Ok(command)
    }

    /// Makes the cluster beside `data` and renames it, so that an interrupted start leaves no half of one.
    async fn initialise(&self, data: &Path) -> anyhow::Result<()> {
        let draft = data.with_extension("new");
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        DirBuilder::new().mode(0o700).create(&draft)?;
        // initdb, unlike the server, needs a user that has a name.
        let mut user = None;
        if geteuid().is_root() {
            let named = User::from_name("postgres")?.or(User::from_name("nobody")?);
            let named = named.context("as root, initdb needs the user `postgres` or `nobody`")?;
            give(&draft, *user.insert((named.uid.as_raw(), named.gid.as_raw())))?;
        }
        let mut initdb = self.command("initdb", &File::open(&draft)?, user)?;
        initdb.args(["--username=capmesh", "--auth-local=trust", "--auth-host=reject"]);
        // Both locales put text in the same order, but in `C` PostgreSQL compares it without the C library, which is faster.
        let output = initdb.args(["--encoding=UTF8", "--locale=C.UTF-8", "--lc-collate=C"]).output().await?;
        ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(fs::rename(draft, data)?)
    }
}

pub struct Postgres {
    server: Child,
    data: File,
    log: PathBuf,
}

impl Postgres {
    /// Starts the cluster in `data`, making it first if need be. `settings` are `name=value`, and win over ours.
    ///
    /// The server stops when the calling thread ends, so that must be one that lasts.
    pub async fn start(binaries: &Binaries, data: &Path, settings: &[&str]) -> anyhow::Result<Self> {
        let started = Self::launch(binaries, data, settings).await;
        started.with_context(|| format!("cannot start the private PostgreSQL in {}", data.display()))
    }

    async fn launch(binaries: &Binaries, path: &Path, settings: &[&str]) -> anyhow::Result<Self> {
        if !path.exists() {
            binaries.find(None)?.initialise(path).await?;
        }
        let version = fs::read_to_string(path.join("PG_VERSION")).context("cannot read PG_VERSION")?;
        let installation = binaries.find(Some(version.trim().parse().context("PG_VERSION is damaged")?))?;
        let data = File::open(path)?;
        take_over(&data, path).await?;
        let user = geteuid().is_root().then_some((UID, UID));
        if let Some(user) = user.filter(|_| data.metadata().is_ok_and(|dir| dir.uid() != UID)) {
            give(path, user)?;
        }

        let log = path.with_extension("log");
        let mut output = File::options().create(true).append(true).open(&log)?;
        writeln!(output, "capmesh starts PostgreSQL {}", installation.version)?;
        let mut command = installation.command("postgres", &data, user)?;
        // The server works in its data directory.
        for setting in ["unix_socket_directories=/proc/self/cwd"].iter().chain(SETTINGS).chain(settings) {
            command.args(["-c", setting]);
        }
        let server = command.stdout(output.try_clone()?).stderr(output).spawn()?;
        let mut postgres = Self { server, data, log };
        let url = postgres.url();
        let accepting = async {
            loop {
                match PgConnection::connect(&url).await {
                    Ok(connection) => break connection.close().await,
                    Err(_) => sleep(POLL).await,
                }
            }
        };
        tokio::select! {
            error = postgres.ended() => return Err(error),
            ready = timeout(START_WAIT, accepting) => ready.with_context(|| format!("no answer in {START_WAIT:?}"))??,
        }
        Ok(postgres)
    }

    /// Valid while this value lives, for this user's processes.
    pub fn url(&self) -> String {
        let dir = format!("/proc/{}/fd/{}", process::id(), self.data.as_raw_fd());
        format!("postgres://capmesh@localhost:5432/postgres?host={dir}&sslmode=disable")
    }

    /// Resolves if the server ends by itself.
    pub async fn ended(&mut self) -> anyhow::Error {
        let status = self.server.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        anyhow!("PostgreSQL ended ({status}); {} ends with: {}", self.log.display(), log.lines().last().unwrap_or(""))
    }

    /// A fast shutdown: open transactions roll back, and a checkpoint is written.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        if let Some(pid) = self.server.id() {
            kill(Pid::from_raw(pid.try_into()?), Signal::SIGINT)?;
            timeout(STOP_WAIT, self.server.wait()).await.context("PostgreSQL did not stop")??;
        }
        Ok(())
    }
}

/// Waits for the last server's processes to end. Each of them inherited the locked descriptor.
async fn take_over(data: &File, path: &Path) -> anyhow::Result<()> {
    let deadline = Instant::now() + STOP_WAIT;
    loop {
        match data.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL).await,
            Err(TryLockError::WouldBlock) => bail!("its last server is still running"),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    // PostgreSQL takes a zombie, or a new process with the old id, for a live server. A real one works in `data`.
    let pid_file = fs::read_to_string(path.join("postmaster.pid")).unwrap_or_default();
    if let Some(pid) = pid_file.lines().next() {
        let (ours, theirs) = (data.metadata()?, fs::metadata(format!("/proc/{pid}/cwd")));
        let live = theirs.is_ok_and(|dir| (dir.dev(), dir.ino()) == (ours.dev(), ours.ino()));
        ensure!(!live, "process {pid} is already serving it");
    }
    for stale in ["postmaster.pid", ".s.PGSQL.5432.lock"] {
        let _ = fs::remove_file(path.join(stale));
    }
    Ok(())
}

/// The top directory changes last, so its owner tells whether the rest is done.
fn give(dir: &Path, (uid, gid): (u32, u32)) -> anyhow::Result<()> {
    for entry in WalkDir::new(dir).contents_first(true) {
        lchown(entry?.path(), Some(uid), Some(gid))?;
    }
    Ok(())
}
