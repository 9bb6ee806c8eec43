//! Copying a project of this machine into a package.

use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context, ensure};
use capmesh_package::{MAX_BYTES, MAX_ENTRIES};
use walkdir::{DirEntry, WalkDir};

const BUILT: [&str; 3] = ["node_modules", "venv", "__pycache__"];

/// Copies a folder's contents, or one file, into `target`. Hidden files stay behind: every tenant's child can read the
/// copy, and `.env` holds one person's keys.
pub fn copy(source: &Path, target: &Path) -> anyhow::Result<()> {
    let is_home = std::env::home_dir().is_some_and(|home| home.starts_with(source));
    ensure!(
        !is_home,
        "it holds your home, which every tenant's server could then read; give the project its own folder"
    );
    fs::create_dir(target)?;
    if source.is_file() {
        fs::copy(source, target.join(source.file_name().unwrap_or_default()))?;
        return Ok(());
    }
    let real_target = target.canonicalize()?;
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        // A project may hold the capabilities directory, and so the copy itself.
        !name.starts_with('.') && !BUILT.contains(&&*name) && !real_target.starts_with(entry.path())
    };
    let mut bytes = 0;
    for (count, entry) in (1..).zip(WalkDir::new(source).min_depth(1).into_iter().filter_entry(is_wanted)) {
        let entry = entry?;
        let (copy, kind) = (target.join(entry.path().strip_prefix(source)?), entry.file_type());
        bytes += entry.metadata()?.len();
        ensure!(
            bytes <= MAX_BYTES && count <= MAX_ENTRIES,
            "it is over the limit of {} MiB or {MAX_ENTRIES} files",
            MAX_BYTES >> 20
        );
        let copied = if kind.is_dir() {
            fs::create_dir(copy)
        } else if kind.is_symlink() {
            fs::read_link(entry.path()).and_then(|to| symlink(to, copy))
        } else if kind.is_file() {
            fs::copy(entry.path(), copy).map(drop)
        } else {
            Ok(())
        };
        copied.with_context(|| format!("cannot copy {}", entry.path().display()))?;
    }
    Ok(())
}
