//! What every request passes before its handler, over the network or not.

use std::{sync::Arc, time::Duration};

use capmesh_proto::registry::v1::{AuthenticateRequest, mesh_service_client::MeshServiceClient};
use http::{HeaderMap, Request, Response, header::AUTHORIZATION};
use ring::digest::{SHA256, digest};
use tokio::time::timeout;
use tonic::{Status, body::Body, service::Routes};
use tower::ServiceExt;
use tracing::Instrument;

use crate::{
    Mesh,
    error::{Reason, fail, reason_of, with_reason},
    identity::Principal,
    keys::Keys,
    link::DEFAULT_WAIT,
    load::{Load, PLACE, Place},
    rpc::Rpc,
};

/// The deadline of a request that sets none, and the most that it may set.
const MAX_DEADLINE: Duration = Duration::from_secs(15 * 60);
/// tonic answers CANCELLED at the deadline itself, so ours comes just before.
const DEADLINE_LEAD: Duration = Duration::from_millis(5);
const OPEN_SERVICES: [&str; 2] = ["/grpc.health.v1.", "/grpc.reflection."];

#[derive(Clone)]
pub(crate) struct Stack(Arc<Layers>);

/// Marks a request that came over the network, without a service's certificate, where the mesh uses those.
#[derive(Clone)]
pub(crate) struct Uncertified;

struct Layers {
    routes: Routes,
    services: Vec<(Keys, Principal)>,
    mesh: Mesh,
    load: Load,
}

impl Stack {
    pub(crate) fn new(routes: Routes, services: Vec<(Keys, Principal)>, mesh: Mesh, load: Load) -> Self {
        Self(Arc::new(Layers { routes: routes.prepare(), services, mesh, load }))
    }

    /// Outermost first: the spans cover everything, and the deadline covers authentication too.
    pub(crate) async fn handle(&self, request: Request<Body>) -> Response<Body> {
        let is_open = OPEN_SERVICES.iter().any(|open| request.uri().path().starts_with(open));
        let service = bearer(request.headers()).ok().and_then(|secret| self.service(secret));
        let mut rpc = if is_open { Rpc::unobserved() } else { Rpc::served(&request, service.is_none()) };
        let span = tracing::info_span!("rpc", method = request.uri().path(), trace_id = rpc.span.trace_id());
        let deadline = requested_timeout(request.headers()).map_or(MAX_DEADLINE, |asked| asked.min(MAX_DEADLINE));
        let answer = rpc.span.scope(async {
            let request = if is_open { request } else { self.admit(request, service, &mut rpc.place).await? };
            let Ok(response) = PLACE.scope(rpc.place.clone(), self.0.routes.clone().oneshot(request)).await;
            Ok(response)
        });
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

    /// Shedding comes before authentication, which costs a request to the registry. Both come before the body is read.
    async fn admit(
        &self,
        mut request: Request<Body>,
        service: Option<Principal>,
        place: &mut Option<Place>,
    ) -> Result<Request<Body>, Status> {
        let principal = match service {
            Some(_) if request.extensions().get::<Uncertified>().is_some() => {
                return Err(fail(Reason::Unauthenticated, "a service's credential counts only over mutual TLS"));
            }
            Some(service) => service,
            None => {
                let secret = bearer(request.headers())?.to_owned();
                *place = Some(self.0.load.admit(request.body_mut())?);
                self.authenticate(secret).await?
            }
        };
        request.extensions_mut().insert(principal);
        Ok(request)
    }

    async fn authenticate(&self, secret: String) -> Result<Principal, Status> {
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
            Ok(Some(key)) => Ok(Principal::Key(key.into())),
            Err(status) if reason_of(&status) == Some(Reason::Unauthenticated) => Err(status),
            other => {
                tracing::error!(cause = ?other, "cannot check a key");
                Err(fail(Reason::CheckFailed, "the key could not be checked"))
            }
        }
    }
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
