//! `transport.cwd`: where the server starts.

use std::path::{Component, Path, PathBuf};

use crate::{FILES_PATH, Field, Process, Sandbox};

impl Sandbox {
    /// Where the child sees its package.
    pub fn package_path(&self) -> &'static str {
        if self.root { "/" } else { "/plugin" }
    }

    /// The folders that outlive a child, of those that it has.
    fn lasting_folders(&self) -> impl Iterator<Item = &'static str> {
        let folders = [("/state", self.state), ("/workspace", self.workspace), (FILES_PATH, self.files)];
        folders.into_iter().filter_map(|(path, declared)| declared.then_some(path))
    }

    /// Whether the sandbox has this folder from elsewhere than the package.
    fn brings(&self, dir: &Path) -> bool {
        dir == "/tmp"
            || self.lasting_folders().any(|own| dir == own)
            || self.mounts.iter().any(|mount| dir.starts_with(mount))
    }
}

impl Process {
    /// The folder of the package that `cwd` names, relative to the package.
    pub fn cwd_in_package(&self) -> Option<&Path> {
        let cwd = self.cwd.as_deref().map(Path::new).filter(|cwd| !self.sandbox.brings(cwd))?;
        cwd.strip_prefix(self.sandbox.package_path()).ok()
    }
}

/// Gives an absolute path.
pub(super) fn read(field: &Field, sandbox: &Sandbox) -> Option<String> {
    let cwd: PathBuf = Path::new(sandbox.package_path()).join(field.text()?).components().collect();
    let made_by_sandbox = || {
        ["/proc", "/dev", "/run/capmesh"].into_iter().chain(sandbox.lasting_folders()).any(|own| cwd.starts_with(own))
            || ["/etc", "/run"].iter().any(|own| cwd == Path::new(own))
    };
    let problem = if cwd.components().any(|part| part == Component::ParentDir) {
        "must have no `..`"
    } else if sandbox.brings(&cwd) || cwd.starts_with(sandbox.package_path()) && !made_by_sandbox() {
        return Some(cwd.display().to_string());
    } else {
        "must be a folder of the package or of `mounts`, or /tmp, or /state, /workspace or /files with its sandbox key"
    };
    sandbox.refuse_cwd(field, problem);
    None
}

impl Sandbox {
    /// Reports a `cwd` that cannot be used. Released manifests may have one, which had no effect, and must still load.
    pub fn refuse_cwd(&self, field: &Field, problem: &str) {
        match self.root {
            true => field.error(problem),
            false => field.warn(format!("{problem}; the server starts in the read-only /plugin")),
        }
    }
}
