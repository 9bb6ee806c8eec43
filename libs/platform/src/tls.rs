//! TLS for listeners and links. Certificates follow their files, so renewing one needs no restart.
//!
//! A listener serves users and services on one port. A service asks for the name [`MESH_NAME`], and both sides must
//! then show a certificate of the mesh's authority. Anyone else gets the public certificate, and is asked for none.

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{Acceptor, WebPkiClientVerifier},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, server::TlsStream};
use tonic::transport::{Channel, Endpoint};

use crate::watched::Watched;

/// The name in every service's certificate. It is no address, so replicas can be reached by any.
pub const MESH_NAME: &str = "capmesh.internal";
const ACCEPT_WAIT: Duration = Duration::from_secs(10);
/// Shorter than a link's own wait, whose error would not say that nothing was sent.
const CONNECT_WAIT: Duration = Duration::from_secs(4);
const H2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

#[derive(Clone, Debug, clap::Args)]
pub struct PublicFiles {
    /// Serve gRPC and HTTP over TLS, with this PEM certificate chain
    #[arg(long, env = "CAPMESH_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert
    #[arg(long, env = "CAPMESH_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct MeshFiles {
    /// Use mutual TLS between services, trusting the authorities in this PEM file
    #[arg(long, env = "CAPMESH_MESH_TLS_CA", value_name = "FILE", requires_all = ["mesh_tls_cert", "mesh_tls_key"])]
    mesh_tls_ca: Option<PathBuf>,
    /// This service's certificate from that authority, for the name capmesh.internal, as server and as client
    #[arg(long, env = "CAPMESH_MESH_TLS_CERT", value_name = "FILE", requires = "mesh_tls_ca")]
    mesh_tls_cert: Option<PathBuf>,
    /// The private key of --mesh-tls-cert
    #[arg(long, env = "CAPMESH_MESH_TLS_KEY", value_name = "FILE", requires = "mesh_tls_ca")]
    mesh_tls_key: Option<PathBuf>,
}

/// One process's certificates. With none, it speaks plain text.
#[derive(Clone, Default)]
pub struct Tls {
    public: Option<Watched<Public>>,
    mesh: Option<Watched<Mutual>>,
}

struct Public {
    grpc: Arc<ServerConfig>,
    http: Arc<ServerConfig>,
}

struct Mutual {
    for_services: Arc<ServerConfig>,
    /// Where there is no public certificate.
    for_users: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
}

impl Tls {
    pub fn open(public: PublicFiles, mesh: MeshFiles) -> Result<Self, String> {
        let public = public.tls_cert.zip(public.tls_key).map(|paths| {
            Watched::files(paths.into(), |[chain, key]| {
                let config = |protocol| server(chain, key, None, protocol).map_err(about("--tls-cert and --tls-key"));
                Ok(Public { grpc: config(H2)?, http: config(HTTP1)? })
            })
        });
        let mesh = mesh.mesh_tls_ca.zip(mesh.mesh_tls_cert.zip(mesh.mesh_tls_key)).map(|(ca, (cert, key))| {
            Watched::files([ca, cert, key], |[ca, chain, key]| {
                let roots = roots(ca).map_err(about("--mesh-tls-ca"))?;
                mutual(roots, chain, key).map_err(about("--mesh-tls-cert and --mesh-tls-key"))
            })
        });
        Ok(Self { public: public.transpose()?, mesh: mesh.transpose()? })
    }

    pub fn is_public(&self) -> bool {
        self.public.is_some()
    }

    pub(crate) fn is_mutual(&self) -> bool {
        self.mesh.is_some()
    }

    /// How this process reaches the other services.
    pub fn dial(&self) -> Dial {
        Dial(self.mesh.clone().map(Trust::Mesh))
    }

    pub async fn accept_http(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        accept(stream, |_| Some(self.public.as_ref()?.get().http.clone())).await
    }

    /// The stream has peer certificates only if they are a service's.
    pub(crate) async fn accept_grpc(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let choose = |name: Option<&str>| match (&self.mesh, &self.public) {
            (Some(mesh), _) if name == Some(MESH_NAME) => Some(mesh.get().for_services.clone()),
            (_, Some(public)) => Some(public.get().grpc.clone()),
            (mesh, None) => Some(mesh.as_ref()?.get().for_users.clone()),
        };
        accept(stream, choose).await
    }
}

async fn accept(
    stream: TcpStream,
    choose: impl FnOnce(Option<&str>) -> Option<Arc<ServerConfig>>,
) -> io::Result<TlsStream<TcpStream>> {
    let handshake = async {
        let begun = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let config = choose(begun.client_hello().server_name()).ok_or_else(|| io::Error::other("no certificate"))?;
        begun.into_stream(config).await
    };
    timeout(ACCEPT_WAIT, handshake).await?
}

/// How to reach an address. The default is plain text, or for `https://` TLS under the system's authorities.
#[derive(Clone, Default)]
pub struct Dial(Option<Trust>);

#[derive(Clone)]
enum Trust {
    Host(Arc<ClientConfig>),
    Mesh(Watched<Mutual>),
}

impl Dial {
    /// TLS to every address but a unix socket, trusting the authorities in `ca`, or else the system's.
    pub fn secure(ca: Option<&Path>) -> Result<Self, String> {
        let mut config = client(ca)?;
        config.alpn_protocols = vec![H2.into()];
        Ok(Self(Some(Trust::Host(Arc::new(config)))))
    }

    /// Connects on first use, and again after a break. With `at`, there and not to where the address's name leads.
    pub(crate) fn channel(
        &self,
        address: &str,
        at: Option<SocketAddr>,
        tune: impl FnOnce(Endpoint) -> Endpoint,
    ) -> Result<Channel, String> {
        let bad = || format!("`{address}` is not an address: write host:port, https://host:port or unix:PATH");
        if address.starts_with("unix:") {
            return Ok(tune(Endpoint::from_shared(address.to_owned()).map_err(|_| bad())?).connect_lazy());
        }
        let (scheme, authority) = address.split_once("://").unwrap_or(("http", address));
        let target = at.map_or_else(|| authority.to_owned(), |at| at.to_string());
        // Told of https, tonic would want to do the handshake itself.
        let plain = Endpoint::from_shared(format!("http://{target}")).map_err(|_| bad())?;
        let origin = |scheme: &str| format!("{scheme}://{authority}").parse::<Uri>().map_err(|_| bad());
        let trust = match (&self.0, scheme) {
            (Some(trust), "http" | "https") => trust.clone(),
            (None, "https") => return Self::secure(None)?.channel(address, at, tune),
            (None, "http") => return Ok(tune(plain).origin(origin("http")?).connect_lazy()),
            _ => return Err(bad()),
        };
        let origin = origin("https")?;
        let name = host(&origin).to_owned();
        let connector = tower::service_fn(move |target: Uri| {
            let (trust, name) = (trust.clone(), name.clone());
            async move { timeout(CONNECT_WAIT, trust.connect(target, name)).await?.map(TokioIo::new) }
        });
        Ok(tune(plain).origin(origin).connect_with_connector_lazy(connector))
    }
}

impl Trust {
    async fn connect(self, target: Uri, name: String) -> io::Result<tokio_rustls::client::TlsStream<TcpStream>> {
        let (config, name) = match self {
            Self::Host(config) => (config, name),
            Self::Mesh(mesh) => (mesh.get().client.clone(), MESH_NAME.to_owned()),
        };
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        let stream = TcpStream::connect((host(&target), target.port_u16().unwrap_or(443))).await?;
        stream.set_nodelay(true)?;
        TlsConnector::from(config).connect(name, stream).await
    }
}

/// A client without a certificate of its own, which trusts the authorities in `ca`, or else the system's.
pub fn client(ca: Option<&Path>) -> Result<ClientConfig, String> {
    let roots = match ca {
        Some(path) => {
            let name = path.display().to_string();
            Watched::files([path.into()], move |[text]| roots(text).map_err(about(&name)))?.get()
        }
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(roots)
        }
    };
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth())
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

type Failure = Box<dyn std::error::Error>;

fn about(what: &str) -> impl Fn(Failure) -> String {
    move |error| format!("cannot use {what}: {error}")
}

fn mutual(roots: RootCertStore, chain: &str, key: &str) -> Result<Mutual, Failure> {
    let roots = Arc::new(roots);
    let mut client = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots.clone())
        .with_client_auth_cert(certificates(chain)?, private_key(key)?)?;
    client.alpn_protocols = vec![H2.into()];
    Ok(Mutual {
        for_services: server(chain, key, Some(roots), H2)?,
        for_users: server(chain, key, None, H2)?,
        client: Arc::new(client),
    })
}

fn server(
    chain: &str,
    key: &str,
    clients: Option<Arc<RootCertStore>>,
    protocol: &[u8],
) -> Result<Arc<ServerConfig>, Failure> {
    let verifier = match clients {
        Some(roots) => WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(chain)?, private_key(key)?)?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config))
}

fn roots(pem: &str) -> Result<RootCertStore, Failure> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    if all.is_empty() { Err("there is no PEM certificate".into()) } else { Ok(all) }
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, Failure> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| "there is no unencrypted PEM private key".into())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is the one crypto library we build")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
