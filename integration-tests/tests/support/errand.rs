//! Capabilities on `fixtures/errand`, a server that performs the steps that its arguments list.

use std::fs;

use capmesh_manifest::Trust;
use capmesh_package::Folder;
use capmesh_platform::{Link, client};
use capmesh_proto::{
    common::v1::{SettingsScope, settings_scope::Scope},
    config::v1::{GetSettingsRequest, SetSettingsRequest, Setting, config_service_client::ConfigServiceClient},
    registry::v1::{InstallCapabilityRequest, ListAuditEntriesRequest, ReloadCapabilitiesRequest},
    store::v1::{ListRecordsRequest, Record, store_service_client::StoreServiceClient},
};
use tonic::Status;

use crate::harness::*;

const SERVER: &str = include_str!("../../fixtures/errand/server.py");
const STORE_OPS: [&str; 9] =
    ["insert", "query", "query_records", "count", "update", "delete", "delete_by_id", "claim", "release"];

/// A manifest, open to everybody, with the tools `<id>_run`, `<id>_spend` and the read-only `<id>_look`.
#[derive(Clone)]
pub struct Errand(Value);

impl Errand {
    /// It may use every `capstore` op, `capconfig.get` and `owner.meta`.
    pub fn new(id: &str) -> Self {
        let mut ops = STORE_OPS.map(|op| format!("capstore.{op}")).to_vec();
        ops.extend(["capconfig.get".into(), "owner.meta".into()]);
        Self(json!({
            "id": id,
            "title": id,
            "acl": "always",
            "transport": {
                "kind": "sandbox_stdio",
                "command": "python3",
                "args": ["/plugin/server.py"],
                "timeout_s": 100,
                "sandbox": {"host_ops": ops},
            },
        }))
    }

    /// Sets the key at a dotted path.
    pub fn with(mut self, path: &str, value: Value) -> Self {
        *path.split('.').fold(&mut self.0, |object, key| &mut object[key]) = value;
        self
    }

    pub fn host_ops(self, ops: &[&str]) -> Self {
        self.with("transport.sandbox.host_ops", json!(ops))
    }

    /// One child takes any number of calls at once.
    pub fn multiplex(self) -> Self {
        self.with("transport.multiplex", json!(true)).with("transport.env.SEND_TOKEN", json!("1"))
    }

    fn id(&self) -> &str {
        self.0["id"].as_str().unwrap()
    }

    fn text(&self) -> String {
        serde_json::to_string_pretty(&self.0).unwrap()
    }
}

impl Builder {
    pub fn errand(self, errand: &Errand) -> Self {
        self.capability(errand.id(), &errand.text(), &[("server.py", SERVER)])
    }
}

impl Mesh {
    pub async fn upgrade_errand(&self, errand: &Errand) {
        fs::write(self.capabilities_dir().join(errand.id()).join("manifest.yaml"), errand.text()).unwrap();
        let reloaded = self.catalogue(&self.admin_key()).reload_capabilities(ReloadCapabilitiesRequest {}).await;
        let reloaded = reloaded.unwrap().into_inner().capabilities;
        assert!(reloaded.iter().all(|capability| capability.problem.is_empty()), "{reloaded:?}");
    }

    /// As the tenant's own capability.
    pub async fn install_errand(&self, tenant: &str, errand: &Errand) -> Result<(), Status> {
        let (folder, mut chunk) = (scratch_dir(), Vec::new());
        fs::write(folder.path().join("manifest.yaml"), errand.text()).unwrap();
        fs::write(folder.path().join("server.py"), SERVER).unwrap();
        Folder::read(folder.path(), Trust::Owner).unwrap().pack_with_manifest(&mut chunk).unwrap();
        let request = futures::stream::iter([InstallCapabilityRequest { tenant: tenant.into(), chunk }]);
        self.catalogue(&self.admin_key()).install_capability(request).await.map(drop)
    }

    /// The whole audit log, as text.
    pub async fn audit_text(&self) -> String {
        let request = ListAuditEntriesRequest { page_size: 1000, ..Default::default() };
        format!("{:?}", self.audit(&self.admin_key()).list_audit_entries(request).await.unwrap().into_inner().entries)
    }
}

/// One tenant's view of one capability, through the public services.
pub struct Admin {
    pub store: StoreServiceClient<Link>,
    config: ConfigServiceClient<Link>,
    tenant: String,
    capability_id: String,
}

impl Admin {
    pub fn new(mesh: &Mesh, tenant: &str, capability_id: &str) -> Self {
        Self::with_key(mesh, &mesh.admin_key(), tenant, capability_id)
    }

    pub fn with_key(mesh: &Mesh, key: &str, tenant: &str, capability_id: &str) -> Self {
        Self {
            store: client!(StoreServiceClient, mesh.link(Service::Store, key)),
            config: client!(ConfigServiceClient, mesh.link(Service::Config, key)),
            tenant: tenant.into(),
            capability_id: capability_id.into(),
        }
    }

    pub fn listing(&self, collection: &str) -> ListRecordsRequest {
        let (tenant, capability_id) = (self.tenant.clone(), self.capability_id.clone());
        ListRecordsRequest { tenant, capability_id, collection: collection.into(), ..Default::default() }
    }

    pub async fn records(&self, collection: &str) -> Vec<Record> {
        let request = ListRecordsRequest { page_size: 1000, ..self.listing(collection) };
        self.store.clone().list_records(request).await.unwrap().into_inner().records
    }

    pub async fn delete(&self, collection: &str, record_id: &str) -> Result<(), Status> {
        let request = capmesh_proto::store::v1::DeleteRecordRequest {
            tenant: self.tenant.clone(),
            capability_id: self.capability_id.clone(),
            collection: collection.into(),
            record_id: record_id.into(),
        };
        self.store.clone().delete_record(request).await.map(drop)
    }

    /// `holder` is empty for the tenant, `role:<name>`, or a subject.
    pub async fn set(&self, holder: &str, values: Value) -> Result<Vec<String>, Status> {
        let (tenant, capability_id) = (self.tenant.clone(), self.capability_id.clone());
        let request =
            SetSettingsRequest { tenant, capability_id, scope: scope(holder), values_json: values.to_string() };
        Ok(self.config.clone().set_settings(request).await?.into_inner().changed)
    }

    pub async fn settings(&self, holder: &str) -> Vec<Setting> {
        let (tenant, capability_id) = (self.tenant.clone(), self.capability_id.clone());
        let request = GetSettingsRequest { tenant, capability_id, scope: scope(holder) };
        self.config.clone().get_settings(request).await.unwrap().into_inner().settings
    }

    pub async fn setting(&self, holder: &str, key: &str) -> Setting {
        self.settings(holder).await.into_iter().find(|setting| setting.key == key).expect("a declared key")
    }
}

fn scope(holder: &str) -> Option<SettingsScope> {
    let scope = holder.strip_prefix("role:").map_or(Scope::Subject(holder.into()), |role| Scope::Role(role.into()));
    (!holder.is_empty()).then_some(SettingsScope { scope: Some(scope) })
}

impl Session {
    /// The reply to one step, in a call of its own.
    pub async fn step(&self, tool: &str, step: Value) -> Value {
        self.ok(tool, json!({"steps": [step]})).await["replies"][0].take()
    }

    /// The replies to several steps of one call.
    pub async fn steps<const N: usize>(&self, tool: &str, steps: [Value; N]) -> [Value; N] {
        let mut result = self.ok(tool, json!({"steps": steps.to_vec()})).await;
        std::array::from_fn(|index| result["replies"][index].take())
    }
}

pub fn insert(collection: &str, doc: Value) -> Value {
    json!({"op": "capstore.insert", "collection": collection, "doc": doc})
}

pub fn query(collection: &str) -> Value {
    json!({"op": "capstore.query", "collection": collection, "filter": {}})
}

/// Checks that an op failed with this code, and for this reason.
#[track_caller]
pub fn assert_op_error(reply: &Value, code: &str, phrase: &str) {
    assert!(reply["code"] == code && reply["error"].as_str().unwrap().contains(phrase), "{reply:.300}");
}
