//! A folder that a running child can change at any moment. Everything here blocks.
//!
//! No path within it is ever resolved: each step opens one name in an open directory, and follows no link.

use std::{
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, fchown},
    },
    path::Path,
};

use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat},
    sys::stat::{FileStat, Mode, SFlag, fstatat, mkdirat},
    unistd::{UnlinkatFlags, unlinkat},
};

/// Files, folders and whatever else, in all.
const MAX_ENTRIES: usize = 4096;
const MAX_DEPTH: usize = 16;
const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

pub struct Tree(File);

/// Changes whenever a file's content may have.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: u64,
    size: i64,
    changed: [i64; 4],
}

/// What is not a folder, by its path. The error says why it is no file that can be stored.
pub type Found = Vec<(String, Result<Stamp, &'static str>)>;

impl From<FileStat> for Stamp {
    fn from(file: FileStat) -> Self {
        let changed = [file.st_mtime, file.st_mtime_nsec, file.st_ctime, file.st_ctime_nsec];
        Self { inode: file.st_ino, size: file.st_size, changed }
    }
}

impl Tree {
    pub fn open(root: &Path) -> io::Result<Self> {
        File::open(root).map(Self)
    }

    pub fn walk(&self) -> io::Result<Found> {
        let (mut found, mut room) = (Found::new(), MAX_ENTRIES);
        walk(&openat(&self.0, ".", DIRECTORY, Mode::empty())?, "", &mut found, &mut room)?;
        Ok(found)
    }

    pub fn read(&self, name: &str) -> io::Result<File> {
        let (folder, leaf) = self.folder_of(name, false)?;
        // Opening a named pipe would wait for its writer.
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(openat(folder, leaf, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    /// Moves in a file that the child cannot see, and gives it to the child's user.
    pub fn place(&self, file: &File, from: &Path, name: &str) -> io::Result<Stamp> {
        let (folder, leaf) = self.folder_of(name, true)?;
        self.hand_over(file)?;
        renameat(AT_FDCWD, from, folder, leaf)?;
        Ok(nix::sys::stat::fstat(file)?.into())
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        let (folder, leaf) = self.folder_of(name, false)?;
        Ok(unlinkat(folder, leaf, UnlinkatFlags::NoRemoveDir)?)
    }

    fn folder_of<'a>(&self, name: &'a str, create: bool) -> io::Result<(File, &'a str)> {
        let parts: Vec<_> = name.split('/').collect();
        let is_plain = parts.iter().all(|part| !["", ".", ".."].contains(part));
        let (leaf, above) = parts.split_last().filter(|_| is_plain).ok_or(io::ErrorKind::InvalidFilename)?;
        let mut folder = self.0.try_clone()?;
        for part in above {
            let is_new = create && mkdirat(&folder, *part, Mode::S_IRWXU).is_ok();
            folder = openat(folder, *part, DIRECTORY, Mode::empty())?.into();
            if is_new {
                self.hand_over(&folder)?;
            }
        }
        Ok((folder, leaf))
    }

    fn hand_over(&self, file: &File) -> io::Result<()> {
        let root = self.0.metadata()?;
        fchown(file, Some(root.uid()), Some(root.gid()))
    }
}

fn walk(folder: &OwnedFd, path: &str, found: &mut Found, room: &mut usize) -> io::Result<()> {
    let mut entries = Dir::from_fd(folder.try_clone()?)?;
    for entry in entries.iter() {
        let entry = entry?;
        let leaf = entry.file_name();
        if leaf == c"." || leaf == c".." {
            continue;
        }
        let too_many = || io::Error::other(format!("it is over the limit of {MAX_ENTRIES} files and folders"));
        *room = room.checked_sub(1).ok_or_else(too_many)?;
        let file = match fstatat(folder, leaf, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => continue,
            file => file?,
        };
        let name = format!("{path}{}", leaf.to_string_lossy());
        let what = match SFlag::from_bits_truncate(file.st_mode) & SFlag::S_IFMT {
            _ if leaf.to_str().is_err() => Err("its name is not UTF-8"),
            SFlag::S_IFREG => Ok(file.into()),
            SFlag::S_IFDIR if name.split('/').count() >= MAX_DEPTH => Err("it is nested too deep"),
            SFlag::S_IFDIR => {
                walk(&openat(folder, leaf, DIRECTORY, Mode::empty())?, &format!("{name}/"), found, room)?;
                continue;
            }
            SFlag::S_IFLNK => Err("it is a link"),
            _ => Err("it is not a regular file"),
        };
        found.push((name, what));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn no_link_or_name_leads_out() {
        let dir = tempfile::tempdir().unwrap();
        let [inside, outside, new] = ["inside", "outside", "new"].map(|name| dir.path().join(name));
        [&inside, &outside].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        fs::write(outside.join("secret"), "kept").unwrap();
        symlink(&outside, inside.join("folder")).unwrap();
        symlink(outside.join("secret"), inside.join("file")).unwrap();
        nix::unistd::mkfifo(&inside.join("pipe"), Mode::S_IRWXU).unwrap();
        let tree = Tree::open(&inside).unwrap();

        assert!(tree.walk().unwrap().iter().all(|(_, stamp)| stamp.is_err()));
        for name in ["folder/secret", "../outside/secret", outside.join("secret").to_str().unwrap()] {
            assert!(tree.read(name).is_err() && tree.remove(name).is_err(), "{name}");
            assert!(tree.place(&File::create(&new).unwrap(), &new, name).is_err(), "{name}");
        }
        assert!(tree.read("file").is_err() && tree.read("pipe").is_err());
        for name in ["file", "a/b/c"] {
            tree.place(&File::create(&new).unwrap(), &new, name).unwrap();
            assert!(tree.read(name).is_ok());
        }
        assert_eq!(fs::read_to_string(outside.join("secret")).unwrap(), "kept");
    }
}
