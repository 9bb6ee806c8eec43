//! What a session sees, what freezes, and who may open and use one.

use capmesh_proto::{common::v1::Caller, registry::v1::*};

use crate::harness::*;

in_both_shapes!(
    a_role_edit_spares_an_open_session_and_a_switch_does_not,
    a_gate_that_cannot_be_read_is_closed_and_is_no_denial
);
in_one_process!(roles_add_up_and_denials_subtract, each_audience_gets_its_own_tools);

fn raw() -> Value {
    json!({"raw_tool_names": true})
}

async fn explain(mesh: &Mesh, request: ExplainRequest) -> ExplainResponse {
    mesh.sessions(&mesh.admin_key()).explain(request).await.unwrap().into_inner()
}

fn terms(explained: &ExplainResponse) -> Vec<Option<bool>> {
    explained.terms.iter().map(|term| term.value).collect()
}

fn hidden(tools: &[HiddenTool]) -> Vec<(&str, &str)> {
    tools.iter().map(|tool| (tool.name.as_str(), tool.reason.as_str())).collect()
}

fn subject(name: &str) -> OpenSessionRequest {
    OpenSessionRequest { tenant: "acme".into(), subject: name.into(), ..Default::default() }
}

async fn a_role_edit_spares_an_open_session_and_a_switch_does_not(shape: Shape) {
    let mesh = Mesh::builder(shape).mirror("desk", json!(["ask"]), raw()).start().await;
    mesh.apply("{tenant: acme, roles: {guest: {capabilities: [desk]}}, subjects: {'code:a': {role: guest}}}").await;
    let early = mesh.session("acme", "code:a").await;
    mesh.apply("{tenant: acme, roles: {guest: {capabilities: []}}}").await;
    let late = mesh.session("acme", "code:a").await;
    early.ok("ask", json!({})).await;
    assert_eq!(late.refused("ask", json!({})).await, Reason::PermissionDenied);
    assert_eq!(hidden(&late.opened.hidden_tools), [("ask", "PERMISSION_DENIED")]);

    let of_session = ExplainRequest { tool: "ask".into(), session_id: early.id.clone(), ..Default::default() };
    let of_subject =
        ExplainRequest { tool: "ask".into(), tenant: "acme".into(), subject: "code:a".into(), ..Default::default() };
    assert_eq!(terms(&explain(&mesh, of_session.clone()).await), [Some(true); 5]);
    assert_eq!(terms(&explain(&mesh, of_subject).await), [true, true, false, true, true].map(Some));

    for enabled in [false, true, false] {
        let switch = SetCapabilityEnabledRequest { tenant: "acme".into(), capability_id: "desk".into(), enabled };
        mesh.access(&mesh.admin_key()).set_capability_enabled(switch).await.unwrap();
        assert_eq!(early.call("ask", json!({})).await.is_ok(), enabled);
    }
    assert_eq!(early.refused("ask", json!({})).await, Reason::CapabilityDisabled);
    assert_eq!(late.refused("ask", json!({})).await, Reason::CapabilityDisabled, "the switch comes before the acl");
    assert_eq!(hidden(&early.get().await.unwrap().hidden_tools), [("ask", "CAPABILITY_DISABLED")]);
    assert_eq!(explain(&mesh, of_session).await.reason, "CAPABILITY_DISABLED");
}

async fn roles_add_up_and_denials_subtract(shape: Shape) {
    let mesh = Mesh::builder(shape)
        .mirror("desk", json!(["one", "two", "three"]), raw())
        .mirror("open.door", json!(["knock"]), json!({"acl": "always"}))
        .start()
        .await;
    mesh.apply("{tenant: '*', roles: {first: {capabilities: [one]}, second: {capabilities: [desk/two]}}}").await;
    mesh.apply("{tenant: acme, subjects: {'code:shy': {roles: [first, second], deny: [open.door, two]}}}").await;
    mesh.apply("{tenant: beta, roles: {first: {capabilities: [three]}}}").await;

    assert_eq!(mesh.session("acme", "").await.tools().await, ["open_door_knock"]);
    let both = mesh.session_as("acme", "user:new", &["first", "second"]).await;
    assert_eq!(both.tools().await, ["one", "two", "open_door_knock"]);
    for name in ["open_door_knock", "open.door_knock", "knock"] {
        assert_eq!(both.ok(name, json!({})).await["tool"], "knock");
    }
    assert_eq!(mesh.session_as("beta", "user:new", &["first"]).await.tools().await, ["three", "open_door_knock"]);
    assert_eq!(mesh.session("acme", "code:shy").await.tools().await, ["one"]);
    assert_eq!(mesh.session_as("acme", "code:shy", &["second"]).await.tools().await, [""; 0]);

    let misspelt = OpenSessionRequest { roles: vec!["frist".into()], ..subject("user:new") };
    let refusal = mesh.open(&mesh.admin_key(), misspelt).await.err().unwrap();
    assert!(refusal.message().contains("did you mean `first`"), "{refusal}");
    let in_use = DeleteRoleRequest { tenant: "*".into(), role: "second".into() };
    assert_eq!(reason(mesh.access(&mesh.admin_key()).delete_role(in_use).await), Reason::Conflict);
}

async fn each_audience_gets_its_own_tools(shape: Shape) {
    let keys = json!({
        "acl": "always", "raw_tool_names": true, "visitor_tools": ["add", "list"],
        "owner_tools": [
            {"name": "desk.purge", "tool": "purge", "description": "Remove all."},
            {"name": "desk.list", "tool": "list", "description": "List all."},
        ],
    });
    let mesh = Mesh::builder(shape).mirror("desk", json!(["add", "list", "purge"]), keys).start().await;
    mesh.apply("tenant: acme").await;
    let (visitor, owner) = (mesh.session("acme", "code:a").await, mesh.owner_session("acme").await);
    assert_eq!(visitor.tools().await, ["add", "list"]);
    assert_eq!(owner.tools().await, ["desk_purge", "desk_list"]);
    assert_eq!(owner.opened.tools[0].description, "Remove all.");
    for name in ["desk_purge", "desk.purge", "purge"] {
        assert_eq!(owner.ok(name, json!({})).await["tool"], "purge");
        assert_eq!(visitor.refused(name, json!({})).await, Reason::PermissionDenied);
    }
    assert_eq!(owner.refused("add", json!({})).await, Reason::PermissionDenied);
}

async fn a_gate_that_cannot_be_read_is_closed_and_is_no_denial(shape: Shape) {
    let keys = json!({
        "acl": "always", "raw_tool_names": true,
        "config": [{"key": "cap", "type": "int", "default": 5}],
        "quotas": [{"name": "calls", "config_key": "cap", "per": "call"}],
    });
    let mesh = Mesh::builder(shape).mirror("desk", json!(["ask"]), keys).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "code:a").await;
    let database = mesh.database().await;
    let schema = sqlx::query_scalar("SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'mcp_desk%'");
    let schema: String = schema.fetch_one(&database).await.unwrap();
    let rename = async |from: &str, to: &str| {
        sqlx::query(sqlx::AssertSqlSafe(format!("ALTER SCHEMA {from} RENAME TO {to}")))
            .execute(&database)
            .await
            .unwrap()
    };
    rename(&schema, "away").await;

    assert_eq!(session.refused("ask", json!({})).await, Reason::CheckFailed);
    assert_eq!(hidden(&session.get().await.unwrap().hidden_tools), [("ask", "CHECK_FAILED")]);
    let request = ExplainRequest { tool: "ask".into(), session_id: session.id.clone(), ..Default::default() };
    assert_eq!(terms(&explain(&mesh, request).await), [Some(true), Some(true), Some(true), Some(true), None]);
    assert_eq!(mesh.mirror_runs("desk").await, 0);
    assert!(mesh.logs().lines().any(|line| line.contains("cannot read quota") && line.contains("code:a")));

    rename("away", &schema).await;
    assert_eq!(session.call("ask", json!({})).await.unwrap().capability.unwrap().quota_remaining, Some(4));
}

#[tokio::test]
async fn a_session_ends_by_age_by_request_and_with_its_key() {
    let mesh = Mesh::builder(Shape::Up).mirror("desk", json!(["ask"]), raw()).start().await;
    mesh.apply("{tenant: acme, roles: {guest: {capabilities: [desk]}, staff: {capabilities: [desk]}}}").await;
    let (admin, ended) = (mesh.admin_key(), async |session: &Session| session.call("ask", json!({})).await.is_err());
    let brief = OpenSessionRequest { ttl: Some(prost_types::Duration { seconds: 1, nanos: 0 }), ..subject("user:z") };
    let brief = mesh.open(&admin, brief).await.unwrap();
    eventually("expiry", async || brief.get().await.is_err()).await;
    assert_eq!(brief.refused("ask", json!({})).await, Reason::SessionExpired);

    let mut open = Vec::new();
    for (subject, role) in [("user:a", "guest"), ("user:b", "guest"), ("user:c", "staff"), ("user:d", "guest")] {
        open.push(mesh.session_as("acme", subject, &[role]).await);
    }
    let mut client = mesh.sessions(&admin);
    client.close_session(CloseSessionRequest { session_id: open[0].id.clone() }).await.unwrap();
    for (subject, role) in [("user:b", ""), ("", "staff")] {
        let request = CloseSessionsRequest { tenant: "acme".into(), subject: subject.into(), role: role.into() };
        assert_eq!(client.close_sessions(request).await.unwrap().into_inner().closed, 1);
    }
    for session in &open[..3] {
        assert_eq!(session.refused("ask", json!({})).await, Reason::SessionExpired);
    }
    assert!(!ended(&open[3]).await);

    let request = CreateKeyRequest { kind: KeyKind::Backend.into(), ..Default::default() };
    let made = mesh.access(&admin).create_key(request).await.unwrap().into_inner();
    let session = mesh.open(&made.secret, OpenSessionRequest { roles: vec!["guest".into()], ..subject("user:e") });
    let session = session.await.unwrap();
    let by_admin = Session { client, ..session.clone() };
    assert!(!ended(&by_admin).await);
    mesh.access(&admin).revoke_key(RevokeKeyRequest { key_id: made.key.unwrap().id }).await.unwrap();
    assert_eq!(session.refused("ask", json!({})).await, Reason::Unauthenticated);
    assert_eq!(by_admin.refused("ask", json!({})).await, Reason::SessionExpired);
}

#[tokio::test]
async fn nobody_borrows_another_subjects_roles_caller_session_or_conversation() {
    let mesh = Mesh::builder(Shape::Up).mirror("desk", json!(["ask"]), raw()).start().await;
    mesh.apply(
        "{tenant: acme, roles: {guest: {}, staff: {capabilities: [desk]}}, subjects: {'user:a': {role: guest}}}",
    )
    .await;
    let key = mesh.key(KeyKind::Subject, "acme", "user:a").await;
    let caller = |kind: &str, user_id: &str| Some(Caller { kind: kind.into(), user_id: user_id.into() });
    let own = mesh.open(&key, OpenSessionRequest { caller: caller("user", "a"), ..Default::default() }).await.unwrap();
    let overreach = [
        subject("user:b"),
        OpenSessionRequest { roles: vec!["staff".into()], ..Default::default() },
        OpenSessionRequest { owner: true, ..Default::default() },
        OpenSessionRequest { caller: caller("user", "b"), ..Default::default() },
        OpenSessionRequest { caller: caller("operator", ""), ..Default::default() },
    ];
    for request in overreach {
        assert_eq!(reason(mesh.open(&key, request).await.map(drop)), Reason::PermissionDenied);
    }
    let wider = Session { client: mesh.sessions(&key), ..mesh.session_as("acme", "user:a", &["staff"]).await };
    assert_eq!(wider.refused("ask", json!({})).await, Reason::PermissionDenied);

    let joining = |name| OpenSessionRequest { conversation_id: own.opened.conversation_id.clone(), ..subject(name) };
    assert!(mesh.open(&mesh.admin_key(), joining("user:a")).await.is_ok());
    for other in ["user:b", "code:a", ""] {
        assert_eq!(reason(mesh.open(&mesh.admin_key(), joining(other)).await.map(drop)), Reason::PermissionDenied);
    }
}

#[tokio::test]
async fn the_prompt_follows_the_ids_and_survives_a_restart() {
    let saying = |text: &str| json!({"env": {"INSTRUCTIONS": text}});
    let builder = Mesh::builder(Shape::Up).mirror("b", json!(["t"]), saying("Second."));
    let mut mesh =
        builder.mirror("a", json!(["t"]), saying("First.")).mirror("c", json!(["t"]), saying("No.")).start().await;
    mesh.apply("{tenant: acme, roles: {guest: {capabilities: [b, a]}}}").await;
    let session = mesh.session_as("acme", "user:a", &["guest"]).await;
    assert_eq!(session.opened.prompt, "First.\n\nSecond.");
    assert_eq!(session.opened.prompt_hash, capmesh_platform::cipher::sha256_hex("First.\n\nSecond."));
    assert_eq!(session.refused("t", json!({})).await, Reason::InvalidInput, "two granted tools are declared so");

    mesh.restart().await;
    let again = mesh.session_as("acme", "user:a", &["guest"]).await.opened;
    assert_eq!((again.prompt_hash, again.tools), (session.opened.prompt_hash, session.opened.tools));
    let sandboxes = descendants(mesh.pid(Service::Registry)).into_iter();
    let commands: Vec<_> =
        sandboxes.filter_map(|pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()).collect();
    assert!(!commands.iter().any(|name| name.starts_with("python")), "listing started a child: {commands:?}");
}

#[tokio::test]
async fn a_grant_of_one_tool_reaches_its_card_and_no_other_resource() {
    let tools = json!([{"name": "show", "_meta": {"ui": {"resourceUri": "ui://card"}}}, "dump"]);
    let mesh = Mesh::builder(Shape::Up).mirror("desk", tools, raw()).start().await;
    mesh.apply("{tenant: acme, roles: {none: {}, one: {capabilities: [show]}, all: {capabilities: [desk]}}}").await;
    for (role, readable) in [("none", [false, false]), ("one", [true, false]), ("all", [true, true])] {
        let mut session = mesh.session_as("acme", "user:a", &[role]).await;
        for (uri, allowed) in ["ui://card", "data://all"].into_iter().zip(readable) {
            let request = ReadResourceRequest { session_id: session.id.clone(), uri: uri.into(), ..Default::default() };
            match session.client.read_resource(request).await {
                Ok(read) => assert!(allowed && read.into_inner().result_json.contains("here"), "{role} {uri}"),
                refused => assert_eq!((allowed, reason(refused)), (false, Reason::PermissionDenied), "{role} {uri}"),
            }
        }
    }
}
