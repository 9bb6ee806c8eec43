//! What every request passes before its handler, over the network or not.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use capmesh_proto::registry::v1::{AuthenticateRequest, Key, mesh_service_client::MeshServiceClient};
use http::{HeaderMap, Request, Response, header::AUTHORIZATION};
use ring::digest::{SHA256, digest};
use tokio::time::timeout;
use tonic::{Status, body::Body, service::Routes};
use tower::ServiceExt;
use tracing::Instrument;

use crate::{
    Mesh,
    account::{Account, Purpose},
    connections::Connection,
    error::{Reason, fail, reason_of, with_reason},
    heavy,
    identity::Principal,
    keys::Keys,
    link::DEFAULT_WAIT,
    load::Place,
    rpc::Rpc,
};

/// The deadline of a request that sets none, and the most that it may set.
const MAX_DEADLINE: Duration = Duration::from_secs(15 * 60);
/// tonic answers CANCELLED at the deadline itself, so ours comes just before.
const DEADLINE_LEAD: Duration = Duration::from_millis(5);
const OPEN_SERVICES: [&str; 2] = ["/grpc.health.v1.", "/grpc.reflection."];
/// It is answered at once, so it needs no bound, and must get through under any load.
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
/// What an agent loop waits for, and what must not wait behind a report. Every other RPC counts as management.
const CALL_METHODS: [&str; 5] = [
    "/capmesh.registry.v1.SessionService/",
    "/capmesh.registry.v1.ApprovalService/ApproveCall",
    "/capmesh.registry.v1.ApprovalService/DenyCall",
    "/capmesh.providers.v1.ConversationService/Append",
    "/capmesh.quota.v1.QuotaService/",
];
/// It stops a flood of calls, so it must not wait behind one.
const CLOSE_SESSIONS: &str = "/capmesh.registry.v1.SessionService/CloseSessions";
/// Refusals that a client is likely to get again if it tries again at once.
const PACED: [Reason; 3] = [Reason::Unauthenticated, Reason::Overloaded, Reason::LimitExceeded];

#[derive(Clone)]
pub(crate) struct Stack(Arc<Layers>);

struct Layers {
    routes: Routes,
    services: Vec<(Keys, Principal)>,
    mesh: Mesh,
}

impl Stack {
    pub(crate) fn new(routes: Routes, services: Vec<(Keys, Principal)>, mesh: Mesh) -> Self {
        Self(Arc::new(Layers { routes: routes.prepare(), services, mesh }))
    }

    /// Outermost first: the spans cover everything, and the deadline covers authentication too.
    pub(crate) async fn handle(&self, request: Request<Body>) -> Response<Body> {
        let is_open = OPEN_SERVICES.iter().any(|open| request.uri().path().starts_with(open));
        let service = bearer(request.headers()).ok().and_then(|secret| self.service(secret));
        let mut rpc = if is_open { Rpc::unobserved() } else { Rpc::served(&request, service.is_none()) };
        let span = tracing::info_span!("rpc", method = request.uri().path(), trace_id = rpc.span.trace_id());
        let deadline = requested_timeout(request.headers()).map_or(MAX_DEADLINE, |asked| asked.min(MAX_DEADLINE));
        let connection = request.extensions().get::<Arc<Connection>>().cloned();
        let (account, is_heavy) = match (&service, &connection) {
            (Some(_), _) => Account::received(request.headers()),
            (None, Some(connection)) => (Account::signing_in(connection.address.clone()), false),
            (None, None) => (Account { purpose: Purpose::SignIn, ..Account::current() }, false),
        };
        let answer = rpc.span.scope(account.scope(async {
            let (from_user, connection) = (service.is_none(), connection.as_deref());
            let admitted = match (is_open, service) {
                (true, _) => self.admit_open(request, &mut rpc.place),
                (_, Some(service)) => admit_service(request, service, connection),
                (_, None) => self.admit_user(request, connection, &mut rpc.place).await,
            };
            let response = match admitted {
                Ok(request) => {
                    if is_heavy {
                        heavy::begin().await;
                    }
                    let Ok(response) = self.0.routes.clone().oneshot(request).await;
                    response
                }
                Err(refusal) => refusal.into_http(),
            };
            let reason = Status::from_header_map(response.headers()).as_ref().and_then(reason_of);
            if from_user && reason.is_some_and(|reason| PACED.contains(&reason)) {
                Box::pin(self.0.mesh.load.pace_refusal()).await;
            }
            Ok(response)
        }));
        let answer = timeout(deadline.saturating_sub(DEADLINE_LEAD), answer).instrument(span).await;
        rpc.follow(match answer.unwrap_or_else(|_| Err(fail(Reason::Timeout, "the request's deadline has passed"))) {
            Ok(response) => match Status::from_header_map(response.headers()) {
                Some(status) if status.code() != tonic::Code::Ok && status.details().is_empty() => {
                    with_reason(&status).into_http()
                }
                _ => response,
            },
            Err(status) => status.into_http(),
        })
    }

    fn service(&self, secret: &str) -> Option<Principal> {
        let shown = digest(&SHA256, secret.as_bytes());
        self.0.services.iter().find(|(keys, _)| keys.accept(&shown)).map(|(_, service)| service.clone())
    }

    fn admit_open(&self, mut request: Request<Body>, place: &mut Option<Arc<Place>>) -> Result<Request<Body>, Status> {
        if request.uri().path() != HEALTH_CHECK {
            place.insert(self.0.mesh.load.admit_anonymous()?).count_body(request.body_mut());
        }
        Ok(request)
    }

    /// The key says whose shares the request uses, so it is checked first. Both come before the body is read.
    async fn admit_user(
        &self,
        mut request: Request<Body>,
        connection: Option<&Connection>,
        place: &mut Option<Arc<Place>>,
    ) -> Result<Request<Body>, Status> {
        let key = self.authenticate(bearer(request.headers())?.to_owned()).await?;
        let (path, is_counted) = (request.uri().path(), Place::current().is_some());
        let is_call = path != CLOSE_SESSIONS && CALL_METHODS.iter().any(|method| path.starts_with(method));
        let purpose = if is_call { Purpose::Calls } else { Purpose::Management };
        let place = place.insert(self.0.mesh.load.admit(&key, purpose, connection)?);
        if !is_counted {
            place.count_body(request.body_mut());
        }
        if !is_call {
            heavy::begin().await;
        }
        request.extensions_mut().insert(Principal::Key(key.into()));
        Ok(request)
    }

    async fn authenticate(&self, secret: String) -> Result<Key, Status> {
        let answer = match self.0.mesh.neighbours.authenticate.get() {
            Some(authenticate) => {
                let answer = timeout(DEFAULT_WAIT, authenticate(secret)).await;
                answer.unwrap_or_else(|_| Err(fail(Reason::Timeout, "the registry gave no answer"))).map(Some)
            }
            None => {
                let mut registry = MeshServiceClient::new(self.0.mesh.registry.clone());
                Box::pin(registry.authenticate(AuthenticateRequest { secret }))
                    .await
                    .map(|reply| reply.into_inner().key)
            }
        };
        match answer {
            Ok(Some(key)) => Ok(key),
            Err(status) if matches!(reason_of(&status), Some(Reason::Unauthenticated | Reason::Overloaded)) => {
                Err(status)
            }
            other => {
                tracing::error!(cause = ?other, "cannot check a key");
                Err(fail(Reason::CheckFailed, "the key could not be checked"))
            }
        }
    }
}

fn admit_service(
    mut request: Request<Body>,
    service: Principal,
    connection: Option<&Connection>,
) -> Result<Request<Body>, Status> {
    if let Some(connection) = connection {
        if connection.uncertified.load(Relaxed) {
            return Err(fail(Reason::Unauthenticated, "a service's credential counts only over mutual TLS"));
        }
        connection.sign_in("")?;
    }
    request.extensions_mut().insert(service);
    Ok(request)
}

fn bearer(headers: &HeaderMap) -> Result<&str, Status> {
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
