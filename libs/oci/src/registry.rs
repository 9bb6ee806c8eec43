//! One image's manifests and blobs. `oci-client` checks each against its digest.

use std::{error::Error, io, time::Duration};

use capmesh_platform::netguard;
use futures::TryStreamExt;
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    errors::{DigestError, OciDistributionError, OciErrorCode},
    manifest::{ImageIndexEntry, OciDescriptor, OciImageManifest, OciManifest},
    secrets::RegistryAuth,
};
use rustls::CertificateError;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use url::Url;

use crate::{OciError, image::this_platform};

const CONNECT_WAIT: Duration = Duration::from_secs(20);
const READ_WAIT: Duration = Duration::from_secs(120);
/// An index may list further indexes.
const MAX_MANIFESTS: usize = 4;
const MAX_QUOTED_CHARS: usize = 500;

pub(crate) struct Registry {
    client: Client,
    image: Reference,
    login: RegistryAuth,
}

impl Registry {
    /// As with Docker, a registry on loopback may speak plain HTTP, and no other.
    pub(crate) async fn connect(image: &Reference, login: Option<RegistryAuth>) -> Result<Self, OciError> {
        // This installs the TLS provider, without which no client can be built.
        drop(netguard::http_client());
        let is_local =
            Url::parse(&format!("http://{}", image.registry())).is_ok_and(|it| netguard::is_confidential(&it));
        let attempt = async |protocol| {
            let client = Client::try_from(config(protocol, is_local))?;
            client.auth(image, login.as_ref().unwrap_or(&RegistryAuth::Anonymous), RegistryOperation::Pull).await?;
            Ok(client)
        };
        let client = match attempt(ClientProtocol::Https).await {
            Err(OciDistributionError::RequestError(error)) if is_local && refused_certificate(&error).is_none() => {
                attempt(ClientProtocol::Http).await
            }
            other => other,
        };
        let login = login.unwrap_or(RegistryAuth::Anonymous);
        Ok(Self { client: client.map_err(|error| explain(error, image, &login))?, image: image.clone(), login })
    }

    /// The manifest for this machine, and the digest of what the image's name leads to, which may be an index.
    pub(crate) async fn manifest(&self) -> Result<(OciImageManifest, String), OciError> {
        let (mut next, mut first) = (self.image.clone(), None);
        for _ in 0..MAX_MANIFESTS {
            let (manifest, digest) = self.client.pull_manifest(&next, &self.login).await.map_err(self.failed())?;
            let digest = first.get_or_insert(digest);
            match manifest {
                OciManifest::Image(manifest) => return Ok((manifest, digest.clone())),
                OciManifest::ImageIndex(index) => next = next.clone_with_digest(choose(&index.manifests)?.into()),
            }
        }
        Err(OciError::Unusable("its indexes are nested too deeply".into()))
    }

    /// Takes no more than the size that the manifest states, and follows none of the blob's own `urls`.
    pub(crate) async fn blob(&self, blob: &OciDescriptor, mut out: impl AsyncWrite + Unpin) -> Result<(), OciError> {
        let mut stream =
            self.client.pull_blob_stream(&self.image, blob.digest.as_str()).await.map_err(self.failed())?;
        let broken = |error: io::Error| match error.get_ref().is_some_and(|cause| cause.is::<DigestError>()) {
            true => OciError::Corrupt(quoted(&error)),
            false => OciError::Registry(quoted(&error)),
        };
        let mut left = blob.size.unsigned_abs();
        while let Some(piece) = stream.try_next().await.map_err(broken)? {
            let too_long = || OciError::Corrupt(format!("a blob has more than its {} bytes", blob.size));
            left = left.checked_sub(piece.len() as u64).ok_or_else(too_long)?;
            out.write_all(&piece).await?;
        }
        Ok(out.flush().await?)
    }

    fn failed(&self) -> impl Fn(OciDistributionError) -> OciError {
        |error| explain(error, &self.image, &self.login)
    }
}

fn config(protocol: ClientProtocol, is_local: bool) -> ClientConfig {
    ClientConfig {
        protocol,
        connect_timeout: Some(CONNECT_WAIT),
        read_timeout: Some(READ_WAIT),
        user_agent: concat!("capmesh/", env!("CARGO_PKG_VERSION")),
        // A login in plain text must not reach the user's proxy. Naming one that applies to no host switches that off.
        http_proxy: is_local.then(|| "http://unused.invalid".into()),
        no_proxy: is_local.then(|| "*,0.0.0.0/0,::/0".into()),
        ..ClientConfig::default()
    }
}

/// Of several variants, the plainest runs on every processor. An entry without a platform is the last choice.
fn choose(entries: &[ImageIndexEntry]) -> Result<&str, OciError> {
    let platform = |entry: &ImageIndexEntry| entry.platform.as_ref().map(|it| format!("{}/{}", it.os, it.architecture));
    let wanted = this_platform();
    let fitting = entries.iter().filter(|entry| platform(entry).is_none_or(|platform| platform == wanted));
    let chosen = fitting.min_by_key(|entry| (entry.platform.is_none(), entry.platform.as_ref().map(|it| &it.variant)));
    chosen.map(|entry| entry.digest.as_str()).ok_or_else(|| {
        // Signatures and attestations are listed as unknown/unknown.
        let offered: Vec<_> = entries.iter().filter_map(platform).filter(|it| !it.starts_with("unknown")).collect();
        OciError::Platform { offered: printable(&offered.join(", ")), wanted }
    })
}

fn explain(error: OciDistributionError, image: &Reference, login: &RegistryAuth) -> OciError {
    use OciDistributionError::{AuthenticationFailure, RegistryError, ServerError, UnauthorizedError};
    let denied = || OciError::Denied {
        registry: image.registry().into(),
        why: if *login == RegistryAuth::Anonymous { "wants a login for this image" } else { "refuses the login" },
    };
    if let OciDistributionError::RequestError(error) = &error
        && let Some(cause) = refused_certificate(error)
    {
        let host = error.url().and_then(Url::host_str).unwrap_or(image.registry());
        return OciError::Certificate(printable(&format!("the certificate of {host} is refused: {cause}")));
    }
    match &error {
        AuthenticationFailure(_) | UnauthorizedError { .. } | ServerError { code: 403, .. } => denied(),
        ServerError { code: 404, .. } => OciError::NotFound,
        RegistryError { envelope, .. } => match envelope.errors.first().map(|first| &first.code) {
            Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => denied(),
            Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound) => {
                OciError::NotFound
            }
            _ => OciError::Registry(quoted(&error)),
        },
        OciDistributionError::DigestError(_) => OciError::Corrupt(quoted(&error)),
        _ => OciError::Registry(quoted(&error)),
    }
}

fn refused_certificate<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a CertificateError> {
    // The `source` of an `io::Error` skips the error that it wraps.
    let mut causes = std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => cause.source(),
    });
    match causes.find_map(|cause| cause.downcast_ref::<rustls::Error>())? {
        rustls::Error::InvalidCertificate(cause) => Some(cause),
        _ => None,
    }
}

/// With its last cause, which is the one that names a refused connection.
fn quoted(error: &dyn Error) -> String {
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    let (error, cause) = (error.to_string(), cause.map(ToString::to_string).unwrap_or_default());
    printable(&if error.contains(&cause) { error } else { format!("{cause}: {error}") })
}

/// A registry's words go to a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_QUOTED_CHARS).collect()
}
