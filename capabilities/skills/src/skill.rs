//! A skill's files: in a folder, and as the archive that travels and is stored. Every function here blocks.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use walkdir::WalkDir;

use crate::{
    Card, SKILL_FILE,
    card::{SKILL_FILES, file_in},
};

const MAX_FILES: usize = 1000;
const MAX_BYTES: usize = 8 << 20;
/// In base64 it still fits in a call's arguments.
const MAX_ARCHIVE_BYTES: usize = 3_000_000;
/// Those of `sandbox.run`.
const MAX_DEPTH: usize = 16;
const MAX_PATH_BYTES: usize = 512;

pub struct Skill {
    pub card: Card,
    pub(crate) files: BTreeMap<String, File>,
}

pub(crate) struct File {
    pub bytes: Vec<u8>,
    pub executable: bool,
}

/// Holds the files to the limits, wherever they come from.
#[derive(Default)]
struct Files {
    files: BTreeMap<String, File>,
    bytes: usize,
}

impl Files {
    fn add(&mut self, path: &Path, mode: u32, source: impl Read) -> anyhow::Result<()> {
        let parts = path.components().filter(|part| *part != Component::CurDir);
        let parts = parts.map(|part| if let Component::Normal(name) = part { name.to_str() } else { None });
        let parts: Vec<_> = parts.collect::<Option<_>>().context("its path must be relative UTF-8, without `..`")?;
        if parts.iter().any(|part| is_left_out(part)) {
            return Ok(());
        }
        let name = parts.join("/");
        ensure!(
            (1..=MAX_DEPTH).contains(&parts.len()) && name.len() <= MAX_PATH_BYTES,
            "its path is over the limit of {MAX_DEPTH} parts and {MAX_PATH_BYTES} bytes"
        );
        let mut bytes = Vec::new();
        self.bytes += source.take((MAX_BYTES - self.bytes) as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(self.bytes <= MAX_BYTES, "the skill is over the limit of {} MiB", MAX_BYTES >> 20);
        self.files.insert(name, File { bytes, executable: mode & 0o111 != 0 });
        ensure!(self.files.len() <= MAX_FILES, "the skill is over the limit of {MAX_FILES} files");
        Ok(())
    }

    fn into_skill(mut self, shown: &Path, folder: &str) -> anyhow::Result<Skill> {
        let file = shown.join(SKILL_FILE).display().to_string();
        let found = SKILL_FILES.iter().find_map(|name| self.files.remove(*name));
        let found = found.with_context(|| format!("{file} is missing"))?;
        let card = Card::parse(&file, &found.bytes, folder)?;
        self.files.insert(SKILL_FILE.into(), found);
        Ok(Skill { card, files: self.files })
    }
}

/// A model can read every file of a skill, and a hidden one such as `.env` is not meant for it.
fn is_left_out(name: &str) -> bool {
    name.starts_with('.') || name == "__pycache__"
}

impl Skill {
    /// `folder` is its name, and errors call it `shown`. A link counts as its file, which must be in the folder too.
    pub fn read(dir: &Path, shown: &Path, folder: &str) -> anyhow::Result<Self> {
        let root = dir.canonicalize().with_context(|| format!("cannot read {}", shown.display()))?;
        let mut files = Files::default();
        let walk = WalkDir::new(&root).min_depth(1).into_iter();
        for entry in walk.filter_entry(|entry| !is_left_out(&entry.file_name().to_string_lossy())) {
            let entry = entry?;
            let path = entry.path().strip_prefix(&root)?;
            let mut add = || {
                let real = entry.path().canonicalize().ok().filter(|real| real.starts_with(&root) && real.is_file());
                let file = fs::File::open(real.context("it is neither a file nor a link to a file of this skill")?)?;
                files.add(path, file.metadata()?.permissions().mode(), file)
            };
            if !entry.file_type().is_dir() {
                add().with_context(|| shown.join(path).display().to_string())?;
            }
        }
        files.into_skill(shown, folder)
    }

    /// Reads a tar.gz in base64, with `SKILL.md` at its top. `folder` names a skill that does not name itself.
    pub fn unpack(archive: &str, folder: &str) -> anyhow::Result<Self> {
        const BROKEN: &str = "the archive is not a whole tar.gz";
        let bytes = BASE64_STANDARD.decode(archive).context("the archive is not base64")?;
        // Headers, and files that are left out, count too.
        let mut archive = tar::Archive::new(GzDecoder::new(bytes.as_slice()).take(4 * MAX_BYTES as u64));
        let mut files = Files::default();
        for entry in archive.entries().context(BROKEN)? {
            let mut entry = entry.context(BROKEN)?;
            let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
            if !kind.is_dir() && !kind.is_pax_global_extensions() {
                ensure!(kind.is_file(), "{}: an archive holds only files and folders", path.display());
                let mode = entry.header().mode()?;
                files.add(&path, mode, &mut entry).with_context(|| path.display().to_string())?;
            }
        }
        let mut rest = archive.into_inner();
        std::io::copy(&mut rest, &mut std::io::sink()).context(BROKEN)?;
        ensure!(rest.limit() > 0, "the skill is over the limit of {} MiB", MAX_BYTES >> 20);
        files.into_skill(Path::new(""), folder)
    }

    /// The same files always give the same text.
    pub fn pack(&self) -> anyhow::Result<String> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (path, File { bytes, executable }) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(if *executable { 0o755 } else { 0o644 });
            archive.append_data(&mut header, path, bytes.as_slice())?;
        }
        let bytes = archive.into_inner()?.finish()?;
        ensure!(bytes.len() <= MAX_ARCHIVE_BYTES, "`{}` is over the limit of 3 MB once compressed", self.card.name);
        Ok(BASE64_STANDARD.encode(bytes))
    }
}

/// The folders at or below `root` that hold a skill or cannot be read, relative to it. A skill's own folders are not
/// searched. A link to a skill counts only with `outside`, and if it leads out of `root`: others repeat a skill.
pub fn find(root: &Path, outside: bool) -> anyhow::Result<Vec<PathBuf>> {
    let real_root = root.canonicalize()?;
    let (mut found, mut walk) = (Vec::new(), WalkDir::new(root).sort_by_file_name().into_iter());
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                found.push(error.path().context("a folder cannot be listed")?.strip_prefix(root)?.to_owned());
                continue;
            }
        };
        let (path, is_top) = (entry.path(), entry.depth() == 0);
        let is_inside = |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&real_root));
        let is_entered = is_top || entry.file_type().is_dir();
        let leads_out = outside && entry.path_is_symlink() && !is_inside(path);
        if !is_entered && !leads_out {
            continue;
        }
        let card = file_in(path);
        // Repositories link one skill's card into a folder for each agent.
        let is_copy = |card: &PathBuf| {
            !is_top
                && card.is_symlink()
                && is_inside(card)
                && card.canonicalize().is_ok_and(|it| it.ends_with(SKILL_FILE))
        };
        if card.as_ref().is_some_and(|card| !is_copy(card)) {
            found.push(path.strip_prefix(root)?.to_owned());
        }
        let is_foreign = !is_top && [".git", "node_modules"].iter().any(|name| entry.file_name() == *name);
        if is_entered && (card.is_some() || is_foreign) {
            walk.skip_current_dir();
        }
    }
    Ok(found)
}
