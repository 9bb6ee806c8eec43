//! The host op `sandbox.run`: one command on a child's files, in a fresh sandbox that has no network and no host ops.

mod folder;

use std::{
    collections::BTreeMap,
    io,
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use capmesh_manifest::FILES_PATH;
use capmesh_platform::{Link, capability::CapabilityKey, shares::Shares};
use capmesh_proto::common::v1::{CallContext, Origin};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
    task::spawn_blocking,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use self::folder::{Given, Output};
use crate::{
    files::Files,
    folders::{FolderName, Folders, Held},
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
const MAX_UNSAVED: usize = 32;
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
    #[serde(default)]
    stdin: String,
    /// The command can write beside its files, and the reply has what it wrote.
    #[serde(default)]
    writable: bool,
    #[serde(default)]
    conversation_files: bool,
    timeout_s: Option<u64>,
    memory_mb: Option<u64>,
}

#[derive(Default, Serialize)]
pub struct Ran {
    stdout: String,
    stderr: String,
    exit_code: i32,
    timed_out: bool,
    /// The limit that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped: Option<String>,
    #[serde(flatten)]
    output: Output,
    /// The paths of the conversation's files that it wrote.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    saved: Vec<String>,
    /// Why others were not stored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unsaved: Vec<String>,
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
    pub capability: CapabilityKey,
    pub registry: Link,
}

impl Runner {
    /// Await this to its end, and stop it with `over`: a sandbox that is dropped while it starts would be left behind.
    pub async fn run(&self, job: Job, call: &CallContext, over: &CancellationToken) -> Result<Ran, NotRun> {
        job.check().map_err(NotRun::Invalid)?;
        if job.conversation_files && self.capability.origin != Origin::Builtin {
            return Err(NotRun::Invalid("`conversation_files` is for built-ins; declare `sandbox.files`".into()));
        }
        let tenant = self.journal.tenant().borrow().clone();
        let turn = async { (self.own_places.acquire().await, self.places.wait(&tenant, Duration::MAX).await) };
        let (_own, shared) = over.run_until_cancelled(turn).await.ok_or(NotRun::Cancelled)?;
        let _shared = shared.map_err(|refusal| NotRun::Failed(refusal.into()))?;
        let mut held = Vec::new();
        let ran = self.run_in_folders(job, call, tenant, &mut held, over).await;
        for folder in held {
            // The sweep removes what is left.
            let _ = folder.remove().await;
        }
        ran
    }

    /// The caller removes the folders that this adds to `held`.
    async fn run_in_folders(
        &self,
        job: Job,
        call: &CallContext,
        tenant: String,
        held: &mut Vec<Held>,
        over: &CancellationToken,
    ) -> Result<Ran, NotRun> {
        let root = self.new_folder(&tenant, held).await?;
        let (source, target, files) = (root.clone(), PathBuf::from("/plugin"), job.files);
        let mut mounts =
            vec![if job.writable { Mount::Writable { source, target } } else { Mount::ReadOnly { source, target } }];
        let given = spawn_blocking(move || folder::write(&root, files).map(|times| (root, times)));
        let (root, times) = given.await.map_err(|error| NotRun::Failed(error.into()))??;
        let mut shared = None;
        if job.conversation_files {
            let source = self.new_folder(&tenant, held).await?;
            let files = Files::new(&source, self.limits.folder_mb, self.registry.clone()).map_err(failed)?;
            let fetched = over.run_until_cancelled(files.fetch(call)).await.ok_or(NotRun::Cancelled)?;
            fetched.map_err(|fault| NotRun::Invalid(fault.message))?;
            mounts.push(Mount::Writable { source, target: FILES_PATH.into() });
            shared = Some(files);
        }

        let memory_mb = job.memory_mb.unwrap_or(DEFAULT_MEMORY_MB).min(self.limits.memory_mb);
        let limits = Limits { memory_mb, ..self.limits };
        let plan = Plan { command: job.command, env: job.env, mounts, limits, tenant, ..Plan::default() };
        let running = self.sandbox.start(plan).await.map_err(NotRun::Failed)?;
        let mut ran = follow(running, &job.stdin, job.timeout_s.unwrap_or(DEFAULT_TIMEOUT_S), over).await?;
        if job.writable {
            let output = spawn_blocking(move || folder::output(&root, &times));
            ran.output = output.await.map_err(|error| NotRun::Failed(error.into()))?;
        }
        match shared {
            Some(_) if ran.stopped.is_some() => ran.unsaved.push("a command that is stopped stores nothing".into()),
            Some(files) => {
                let stored = over.run_until_cancelled(files.store(call, &self.capability.id));
                let changes = stored.await.ok_or(NotRun::Cancelled)?;
                ran.saved = changes.written.iter().map(|name| format!("{FILES_PATH}/{name}")).collect();
                let skipped = changes.skipped.iter().take(MAX_UNSAVED).map(|(name, why)| format!("`{name}`: {why}"));
                ran.unsaved = skipped.chain(changes.failure).collect();
            }
            None => {}
        }
        Ok(ran)
    }

    async fn new_folder(&self, tenant: &str, held: &mut Vec<Held>) -> Result<PathBuf, NotRun> {
        let folder = self.folders.writable(&FolderName::for_copy(&self.capability, tenant)).await.map_err(failed)?;
        let path = folder.data.clone();
        held.push(folder);
        Ok(path)
    }
}

fn failed(error: io::Error) -> NotRun {
    NotRun::Failed(error.into())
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

async fn follow(mut running: Running, input: &str, timeout_s: u64, over: &CancellationToken) -> Result<Ran, NotRun> {
    let (mut stdin, stdout, stderr) = running.pipes().context("the sandbox has no pipes").map_err(NotRun::Failed)?;
    // A command need not read it.
    let feed = async move { drop(stdin.write_all(input.as_bytes()).await) };
    let (flooded, watch) = (CancellationToken::new(), running.watch.clone());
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
    let ((end, killed_for), (), stdout, stderr) =
        tokio::join!(wait, feed, collect(stdout, &flooded), collect(stderr, &flooded));
    let (exit_code, timed_out, stopped) = end?;
    let stopped = killed_for.or(stopped).or_else(|| flooded.is_cancelled().then(flood));
    Ok(Ran { stdout, stderr, exit_code, timed_out, stopped, ..Ran::default() })
}

async fn collect(stream: impl AsyncRead + Unpin, flooded: &CancellationToken) -> String {
    let mut bytes = Vec::new();
    // After a failed read, what came before it is all that there is.
    let _ = stream.take(MAX_STREAM_BYTES as u64 + 1).read_to_end(&mut bytes).await;
    if bytes.len() > MAX_STREAM_BYTES {
        bytes.truncate(MAX_STREAM_BYTES);
        flooded.cancel();
    }
    String::from_utf8_lossy(&bytes).replace(is_unprintable, "\u{fffd}")
}

/// JSON writes these as six bytes each, which could make a result too large to send.
fn is_unprintable(character: char) -> bool {
    character < ' ' && !"\n\r\t".contains(character)
}
