//! Accepts HTTP/1.1 connections, within bounds.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{Router, http::Request};
use capmesh_platform::{Lifecycle, account::Account, connections::Connection, heavy, load::Load, tls::Tls};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tokio_util::either::Either;
use tower::ServiceExt;

/// Also how long an idle connection stays.
const HEADER_WAIT: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// After this a connection takes no further request, and after twice this it is closed even if its peer reads nothing.
const MAX_AGE: Duration = Duration::from_secs(30 * 60);

pub async fn serve(socket: TcpListener, tls: Tls, routes: Router, load: Load, lifecycle: Lifecycle) {
    loop {
        let (stream, peer) = tokio::select! {
            accepted = load.connections().accept(&socket) => accepted,
            () = lifecycle.draining() => return,
        };
        lifecycle.spawn_connection(connection(stream, peer, tls.clone(), routes.clone(), lifecycle.clone()));
    }
}

async fn connection(stream: TcpStream, peer: Arc<Connection>, tls: Tls, routes: Router, lifecycle: Lifecycle) {
    let stream = match tls.is_public() {
        false => Either::Left(stream),
        true => match tls.accept_http(stream).await {
            Ok(stream) => Either::Right(stream),
            Err(error) => return tracing::debug!(%error, "no TLS handshake"),
        },
    };
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_WAIT).max_buf_size(MAX_HEADER_BYTES);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer.clone());
        Account::signing_in(peer.address.clone()).scope(heavy::task(routes.clone().oneshot(request)))
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = lifecycle.draining() => {}
        () = sleep(MAX_AGE) => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = tokio::time::timeout(MAX_AGE, connection).await;
}
