//! A capability on disk and as an archive. Every function here blocks.

pub mod archive;
mod folder;
mod openapi;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;

use std::io;
use std::path::{Path, PathBuf};

pub use folder::{Folder, MANIFEST_FILE};
pub use unpack::{unpack, unpack_within};

/// The files of one package together.
pub const MAX_BYTES: u64 = 512 << 20;
/// Files, folders and links.
pub const MAX_ENTRIES: u64 = 100_000;
/// Folders inside each other.
pub const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub bytes: u64,
    pub entries: u64,
}

impl Bounds {
    pub const USUAL: Self = Self { bytes: MAX_BYTES, entries: MAX_ENTRIES };
    /// For an operator's package that is a whole file system, such as an image with a browser.
    pub const ROOT: Self = Self { bytes: 4 << 30, entries: 500_000 };
}

#[derive(Debug, thiserror::Error)]
pub enum PackageError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the package is not a whole tar or tar.gz archive: {0}")]
    Archive(String),
    #[error("cannot write the archive: {0}")]
    Write(io::Error),
    #[error("{path:?} is refused: {why}")]
    Refused { path: PathBuf, why: &'static str },
    #[error("the package is over the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("the package is over the limit of {0} files, folders and links")]
    TooManyEntries(u64),
    #[error("the package nests folders deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
    #[error("the manifest has errors")]
    BadManifest,
}

impl PackageError {
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub fn refused(path: &Path, why: &'static str) -> Self {
        Self::Refused { path: path.into(), why }
    }

    /// The tar reader quotes the bytes that it could not read, which may be anything.
    pub fn damaged(error: io::Error) -> Self {
        Self::Archive(error.to_string().chars().filter(|c| !c.is_control()).take(200).collect())
    }

    fn cut_short() -> Self {
        Self::Archive("it ends too early".into())
    }
}

/// Holds a package to its bounds, whichever way it travels.
pub struct Tally {
    bounds: Bounds,
    bytes: u64,
    entries: u64,
}

impl Tally {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, bytes: 0, entries: 0 }
    }

    pub fn add(&mut self, path: &Path, bytes: u64) -> Result<(), PackageError> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.entries += 1;
        if self.bytes > self.bounds.bytes {
            Err(PackageError::TooLarge(self.bounds.bytes))
        } else if self.entries > self.bounds.entries {
            Err(PackageError::TooManyEntries(self.bounds.entries))
        } else if path.components().count() > MAX_DEPTH {
            Err(PackageError::TooDeep)
        } else {
            Ok(())
        }
    }
}

/// Whether a relative path leads to a folder below `dir` without passing a symbolic link.
pub fn has_folder(dir: &Path, path: &Path) -> bool {
    path.ancestors().all(|each| dir.join(each).symlink_metadata().is_ok_and(|found| found.is_dir()))
}

/// A package keeps one bit of a mode: whether anyone may execute the file.
fn plain_mode(mode: u32) -> u32 {
    if mode & 0o111 == 0 { 0o644 } else { 0o755 }
}
