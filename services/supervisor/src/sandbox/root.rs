//! Mounts that come from a package whose files nobody vouches for. Every function here blocks.
//!
//! bwrap follows links on the way to a mount point, while it can still see the machine's files. So in a package that
//! is the root, each such way is made of real folders first. No child can change them: the package is read-only.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use capmesh_package::has_folder;

use super::{Mount, Network, Plan, arguments};

/// Each costs a mount, and bwrap reads the list of all mounts for each.
const MAX_LAYERED_ENTRIES: usize = 512;
/// The sandbox mounts on these, or below them.
const OWN_FOLDERS: [&str; 6] = ["/proc", "/dev", "/tmp", "/etc", "/run", "/run/capmesh"];

/// What a [`Mount::Layered`] shows of its source.
#[derive(Debug)]
pub enum Shown {
    ReadOnly(OsString),
    /// Made anew, and so writable.
    EmptyFolder(OsString),
    Link(OsString, PathBuf),
}

/// Makes the plan's mount points, if it has a root of its own. They depend only on the manifest, so all children of
/// one version need the same.
pub fn make_mount_points(plan: &Plan) -> anyhow::Result<()> {
    let Some(root) = plan.root() else { return Ok(()) };
    // An installer's settings may name any path as a mount, and what follows would replace the machine's own files.
    ensure!(root.parent().is_some(), "the machine's whole file system cannot be mounted");
    let resolver = if plan.network == Network::Host { arguments::RESOLVER.as_slice() } else { &[] };
    let files = arguments::files(plan).into_iter().map(|(path, _)| path).chain(resolver.iter().copied());
    let own = OWN_FOLDERS.into_iter().map(|path| (path, true)).chain(files.map(|path| (path, false)));
    let mounted = plan.mounts.iter().filter_map(|mount| match mount {
        Mount::ReadOnly { source, target } => Some((target.as_path(), source.is_dir())),
        Mount::Writable { target, .. } | Mount::Scratch { target } => Some((target.as_path(), true)),
        Mount::Layered { .. } => None,
    });
    for (target, is_folder) in own.map(|(path, is_folder)| (Path::new(path), is_folder)).chain(mounted) {
        mount_point(root, target, is_folder).with_context(|| format!("cannot mount on {}", target.display()))?;
    }
    Ok(())
}

fn mount_point(root: &Path, target: &Path, is_folder: bool) -> anyhow::Result<()> {
    let (mut path, mut parts) = (root.to_owned(), target.iter().skip(1).peekable());
    while let Some(part) = parts.next() {
        path.push(part);
        let is_last = parts.peek().is_none();
        // To replace one such as /lib would break the image.
        let is_in_the_way = !is_last && path.symlink_metadata().is_ok_and(|found| !found.is_dir());
        ensure!(!is_in_the_way, "the package has a link or a file named {part:?} on the way there");
        let is_folder = is_folder || !is_last;
        // Another start of this version may be doing the same.
        make(&path, is_folder).or_else(|_| make(&path, is_folder)).or_else(|_| make(&path, is_folder))?;
    }
    Ok(())
}

/// Leaves a real folder, or a real file, in the place of whatever else is there.
fn make(path: &Path, is_folder: bool) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if if is_folder { found.is_dir() } else { found.is_file() } => {}
        found => {
            match found {
                Ok(found) if found.is_dir() => fs::remove_dir_all(path)?,
                Ok(_) => fs::remove_file(path)?,
                Err(_) => {}
            }
            if is_folder { fs::create_dir(path) } else { File::create_new(path).map(drop) }?;
            fs::set_permissions(path, Permissions::from_mode(if is_folder { 0o755 } else { 0o644 }))?;
        }
    }
    Ok(())
}

impl Mount {
    /// For `folder`, relative to `package`. Gives `None` if it has too many entries.
    pub fn layered(package: &Path, folder: &Path, target: &Path) -> anyhow::Result<Option<Self>> {
        ensure!(has_folder(package, folder), "{} is not a folder of the package", target.display());
        let source = package.join(folder);
        let fits = fs::read_dir(&source)?.nth(MAX_LAYERED_ENTRIES).is_none();
        Ok(fits.then(|| Self::Layered { source, target: target.into(), shown: Vec::new() }))
    }
}

/// Lists the source of each [`Mount::Layered`], which must have its mount points by now.
pub fn list_layered(plan: &mut Plan) -> io::Result<()> {
    for mount in &mut plan.mounts {
        let Mount::Layered { source, shown, .. } = mount else { continue };
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            shown.push(if kind.is_symlink() {
                Shown::Link(name, entry.path().read_link()?)
            } else if kind.is_dir() && fs::read_dir(entry.path())?.next().is_none() {
                Shown::EmptyFolder(name)
            } else {
                Shown::ReadOnly(name)
            });
        }
    }
    Ok(())
}
