//! Servers that misbehave as real ones do, and the pool that runs them.

use std::{collections::HashSet, time::Duration};

use capmesh_proto::registry::v1::{CallToolRequest, CapabilityStatus, GetPromptRequest, ReadResourceRequest};
use futures::{FutureExt, future::join_all};

use crate::{harness::*, unruly::*};

in_both_eras!(
    noise_on_stdout_goes_to_the_log_and_gets_no_answer,
    a_flood_on_stderr_stalls_nothing_and_its_tail_is_kept,
    a_large_reply_arrives_whole_and_one_past_the_limit_is_refused,
    a_crash_fails_its_call_once_and_the_next_gets_a_new_child,
    a_server_that_cannot_start_is_unavailable_with_the_cause,
    a_call_without_an_answer_times_out_and_is_cancelled,
    parallel_first_calls_share_the_pool,
    nothing_outlives_its_child_or_the_supervisor,
    every_page_of_tools_is_read_and_endless_paging_fails,
    numbers_and_unknown_fields_pass_unchanged,
    parallel_callers_each_get_their_own_reply,
    progress_reaches_the_caller_and_cancelling_reaches_the_right_call,
    a_changed_tool_list_is_relayed,
    resources_and_prompts_are_relayed,
);

fn mode(era: &str, mode: &str) -> Value {
    json!({"env": {"ERA": era, "MODE": mode}})
}

fn with_host_ops(mut transport: Value) -> Value {
    transport["sandbox"] = json!({"host_ops": ["capstore.insert", "capstore.count"]});
    transport
}

async fn noise_on_stdout_goes_to_the_log_and_gets_no_answer(era: &str) {
    let (mesh, session) = alone(mode(era, "chatty")).await;
    instance(&session, "u").await;
    let received = session.ok("u_whoami", json!({})).await["received"].take();
    assert!(received.as_array().unwrap().iter().all(Value::is_string), "something was written back: {received}");
    let log = log(&mesh, "acme", "u").await;
    for line in ["stdout: Welcome!", "a log line", "stdout: \u{fffd}\u{fffd} bad"] {
        assert!(log.contains(line), "{line} in {log}");
    }
}

async fn a_flood_on_stderr_stalls_nothing_and_its_tail_is_kept(era: &str) {
    let (mesh, session) = alone(mode(era, "")).await;
    session.ok("u_noisy", json!({"size": 256 << 10})).await;
    let status = session.call("u_crash", json!({})).await.unwrap_err();
    assert!(status.message().ends_with("noise\nabout to crash"), "{status}");
    let kept = log(&mesh, "acme", "u").await.len();
    assert!((32 << 10..=64 << 10).contains(&kept), "{kept}");
}

async fn a_large_reply_arrives_whole_and_one_past_the_limit_is_refused(era: &str) {
    let (_mesh, session) = alone(mode(era, "")).await;
    assert!(session.ok("u_big", json!({"size": 8 << 20})).await == "x".repeat(8 << 20));
    let refused = session.call("u_big", json!({"size": 17 << 20})).await;
    assert!(refused.as_ref().is_err_and(|status| status.message().contains("limit of 16 MiB")));
    assert_eq!(reason(refused), Reason::LimitExceeded);
    assert_eq!(session.ok("u_big", json!({"size": 2})).await, "xx");
}

async fn a_crash_fails_its_call_once_and_the_next_gets_a_new_child(era: &str) {
    let (mesh, session) = alone(mode(era, "")).await;
    let first = instance(&session, "u").await;
    let crashed = session.call("u_crash", json!({})).await;
    assert!(crashed.as_ref().is_err_and(|status| status.message().contains("exited with status 3")), "{crashed:?}");
    assert_eq!(reason(crashed), Reason::CapabilityCrashed);
    assert_ne!(instance(&session, "u").await, first);
    assert_eq!(log(&mesh, "acme", "u").await.matches("stderr: about to crash").count(), 1);
}

async fn a_server_that_cannot_start_is_unavailable_with_the_cause(era: &str) {
    let builder = add(Mesh::builder(Shape::Up), "good", mode(era, ""));
    let builder = add(add(builder, "dies", mode(era, "dies")), "missing", json!({"command": "no-such-program"}));
    let mesh = start(builder).await;
    for (id, cause) in [("dies", "status 2; its stderr ends: cannot find my settings"), ("missing", "no-such-program")]
    {
        let info = info(&mesh, id).await;
        assert_eq!(info.status(), CapabilityStatus::Unavailable);
        assert!(info.problem.contains(cause), "{}", info.problem);
    }
    instance(&mesh.session("acme", "user:a").await, "good").await;
}

#[tokio::test]
async fn a_server_that_never_greets_is_unavailable() {
    let mesh = start(add(Mesh::builder(Shape::Up).env("CAPMESH_START_TIMEOUT", "1s"), "u", mode("old", "mute"))).await;
    eventually("it is given up", async || info(&mesh, "u").await.problem.contains("did not answer within 1s")).await;
}

#[tokio::test]
async fn failed_starts_back_off_for_one_tenant_only() {
    let (mesh, _) = alone(json!({"secrets": {"TOKEN": "{token}"}})).await;
    for tenant in ["acme", "bolt"] {
        set_token(&mesh, tenant, "u", "right-token").await;
    }
    let (acme, bolt) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    instance(&acme, "u").await;
    set_token(&mesh, "acme", "u", "wrong-token").await;
    for _ in 0..40 {
        assert!(acme.call("u_whoami", json!({})).await.is_err());
    }
    let starts = log(&mesh, "acme", "u").await.matches("host: cannot start").count();
    assert!((1..12).contains(&starts), "{starts}");
    instance(&bolt, "u").await;
    set_token(&mesh, "acme", "u", "right-token").await;
    eventually("it starts again", async || acme.call("u_whoami", json!({})).await.is_ok()).await;
}

async fn a_call_without_an_answer_times_out_and_is_cancelled(era: &str) {
    let mut transport = with_host_ops(mode(era, ""));
    transport["timeout_s"] = json!(3);
    let (mesh, session) = alone(transport).await;
    for answer in [false, true] {
        let before = instance(&session, "u").await;
        let tag = format!("answer={answer}");
        assert_eq!(session.refused("u_hang", json!({"tag": tag, "answer": answer})).await, Reason::Timeout);
        logged(&mesh, "u", &format!("cancelled {tag}")).await;
        eventually("the child is gone", async || sandboxed(&mesh).is_empty()).await;
        assert_ne!(instance(&session, "u").await, before);
    }
}

#[tokio::test]
async fn a_cancelled_call_that_never_ends_spares_its_neighbours() {
    let (mesh, session) = alone(mode("old", "")).await;
    let first = instance(&session, "u").await;
    let mut neighbour = hanging(&session, "u", "neighbour").await;
    tokio::select! {
        ended = session.call("u_hang", json!({"tag": "stuck"})) => panic!("{ended:?}"),
        () = logged(&mesh, "u", "hanging stuck") => {}
    }
    eventually("new calls go to a new child", async || instance(&session, "u").await != first).await;
    assert!(neighbour.message().now_or_never().is_none());
    // Only a child that still runs can tell of this.
    drop(neighbour);
    logged(&mesh, "u", "cancelled neighbour").await;
    eventually("the old child ends with its last call", async || sandboxed(&mesh).len() == 3).await;
}

#[tokio::test]
async fn an_op_begun_in_one_call_is_not_served_under_the_next() {
    let mesh =
        start(add(Mesh::builder(Shape::Up).env("CAPMESH_POOL_SIZE", 1), "u", with_host_ops(mode("old", "")))).await;
    let (first, next) = (mesh.session("acme", "user:a").await, mesh.session("acme", "user:b").await);
    let insert = r#"{"op": "capstore.insert", "collection": "c", "doc": {}}"#;
    first.ok("u_op", json!({"text": insert, "read": false})).await;
    assert_eq!(next.ok("u_op", json!({"text": "\n"})).await["reply"]["code"], "no_call");
    let count = json!({"text": "{\"op\": \"capstore.count\", \"collection\": \"c\"}\n"});
    assert_eq!(next.ok("u_op", count.clone()).await["reply"]["count"], 0);
    assert!(next.ok("u_op", json!({"text": format!("{insert}\n")})).await["reply"]["id"].is_string());
    assert_eq!(next.ok("u_op", count).await["reply"]["count"], 1);
    assert_eq!(next.ok("u_op", json!({"text": "not json\n"})).await["reply"]["code"], "invalid");
}

#[tokio::test]
async fn a_multiplexed_op_needs_the_token_of_a_call_in_flight() {
    let mut transport = with_host_ops(mode("old", ""));
    transport["multiplex"] = json!(true);
    let (_mesh, session) = alone(transport).await;
    let meta = session.ok("u_whoami", json!({})).await["meta"].take();
    assert_eq!(meta["capmesh/session"], meta["standmeet/session"]);
    let told = &meta["capmesh/session"];
    assert_eq!(
        [&told["owner_id"], &told["subject_kind"], &told["subject_id"], &told["mode"]],
        ["acme", "user", "a", "api"]
    );
    let count = async |token: &str| {
        let line = format!("json.dumps(dict(op='capstore.count', collection='c', call_token={token})) + '\\n'");
        let code = format!("import json, __main__\nvalue = __main__.op(call, {line})['reply']");
        run(&session, "u", &code).await["value"].take()
    };
    assert_eq!(count("call.meta['capmesh/session']['call_token']").await, json!({"count": 0}));
    assert_eq!(count(&told["call_token"].to_string()).await["code"], "no_call");
    assert_eq!(count("None").await["code"], "no_call");
}

async fn parallel_first_calls_share_the_pool(era: &str) {
    let builder = add(Mesh::builder(Shape::Up), "pooled", with_host_ops(mode(era, "slow")));
    let mesh = start(add(builder, "shared", mode(era, "slow"))).await;
    let session = mesh.session("acme", "user:a").await;
    for (id, most) in [("pooled", 4), ("shared", 1)] {
        let children: HashSet<_> = join_all((0..50).map(|_| instance(&session, id))).await.into_iter().collect();
        let started = log(&mesh, "acme", id).await.matches("stderr: started").count();
        assert!(children.len() <= started && started <= most, "{id}: {started} for {children:?}");
    }
}

async fn nothing_outlives_its_child_or_the_supervisor(era: &str) {
    let mut mesh = start(add(Mesh::builder(Shape::Up), "u", mode(era, ""))).await;
    for ending in ["crash", "kill -9", "SIGTERM"] {
        mesh.start().await;
        let session = mesh.session("acme", "user:a").await;
        session.ok("u_worker", json!({})).await;
        let processes = sandboxed(&mesh);
        assert!(processes.len() >= 4, "bwrap twice, the server and its worker: {processes:?}");
        match ending {
            "crash" => assert_eq!(session.refused("u_crash", json!({})).await, Reason::CapabilityCrashed),
            "kill -9" => mesh.kill(Service::Supervisor).await,
            _ => mesh.stop().await,
        }
        eventually(&format!("all end with {ending}"), async || !processes.iter().copied().any(is_running)).await;
    }
}

/// Longer than the runtime keeps an idle thread, whose end would take its children along.
#[tokio::test]
async fn an_idle_child_stays_the_same_process() {
    let (_mesh, session) = alone(mode("old", "")).await;
    let first = instance(&session, "u").await;
    tokio::time::sleep(Duration::from_secs(30)).await;
    assert_eq!(instance(&session, "u").await, first);
}

async fn every_page_of_tools_is_read_and_endless_paging_fails(era: &str) {
    let modes = ["whole", "paged", "stuck", "endless"];
    let mesh = start(modes.iter().fold(Mesh::builder(Shape::Up), |builder, id| add(builder, id, mode(era, id)))).await;
    let whole = info(&mesh, "whole").await.tools;
    assert!(whole.len() > 3);
    assert_eq!(info(&mesh, "paged").await.tools, whole);
    for (id, cause) in [("stuck", "the same cursor twice"), ("endless", "limit of 1000 pages")] {
        eventually(cause, async || info(&mesh, id).await.problem.contains(cause)).await;
    }
}

async fn numbers_and_unknown_fields_pass_unchanged(era: &str) {
    let (_mesh, session) = alone(mode(era, "")).await;
    let arguments_json = "{\"n\":\n 9007199254740993}".to_owned();
    let request = CallToolRequest { arguments_json, ..session.request("u_echo", json!({})) };
    let result = session.send(request).await.unwrap().result_json;
    for part in ["9007199254740993", "\"novel\"", "\"novelty\""] {
        assert!(result.contains(part), "{part} in {result}");
    }
    let past_64_bits = session.call("u_run", json!({"code": "value = 10**24 + 1"})).await.unwrap().result_json;
    assert!(past_64_bits.contains("1000000000000000000000001"), "{past_64_bits}");
}

async fn parallel_callers_each_get_their_own_reply(era: &str) {
    let (mesh, first) = alone(mode(era, "")).await;
    let sessions = [first, mesh.session("acme", "user:b").await];
    let code = |n: usize| format!("time.sleep({}); value = {n}", (20 - n) as f64 / 50.0);
    let replies = join_all((0..20).map(async |n| run(&sessions[n % 2], "u", &code(n)).await["value"].take())).await;
    assert_eq!(replies, (0..20).collect::<Vec<_>>());
}

async fn progress_reaches_the_caller_and_cancelling_reaches_the_right_call(era: &str) {
    let (mesh, session) = alone(mode(era, "")).await;
    let (first, second) = (hanging(&session, "u", "first").await, hanging(&session, "u", "second").await);
    drop(second);
    logged(&mesh, "u", "cancelled second").await;
    assert!(!log(&mesh, "acme", "u").await.contains("cancelled first"));
    drop(first);
    logged(&mesh, "u", "cancelled first").await;
    assert_eq!(session.ok("u_whoami", json!({})).await["meta"].get("progressToken"), None);
}

#[tokio::test]
async fn a_server_that_dies_of_the_probe_works_and_is_probed_once() {
    let (mesh, session) = alone(mode("old", "fragile")).await;
    assert_eq!(session.ok("u_whoami", json!({})).await["received"][0], "initialize");
    instance(&mesh.session("bolt", "user:a").await, "u").await;
    let log = log(&mesh, "", "u").await;
    assert_eq!(log.matches("stderr: killed by the probe").count(), 1, "{log}");
    assert!(!log.contains("cannot start"), "{log}");
}

#[tokio::test]
async fn a_question_for_the_user_is_relayed_with_its_answer() {
    let (_mesh, session) = alone(mode("both", "")).await;
    let asked = session.call("u_ask", json!({})).await.unwrap();
    assert_eq!(asked.outcome(), Outcome::InputRequired);
    let result: Value = serde_json::from_str(&asked.result_json).unwrap();
    assert_eq!(result["inputRequests"]["q"]["params"]["message"], "Which?");
    let answers = json!({"q": {"action": "accept", "content": {"colour": "red"}}});
    let request = CallToolRequest {
        input_responses_json: answers.to_string(),
        request_state: result["requestState"].as_str().map(Into::into),
        ..session.request("u_ask", json!({}))
    };
    assert_eq!(structured(&session.send(request).await.unwrap()), json!({"answers": answers, "state": "step 1"}));
}

async fn a_changed_tool_list_is_relayed(era: &str) {
    let (mesh, session) = alone(mode(era, "")).await;
    let grown = "u_grown".to_owned();
    assert!(!session.tools().await.contains(&grown));
    session.ok("u_grow", json!({})).await;
    eventually("the new tool is listed", async || session.tools().await.contains(&grown)).await;
    assert_eq!(session.ok(&grown, json!({"a": 1})).await, json!({"a": 1}));
    assert!(!mesh.session("bolt", "user:a").await.tools().await.contains(&grown));
}

async fn resources_and_prompts_are_relayed(era: &str) {
    let (_mesh, session) = alone(mode(era, "")).await;
    let mut client = session.client.clone();
    let read =
        |uri: &str| ReadResourceRequest { session_id: session.id.clone(), uri: uri.into(), capability_id: "u".into() };
    assert!(client.read_resource(read("unruly://motto")).await.unwrap().get_ref().result_json.contains("Never again"));
    assert_eq!(reason(client.read_resource(read("unruly://other")).await), Reason::NotFound);
    let arguments_json = json!({"name": "Good day"}).to_string();
    let request =
        GetPromptRequest { session_id: session.id.clone(), name: "greet".into(), arguments_json, ..Default::default() };
    assert!(client.get_prompt(request).await.unwrap().get_ref().result_json.contains("Good day"));
}

#[tokio::test]
async fn the_least_recently_used_child_makes_room() {
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_TENANT_CHILDREN", 2).env("CAPMESH_MAX_CHILDREN", 3);
    let mesh = start(["a", "b", "c"].iter().fold(builder, |builder, id| add(builder, id, json!({})))).await;
    let (acme, bolt) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    let others = instance(&bolt, "a").await;
    let (a, b) = (instance(&acme, "a").await, instance(&acme, "b").await);
    assert_eq!(instance(&acme, "a").await, a);
    let c = instance(&acme, "c").await;
    assert_eq!(
        [instance(&acme, "a").await, instance(&bolt, "a").await],
        [a.clone(), others],
        "a tenant evicts its own"
    );
    instance(&bolt, "b").await;
    assert_eq!(instance(&acme, "a").await, a);
    assert_ne!(instance(&acme, "c").await, c, "the overall cap evicts anyone's");
    assert_ne!(instance(&acme, "b").await, b);
}

#[tokio::test]
async fn a_tenant_at_its_bounds_holds_up_no_other() {
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_TENANT_CALLS", 2).env("CAPMESH_TENANT_QUEUE", 3);
    let mesh = start(add(builder, "u", json!({}))).await;
    let (acme, bolt) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    let running = [hanging(&acme, "u", "one").await, hanging(&acme, "u", "two").await];
    let calls = (0..4).map(|_| Box::pin(acme.call("u_whoami", json!({}))));
    let (refused, _, waiting) = futures::future::select_all(calls).await;
    assert_eq!(reason(refused), Reason::Overloaded);
    instance(&bolt, "u").await;
    drop(running);
    assert!(join_all(waiting).await.iter().all(Result::is_ok));
}
