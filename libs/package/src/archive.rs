//! Reading a tar archive that nobody vouches for, in bounded memory.

use std::cell::Cell;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tar::Archive;

use crate::{Bounds, PackageError, plain_mode};

/// For one entry's headers, which the tar reader holds in memory.
const MAX_HEADER_BYTES: u64 = 64 << 10;
/// For the zeros after the last entry.
const MAX_PADDING_BYTES: u64 = 1 << 20;
/// An entry's content is padded with zeros to a multiple of this.
const BLOCK: u64 = 512;

pub type Entry<'a, 'b> = tar::Entry<'a, &'b mut dyn Read>;

/// Visits each entry of an uncompressed archive. Gives the number of bytes after the last one.
///
/// As for Docker, the archive may end right after an entry's content. umoci writes such layers.
pub fn each_entry(
    plain: impl Read,
    bounds: Bounds,
    mut visit: impl FnMut(&mut Entry) -> Result<(), PackageError>,
) -> Result<u64, PackageError> {
    let (allowance, padding) = (Cell::new(MAX_HEADER_BYTES), Cell::new(0));
    let mut metered = Metered { inner: plain.take(2 * bounds.bytes), allowance: &allowance, padding: &padding };
    let mut archive = Archive::new(&mut metered as &mut dyn Read);
    for entry in archive.entries().map_err(PackageError::damaged)? {
        let mut entry = entry.map_err(PackageError::damaged)?;
        allowance.set(entry.size().saturating_add(1));
        visit(&mut entry)?;
        allowance.set(MAX_HEADER_BYTES);
        padding.set(entry.header().entry_size().map_err(PackageError::damaged)?.wrapping_neg() % BLOCK);
    }
    // A compressed stream's checksum comes last.
    allowance.set(MAX_PADDING_BYTES);
    io::copy(&mut metered, &mut io::sink()).map_err(PackageError::damaged)
}

/// Makes a new file at `path`, with the entry's content and time. `name` stands for it in errors.
pub fn write_file(entry: &mut Entry, path: &Path, name: &Path) -> Result<(), PackageError> {
    let failed = PackageError::at(name);
    let mut left = entry.size();
    let mut file = File::create_new(path).map_err(&failed)?;
    let mut buffer = [0; 32 << 10];
    while let count @ 1.. = entry.read(&mut buffer).map_err(PackageError::damaged)? {
        file.write_all(&buffer[..count]).map_err(&failed)?;
        left = left.saturating_sub(count as u64);
    }
    if left > 0 {
        return Err(PackageError::cut_short());
    }
    let header = entry.header();
    file.set_permissions(Permissions::from_mode(plain_mode(header.mode().unwrap_or(0)))).map_err(&failed)?;
    // Python trusts a compiled file only while its source has the time that it had.
    let mtime = header.mtime().ok().and_then(|time| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time)));
    mtime.map_or(Ok(()), |time| file.set_modified(time)).map_err(failed)
}

/// Reads no more than is allowed for the present step, and no more than any package needs.
struct Metered<'a, R> {
    inner: io::Take<R>,
    allowance: &'a Cell<u64>,
    /// The zeros that are still due after an entry's content. They are supplied if the input ends first.
    padding: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.allowance.get() == 0 || self.inner.limit() == 0 {
            return Err(io::Error::other("its headers or padding are over the limit"));
        }
        let mut count = self.inner.by_ref().take(self.allowance.get()).read(buffer)?;
        if count == 0 {
            count = io::repeat(0).take(self.padding.get().min(self.allowance.get())).read(buffer)?;
        }
        self.padding.set(self.padding.get().saturating_sub(count as u64));
        self.allowance.set(self.allowance.get() - count as u64);
        Ok(count)
    }
}
