//! What every request passes before its handler, over the network or not.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use capmesh_proto::registry::v1::Key;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Request, Response, header::AUTHORIZATION};
use ring::digest::{SHA256, digest};
use tokio::time::timeout;
use tonic::{Status, body::Body, service::Routes};
use tower::{Layer, ServiceBuilder, ServiceExt, layer::layer_fn};
use tracing::Instrument;

use crate::{
    account::{Account, Purpose},
    connections::Connection,
    error::{Reason, fail, reason_of, with_reason},
    gather, heavy,
    identity::Principal,
    keys::Keys,
    link::DEFAULT_WAIT,
    load::{Load, Place},
    neighbours::Authenticator,
    rpc::Rpc,
};

/// The deadline of a request that sets none, and the most that it may set.
const MAX_DEADLINE: Duration = Duration::from_secs(15 * 60);
/// A client reports the deadline itself, so ours comes just before.
const DEADLINE_LEAD: Duration = Duration::from_millis(5);
const OPEN_SERVICES: [&str; 2] = ["/grpc.health.v1.", "/grpc.reflection."];
/// It is answered at once, so it needs no bound, and must get through under any load.
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
/// What an agent loop waits for, and what must not wait behind a report. Every other RPC counts as management.
const CALL_METHODS: [&str; 8] = [
    "/capmesh.registry.v1.SessionService/",
    "/capmesh.registry.v1.FileService/",
    "/capmesh.registry.v1.ApprovalService/ApproveCall",
    "/capmesh.registry.v1.ApprovalService/DenyCall",
    "/capmesh.registry.v1.UsageService/GetBudgets",
    "/capmesh.registry.v1.UsageService/ChargeCredits",
    "/capmesh.providers.v1.ConversationService/Append",
    "/capmesh.quota.v1.QuotaService/",
];
/// It stops a flood of calls, so it must not wait behind one.
const CLOSE_SESSIONS: &str = "/capmesh.registry.v1.SessionService/CloseSessions";
/// Refusals that a client is likely to get again if it tries again at once.
const PACED: [Reason; 3] = [Reason::Unauthenticated, Reason::Overloaded, Reason::LimitExceeded];

/// What the layers know of the process.
pub(crate) struct Door {
    /// The credentials of services.
    pub services: Vec<(Keys, Principal)>,
    pub authenticator: Arc<dyn Authenticator>,
    pub load: Load,
}

/// The outermost layer comes first.
pub(crate) fn stack(routes: Routes, door: Door) -> Stack {
    let (routes, door) = (routes.prepare(), Arc::new(door));
    ServiceBuilder::new()
        // Every later layer treats services and users differently.
        .layer(step(&door, identify))
        // The span and the metric cover refusals and timeouts too.
        .layer(step(&door, observe))
        // The deadline covers the check of the key.
        .layer(step(&door, keep_deadline))
        // From here on, all work uses somebody's shares.
        .layer(step(&door, open_account))
        // It needs the account, and must see the refusals of the next layer.
        .layer(step(&door, pace_refusals))
        // No byte of the body is read before this.
        .layer(step(&door, admit))
        .service(Stack(Arc::new(move |request| routes.clone().oneshot(request).map(|Ok(response)| response).boxed())))
}

/// The handlers, with the layers that have been put around them so far.
#[derive(Clone)]
pub(crate) struct Stack(Arc<dyn Fn(Request<Body>) -> BoxFuture<'static, Response<Body>> + Send + Sync>);

impl Stack {
    pub(crate) fn handle(&self, request: Request<Body>) -> BoxFuture<'static, Response<Body>> {
        self.0(request)
    }
}

fn step<F: Future<Output = Response<Body>> + Send + 'static>(
    door: &Arc<Door>,
    run: fn(Arc<Door>, Request<Body>, Stack) -> F,
) -> impl Layer<Stack, Service = Stack> {
    layer_fn(move |next: Stack| {
        let door = door.clone();
        Stack(Arc::new(move |request| run(door.clone(), request, next.clone()).boxed()))
    })
}

/// Marks a request that shows a service's credential.
fn identify(door: Arc<Door>, mut request: Request<Body>, next: Stack) -> BoxFuture<'static, Response<Body>> {
    let shown = bearer(request.headers()).map(|secret| digest(&SHA256, secret.as_bytes()));
    if let Some((_, service)) = shown.ok().and_then(|shown| door.services.iter().find(|(keys, _)| keys.accept(&shown)))
    {
        request.extensions_mut().insert(service.clone());
    }
    next.handle(request)
}

async fn observe(_: Arc<Door>, request: Request<Body>, next: Stack) -> Response<Body> {
    let mut rpc = if is_open(&request) { Rpc::unobserved() } else { Rpc::served(&request, !is_service(&request)) };
    let _counted = gather::in_flight();
    let mut response = next.handle(request).instrument(rpc.span.clone()).await;
    rpc.place = response.extensions_mut().remove();
    rpc.follow(response)
}

/// Also gives an error of tonic's own a reason.
async fn keep_deadline(_: Arc<Door>, request: Request<Body>, next: Stack) -> Response<Body> {
    let deadline = requested_timeout(request.headers()).map_or(MAX_DEADLINE, |asked| asked.min(MAX_DEADLINE));
    let Ok(response) = timeout(deadline.saturating_sub(DEADLINE_LEAD), next.handle(request)).await else {
        return fail(Reason::Timeout, "the request's deadline has passed").into_http();
    };
    match Status::from_header_map(response.headers()) {
        Some(status) if status.code() != tonic::Code::Ok && status.details().is_empty() => {
            with_reason(&status).into_http()
        }
        _ => response,
    }
}

async fn open_account(_: Arc<Door>, request: Request<Body>, next: Stack) -> Response<Body> {
    let (account, is_heavy) = match request.extensions().get::<Arc<Connection>>() {
        _ if is_service(&request) => Account::received(request.headers()),
        Some(connection) => (Account::signing_in(connection.address.clone()), false),
        None => (Account { purpose: Purpose::SignIn, ..Account::current() }, false),
    };
    let work = async move {
        if is_heavy {
            heavy::begin().await;
        }
        next.handle(request).await
    };
    account.scope(work).await
}

async fn pace_refusals(door: Arc<Door>, request: Request<Body>, next: Stack) -> Response<Body> {
    let (from_user, response) = (!is_service(&request), next.handle(request).await);
    let refusal = Status::from_header_map(response.headers()).filter(|_| from_user);
    if refusal.as_ref().and_then(reason_of).is_some_and(|reason| PACED.contains(&reason)) {
        Box::pin(door.load.pace_refusal()).await;
    }
    response
}

/// The request's place in the [`Load`] leaves with the response, which keeps it until it has been sent.
async fn admit(door: Arc<Door>, mut request: Request<Body>, next: Stack) -> Response<Body> {
    let connection = request.extensions().get::<Arc<Connection>>().cloned();
    let admitted = match request.uri().path() {
        HEALTH_CHECK => Ok(None),
        _ if is_open(&request) => {
            door.load.admit_anonymous().inspect(|place| place.count_body(request.body_mut())).map(Some)
        }
        _ if is_service(&request) => connection.as_deref().map_or(Ok(()), admit_service).map(|()| None),
        _ => door.admit_user(&mut request, connection.as_deref()).await.map(Some),
    };
    let place = match admitted {
        Ok(place) => place,
        Err(refusal) => return refusal.into_http(),
    };
    let mut response = next.handle(request).await;
    place.map(|place| response.extensions_mut().insert(place));
    response
}

impl Door {
    /// The key says whose shares the request uses, so it is checked first.
    async fn admit_user(
        &self,
        request: &mut Request<Body>,
        connection: Option<&Connection>,
    ) -> Result<Arc<Place>, Status> {
        let key = self.authenticate(bearer(request.headers())?.to_owned()).await?;
        let (path, is_counted) = (request.uri().path(), Place::current().is_some());
        let is_call = path != CLOSE_SESSIONS && CALL_METHODS.iter().any(|method| path.starts_with(method));
        let place = self.load.admit(&key, if is_call { Purpose::Calls } else { Purpose::Management }, connection)?;
        if !is_counted {
            place.count_body(request.body_mut());
        }
        if !is_call {
            heavy::begin().await;
        }
        request.extensions_mut().insert(Principal::Key(key.into()));
        Ok(place)
    }

    async fn authenticate(&self, secret: String) -> Result<Key, Status> {
        match timeout(DEFAULT_WAIT, self.authenticator.authenticate(secret)).await {
            Ok(Ok(key)) => Ok(key),
            Ok(Err(status)) if matches!(reason_of(&status), Some(Reason::Unauthenticated | Reason::Overloaded)) => {
                Err(status)
            }
            other => {
                tracing::error!(cause = ?other, "cannot check a key");
                Err(fail(Reason::CheckFailed, "the key could not be checked"))
            }
        }
    }
}

fn admit_service(connection: &Connection) -> Result<(), Status> {
    if connection.uncertified.load(Relaxed) {
        return Err(fail(Reason::Unauthenticated, "a service's credential counts only over mutual TLS"));
    }
    connection.sign_in("")
}

fn is_open(request: &Request<Body>) -> bool {
    OPEN_SERVICES.iter().any(|open| request.uri().path().starts_with(open))
}

/// Holds between [`identify`] and [`admit`].
fn is_service(request: &Request<Body>) -> bool {
    request.extensions().get::<Principal>().is_some()
}

pub(crate) fn bearer(headers: &HeaderMap) -> Result<&str, Status> {
    headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, secret)| secret.trim())
        .ok_or_else(|| fail(Reason::Unauthenticated, "send a key, as `authorization: Bearer <key>`"))
}

/// The `grpc-timeout` header: up to eight digits and a unit.
pub(crate) fn requested_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}
