//! Calls that run on after their request.

use std::time::Duration;

use capmesh_platform::{client, time::wire_duration};
use capmesh_proto::registry::v1::{session_service_client::SessionServiceClient, *};
use futures::future::join_all;
use tonic::Status;

use super::{daily_quota, ended, read, texts, worker};
use crate::{errand::Errand, harness::*, policy::events, unruly::*};

in_both_shapes!(a_call_runs_past_its_usual_timeout_reports_progress_and_can_be_cancelled);
in_one_process!(
    a_start_passes_every_check_and_a_key_starts_once,
    background_calls_take_no_place_from_short_ones,
    children_with_a_folder_keep_to_the_bound_on_background_children,
    an_approved_call_runs_in_the_background,
    losing_the_right_to_a_call_cancels_it,
    a_call_that_outlasts_its_session_still_calls_other_tools,
    rest_starts_reads_and_cancels,
);

fn for_long(tag: &str) -> Value {
    json!({"seconds": 600, "tag": tag})
}

async fn cancel(session: &Session, call_id: &str) -> Result<(), Status> {
    let request = CancelCallRequest { call_id: call_id.into(), session_id: session.id.clone() };
    session.client.clone().cancel_call(request).await.map(drop)
}

/// Gives its id once the tool has it.
async fn running(session: &Session, tool: &str) -> String {
    let id = session.start(tool, for_long("")).await.unwrap().call_id;
    eventually("it reports progress", async || read(session, &id, 0).await.unwrap().progress.is_some()).await;
    id
}

async fn a_call_runs_past_its_usual_timeout_reports_progress_and_can_be_cancelled(shape: Shape) {
    let keys = json!({"transport": {"timeout_s": 1}, "claim_gate": {"tool": "wait", "phrases": ["finished"]}});
    let mesh = start(worker(Mesh::builder(shape), "old", keys)).await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let started = ann.start("w_wait", json!({"seconds": 2})).await.unwrap();
    assert_eq!(started.outcome(), Outcome::Running);
    let done = ended(&ann, &started.call_id).await;
    assert_eq!((done.outcome(), texts(&done.result_json)), (Outcome::Succeeded, vec!["done".into()]));
    let request = JudgeTurnRequest { session_id: ann.id.clone(), turn_id: "later".into(), answer: "Finished.".into() };
    assert_eq!(ann.client.clone().judge_turn(request).await.unwrap().get_ref().verdict(), Verdict::Ok);
    cancel(&ann, &started.call_id).await.unwrap();
    assert_eq!(read(&ann, &started.call_id, 0).await.unwrap().outcome(), Outcome::Succeeded);

    let id = running(&ann, "w_wait").await;
    let progress = ToolProgress { progress: 1.0, total: Some(2.0), message: "halfway".into() };
    assert_eq!(read(&ann, &id, 0).await.unwrap().progress, Some(progress));
    assert_eq!([reason(read(&bob, &id, 0).await), reason(cancel(&bob, &id).await)], [Reason::PermissionDenied; 2]);
    cancel(&ann, &id).await.unwrap();
    let cancelled = ended(&ann, &id).await;
    assert_eq!((cancelled.outcome(), &*cancelled.reason), (Outcome::Unknown, "CANCELLED"));
    logged(&mesh, "w", "call cancelled").await;

    let brief = StartCallRequest { timeout: wire_duration(Duration::from_secs(1)), ..Default::default() };
    let late = ended(&ann, &ann.start_with("w_wait", for_long(""), brief).await.unwrap().call_id).await;
    assert_eq!((late.outcome(), &*late.reason), (Outcome::Unknown, "TIMEOUT"));
    eventually("each end is announced", async || events(&mesh, "call.finished").await.len() == 3).await;
    assert_eq!(events(&mesh, "call.finished").await[0]["call_id"], started.call_id);
}

async fn a_start_passes_every_check_and_a_key_starts_once(shape: Shape) {
    let mesh = worker(Mesh::builder(shape), "old", daily_quota(2)).start().await;
    mesh.apply("{tenant: acme, rules: [{tool: w, when: 'has(args.say)', then: deny}]}").await;
    let ann = mesh.session("acme", "user:ann").await;
    assert_eq!(reason(ann.start("w_wait", json!({"say": "x"})).await), Reason::RuleDenied);
    assert_eq!(reason(ann.start("w_none", json!({})).await), Reason::UnknownTool);

    let keyed = |key: &str| StartCallRequest { idempotency_key: key.into(), ..Default::default() };
    let starts = join_all((0..8).map(|_| ann.start_with("w_wait", for_long("once"), keyed("a")))).await;
    let starts = Vec::from_iter(starts.into_iter().map(Result::unwrap));
    assert!(starts.iter().all(|each| each.call_id == starts[0].call_id && each.outcome() == Outcome::Running));
    assert_eq!(starts.iter().filter(|each| !each.replayed).count(), 1);
    assert_eq!(reason(ann.start_with("w_wait", json!({}), keyed("a")).await), Reason::IdempotencyMismatch);

    let short = ann.start_with("w_wait", json!({}), keyed("b")).await.unwrap();
    ended(&ann, &short.call_id).await;
    let again = ann.start_with("w_wait", json!({}), keyed("b")).await.unwrap();
    assert!(again.replayed && again.call_id == short.call_id && texts(&again.result_json) == ["done"]);
    assert_eq!(reason(ann.start("w_wait", json!({})).await), Reason::QuotaExhausted);
    assert_eq!(log(&mesh, "", "w").await.matches("running wait once").count(), 1);
    cancel(&ann, &starts[0].call_id).await.unwrap();
}

async fn background_calls_take_no_place_from_short_ones(shape: Shape) {
    let one = ["CAPMESH_TENANT_CALLS", "CAPMESH_TENANT_CHILDREN", "CAPMESH_MAX_CHILDREN", "CAPMESH_TENANT_REQUESTS"];
    let builder = one
        .into_iter()
        .fold(Mesh::builder(shape), |builder, name| builder.env(name, if name.ends_with("REQUESTS") { 4 } else { 1 }));
    let mesh = start(worker(builder, "old", json!({}))).await;
    let (ann, other) = (mesh.session("acme", "user:ann").await, mesh.session("bolt", "user:ann").await);
    let mut ids = vec![running(&ann, "w_block").await];
    for (subject, count) in [("user:ann", 15), ("user:bob", 16), ("user:eve", 16), ("user:max", 16)] {
        let session = mesh.session("acme", subject).await;
        for _ in 0..count {
            ids.push(session.start("w_wait", for_long("")).await.unwrap().call_id);
        }
        let limit =
            if ids.len() < 64 { "16 background calls for one subject" } else { "64 background calls for one tenant" };
        assert!(session.start("w_wait", json!({})).await.unwrap_err().message().contains(limit));
    }
    assert_eq!(ann.ok("w_wait", json!({})).await, "done");
    assert_eq!(
        ended(&other, &other.start("w_wait", json!({})).await.unwrap().call_id).await.outcome(),
        Outcome::Succeeded
    );
    assert_eq!(read(&ann, &ids[0], 0).await.unwrap().outcome(), Outcome::Running);
}

async fn children_with_a_folder_keep_to_the_bound_on_background_children(shape: Shape) {
    let builder =
        Mesh::builder(shape).env("CAPMESH_TENANT_BACKGROUND_CHILDREN", 1).env("CAPMESH_MAX_BACKGROUND_CHILDREN", 2);
    let mesh = start(worker(builder, "old", json!({"transport": {"sandbox": {"workspace": true}}}))).await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    for session in [&ann, &bob] {
        session.ok("w_wait", json!({})).await;
    }
    let (first, second) =
        (running(&ann, "w_wait").await, bob.start("w_wait", for_long("second")).await.unwrap().call_id);
    running(&mesh.session("bolt", "user:ann").await, "w_wait").await;
    assert!(!log(&mesh, "", "w").await.contains("running wait second"));
    cancel(&ann, &first).await.unwrap();
    eventually("the second has its turn", async || read(&bob, &second, 0).await.unwrap().progress.is_some()).await;
}

async fn an_approved_call_runs_in_the_background(shape: Shape) {
    let mesh = worker(Mesh::builder(shape), "old", json!({"transport": {"timeout_s": 1}})).start().await;
    mesh.apply("{tenant: acme, rules: [{tool: w, then: approve}]}").await;
    let (ann, owner) = (mesh.session("acme", "user:ann").await, mesh.key(KeyKind::Owner, "acme", "").await);
    let mut ids = Vec::new();
    for seconds in [2, 600, 600] {
        let held = ann.start("w_wait", json!({"seconds": seconds})).await.unwrap();
        assert_eq!(held.outcome(), Outcome::Pending);
        ids.push(held.call_id);
    }
    cancel(&ann, &ids[2]).await.unwrap();
    assert!(mesh.cli_as(&owner, &["approvals", "approve", &ids[2]]).await.failure().contains("expired"));
    for id in &ids[..2] {
        mesh.cli_as(&owner, &["approvals", "approve", id]).await.success();
    }
    assert_eq!(texts(&ended(&ann, &ids[0]).await.result_json), ["done"]);
    assert_eq!(read(&ann, &ids[1], 0).await.unwrap().outcome(), Outcome::Running);
    cancel(&ann, &ids[1]).await.unwrap();
    assert_eq!(ended(&ann, &ids[1]).await.reason, "CANCELLED");
}

async fn losing_the_right_to_a_call_cancels_it(shape: Shape) {
    let mesh = start(worker(Mesh::builder(shape), "old", json!({}))).await;
    let request = CreateKeyRequest { kind: KeyKind::Backend.into(), tenant: "acme".into(), ..Default::default() };
    let created = mesh.access(&mesh.admin_key()).create_key(request).await.unwrap().into_inner();
    let mut by_key = mesh
        .open(&created.secret, OpenSessionRequest { subject: "user:ann".into(), ..Default::default() })
        .await
        .unwrap();
    // The admin's key makes the call, in the backend's session.
    by_key.client = mesh.sessions(&mesh.admin_key());
    let (bob, eve) = (mesh.session("acme", "user:bob").await, mesh.session("acme", "user:eve").await);
    let ids = [running(&by_key, "w_wait").await, running(&bob, "w_wait").await, running(&eve, "w_wait").await];

    let mut admin = mesh.sessions(&mesh.admin_key());
    mesh.access(&mesh.admin_key()).revoke_key(RevokeKeyRequest { key_id: created.key.unwrap().id }).await.unwrap();
    admin
        .close_sessions(CloseSessionsRequest { tenant: "acme".into(), subject: "user:bob".into(), role: String::new() })
        .await
        .unwrap();
    admin.close_session(CloseSessionRequest { session_id: eve.id.clone() }).await.unwrap();
    for (subject, id) in ["user:ann", "user:bob"].into_iter().zip(&ids) {
        assert_eq!(ended(&mesh.session("acme", subject).await, id).await.reason, "CANCELLED");
    }
    assert_eq!(read(&mesh.session("acme", "user:eve").await, &ids[2], 0).await.unwrap().outcome(), Outcome::Running);
}

async fn a_call_that_outlasts_its_session_still_calls_other_tools(shape: Shape) {
    let front = Errand::new("front").host_ops(&["capability.invoke"]).with("calls", json!(["w"]));
    let mesh = start(worker(Mesh::builder(shape).errand(&front), "old", json!({}))).await;
    let (tenant, subject, ttl) = ("acme".into(), "user:ann".into(), wire_duration(Duration::from_secs(3)));
    let brief =
        mesh.open(&mesh.admin_key(), OpenSessionRequest { tenant, subject, ttl, ..Default::default() }).await.unwrap();
    let invoke = |arguments| json!({"op": "capability.invoke", "tool": "w_wait", "arguments": arguments});
    let started = brief
        .start("front_run", json!({"steps": [invoke(json!({"seconds": 4})), invoke(json!({"say": "second"}))]}))
        .await
        .unwrap();
    brief.client.clone().close_session(CloseSessionRequest { session_id: brief.id.clone() }).await.unwrap();
    let done = ended(&mesh.session("acme", "user:ann").await, &started.call_id).await;
    assert!(done.result_json.contains("second") && brief.get().await.is_err(), "{done:?}");
}

async fn rest_starts_reads_and_cancels(shape: Shape) {
    let mesh = start(worker(Mesh::builder(shape).gateway(), "old", json!({}))).await;
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    let started =
        http.with("prefer", "respond-async").rest("w", "wait", json!({"seconds": 1, "say": "{\"a\": 1}"})).await;
    assert_eq!((started.status, &started.json()["status"]), (202, &json!("running")));
    assert_eq!(http.get(&format!("{}?wait=60", started.header("location"))).await.json(), json!({"a": 1}));

    let long = http.with("prefer", "respond-async").rest("w", "wait", for_long("")).await;
    let place = long.header("location");
    eventually("it reports progress", async || http.get(place).await.json()["progress"]["message"] == "halfway").await;
    assert_eq!(mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:bob").await).get(place).await.status, 403);
    assert_eq!(Answer::to(http.request("DELETE", place)).await.status, 202);
    let cancelled = http.get(&format!("{place}?wait=60")).await;
    assert_eq!((cancelled.status, &cancelled.json()["reason"]), (502, &json!("CANCELLED")));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn any_replica_reads_and_cancels_and_a_call_whose_host_dies_is_unknown() {
    let mut mesh = start(worker(Mesh::builder(Shape::Split), "old", json!({}))).await;
    let (mut replica, link) = mesh.replica(Service::Registry).await;
    let here = mesh.session("acme", "user:ann").await;
    let there = Session { client: client!(SessionServiceClient, link), ..here.clone() };
    let id = running(&there, "w_wait").await;
    cancel(&here, &id).await.unwrap();
    assert_eq!(ended(&here, &id).await.reason, "CANCELLED");

    let keyed = StartCallRequest { idempotency_key: "k".into(), ..Default::default() };
    let id = there.start_with("w_wait", for_long("lost"), keyed.clone()).await.unwrap().call_id;
    logged(&mesh, "w", "running wait lost").await;
    replica.kill().await.unwrap();
    assert_eq!(ended(&here, &id).await.outcome(), Outcome::Unknown);
    assert_eq!(here.start_with("w_wait", for_long("lost"), keyed).await.unwrap().outcome(), Outcome::Unknown);
    eventually("its end is announced", async || {
        events(&mesh, "call.finished").await.iter().any(|it| it["call_id"] == id)
    })
    .await;

    let id = running(&here, "w_wait").await;
    mesh.kill(Service::Supervisor).await;
    let lost = ended(&here, &id).await;
    assert_eq!((lost.outcome(), &*lost.reason), (Outcome::Unknown, "CAPABILITY_CRASHED"));
}
