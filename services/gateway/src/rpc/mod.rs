//! `POST /api/rpc/<service>/<method>`: the public gRPC API as JSON, in the Connect protocol.
//!
//! It knows the methods from their descriptors alone, and passes each request on with the user's own key.

mod codec;
mod connect;

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_TYPE, uri::PathAndQuery},
    response::{IntoResponse, Response},
};
use capmesh_platform::{
    Link, MAX_MESSAGE_BYTES, Mesh,
    account::Purpose,
    error::{Reason, denied, fail, internal, not_found},
    heavy,
};
use capmesh_proto::registry::v1::KeyKind;
use prost::Message;
use prost_reflect::{DescriptorPool, MethodDescriptor};
use tonic::client::Grpc;

use self::codec::Dynamic;
use crate::{Gateway, Result, access::patient, load, path::Path, problem::Problem, sign_in::header};

pub struct Bridge {
    descriptors: DescriptorPool,
    /// By package. None has a credential until a request lends it one.
    links: Vec<(&'static str, Link)>,
}

impl Bridge {
    pub fn new(mesh: &Mesh, providers: &Link) -> anyhow::Result<Self> {
        let links = [
            ("capmesh.registry.v1", &mesh.registry),
            ("capmesh.config.v1", &mesh.config),
            ("capmesh.quota.v1", &mesh.quota),
            ("capmesh.store.v1", &mesh.store),
            ("capmesh.providers.v1", providers),
        ];
        let links = links.into_iter().map(|(package, link)| Ok((package, link.with_key("")?)));
        Ok(Self {
            descriptors: DescriptorPool::decode(capmesh_proto::DESCRIPTORS)?,
            links: links.collect::<Result<_>>()?,
        })
    }

    fn find(&self, service: &str, method: &str) -> Option<(MethodDescriptor, &Link)> {
        let service = self.descriptors.get_service_by_name(service)?;
        let (_, link) = self.links.iter().find(|(package, _)| *package == service.package_name())?;
        let method = service.methods().find(|each| each.name() == method && !each.is_client_streaming())?;
        Some((method, link))
    }
}

pub async fn call(
    State(gateway): State<Arc<Gateway>>,
    Path((service, method)): Path<(String, String)>,
    request: Request,
) -> Response {
    let Some((method, link)) = gateway.bridge.find(&service, &method) else {
        return connect::refusal(&not_found("there is no such method, or it takes a stream"));
    };
    let streams = method.is_server_streaming();
    let wanted = if streams { connect::STREAM } else { connect::UNARY };
    let given = header(request.headers(), CONTENT_TYPE.as_str()).unwrap_or_default();
    if !given.split(';').next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case(wanted)) {
        let problem = Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid input");
        return problem.with("detail", format!("send this method `Content-Type: {wanted}`")).into_response();
    }
    pass_on(&gateway, method, link, request)
        .await
        .unwrap_or_else(|refusal| if streams { connect::refused_stream(&refusal) } else { connect::refusal(&refusal) })
}

async fn pass_on(gateway: &Gateway, method: MethodDescriptor, link: &Link, request: Request) -> Result<Response> {
    let authorization = header(request.headers(), "authorization")?;
    let (scheme, secret) = authorization.split_once(' ').unwrap_or_default();
    if !scheme.eq_ignore_ascii_case("bearer") {
        return Err(fail(Reason::Unauthenticated, "send a key, as `Authorization: Bearer <key>`"));
    }
    // The registry knows only users' keys, so the mesh's own credential opens nothing from here. Subjects are kept to
    // MCP and REST, which hide what a failing server or service said.
    let known = gateway.check_bearer(authorization.clone()).await?;
    let place = gateway.admit(&known, Purpose::Management, request.extensions())?;
    if known.key.kind() == KeyKind::Subject {
        return Err(denied("a subject's key is for calling tools, over MCP or REST"));
    }
    let mut grpc = Grpc::new(link.with_key(secret.trim())?).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let body = match load::read(&place, request.into_body()).await {
        Ok(body) => body,
        Err(problem) => return Ok(problem.into_response()),
    };
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
    let (path, codec) = (PathAndQuery::try_from(path).map_err(internal)?, Dynamic(method.output()));
    let text = if method.is_server_streaming() { connect::unwrapped(&body)? } else { &body };
    let request = patient(connect::message(method.input(), text)?);
    grpc.ready().await?;
    if method.is_server_streaming() {
        return Ok(connect::stream(grpc.server_streaming(request, path, codec).await?.into_inner()));
    }
    let answer = grpc.unary(request, path, codec).await?.into_inner();
    heavy::begin_if_large(answer.encoded_len()).await;
    connect::answer(&answer)
}
