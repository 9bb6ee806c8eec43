//! Accepts gRPC connections, and hands their requests to the layers.

use std::{
    convert::Infallible,
    future::pending,
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http2, service::Service};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::body::Body;

use crate::{
    connections::{Connection, keep_accepting},
    gather::gathering,
    heavy,
    layers::Stack,
    load::Load,
    tls::Tls,
};

const KEEPALIVE: Duration = Duration::from_secs(30);
/// Pings begin only after the client's greeting, so they would never find one that stays silent.
const FIRST_REQUEST_WAIT: Duration = Duration::from_secs(75);
/// For a connection without requests that has been asked to close. Its first one may be on the way.
const CLOSE_WAIT: Duration = Duration::from_secs(1);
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

    /// The bound address, in the form that [`Link::remote`](crate::Link::remote) takes.
    pub fn address(&self) -> io::Result<String> {
        Ok(match self {
            Self::Tcp(listener) => listener.local_addr()?.to_string(),
            Self::Unix(listener) => {
                format!("unix:{}", listener.local_addr()?.as_pathname().unwrap_or(Path::new("")).display())
            }
        })
    }

    /// After `stop` it takes no new connection or request, and returns when the requests in flight are done.
    pub(crate) async fn serve(self, tls: Tls, load: Load, stack: Stack, stop: impl Future<Output = ()>) {
        let (server, tasks) = (Server { stack, closing: CancellationToken::new() }, TaskTracker::new());
        let accept = async {
            loop {
                match &self {
                    Self::Tcp(listener) => {
                        let (stream, connection) = load.connections().accept(listener).await;
                        tasks.spawn(server.clone().over_tcp(stream, connection, tls.clone()));
                    }
                    Self::Unix(listener) => {
                        let (stream, _) = keep_accepting(|| listener.accept()).await;
                        tasks.spawn(server.clone().answer(stream, None));
                    }
                }
            }
        };
        tokio::select! { () = stop => {}, () = accept => {} }
        drop(self);
        server.closing.cancel();
        tasks.close();
        tasks.wait().await;
    }
}

#[derive(Clone)]
struct Server {
    stack: Stack,
    closing: CancellationToken,
}

impl Server {
    async fn over_tcp(self, stream: TcpStream, connection: Arc<Connection>, tls: Tls) {
        if !tls.is_public() && !tls.is_mutual() {
            return self.answer(stream, Some(connection)).await;
        }
        match self.closing.run_until_cancelled(tls.accept_grpc(stream)).await {
            Some(Ok(stream)) => {
                let uncertified = tls.is_mutual() && stream.get_ref().1.peer_certificates().is_none();
                connection.uncertified.store(uncertified, Relaxed);
                self.answer(stream, Some(connection)).await;
            }
            Some(Err(error)) => tracing::debug!(%error, "no TLS handshake"),
            None => {}
        }
    }

    async fn answer(self, stream: impl AsyncRead + AsyncWrite + Unpin, connection: Option<Arc<Connection>>) {
        let is_used = Arc::new(AtomicBool::new(false));
        let service = Requests { stack: self.stack, connection, is_used: is_used.clone() };
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(KEEPALIVE).max_concurrent_streams(STREAMS_PER_CONNECTION);
        // Cancelled calls reset their streams, and between services thousands may do so at once.
        builder.max_pending_accept_reset_streams(STREAMS_PER_CONNECTION as usize);
        // This count never falls, and a body that arrives after its refusal can add to it. With a limit, one tenant's
        // refusals could close a proxy's connection amid the calls of all the others.
        builder.max_local_error_reset_streams(None);
        let mut served = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let unused_after = async |wait| {
            sleep(wait).await;
            if is_used.load(Relaxed) {
                pending().await
            }
        };
        let ended = tokio::select! {
            ended = gathering(served.as_mut()) => ended,
            _ = self.closing.run_until_cancelled(unused_after(FIRST_REQUEST_WAIT)) => {
                served.as_mut().graceful_shutdown();
                tokio::select! { ended = served => ended, () = unused_after(CLOSE_WAIT) => Ok(()) }
            }
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "a connection failed");
        }
    }
}

/// Those of one connection. A unix socket has no [`Connection`].
struct Requests {
    stack: Stack,
    connection: Option<Arc<Connection>>,
    is_used: Arc<AtomicBool>,
}

impl Service<Request<Incoming>> for Requests {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        self.is_used.store(true, Relaxed);
        if let Some(connection) = &self.connection {
            request.extensions_mut().insert(connection.clone());
        }
        heavy::task(self.stack.handle(request.map(Body::new))).map(Ok).boxed()
    }
}
