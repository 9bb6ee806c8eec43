//! How one service reaches another: over the network, or straight into a tower service of the same process.

use std::{
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, sync::watch, time::timeout};
use tonic::{
    Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::{Service, service_fn};

use crate::{
    Lifecycle,
    error::{Reason, fail, invalid},
    layers::{Stack, requested_timeout},
    replicas::{Replica, Replicas, first_to_take},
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
        replicas: Arc<Replicas>,
        affinity: Option<Arc<str>>,
    },
    One(Arc<Replica>),
    /// Empty until the process has built all of its services.
    Local(watch::Receiver<Option<Stack>>),
}

impl Link {
    /// `addresses` are a service's replicas, joined by commas: each `host:port`, `http://host:port`, `unix:PATH` or
    /// `dns:///name:port`. Connects on first use, and again after a break.
    pub fn remote(addresses: &str, key: &str) -> Result<Self, Status> {
        Self::new(Route::Remote { replicas: Replicas::new(addresses)?, affinity: None }, key)
    }

    /// A link whose requests go to the same replica as all others with these names, for as long as that one is ready.
    pub fn with_affinity(&self, names: &[&str]) -> Self {
        let mut link = self.clone();
        if let Route::Remote { affinity, .. } = &mut link.route {
            *affinity = Some(names.join("\n").into());
        }
        link
    }

    /// One link to each replica, ready or not. There is at least one.
    pub async fn each_replica(&self) -> Result<Vec<Self>, Status> {
        let Route::Remote { replicas, .. } = &self.route else { return Ok(vec![self.clone()]) };
        let to = |replica| Self { route: Route::One(replica), ..self.clone() };
        Ok(replicas.members().await?.into_iter().map(to).collect())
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
            Self::Remote { replicas, affinity } => replicas.send(affinity.as_deref(), request).await,
            Self::One(replica) => first_to_take(&[replica], request).await,
            Self::Local(mut built) => {
                let stack = built.wait_for(Option::is_some).await.ok().and_then(|stack| stack.clone());
                let stack = stack.ok_or_else(|| fail(Reason::ServiceUnavailable, "the process did not start"))?;
                Ok(stack.handle(request).await)
            }
        }
    }
}

/// A channel to one address. With `at`, it connects there and not to wherever the address's name leads.
pub(crate) fn dial(address: &str, at: Option<SocketAddr>) -> Result<Channel, Status> {
    let has_scheme = address.starts_with("unix:") || address.contains("://");
    let uri = if has_scheme { address.to_owned() } else { format!("http://{address}") };
    let endpoint = Endpoint::from_shared(uri)
        .map_err(|_| invalid(format!("`{address}` is not an address: write host:port or unix:PATH")))?
        .connect_timeout(CONNECT_WAIT)
        .http2_keep_alive_interval(KEEPALIVE);
    let Some(at) = at else { return Ok(endpoint.connect_lazy()) };
    Ok(endpoint.connect_with_connector_lazy(service_fn(move |_| async move {
        let stream = TcpStream::connect(at).await?;
        stream.set_nodelay(true).map(|()| TokioIo::new(stream))
    })))
}
