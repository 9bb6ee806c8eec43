//! Unpacking an archive that nobody vouches for.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use crate::archive::{Entry, each_entry, write_file};
use crate::{Bounds, PackageError, Tally};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Unpacks a plain or gzipped tar archive into `into`, which is made if need be and which nobody else may write to
/// meanwhile. Nothing is written outside it. After an error it holds a part of the package.
///
/// A symbolic link is kept wherever it points: a virtual environment links to its interpreter, and only the sandbox
/// resolves that. Whoever reads the result on the host must not follow links.
pub fn unpack(reader: impl Read, into: &Path) -> Result<(), PackageError> {
    unpack_within(reader, into, Bounds::USUAL)
}

/// As [`unpack`], with other bounds.
pub fn unpack_within(mut reader: impl Read, into: &Path, bounds: Bounds) -> Result<(), PackageError> {
    let mut magic = [0; 2];
    reader.read_exact(&mut magic).map_err(PackageError::damaged)?;
    let whole = BufReader::new(magic.as_slice().chain(reader));
    let plain: Box<dyn Read> =
        if magic == GZIP_MAGIC { Box::new(MultiGzDecoder::new(whole.take(2 * bounds.bytes))) } else { Box::new(whole) };

    fs::create_dir_all(into).and_then(|()| set_mode(into, 0o755)).map_err(PackageError::at(into))?;
    let mut target = Target { root: into, folders: HashSet::from([PathBuf::new()]), tally: Tally::new(bounds) };
    // The tar reader takes an end between two entries for the end of the archive.
    match each_entry(plain, bounds, |entry| target.place(entry))? {
        0 => Err(PackageError::cut_short()),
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
    fn place(&mut self, entry: &mut Entry) -> Result<(), PackageError> {
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() {
            return self.idle();
        }
        let name = inside(&entry.path().map_err(PackageError::damaged)?)?;
        let link = entry.link_name().map_err(PackageError::damaged)?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory if self.folders.contains(&name) => self.idle(),
            EntryType::Directory => self.folder(&name),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let path = self.vacate(&name, entry.size())?;
                write_file(entry, &path, &name)
            }
            EntryType::Symlink => symlink(link, self.vacate(&name, 0)?).map_err(PackageError::at(&name)),
            EntryType::Link => self.hard_link(&name, &inside(&link)?),
            _ => Err(PackageError::refused(&name, "a package holds only files, folders and links")),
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
                Ok(_) => return Err(PackageError::refused(name, "it is used as a folder, but is a link or a file")),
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
            return Err(PackageError::refused(name, "it is a folder already"));
        }
        self.folder(name.parent().unwrap_or(Path::new("")))?;
        let path = self.root.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(PackageError::at(name)(error)),
            _ => Ok(path),
        }
    }

    fn hard_link(&mut self, name: &Path, original: &Path) -> Result<(), PackageError> {
        let path = self.root.join(original);
        let below_real_folders = original.parent().is_some_and(|parent| self.folders.contains(parent));
        if !below_real_folders || !fs::symlink_metadata(&path).is_ok_and(|found| found.is_file()) {
            return Err(PackageError::refused(name, "a hard link must name an earlier file of the package"));
        }
        if name == original {
            return self.idle();
        }
        fs::hard_link(path, self.vacate(name, 0)?).map_err(PackageError::at(name))
    }
}

fn inside(path: &Path) -> Result<PathBuf, PackageError> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    if !parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        return Err(PackageError::refused(path, "a path must be relative and have no `..`"));
    }
    Ok(parts.collect())
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}
