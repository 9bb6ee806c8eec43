//! What a mesh starts with.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use nix::unistd::geteuid;
use tempfile::TempDir;

use super::{Mesh, Shape, fixture, scratch_dir};

pub struct Builder {
    pub(super) shape: Shape,
    pub(super) home: TempDir,
    pub(super) env: BTreeMap<String, String>,
    pub(super) providers: bool,
    pub(super) gateway: bool,
    pub(super) private_postgres: bool,
    pub(super) drops_root: bool,
    pub(super) state_dir: PathBuf,
}

impl Builder {
    pub(super) fn new(shape: Shape) -> Self {
        let home = scratch_dir();
        fs::create_dir(home.path().join("capabilities")).unwrap();
        let env = [("CAPMESH_NO_BUILTINS".into(), "true".into()), ("CAPMESH_SPARES".into(), "0".into())].into();
        let state_dir = home.path().join("state");
        Self {
            shape,
            home,
            env,
            providers: false,
            gateway: false,
            private_postgres: false,
            drops_root: false,
            state_dir,
        }
    }

    /// Copies a folder of `integration-tests/fixtures` into the capabilities directory.
    pub fn fixture(self, name: &str) -> Self {
        self.folder(fixture(name))
    }

    /// Copies any folder into the capabilities directory.
    pub fn folder(self, folder: impl AsRef<Path>) -> Self {
        let copied = Command::new("cp").arg("-R").arg(folder.as_ref()).arg(self.capabilities_dir()).status();
        assert!(copied.unwrap().success(), "cannot copy {}", folder.as_ref().display());
        self
    }

    /// Writes a capability's manifest and `(path, text)` files, over a fixture of the same name if there is one.
    pub fn capability(self, folder: &str, manifest: &str, files: &[(&str, &str)]) -> Self {
        for (name, text) in files.iter().chain(&[("manifest.yaml", manifest)]) {
            let path = self.capabilities_dir().join(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        self
    }

    /// Sets a variable in every process.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.into(), value.to_string());
        self
    }

    /// Keeps the built-ins, and runs the providers that they need.
    pub fn builtins(mut self) -> Self {
        self.env.remove("CAPMESH_NO_BUILTINS");
        self.providers()
    }

    /// Adds `serve providers` to the split shape. `up` always has them.
    pub fn providers(self) -> Self {
        Self { providers: true, ..self }
    }

    /// Serves HTTP: `up --http`, or `serve gateway` in the split shape.
    pub fn gateway(self) -> Self {
        Self { gateway: true, ..self }
    }

    /// Lets `up` run its own PostgreSQL. The split shape has none, and keeps to the run's server.
    pub fn private_postgres(self) -> Self {
        Self { private_postgres: self.shape == Shape::Up, ..self }
    }

    /// Runs the mesh as `nobody` if the tests run as root.
    pub fn ordinary_user(self) -> Self {
        Self { drops_root: geteuid().is_root(), ..self }
    }

    /// Names the state directory, within the mesh's home.
    pub fn state_dir(self, name: &str) -> Self {
        Self { state_dir: self.home.path().join(name), ..self }
    }

    pub fn capabilities_dir(&self) -> PathBuf {
        self.home.path().join("capabilities")
    }

    /// Starts every process, and waits until all are healthy.
    pub async fn start(self) -> Mesh {
        let services = if self.providers || self.shape == Shape::Up { 3 } else { 2 };
        let mut mesh = Mesh::prepare(self, &["registry", "store", "providers"][..services]).await;
        mesh.start().await;
        mesh
    }

    /// A mesh of which no process runs yet, on an empty database.
    pub async fn prepare(self) -> Mesh {
        Mesh::prepare(self, &[]).await
    }
}
