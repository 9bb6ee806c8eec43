//! `capability.invoke` and `audit.record`.

use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{CallToolRequest, JudgeTurnRequest, OpenSessionRequest, Verdict},
};
use futures::future::join_all;

use crate::{
    errand::{Admin, Errand, assert_op_error, insert},
    harness::*,
};

in_both_shapes!(a_nested_call_passes_the_whole_pipeline_as_the_same_caller);

fn calling(id: &str, calls: &[&str]) -> Errand {
    Errand::new(id).host_ops(&["capability.invoke", "capstore.insert", "capstore.count"]).with("calls", json!(calls))
}

fn invoke(tool: &str, steps: &[Value]) -> Value {
    json!({"op": "capability.invoke", "tool": tool, "arguments": {"steps": steps}})
}

/// The reply to the first step of a nested call that must have succeeded.
#[track_caller]
fn inner(reply: &Value) -> Value {
    assert_eq!(reply["outcome"], "succeeded", "{reply}");
    serde_json::from_str::<Value>(reply["result"]["content"][0]["text"].as_str().unwrap()).unwrap()["replies"][0].take()
}

async fn a_nested_call_passes_the_whole_pipeline_as_the_same_caller(shape: Shape) {
    let back = Errand::new("back")
        .with("acl", json!("role_granted"))
        .with("code_config", json!([{"key": "most", "type": "int", "default": 1}]))
        .with("quotas", json!([{"config_key": "most", "per": "call", "tools": ["spend"]}]))
        .with("claim_gate", json!({"tool": "spend", "phrases": ["it is paid"]}));
    let vault = Errand::new("vault").with("visitor_tools", json!([{"name": "run", "approval": "required"}]));
    let front = calling("front", &["back/run", "back_spend", "vault"]);
    let mesh = Mesh::builder(shape).errand(&front).errand(&back).errand(&vault).start().await;
    mesh.apply("{tenant: acme, roles: {guest: {capabilities: [back]}}, subjects: {'user:7': {role: guest}}}").await;
    let caller = Some(Caller { kind: "user".into(), user_id: "7".into() });
    let opening = OpenSessionRequest { tenant: "acme".into(), subject: "user:7".into(), caller, ..Default::default() };
    let session = mesh.open(&mesh.admin_key(), opening).await.unwrap();
    let step = async |step: Value| session.step("front_run", step).await;

    let who = step(invoke("back_run", &[json!({"session": "caller"})])).await;
    assert_eq!(inner(&who), json!({"kind": "user", "user_id": "7", "roles": ["guest"]}));
    for beyond in ["back_look", "back/look", "nothing"] {
        assert_op_error(&step(invoke(beyond, &[])).await, "not_declared", "`calls`");
    }
    let stranger = mesh.session("acme", "code:b").await;
    assert_op_error(&stranger.step("front_run", invoke("back/run", &[])).await, "permission_denied", "no role");
    let conflict = json!({"op": "capability.invoke", "tool": "back/run", "arguments": {"result": {"conflict": "x"}}});
    assert_eq!(step(conflict).await["outcome"], "conflict");

    let mut pay = invoke("back/spend", &[insert("payments", json!({}))]);
    pay["key"] = "once".into();
    let turn = CallToolRequest { turn_id: "1".into(), ..session.request("front_run", json!({"steps": [pay]})) };
    let outer = session.send(turn).await.unwrap();
    let (first, again) = (structured(&outer)["replies"][0].take(), step(pay).await);
    assert_eq!((&again["replayed"], &again["call_id"]), (&json!(true), &first["call_id"]));
    assert_op_error(&step(invoke("back/spend", &[])).await, "quota_exhausted", "most");
    let payments = Admin::new(&mesh, "acme", "back").records("payments").await;
    assert_eq!(payments.iter().map(|payment| &*payment.subject).collect::<Vec<_>>(), ["user:7"]);
    let claim = JudgeTurnRequest { session_id: session.id.clone(), turn_id: "1".into(), answer: "It is paid".into() };
    assert_eq!(session.client.clone().judge_turn(claim).await.unwrap().get_ref().verdict(), Verdict::Ok);
    assert!(mesh.audit_text().await.contains(&format!(r#"invoked_by\":\"{}"#, outer.call_id)));

    assert_eq!(step(invoke("vault/run", &[insert("opened", json!({}))])).await["outcome"], "pending");
    assert!(Admin::new(&mesh, "acme", "vault").records("opened").await.is_empty());
}

#[tokio::test]
async fn nested_calls_neither_cycle_nor_wait_for_their_own_callers() {
    let ids = ["a", "b", "c", "d", "e", "f"];
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_TENANT_CALLS", 2).env("CAPMESH_POOL_SIZE", 1);
    let builder = builder.env("CAPMESH_TENANT_CHILDREN", 4);
    let mesh = ids.iter().fold(builder, |builder, id| builder.errand(&calling(id, &ids))).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "code:a").await;

    assert_op_error(&session.step("a_run", invoke("a_look", &[])).await, "call_cycle", "a, a");
    let round = session.step("a_run", invoke("b_run", &[invoke("a_run", &[])])).await;
    assert_op_error(&inner(&round), "call_cycle", "a, b, a");

    let crossed = [("a_run", "b_run"), ("b_run", "a_run")].repeat(2).into_iter();
    for [_, reply] in
        join_all(crossed.map(|(from, to)| session.steps(from, [json!({"sleep": 0.1}), invoke(to, &[])]))).await
    {
        assert_eq!(reply["outcome"], "succeeded", "{reply}");
    }

    let chain = ids[1..].iter().rev().fold(json!({"sleep": 0}), |step, id| invoke(&format!("{id}_run"), &[step]));
    let deepest = (0..4).fold(session.step("a_run", chain).await, |reply, _| inner(&reply));
    assert_op_error(&deepest, "limit_exceeded", "limit of 4");
}

#[tokio::test]
async fn a_nested_call_ends_with_the_outer_one() {
    let front = calling("front", &["back"]).with("transport.timeout_s", json!(2));
    // Its own timeout is beyond the test's patience.
    let back = Errand::new("back").with("transport.timeout_s", json!(600));
    let mesh = Mesh::builder(Shape::Up).errand(&front).errand(&back).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "code:a").await;
    let endless = json!({"steps": [invoke("back_run", &[json!({"sleep": 600})]), {"sleep": 1}]});
    assert_eq!(session.refused("front_run", endless).await, Reason::Timeout);
    let ended = wait_for("the nested call ends", async || {
        let log = mesh.cli(&["audit", "--capability", "back", "--action", "call", "--json"]).await.json();
        log["entries"][0]["result"].as_str().map(str::to_owned)
    });
    assert!(["TIMEOUT", "CANCELLED"].contains(&&*ended.await));
}

#[tokio::test]
async fn an_audit_entry_has_the_childs_words_and_the_hosts_account_of_who_acted() {
    let mut mesh = Mesh::builder(Shape::Up).errand(&Errand::new("e").host_ops(&["audit.record"])).start().await;
    mesh.apply("tenant: acme").await;
    let record = |action: &str, detail: Value| json!({"op": "audit.record", "action": action, "target": "invoice 4", "detail": detail, "subject_id": "b"});
    let steps = [
        record("key.create", json!({"cents": 9_007_199_254_740_993_u64})),
        json!({"session": "call_id"}),
        record("other:key.create", json!(null)),
        record("long", json!("x".repeat(16 << 10))),
        json!({"op": "audit.record"}),
    ];
    let [done, call_id, foreign, long, bare] = mesh.session("acme", "code:a").await.steps("e_run", steps).await;
    assert_eq!(done, json!({}));
    assert_op_error(&foreign, "invalid", "`action`");
    assert_op_error(&long, "invalid", "16384");
    assert_op_error(&bare, "invalid", "action");

    mesh.kill_all();
    mesh.start().await;
    let log = mesh.cli(&["audit", "--tenant", "acme", "--action", "e:key.create", "--json"]).await.json();
    let [entry] = &log["entries"].as_array().unwrap()[..] else { panic!("{log}") };
    assert_eq!((&entry["subject"], &entry["caller"]["kind"]), (&json!("code:a"), &json!("ai")));
    assert_eq!(
        serde_json::from_str::<Value>(entry["detail_json"].as_str().unwrap()).unwrap(),
        json!({"call_id": call_id, "target": "invoice 4", "detail": {"cents": 9_007_199_254_740_993_u64}})
    );
}
