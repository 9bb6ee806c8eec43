//! Lays an image's layers over each other in one folder. A layer is an archive that nobody vouches for.
//!
//! The kernel never follows a link here. [`Root::folder`] follows them itself, as if the folder were `/`, and gives a
//! path of real folders. Nobody else may write to the folder meanwhile.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::{self, Permissions},
    io::{self, BufRead, BufReader, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
};

use capmesh_package::{
    Bounds, PackageError, Tally,
    archive::{Entry, each_entry, write_file},
    has_folder,
};
use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

/// Before a name: the lower layers' file of that name is gone.
const WHITEOUT: &[u8] = b".wh.";
/// As a file: all that the lower layers have in its folder is gone.
const OPAQUE: &str = ".wh..wh..opq";
/// For one path, with the parts of its links' targets.
const MAX_STEPS: usize = 512;

type Result<T> = std::result::Result<T, PackageError>;

pub(crate) struct Root {
    dir: PathBuf,
    bounds: Bounds,
    /// Of all layers, with what a later one removes.
    tally: Tally,
    /// What the present layer has made, with the folders above it. Its own whiteouts spare these.
    made: HashSet<PathBuf>,
    /// Folders that have nothing of a lower layer any more.
    cleared: HashSet<PathBuf>,
}

impl Root {
    pub(crate) fn create(dir: &Path, bounds: Bounds) -> io::Result<Self> {
        make_folder(dir).map(|()| Self::open(dir, bounds))
    }

    pub(crate) fn open(dir: &Path, bounds: Bounds) -> Self {
        Self { dir: dir.into(), bounds, tally: Tally::new(bounds), made: HashSet::new(), cleared: HashSet::new() }
    }

    /// Blocks. The compression is told from the first bytes, as Docker does, since media types are often wrong.
    pub(crate) fn apply(&mut self, layer: impl Read) -> Result<()> {
        let mut layer = BufReader::with_capacity(64 << 10, layer);
        let plain: Box<dyn Read> = match layer.fill_buf().map_err(PackageError::damaged)? {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(layer)),
            // The second is a frame of metadata.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::with_buffer(layer).map_err(PackageError::damaged)?)
            }
            _ => Box::new(layer),
        };
        (self.made, self.cleared) = Default::default();
        each_entry(plain, self.bounds, |entry| self.place(entry)).map(drop)
    }

    fn place(&mut self, entry: &mut Entry) -> Result<()> {
        let kind = entry.header().entry_type();
        let name = inside(&entry.path().map_err(PackageError::damaged)?)?;
        self.tally.add(&name, entry.size())?;
        let (Some(parent), Some(last), false) = (name.parent(), name.file_name(), kind.is_pax_global_extensions())
        else {
            return Ok(());
        };
        if let Some(hidden) = last.as_bytes().strip_prefix(WHITEOUT) {
            return match hidden {
                b"" | b"." | b".." => Err(PackageError::refused(&name, "a whiteout must name a file")),
                _ if !has_folder(&self.dir, parent) => Ok(()),
                _ if last == OPAQUE => self.clear(parent).map(|()| self.mark(parent)),
                _ => self.hide(&parent.join(OsStr::from_bytes(hidden))),
            };
        }

        let place = self.folder(parent)?.join(last);
        self.mark(&place);
        let (path, failed) = (self.dir.join(&place), PackageError::at(&name));
        let link = entry.link_name().map_err(PackageError::damaged)?.unwrap_or_default().into_owned();
        let vacate = || remove(&path).map_err(&failed);
        // Old archives mark a folder only with a slash.
        if kind.is_dir() || kind.is_file() && entry.path_bytes().ends_with(b"/") {
            let exists = path.symlink_metadata().is_ok_and(|found| found.is_dir());
            return if exists { Ok(()) } else { vacate().and_then(|()| make_folder(&path).map_err(&failed)) };
        }
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                vacate().and_then(|()| write_file(entry, &path, &name))
            }
            EntryType::Symlink => vacate().and_then(|()| symlink(link, &path).map_err(&failed)),
            EntryType::Link => match self.original(&link)? {
                Some(original) if original == path => Ok(()),
                Some(original) => vacate().and_then(|()| fs::hard_link(original, &path).map_err(&failed)),
                None => Err(PackageError::refused(&name, "a hard link must name an earlier file of the image")),
            },
            // The sandbox has its own devices.
            EntryType::Char | EntryType::Block | EntryType::Fifo => vacate(),
            _ => Err(PackageError::refused(&name, "it is of a kind that no image has")),
        }
    }

    /// Where a path leads, relative to the root. Makes the folders that are missing.
    pub(crate) fn folder(&mut self, path: &Path) -> Result<PathBuf> {
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut ahead, mut here) = (parts(path), PathBuf::new());
        for _ in 0..MAX_STEPS {
            let Some(part) = ahead.pop() else { return Ok(here) };
            match part.as_bytes() {
                b"/" => here.clear(),
                b"." => {}
                b".." => drop(here.pop()),
                _ => {
                    here.push(part);
                    let (on_disk, failed) = (self.dir.join(&here), PackageError::at(path));
                    match on_disk.symlink_metadata() {
                        Ok(found) if found.is_dir() => {}
                        Ok(found) if found.is_symlink() => {
                            ahead.extend(parts(&on_disk.read_link().map_err(failed)?));
                            here.pop();
                        }
                        Ok(_) => return Err(PackageError::refused(&here, "it is used as a folder, but is a file")),
                        Err(_) => self.tally.add(&here, 0).and_then(|()| make_folder(&on_disk).map_err(failed))?,
                    }
                }
            }
        }
        Err(PackageError::refused(path, "it leads through too many links"))
    }

    /// The file that a hard link names. If that is a symbolic link, the hard link is to the link itself.
    fn original(&mut self, link: &Path) -> Result<Option<PathBuf>> {
        let name = inside(link)?;
        let Some((parent, last)) = name.parent().zip(name.file_name()) else { return Ok(None) };
        let folder = self.folder(parent)?;
        let path = self.dir.join(folder).join(last);
        Ok(path.symlink_metadata().is_ok_and(|found| !found.is_dir()).then_some(path))
    }

    fn mark(&mut self, place: &Path) {
        for each in place.ancestors() {
            if !self.made.insert(each.into()) {
                break;
            }
        }
    }

    /// Removes what the lower layers have at a place below real folders.
    fn hide(&mut self, place: &Path) -> Result<()> {
        let path = self.dir.join(place);
        if !self.made.contains(place) {
            remove(&path).map_err(PackageError::at(place))
        } else if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            self.clear(place)
        } else {
            Ok(())
        }
    }

    /// Removes what the lower layers have in a real folder.
    fn clear(&mut self, folder: &Path) -> Result<()> {
        if !self.cleared.insert(folder.into()) {
            return Ok(());
        }
        let names = fs::read_dir(self.dir.join(folder))
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>());
        names.map_err(PackageError::at(folder))?.iter().try_for_each(|name| self.hide(&folder.join(name)))
    }
}

/// Some builders start names with `/` or `./`.
fn inside(path: &Path) -> Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(PackageError::refused(path, "a path must have no `..`"));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
}

/// Follows no link.
fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests;
