//! The proxy behind `sandbox.egress`. It listens inside one child's empty network namespace, and connects from outside.

mod tcp;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use capmesh_manifest::EgressRule;
use capmesh_platform::{
    netguard::{GuardError, NetGuard},
    tls,
};
use http_body_util::{Either, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    client, header, server,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::{either::Either as Stream, sync::CancellationToken};
use url::Host;

pub use self::tcp::doors;
use crate::sandbox::{Door, PROXY_ADDRESS};

/// For one child, over all of its listeners. Further ones wait.
const MAX_CONNECTIONS: usize = 64;
const CONNECT_WAIT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Node before 22.21 and 24 has no way to be told of a proxy, so it loads this first.
pub const NODE_PRELOAD: (&str, &str) = ("/run/capmesh/proxy.cjs", include_str!("proxy.cjs"));

type Answer = Response<Either<Incoming, Full<Bytes>>>;
type Refusal = (StatusCode, String);

/// Points the usual HTTP clients at the proxy. One that ignores this has no network at all.
pub fn announce(rules: &[EgressRule], env: &mut BTreeMap<String, String>) {
    let proxy = format!("http://{PROXY_ADDRESS}");
    // A server may talk to itself, unless the manifest means the host's loopback by these names.
    let own = ["localhost", "127.0.0.1"].into_iter().filter(|name| rules.iter().all(|rule| rule.host != *name));
    let own = own.collect::<Vec<_>>().join(",");
    for (name, value) in [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &own)] {
        env.extend([name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone())));
    }
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    let options = env.entry("NODE_OPTIONS".into()).or_default();
    *options = format!("--require {} {options}", NODE_PRELOAD.0);
}

pub struct Proxy {
    pub rules: Vec<EgressRule>,
    pub guard: NetGuard,
    /// Takes a line about each refusal.
    pub report: Box<dyn Fn(&str) + Send + Sync>,
    /// Ends the listener and every connection.
    pub closed: CancellationToken,
}

impl Proxy {
    /// The first listener is the proxy's own, and each further one is a door's.
    pub fn serve(self, listeners: Vec<TcpListener>, doors: Vec<Door>) {
        let (proxy, places) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        for (listener, door) in listeners.into_iter().zip([None].into_iter().chain(doors.into_iter().map(Some))) {
            proxy.spawn(proxy.clone().accept(listener, door, places.clone()));
        }
    }

    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    fn log(&self, refusal: &str) {
        (self.report)(&format!("egress: {refusal}"));
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, door: Option<Door>, places: Arc<Semaphore>) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            let Ok(place) = places.clone().acquire_owned().await else { return };
            let _ = stream.set_nodelay(true);
            if let Some(door) = &door {
                self.spawn(self.clone().relay(door.clone(), stream, place));
                continue;
            }
            let (proxy, place) = (self.clone(), Arc::new(place));
            let service = service_fn(move |request| proxy.clone().answer(request, place.clone()));
            self.spawn(
                server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades(),
            );
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        place: Arc<OwnedSemaphorePermit>,
    ) -> Result<Answer, Infallible> {
        let answer = match *request.method() {
            Method::CONNECT => self.tunnel(request, place).await,
            _ => self.forward(request).await,
        };
        Ok(answer.unwrap_or_else(|(status, why)| {
            self.log(&why);
            let mut answer = Response::new(Either::Right(format!("capmesh: {why}\n").into()));
            *answer.status_mut() = status;
            answer
        }))
    }

    async fn tunnel(&self, request: Request<Incoming>, place: Arc<OwnedSemaphorePermit>) -> Result<Answer, Refusal> {
        let mut upstream = self.connect(&request, 443).await?;
        self.spawn(async move {
            let _place = place;
            let mut child = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            tokio::io::copy_bidirectional(&mut child, &mut upstream).await.ok()
        });
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(&self, mut request: Request<Incoming>) -> Result<Answer, Refusal> {
        let uri = request.uri().clone();
        let host = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()?.parse().ok());
        let (Some(scheme @ ("http" | "https")), Some(host)) = (uri.scheme_str(), host) else {
            return Err((StatusCode::BAD_REQUEST, "the proxy takes an absolute http or https URL, or CONNECT".into()));
        };
        let upstream = match scheme {
            "https" => {
                Stream::Right(secured(self.connect(&request, 443).await?, uri.host().unwrap_or_default()).await?)
            }
            _ => Stream::Left(self.connect(&request, 80).await?),
        };
        // The name that was checked is the one that is asked for, since many sites may share an address.
        request.headers_mut().insert(header::HOST, host);
        request.headers_mut().remove(header::PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");
        *request.uri_mut() = uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
        let broken =
            |error: hyper::Error| (StatusCode::BAD_GATEWAY, format!("{}: {error}", uri.host().unwrap_or_default()));
        let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(upstream)).await.map_err(broken)?;
        self.spawn(connection);
        Ok(sender.send_request(request).await.map_err(broken)?.map(Either::Left))
    }

    /// A name that is not listed is not even looked up: the question itself could carry data out.
    async fn connect(&self, request: &Request<Incoming>, usual_port: u16) -> Result<TcpStream, Refusal> {
        let (written, port) =
            (request.uri().host().unwrap_or_default(), request.uri().port_u16().unwrap_or(usual_port));
        let host = canonical(written).filter(|host| allows(&self.rules, host, port));
        let host =
            host.ok_or_else(|| (StatusCode::FORBIDDEN, format!("{written}:{port} is not in `sandbox.egress`")))?;
        self.dial(&host, port).await
    }

    /// For a host and port that a rule allows.
    async fn dial(&self, host: &str, port: u16) -> Result<TcpStream, Refusal> {
        let addresses = self.guard.resolve(host, port).await.map_err(|error| match error {
            GuardError::Refused { .. } => (StatusCode::FORBIDDEN, error.to_string()),
            GuardError::Lookup { .. } => (StatusCode::BAD_GATEWAY, error.to_string()),
        })?;
        let connected = timeout(CONNECT_WAIT, TcpStream::connect(addresses.as_slice())).await;
        let stream = connected.unwrap_or_else(|late| Err(late.into()));
        let stream =
            stream.map_err(|error| (StatusCode::BAD_GATEWAY, format!("cannot reach {host}:{port}: {error}")))?;
        let _ = stream.set_nodelay(true);
        Ok(stream)
    }
}

/// Some clients, such as axios, send an https URL as a plain request, and leave TLS to the proxy.
async fn secured(stream: TcpStream, host: &str) -> Result<TlsStream<TcpStream>, Refusal> {
    static CONFIG: LazyLock<Result<Arc<ClientConfig>, String>> = LazyLock::new(|| tls::client(None).map(Arc::new));
    let connect = async {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let config = CONFIG.clone().map_err(anyhow::Error::msg)?;
        anyhow::Ok(timeout(CONNECT_WAIT, TlsConnector::from(config).connect(name, stream)).await??)
    };
    connect.await.map_err(|error| (StatusCode::BAD_GATEWAY, format!("no TLS with {host}: {error}")))
}

/// A host as an [`EgressRule`] spells it.
fn canonical(host: &str) -> Option<String> {
    Some(match Host::parse(host.trim_end_matches('.')).ok()? {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    })
}

fn allows(rules: &[EgressRule], host: &str, port: u16) -> bool {
    rules.iter().any(|rule| {
        let named = match host.strip_suffix(&rule.host) {
            Some(below) if rule.subdomains => below.len() > 1 && below.ends_with('.'),
            rest => rest == Some(""),
        };
        named && rule.port.map_or(matches!(port, 80 | 443), |only| only == port)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_matches_its_host_and_port_and_nothing_that_only_looks_alike() {
        let rule = |host: &str, subdomains, port| EgressRule { host: host.into(), subdomains, port, tcp: false };
        let rules =
            [rule("api.example.com", false, None), rule("cdn.example", true, Some(8443)), rule("::1", false, None)];
        let allowed = |host, port| canonical(host).is_some_and(|host| allows(&rules, &host, port));
        for (host, port) in
            [("api.example.com", 443), ("API.Example.com.", 80), ("a.b.cdn.example", 8443), ("[0::1]", 80)]
        {
            assert!(allowed(host, port), "{host}:{port}");
        }
        let alike = ["xapi.example.com", "a.api.example.com", "api.example.com.example", "example.com", ""];
        assert_eq!(alike.map(|host| allowed(host, 443)), [false; 5]);
        assert_eq!(["cdn.example", "xcdn.example", ".cdn.example"].map(|host| allowed(host, 8443)), [false; 3]);
        assert_eq!([allowed("api.example.com", 22), allowed("a.cdn.example", 443)], [false; 2]);
    }
}
