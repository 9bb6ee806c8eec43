//! Container images, from a registry to a folder that a sandbox can have as its root. No container engine takes part.

mod image;
mod layers;
mod login;
mod registry;

use std::{fmt, io::Seek, path::Path, str::FromStr, time::Duration};

use capmesh_package::{Bounds, PackageError};
pub use image::Image;
use oci_client::Reference;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{image::Config, layers::Root, registry::Registry};

/// Docker itself stops at about 125.
const MAX_LAYERS: usize = 256;
const MAX_CONFIG_BYTES: u64 = 4 << 20;
const PULL_WAIT: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum OciError {
    #[error("not an image's name: write one such as mcp/time, ghcr.io/team/server:1.2 or server@sha256:<digest>")]
    Name,
    #[error("{registry} {why}; check the image's name, or run `docker login {registry}`")]
    Denied { registry: String, why: &'static str },
    #[error("{0}; if a private authority signed it, add that to the system's, or name its file in SSL_CERT_FILE")]
    Certificate(String),
    #[error("the registry has no such image or tag")]
    NotFound,
    #[error("the registry failed: {0}")]
    Registry(String),
    #[error("what the registry sent does not match its digest or size: {0}")]
    Corrupt(String),
    #[error("the image is for {offered}, and this machine is {wanted}")]
    Platform { offered: String, wanted: String },
    #[error("the image cannot be used: {0}")]
    Unusable(String),
    #[error("layer {number}: {cause}")]
    Layer { number: usize, cause: PackageError },
    #[error("its working directory: {0}")]
    WorkingDir(PackageError),
    #[error("the image names no program to run; give one as an argument")]
    NoCommand,
    #[error("cannot store the image: {0}")]
    Store(#[from] std::io::Error),
}

/// As Docker reads it: without a registry it is Docker Hub's, and without a tag or digest it is `latest`.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageName(Reference);

impl ImageName {
    /// The part between the registry and the tag.
    pub fn repository(&self) -> &str {
        self.0.repository()
    }

    fn pinned(&self, digest: &str) -> String {
        let tag = self.0.tag().map(|tag| format!(":{tag}")).unwrap_or_default();
        format!("{}/{}{tag}@{}", self.0.registry(), self.repository(), self.0.digest().unwrap_or(digest))
    }
}

impl FromStr for ImageName {
    type Err = OciError;

    fn from_str(text: &str) -> Result<Self, OciError> {
        text.parse().map(Self).map_err(|_| OciError::Name)
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Writes the image's files for this machine's platform to `into`, which must not exist yet. After an error it holds
/// a part of them. Logins come from Docker's configuration.
///
/// Symbolic links are kept wherever they point, so whoever reads the result on the host must not follow them.
pub async fn pull(name: &ImageName, into: &Path, progress: impl Fn(String)) -> Result<Image, OciError> {
    pull_with_logins(name, login::config_dir().as_deref(), into, progress).await
}

/// As [`pull`], with the logins of the `config.json` in `config_dir`.
pub async fn pull_with_logins(
    name: &ImageName,
    config_dir: Option<&Path>,
    into: &Path,
    progress: impl Fn(String),
) -> Result<Image, OciError> {
    let pulled = async {
        // A public image needs no login, so a broken one is no reason to stop.
        let login = login::find(config_dir, name.0.registry()).await.unwrap_or_else(|problem| {
            progress(format!("Going on without a login: {problem}"));
            None
        });
        download(&Registry::connect(&name.0, login).await?, name, into, &progress).await
    };
    timeout(PULL_WAIT, pulled)
        .await
        .map_err(|_| OciError::Registry("the image did not arrive within an hour".into()))?
}

async fn download(
    registry: &Registry,
    name: &ImageName,
    into: &Path,
    progress: &impl Fn(String),
) -> Result<Image, OciError> {
    let (manifest, digest) = registry.manifest().await?;
    let (count, size) = (manifest.layers.len(), |blob: &oci_client::manifest::OciDescriptor| blob.size.unsigned_abs());
    let total = manifest.layers.iter().map(size).fold(0, u64::saturating_add);
    if count > MAX_LAYERS || total > Bounds::ROOT.bytes || size(&manifest.config) > MAX_CONFIG_BYTES {
        let (all, config) = (Bounds::ROOT.bytes >> 20, MAX_CONFIG_BYTES >> 20);
        let limits = format!("{MAX_LAYERS} layers, {all} MiB in all, and {config} MiB of configuration");
        return Err(OciError::Unusable(format!("it is over the limit of {limits}")));
    }
    let mut config = Vec::new();
    registry.blob(&manifest.config, &mut config).await?;
    let config = Config::read(&config)?;

    let mut root = Root::create(into, Bounds::ROOT)?;
    for (number, layer) in (1..).zip(&manifest.layers) {
        progress(format!("Layer {number} of {count}: {:.1} MB", size(layer) as f64 / 1e6));
        // No byte is unpacked before the whole layer has matched its digest.
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(into)?);
        registry.blob(layer, &mut file).await?;
        let mut file = file.into_std().await;
        file.rewind()?;
        let applied = spawn_blocking(move || root.apply(file).map(|()| root)).await.map_err(std::io::Error::from)?;
        root = applied.map_err(|cause| OciError::Layer { number, cause })?;
    }
    config.describe(name.pinned(&digest), into)
}

/// Makes a folder in a pulled image if it is missing, as Docker does, and gives its absolute path without links.
pub fn working_dir(root: &Path, dir: &str) -> Result<String, OciError> {
    let found = Root::open(root, Bounds::ROOT).folder(Path::new(dir)).map_err(OciError::WorkingDir)?;
    Ok(Path::new("/").join(found).components().collect::<std::path::PathBuf>().display().to_string())
}
