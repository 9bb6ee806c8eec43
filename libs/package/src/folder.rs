//! A folder with a manifest.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use capmesh_manifest::{Document, Field, MAX_MANIFEST_BYTES, Manifest, Report, Server, Trust};
use ring::digest::{Context, SHA256};

use crate::{Bounds, PackageError, has_folder, openapi, tree};

pub const MANIFEST_FILE: &str = "manifest.yaml";
/// A document keeps 100 warnings, and the last counts the rest.
const MAX_SPEC_WARNINGS: usize = 99;

#[derive(Clone, Debug)]
pub struct Folder {
    pub report: Report,
    pub manifest_bytes: Vec<u8>,
    /// The folder that holds the manifest, with links resolved.
    pub root: PathBuf,
    /// What the child sees as `/plugin`, or as `/`. `None` for a remote server, and for a manifest with errors.
    pub plugin_dir: Option<PathBuf>,
    trust: Trust,
}

impl Folder {
    /// A manifest with errors is no `Err`: they are in `report`.
    pub fn read(dir: &Path, trust: Trust) -> Result<Self, PackageError> {
        let root = dir.canonicalize().map_err(PackageError::at(dir))?;
        let manifest_bytes = read_manifest(&root, trust)?;
        let report = capmesh_manifest::load(&manifest_bytes, trust);
        let mut folder = Self { report, manifest_bytes, root, plugin_dir: None, trust };
        if let Some(process) = folder.report.manifest.as_ref().and_then(Manifest::process) {
            let written = &process.sandbox.plugin_dir;
            match folder.root.join(written).canonicalize() {
                Ok(found) if found.is_dir() && (trust == Trust::Operator || found.starts_with(&folder.root)) => {
                    folder.plugin_dir = Some(found);
                }
                // A tenant learns nothing of what exists on the host.
                _ if trust == Trust::Owner => {
                    folder.refuse_plugin_dir(format!("`{written}` is not a folder inside the package"))
                }
                Ok(_) => folder.refuse_plugin_dir(format!("`{written}` is a file; name the folder that holds it")),
                Err(error) => folder.refuse_plugin_dir(format!(
                    "cannot open `{written}`: {error}; name the server's folder, relative to the manifest or absolute"
                )),
            }
        }
        folder.check_cwd();
        folder.read_spec();
        Ok(folder)
    }

    /// SHA-256 in hex, over the loaded manifest and the files. It ignores times, owners and where the folder is.
    pub fn version(&self) -> Result<String, PackageError> {
        digest(serde_json::to_vec(self.manifest()?), &self.entries()?)
    }

    /// As [`Self::version`], but only over the code and where it can send a secret. An edit to a title keeps it.
    pub fn binding(&self) -> Result<String, PackageError> {
        let mut code = self.entries()?;
        code.retain(|entry| entry.path != self.root.join(MANIFEST_FILE));
        digest(serde_json::to_vec(&self.manifest()?.transport.without_tuning()), &code)
    }

    /// Writes the contents of `plugin_dir` as an uncompressed tar archive, which is empty for a remote server.
    pub fn pack(&self, out: impl Write) -> Result<(), PackageError> {
        tree::pack(&self.entries()?, out)
    }

    /// Writes what `InstallCapability` takes: the manifest, and `plugin_dir` in its place. Sources and build folders
    /// beside it stay behind.
    pub fn pack_with_manifest(&self, out: impl Write) -> Result<(), PackageError> {
        let mut entries = Vec::new();
        let files = self.entries()?;
        if let Some(process) = self.report.manifest.as_ref().and_then(Manifest::process) {
            let place = Path::new(".").join(&process.sandbox.plugin_dir);
            entries.push(tree::Entry::folder(&place));
            entries.extend(files.into_iter().map(|entry| entry.below(&place)));
        }
        // Last, so that it wins over a link of the same name.
        entries.push(tree::Entry::file(self.root.join(MANIFEST_FILE), MANIFEST_FILE, self.manifest_bytes.len() as u64));
        tree::pack(&entries, out)
    }

    fn manifest(&self) -> Result<&Manifest, PackageError> {
        self.report.manifest.as_ref().ok_or(PackageError::BadManifest)
    }

    fn entries(&self) -> Result<Vec<tree::Entry>, PackageError> {
        let is_root = self.manifest()?.process().is_some_and(|process| process.sandbox.root);
        let bounds = if is_root && self.trust == Trust::Operator { Bounds::ROOT } else { Bounds::USUAL };
        self.plugin_dir.as_deref().map_or(Ok(Vec::new()), |dir| tree::list(dir, is_root, bounds))
    }

    fn check_cwd(&mut self) {
        let server = self.report.manifest.as_mut().map(|manifest| &mut manifest.transport.server);
        let (Some(Server::Process(process)), Some(dir)) = (server, &self.plugin_dir) else { return };
        if process.cwd_in_package().is_none_or(|cwd| has_folder(dir, cwd)) {
            return;
        }
        process.cwd = None;
        let sandbox = process.sandbox.clone();
        if sandbox.root {
            (self.report.manifest, self.plugin_dir) = (None, None);
        }
        let problem = "is not a folder of the package, or leads through a symbolic link";
        self.find("/transport/cwd", |cwd| sandbox.refuse_cwd(&cwd, problem));
    }

    fn read_spec(&mut self) {
        let server = self.report.manifest.as_mut().map(|manifest| &mut manifest.transport.server);
        let (Some(Server::Process(process)), Some(dir)) = (server, &self.plugin_dir) else { return };
        match openapi::complete(process, dir) {
            Ok(warnings) if warnings.is_empty() => {}
            Ok(mut warnings) => {
                if warnings.len() > MAX_SPEC_WARNINGS {
                    let more = warnings.split_off(MAX_SPEC_WARNINGS).len();
                    warnings.push(format!("skipped {more} more; `transport.operations` can name them, to show why"));
                }
                self.find("/transport/spec", |spec| warnings.into_iter().for_each(|warning| spec.warn(warning)));
            }
            Err(message) => {
                (self.report.manifest, self.plugin_dir) = (None, None);
                self.find("/transport/spec", |spec| spec.error(message));
            }
        }
    }

    fn refuse_plugin_dir(&mut self, message: String) {
        self.report.manifest = None;
        self.find("/transport/sandbox/plugin_dir", |plugin_dir| plugin_dir.error(message));
    }

    /// Adds findings at a key of the manifest.
    fn find(&mut self, pointer: &str, report: impl FnOnce(Field)) {
        if let Ok(document) = Document::parse(&self.manifest_bytes, MAX_MANIFEST_BYTES) {
            report(document.at(pointer));
            self.report.findings.extend(document.take_findings());
        }
    }
}

fn digest(declaration: serde_json::Result<Vec<u8>>, files: &[tree::Entry]) -> Result<String, PackageError> {
    let mut digest = Context::new(&SHA256);
    tree::digest_part(&mut digest, &declaration.map_err(|_| PackageError::BadManifest)?);
    tree::digest(files, &mut digest)?;
    Ok(hex::encode(digest.finish()))
}

fn read_manifest(root: &Path, trust: Trust) -> Result<Vec<u8>, PackageError> {
    let path = root.join(MANIFEST_FILE);
    let found = path.canonicalize();
    if trust == Trust::Owner && !found.as_ref().is_ok_and(|found| found.starts_with(root) && found.is_file()) {
        return Err(PackageError::Refused {
            path: MANIFEST_FILE.into(),
            why: "it must be a file at the package's top",
        });
    }
    let read = |found: PathBuf| {
        // Opening a pipe would wait for ever.
        if !found.is_file() {
            return Err(io::Error::other("not a file"));
        }
        let mut bytes = Vec::new();
        File::open(found)?.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    found.and_then(read).map_err(PackageError::at(&path))
}
