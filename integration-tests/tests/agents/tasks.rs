//! MCP tasks: those that servers make, and those that clients get.

use capmesh_proto::registry::v1::{CallToolRequest, CancelCallRequest, ResumeCallRequest};

use super::{ended, read, texts, worker};
use crate::{harness::*, unruly::*};

in_both_eras!(
    a_tool_that_requires_a_task_runs_in_the_foreground_and_in_the_background,
    a_client_of_2025_gets_a_task_if_it_asks
);

async fn alone(era: &str) -> (Mesh, Session, Http) {
    let mesh = start(worker(Mesh::builder(Shape::Up).gateway(), era, json!({}))).await;
    let (session, http) =
        (mesh.session("acme", "user:ann").await, mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await));
    (mesh, session, http)
}

fn answers() -> Value {
    json!({"who": {"action": "accept", "content": {"name": "Ann"}}})
}

/// A request of 2026-07-28. Gives the whole response.
async fn ask(http: &Http, takes_tasks: bool, method: &str, mut params: Value) -> Value {
    let extensions = if takes_tasks { json!({"io.modelcontextprotocol/tasks": {}}) } else { json!({}) };
    let name = params.get("name").unwrap_or(&params["taskId"]).as_str().unwrap().to_owned();
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}, "extensions": extensions},
    });
    let http = http.with("mcp-protocol-version", "2026-07-28").with("mcp-method", method).with("mcp-name", &name);
    http.mcp("/mcp", method, params).await.json()
}

async fn a_tool_that_requires_a_task_runs_in_the_foreground_and_in_the_background(era: &str) {
    let (mesh, ann, _) = alone(era).await;
    assert!(ann.opened.tools.iter().any(|tool| tool.name == "w_job" && tool.long_running));
    assert_eq!(ann.ok("w_job", json!({"seconds": 0.2})).await, "done for nobody");
    let broken = ann.call("w_job", json!({"fail": true})).await.unwrap();
    assert!(broken.outcome() == Outcome::Failed && broken.result_json.contains("the job broke"), "{broken:?}");
    let started = ann.start("w_job", json!({})).await.unwrap();
    assert_eq!(texts(&ended(&ann, &started.call_id).await.result_json), ["done for nobody"]);

    let call_id = ann.start("w_job", json!({"seconds": 600})).await.unwrap().call_id;
    eventually("its status shows", async || {
        read(&ann, &call_id, 0).await.unwrap().progress.is_some_and(|it| it.message == "busy")
    })
    .await;
    ann.client.clone().cancel_call(CancelCallRequest { call_id, session_id: String::new() }).await.unwrap();
    logged(&mesh, "w", "task cancelled").await;
}

#[tokio::test]
async fn a_task_s_question_reaches_the_caller_and_the_same_task_goes_on() {
    let (mesh, ann, _) = alone("new").await;
    let request = ann.request("w_job", json!({"ask": true, "tag": "front"}));
    let asked: Value = serde_json::from_str(&ann.send(request.clone()).await.unwrap().result_json).unwrap();
    assert_eq!(asked["inputRequests"]["who"]["params"]["message"], "Who?");
    let (request_state, input_responses_json) = (asked["requestState"].as_str().map(Into::into), answers().to_string());
    let done = ann.send(CallToolRequest { request_state, input_responses_json, ..request }).await.unwrap();
    assert_eq!(texts(&done.result_json), ["done for Ann"]);

    let call_id = ann.start("w_job", json!({"ask": true, "tag": "back"})).await.unwrap().call_id;
    assert_eq!(ended(&ann, &call_id).await.outcome(), Outcome::InputRequired);
    let resume = ResumeCallRequest {
        session_id: ann.id.clone(),
        call_id: call_id.clone(),
        input_responses_json: answers().to_string(),
    };
    assert_eq!(
        ann.client.clone().resume_call(resume.clone()).await.unwrap().into_inner().call.unwrap().call_id,
        call_id
    );
    assert_eq!(texts(&ended(&ann, &call_id).await.result_json), ["done for Ann"]);
    assert_eq!(reason(ann.client.clone().resume_call(resume).await), Reason::Conflict);
    assert_eq!(log(&mesh, "", "w").await.matches("running job back").count(), 1);
}

async fn a_client_of_2025_gets_a_task_if_it_asks(era: &str) {
    let (mesh, _, http) = alone(era).await;
    let result = async |method: &str, params| http.mcp("/mcp", method, params).await.json()["result"].take();
    assert!(
        result("initialize", json!({"protocolVersion": "2025-11-25"})).await["capabilities"]["tasks"]["cancel"]
            .is_object()
    );
    assert_eq!(result("tools/list", json!({})).await["tools"][0]["execution"]["taskSupport"], "optional");
    let job = async |arguments| {
        result("tools/call", json!({"name": "w_job", "arguments": arguments, "task": {}})).await["task"].take()
    };

    let task = job(json!({"seconds": 1})).await;
    let id = json!({"taskId": task["taskId"]});
    assert!(task["status"] == "working" && task["ttl"].is_u64() && task["createdAt"].is_string(), "{task}");
    let done = result("tasks/result", id.clone()).await;
    assert_eq!(
        (&done["content"][0]["text"], &done["_meta"]["io.modelcontextprotocol/related-task"]),
        (&json!("done for nobody"), &id)
    );
    assert_eq!(result("tasks/get", id.clone()).await["status"], "completed");
    assert_eq!(http.mcp("/mcp", "tasks/cancel", id).await.json()["error"]["code"], -32602);

    mesh.apply("{tenant: acme, rules: [{tool: w/wait, then: deny}]}").await;
    let refused = json!({"name": "w_wait", "task": {}});
    assert_eq!(http.mcp("/mcp", "tools/call", refused).await.json()["error"]["data"]["reason"], "RULE_DENIED");
    let id = json!({"taskId": job(json!({"fail": true})).await["taskId"]});
    assert_eq!(result("tasks/result", id.clone()).await["isError"], true);
    assert_eq!(result("tasks/get", id).await["status"], "failed");
    let id = json!({"taskId": job(json!({"seconds": 600})).await["taskId"]});
    assert_eq!(result("tasks/cancel", id).await["status"], "cancelled");
    assert_eq!(http.mcp("/mcp", "tasks/get", json!({"taskId": "none"})).await.json()["error"]["code"], -32602);
}

#[tokio::test]
async fn a_client_of_2026_gets_a_task_for_long_work_if_it_takes_them() {
    let (mesh, _, http) = alone("new").await;
    let job = |arguments| json!({"name": "w_job", "arguments": arguments});
    let waited = ask(&http, false, "tools/call", job(json!({"seconds": 2}))).await;
    assert_eq!(waited["result"]["content"][0]["text"], "done for nobody");

    let task = ask(&http, true, "tools/call", job(json!({"seconds": 2, "ask": true}))).await["result"].take();
    assert!(task["resultType"] == "task" && task["status"] == "working" && task["pollIntervalMs"].is_u64(), "{task}");
    let reaches = async |task: &Value, status: &str| {
        let get = async || ask(&http, true, "tasks/get", json!({"taskId": task["taskId"]})).await["result"].take();
        wait_for(status, async || Some(get().await).filter(|state| state["status"] == status)).await
    };
    assert_eq!(reaches(&task, "input_required").await["inputRequests"]["who"]["method"], "elicitation/create");
    let id = json!({"taskId": task["taskId"]});
    assert_eq!(ask(&http, false, "tasks/get", id.clone()).await["error"]["code"], -32021);
    let bob = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:bob").await);
    assert_eq!(ask(&bob, true, "tasks/get", id).await["error"]["data"]["reason"], "PERMISSION_DENIED");
    let update = ask(&http, true, "tasks/update", json!({"taskId": task["taskId"], "inputResponses": answers()})).await;
    assert_eq!(update["result"], json!({"resultType": "complete"}));
    assert_eq!(reaches(&task, "completed").await["result"]["content"][0]["text"], "done for Ann");

    let task = ask(&http, true, "tools/call", job(json!({"seconds": 600}))).await["result"].take();
    ask(&http, true, "tasks/cancel", json!({"taskId": task["taskId"]})).await;
    reaches(&task, "cancelled").await;
}

#[tokio::test]
async fn a_task_s_state_serves_only_its_own_call() {
    let (mesh, ann, _) = alone("new").await;
    let (bob, arguments) = (mesh.session("acme", "user:bob").await, json!({"ask": true, "tag": "x"}));
    let asked: Value = serde_json::from_str(&ann.call("w_job", arguments.clone()).await.unwrap().result_json).unwrap();
    let answer = async |session: &Session, tool: &str, arguments: Value| {
        let (request_state, input_responses_json) =
            (asked["requestState"].as_str().map(Into::into), answers().to_string());
        session.send(CallToolRequest { request_state, input_responses_json, ..session.request(tool, arguments) }).await
    };
    assert_eq!(reason(answer(&bob, "w_job", arguments.clone()).await), Reason::InvalidInput);
    assert_eq!(reason(answer(&ann, "w_wait", arguments).await), Reason::InvalidInput);
    assert_eq!(reason(answer(&ann, "w_job", json!({})).await), Reason::InvalidInput);
    let done = answer(&ann, "w_job", json!({"tag": "x", "ask": true})).await.unwrap();
    assert_eq!(texts(&done.result_json), ["done for Ann"]);

    assert_eq!(ann.call("w_wait", json!({"lacks": true, "tag": "once"})).await.unwrap().outcome(), Outcome::Failed);
    ann.ok("w_wait", json!({"tag": "last"})).await;
    logged(&mesh, "w", "running wait last").await;
    assert_eq!(log(&mesh, "", "w").await.matches("running wait once").count(), 1);
}

#[tokio::test]
async fn a_task_keeps_its_id_through_approvals_and_questions() {
    let (mesh, _, http) = alone("new").await;
    mesh.apply("{tenant: acme, rules: [{tool: w, then: approve}]}").await;
    let owner = mesh.key(KeyKind::Owner, "acme", "").await;
    let task =
        ask(&http, true, "tools/call", json!({"name": "w_job", "arguments": {"ask": true}})).await["result"].take();
    let get = async || ask(&http, true, "tasks/get", json!({"taskId": task["taskId"]})).await["result"].take();
    let approve_until = async |status: &str| {
        assert_eq!(get().await["statusMessage"], "It waits for a person's approval.");
        let pending = mesh.cli_as(&owner, &["approvals", "list", "--json"]).await.json()["approvals"].take();
        assert_eq!(pending.as_array().unwrap().len(), 1, "{pending}");
        mesh.cli_as(&owner, &["approvals", "approve", pending[0]["call_id"].as_str().unwrap()]).await.success();
        wait_for(status, async || Some(get().await).filter(|state| state["status"] == status)).await
    };
    approve_until("input_required").await;
    for _ in 0..2 {
        ask(&http, true, "tasks/update", json!({"taskId": task["taskId"], "inputResponses": answers()})).await;
    }
    let done = approve_until("completed").await;
    assert_eq!((&done["taskId"], &done["result"]["content"][0]["text"]), (&task["taskId"], &json!("done for Ann")));
}
