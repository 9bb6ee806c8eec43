//! How one service reaches another: over the network, or straight into a tower service of the same process.

use std::{
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use tokio::{sync::watch, time::timeout};
use tonic::{Status, body::Body, transport::Channel};
use tower::Service;

use crate::{
    Lifecycle,
    account::Account,
    error::{Reason, fail, invalid},
    gather::Gathering,
    keys::Keys,
    layers::{Stack, requested_timeout},
    load::Load,
    replicas::{Replica, Replicas, first_to_take},
    tls::Dial,
    trace,
};

/// The wait for a response to begin, unless the request sets its own with `Request::set_timeout`.
pub(crate) const DEFAULT_WAIT: Duration = Duration::from_secs(30);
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
    pub load: Load,
}

/// A transport for generated clients that adds a credential and bounds the wait.
///
/// `SERVICE_UNAVAILABLE` from a link means that the request was never sent.
#[derive(Clone)]
pub struct Link {
    route: Route,
    credential: Credential,
}

#[derive(Clone)]
enum Credential {
    Fixed(HeaderValue),
    Rotating(Keys),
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
    /// `addresses` are a service's replicas, joined by commas: each `host:port`, `https://host:port`, `unix:PATH` or
    /// `dns:///name:port`. Connects on first use, and again after a break.
    pub fn remote(addresses: &str, key: &str) -> Result<Self, Status> {
        Self::over(&Dial::default(), addresses, key)
    }

    /// As [`Self::remote`], with the TLS that `way` asks for.
    pub fn over(way: &Dial, addresses: &str, key: &str) -> Result<Self, Status> {
        Self::new(Route::Remote { replicas: Replicas::new(addresses, way)?, affinity: None }, key)
    }

    /// The same way to the service, showing whichever of these keys is first at the time.
    pub fn with_keys(self, keys: &Keys) -> Self {
        Self { credential: Credential::Rotating(keys.clone()), ..self }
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

    pub(crate) fn local(stack: watch::Receiver<Option<Stack>>, keys: &Keys) -> Self {
        Self { route: Route::Local(stack), credential: Credential::Rotating(keys.clone()) }
    }

    /// The same way to the service, with another credential in place of this one.
    pub fn with_key(&self, key: &str) -> Result<Self, Status> {
        Self::new(self.route.clone(), key)
    }

    fn new(route: Route, key: &str) -> Result<Self, Status> {
        let mut credential = HeaderValue::try_from(format!("Bearer {key}"))
            .map_err(|_| invalid("a key cannot hold line breaks or other control characters"))?;
        credential.set_sensitive(true);
        Ok(Self { route, credential: Credential::Fixed(credential) })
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
        let credential = match &self.credential {
            Credential::Fixed(credential) => credential.clone(),
            Credential::Rotating(keys) => keys.bearer(),
        };
        request.headers_mut().insert(AUTHORIZATION, credential);
        let wait = requested_timeout(request.headers()).unwrap_or(DEFAULT_WAIT);
        let route = self.route.clone();
        Box::pin(async move {
            let late = |_| fail(Reason::Timeout, format!("a service gave no answer within {wait:?}"));
            timeout(wait, route.send(request)).await.map_err(late)?
        })
    }
}

impl Route {
    async fn send(self, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        if !matches!(self, Self::Local(_)) {
            Account::send(request.headers_mut());
        }
        match self {
            Self::Remote { replicas, affinity } => Box::pin(replicas.send(affinity.as_deref(), request)).await,
            Self::One(replica) => Box::pin(first_to_take(&[replica], request)).await,
            Self::Local(mut built) => {
                trace::send(request.headers_mut());
                let stack = built.wait_for(Option::is_some).await.ok().and_then(|stack| stack.clone());
                let stack = stack.ok_or_else(|| fail(Reason::ServiceUnavailable, "the process did not start"))?;
                Ok(stack.handle(request).await)
            }
        }
    }
}

/// A channel to one address. With `at`, it connects there and not to wherever the address's name leads.
pub(crate) fn dial(way: &Dial, address: &str, at: Option<SocketAddr>) -> Result<Channel, Status> {
    way.channel(address, at, |to| {
        to.connect_timeout(CONNECT_WAIT).http2_keep_alive_interval(KEEPALIVE).executor(Gathering)
    })
    .map_err(invalid)
}

/// A request that may take longer than a link's default wait.
pub fn patient<T>(message: T, wait: Duration) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.set_timeout(wait);
    request
}
