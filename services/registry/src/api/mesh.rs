//! `MeshService`: what the other services ask of the registry.

use capmesh_platform::{
    Reply,
    identity::{from_mesh, from_peer},
    ids::SubjectId,
    json,
};
use capmesh_proto::registry::v1::{mesh_service_server::MeshService, *};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response};

use super::Registry;
use crate::{Result, audit, events::Event, signals};

const MAX_DETAIL_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl MeshService for Registry {
    type FetchPackageStream = BoxStream<'static, Result<FetchPackageResponse>>;
    type WatchSignalsStream = BoxStream<'static, Result<WatchSignalsResponse>>;

    async fn authenticate(&self, request: Request<AuthenticateRequest>) -> Reply<AuthenticateResponse> {
        Ok(Response::new(AuthenticateResponse { key: Some(self.identity.key_for(&from_mesh(request)?.secret).await?) }))
    }

    async fn sign_in(&self, request: Request<SignInRequest>) -> Reply<SignInResponse> {
        self.identity.check_authorization(from_mesh(request)?).await.map(Response::new)
    }

    async fn redeem_sign_in_code(&self, request: Request<RedeemSignInCodeRequest>) -> Reply<RedeemSignInCodeResponse> {
        let code = from_mesh(request)?.code;
        Ok(Response::new(RedeemSignInCodeResponse { token: self.identity.redeem_code(&code).await? }))
    }

    async fn get_issuer(&self, request: Request<GetIssuerRequest>) -> Reply<GetIssuerResponse> {
        from_mesh(request)?;
        Ok(Response::new(GetIssuerResponse {
            issuer: self.identity.issuer.iter().map(|issuer| issuer.name()).collect(),
            scopes: self.identity.issuer.iter().flat_map(|issuer| issuer.scopes()).cloned().collect(),
        }))
    }

    async fn send_signal(&self, request: Request<SendSignalRequest>) -> Reply<SendSignalResponse> {
        signals::send(&self.base.pool, from_mesh(request)?).await?;
        Ok(Response::new(SendSignalResponse {}))
    }

    async fn watch_signals(&self, request: Request<WatchSignalsRequest>) -> Reply<Self::WatchSignalsStream> {
        from_mesh(request)?;
        let lifecycle = self.base.lifecycle.clone();
        // An open stream would hold up the listener's shutdown.
        let draining = async move { lifecycle.draining().await };
        Ok(Response::new(signals::watch(self.listening.clone()).await?.take_until(draining).boxed()))
    }

    async fn resolve_capability(&self, request: Request<ResolveCapabilityRequest>) -> Reply<ResolveCapabilityResponse> {
        let (peer, request) = from_peer(request)?;
        let capability =
            self.catalogue.view(&peer.scope(&request.tenant)?).await?.require(&request.capability_id)?.declared.wire();
        Ok(Response::new(ResolveCapabilityResponse { capability }))
    }

    async fn resolve_roles(&self, request: Request<ResolveRolesRequest>) -> Reply<ResolveRolesResponse> {
        let (peer, request) = from_peer(request)?;
        let registration =
            self.tenants.registration(&peer.scope(&request.tenant)?, &SubjectId::parse(&request.subject)?).await?;
        Ok(Response::new(ResolveRolesResponse { roles: registration.roles }))
    }

    async fn resolve_plan(&self, request: Request<ResolvePlanRequest>) -> Reply<ResolvePlanResponse> {
        let (peer, request) = from_peer(request)?;
        let view = self.catalogue.view(&peer.scope(&request.tenant)?).await?;
        Ok(Response::new(ResolvePlanResponse { plan: view.policy.plan.clone() }))
    }

    async fn get_owner(&self, request: Request<GetOwnerRequest>) -> Reply<GetOwnerResponse> {
        let (peer, request) = from_peer(request)?;
        Ok(Response::new(GetOwnerResponse { owner: Some(self.tenants.owner(&peer.scope(&request.tenant)?).await?) }))
    }

    async fn fetch_package(&self, request: Request<FetchPackageRequest>) -> Reply<Self::FetchPackageStream> {
        let chunks = self.catalogue.package(from_mesh(request)?.version).await?;
        Ok(Response::new(chunks.map_ok(|chunk| FetchPackageResponse { chunk }).boxed()))
    }

    async fn record_change(&self, request: Request<RecordChangeRequest>) -> Reply<RecordChangeResponse> {
        let (peer, request) = from_peer(request)?;
        // Config records each of its changes before it answers, and so the next call here sees it.
        self.catalogue.invalidate_settings(&request.tenant);
        let detail = json::object("detail_json", &request.detail_json, MAX_DETAIL_BYTES)?;
        let tenant = peer.scope(&request.tenant)?;
        if request.announce {
            self.events
                .announce(&self.base.pool, Event::of_host(&tenant, &request.action, "", detail.clone().into()))
                .await?;
        }
        let entry = audit::Entry::new(&request.action, &tenant, &request.key_id, detail.into());
        let entry = audit::Entry { subject: request.subject, ..entry.about(&request.capability_id) };
        self.base.audit.record(&self.base.pool, entry).await?;
        Ok(Response::new(RecordChangeResponse {}))
    }
}
