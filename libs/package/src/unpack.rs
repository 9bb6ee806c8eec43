//! Unpacking an archive that nobody vouches for.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use flate2::bufread::MultiGzDecoder;
use tar::{Archive, Entry, EntryType};

use crate::{MAX_BYTES, PackageError, Tally, plain_mode};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// For one entry's headers, which the tar reader holds in memory.
const MAX_HEADER_BYTES: u64 = 64 << 10;
/// For the zeros after the last entry.
const MAX_PADDING_BYTES: u64 = 1 << 20;

/// Unpacks a plain or gzipped tar archive into `into`, which is made if need be and which nobody else may write to
/// meanwhile. Nothing is written outside it. After an error it holds a part of the package.
///
/// A symbolic link is kept wherever it points: a virtual environment links to its interpreter, and only the sandbox
/// resolves that. Whoever reads the result on the host must not follow links.
pub fn unpack(mut reader: impl Read, into: &Path) -> Result<(), PackageError> {
    let mut magic = [0; 2];
    reader.read_exact(&mut magic).map_err(damaged)?;
    let whole = BufReader::new(magic.as_slice().chain(reader));
    let plain: Box<dyn Read> =
        if magic == GZIP_MAGIC { Box::new(MultiGzDecoder::new(whole.take(2 * MAX_BYTES))) } else { Box::new(whole) };

    fs::create_dir_all(into).and_then(|()| set_mode(into, 0o755)).map_err(PackageError::at(into))?;
    let mut target = Target { root: into, folders: HashSet::from([PathBuf::new()]), tally: Tally::default() };
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(Metered { inner: plain, allowance: &allowance, total: 0 });
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        allowance.set(entry.size().saturating_add(1));
        target.place(&mut entry)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // The tar reader takes an end between two entries for the end of the archive, and gzip's checksum comes last.
    allowance.set(MAX_PADDING_BYTES);
    match io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)? {
        0 => Err(cut_short()),
        _ => Ok(()),
    }
}

struct Target<'a> {
    root: &'a Path,
    /// Known to be real folders. No entry ever replaces a folder, so they stay so.
    folders: HashSet<PathBuf>,
    tally: Tally,
}

impl Target<'_> {
    fn place(&mut self, entry: &mut Entry<impl Read>) -> Result<(), PackageError> {
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() {
            return self.idle();
        }
        let name = inside(&entry.path().map_err(damaged)?)?;
        let link = entry.link_name().map_err(damaged)?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory if self.folders.contains(&name) => self.idle(),
            EntryType::Directory => self.folder(&name),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => self.file(&name, entry),
            EntryType::Symlink => symlink(link, self.vacate(&name, 0)?).map_err(PackageError::at(&name)),
            EntryType::Link => self.hard_link(&name, &inside(&link)?),
            _ => Err(refused(&name, "a package holds only files, folders and links")),
        }
    }

    /// An entry that makes nothing counts too, so that an archive cannot repeat one without end.
    fn idle(&mut self) -> Result<(), PackageError> {
        self.tally.add(Path::new(""), 0)
    }

    fn folder(&mut self, name: &Path) -> Result<(), PackageError> {
        let missing: Vec<_> = name.ancestors().take_while(|it| !self.folders.contains(*it)).collect();
        for name in missing.into_iter().rev() {
            self.tally.add(name, 0)?;
            let path = self.root.join(name);
            match fs::symlink_metadata(&path) {
                Ok(found) if found.is_dir() => {}
                Ok(_) => return Err(refused(name, "it is used as a folder, but is a link or a file")),
                Err(_) => fs::create_dir(&path).map_err(PackageError::at(name))?,
            }
            set_mode(&path, 0o755).map_err(PackageError::at(name))?;
            self.folders.insert(name.into());
        }
        Ok(())
    }

    /// Makes room for a file or link below real folders only. As in tar, the later of two entries wins.
    fn vacate(&mut self, name: &Path, size: u64) -> Result<PathBuf, PackageError> {
        self.tally.add(name, size)?;
        if self.folders.contains(name) {
            return Err(refused(name, "it is a folder already"));
        }
        self.folder(name.parent().unwrap_or(Path::new("")))?;
        let path = self.root.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(PackageError::at(name)(error)),
            _ => Ok(path),
        }
    }

    fn file(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> Result<(), PackageError> {
        let failed = PackageError::at(name);
        let mut left = entry.size();
        let mut file = File::create_new(self.vacate(name, left)?).map_err(&failed)?;
        let mut buffer = [0; 32 << 10];
        while let count @ 1.. = entry.read(&mut buffer).map_err(damaged)? {
            file.write_all(&buffer[..count]).map_err(&failed)?;
            left = left.saturating_sub(count as u64);
        }
        if left > 0 {
            return Err(cut_short());
        }
        let header = entry.header();
        file.set_permissions(Permissions::from_mode(plain_mode(header.mode().unwrap_or(0)))).map_err(&failed)?;
        // Python trusts a compiled file only while its source has the time that it had.
        let mtime = header.mtime().ok().and_then(|time| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time)));
        mtime.map_or(Ok(()), |time| file.set_modified(time)).map_err(failed)
    }

    fn hard_link(&mut self, name: &Path, original: &Path) -> Result<(), PackageError> {
        let path = self.root.join(original);
        let below_real_folders = original.parent().is_some_and(|parent| self.folders.contains(parent));
        let found = fs::symlink_metadata(&path).ok().filter(|found| below_real_folders && found.is_file());
        let found = found.ok_or_else(|| refused(name, "a hard link must name an earlier file of the package"))?;
        if name == original {
            return self.idle();
        }
        // It counts in full, because packing makes a copy of it.
        fs::hard_link(path, self.vacate(name, found.len())?).map_err(PackageError::at(name))
    }
}

fn inside(path: &Path) -> Result<PathBuf, PackageError> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    if !parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        return Err(refused(path, "a path must be relative and have no `..`"));
    }
    Ok(parts.collect())
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn refused(path: &Path, why: &'static str) -> PackageError {
    PackageError::Refused { path: path.into(), why }
}

/// The tar reader quotes the bytes that it could not read, which may be anything.
fn damaged(error: io::Error) -> PackageError {
    PackageError::Archive(error.to_string().chars().filter(|c| !c.is_control()).take(200).collect())
}

fn cut_short() -> PackageError {
    PackageError::Archive("it ends too early".into())
}

/// Reads no more than is allowed for the present step, and no more than any package needs.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
    total: u64,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.allowance.get() == 0 || self.total > 2 * MAX_BYTES {
            return Err(io::Error::other("its headers or padding are over the limit"));
        }
        let count = self.inner.by_ref().take(self.allowance.get()).read(buffer)?;
        self.allowance.set(self.allowance.get() - count as u64);
        self.total += count as u64;
        Ok(count)
    }
}
