//! The `tenant-user` built-in.

use capmesh_platform::client;
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{
        ListAuditEntriesRequest, OpenSessionRequest, StreamEventsRequest, event_service_client::EventServiceClient,
    },
};
use futures::{TryStreamExt, future::join_all};
use sqlx::AssertSqlSafe;

use crate::harness::*;

const RIGHTS: [(&str, &str, &[&str]); 5] = [
    ("read", "data:read", &["directoryMode", "get", "list", "listRoles"]),
    ("create", "data:write", &["create"]),
    ("deactivate", "data:write", &["deactivate", "reactivate"]),
    ("assign-role", "data:write", &["assignRole", "setSecurityRole", "unassignRole"]),
    ("delete", "data:write", &["delete"]),
];

/// Each right has a role of its name.
async fn start(shape: Shape) -> Mesh {
    let mesh = Mesh::builder(shape).builtins().start().await;
    let role = |permissions: Value| json!({"capabilities": ["tenant-user"], "permissions": permissions});
    let mut roles = json!({
        "no-rbac": role(json!(["data:read", "data:write"])),
        "no-data": role(json!(RIGHTS.map(|(right, ..)| format!("tenant-user:{right}")))),
    });
    for (right, permission, _) in RIGHTS {
        roles[right] = role(json!([permission, format!("tenant-user:{right}")]));
    }
    for tenant in ["acme", "other"] {
        let capabilities = json!({"tenant-user": {"config": {"roles": ["billing", "support"]}}});
        mesh.apply(&json!({"tenant": tenant, "capabilities": capabilities, "roles": roles}).to_string()).await;
    }
    mesh
}

struct Directory(Session);

impl Directory {
    async fn open(mesh: &Mesh, tenant: &str, kind: &str, user_id: &str) -> Self {
        let request = OpenSessionRequest {
            tenant: tenant.into(),
            subject: "user:desk".into(),
            roles: RIGHTS.map(|(right, ..)| right.to_owned()).into(),
            caller: Some(Caller { kind: kind.into(), user_id: user_id.into() }),
            ..Default::default()
        };
        Self(mesh.open(&mesh.admin_key(), request).await.unwrap())
    }

    async fn ok(&self, verb: &str, arguments: Value) -> Value {
        self.0.ok(&format!("tenant-user.{verb}"), arguments).await
    }

    async fn ending(&self, verb: &str, arguments: Value) -> (Outcome, String) {
        let answer = self.0.call(&format!("tenant-user.{verb}"), arguments).await.unwrap();
        (answer.outcome(), answer.code)
    }

    async fn create(&self, username: &str) -> Value {
        self.ok("create", json!({"username": username})).await["user"]["id"].take()
    }

    async fn names(&self, filter: Value) -> (Vec<String>, Value) {
        let page = self.ok("list", filter).await;
        let users = page["users"].as_array().unwrap().iter();
        (users.map(|user| user["username"].as_str().unwrap().to_owned()).collect(), page["next"].clone())
    }
}

fn conflict(code: &str) -> (Outcome, String) {
    (Outcome::Conflict, code.into())
}

fn failed(code: &str) -> (Outcome, String) {
    (Outcome::Failed, code.into())
}

async fn events(mesh: &Mesh) -> Vec<(String, Value)> {
    let mut client = client!(EventServiceClient, mesh.link(Service::Registry, &mesh.admin_key()));
    let request = StreamEventsRequest { tenant: "acme".into(), ..Default::default() };
    let all: Vec<_> = client.stream_events(request).await.unwrap().into_inner().try_collect().await.unwrap();
    let all = all.into_iter().map(|each| each.event.unwrap());
    all.map(|event| (event.r#type, serde_json::from_str(&event.payload_json).unwrap())).collect()
}

#[tokio::test]
async fn each_change_is_stored_audited_and_published_once() {
    let mesh = start(Shape::Split).await;
    let acme = Directory::open(&mesh, "acme", "user", "u-7").await;
    let other = Directory::open(&mesh, "other", "ai", "").await;

    let new = json!({"username": "Ann", "display_name": "Änn '); --", "email": "ann@acme.example", "external_id": "x"});
    let ann = acme.ok("create", new.clone()).await["user"].take();
    let shown = ["username", "display_name", "security_role", "roles", "active", "tenant_id"].map(|key| &ann[key]);
    assert_eq!(json!(shown), json!(["ann", "Änn '); --", "member", [], true, null]));
    let id = json!({"user_id": ann["id"]});
    let with = |key: &str, value: &str| json!({"user_id": ann["id"], key: value});
    assert_eq!(acme.ok("get", id.clone()).await["user"], ann);
    assert_eq!(acme.ending("create", json!({"username": "ANN"})).await, conflict("name_taken"));
    let twin = json!({"username": "bob", "external_id": "x"});
    assert_eq!(acme.ending("create", twin).await, conflict("external_id_taken"));
    assert_eq!(acme.ending("assignRole", with("role", "pilot")).await, failed("invalid_args"));
    other.ok("create", new).await;
    for verb in ["get", "deactivate", "delete"] {
        assert_eq!(other.ending(verb, id.clone()).await, failed("not_found"), "{verb}");
    }

    let mut expected = vec![("user.created", ann.clone())];
    for (verb, arguments, event, field, value) in [
        ("assignRole", with("role", "billing"), "user.role_assigned", "roles", json!(["billing"])),
        ("unassignRole", with("role", "billing"), "user.role_unassigned", "roles", json!([])),
        ("deactivate", id.clone(), "user.deactivated", "active", json!(false)),
        ("setSecurityRole", with("security_role", "admin"), "user.security_role_set", "security_role", json!("admin")),
        (
            "setSecurityRole",
            with("security_role", "member"),
            "user.security_role_set",
            "security_role",
            json!("member"),
        ),
        ("reactivate", id.clone(), "user.reactivated", "active", json!(true)),
    ] {
        let done = acme.ok(verb, arguments.clone()).await;
        assert_eq!((&done["changed"], &done["user"][field]), (&json!(true), &value), "{verb}");
        assert_eq!(acme.ok(verb, arguments).await, json!({"ok": true, "changed": false, "user": done["user"]}));
        expected.push((event, done["user"].clone()));
    }
    expected.push(("user.deleted", acme.ok("delete", id.clone()).await["user"].take()));
    assert_eq!(acme.ending("get", id).await, failed("not_found"));

    let published = wait_for("all events", async || Some(events(&mesh).await).filter(|all| all.len() >= 8)).await;
    let request = ListAuditEntriesRequest { tenant: "acme".into(), ..Default::default() };
    let mut audited = mesh.audit(&mesh.admin_key()).list_audit_entries(request).await.unwrap().into_inner().entries;
    audited.retain(|entry| entry.action.starts_with("tenant-user:"));
    assert_eq!((published.len(), audited.len()), (expected.len(), expected.len()));
    for (index, ((event, user), entry)) in expected.iter().zip(audited.iter().rev()).enumerate() {
        let (kind, payload) = &published[index];
        assert_eq!((kind.as_str(), &payload["user"], &user["version"]), (*event, user, &json!(index + 1)));
        assert_eq!(payload["by"], json!({"kind": "user", "user_id": "u-7", "subject": "user:desk"}));
        assert_eq!(entry.action, format!("tenant-user:{event}"));
        assert_eq!(entry.caller.as_ref().unwrap().user_id, "u-7");
        assert!(entry.detail_json.contains(ann["id"].as_str().unwrap()) && !entry.detail_json.contains("ann@"));
    }
    assert_eq!(published[1].1["role"], "billing");

    // A change whose event cannot be stored is published by a later write.
    let database = mesh.database().await;
    let execute = async |sql: &str| sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(&database).await.unwrap();
    execute("ALTER TABLE capmesh_registry.events ADD CONSTRAINT broken CHECK (false) NOT VALID").await;
    acme.create("cy").await;
    execute("ALTER TABLE capmesh_registry.events DROP CONSTRAINT broken").await;
    let schema = sqlx::query_scalar("SELECT schema FROM capmesh_store.table_sets WHERE schema ~ '^mcp_tenant_user'");
    let schema: String = schema.fetch_one(&database).await.unwrap();
    let age = format!("UPDATE {schema}.outbox SET tried_at = now() - interval '2 minutes'");
    assert_eq!(execute(&age).await.rows_affected(), 1);
    acme.create("di").await;
    let published = wait_for("the late event", async || Some(events(&mesh).await).filter(|all| all.len() >= 10)).await;
    let names: Vec<_> = published[8..].iter().map(|(_, payload)| &payload["user"]["username"]).collect();
    assert_eq!(json!(names), json!(["di", "cy"]));
    assert_eq!(execute(&age).await.rows_affected(), 0);

    // Without one, the timer publishes it.
    execute("ALTER TABLE capmesh_registry.events ADD CONSTRAINT broken CHECK (false) NOT VALID").await;
    acme.create("ed").await;
    execute("ALTER TABLE capmesh_registry.events DROP CONSTRAINT broken").await;
    let hurry = "UPDATE capmesh_registry.deliveries SET due_at = now() WHERE tenant = 'acme' AND hook = 'on_timer'";
    assert_eq!(execute(hurry).await.rows_affected(), 1);
    let published = wait_for("the last event", async || Some(events(&mesh).await).filter(|all| all.len() >= 11)).await;
    assert_eq!(published[10].1["user"]["username"], "ed");
    eventually("the outbox is empty", async || execute(&age).await.rows_affected() == 0).await;

    // A write that changes nothing puts the timer off too, and so must do its work.
    execute("ALTER TABLE capmesh_registry.events ADD CONSTRAINT broken CHECK (false) NOT VALID").await;
    let fay = acme.create("fay").await;
    execute("ALTER TABLE capmesh_registry.events DROP CONSTRAINT broken").await;
    assert_eq!(execute(&age).await.rows_affected(), 1);
    assert_eq!(acme.ok("reactivate", json!({"user_id": fay})).await["changed"], false);
    assert_eq!(execute(&age).await.rows_affected(), 0);
}

#[tokio::test]
async fn parallel_calls_leave_one_owner_of_a_name_and_one_active_administrator() {
    let mesh = start(Shape::Up).await;
    let acme = Directory::open(&mesh, "acme", "operator", "").await;
    let racers = join_all((0..8).map(|_| acme.ending("create", json!({"username": "same"})))).await;
    assert_eq!(racers.iter().filter(|ending| **ending == conflict("name_taken")).count(), 7, "{racers:?}");

    let verbs = ["delete", "deactivate", "setSecurityRole"];
    let remove = async |verb: &str, id: &Value| match verb {
        "setSecurityRole" => acme.ending(verb, json!({"user_id": id, "security_role": "member"})).await,
        _ => acme.ending(verb, json!({"user_id": id})).await,
    };
    let mut admins = Vec::new();
    for round in 0..4 {
        while admins.len() < 3 {
            let id = acme.create(&format!("admin-{round}-{}", admins.len())).await;
            acme.ok("setSecurityRole", json!({"user_id": id, "security_role": "admin"})).await;
            admins.push(id);
        }
        let mut endings = join_all(verbs.iter().zip(&admins).map(|(verb, id)| remove(verb, id))).await;
        let last = endings.iter().position(|ending| *ending == conflict("last_admin")).expect("one is refused");
        endings.remove(last);
        assert!(endings.iter().all(|ending| ending.0 == Outcome::Succeeded), "{endings:?}");
        admins = vec![admins.swap_remove(last)];
    }
    for verb in verbs {
        assert_eq!(remove(verb, &admins[0]).await, conflict("last_admin"), "{verb}");
    }
    let user = acme.ok("get", json!({"user_id": admins[0]})).await["user"].take();
    assert_eq!((&user["active"], &user["security_role"]), (&json!(true), &json!("admin")));
}

#[tokio::test]
async fn each_verb_needs_both_its_permissions_and_lists_follow_the_settings() {
    let mesh = start(Shape::Up).await;
    let rights = RIGHTS.map(|(right, _, verbs)| (right, verbs));
    for (role, verbs) in rights.into_iter().chain([("no-rbac", &[][..]), ("no-data", &[][..])]) {
        let tools = mesh.session_as("acme", "user:desk", &[role]).await.tools().await;
        let mut found: Vec<_> = tools.iter().filter_map(|tool| tool.strip_prefix("tenant-user_")).collect();
        found.sort_unstable();
        assert_eq!(found, verbs, "{role}");
    }
    let machine = Directory::open(&mesh, "acme", "machine", "").await;
    assert_eq!(machine.0.refused("tenant-user.list", json!({})).await, Reason::PermissionDenied);
    let acme = Directory::open(&mesh, "acme", "ai", "").await;
    for (tool, arguments) in [
        ("tenant-user.create", json!({"username": "a b"})),
        ("tenant-user.create", json!({"username": "eve", "security_role": "admin"})),
        ("tenant-user.get", json!({"user_id": "7"})),
        ("tenant-user.list", json!({"limit": 0})),
    ] {
        assert_eq!(acme.0.refused(tool, arguments).await, Reason::InvalidInput, "{tool}");
    }

    let (cy, bob) = (acme.create("cy").await, acme.create("bob").await);
    acme.ok("create", json!({"username": "ann", "display_name": "100% Smith"})).await;
    acme.ok("assignRole", json!({"user_id": bob, "role": "billing"})).await;
    acme.ok("deactivate", json!({"user_id": cy})).await;
    for (filter, names, next) in [
        (json!({}), &["ann", "bob", "cy"][..], Value::Null),
        (json!({"limit": 2}), &["ann", "bob"], json!("bob")),
        (json!({"limit": 1, "after": "bob"}), &["cy"], Value::Null),
        (json!({"search": "SMITH"}), &["ann"], Value::Null),
        (json!({"search": "%"}), &["ann"], Value::Null),
        (json!({"role": "billing"}), &["bob"], Value::Null),
        (json!({"active": false}), &["cy"], Value::Null),
    ] {
        assert_eq!(json!(acme.names(filter.clone()).await), json!([names, next]), "{filter}");
    }

    assert_eq!(acme.ok("directoryMode", json!({})).await["mode"], "local");
    mesh.apply("{tenant: acme, capabilities: {tenant-user: {config: {roles: [support], external_directory: true}}}}")
        .await;
    assert_eq!(acme.ok("directoryMode", json!({})).await["mode"], "external");
    assert_eq!(acme.ending("create", json!({"username": "di"})).await, failed("invalid_args"));
    acme.ok("create", json!({"username": "di", "external_id": "idp|1"})).await;
    let roles = json!([{"name": "billing", "users": 1, "assignable": false},
                       {"name": "support", "users": 0, "assignable": true}]);
    assert_eq!(acme.ok("listRoles", json!({})).await["roles"], roles);
}
