//! The call pipeline: its order, idempotency keys, the claim gate and the audit log.

use capmesh_platform::error::violations;
use capmesh_proto::registry::v1::*;
use futures::future::join_all;

use crate::harness::*;

in_both_shapes!(
    the_earlier_check_wins_and_each_is_audited,
    a_key_runs_once_also_while_its_first_call_runs,
    a_call_that_may_have_run_is_never_run_again
);
in_one_process!(only_a_success_in_this_turn_backs_a_claim);

async fn desk(shape: Shape, timeout_s: u32) -> Mesh {
    let schema = json!({"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}});
    let keys = json!({
        "raw_tool_names": true,
        "visitor_tools": ["save", "edit", "look", "strict", {"name": "pay", "idempotency": "required"},
            {"name": "post", "requires": ["nowhere"]}],
        "code_config": [{"key": "cap", "type": "int"}],
        "quotas": [{"name": "calls", "config_key": "cap", "per": "call"}],
        "claim_gate": {"tool": "save", "tools": ["edit"], "phrases": ["i've saved"]},
        "transport": {"timeout_s": timeout_s},
    });
    let tools = json!(["save", "edit", "look", "pay", {"name": "strict", "inputSchema": schema},
        {"name": "post", "inputSchema": schema}]);
    let mesh = Mesh::builder(shape).mirror("desk", tools, keys).start().await;
    mesh.apply(
        "{tenant: acme, roles: {guest: {capabilities: [desk]}}, subjects: {'code:a': {role: guest},
          'code:b': {role: guest}, 'code:spent': {role: guest, config: {desk: {cap: 0}}}}}",
    )
    .await;
    mesh
}

fn keyed(session: &Session, key: &str, tool: &str, arguments: Value) -> CallToolRequest {
    CallToolRequest { idempotency_key: key.into(), ..session.request(tool, arguments) }
}

async fn judge(session: &Session, turn: &str) -> JudgeTurnResponse {
    let request =
        JudgeTurnRequest { session_id: session.id.clone(), turn_id: turn.into(), answer: "I’ve saved it".into() };
    session.client.clone().judge_turn(request).await.unwrap().into_inner()
}

async fn the_earlier_check_wins_and_each_is_audited(shape: Shape) {
    let mesh = desk(shape, 60).await;
    let (stranger, spent) = (mesh.session("acme", "code:x").await, mesh.session("acme", "code:spent").await);
    let wrong = json!({"text": 42424242});
    assert_eq!(stranger.refused("nope", wrong.clone()).await, Reason::UnknownTool);
    assert_eq!(stranger.refused("post", wrong.clone()).await, Reason::PermissionDenied);
    assert_eq!(spent.refused("post", wrong.clone()).await, Reason::DependencyUnmet);
    for arguments in [wrong, json!({})] {
        let refusal = spent.call("strict", arguments).await.unwrap_err();
        assert_eq!(violations(&refusal)[0].0, "/text");
        assert!(!refusal.message().contains("42424242"), "{refusal}");
    }
    assert_eq!(spent.refused("strict", json!({"text": "x"})).await, Reason::QuotaExhausted);
    assert_eq!(mesh.mirror_runs("desk").await, 0);

    let session = mesh.session("acme", "code:a").await;
    let conflict = session.call("look", json!({"conflict": "taken", "detail": "Gone."})).await.unwrap();
    assert_eq!((conflict.outcome(), &*conflict.code, &*conflict.message), (Outcome::Conflict, "taken", "Gone."));
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(64), "]".repeat(64));
    let large = json!({"a": "x".repeat(4 << 20)}).to_string();
    for (text, limit) in [(deep, "limit of 64"), (large, "limit of 4194304"), ("x".repeat(21 << 20), "20971520")] {
        let refusal =
            session.send(CallToolRequest { arguments_json: text, ..session.request("look", json!({})) }).await;
        assert!(refusal.as_ref().unwrap_err().message().contains(limit), "{refusal:?}");
        assert_eq!(reason(refusal), Reason::LimitExceeded);
    }

    let request = ListAuditEntriesRequest { tenant: "acme".into(), ..Default::default() };
    let entries = mesh.audit(&mesh.admin_key()).list_audit_entries(request).await.unwrap().into_inner().entries;
    let calls: Vec<_> =
        entries.iter().rev().filter(|entry| entry.action == "call").map(|entry| &entry.result).collect();
    let expected = "UNKNOWN_TOOL PERMISSION_DENIED DEPENDENCY_UNMET INVALID_INPUT INVALID_INPUT QUOTA_EXHAUSTED \
        CONFLICT LIMIT_EXCEEDED LIMIT_EXCEEDED";
    assert_eq!(calls, expected.split(' ').collect::<Vec<_>>());
    assert!(entries.iter().any(|entry| entry.id == conflict.call_id && entry.subject == "code:a"));
    assert!(entries.iter().any(|entry| entry.action == "session.open" && entry.detail_json.contains("\"look\"")));
    assert_eq!(entries.last().unwrap().action, "tenant.apply");
}

async fn a_key_runs_once_also_while_its_first_call_runs(shape: Shape) {
    let mesh = desk(shape, 60).await;
    let (session, other) = (mesh.session("acme", "code:a").await, mesh.session("acme", "code:b").await);
    assert_eq!(session.refused("pay", json!({})).await, Reason::InvalidInput);
    let calls = (0..16).map(|_| session.send(keyed(&session, "k", "pay", json!({"sleep": 0.5, "n": 1}))));
    let replies: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    let first = replies.iter().find(|reply| !reply.replayed).unwrap();
    assert!(replies.iter().all(|reply| (&reply.call_id, &reply.result_json) == (&first.call_id, &first.result_json)));
    assert_eq!(mesh.mirror_runs("desk").await, 1);
    let stored = session
        .client
        .clone()
        .get_call(GetCallRequest { call_id: first.call_id.clone(), ..Default::default() })
        .await
        .unwrap();
    assert_eq!(stored.into_inner().result_json, first.result_json);

    assert!(session.send(keyed(&session, "k", "pay", json!({"n": 1, "sleep": 0.5}))).await.unwrap().replayed);
    assert_eq!(reason(session.send(keyed(&session, "k", "pay", json!({}))).await), Reason::IdempotencyMismatch);
    let by_another = keyed(&other, "k", "pay", json!({"sleep": 0.5, "n": 1}));
    assert_eq!(reason(other.send(by_another).await), Reason::IdempotencyMismatch);
    assert_eq!(reason(session.send(keyed(&session, "k", "strict", json!({}))).await), Reason::InvalidInput);
    let after_refusal = session.send(keyed(&session, "k", "strict", json!({"text": "x"}))).await.unwrap();
    assert!(!after_refusal.replayed, "a key belongs to one tool, and a refusal does not use it up");

    let slow = keyed(&session, "gone", "pay", json!({"sleep": 1}));
    tokio::select! {
        _ = session.send(slow.clone()) => {}
        () = eventually("the third run", async || mesh.mirror_runs("desk").await == 3) => {}
    }
    let fetched = session.send(slow).await.unwrap();
    assert_eq!((fetched.outcome(), fetched.replayed), (Outcome::Succeeded, true), "it ran on without its caller");
}

async fn a_call_that_may_have_run_is_never_run_again(shape: Shape) {
    let mut mesh = desk(shape, 60).await;
    let session = mesh.session("acme", "code:a").await;
    let request = keyed(&session, "k", "pay", json!({"sleep": 50}));
    let first = tokio::spawn({
        let (session, request) = (session.clone(), request.clone());
        async move { session.send(request).await }
    });
    eventually("the tool to run", async || mesh.mirror_runs("desk").await == 1).await;
    mesh.kill(Service::Supervisor).await;
    assert_ne!(first.await.unwrap().unwrap_err().code(), tonic::Code::Unavailable);
    mesh.start().await;
    let again = wait_for("the mesh", async || session.send(request.clone()).await.ok()).await;
    assert_eq!((again.outcome(), again.result_json.as_str()), (Outcome::Unknown, ""));
    assert_eq!(mesh.mirror_runs("desk").await, 0);
}

async fn only_a_success_in_this_turn_backs_a_claim(shape: Shape) {
    let mesh = desk(shape, 3).await;
    let (session, other) = (mesh.session("acme", "code:a").await, mesh.session("acme", "code:b").await);
    let call = async |session: &Session, turn: &str, key: &str, tool: &str, arguments: Value| {
        session.send(CallToolRequest { turn_id: turn.into(), ..keyed(session, key, tool, arguments) }).await
    };
    call(&other, "1", "", "save", json!({})).await.unwrap();
    call(&session, "1", "", "look", json!({})).await.unwrap();
    call(&session, "1", "", "save", json!({"ok": false})).await.unwrap();
    call(&session, "1", "", "save", json!({"conflict": "taken"})).await.unwrap();
    assert_eq!(reason(call(&session, "1", "", "save", json!({"sleep": 3.5})).await), Reason::Timeout);
    let unbacked = judge(&session, "1").await;
    assert_eq!(unbacked.verdict(), Verdict::ClaimUnbacked);
    assert_eq!((&*unbacked.violations[0].phrase, &unbacked.violations[0].earlier_receipt), ("i've saved", &None));

    let saved = call(&session, "2", "k", "save", json!({})).await.unwrap();
    assert_eq!(judge(&session, "2").await.verdict(), Verdict::Ok);
    let later = judge(&session, "3").await;
    assert_eq!(later.violations[0].earlier_receipt.as_ref().unwrap().call_id, saved.call_id);
    assert!(call(&session, "3", "k", "save", json!({})).await.unwrap().replayed);
    assert_eq!(judge(&session, "3").await.verdict(), Verdict::Ok, "a replay is a receipt");
    call(&session, "4", "", "edit", json!({})).await.unwrap();
    assert_eq!(judge(&session, "4").await.verdict(), Verdict::Ok);
    assert_eq!(judge(&session, "1").await.verdict(), Verdict::ClaimUnbacked, "a late answer is no receipt");

    assert_eq!(judge(&mesh.session("acme", "code:spent").await, "1").await.verdict(), Verdict::ClaimUnbacked);
    assert_eq!(judge(&mesh.session("acme", "code:ungranted").await, "1").await.verdict(), Verdict::Ok);
}

#[test]
fn a_part_of_the_registry_uses_only_the_parts_before_it() {
    let parts = [
        "audit",
        "events",
        "catalogue",
        "tenants",
        "usage",
        "sessions",
        "identity",
        "approvals",
        "background",
        "pipeline",
        "search",
        "files",
        "toolbox",
        "api",
    ];
    for (at, part) in parts.iter().enumerate() {
        let files =
            walkdir::WalkDir::new(repository("services/registry/src").join(part)).into_iter().map(Result::unwrap);
        for file in files.filter(|file| file.file_type().is_file()) {
            let text = std::fs::read_to_string(file.path()).unwrap();
            let paths = text.split("crate::").skip(1).map(|rest| rest.split([';', '(', ')']).next().unwrap());
            let later = paths
                .flat_map(|path| path.split(|c: char| !c.is_alphanumeric()))
                .find(|name| parts[at + 1..].contains(name));
            assert_eq!(later, None, "{}", file.path().display());
        }
    }
}
