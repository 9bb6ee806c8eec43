//! How one service reaches another: over the network, or straight into a tower service of the same process.

use std::{
    error::Error,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use tokio::{sync::watch, time::timeout};
use tonic::{
    ConnectError, Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::{Service, ServiceExt};

use crate::{
    Lifecycle,
    error::{Reason, fail, invalid},
    layers::{Stack, requested_timeout},
};

/// The wait for a response to begin, unless the request sets its own with `Request::set_timeout`.
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const CONNECT_WAIT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(20);

/// The other services, as one service sees them. Wrap a link with [`client!`](crate::client).
#[derive(Clone)]
pub struct Mesh {
    pub registry: Link,
    pub config: Link,
    pub quota: Link,
    pub store: Link,
    pub hostdesk: Link,
    pub supervisor: Link,
    pub lifecycle: Lifecycle,
}

/// A transport for generated clients that adds a credential and bounds the wait.
///
/// `SERVICE_UNAVAILABLE` from a link means that the request was never sent.
#[derive(Clone)]
pub struct Link {
    route: Route,
    credential: HeaderValue,
}

#[derive(Clone)]
enum Route {
    Remote {
        channel: Channel,
        address: String,
    },
    /// Empty until the process has built all of its services.
    Local(watch::Receiver<Option<Stack>>),
}

impl Link {
    /// `address` is `host:port`, `http://host:port` or `unix:PATH`. Connects on first use, and again after a break.
    pub fn remote(address: &str, key: &str) -> Result<Self, Status> {
        let has_scheme = address.starts_with("unix:") || address.contains("://");
        let uri = if has_scheme { address.to_owned() } else { format!("http://{address}") };
        let channel = Endpoint::from_shared(uri)
            .map_err(|_| invalid(format!("`{address}` is not an address: write host:port or unix:PATH")))?
            .connect_timeout(CONNECT_WAIT)
            .http2_keep_alive_interval(KEEPALIVE)
            .connect_lazy();
        Self::new(Route::Remote { channel, address: address.to_owned() }, key)
    }

    pub(crate) fn local(stack: watch::Receiver<Option<Stack>>, key: &str) -> Result<Self, Status> {
        Self::new(Route::Local(stack), key)
    }

    /// The same way to the service, with another credential in place of this one.
    pub fn with_key(&self, key: &str) -> Result<Self, Status> {
        Self::new(self.route.clone(), key)
    }

    fn new(route: Route, key: &str) -> Result<Self, Status> {
        let mut credential = HeaderValue::try_from(format!("Bearer {key}"))
            .map_err(|_| invalid("a key cannot hold line breaks or other control characters"))?;
        credential.set_sensitive(true);
        Ok(Self { route, credential })
    }
}

impl Service<Request<Body>> for Link {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request.headers_mut().insert(AUTHORIZATION, self.credential.clone());
        let wait = requested_timeout(request.headers()).unwrap_or(DEFAULT_WAIT);
        let route = self.route.clone();
        Box::pin(async move {
            let late = |_| fail(Reason::Timeout, format!("a service gave no answer within {wait:?}"));
            timeout(wait, route.send(request)).await.map_err(late)?
        })
    }
}

impl Route {
    async fn send(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        match self {
            Self::Remote { channel, address } => channel.oneshot(request).await.map_err(|error| {
                let causes: Vec<&dyn Error> =
                    std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source()).collect();
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                if causes.iter().any(|cause| cause.is::<ConnectError>()) {
                    fail(Reason::ServiceUnavailable, format!("cannot reach {address}: {cause}"))
                } else {
                    fail(Reason::Internal, format!("the connection to {address} broke: {cause}"))
                }
            }),
            Self::Local(mut built) => {
                let stack = built.wait_for(Option::is_some).await.ok().and_then(|stack| stack.clone());
                let stack = stack.ok_or_else(|| fail(Reason::ServiceUnavailable, "the process did not start"))?;
                Ok(stack.handle(request).await)
            }
        }
    }
}
