//! Walks the descriptors, and tries every kind of key on every RPC.

use std::{collections::BTreeMap, fs, process::Command};

use capmesh_platform::{cipher::random_token, error::reason_of};
use capmesh_proto::registry::v1::{
    CallToolRequest, CreateKeyRequest, InstallCapabilityRequest, OpenSessionRequest, RevokeKeyRequest,
};
use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage, MethodDescriptor};
use tonic::{
    Code, Request, Status,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::{errand::Errand, harness::*};

/// Who may call what. Add a row for each new RPC. `Service/*` stands for the RPCs of a service that takes no user's key.
///
/// Requests are filled in by field name, from [`Scene::values`]. If a new RPC rejects that request before it looks at
/// the key, add the field there.
#[rustfmt::skip]
const RPCS: &[(&str, &str)] = &[
    ("config.v1.AuthorizationService/*",                       "mesh"),
    ("config.v1.ConfigService/GetSettings",                    "admin viewer owner"),
    ("config.v1.ConfigService/SetSettings",                    "admin owner"),
    ("config.v1.ConnectionService/ConfirmConnection",          "admin backend owner subject"),
    ("config.v1.ConnectionService/DeleteConnection",           "admin backend owner subject"),
    ("config.v1.ConnectionService/ListConnections",            "admin viewer backend owner subject"),
    ("config.v1.ConnectionService/StartConnection",            "admin backend owner subject"),
    ("config.v1.SettingsService/*",                            "mesh"),
    ("config.v1.UpkeepService/*",                              "mesh"),
    ("hostdesk.v1.HostdeskService/*",                          "mesh"),
    ("hostdesk.v1.ProviderService/*",                          "provider"),
    ("hostdesk.v1.UpkeepService/*",                            "mesh"),
    ("providers.v1.ConnectorService/DeleteConnector",          "admin owner"),
    ("providers.v1.ConnectorService/ListConnectors",           "admin viewer owner"),
    ("providers.v1.ConnectorService/SetConnectors",            "admin owner"),
    ("providers.v1.ConnectorService/TestConnector",            "admin owner"),
    ("providers.v1.ConversationService/AppendTurns",           "admin backend owner"),
    ("providers.v1.ConversationService/DeleteConversation",    "admin backend owner"),
    ("providers.v1.CorpusService/DeleteNotes",                 "admin owner"),
    ("providers.v1.CorpusService/ListNotes",                   "admin viewer owner"),
    ("providers.v1.CorpusService/PutNotes",                    "admin owner"),
    ("providers.v1.InferenceService/GetInferenceUsage",        "admin viewer owner"),
    ("providers.v1.OutboxService/ListOutboxEntries",           "admin viewer owner"),
    ("providers.v1.ReportService/GetReport",                   "admin viewer backend owner"),
    ("providers.v1.ReportService/ListReports",                 "admin viewer backend owner"),
    ("providers.v1.UpkeepService/*",                           "provider"),
    ("quota.v1.HoldService/*",                                 "mesh"),
    ("quota.v1.QuotaService/GetQuota",                         "admin viewer backend owner"),
    ("registry.v1.AccessService/Apply",                        "admin owner"),
    ("registry.v1.AccessService/CreateKey",                    "admin owner"),
    ("registry.v1.AccessService/CreateSignInCode",             "admin viewer owner"),
    ("registry.v1.AccessService/DeleteRole",                   "admin owner"),
    ("registry.v1.AccessService/DeleteSubject",                "admin owner"),
    ("registry.v1.AccessService/GetOwnKey",                    "admin viewer backend owner subject"),
    ("registry.v1.AccessService/GetTenant",                    "admin viewer owner"),
    ("registry.v1.AccessService/ListKeys",                     "admin viewer owner"),
    ("registry.v1.AccessService/ListRoles",                    "admin viewer owner"),
    ("registry.v1.AccessService/ListSubjects",                 "admin viewer owner"),
    ("registry.v1.AccessService/ListTenants",                  "admin viewer owner"),
    ("registry.v1.AccessService/RevokeKey",                    "admin owner"),
    ("registry.v1.AccessService/RotateKey",                    "admin owner"),
    ("registry.v1.AccessService/SetCapabilityEnabled",         "admin owner"),
    ("registry.v1.AccessService/SignOut",                      "admin viewer backend owner subject"),
    ("registry.v1.ApprovalService/ApproveCall",                "admin backend owner"),
    ("registry.v1.ApprovalService/DenyCall",                   "admin backend owner"),
    ("registry.v1.ApprovalService/GetApproval",                "admin viewer backend owner"),
    ("registry.v1.ApprovalService/ListApprovals",              "admin viewer backend owner"),
    ("registry.v1.AuditService/GetCallStats",                  "admin viewer owner"),
    ("registry.v1.AuditService/ListAuditEntries",              "admin viewer owner"),
    ("registry.v1.CatalogueService/AcceptToolChanges",         "admin owner"),
    ("registry.v1.CatalogueService/AddServer",                 "admin owner"),
    ("registry.v1.CatalogueService/DeleteCapability",          "admin owner"),
    ("registry.v1.CatalogueService/GetCapability",             "admin viewer owner"),
    ("registry.v1.CatalogueService/GetLogs",                   "admin viewer owner"),
    ("registry.v1.CatalogueService/InstallCapability",         "admin owner"),
    ("registry.v1.CatalogueService/ListCapabilities",          "admin viewer owner"),
    ("registry.v1.CatalogueService/ReloadCapabilities",        "admin"),
    ("registry.v1.EventService/ListDeliveries",                "admin viewer owner"),
    ("registry.v1.EventService/RetryDelivery",                 "admin owner"),
    ("registry.v1.EventService/StreamEvents",                  "admin viewer backend owner"),
    ("registry.v1.FileService/DeleteFile",                     "admin backend subject"),
    ("registry.v1.FileService/GetFile",                        "admin backend subject"),
    ("registry.v1.FileService/ListFiles",                      "admin viewer backend owner subject"),
    ("registry.v1.FileService/PutFile",                        "admin backend subject"),
    ("registry.v1.FolderService/*",                            "mesh"),
    ("registry.v1.ItemService/*",                              "mesh"),
    ("registry.v1.MeshService/*",                              "mesh"),
    ("registry.v1.OpService/*",                                "mesh"),
    ("registry.v1.SessionService/CallTool",                    "admin backend subject"),
    ("registry.v1.SessionService/CancelCall",                  "admin backend subject"),
    ("registry.v1.SessionService/CheckListing",                "admin viewer backend owner subject"),
    ("registry.v1.SessionService/CloseSession",                "admin backend owner subject"),
    ("registry.v1.SessionService/CloseSessions",               "admin backend owner"),
    ("registry.v1.SessionService/Explain",                     "admin viewer backend owner subject"),
    ("registry.v1.SessionService/Forward",                     "admin backend subject"),
    ("registry.v1.SessionService/GetCall",                     "admin viewer backend owner subject"),
    ("registry.v1.SessionService/GetPrompt",                   "admin backend subject"),
    ("registry.v1.SessionService/GetSession",                  "admin viewer backend owner subject"),
    ("registry.v1.SessionService/JudgeTurn",                   "admin backend subject"),
    ("registry.v1.SessionService/ListPrompts",                 "admin viewer backend owner subject"),
    ("registry.v1.SessionService/ListResources",               "admin viewer backend owner subject"),
    ("registry.v1.SessionService/ListTools",                   "admin viewer backend owner subject"),
    ("registry.v1.SessionService/OpenSession",                 "admin backend subject"),
    ("registry.v1.SessionService/ReadResource",                "admin backend subject"),
    ("registry.v1.SessionService/RequestConnection",           "admin backend subject"),
    ("registry.v1.SessionService/ResumeCall",                  "admin backend subject"),
    ("registry.v1.SessionService/SearchTools",                 "admin viewer backend owner subject"),
    ("registry.v1.SessionService/StartCall",                   "admin backend subject"),
    ("registry.v1.SessionService/StreamToolCall",              "admin backend subject"),
    ("registry.v1.UpkeepService/ExportTenant",                 "admin"),
    ("registry.v1.UpkeepService/PurgeTenant",                  "admin"),
    ("registry.v1.UpkeepService/Reseal",                       "admin"),
    ("registry.v1.UsageService/ChargeCredits",                 "admin backend"),
    ("registry.v1.UsageService/GetBudgets",                    "admin viewer backend owner"),
    ("registry.v1.UsageService/GetUsage",                      "admin viewer backend owner"),
    ("store.v1.DocumentService/*",                             "mesh"),
    ("store.v1.MeterService/*",                                "mesh"),
    ("store.v1.SchemaService/*",                               "mesh"),
    ("store.v1.SealedRowService/*",                            "mesh"),
    ("store.v1.SettingRowService/*",                           "mesh"),
    ("store.v1.StoreService/DeleteRecord",                     "admin owner"),
    ("store.v1.StoreService/GetUsage",                         "admin viewer owner"),
    ("store.v1.StoreService/ListRecords",                      "admin viewer owner"),
    ("store.v1.TableService/*",                                "mesh"),
    ("store.v1.UpkeepService/*",                               "mesh"),
    ("supervisor.v1.SupervisorService/*",                      "mesh"),
    ("supervisor.v1.UpkeepService/*",                          "mesh"),
];

/// Their requests name nothing, so another tenant's key gets an answer: about itself.
const ABOUT_THE_KEY: [&str; 4] = ["ListTenants", "GetOwnKey", "CreateSignInCode", "SignOut"];

const TENANT: &str = "
roles: {guest: {capabilities: [diary]}, spare: {}}
subjects: {'code:a': {role: guest}, 'code:b': {role: guest}}
";

in_both_shapes!(every_rpc_answers_only_the_keys_that_it_should, a_tenants_key_lists_only_its_tenant);

fn methods() -> Vec<MethodDescriptor> {
    let pool = DescriptorPool::decode(capmesh_proto::DESCRIPTORS).unwrap();
    pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

fn name(method: &MethodDescriptor) -> String {
    format!("{}/{}", method.parent_service().full_name().trim_start_matches("capmesh."), method.name())
}

fn covers(row: &str, method: &MethodDescriptor) -> bool {
    row.strip_suffix('*').map_or(name(method) == row, |service| name(method).starts_with(service))
}

fn allowed(method: &MethodDescriptor) -> Vec<&'static str> {
    let row = RPCS.iter().find(|(row, _)| covers(row, method));
    row.unwrap_or_else(|| panic!("add {} to RPCS", name(method))).1.split(' ').collect()
}

fn server(method: &MethodDescriptor) -> Service {
    match name(method).split('.').next().unwrap() {
        _ if method.parent_service().name() == "ProviderService" => Service::Providers,
        "registry" => Service::Registry,
        "config" => Service::Config,
        "quota" => Service::Quota,
        "store" => Service::Store,
        "hostdesk" => Service::Hostdesk,
        "supervisor" => Service::Supervisor,
        "providers" => Service::Providers,
        other => panic!("say here which process serves the package {other}"),
    }
}

#[test]
fn the_table_and_the_descriptors_name_the_same_rpcs() {
    let methods = methods();
    assert!(methods.iter().all(|method| !allowed(method).is_empty()));
    for (row, who) in RPCS {
        assert!(methods.iter().any(|method| covers(row, method)), "{row} is no RPC");
        assert!(!row.ends_with('*') || ["mesh", "provider"].contains(who), "list each RPC of {row}");
    }
}

/// What the tenant `acme` has for a request to name.
struct Scene {
    channels: BTreeMap<Service, Channel>,
    session_id: String,
    call_id: String,
    pending_call_id: String,
    background_call_id: String,
    key_id: String,
}

impl Scene {
    async fn new(mesh: &Mesh, subject_key: &str) -> Self {
        mesh.apply(&format!("tenant: acme{TENANT}")).await;
        let session = mesh.open(subject_key, OpenSessionRequest::default()).await.unwrap();
        let call = CallToolRequest { idempotency_key: random_token(), ..session.request("answer", json!({})) };
        let call_id = session.send(call).await.unwrap().call_id;
        let pending_call_id = session.call("guarded_run", json!({})).await.unwrap().call_id;
        let background_call_id = session.start("answer", json!({})).await.unwrap().call_id;
        let dial = |service| Endpoint::new(format!("http://{}", mesh.address(service))).unwrap().connect_lazy();
        let channels = methods().iter().map(server).map(|service| (service, dial(service))).collect();
        Self {
            channels,
            session_id: session.id,
            call_id,
            pending_call_id,
            background_call_id,
            key_id: spare_key(mesh).await.0,
        }
    }

    fn values(&self) -> Value {
        json!({
            "tenant": "acme", "subject": "code:a", "role": "guest", "enabled": true, "kind": "KEY_KIND_SUBJECT",
            "session_id": self.session_id, "call_id": self.call_id, "key_id": self.key_id,
            "capability_id": "diary", "tool": "answer", "collection": "entries", "turn_id": "1", "uri": "ui://none",
            "conversation_id": "chat", "name": "calendar", "decider": {"kind": "user", "user_id": "1"},
        })
    }

    /// Sends a request about this scene, and reads its responses to the end.
    async fn send(&self, method: &MethodDescriptor, key: Option<&str>) -> Result<(), Status> {
        let mut values = self.values();
        match method.name() {
            "Explain" => values = json!({"session_id": self.session_id, "tool": "answer"}),
            // A tenant reads the logs of its own capabilities only.
            "GetLogs" => values["capability_id"] = "own".into(),
            "GetApproval" | "ApproveCall" | "DenyCall" => values["call_id"] = self.pending_call_id.clone().into(),
            "CancelCall" | "ResumeCall" => values["call_id"] = self.background_call_id.clone().into(),
            "PurgeTenant" => values["tenant"] = "gone".into(),
            _ => {}
        }
        let lenient = DeserializeOptions::new().deny_unknown_fields(false);
        let message = DynamicMessage::deserialize_with_options(method.input(), values, &lenient).unwrap();
        let mut request = Request::new(futures::stream::iter([message]));
        if let Some(key) = key {
            request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
        }
        request.set_timeout(PATIENCE);
        let mut grpc = Grpc::new(self.channels[&server(method)].clone());
        grpc.ready().await.unwrap();
        let path = format!("/capmesh.{}", name(method)).parse().unwrap();
        let mut responses =
            grpc.streaming(request, path, ProstCodec::<DynamicMessage, ()>::default()).await?.into_inner();
        let endless = method.name() == "WatchSignals";
        while !endless && responses.message().await?.is_some() {}
        Ok(())
    }
}

/// The id and secret of a new key.
async fn spare_key(mesh: &Mesh) -> (String, String) {
    let request = CreateKeyRequest { kind: KeyKind::Backend.into(), tenant: "acme".into(), ..Default::default() };
    let created = mesh.access(&mesh.admin_key()).create_key(request).await.unwrap().into_inner();
    (created.key.unwrap().id, created.secret)
}

async fn two_tenants(shape: Shape) -> Mesh {
    let guarded = Errand::new("guarded").with("visitor_tools", json!([{"name": "run", "approval": "required"}]));
    let mesh = Mesh::builder(shape).providers().fixture("diary").errand(&guarded).start().await;
    for tenant in ["acme", "rival"] {
        mesh.apply(&format!("tenant: {tenant}{TENANT}")).await;
    }
    mesh
}

async fn install_own_capability(mesh: &Mesh) {
    let manifest = "{id: own, transport: {kind: sandbox_stdio, command: python3, args: [/plugin/server.py]}}";
    fs::write(mesh.home().join("manifest.yaml"), manifest).unwrap();
    let mut tar = Command::new("tar");
    tar.current_dir(mesh.home()).args(["-c", "manifest.yaml", "-C"]).arg(fixture("diary")).arg("server.py");
    let package = InstallCapabilityRequest { tenant: "acme".into(), chunk: tar.output().unwrap().stdout };
    mesh.catalogue(&mesh.admin_key()).install_capability(futures::stream::iter([package])).await.unwrap();
}

async fn tenant_keys(mesh: &Mesh, tenant: &str) -> Vec<(&'static str, String)> {
    vec![
        ("viewer", mesh.key(KeyKind::Viewer, tenant, "").await),
        ("backend", mesh.key(KeyKind::Backend, tenant, "").await),
        ("owner", mesh.key(KeyKind::Owner, tenant, "").await),
        ("subject", mesh.key(KeyKind::Subject, tenant, "code:a").await),
    ]
}

async fn every_rpc_answers_only_the_keys_that_it_should(shape: Shape) {
    let mesh = two_tenants(shape).await;
    install_own_capability(&mesh).await;
    let mut keys = tenant_keys(&mesh, "acme").await;
    let subject_key = keys.last().unwrap().1.clone();
    keys.push(("admin", mesh.admin_key()));
    keys.push(("viewer", mesh.key(KeyKind::Viewer, "", "").await));
    keys.push(("backend", mesh.key(KeyKind::Backend, "", "").await));
    // Under `up`, the services' own credentials never leave the process.
    keys.extend(mesh.var("CAPMESH_MESH_KEY").map(|key| ("mesh", key.to_owned())));
    keys.extend(mesh.var("CAPMESH_PROVIDER_KEY").map(|key| ("provider", key.to_owned())));
    let mut strangers = tenant_keys(&mesh, "rival").await;
    strangers.push(("neighbouring subject", mesh.key(KeyKind::Subject, "acme", "code:b").await));
    let (key_id, revoked) = spare_key(&mesh).await;
    mesh.access(&mesh.admin_key()).revoke_key(RevokeKeyRequest { key_id }).await.unwrap();

    let mut faults = Vec::new();
    let mut scene = Scene::new(&mesh, &subject_key).await;
    for method in methods() {
        let (rpc, allowed) = (name(&method), allowed(&method));
        let mut expect = |who: &str, result: Result<(), Status>, reasons: &[Reason]| {
            if !result.as_ref().err().and_then(reason_of).is_some_and(|reason| reasons.contains(&reason)) {
                faults.push(format!("{rpc} must refuse {who} with {reasons:?}, and gave {result:?}"));
            }
        };
        for (who, key) in [("no key", None), ("an unknown key", Some("unknown")), ("a revoked key", Some(&revoked))] {
            expect(who, scene.send(&method, key).await, &[Reason::Unauthenticated]);
        }
        // An RPC may deny that a session, call or key exists, rather than admit that it is someone else's.
        let names = |field| method.input().get_field_by_name(field).is_some();
        let by_id = !names("tenant") && (names("call_id") || names("key_id"));
        let mut refusals = vec![Reason::PermissionDenied];
        refusals.extend(names("session_id").then_some(Reason::SessionExpired));
        refusals.extend(by_id.then_some(Reason::NotFound));
        for (kind, key) in keys.iter().filter(|(kind, _)| !allowed.contains(kind)) {
            // Only the providers know their key.
            let unknown = *kind == "provider" && server(&method) != Service::Providers;
            let reasons = if unknown { &[Reason::Unauthenticated][..] } else { &refusals };
            expect(&format!("a {kind} key"), scene.send(&method, Some(key)).await, reasons);
        }
        for (kind, key) in strangers.iter().filter(|_| !ABOUT_THE_KEY.contains(&method.name())) {
            expect(&format!("a stranger's {kind} key"), scene.send(&method, Some(key)).await, &refusals);
        }

        // The same request gets past the door with a right key, so those refusals were about the key.
        for (kind, key) in keys.iter().filter(|(kind, _)| allowed.contains(kind)) {
            if let Err(status) = scene.send(&method, Some(key)).await {
                let refused = reason_of(&status).is_none_or(|reason| refusals.contains(&reason));
                let of_the_request = ["Authenticate", "SignIn", "RedeemSignInCode"].contains(&method.name())
                    || ["mesh", "provider"].contains(kind) && by_id;
                let turned_away = refused || [Code::Unauthenticated, Code::Unimplemented].contains(&status.code());
                if turned_away && !of_the_request {
                    faults.push(format!("{rpc} must admit a {kind} key, and gave {status:?}"));
                }
            }
            if ["Close", "Revoke", "DeleteSubject", "DeleteRole"].iter().any(|verb| method.name().starts_with(verb)) {
                scene = Scene::new(&mesh, &subject_key).await;
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

async fn a_tenants_key_lists_only_its_tenant(shape: Shape) {
    let mesh = two_tenants(shape).await;
    for kind in [KeyKind::Viewer, KeyKind::Owner] {
        let key = mesh.key(kind, "rival", "").await;
        let listed = mesh.access(&key).list_tenants(Request::new(Default::default())).await.unwrap().into_inner();
        assert_eq!(listed.tenants.iter().map(|tenant| &tenant.id).collect::<Vec<_>>(), ["rival"]);
        for (command, list) in [(&["keys", "list", "--json"][..], "keys"), (&["audit", "--json"], "entries")] {
            let shown = mesh.cli_as(&key, command).await.json();
            let items = shown[list].as_array().unwrap();
            assert!(!items.is_empty() && items.iter().all(|item| item["tenant"] == "rival"), "{shown}");
        }
    }
}
