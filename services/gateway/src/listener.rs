//! Accepts HTTP/1.1 connections, within bounds.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::Router;
use capmesh_platform::{Lifecycle, tls::Tls};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::sleep,
};
use tower::ServiceExt;

/// A connection has one request at a time, so this bounds those too. Further ones wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 4096;
/// Also how long an idle connection stays.
const HEADER_WAIT: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// After this a connection takes no further request, and after twice this it is closed even if its peer reads nothing.
const MAX_AGE: Duration = Duration::from_secs(30 * 60);

pub async fn serve(socket: TcpListener, tls: Tls, routes: Router, lifecycle: Lifecycle) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (place, accepted) = tokio::select! {
            next = async { (places.clone().acquire_owned().await, socket.accept().await) } => next,
            () = lifecycle.draining() => return,
        };
        match accepted {
            Ok((stream, _)) => {
                let served = secured(stream, tls.clone(), routes.clone(), lifecycle.clone());
                lifecycle.spawn_work(async move { (served.await, drop(place)) });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn secured(stream: TcpStream, tls: Tls, routes: Router, lifecycle: Lifecycle) {
    let _ = stream.set_nodelay(true);
    if !tls.is_public() {
        return connection(stream, routes, lifecycle).await;
    }
    match tls.accept_http(stream).await {
        Ok(stream) => connection(stream, routes, lifecycle).await,
        Err(error) => tracing::debug!(%error, "no TLS handshake"),
    }
}

async fn connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    lifecycle: Lifecycle,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_WAIT).max_buf_size(MAX_HEADER_BYTES);
    let service = service_fn(move |request| routes.clone().oneshot(request));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = lifecycle.draining() => {}
        () = sleep(MAX_AGE) => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = tokio::time::timeout(MAX_AGE, connection).await;
}
