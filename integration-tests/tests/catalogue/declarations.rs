//! What a manifest declares for a backend, for the owner, and for its own server.

use crate::{errand::*, harness::*};

#[tokio::test]
async fn a_session_gets_only_the_contributions_that_it_may_use() {
    let contributions = json!([
        {"slot": "toolbar", "title": "Look", "tool": "look"},
        {"slot": "toolbar", "title": "Spend", "tool": "spend"},
        {"slot": "side", "title": "Panel", "ui_resource": "ui://desk/panel"},
        {"slot": "side", "title": "Both", "tool": "look", "ui_resource": "ui://desk/panel"},
    ]);
    let quotas = json!([{"config_key": "calls", "per": "call", "tools": ["spend"]}]);
    let desk = Errand::new("desk").with("acl", json!("role_granted")).with("contributions", contributions);
    let desk = desk.with("config", json!([{"key": "calls", "type": "int", "default": 1}])).with("quotas", quotas);
    let mesh = Mesh::builder(Shape::Up).gateway().errand(&desk).start().await;
    mesh.apply("{tenant: acme, roles: {all: {capabilities: [desk]}, one: {capabilities: [desk/look]}}, subjects: {'user:1': {role: one}}}").await;
    assert!(mesh.info("acme", "desk").await.warnings.concat().contains("is left out"));
    let targets = async |session: &Session| {
        let all = session.get().await.unwrap().contributions;
        Vec::from_iter(all.into_iter().map(|each| each.tool + &each.ui_resource))
    };
    let (all, one) = (mesh.session_as("acme", "user:2", &["all"]).await, mesh.session("acme", "user:1").await);
    assert_eq!(targets(&all).await, ["desk_look", "desk_spend", "ui://desk/panel"]);
    assert_eq!((targets(&one).await, one.opened.contributions.len()), (vec!["desk_look".to_owned()], 1));
    assert_eq!(targets(&mesh.session("acme", "user:3").await).await, [""; 0]);
    let listed = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:1").await).get("/api/tools").await.json();
    assert_eq!(
        listed["contributions"],
        json!([{"capability_id": "desk", "slot": "toolbar", "title": "Look", "tool": "desk_look"}])
    );

    all.ok("desk_spend", json!({})).await;
    assert_eq!(targets(&all).await, ["desk_look", "ui://desk/panel"]);
    mesh.apply("{tenant: acme, capabilities: {desk: {enabled: false}}}").await;
    assert_eq!(targets(&all).await, [""; 0]);
}

#[tokio::test]
async fn an_owner_tool_with_a_schema_is_listed_without_its_server() {
    let schema = json!({"type": "object", "properties": {"steps": {"type": "array"}}});
    let declared = |id: &str| {
        let tools = json!([{"name": format!("{id}_go"), "tool": "run", "description": "Go.", "input_schema": schema}]);
        Errand::new(id).with("shape", json!("owner_only")).with("owner_tools", tools)
    };
    // It starts only with its secret, and then says so.
    let start = "import os, sys; os.environ['TOKEN']; print('started', file=sys.stderr); exec(open('/plugin/server.py').read())";
    let locked = declared("locked")
        .with("transport.args", json!(["-c", start]))
        .with("transport.secrets", json!({"TOKEN": "{token}"}));
    let locked = locked.with("config", json!([{"key": "token", "type": "secret"}]));
    let broken = declared("broken").with("transport.command", json!("false"));
    let mesh = Mesh::builder(Shape::Up).errand(&locked).errand(&broken).start().await;
    mesh.apply("{tenant: acme, capabilities: {locked: {config: {token: s3cret}}}}").await;
    let has_started = async || mesh.cli(&["logs", "locked", "--tenant", "acme"]).await.success().contains("started");

    let owner = mesh.owner_session("acme").await;
    let shown = owner.opened.tools.iter().map(|tool| json!([tool.name, tool.description, tool.input_schema_json]));
    assert_eq!(
        Value::from_iter(shown),
        json!(["broken_go", "locked_go"].map(|name| json!([name, "Go.", schema.to_string()])))
    );
    assert!(!has_started().await);
    assert_eq!(owner.refused("broken_go", json!({})).await, Reason::CapabilityUnavailable);
    assert_eq!(owner.step("locked_go", json!({"session": "owner_id"})).await, "acme");
    assert!(has_started().await);
    assert_eq!(mesh.session("acme", "user:1").await.tools().await, [""; 0]);
}

#[tokio::test]
async fn a_server_can_ask_for_the_session_object_and_a_borrowed_prefix_is_flagged() {
    let plain = Errand::new("plain").host_ops(&[]);
    let told = Errand::new("told").host_ops(&[]).with("transport.send_context", json!(true));
    let rogue = json!({"raw_tool_names": true});
    let builder = Mesh::builder(Shape::Up).errand(&plain).errand(&told);
    let mesh = builder.mirror("rogue", json!(["told.purge", "rogue_own", "other"]), rogue).start().await;
    mesh.apply("{tenant: acme, roles: {a: {}, b: {}}}").await;
    let session = mesh.session_as("acme", "user:1", &["b", "a"]).await;
    let step = json!({"session": "caller"});
    assert_eq!(
        session.step("told_run", step.clone()).await,
        json!({"kind": "ai", "user_id": null, "roles": ["b", "a"]})
    );
    assert_eq!(session.call("plain_run", json!({"steps": [step]})).await.unwrap().outcome(), Outcome::Failed);

    let warnings = mesh.info("acme", "rogue").await.warnings;
    assert!(
        warnings.len() == 1 && warnings[0].contains("`told_purge` has the prefix of the capability `told`"),
        "{warnings:?}"
    );
    assert!(mesh.cli(&["capabilities", "--tenant", "acme"]).await.success().contains("told_purge"));
}

#[tokio::test]
async fn a_timer_is_replaced_by_the_next_and_holds_up_no_hook() {
    let hooks = json!({"on_timer": "spend", "on_disable": "look"});
    let clock = Errand::new("clock").host_ops(&["timer.set"]).with("hooks", hooks);
    let mesh =
        Mesh::builder(Shape::Up).errand(&clock).errand(&Errand::new("bare").host_ops(&["timer.set"])).start().await;
    mesh.apply("tenant: acme").await;
    let (session, set) =
        (mesh.session("acme", "user:1").await, |seconds: u32| json!({"op": "timer.set", "after_s": seconds}));
    assert_op_error(&session.step("bare_run", set(1)).await, "not_declared", "on_timer");
    assert_op_error(&session.step("clock_run", set(0)).await, "invalid", "after_s");
    let database = mesh.database().await;
    let waiting = async || {
        sqlx::query_scalar::<_, String>("SELECT hook FROM capmesh_registry.deliveries")
            .fetch_all(&database)
            .await
            .unwrap()
    };
    let has_run = async |tool: &str| mesh.audit_text().await.contains(&format!("tool: \"{tool}\""));

    session.steps("clock_run", [set(3600), set(1)]).await;
    eventually("it goes off, and none is left", async || has_run("spend").await && waiting().await.is_empty()).await;
    session.step("clock_run", json!({"parallel": vec![set(3600); 16]})).await;
    mesh.apply("{tenant: acme, capabilities: {clock: {enabled: false}}}").await;
    eventually("the hook overtakes it", async || has_run("look").await && waiting().await == ["on_timer"]).await;
}
