//! `ConfigService`: what operators and owners ask for.

use capmesh_manifest::{Scope, SettingType};
use capmesh_platform::{
    Reply,
    capability::Declared,
    error::{denied, internal},
    identity::{SHARED_TENANT, from_key},
    ids::plan_name,
    json,
};
use capmesh_proto::{
    config::v1::{config_service_server::ConfigService, *},
    registry::v1::{KeyKind, RecordChangeRequest},
};
use serde_json::json;
use tonic::{Request, Response, Status};

use crate::{
    Config,
    holder::{Holder, is_operator_only, is_secret},
    resolve::{Layer, Layers},
    write::{Batch, MAX_OBJECT_BYTES},
};

#[tonic::async_trait]
impl ConfigService for Config {
    async fn get_settings(&self, request: Request<GetSettingsRequest>) -> Reply<GetSettingsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?.to_string();
        let holder = Holder::from_wire(request.scope)?;
        let declared = self.mesh.capability(&tenant, &request.capability_id).await?;
        let scope = holder.scope();
        let (subject, roles) = match scope {
            Scope::Subject => (holder.0.as_str(), self.mesh.roles(&tenant, &holder.0).await?),
            _ => ("", holder.role_name().map(str::to_owned).into_iter().collect()),
        };
        let layers = self.layers(&declared, (&tenant, &self.mesh.plan(&tenant).await?), subject, &roles).await?;
        let declarations = declared.manifest.settings(scope).iter();
        let settings = declarations.map(|setting| self.show(&declared, &layers, scope, setting)).collect();
        Ok(Response::new(GetSettingsResponse { settings }))
    }

    async fn set_settings(&self, request: Request<SetSettingsRequest>) -> Reply<SetSettingsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.manages(&request.tenant)?.to_string();
        let holder = Holder::from_wire(request.scope)?;
        let values = json::object("values_json", &request.values_json, MAX_OBJECT_BYTES)?;
        let declared = self.mesh.capability(&tenant, &request.capability_id).await?;
        let as_owner = bearer.kind() != KeyKind::Admin;
        if let Some(key) = values.keys().find(|key| as_owner && is_operator_only(&declared.manifest, key)) {
            return Err(denied(format!("only the operator can set `{key}`")));
        }
        let mut batch = Batch::new(tenant.clone(), as_owner);
        batch.set(&declared, &holder, values, "");
        let change = RecordChangeRequest {
            tenant,
            key_id: bearer.id().into(),
            action: "settings.set".into(),
            capability_id: declared.key.id,
            ..Default::default()
        };
        // A caller that hangs up cannot part the change from its audit entry.
        let work = self.mesh.lifecycle.spawn_work(self.clone().commit_and_audit(batch, change));
        Ok(Response::new(SetSettingsResponse { changed: work.await.map_err(internal)?? }))
    }
}

impl Config {
    async fn commit_and_audit(self, batch: Batch, mut change: RecordChangeRequest) -> Result<Vec<String>, Status> {
        let changed = self.commit(batch, false).await?;
        if changed.is_empty() {
            return Ok(changed);
        }
        change.detail_json = json!({"changes": changed}).to_string();
        self.mesh.audit(change, "the settings were written").await.map(|()| changed)
    }

    fn show(&self, declared: &Declared, layers: &Layers, scope: Scope, setting: &capmesh_manifest::Setting) -> Setting {
        let (manifest, key) = (&declared.manifest, &setting.key);
        let mut shown = Setting {
            key: key.clone(),
            label: setting.label.clone(),
            r#type: type_name(setting.kind).into(),
            description: setting.description.clone(),
            min: setting.min,
            max: setting.max,
            choices: setting.choices.clone(),
            operator_only: is_operator_only(manifest, key),
            ..Setting::default()
        };
        let (layer, problem) = if is_secret(manifest, key) {
            match self.secret(declared, layers, key) {
                Some((layer, Ok(_))) => (Some(layer), None),
                Some((_, Err(why))) => (None, Some(why)),
                None => (None, None),
            }
        } else {
            let effective = layers.effective(manifest, key, scope);
            shown.default_json = setting.default.to_string();
            shown.value_json = effective.value.to_string();
            (effective.layer, effective.unfit)
        };
        Setting {
            is_set: layer.is_some(),
            source: layer.map_or(Source::Default, source).into(),
            source_role: layer.and_then(|layer| layer.holder.role_name()).unwrap_or_default().into(),
            problem: problem.unwrap_or_default(),
            ..shown
        }
    }
}

fn source(layer: &Layer) -> Source {
    match (layer.holder.scope(), layer.tenant == SHARED_TENANT) {
        (Scope::Subject, _) => Source::Subject,
        (Scope::Role, _) if plan_name(&layer.tenant).is_some() => Source::PlanRole,
        (Scope::Tenant, _) if plan_name(&layer.tenant).is_some() => Source::Plan,
        (Scope::Role, false) => Source::Role,
        (Scope::Role, true) => Source::SharedRole,
        (Scope::Tenant, false) => Source::Tenant,
        (Scope::Tenant, true) => Source::Shared,
    }
}

fn type_name(kind: SettingType) -> &'static str {
    match kind {
        SettingType::String => "string",
        SettingType::Int => "int",
        SettingType::Bool => "bool",
        SettingType::Time => "time",
        SettingType::StringList => "string_list",
        SettingType::Secret => "secret",
    }
}
