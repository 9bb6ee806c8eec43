//! Calls that wait for a person.

use capmesh_platform::{Link, client};
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{approval_service_client::ApprovalServiceClient, *},
};
use futures::future::join_all;
use tonic::Status;

use crate::{
    errand::{Admin, Errand, insert},
    harness::*,
};

const TENANT: &str = "
tenant: acme
capabilities: {e: {enabled: true}}
roles: {guest: {capabilities: [e]}, idle: {}}
subjects: {'code:a': {role: guest}, 'code:b': {role: guest}}
";

in_both_shapes!(people_who_approve_at_once_run_the_call_once);

async fn guarded(builder: Builder) -> Mesh {
    let errand = Errand::new("e")
        .with("acl", json!("role_granted"))
        .with("visitor_tools", json!(["run", {"name": "spend", "approval": "required"}]))
        .with("code_config", json!([{"key": "most", "type": "int"}]))
        .with("quotas", json!([{"config_key": "most", "per": "call", "tools": ["spend"]}]))
        .with("claim_gate", json!({"tool": "spend", "phrases": ["it is paid"]}));
    let mesh = builder.errand(&errand).start().await;
    mesh.apply(TENANT).await;
    mesh
}

fn payment() -> Value {
    json!({"steps": [insert("payments", json!({"cents": 9_007_199_254_740_993_u64})), {"session": "caller"}]})
}

async fn payments(mesh: &Mesh) -> usize {
    Admin::new(mesh, "acme", "e").records("payments").await.len()
}

/// The id of a call that must be left pending.
async fn ask(session: &Session, arguments: Value) -> String {
    let response = session.call("e_spend", arguments).await.unwrap();
    assert_eq!(response.outcome(), Outcome::Pending, "{}", response.result_json);
    response.call_id
}

async fn fetch(session: &Session, call_id: &str, turn_id: &str) -> Result<GetCallResponse, Status> {
    let request =
        GetCallRequest { call_id: call_id.into(), session_id: session.id.clone(), turn_id: turn_id.into(), wait: None };
    Ok(session.client.clone().get_call(request).await?.into_inner())
}

struct Person(ApprovalServiceClient<Link>, Option<Caller>);

impl Person {
    fn new(link: Link) -> Self {
        Self(client!(ApprovalServiceClient, link), None)
    }

    fn with_key(mesh: &Mesh, key: &str) -> Self {
        Self::new(mesh.link(Service::Registry, key))
    }

    async fn owner(mesh: &Mesh) -> Self {
        Self::with_key(mesh, &mesh.key(KeyKind::Owner, "acme", "").await)
    }

    fn named(&self, kind: &str, user_id: &str) -> Self {
        Self(self.0.clone(), Some(Caller { kind: kind.into(), user_id: user_id.into() }))
    }

    async fn approve(&self, call_id: &str) -> Result<ApproveCallResponse, Status> {
        let request = ApproveCallRequest { call_id: call_id.into(), decider: self.1.clone(), note: String::new() };
        Ok(self.0.clone().approve_call(request).await?.into_inner())
    }

    async fn sees(&self, call_id: &str) -> Approval {
        let shown = self.0.clone().get_approval(GetApprovalRequest { call_id: call_id.into() }).await;
        shown.unwrap().into_inner().approval.unwrap()
    }
}

async fn people_who_approve_at_once_run_the_call_once(shape: Shape) {
    let mesh = guarded(Mesh::builder(shape)).await;
    let session = mesh.open(&mesh.key(KeyKind::Subject, "acme", "code:a").await, Default::default()).await.unwrap();
    let replica = if shape == Shape::Split { Some(mesh.replica(Service::Registry).await) } else { None };
    let elsewhere = replica.as_ref().map_or(mesh.link(Service::Registry, &mesh.admin_key()), |(_, link)| link.clone());
    let people = [Person::owner(&mesh).await, Person::new(elsewhere)];

    for round in 0..8 {
        let id = ask(&session, payment()).await;
        assert_eq!(payments(&mesh).await, round);
        let answers = join_all(people.iter().cycle().take(4).map(|person| person.approve(&id))).await;
        let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
        assert_eq!(lost.into_iter().map(reason).collect::<Vec<_>>(), [Reason::Conflict; 3]);
        assert_eq!(won[0].as_ref().unwrap().approval.as_ref().unwrap().outcome(), Outcome::Succeeded);
        assert_eq!(payments(&mesh).await, round + 1);
    }
    let paid = Admin::new(&mesh, "acme", "e").records("payments").await.remove(0);
    assert!(paid.subject == "code:a" && paid.doc_json.contains("9007199254740993"), "{paid:?}");
}

#[tokio::test]
async fn only_another_person_decides_and_the_result_is_a_receipt_where_it_is_fetched() {
    let mesh = guarded(Mesh::builder(Shape::Up)).await;
    let asking = mesh.key(KeyKind::Backend, "acme", "").await;
    let caller = Some(Caller { kind: "ai".into(), user_id: "7".into() });
    let opening = OpenSessionRequest { subject: "code:a".into(), caller, ..Default::default() };
    let session = mesh.open(&asking, opening).await.unwrap();
    let listed: Vec<_> = session.opened.tools.iter().map(|tool| (&*tool.name, tool.approval_required)).collect();
    assert!(listed.contains(&("e_spend", true)) && listed.contains(&("e_run", false)), "{listed:?}");
    let verdict = async |turn: &str| {
        let claim =
            JudgeTurnRequest { session_id: session.id.clone(), turn_id: turn.into(), answer: "It is paid".into() };
        session.client.clone().judge_turn(claim).await.unwrap().get_ref().verdict()
    };
    let keyed = |turn: &str| CallToolRequest {
        idempotency_key: "once".into(),
        turn_id: turn.into(),
        ..session.request("e_spend", payment())
    };
    let pending = session.send(keyed("1")).await.unwrap();
    let id = pending.call_id.clone();
    assert_eq!((pending.outcome(), &structured(&pending)["call_id"]), (Outcome::Pending, &json!(id)));
    let again = session.send(keyed("1")).await.unwrap();
    assert_eq!((again.outcome(), again.replayed, &again.call_id), (Outcome::Pending, true, &id));
    assert_eq!(fetch(&session, &id, "1").await.unwrap().outcome(), Outcome::Pending);

    let other = Person::with_key(&mesh, &mesh.key(KeyKind::Backend, "acme", "").await);
    let refused = [
        Person::with_key(&mesh, &asking).named("user", "boss"),
        Person::with_key(&mesh, &mesh.key(KeyKind::Subject, "acme", "code:a").await).named("user", "boss"),
        other.named("user", ""),
        other.named("ai", "boss"),
        Person::owner(&mesh).await.named("machine", ""),
    ];
    for person in refused {
        assert_eq!(reason(person.approve(&id).await), Reason::PermissionDenied, "{:?}", person.1);
    }
    assert_eq!(payments(&mesh).await, 0);
    let approved = other.named("user", "boss").approve(&id).await.unwrap();
    assert_eq!(approved.approval.unwrap().decider.unwrap().user_id, "boss");

    assert_eq!([verdict("1").await, verdict("2").await], [Verdict::ClaimUnbacked; 2]);
    assert_eq!(reason(fetch(&mesh.session("acme", "code:b").await, &id, "2").await), Reason::PermissionDenied);
    assert_eq!(fetch(&session, &id, "2").await.unwrap().result_json, approved.result_json);
    let replay = session.send(keyed("3")).await.unwrap();
    assert_eq!(structured(&replay)["replies"][1], json!({"kind": "ai", "user_id": "7", "roles": ["guest"]}));
    let verdicts = [verdict("1").await, verdict("2").await, verdict("3").await];
    assert_eq!(verdicts, [Verdict::ClaimUnbacked, Verdict::Ok, Verdict::Ok]);
    assert_eq!(payments(&mesh).await, 1);
    let log = mesh.cli(&["audit", "--action", "approval.approve", "--json"]).await.json();
    assert_eq!(log["entries"][0]["caller"], json!({"kind": "user", "user_id": "boss"}));
}

#[tokio::test]
async fn the_gates_are_checked_again_on_approval() {
    let mesh = guarded(Mesh::builder(Shape::Up)).await;
    let (owner, session) = (Person::owner(&mesh).await, mesh.session("acme", "code:a").await);
    let id = ask(&session, payment()).await;
    for (change, refusal) in [
        ("capabilities: {e: {enabled: false}}", Reason::CapabilityDisabled),
        ("subjects: {'code:a': {role: idle}}", Reason::PermissionDenied),
        ("roles: {guest: {capabilities: [e/run]}}", Reason::PermissionDenied),
        ("subjects: {'code:a': {role: guest, config: {e: {most: 0}}}}", Reason::QuotaExhausted),
    ] {
        mesh.apply(&format!("tenant: acme\n{change}")).await;
        assert_eq!(reason(owner.approve(&id).await), refusal, "{change}");
        assert_eq!(owner.sees(&id).await.state(), ApprovalState::Pending, "{change}");
        mesh.apply(TENANT).await;
    }
    assert!(mesh.audit_text().await.contains("approval.reopen"));
    Admin::new(&mesh, "acme", "e").set("code:a", json!({"most": 1})).await.unwrap();
    // The session still has the role that its subject lost before the call.
    mesh.apply("tenant: acme\nsubjects: {'code:a': {role: idle}}").await;
    let demoted = ask(&session, payment()).await;
    assert_eq!(reason(owner.approve(&demoted).await), Reason::PermissionDenied);
    mesh.apply(TENANT).await;
    assert_eq!(payments(&mesh).await, 0);

    // Waiting takes no quota, and needs no open session.
    let second = ask(&session, payment()).await;
    session.client.clone().close_session(CloseSessionRequest { session_id: session.id.clone() }).await.unwrap();
    owner.approve(&id).await.unwrap();
    assert_eq!(reason(owner.approve(&second).await), Reason::QuotaExhausted);
    assert_eq!(mesh.session("acme", "code:a").await.refused("e_spend", payment()).await, Reason::QuotaExhausted);

    let key = mesh.key(KeyKind::Subject, "acme", "code:b").await;
    let id = ask(&mesh.open(&key, Default::default()).await.unwrap(), payment()).await;
    let made = mesh.cli(&["audit", "--subject", "code:b", "--action", "call", "--json"]).await.json();
    mesh.cli(&["keys", "revoke", made["entries"][0]["key_id"].as_str().unwrap()]).await.success();
    assert_eq!(reason(owner.approve(&id).await), Reason::PermissionDenied);
    let closing = CloseSessionsRequest { tenant: "acme".into(), subject: "code:b".into(), role: String::new() };
    session.client.clone().close_sessions(closing).await.unwrap();
    assert_eq!(owner.sees(&id).await.state(), ApprovalState::Expired);
    assert_eq!(owner.sees(&second).await.state(), ApprovalState::Pending);
    assert_eq!(payments(&mesh).await, 1);
}

#[tokio::test]
async fn pending_calls_are_bounded_outlive_a_restart_and_expire() {
    let mut mesh = guarded(Mesh::builder(Shape::Up)).await;
    let session = mesh.session("acme", "code:a").await;
    assert_eq!(session.refused("e_spend", json!({"text": "x".repeat(64 << 10)})).await, Reason::LimitExceeded);
    let answers = join_all((0..40).map(|_| session.call("e_spend", payment()))).await;
    let (stored, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    assert_eq!(refused.into_iter().map(reason).collect::<Vec<_>>(), [Reason::LimitExceeded; 8]);

    mesh.kill_all();
    mesh.set_env("CAPMESH_APPROVAL_TTL", "100ms");
    mesh.start().await;
    let (owner, session) = (Person::owner(&mesh).await, mesh.session("acme", "code:b").await);
    owner.approve(&stored[0].as_ref().unwrap().call_id).await.unwrap();
    let id = ask(&session, payment()).await;
    eventually("the call expires", async || fetch(&session, &id, "1").await.unwrap().code == "approval_expired").await;
    assert_eq!(reason(owner.approve(&id).await), Reason::Conflict);
    assert_eq!(payments(&mesh).await, 1);
}

#[tokio::test]
async fn an_approved_call_that_loses_its_registry_is_not_run_again() {
    let mut mesh = guarded(Mesh::builder(Shape::Up)).await;
    let steps = json!({"steps": [insert("payments", json!({})), {"until_stored": "never"}]});
    let id = ask(&mesh.session("acme", "code:a").await, steps).await;
    let (owner, approved) = (Person::owner(&mesh).await, id.clone());
    let approving = tokio::spawn(async move { owner.approve(&approved).await });
    eventually("the tool runs", async || payments(&mesh).await == 1).await;
    mesh.kill_all();
    approving.await.unwrap().unwrap_err();
    mesh.start().await;
    let owner = Person::owner(&mesh).await;
    assert_eq!(reason(owner.approve(&id).await), Reason::Conflict);
    eventually("its outcome is unknown", async || owner.sees(&id).await.outcome() == Outcome::Unknown).await;
    assert_eq!(reason(owner.approve(&id).await), Reason::Conflict);
    assert_eq!(payments(&mesh).await, 1);
}

#[tokio::test]
async fn the_cli_lists_approves_and_denies() {
    let mesh = guarded(Mesh::builder(Shape::Up)).await;
    let owner = mesh.key(KeyKind::Owner, "acme", "").await;
    let call = mesh.cli(&["call", "e_spend", &payment().to_string(), "--tenant", "acme", "--subject", "code:a"]).await;
    assert_eq!(call.code, Some(7), "{call:?}");
    let pending: Value = serde_json::from_str(&call.stdout).unwrap();
    let id = pending["call_id"].as_str().unwrap();
    let table = mesh.cli_as(&owner, &["approvals", "list"]).await.success();
    assert!(
        [id, "code:a", "e/spend", "pending", "9007199254740993"].iter().all(|cell| table.contains(cell)),
        "{table}"
    );
    assert!(mesh.cli(&["approvals", "approve", id]).await.failure().contains("use another key"));
    assert_eq!(mesh.cli_as(&owner, &["approvals", "approve", id]).await.json()["replies"][1]["kind"], "ai");

    let session = mesh.session("acme", "code:a").await;
    let id = ask(&session, payment()).await;
    mesh.cli_as(&owner, &["approvals", "deny", &id, "--note", "Too dear."]).await.success();
    assert!(mesh.cli_as(&owner, &["approvals", "approve", &id]).await.failure().contains("has been denied"));
    let denied = fetch(&session, &id, "1").await.unwrap();
    assert_eq!((denied.outcome(), &*denied.code), (Outcome::Conflict, "approval_denied"));
    assert!(denied.message.ends_with("Too dear."), "{denied:?}");
    assert_eq!(mesh.cli(&["approvals", "show", &id, "--json"]).await.json()["approval"]["note"], "Too dear.");
    assert_eq!(mesh.cli(&["approvals", "list", "--json"]).await.json()["approvals"], json!([]));
    assert_eq!(mesh.cli(&["approvals", "list", "--all"]).await.success().lines().count(), 3);
    assert_eq!(payments(&mesh).await, 1);
}
