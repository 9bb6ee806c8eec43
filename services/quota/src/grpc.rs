//! Parse, authorize, call, convert.

use capmesh_platform::{
    Reply,
    capability::Declared,
    client,
    error::{exceeded, invalid},
    identity::{from_key, from_mesh},
    subject,
};
use capmesh_proto::{
    common::v1::{CallContext, Capability},
    config::v1::{FreezeRequest, settings_service_client::SettingsServiceClient},
    quota::v1::{hold_service_server::HoldService, quota_service_server::QuotaService, *},
    registry::v1::KeyKind,
};
use tonic::{Request, Response, Status};

use crate::Quotas;

const MAX_ROLES: usize = 32;

fn parse(capability: Option<Capability>, context: Option<CallContext>) -> Result<(Declared, CallContext), Status> {
    Ok((Declared::from_wire(capability)?, context.ok_or_else(|| invalid("the request has no context"))?))
}

#[tonic::async_trait]
impl HoldService for Quotas {
    async fn measure(&self, request: Request<MeasureRequest>) -> Reply<MeasureResponse> {
        let request = from_mesh(request)?;
        let (declared, call) = parse(request.capability, request.context)?;
        Ok(Response::new(MeasureResponse { quotas: self.read(&declared, &call).await? }))
    }

    async fn reserve(&self, request: Request<ReserveRequest>) -> Reply<ReserveResponse> {
        let mut request = from_mesh(request)?;
        let declared = Declared::from_wire(request.capability.take())?;
        Ok(Response::new(ReserveResponse { limits: self.take(&declared, &request).await? }))
    }

    async fn charge(&self, request: Request<ChargeRequest>) -> Reply<ChargeResponse> {
        let ChargeRequest { capability, calls } = from_mesh(request)?;
        Ok(Response::new(ChargeResponse {
            calls: self.take_together(&Declared::from_wire(capability)?, &calls).await?,
        }))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Reply<SettleResponse> {
        let request = from_mesh(request)?;
        let (declared, call) = parse(request.capability, request.context)?;
        Ok(Response::new(SettleResponse { quotas: self.release(&declared, &call, request.refund).await? }))
    }
}

#[tonic::async_trait]
impl QuotaService for Quotas {
    async fn get_quota(&self, request: Request<GetQuotaRequest>) -> Reply<GetQuotaResponse> {
        let (bearer, GetQuotaRequest { tenant, capability_id, subject, mut roles }) = from_key(request)?;
        let readers = [KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner, KeyKind::Backend];
        let tenant = bearer.one_of(&readers)?.tenant(&tenant)?.to_string();
        if roles.len() > MAX_ROLES {
            return Err(exceeded(format!("roles is over the limit of {MAX_ROLES}")));
        }
        let declared = self.mesh.capability(&tenant, &capability_id).await?;
        if !subject.is_empty() {
            subject::parse(&subject).map_err(invalid)?;
            if roles.is_empty() {
                roles = self.mesh.roles(&tenant, &subject).await?;
            }
        }
        let mut call = CallContext { plan: self.mesh.plan(&tenant).await?, tenant, subject, ..CallContext::default() };
        let CallContext { tenant, subject, plan, .. } = call.clone();
        let request = FreezeRequest { capability: declared.wire(), tenant, subject, roles, plan };
        call.frozen = client!(SettingsServiceClient, self.mesh.config).freeze(request).await?.into_inner().frozen;
        let quotas = self.read(&declared, &call).await?;
        let quota_remaining = quotas.iter().filter_map(|quota| quota.remaining).min();
        Ok(Response::new(GetQuotaResponse { quotas, quota_remaining }))
    }
}
