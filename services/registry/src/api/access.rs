//! `AccessService`.

use capmesh_platform::{
    Reply,
    identity::{from_key, shown_secret},
    page::Page,
};
use capmesh_proto::registry::v1::{access_service_server::AccessService, *};
use tonic::{Request, Response};

use super::Registry;
use crate::{input, tenants::Holder};

#[tonic::async_trait]
impl AccessService for Registry {
    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyResponse> {
        let (bearer, request) = from_key(request)?;
        let changes =
            self.to_the_end(|registry| async move { registry.tenants.apply_file(&bearer, request).await }).await?;
        Ok(Response::new(ApplyResponse { changes }))
    }

    async fn get_tenant(&self, request: Request<GetTenantRequest>) -> Reply<GetTenantResponse> {
        let (bearer, request) = from_key(request)?;
        self.tenants.in_full(bearer.reads(&request.tenant)?).await.map(Response::new)
    }

    async fn list_tenants(&self, request: Request<ListTenantsRequest>) -> Reply<ListTenantsResponse> {
        let (bearer, request) = from_key(request)?;
        let only = bearer.reads_any("")?;
        let page = Page::new(request.page_size, &request.page_token, ("tenants", &only))?;
        self.tenants.list(only, &page).await.map(Response::new)
    }

    async fn set_capability_enabled(
        &self,
        request: Request<SetCapabilityEnabledRequest>,
    ) -> Reply<SetCapabilityEnabledResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.manages(&request.tenant)?;
        self.tenants.switch(&bearer, &tenant, &request.capability_id, request.enabled).await?;
        Ok(Response::new(SetCapabilityEnabledResponse {}))
    }

    async fn list_roles(&self, request: Request<ListRolesRequest>) -> Reply<ListRolesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?;
        let page = Page::new(request.page_size, &request.page_token, ("roles", &tenant))?;
        self.tenants.roles(&tenant, &page).await.map(Response::new)
    }

    async fn delete_role(&self, request: Request<DeleteRoleRequest>) -> Reply<DeleteRoleResponse> {
        let (bearer, request) = from_key(request)?;
        self.tenants.remove(&bearer, &request.tenant, Holder::Role(request.role)).await?;
        Ok(Response::new(DeleteRoleResponse {}))
    }

    async fn list_subjects(&self, request: Request<ListSubjectsRequest>) -> Reply<ListSubjectsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?;
        let page = Page::new(request.page_size, &request.page_token, ("subjects", &tenant, &request.contains))?;
        input::names(&[("contains", &request.contains)])?;
        self.tenants.subjects(&tenant, &request.contains, &page).await.map(Response::new)
    }

    async fn delete_subject(&self, request: Request<DeleteSubjectRequest>) -> Reply<DeleteSubjectResponse> {
        let (bearer, request) = from_key(request)?;
        self.tenants.remove(&bearer, &request.tenant, Holder::Subject(request.subject)).await?;
        Ok(Response::new(DeleteSubjectResponse {}))
    }

    async fn create_key(&self, request: Request<CreateKeyRequest>) -> Reply<CreateKeyResponse> {
        let (bearer, request) = from_key(request)?;
        self.identity.mint_key(&bearer, request).await.map(Response::new)
    }

    async fn list_keys(&self, request: Request<ListKeysRequest>) -> Reply<ListKeysResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?;
        let page = Page::new(request.page_size, &request.page_token, ("keys", &tenant))?;
        let mut keys = self.identity.keys_of(tenant.as_ref(), &page).await?;
        let next_page_token = page.finish(&mut keys, |key| key.id.clone());
        Ok(Response::new(ListKeysResponse { keys, next_page_token }))
    }

    async fn rotate_key(&self, request: Request<RotateKeyRequest>) -> Reply<RotateKeyResponse> {
        let (secret, (bearer, request)) = (shown_secret(&request), from_key(request)?);
        self.identity.require_own_secret(&secret).await?;
        self.identity.rotate(&bearer, request).await.map(Response::new)
    }

    async fn get_own_key(&self, request: Request<GetOwnKeyRequest>) -> Reply<GetOwnKeyResponse> {
        Ok(Response::new(GetOwnKeyResponse { key: Some(from_key(request)?.0.key().clone()) }))
    }

    async fn create_sign_in_code(&self, request: Request<CreateSignInCodeRequest>) -> Reply<CreateSignInCodeResponse> {
        let (secret, (bearer, _)) = (shown_secret(&request), from_key(request)?);
        self.identity.require_own_secret(&secret).await?;
        self.identity.mint_code(&bearer).await.map(Response::new)
    }

    async fn sign_out(&self, request: Request<SignOutRequest>) -> Reply<SignOutResponse> {
        let (secret, (bearer, _)) = (shown_secret(&request), from_key(request)?);
        self.identity.end_token(&bearer, &secret).await?;
        Ok(Response::new(SignOutResponse {}))
    }

    async fn revoke_key(&self, request: Request<RevokeKeyRequest>) -> Reply<RevokeKeyResponse> {
        let (bearer, request) = from_key(request)?;
        Ok(Response::new(RevokeKeyResponse { sessions_closed: self.identity.revoke(&bearer, &request.key_id).await? }))
    }
}
