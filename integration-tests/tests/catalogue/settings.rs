//! Settings at every scope.

use capmesh_platform::error::violations;
use capmesh_proto::config::v1::Source;
use futures::future::join_all;

use crate::{errand::*, harness::*};

in_both_shapes!(
    the_narrowest_scope_wins_and_says_so,
    role_values_freeze_into_the_session_and_the_others_stay_live,
    parallel_writes_of_different_keys_all_survive,
    apply_is_all_or_nothing_and_prunes_every_scope
);
in_one_process!(
    a_bad_value_is_refused_with_what_to_write_and_changes_nothing,
    only_the_operator_sets_an_operator_only_key_at_any_scope,
    an_upgrade_hides_what_it_no_longer_declares
);

fn errand() -> Errand {
    let colour = json!({"key": "colour", "type": "string"});
    let config = json!([
        {"key": "colour", "type": "string", "default": "grey"},
        {"key": "opens_at", "type": "time", "default": "\"09:00\""},
        {"key": "days", "type": "string_list", "default": "[\"mon\"]"},
        {"key": "note", "type": "string"},
        {"key": "cap", "type": "int", "min": 1, "max": 10, "operator_only": true},
    ]);
    Errand::new("e")
        .with("config", config)
        .with("role_config", json!([colour, {"key": "loud", "type": "bool", "default": "false"}]))
        .with("code_config", json!([colour, {"key": "cap", "type": "int"}]))
}

async fn start(shape: Shape) -> (Mesh, Admin) {
    let mesh = Mesh::builder(shape).errand(&errand()).errand(&errand().with("id", json!("f"))).start().await;
    mesh.apply("{tenant: '*', roles: {first: {}, second: {}}}").await;
    mesh.apply("{tenant: acme, subjects: {'user:ann': {roles: [first, second]}}}").await;
    let admin = Admin::new(&mesh, "acme", "e");
    (mesh, admin)
}

async fn seen_by(session: &Session) -> Value {
    session.step("e_run", json!({"op": "blockconfig.get"})).await
}

async fn the_narrowest_scope_wins_and_says_so(shape: Shape) {
    let (mesh, acme) = start(shape).await;
    let shared = Admin::new(&mesh, "*", "e");
    let ladder = [
        (&shared, "", Source::Shared),
        (&acme, "", Source::Tenant),
        (&shared, "role:first", Source::SharedRole),
        (&acme, "role:first", Source::Role),
        (&shared, "role:second", Source::SharedRole),
        (&acme, "role:second", Source::Role),
        (&acme, "user:ann", Source::Subject),
    ];
    let expect = async |colour: &str, source: Source| {
        let seen = seen_by(&mesh.session("acme", "user:ann").await).await;
        assert_eq!(seen, json!({"colour": colour, "opens_at": "09:00", "days": ["mon"], "note": null, "cap": null}));
        let shown = acme.setting("user:ann", "colour").await;
        assert_eq!((shown.source(), shown.value_json), (source, json!(colour).to_string()));
    };
    expect("grey", Source::Default).await;
    for (rung, (admin, holder, source)) in ladder.iter().enumerate() {
        admin.set(holder, json!({"colour": rung.to_string()})).await.unwrap();
        expect(&rung.to_string(), *source).await;
    }
    // Neither the same id of another kind, nor another tenant or capability, gets any of it.
    assert_eq!(seen_by(&mesh.session("acme", "code:ann").await).await["colour"], "1");
    assert_eq!(seen_by(&mesh.session_as("acme", "code:ann", &["second", "first"]).await).await["colour"], "3");
    mesh.apply("tenant: other").await;
    assert_eq!(seen_by(&mesh.session("other", "user:ann").await).await["colour"], "0");
    assert!(!Admin::new(&mesh, "acme", "f").setting("user:ann", "colour").await.is_set);

    for (rung, (admin, holder, source)) in ladder.iter().enumerate().rev() {
        expect(&rung.to_string(), *source).await;
        admin.set(holder, json!({"colour": null})).await.unwrap();
    }
    expect("grey", Source::Default).await;
    assert!(mesh.audit_text().await.contains("setting colour of e for role second: removed"));
}

async fn role_values_freeze_into_the_session_and_the_others_stay_live(shape: Shape) {
    let (mesh, admin) = start(shape).await;
    admin.set("role:first", json!({"colour": "red"})).await.unwrap();
    let open = mesh.session("acme", "user:ann").await;
    admin.set("role:first", json!({"colour": "blue", "loud": true})).await.unwrap();
    admin.set("", json!({"opens_at": "10:30"})).await.unwrap();
    let frozen = async |session: &Session| session.step("e_run", json!({"session": "capability_config"})).await;
    assert_eq!(frozen(&open).await, json!({"colour": "red", "loud": false}));
    let seen = seen_by(&open).await;
    assert_eq!((&seen["colour"], &seen["opens_at"]), (&json!("red"), &json!("10:30")));
    assert_eq!(frozen(&mesh.session("acme", "user:ann").await).await, json!({"colour": "blue", "loud": true}));

    mesh.apply("{tenant: acme, owner: {full_name: Acme Sales, timezone: Europe/Berlin}}").await;
    let meta = ["full_name", "timezone", "email"].map(|field| json!({"op": "owner.meta", "field": field}));
    assert_eq!(
        open.steps("e_run", meta).await.map(|mut reply| reply["value"].take()),
        ["Acme Sales", "Europe/Berlin", ""]
    );
}

async fn a_bad_value_is_refused_with_what_to_write_and_changes_nothing(shape: Shape) {
    let (mesh, admin) = start(shape).await;
    for (key, value, phrase) in [
        ("color", json!("red"), "did you mean `colour`?"),
        ("loud", json!(true), "set it for a role"),
        ("opens_at", json!("99:99"), "a time from"),
        ("cap", json!(11), "at most 10"),
        ("cap", json!("3"), "a whole number"),
        ("days", json!(["a\0"]), "\\u0000"),
        ("colour", json!("x".repeat(70_000)), "limit of 65536 bytes"),
    ] {
        let refusal = admin.set("", json!({"note": "fine", key: value})).await.unwrap_err();
        let violations = violations(&refusal);
        assert!(
            matches!(&violations[..], [(field, why)] if *field == format!("/{key}") && why.contains(phrase)),
            "{refusal}"
        );
    }
    assert!(admin.settings("").await.iter().all(|setting| !setting.is_set));
    assert_eq!(reason(admin.set("ann", json!({"colour": "red"})).await), Reason::InvalidInput);
    assert_eq!(
        reason(Admin::new(&mesh, "*", "e").set("user:ann", json!({"colour": "red"})).await),
        Reason::InvalidInput
    );
    assert_eq!(reason(Admin::new(&mesh, "acme", "nope").set("", json!({})).await), Reason::NotFound);
}

async fn only_the_operator_sets_an_operator_only_key_at_any_scope(shape: Shape) {
    let (mesh, admin) = start(shape).await;
    let key = mesh.key(KeyKind::Owner, "acme", "").await;
    let owner = Admin::with_key(&mesh, &key, "acme", "e");
    admin.set("", json!({"cap": 2})).await.unwrap();
    owner.set("", json!({"note": "mine"})).await.unwrap();
    for (holder, value) in [("", json!(9)), ("", Value::Null), ("user:ann", json!(9))] {
        assert_eq!(reason(owner.set(holder, json!({"cap": value})).await), Reason::PermissionDenied);
    }
    let file = mesh.home().join("owner.yaml");
    let apply = async |yaml: &str| {
        std::fs::write(&file, yaml).unwrap();
        mesh.cli_as(&key, &["apply", "--prune", "-f", file.to_str().unwrap()]).await
    };
    let refusal = apply("{tenant: acme, subjects: {'user:ann': {config: {e: {cap: 9}}}}}").await.failure();
    assert!(refusal.contains("only the operator can set `cap`"), "{refusal}");
    apply("tenant: acme").await.success();
    let seen = seen_by(&mesh.session("acme", "user:ann").await).await;
    assert_eq!((&seen["cap"], &seen["note"]), (&json!(2), &Value::Null));
    assert!(owner.setting("user:ann", "cap").await.operator_only);
}

async fn parallel_writes_of_different_keys_all_survive(shape: Shape) {
    let keys: Vec<_> = (0..32).map(|number| format!("key_{number}")).collect();
    let config: Vec<_> = keys.iter().map(|key| json!({"key": key, "type": "string"})).collect();
    let mesh = Mesh::builder(shape).errand(&Errand::new("e").with("config", json!(config))).start().await;
    mesh.apply("tenant: acme").await;
    let admin = Admin::new(&mesh, "acme", "e");
    for changed in join_all(keys.iter().map(|key| admin.set("", json!({key: key})))).await {
        assert_eq!(changed.unwrap().len(), 1);
    }
    assert_eq!(seen_by(&mesh.session("acme", "").await).await, keys.iter().map(|key| (key, &**key)).collect::<Value>());
}

async fn apply_is_all_or_nothing_and_prunes_every_scope(shape: Shape) {
    let (mesh, admin) = start(shape).await;
    let both = |time: &str| json!({"e": {"config": {"note": "new"}}, "f": {"config": {"opens_at": time}}});
    let file = |time: &str| json!({"tenant": "acme", "capabilities": both(time)}).to_string();
    assert!(mesh.try_apply(&file("25:00"), &[]).await.failure().contains("`opens_at` must be a time"));
    assert!(mesh.try_apply(&file("10:00"), &["--dry-run"]).await.success().contains("setting note of e"));
    assert!(!admin.setting("", "note").await.is_set);

    // More values than the store hands over at a time.
    let subjects: Value =
        (0..1100).map(|n| (format!("code:{n}"), json!({"config": {"e": {"colour": "red"}}}))).collect();
    mesh.apply(&json!({"tenant": "acme", "subjects": subjects}).to_string()).await;
    admin.set("role:first", json!({"loud": true})).await.unwrap();
    admin.set("", json!({"colour": "red"})).await.unwrap();
    assert_eq!(admin.setting("code:999", "colour").await.source(), Source::Subject);
    mesh.try_apply(&file("10:00"), &["--prune"]).await.success();
    for (holder, key) in [("code:0", "colour"), ("code:999", "colour"), ("role:first", "loud")] {
        assert_eq!(admin.setting(holder, key).await.source(), Source::Default, "{holder}");
    }
    assert_eq!(admin.setting("", "note").await.value_json, "\"new\"");
    assert!(!mesh.try_apply(&file("10:00"), &["--prune"]).await.success().contains("setting"));
}

async fn an_upgrade_hides_what_it_no_longer_declares(shape: Shape) {
    let (mesh, admin) = start(shape).await;
    admin.set("", json!({"colour": "red", "note": "old", "opens_at": "10:00"})).await.unwrap();
    admin.set("user:ann", json!({"colour": "blue"})).await.unwrap();
    let config = json!([{"key": "colour", "type": "string"}, {"key": "opens_at", "type": "int", "default": "9"}]);
    mesh.upgrade_errand(&Errand::new("e").with("config", config)).await;
    assert_eq!(seen_by(&mesh.session("acme", "user:ann").await).await, json!({"colour": "red", "opens_at": 9}));
    let shown = admin.settings("").await;
    assert_eq!(shown.iter().map(|setting| &*setting.key).collect::<Vec<_>>(), ["colour", "opens_at"]);
    assert!(shown[1].problem.contains("a whole number") && !shown[1].is_set);
}
