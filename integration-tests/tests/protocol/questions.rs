//! Elicitation, sampling and roots from servers before 2026-07-28.

use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse};

use super::*;
use crate::unruly::{logged, set_token, start};

in_both_shapes!(only_the_call_that_was_asked_can_answer_and_its_host_ops_go_on);

fn able(session: &Session, tool: &str, arguments: Value) -> CallToolRequest {
    let capabilities = json!({"elicitation": {}, "sampling": {}, "roots": {}});
    CallToolRequest { client_capabilities_json: capabilities.to_string(), ..session.request(tool, arguments) }
}

fn elicit(message: &str) -> Value {
    json!({"method": "elicitation/create", "params": {"message": message}})
}

/// The request that gives `answer` to the one question of `asked`, and that question.
fn answering(first: &CallToolRequest, asked: &CallToolResponse, answer: Value) -> (CallToolRequest, Value) {
    assert_eq!(asked.outcome(), Outcome::InputRequired, "{asked:?}");
    let result: Value = serde_json::from_str(&asked.result_json).unwrap();
    let (name, question) = result["inputRequests"].as_object().unwrap().iter().next().unwrap();
    let request = CallToolRequest {
        input_responses_json: json!({name: answer}).to_string(),
        request_state: result["requestState"].as_str().map(Into::into),
        ..first.clone()
    };
    (request, question.clone())
}

async fn only_the_call_that_was_asked_can_answer_and_its_host_ops_go_on(shape: Shape) {
    let transport = json!({"multiplex": true, "sandbox": {"host_ops": ["capstore.count"]}});
    let mesh = start(curious(Mesh::builder(shape), "c", json!({}), json!({"transport": transport}))).await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let mut arguments = elicit("Which?");
    arguments["then_count"] = true.into();
    let first = able(&ann, "c_ask", arguments.clone());
    let answer = json!({"action": "accept", "content": {"n": 9007199254740993_u64}});
    let (second, question) = answering(&first, &ann.send(first.clone()).await.unwrap(), answer.clone());
    assert_eq!(question, elicit("Which?"));

    let by_bob = bob.send(CallToolRequest { session_id: bob.id.clone(), ..second.clone() }).await;
    let other_arguments = ann.send(CallToolRequest { arguments_json: "{}".into(), ..second.clone() }).await;
    assert_eq!([reason(by_bob), reason(other_arguments)], [Reason::InvalidInput; 2]);
    let silent = CallToolRequest { input_responses_json: "{}".into(), ..second };
    let (third, again) = answering(&first, &ann.send(silent).await.unwrap(), answer.clone());
    assert_eq!(again, question);
    let done = ann.send(third.clone()).await.unwrap();
    assert_eq!(structured(&done), json!({"result": answer, "op": {"count": 0}}));
    assert_eq!(reason(ann.send(third).await), Reason::InvalidInput, "a state works once");
}

#[tokio::test]
async fn a_caller_is_asked_only_what_it_has_said_it_can_answer() {
    let mesh = start(curious(Mesh::builder(Shape::Up), "c", json!({}), json!({}))).await;
    let session = mesh.session("acme", "user:ann").await;
    let ask = async |arguments: Value, capabilities: &str| {
        let request =
            CallToolRequest { client_capabilities_json: capabilities.into(), ..session.request("c_ask", arguments) };
        structured(&session.send(request).await.unwrap())
    };
    let (forms, declined) = (r#"{"elicitation": {}}"#, json!({"result": {"action": "decline"}}));
    assert_eq!(ask(elicit("Which?"), "").await, declined);
    assert_eq!(ask(json!({"method": "elicitation/create", "params": {"mode": "url"}}), forms).await, declined);
    assert_eq!(ask(json!({"method": "roots/list"}), forms).await, json!({"result": {"roots": []}}));
    assert_eq!(ask(json!({"method": "sampling/createMessage"}), forms).await["error"]["code"], -32601);

    let first = able(&session, "c_ask", json!({"method": "roots/list"}));
    let roots = json!({"roots": [{"uri": "file:///ann"}]});
    let (second, _) = answering(&first, &session.send(first.clone()).await.unwrap(), roots.clone());
    assert_eq!(structured(&session.send(second).await.unwrap())["result"], roots);
    let told = session.ok("c_told", json!({})).await;
    assert_eq!(told["notifications"][1], "notifications/roots/list_changed", "others share this child");
}

#[tokio::test]
async fn the_manifest_chooses_what_an_older_server_is_told_it_can_ask() {
    let cases = [
        ("usual", json!({}), json!({"elicitation": {}, "sampling": {}, "roots": {"listChanged": true}})),
        ("none", json!({"questions": []}), json!({})),
        (
            "links",
            json!({"questions": ["url_elicitation", "elicitation"]}),
            json!({"elicitation": {"form": {}, "url": {}}}),
        ),
    ];
    let add = |builder, (id, keys, _): &(&str, Value, _)| curious(builder, id, json!({}), json!({"transport": keys}));
    let mesh = start(cases.iter().fold(Mesh::builder(Shape::Up), add)).await;
    let session = mesh.session("acme", "user:ann").await;
    for (id, _, wanted) in cases {
        let mut declared = session.ok(&format!("{id}_told"), json!({})).await["declared"].take();
        declared.as_object_mut().unwrap().remove("extensions");
        assert_eq!(declared, wanted, "{id}");
    }
}

#[tokio::test]
async fn a_dropped_question_does_not_stop_its_caller_s_next_one() {
    let mesh = start(curious(Mesh::builder(Shape::Up), "c", json!({}), json!({}))).await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let mut open = Vec::new();
    for message in ["first", "second", "third"] {
        let (first, answer) =
            (able(&ann, "c_ask", elicit(message)), json!({"action": "accept", "content": {message: 1}}));
        let (second, question) = answering(&first, &ann.send(first.clone()).await.unwrap(), answer.clone());
        assert_eq!(question, elicit(message));
        open.push((second, answer));
    }
    let refused = structured(&bob.send(able(&bob, "c_ask", elicit("for bob"))).await.unwrap());
    assert!(refused["error"]["message"].as_str().unwrap().contains("which of 4 running calls"), "{refused}");
    for (second, answer) in open {
        assert_eq!(structured(&ann.send(second).await.unwrap())["result"], answer);
    }
}

#[tokio::test]
async fn a_question_over_the_size_limit_gets_an_error_at_once() {
    let mesh = start(curious(Mesh::builder(Shape::Up), "c", json!({}), json!({}))).await;
    let ann = mesh.session("acme", "user:ann").await;
    let request = able(&ann, "c_ask", json!({"method": "sampling/createMessage", "padding": 1 << 20}));
    let refused = structured(&ann.send(request).await.unwrap());
    assert_eq!(refused["error"]["message"], "the request is over the limit of 1048576 bytes");
}

#[tokio::test]
async fn roots_are_taken_back_also_from_a_call_that_is_cancelled_at_a_later_question() {
    let mesh = start(curious(Mesh::builder(Shape::Up), "c", json!({}), json!({}))).await;
    let ann = mesh.session("acme", "user:ann").await;
    let first = able(&ann, "c_ask", json!({"method": "roots/list", "then_ask": "elicitation/create"}));
    let roots = json!({"roots": [{"uri": "file:///ann"}]});
    let (second, _) = answering(&first, &ann.send(first.clone()).await.unwrap(), roots);
    let (third, _) = answering(&first, &ann.send(second).await.unwrap(), Value::Null);
    let cancel = CallToolRequest { input_responses_json: json!({"capmesh/cancel": {}}).to_string(), ..third };
    assert_eq!(reason(ann.send(cancel).await), Reason::Cancelled);
    logged(&mesh, "c", "notifications/roots/list_changed").await;
}

#[tokio::test]
async fn a_question_that_may_be_another_call_s_reaches_nobody() {
    let mesh = start(curious(Mesh::builder(Shape::Up), "c", json!({}), json!({}))).await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let while_bob_s_runs = async {
        logged(&mesh, "c", "holding bob").await;
        let refused = structured(&ann.send(able(&ann, "c_ask", elicit("for ann"))).await.unwrap());
        ann.ok("c_release", json!({})).await;
        refused
    };
    let (held, refused) = tokio::join!(bob.send(able(&bob, "c_hold", json!({"tag": "bob"}))), while_bob_s_runs);
    assert_eq!(held.unwrap().outcome(), Outcome::Succeeded);
    assert!(refused["error"]["message"].as_str().unwrap().contains("which of 2 running calls"), "{refused}");
}

#[tokio::test]
async fn a_cancelled_call_that_runs_on_cannot_ask_its_neighbour() {
    let mesh = start(curious(Mesh::builder(Shape::Up), "c", json!({}), json!({}))).await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let first = able(&bob, "c_ask", json!({"method": "elicitation/create", "then_release": true}));
    let (second, _) = answering(&first, &bob.send(first.clone()).await.unwrap(), json!({"action": "accept"}));
    tokio::select! {
        ended = ann.call("c_hold", json!({"tag": "for ann", "then_ask": true})) => panic!("{ended:?}"),
        () = logged(&mesh, "c", "holding for ann") => {}
    }
    let is_new = async || ann.ok("c_told", json!({})).await["notifications"].as_array().unwrap().len() == 1;
    logged(&mesh, "c", "notifications/cancelled").await;
    eventually("the supervisor has given the call up", is_new).await;
    assert_eq!(bob.send(second).await.unwrap().outcome(), Outcome::Succeeded);
    logged(&mesh, "c", "a cancelled one may still run").await;
}

#[tokio::test]
async fn an_older_client_s_error_reaches_the_server_and_its_leaving_ends_the_call() {
    let mesh = start(curious(Mesh::builder(Shape::Up).gateway(), "c", json!({}), json!({}))).await;
    let http = client(&mesh, "user:ann").await.initialized(json!({"sampling": {}})).await;
    let params = json!({"name": "c_ask", "arguments": {"method": "sampling/createMessage"}});
    let ask = || Events::open(http.message("/mcp", json!({"id": 1, "method": "tools/call", "params": params})));
    let (mut events, error) = (ask().await, json!({"code": -1, "message": "The user said no"}));
    let answer = json!({"id": events.next().await.unwrap()["id"], "error": error});
    assert_eq!(Answer::to(http.message("/mcp", answer)).await.status, 202);
    assert_eq!(events.next().await.unwrap()["result"]["structuredContent"]["error"], error);

    assert_eq!(ask().await.next().await.unwrap()["method"], "sampling/createMessage");
    logged(&mesh, "c", "notifications/cancelled").await;
    logged(&mesh, "c", "no answer will come").await;
}

#[tokio::test]
async fn over_http_parallel_calls_each_get_their_own_question_up_to_a_limit() {
    let (_server, origin) = remote().await;
    let mesh = start(add_remote(Mesh::builder(Shape::Up), "far", format!("{origin}/mcp"))).await;
    set_token(&mesh, "acme", "far", "right").await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let ask = |session, tag: &str| able(session, "far_ask", json!({"tag": tag, "related": true}));
    let mut open = Vec::new();
    for (session, number) in (0..8).map(|number| (&ann, number)).chain([(&bob, 8)]) {
        let (first, tag) = (ask(session, &number.to_string()), number.to_string());
        let answer = json!({"action": "accept", "content": {"name": tag}});
        let (second, question) = answering(&first, &session.send(first.clone()).await.unwrap(), answer.clone());
        assert_eq!(question["params"]["message"], tag);
        open.push((session, second, answer));
    }
    let ninth = ann.send(ask(&ann, "ninth")).await.unwrap().result_json;
    assert!(ninth.contains("limit of 8 calls that wait for an answer for one subject"), "{ninth}");
    for (session, second, answer) in open {
        assert_eq!(structured(&session.send(second).await.unwrap()), answer);
    }
}

#[tokio::test]
async fn a_key_in_the_query_follows_a_redirect_and_an_endpoint_event_where_questions_come_apart() {
    let (_server, origin) = remote().await;
    let paths = ["moved", "sse"];
    let add = |builder, path: &&str| add_remote(builder, path, format!("{origin}/{path}"));
    let mesh = start(paths.iter().fold(Mesh::builder(Shape::Up), add)).await;
    for id in paths {
        set_token(&mesh, "acme", id, "right").await;
        let session = mesh.session("acme", "user:ann").await;
        let first = able(&session, &format!("{id}_ask"), json!({"tag": id, "related": false}));
        let (second, _) = answering(&first, &session.send(first.clone()).await.unwrap(), json!({"action": "cancel"}));
        assert_eq!(structured(&session.send(second).await.unwrap()), json!({"action": "cancel"}), "{id}");
    }
}
