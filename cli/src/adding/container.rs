//! An image, run as `docker run` would run it.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use capmesh_oci::ImageName;

use super::{
    Reach,
    arguments::{Argument, SHELL},
    recipe::Installed,
};
use crate::output;

pub struct Container {
    pub image: ImageName,
    pub entrypoint: Option<String>,
    pub workdir: Option<String>,
    pub volumes: Vec<Volume>,
}

/// The sandbox mounts a folder only at its own path, so the image gets a link to it.
#[derive(Debug, PartialEq)]
pub struct Volume {
    /// A path of this machine, or the sandbox's /tmp. `None` for a named volume, which is /state.
    pub source: Option<PathBuf>,
    pub target: PathBuf,
}

impl Container {
    pub fn new(image: ImageName) -> Self {
        Self { image, entrypoint: None, workdir: None, volumes: Vec::new() }
    }

    pub async fn pull(&self, args: Vec<Argument>, reach: &Reach, root: &Path) -> anyhow::Result<Installed> {
        output::note(format!("Pulling {}", self.image));
        let image = capmesh_oci::pull(&self.image, root, output::note).await?;
        let texts: Vec<_> = args.iter().map(|arg| arg.text.clone()).collect();
        let (command, mut own) = image.command(self.entrypoint.as_deref(), &texts)?;
        // The user's arguments come last, and the first of them is the command of an image without an entrypoint.
        let is_command = own.len() < args.len();
        own.truncate(own.len().saturating_sub(args.len()));
        let args: Vec<_> =
            own.into_iter().map(Argument::plain).chain(args.into_iter().skip(is_command.into())).collect();
        if args.iter().any(|arg| arg.secret.is_some()) {
            ensure!(
                inside(root, Path::new(SHELL))?.symlink_metadata().is_ok(),
                "a secret in an argument needs {SHELL}, which the image lacks; pass it in a variable instead"
            );
        }

        let mut cwd = match &self.workdir {
            Some(dir) => capmesh_oci::working_dir(root, dir)?,
            None => image.working_dir,
        };
        let mut link = |volume: &Volume| {
            let linked = volume.link(root).with_context(|| format!("cannot use {}", volume.target.display()))?;
            if let Some(below) = Path::new(&cwd).strip_prefix(&volume.target).ok().filter(|_| linked) {
                cwd = volume.place().join(below).components().as_path().display().to_string();
            }
            anyhow::Ok(())
        };
        self.volumes.iter().try_for_each(&mut link)?;
        for target in image.volumes.iter().map(PathBuf::from) {
            if is_vacant(root, &target, reach) {
                link(&Volume { source: (!reach.state).then(|| "/tmp".into()), target })?;
            }
        }
        let pinned = format!("oci:{}", image.pinned);
        Ok(Installed { pinned, command, args, env: image.env, mounts: Vec::new(), cwd: Some(cwd) })
    }
}

impl Volume {
    /// Where the sandbox has it.
    pub fn place(&self) -> &Path {
        self.source.as_deref().unwrap_or(Path::new("/state"))
    }

    fn link(&self, root: &Path) -> anyhow::Result<bool> {
        if self.place() == self.target {
            return Ok(false);
        }
        let link = inside(root, &self.target)?;
        match link.symlink_metadata() {
            // Docker would copy these files into the volume, and the server may be among them.
            Ok(found) if found.is_dir() && self.source.is_none() && fs::read_dir(&link)?.next().is_some() => {
                let target = self.target.display();
                output::note(format!("warning: {target} has files of the image and stays as it is; only /state lasts"));
                return Ok(false);
            }
            Ok(found) if found.is_dir() => fs::remove_dir_all(&link)?,
            Ok(_) => fs::remove_file(&link)?,
            Err(_) => {}
        }
        symlink(self.place(), link)?;
        Ok(true)
    }
}

/// Whether a link may take the place of a volume that the image declares: nothing else is there, or will be mounted.
fn is_vacant(root: &Path, target: &Path, reach: &Reach) -> bool {
    let is_empty = |path: PathBuf| match path.symlink_metadata() {
        Ok(found) => found.is_dir() && fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()),
        Err(_) => true,
    };
    let is_given = reach.workspace && target == "/workspace" || reach.files && target == "/files";
    !is_given && !reach.mount.iter().any(|mount| mount.starts_with(target)) && inside(root, target).is_ok_and(is_empty)
}

/// Where a path of the image is on this machine. The image's links are followed within it, except for the last part.
fn inside(root: &Path, path: &Path) -> anyhow::Result<PathBuf> {
    let (parent, name) = path.parent().zip(path.file_name()).context("it names no file or folder")?;
    let parent = capmesh_oci::working_dir(root, &parent.to_string_lossy())?;
    Ok(root.join(parent.trim_start_matches('/')).join(name))
}
