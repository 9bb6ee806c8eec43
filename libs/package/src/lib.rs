//! A capability on disk and as an archive. Every function here blocks.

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
pub use unpack::unpack;

/// The files of one package together.
pub const MAX_BYTES: u64 = 512 << 20;
/// Files, folders and links.
pub const MAX_ENTRIES: u64 = 100_000;
/// Folders inside each other.
pub const MAX_DEPTH: usize = 128;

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
    #[error("the package is over the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the package is over the limit of {MAX_ENTRIES} files, folders and links")]
    TooManyEntries,
    #[error("the package nests folders deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
    #[error("the manifest has errors")]
    BadManifest,
}

impl PackageError {
    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}

/// Holds a package to the limits, whichever way it travels.
#[derive(Default)]
struct Tally {
    bytes: u64,
    entries: u64,
}

impl Tally {
    fn add(&mut self, path: &Path, bytes: u64) -> Result<(), PackageError> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.entries += 1;
        if self.bytes > MAX_BYTES {
            Err(PackageError::TooLarge)
        } else if self.entries > MAX_ENTRIES {
            Err(PackageError::TooManyEntries)
        } else if path.components().count() > MAX_DEPTH {
            Err(PackageError::TooDeep)
        } else {
            Ok(())
        }
    }
}

/// A package keeps one bit of a mode: whether anyone may execute the file.
fn plain_mode(mode: u32) -> u32 {
    if mode & 0o111 == 0 { 0o644 } else { 0o755 }
}
