//! `SettingsService`: what the other services ask for.

use capmesh_manifest::Scope;
use capmesh_platform::{
    Reply,
    capability::Declared,
    cipher::random_token,
    error::{internal, invalid},
    identity::from_mesh,
    json,
};
use capmesh_proto::{
    common::v1::FrozenSettings,
    config::v1::{settings_service_server::SettingsService, *},
};
use serde_json::Value;
use tonic::{Request, Response};

use crate::{
    Config,
    holder::Holder,
    write::{Batch, MAX_OBJECT_BYTES},
};

#[tonic::async_trait]
impl SettingsService for Config {
    async fn resolve(&self, request: Request<ResolveRequest>) -> Reply<ResolveResponse> {
        let request = from_mesh(request)?;
        let declared = Declared::from_wire(request.capability)?;
        let call = request.context.ok_or_else(|| invalid("the request has no context"))?;
        let frozen = json::object("role_values_json", &call.frozen.unwrap_or_default().role_values_json, usize::MAX)?;
        let layers = self.layers(&declared, (&call.tenant, &call.plan), &call.subject, &[]).await?;
        let (values, unfit) = layers
            .with_role_values(&call.tenant, frozen)
            .resolve(&declared.manifest, &[Scope::Tenant, Scope::Role, Scope::Subject]);
        for why in unfit.values() {
            tracing::warn!(capability = declared.key.id, tenant = call.tenant, subject = call.subject, "{why}");
        }
        Ok(Response::new(ResolveResponse { values_json: Value::Object(values).to_string(), unfit }))
    }

    async fn freeze(&self, request: Request<FreezeRequest>) -> Reply<FreezeResponse> {
        let request = from_mesh(request)?;
        let declared = Declared::from_wire(request.capability)?;
        let mut frozen = FrozenSettings::default();
        if !declared.manifest.role_config.is_empty() {
            let layers =
                self.layers(&declared, (&request.tenant, &request.plan), &request.subject, &request.roles).await?;
            let role_values = layers.role_values(&declared.manifest);
            frozen.role_values_json = Value::Object(role_values.clone()).to_string();
            let layers = layers.with_role_values(&request.tenant, role_values);
            let (resolved, _) = layers.resolve(&declared.manifest, &[Scope::Role]);
            frozen.capability_config_json = Value::Object(resolved).to_string();
        }
        Ok(Response::new(FreezeResponse { frozen: Some(frozen) }))
    }

    async fn write(&self, request: Request<WriteRequest>) -> Reply<WriteResponse> {
        let request = from_mesh(request)?;
        let mut batch = Batch::new(request.tenant, request.as_owner);
        for change in request.changes {
            let declared = Declared::from_wire(change.capability)?;
            let holder = Holder::from_wire(change.scope)?;
            let what = format!("the settings at {}", change.pointer);
            batch.set(&declared, &holder, json::object(&what, &change.values_json, MAX_OBJECT_BYTES)?, &change.pointer);
            if change.replace {
                batch.replace(&declared, holder);
            }
        }
        for capability in request.prune {
            batch.prune(&Declared::from_wire(Some(capability))?);
        }
        Ok(Response::new(WriteResponse { changed: self.commit(batch, request.dry_run).await? }))
    }

    async fn seal_secrets(&self, request: Request<SealSecretsRequest>) -> Reply<SealSecretsResponse> {
        let request = from_mesh(request)?;
        let declared = Declared::from_wire(request.capability)?;
        let sealed = self.seal_for_session(&declared, &request.tenant, &request.subject, request.secrets)?;
        Ok(Response::new(SealSecretsResponse { sealed }))
    }

    async fn render_secrets(&self, request: Request<RenderSecretsRequest>) -> Reply<RenderSecretsResponse> {
        self.render(from_mesh(request)?).await.map(Response::new)
    }

    async fn open_data_key(&self, request: Request<OpenDataKeyRequest>) -> Reply<OpenDataKeyResponse> {
        let OpenDataKeyRequest { tenant, sealed } = from_mesh(request)?;
        let purpose = ["data key", &tenant];
        let (key, sealed) = if sealed.is_empty() {
            let key = random_token();
            (key.clone().into_bytes(), Some(self.cipher.seal(&purpose, key.as_bytes())))
        } else {
            let resealed = self.cipher.reseal(&purpose, &sealed, &mut Default::default());
            (self.cipher.open(&purpose, &sealed).unwrap_or_default(), resealed)
        };
        let key = String::from_utf8(key).map_err(internal)?;
        Ok(Response::new(OpenDataKeyResponse { key, sealed: sealed.unwrap_or_default() }))
    }
}
