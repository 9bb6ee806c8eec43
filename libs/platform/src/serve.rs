//! One process's gRPC server, whether it holds one service or all of them.

use std::{
    convert::Infallible,
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use http::{Request, Response};
use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::watch,
};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Status, body::Body, transport::Server};
use tonic_health::ServingStatus;
use tower::Service;

use crate::{
    Lifecycle, Link, NotReady, Routes,
    connections::{self, Accepted},
    error::internal,
    heavy,
    identity::Principal,
    keys::Keys,
    layers::{self, Door, Stack},
    load::{Limits, Load},
    neighbours::Authenticator,
    tls::Tls,
};

const KEEPALIVE: Duration = Duration::from_secs(30);
const STREAMS_PER_CONNECTION: u32 = 8192;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    /// `address` is `host:port` or `unix:PATH`. A socket file that a dead process left is replaced.
    pub async fn bind(address: &str) -> io::Result<Self> {
        let Some(path) = address.strip_prefix("unix:").map(Path::new) else {
            return TcpListener::bind(address).await.map(Self::Tcp);
        };
        if path.metadata().is_ok_and(|file| file.file_type().is_socket()) && UnixStream::connect(path).await.is_err() {
            std::fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o660))?;
        Ok(Self::Unix(listener))
    }

    /// The bound address, in the form that [`Link::remote`] takes.
    pub fn address(&self) -> io::Result<String> {
        Ok(match self {
            Self::Tcp(listener) => listener.local_addr()?.to_string(),
            Self::Unix(listener) => {
                format!("unix:{}", listener.local_addr()?.as_pathname().unwrap_or(Path::new("")).display())
            }
        })
    }
}

/// Hands out local links, takes the routes once every service is built, and serves them.
pub struct Host {
    stack: watch::Sender<Option<Stack>>,
    services: Vec<(Keys, Principal)>,
    load: Load,
    tls: Tls,
    _starting: NotReady,
    lifecycle: Lifecycle,
}

impl Host {
    /// `provider_key` is what hostdesk shows to the shipped providers, in a process that holds them.
    pub fn new(mesh_key: &Keys, provider_key: Option<&Keys>, limits: Limits, tls: Tls, lifecycle: Lifecycle) -> Self {
        // The lesser one first, in case a rotation puts one key into both lists.
        let mut services = Vec::from_iter(provider_key.map(|key| (key.clone(), Principal::Hostdesk)));
        services.push((mesh_key.clone(), Principal::Mesh));
        Self {
            stack: watch::Sender::new(None),
            services,
            load: Load::new(&limits),
            tls,
            _starting: lifecycle.not_ready(),
            lifecycle,
        }
    }

    /// For the process's [`Mesh`](crate::Mesh).
    pub fn load(&self) -> Load {
        self.load.clone()
    }

    /// A link to this process's own services. Its requests wait for [`Self::start`].
    pub fn link(&self, key: &Keys) -> Link {
        Link::local(self.stack.subscribe(), key)
    }

    /// Adds health and reflection, and starts to answer.
    ///
    /// `public` listeners close when shutdown begins; `internal` ones last until the calls in flight are done.
    pub async fn start(
        self,
        mut routes: Routes,
        authenticator: Arc<dyn Authenticator>,
        public: Vec<Listener>,
        internal: Vec<Listener>,
    ) -> Result<(), Status> {
        self.add_health(&mut routes).await;
        add_reflection(&mut routes)?;
        let stack =
            layers::stack(routes.routes(), Door { services: self.services, authenticator, load: self.load.clone() });
        self.stack.send_replace(Some(stack.clone()));
        for listener in public {
            let lifecycle = self.lifecycle.clone();
            let stop = async move { lifecycle.draining().await };
            self.lifecycle.spawn_connection(serve(listener, self.tls.clone(), self.load.clone(), stack.clone(), stop));
        }
        for listener in internal {
            let lifecycle = self.lifecycle.clone();
            let stop = async move { lifecycle.stopping().await };
            self.lifecycle.spawn_background(serve(listener, self.tls.clone(), self.load.clone(), stack.clone(), stop));
        }
        Ok(())
    }

    /// The service "" is readiness; "liveness" is SERVING as long as the process answers.
    async fn add_health(&self, routes: &mut Routes) {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_service_status("", ServingStatus::NotServing).await;
        reporter.set_service_status("liveness", ServingStatus::Serving).await;
        routes.add_service(health);
        let lifecycle = self.lifecycle.clone();
        self.lifecycle.spawn_until_stopped(async move {
            lifecycle.ready().await;
            for (was_serving, now) in
                [(false, ServingStatus::Serving), (true, ServingStatus::NotServing)].into_iter().cycle()
            {
                lifecycle.serving_changed(was_serving).await;
                reporter.set_service_status("", now).await;
            }
        });
    }
}

fn add_reflection(routes: &mut Routes) -> Result<(), Status> {
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(capmesh_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    routes.add_service(builder().build_v1().map_err(internal)?);
    routes.add_service(builder().build_v1alpha().map_err(internal)?);
    Ok(())
}

async fn serve(listener: Listener, tls: Tls, load: Load, stack: Stack, stop: impl Future<Output = ()>) {
    // Cancelled calls reset their streams, and between services thousands may do so at once.
    let server = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_max_pending_accept_reset_streams(Some(STREAMS_PER_CONNECTION as usize));
    let served = match listener {
        Listener::Tcp(listener) if tls.is_public() || tls.is_mutual() => {
            let handshakes = accepted(listener, load).map(move |Accepted(stream, connection)| {
                let tls = tls.clone();
                async move {
                    let stream = tls
                        .accept_grpc(stream)
                        .await
                        .inspect_err(|error| tracing::debug!(%error, "no TLS handshake"))?;
                    let uncertified = tls.is_mutual() && stream.get_ref().1.peer_certificates().is_none();
                    connection.uncertified.store(uncertified, Relaxed);
                    io::Result::Ok(Accepted(stream, connection))
                }
            });
            let secured =
                handshakes.buffer_unordered(connections::ANONYMOUS.all).filter(|done| std::future::ready(done.is_ok()));
            server.serve_with_incoming_shutdown(stack, secured, stop).await
        }
        Listener::Tcp(listener) => {
            server.serve_with_incoming_shutdown(stack, accepted(listener, load).map(io::Result::Ok), stop).await
        }
        Listener::Unix(listener) => {
            server.serve_with_incoming_shutdown(stack, UnixListenerStream::new(listener), stop).await
        }
    };
    if let Err(error) = served {
        tracing::error!(%error, "a listener failed");
    }
}

fn accepted(listener: TcpListener, load: Load) -> impl Stream<Item = Accepted<TcpStream>> {
    futures::stream::unfold((listener, load), |(listener, load)| async move {
        let (stream, connection) = load.connections().accept(&listener).await;
        Some((Accepted(stream, connection), (listener, load)))
    })
}

impl Service<Request<Body>> for Stack {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(heavy::task(self.handle(request).map(Ok)))
    }
}
