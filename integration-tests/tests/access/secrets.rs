//! Secrets reach the child that they were given for, and nothing else.

use capmesh_platform::cipher::sha256_hex;
use capmesh_proto::{
    config::v1::Source,
    registry::v1::{GetLogsRequest, OpenSessionRequest, SessionSecret},
};
use tonic::Status;

use crate::{errand::*, harness::*};

in_both_shapes!(each_caller_gets_the_narrowest_secret_that_is_its_own, a_secret_shows_nowhere_but_in_its_child);
in_one_process!(
    a_subjects_secret_is_bound_to_the_code_and_its_destinations,
    only_a_subject_hands_over_and_only_a_declared_secret
);

/// Every secret of these tests starts with this.
const MARK: &str = "hush-hush-";

fn errand() -> Errand {
    let settings = json!([{"key": "token", "type": "secret"}, {"key": "note", "type": "string"}]);
    let errand = Errand::new("e").with("config", settings.clone()).with("code_config", settings);
    errand.with("transport.secrets.AUTH", json!("Bearer {token}"))
}

async fn start(builder: Builder) -> (Mesh, Admin) {
    let mesh = builder.errand(&errand()).start().await;
    mesh.apply("tenant: acme").await;
    let admin = Admin::new(&mesh, "acme", "e");
    (mesh, admin)
}

fn token(name: &str) -> Value {
    json!({"token": format!("{MARK}{name}")})
}

async fn hand_over(mesh: &Mesh, subject: &str, key: &str, name: &str) -> Result<Session, Status> {
    let secrets = vec![SessionSecret { capability_id: "e".into(), key: key.into(), value: format!("{MARK}{name}") }];
    let request = OpenSessionRequest { tenant: "acme".into(), subject: subject.into(), secrets, ..Default::default() };
    mesh.open(&mesh.admin_key(), request).await
}

async fn assert_acts_with(session: &Session, name: &str) {
    let digest = session.step("e_run", json!({"digest": "AUTH"})).await;
    assert_eq!(digest, sha256_hex(format!("Bearer {MARK}{name}")), "not the token `{name}`");
}

async fn assert_unmet(session: &Session, phrase: &str) {
    let refusal = session.call("e_run", json!({})).await;
    assert!(format!("{refusal:?}").contains(phrase), "{refusal:?}");
    assert_eq!(reason(refusal), Reason::DependencyUnmet);
}

async fn each_caller_gets_the_narrowest_secret_that_is_its_own(shape: Shape) {
    let (mesh, admin) = start(Mesh::builder(shape)).await;
    mesh.apply("tenant: other").await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let (anonymous, abroad) = (mesh.session("acme", "").await, mesh.session("other", "user:ann").await);
    admin.set("user:ann", token("ann")).await.unwrap();
    let handed = hand_over(&mesh, "user:ann", "token", "session").await.unwrap();
    assert_acts_with(&ann, "ann").await;
    assert_acts_with(&handed, "session").await;
    for stranger in [&bob, &anonymous, &abroad, &mesh.session("acme", "code:ann").await] {
        assert_unmet(stranger, "`token` is not set").await;
    }

    Admin::new(&mesh, "*", "e").set("", token("shared")).await.unwrap();
    assert_acts_with(&bob, "shared").await;
    admin.set("", token("acme")).await.unwrap();
    for (session, name) in
        [(&bob, "acme"), (&anonymous, "acme"), (&abroad, "shared"), (&ann, "ann"), (&handed, "session")]
    {
        assert_acts_with(session, name).await;
    }
    admin.set("user:ann", json!({"token": null})).await.unwrap();
    assert_acts_with(&ann, "acme").await;
}

async fn a_secret_shows_nowhere_but_in_its_child(shape: Shape) {
    let (mesh, admin) = start(Mesh::builder(shape).env("RUST_LOG", "debug,h2=info,hyper=info,tower=info")).await;
    let file = json!({"tenant": "acme", "capabilities": {"e": {"config": {"token": token("acme")["token"], "note": "in-the-clear"}}}});
    let mut seen = vec![("apply", format!("{:?}", mesh.try_apply(&file.to_string(), &[]).await))];
    seen.push(("the report", format!("{:?}", admin.set("user:ann", token("ann")).await.unwrap())));
    assert_eq!(admin.set("user:ann", token("ann")).await.unwrap(), [""; 0], "the same secret again is no change");
    for wrong in [json!({"token": [MARK]}), json!({"tokn": MARK}), json!({"token": MARK.repeat(9000)}), json!(MARK)] {
        seen.push(("a refusal", format!("{:?}", admin.set("", wrong).await.unwrap_err())));
    }
    let shown = admin.setting("user:ann", "token").await;
    assert_eq!((shown.is_set, shown.source(), &*shown.value_json), (true, Source::Subject, ""));
    seen.push(("the settings", format!("{:?} {shown:?}", admin.settings("").await)));

    let handed = hand_over(&mesh, "user:cy", "token", "session").await.unwrap();
    let sessions = [
        (mesh.session("acme", "").await, "acme"),
        (mesh.session("acme", "user:ann").await, "ann"),
        (handed, "session"),
    ];
    for (session, name) in &sessions {
        assert_acts_with(session, name).await;
        let [settings, _] = session.steps("e_run", [json!({"op": "capconfig.get"}), json!({"log": "AUTH"})]).await;
        assert_eq!(settings, json!({"note": "in-the-clear"}));
        let failed = session.call("e_run", json!({"steps": [{"raise": "AUTH"}]})).await.unwrap();
        assert!(failed.result_json.contains("was refused"));
        seen.push(("a tool's error", format!("{failed:?}")));
        seen.push(("a listing", format!("{:?}", session.get().await.unwrap())));
    }
    let child_logs = wait_for("each child has logged its secret", async || {
        let request = GetLogsRequest { capability_id: "e".into(), ..Default::default() };
        let logs = format!("{:?}", mesh.catalogue(&mesh.admin_key()).get_logs(request).await.unwrap().into_inner());
        (logs.matches("my AUTH is").count() == sessions.len()).then_some(logs)
    });
    seen.push(("the children's logs", child_logs.await));

    let processes = mesh.services().into_iter().flat_map(|service| descendants(mesh.pid(service)));
    let argv: String =
        processes.filter_map(|pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()).collect();
    let (audit, database) = (mesh.audit_text().await, mesh.dump().await);
    assert!(argv.contains("/plugin/server.py") && audit.contains("set (secret)") && database.contains("in-the-clear"));
    seen.extend([("argv", argv), ("the audit log", audit), ("the database", database), ("the logs", mesh.logs())]);
    let in_hex: String = MARK.bytes().map(|byte| format!("{byte:02x}")).collect();
    for (place, text) in seen {
        assert!(!text.contains(MARK) && !text.contains(&in_hex), "a secret shows in {place}");
    }
}

async fn a_subjects_secret_is_bound_to_the_code_and_its_destinations(shape: Shape) {
    let (mesh, admin) = start(Mesh::builder(shape)).await;
    admin.set("", token("acme")).await.unwrap();
    admin.set("user:ann", token("ann")).await.unwrap();
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let handed = hand_over(&mesh, "user:cy", "token", "session").await.unwrap();
    assert_acts_with(&ann, "ann").await;
    assert_acts_with(&handed, "session").await;

    mesh.upgrade_errand(&errand().with("title", json!("Renamed")).with("transport.timeout_s", json!(90))).await;
    assert_acts_with(&ann, "ann").await;
    assert_acts_with(&handed, "session").await;

    mesh.upgrade_errand(&errand().with("transport.sandbox.egress", json!(["elsewhere.example"]))).await;
    assert_unmet(&ann, "another version").await;
    mesh.upgrade_errand(&errand().with("title", json!("Rolled back"))).await;
    assert_acts_with(&ann, "ann").await;
    std::fs::write(mesh.capabilities_dir().join("e/helper.py"), "").unwrap();
    mesh.upgrade_errand(&errand()).await;
    assert_acts_with(&bob, "acme").await;
    assert_unmet(&ann, "another version").await;
    assert_unmet(&handed, "another version").await;
    let shown = admin.setting("user:ann", "token").await;
    assert!(!shown.is_set && shown.problem.contains("another version"));
    admin.set("user:ann", token("ann")).await.unwrap();
    assert_acts_with(&ann, "ann").await;

    // A version that calls the key plain text does not get to read it.
    mesh.upgrade_errand(&Errand::new("e").with("config", json!([{"key": "token", "type": "string"}]))).await;
    assert_eq!(bob.step("e_run", json!({"op": "capconfig.get"})).await, json!({"token": null}));
    assert_eq!(admin.setting("", "token").await.value_json, "null");
}

async fn only_a_subject_hands_over_and_only_a_declared_secret(shape: Shape) {
    let (mesh, _) = start(Mesh::builder(shape)).await;
    for (subject, key, phrase) in [
        ("", "token", "subject"),
        ("user:ann", "note", "not a `secret`"),
        ("user:ann", "tokn", "did you mean `token`?"),
    ] {
        let refusal = hand_over(&mesh, subject, key, "session").await.err().expect("a refusal");
        assert!(refusal.message().contains(phrase) && !format!("{refusal:?}").contains(MARK), "{refusal}");
    }
}
