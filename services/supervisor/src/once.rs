//! The host op `sandbox.run`: one command on a child's files, in a fresh sandbox that has no network and no host ops.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::shares::Shares;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::Semaphore,
    task::spawn_blocking,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    folders::Folders,
    logs::Journal,
    sandbox::{Alarm, Limits, Mount, Plan, Running, Sandbox},
};

const MAX_FILES: usize = 2000;
const MAX_PATH_BYTES: usize = 512;
const MAX_DEPTH: usize = 16;
/// Of the command and the environment together. The kernel takes no longer single word.
const MAX_WORD_BYTES: usize = 120 << 10;
const MAX_WORDS: usize = 1000;
const MAX_STREAM_BYTES: usize = 1 << 20;
const DEFAULT_TIMEOUT_S: u64 = 30;
const DEFAULT_MEMORY_MB: u64 = 256;
/// As a shell reports SIGKILL.
const KILLED: i32 = 137;

#[derive(Deserialize)]
pub struct Job {
    command: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    files: Vec<Given>,
    timeout_s: Option<u64>,
    memory_mb: Option<u64>,
}

#[derive(Deserialize)]
struct Given {
    path: PathBuf,
    base64: String,
    #[serde(default)]
    executable: bool,
}

#[derive(Serialize)]
pub struct Ran {
    stdout: String,
    stderr: String,
    exit_code: i32,
    timed_out: bool,
    /// The limit that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped: Option<String>,
}

pub enum NotRun {
    Invalid(String),
    /// The call that asked for it is over.
    Cancelled,
    Failed(anyhow::Error),
}

/// One child's way to run commands.
pub struct Runner {
    pub sandbox: Arc<Sandbox>,
    pub folders: Folders,
    pub journal: Arc<Journal>,
    /// The child's own, which no command exceeds.
    pub limits: Limits,
    pub own_places: Semaphore,
    /// Shared by all children.
    pub places: Shares,
}

impl Runner {
    /// Await this to its end, and stop it with `over`: a sandbox that is dropped while it starts would be left behind.
    pub async fn run(&self, job: Job, over: &CancellationToken) -> Result<Ran, NotRun> {
        job.check().map_err(NotRun::Invalid)?;
        let tenant = self.journal.tenant().borrow().clone();
        let turn = async { (self.own_places.acquire().await, self.places.wait(&tenant, Duration::MAX).await) };
        let (_own, shared) = over.run_until_cancelled(turn).await.ok_or(NotRun::Cancelled)?;
        let _shared = shared.map_err(|refusal| NotRun::Failed(refusal.into()))?;
        let failed = |error: io::Error| NotRun::Failed(error.into());
        let dir = self.folders.socket_dir().map_err(failed)?;
        let (root, files) = (dir.path().join("files"), job.files);
        let mounts = vec![Mount::read_only(&root, "/plugin")];
        spawn_blocking(move || write(&root, files)).await.map_err(|error| NotRun::Failed(error.into()))??;

        let memory_mb = job.memory_mb.unwrap_or(DEFAULT_MEMORY_MB).min(self.limits.memory_mb);
        let limits = Limits { memory_mb, ..self.limits };
        let plan = Plan { command: job.command, env: job.env, mounts, limits, tenant, ..Plan::default() };
        let running = self.sandbox.start(plan).await.map_err(NotRun::Failed)?;
        let ran = follow(running, job.timeout_s.unwrap_or(DEFAULT_TIMEOUT_S), over).await;
        let _ = spawn_blocking(move || drop(dir)).await;
        ran
    }
}

impl Job {
    fn check(&self) -> Result<(), String> {
        let words = || self.command.iter().chain(self.env.iter().flat_map(|(name, value)| [name, value]));
        let is_inside = |path: &Path| {
            (1..=MAX_DEPTH).contains(&path.components().count())
                && path.as_os_str().len() <= MAX_PATH_BYTES
                && path.components().all(|part| matches!(part, Component::Normal(_)))
        };
        Err(match self.files.iter().find(|file| !is_inside(&file.path)) {
            _ if self.command.is_empty() => "`command` must name a program".into(),
            _ if words().any(|word| word.contains('\0')) => "`command` and `env` cannot hold U+0000".into(),
            _ if words().count() > MAX_WORDS || words().map(String::len).sum::<usize>() > MAX_WORD_BYTES => {
                format!("the arguments and variables are over the limit of {MAX_WORDS} words in {MAX_WORD_BYTES} bytes")
            }
            _ if self.timeout_s == Some(0) || self.memory_mb == Some(0) => "a limit must be at least 1".into(),
            _ if self.files.len() > MAX_FILES => format!("`files` is over the limit of {MAX_FILES}"),
            Some(file) => format!(
                "`{:.128}` must be a relative path without `..`, of at most {MAX_DEPTH} parts and {MAX_PATH_BYTES} bytes",
                file.path.to_string_lossy()
            ),
            None => return Ok(()),
        })
    }
}

/// Modes are set by hand, since the sandbox may run as another user whatever the umask is. Blocks.
fn write(root: &Path, files: Vec<Given>) -> Result<(), NotRun> {
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
    fs::create_dir(root).and_then(|()| set_mode(root, 0o755)).map_err(|error| NotRun::Failed(error.into()))?;
    for Given { path, base64, executable } in files {
        let invalid = |why: &str| NotRun::Invalid(format!("the file `{}` {why}", path.display()));
        let bytes = BASE64_STANDARD.decode(base64).map_err(|_| invalid("is not base64"))?;
        let place = root.join(&path);
        let written = (|| {
            fs::create_dir_all(place.parent().unwrap_or(root))?;
            place.ancestors().skip(1).take_while(|dir| *dir != root).try_for_each(|dir| set_mode(dir, 0o755))?;
            io::Write::write_all(&mut File::create_new(&place)?, &bytes)?;
            set_mode(&place, if executable { 0o755 } else { 0o644 })
        })();
        written.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => invalid("has the place of another"),
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidFilename => invalid("has a name that cannot be used"),
            _ => NotRun::Failed(error.into()),
        })?;
    }
    Ok(())
}

async fn follow(mut running: Running, timeout_s: u64, over: &CancellationToken) -> Result<Ran, NotRun> {
    let (_, stdout, stderr) = running.pipes().context("the sandbox has no pipes").map_err(NotRun::Failed)?;
    let (flooded, mut watch) = (CancellationToken::new(), running.watch.clone());
    let flood = || format!("its output is over the limit of {} MiB", MAX_STREAM_BYTES >> 20);
    let wait = async {
        // The exit code, whether time ran out, and the limit that was met.
        let end = tokio::select! {
            status = running.wait() => status
                .map(|status| (status.code().unwrap_or(KILLED), false, None))
                .map_err(|error| NotRun::Failed(error.into())),
            Alarm::Breach(limit) = watch.next() => Ok((KILLED, false, Some(limit))),
            () = flooded.cancelled() => Ok((KILLED, false, None)),
            () = sleep(Duration::from_secs(timeout_s)) => {
                Ok((KILLED, true, Some(format!("it is over its time limit of {timeout_s} s"))))
            }
            () = over.cancelled() => Err(NotRun::Cancelled),
        };
        // This ends whatever the command left behind, and so closes the pipes.
        (end, running.end().await)
    };
    let ((end, killed_for), stdout, stderr) = tokio::join!(wait, collect(stdout, &flooded), collect(stderr, &flooded));
    let (exit_code, timed_out, stopped) = end?;
    let stopped = killed_for.or(stopped).or_else(|| flooded.is_cancelled().then(flood));
    Ok(Ran { stdout, stderr, exit_code, timed_out, stopped })
}

async fn collect(stream: impl AsyncRead + Unpin, flooded: &CancellationToken) -> String {
    let mut bytes = Vec::new();
    // After a failed read, what came before it is all that there is.
    let _ = stream.take(MAX_STREAM_BYTES as u64 + 1).read_to_end(&mut bytes).await;
    if bytes.len() > MAX_STREAM_BYTES {
        bytes.truncate(MAX_STREAM_BYTES);
        flooded.cancel();
    }
    // JSON writes these as six bytes each, which could make a result too large to send.
    String::from_utf8_lossy(&bytes).replace(|each: char| each < ' ' && !"\n\r\t".contains(each), "\u{fffd}")
}
