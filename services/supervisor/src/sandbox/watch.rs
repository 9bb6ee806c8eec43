//! The limits that no resource limit can hold: the memory of a whole sandbox, and the size of its folders.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use super::{Limits, Mount, Plan, bytes, cgroup::Cgroup, stillness::Stillness};
use crate::folders::entries;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A look at a large folder takes long, and so do looks at many sandboxes. The pause is this many times all of them.
const PAUSE_PER_LOOK: u32 = 20;
/// The least that a file or directory counts for, which also bounds their number.
const BLOCK: u64 = 4096;

pub enum Alarm {
    /// The sandbox must end, for this reason.
    Breach(String),
    /// A folder that was full at the start is not any more, so a new sandbox could write again.
    RoomAgain,
}

#[derive(Clone)]
pub struct Watch {
    /// The sandbox's own /proc, which lists just its processes.
    processes: PathBuf,
    limits: Limits,
    folders: Vec<Folder>,
    /// The tenant's. Without a cgroup for the processor, every poll measures.
    stillness: Arc<Stillness>,
}

#[derive(Clone)]
struct Folder {
    source: PathBuf,
    target: PathBuf,
    device: u64,
    /// Its size at the start, if that was over the limit.
    overfull: Option<u64>,
}

/// What a folder holds.
#[derive(Default)]
struct Usage {
    bytes: u64,
    entries: u64,
}

/// A file that is open but deleted, or was never named. No walk of a folder finds it.
struct UnnamedFile {
    device: u64,
    bytes: u64,
}

impl Watch {
    /// Measures the plan's folders. Blocks.
    ///
    /// A child whose folder is full may delete, but write only tiny files. Once there are too many of those, or the
    /// folder cannot be measured, it is mounted read-only. So restarts cannot grow it without end.
    pub fn prepare(plan: &mut Plan) -> Self {
        let (limit, mut folders) = (bytes(plan.limits.folder_mb), Vec::new());
        for mount in &mut plan.mounts {
            let Mount::Writable { source, target } = mount else { continue };
            match (measure(source, limit), source.metadata()) {
                (Ok(usage), Ok(root)) if usage.entries <= most_entries(limit) => {
                    let overfull = Some(usage.bytes).filter(|bytes| *bytes > limit);
                    folders.push(Folder {
                        source: source.clone(),
                        target: target.clone(),
                        device: root.dev(),
                        overfull,
                    });
                }
                _ => *mount = Mount::read_only(&*source, &*target),
            }
        }
        Self { processes: PathBuf::new(), limits: plan.limits, folders, stillness: Arc::default() }
    }

    pub fn of(self, init: i32) -> Self {
        Self { processes: format!("/proc/{init}/root/proc").into(), ..self }
    }

    pub(super) fn move_to(&mut self, cgroup: &Cgroup) {
        self.stillness = cgroup.stillness();
    }

    pub fn largest_file(&self) -> u64 {
        match self.folders.as_slice() {
            [] => bytes(self.limits.memory_mb),
            folders if folders.iter().any(|folder| folder.overfull.is_some()) => BLOCK,
            _ => bytes(self.limits.folder_mb).max(BLOCK),
        }
    }

    pub async fn next(&self) -> Alarm {
        static WATCHING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
        let (mut pause, mut looked, watching) = (SHORTEST_PAUSE, None, WATCHING.clone());
        loop {
            tokio::time::sleep(pause).await;
            let watch = self.clone();
            let look = spawn_blocking(move || {
                let began = Instant::now();
                let is_unchanged = looked.is_some_and(|looked| watch.stillness.has_lasted_since(looked));
                (!is_unchanged).then(|| (watch.look(), began, began.elapsed()))
            });
            match look.await {
                Ok(None) => {}
                Ok(Some((Some(alarm), ..))) => return alarm,
                Ok(Some((None, began, took))) => {
                    looked = Some(began);
                    let sandboxes = Arc::strong_count(&watching) as u32 - 1;
                    pause = (took * PAUSE_PER_LOOK * sandboxes).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                }
                Err(error) => return Alarm::Breach(format!("its limits could not be checked: {error}")),
            }
        }
    }

    fn look(&self) -> Option<Alarm> {
        // Until bwrap has changed its root, the path leads to the machine's own /proc.
        let device = |path: &Path| path.metadata().map(|file| file.dev()).ok();
        if device(&self.processes)? == device(Path::new("/proc"))? {
            return None;
        }
        let is_process =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes()[0].is_ascii_digit());
        let processes: Vec<_> = entries(&self.processes).filter(is_process).collect();
        // A process whose first thread has ended shows its memory and files only under its other threads.
        let live = |process: &PathBuf| match process.join("exe").read_link() {
            Ok(_) => process.clone(),
            Err(_) => entries(&process.join("task")).last().unwrap_or_else(|| process.clone()),
        };
        let processes: Vec<_> = processes.iter().map(live).collect();
        let unnamed = unnamed_files(&processes);
        let on_disk = |file: &UnnamedFile| self.folders.iter().any(|folder| folder.device == file.device);
        let in_memory: u64 = unnamed.iter().filter(|file| !on_disk(file)).map(|file| file.bytes).sum();

        let room = bytes(self.limits.memory_mb).checked_sub(in_memory);
        let over = |file, fields: &[&str]| room.is_none_or(|room| total_kb(&processes, file, fields) * 1024 > room);
        // The cheap count has pages that forked processes share once for each; the exact one is asked only then.
        if over("status", &["RssAnon:", "RssShmem:", "VmSwap:"])
            && over("smaps_rollup", &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
        {
            return Some(Alarm::Breach(self.limits.over_memory()));
        }

        let (limit, mut alarm) = (bytes(self.limits.folder_mb), None);
        for folder in &self.folders {
            let target = folder.target.display();
            let unnamed: u64 = unnamed.iter().filter(|file| file.device == folder.device).map(|file| file.bytes).sum();
            match measure(&folder.source, limit).map(|usage| usage.bytes + unnamed) {
                Err(error) => {
                    return Some(Alarm::Breach(format!("the size of {target} cannot be measured: {}", error.kind())));
                }
                Ok(size) if size > folder.overfull.map_or(limit, |start| start + limit / 8) => {
                    return Some(Alarm::Breach(format!("{target} is over its limit of {} MB", self.limits.folder_mb)));
                }
                Ok(size) if size <= limit && folder.overfull.is_some() => alarm = Some(Alarm::RoomAgain),
                Ok(_) => {}
            }
        }
        alarm
    }
}

/// Each once, however many descriptors it has.
fn unnamed_files(processes: &[PathBuf]) -> Vec<UnnamedFile> {
    let mut seen = HashSet::new();
    let open =
        processes.iter().flat_map(|process| entries(&process.join("fd"))).filter_map(|path| path.metadata().ok());
    open.filter(|file| file.is_file() && file.nlink() == 0 && seen.insert((file.dev(), file.ino())))
        .map(|file| UnnamedFile { device: file.dev(), bytes: file.blocks() * 512 })
        .collect()
}

/// A process whose file cannot be read is counted by its `status`, which anyone can read.
fn total_kb(processes: &[PathBuf], file: &str, fields: &[&str]) -> u64 {
    let of = |process: &PathBuf| match fs::read(process.join(file)) {
        Ok(text) => String::from_utf8_lossy(&text)
            .lines()
            .filter_map(|line| fields.iter().find_map(|field| line.strip_prefix(field)))
            .filter_map(|value| value.trim_end_matches("kB").trim().parse::<u64>().ok())
            .sum(),
        Err(_) if file != "status" => total_kb(std::slice::from_ref(process), "status", &["VmRSS:"]),
        Err(_) => 0,
    };
    processes.iter().map(of).sum()
}

fn most_entries(limit: u64) -> u64 {
    2 * (limit / BLOCK).max(1024)
}

/// What each file and directory in a folder counts for.
fn sizes(folder: &Path) -> impl Iterator<Item = io::Result<u64>> {
    let entries = WalkDir::new(folder).min_depth(1).same_file_system(true).into_iter();
    entries.map(|entry| Ok((entry?.metadata()?.blocks() * 512).max(BLOCK)))
}

/// What can be read of a folder. Blocks.
pub fn folder_bytes(folder: &Path) -> u64 {
    sizes(folder).flatten().sum()
}

/// Stops counting once there are too many entries.
fn measure(folder: &Path, limit: u64) -> io::Result<Usage> {
    // The child goes on working meanwhile.
    let is_gone = |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    let found = sizes(folder).filter(|size| !size.as_ref().is_err_and(is_gone));
    found
        .take(most_entries(limit) as usize + 1)
        .try_fold(Usage::default(), |sum, size| Ok(Usage { bytes: sum.bytes + size?, entries: sum.entries + 1 }))
}
