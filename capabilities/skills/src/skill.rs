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

use crate::{Card, SKILL_FILE};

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

    fn into_skill(self, shown: &Path) -> anyhow::Result<Skill> {
        let file = shown.join(SKILL_FILE).display().to_string();
        let bytes = &self.files.get(SKILL_FILE).with_context(|| format!("{file} is missing"))?.bytes;
        Ok(Skill { card: Card::parse(&file, bytes)?, files: self.files })
    }
}

/// A model can read every file of a skill, and a hidden one such as `.env` is not meant for it.
fn is_left_out(name: &str) -> bool {
    name.starts_with('.') || name == "__pycache__"
}

impl Skill {
    /// Errors call the folder `shown`. A link counts as its file, which must be in the folder too.
    pub fn read(dir: &Path, shown: &Path) -> anyhow::Result<Self> {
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
        files.into_skill(shown)
    }

    /// Reads a tar.gz in base64, with `SKILL.md` at its top.
    pub fn unpack(archive: &str) -> anyhow::Result<Self> {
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
        files.into_skill(Path::new(""))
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

/// The folders at or below `root` that hold a skill, relative to it. A skill's own folders are not searched.
pub fn find(root: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (mut found, mut walk) = (Vec::new(), WalkDir::new(root).sort_by_file_name().into_iter());
    while let Some(entry) = walk.next() {
        let entry = entry?;
        if !entry.file_type().is_dir() && entry.depth() > 0 {
            continue;
        }
        let is_skill = entry.path().join(SKILL_FILE).is_file();
        if is_skill {
            found.push(entry.path().strip_prefix(root)?.to_owned());
        }
        if is_skill || entry.depth() > 0 && [".git", "node_modules"].iter().any(|name| entry.file_name() == *name) {
            walk.skip_current_dir();
        }
    }
    Ok(found)
}
