//! The files of a package. One listing feeds both the digest and the archive, so they cover the same things.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ring::digest::Context;
use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

use crate::{Bounds, PackageError, Tally, plain_mode};

pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    /// Relative to the package.
    name: PathBuf,
    mtime: u64,
    kind: Kind,
}

enum Kind {
    Folder,
    File {
        size: u64,
        mode: u32,
    },
    Link(PathBuf),
    /// Another name of an earlier file.
    HardLink(PathBuf),
}

impl Entry {
    pub(crate) fn file(path: PathBuf, name: &str, size: u64) -> Self {
        Self { path, name: name.into(), mtime: 0, kind: Kind::File { size, mode: 0o644 } }
    }

    pub(crate) fn below(self, folder: &Path) -> Self {
        let kind = match self.kind {
            Kind::HardLink(original) => Kind::HardLink(folder.join(original)),
            other => other,
        };
        Self { name: folder.join(self.name), kind, ..self }
    }

    pub(crate) fn folder(name: &Path) -> Self {
        Self { path: PathBuf::new(), name: name.into(), mtime: 0, kind: Kind::Folder }
    }
}

/// In a fixed order, without `.git`, sockets, pipes and devices.
///
/// A root keeps its hard links, since BusyBox is one file with 400 names, and each `.git` below its top.
pub(crate) fn list(dir: &Path, is_root: bool, bounds: Bounds) -> Result<Vec<Entry>, PackageError> {
    let unreadable = |error: walkdir::Error| PackageError::Io {
        path: error.path().unwrap_or(dir).into(),
        cause: error.into_io_error().unwrap_or_else(|| io::Error::other("links form a loop")),
    };
    let (mut entries, mut tally, mut first_names) = (Vec::new(), Tally::new(bounds), HashMap::new());
    let is_kept = |found: &walkdir::DirEntry| found.file_name() != ".git" || is_root && found.depth() > 1;
    for found in WalkDir::new(dir).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_kept) {
        let found = found.map_err(unreadable)?;
        let metadata = found.metadata().map_err(unreadable)?;
        let path = found.into_path();
        let name = path.strip_prefix(dir).unwrap_or(&path).to_owned();
        let first_name = (is_root && metadata.is_file() && metadata.nlink() > 1)
            .then(|| first_names.entry((metadata.dev(), metadata.ino())).or_insert_with(|| name.clone()));
        let kind = if metadata.is_dir() {
            Kind::Folder
        } else if let Some(original) = first_name.filter(|first| **first != name) {
            Kind::HardLink(original.clone())
        } else if metadata.is_file() {
            Kind::File { size: metadata.len(), mode: plain_mode(metadata.mode()) }
        } else if metadata.is_symlink() {
            Kind::Link(fs::read_link(&path).map_err(PackageError::at(&path))?)
        } else {
            continue;
        };
        tally.add(&name, if let Kind::File { size, .. } = kind { size } else { 0 })?;
        entries.push(Entry { path, name, mtime: metadata.mtime().try_into().unwrap_or(0), kind });
    }
    Ok(entries)
}

/// With its length first, so that no two sequences of parts give the same bytes.
pub(crate) fn digest_part(digest: &mut Context, part: &[u8]) {
    digest.update(&(part.len() as u64).to_be_bytes());
    digest.update(part);
}

pub(crate) fn digest(entries: &[Entry], digest: &mut Context) -> Result<(), PackageError> {
    let mut buffer = vec![0; 64 << 10];
    for entry in entries {
        digest_part(digest, entry.name.as_os_str().as_bytes());
        match &entry.kind {
            Kind::Folder => digest_part(digest, b"folder"),
            Kind::Link(target) => digest_part(digest, &[b"link ", target.as_os_str().as_bytes()].concat()),
            Kind::HardLink(original) => digest_part(digest, &[b"same ", original.as_os_str().as_bytes()].concat()),
            Kind::File { size, mode } => {
                digest_part(digest, format!("file {mode:o} {size}").as_bytes());
                let mut file = Listed::open(&entry.path, *size)?;
                while let count @ 1.. = file.read(&mut buffer).map_err(PackageError::at(&entry.path))? {
                    digest.update(&buffer[..count]);
                }
            }
        }
    }
    Ok(())
}

pub(crate) fn pack(entries: &[Entry], out: impl Write) -> Result<(), PackageError> {
    let mut archive = Builder::new(out);
    for entry in entries {
        let mut header = Header::new_gnu();
        header.set_mtime(entry.mtime);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mode(0o755);
        header.set_size(0);
        let written = match &entry.kind {
            Kind::Folder => {
                header.set_entry_type(EntryType::Directory);
                archive.append_data(&mut header, &entry.name, io::empty())
            }
            Kind::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                // `append_link` tidies a short target, which would change the version. A long one it keeps as it is.
                match header.set_link_name_literal(target.as_os_str().as_bytes()) {
                    Ok(()) => archive.append_data(&mut header, &entry.name, io::empty()),
                    Err(_) => archive.append_link(&mut header, &entry.name, target),
                }
            }
            Kind::HardLink(original) => {
                header.set_entry_type(EntryType::Link);
                archive.append_link(&mut header, &entry.name, original)
            }
            Kind::File { size, mode } => {
                header.set_entry_type(EntryType::Regular);
                header.set_mode(*mode);
                header.set_size(*size);
                archive.append_data(&mut header, &entry.name, Listed::open(&entry.path, *size)?)
            }
        };
        written.map_err(PackageError::Write)?;
    }
    archive.into_inner().and_then(|mut out| out.flush()).map_err(PackageError::Write)
}

/// A file that gives exactly the size that it was listed with, or an error.
struct Listed(io::Take<File>);

impl Listed {
    fn open(path: &Path, size: u64) -> Result<Self, PackageError> {
        Ok(Self(File::open(path).map_err(PackageError::at(path))?.take(size)))
    }
}

impl Read for Listed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => Err(io::Error::other("a file shrank while it was read")),
            count => Ok(count),
        }
    }
}
