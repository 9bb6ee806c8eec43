//! The gateway: MCP over HTTP and stdio, REST, and what guards both.

use std::{fs, path::Path, process::Command};

use capmesh_proto::registry::v1::{
    CloseSessionsRequest, GetLogsRequest, JudgeTurnRequest, OpenSessionRequest, Verdict,
};

use crate::harness::*;

in_both_shapes!(each_key_sees_its_own_tools_and_gets_whole_results);

async fn edge(builder: Builder) -> (Mesh, Http) {
    let mesh = builder.gateway().fixture("edge").start().await;
    mesh.apply("tenant: acme").await;
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "code:a").await);
    (mesh, http)
}

async fn said(mesh: &Mesh, words: &str) -> bool {
    let request = GetLogsRequest { capability_id: "edge".into(), lines: 1000, ..Default::default() };
    let lines = mesh.catalogue(&mesh.admin_key()).get_logs(request).await.unwrap().into_inner().lines;
    lines.iter().any(|line| line.text == words)
}

/// Reads a stream up to its next message.
async fn next_event(stream: &mut reqwest::Response) -> Option<Value> {
    let mut text = String::new();
    loop {
        text.push_str(str::from_utf8(&stream.chunk().await.unwrap()?).unwrap());
        if let Some((_, data)) = text.split_once("data: ").filter(|_| text.ends_with("\n\n")) {
            return Some(serde_json::from_str(data).unwrap());
        }
    }
}

async fn each_key_sees_its_own_tools_and_gets_whole_results(shape: Shape) {
    let keys =
        json!({"acl": "always", "visitor_tools": ["look"], "owner_tools": [{"name": "desk.purge", "tool": "purge"}]});
    let (mesh, http) = edge(Mesh::builder(shape).mirror("desk", json!(["look", "purge"]), keys)).await;
    let owner = mesh.http(&mesh.key(KeyKind::Owner, "acme", "").await);
    assert_eq!(http.tools("/mcp").await, ["desk_look", "edge_echo", "edge_wait", "edge_whole", "edge_crash"]);
    assert_eq!(http.tools("/mcp/desk").await, ["look"]);
    assert_eq!(owner.tools("/mcp/desk").await, ["desk.purge"]);
    assert_eq!(owner.rest("desk", "desk.purge", "{}").await.json()["tool"], "purge");
    assert_eq!(http.rest("desk", "desk.purge", "{}").await.status, 403);
    let elsewhere = http.mcp("/mcp/desk", "tools/call", json!({"name": "edge_echo"})).await.json();
    assert_eq!(elsewhere["error"]["data"]["reason"], "UNKNOWN_TOOL");
    let hello = async |path| http.mcp(path, "initialize", json!({"protocolVersion": "2025-03-26"})).await.json();
    assert_eq!(hello("/mcp/edge").await["result"]["instructions"], "Mind the edge.");
    assert_eq!(hello("/mcp/desk").await["result"].get("instructions"), None);
    assert_eq!(hello("/mcp").await["result"]["protocolVersion"], "2025-03-26");
    assert_eq!(hello("/mcp/nope").await["error"]["data"]["reason"], "UNKNOWN_TOOL");

    let with_cards = http.initialized(json!({"extensions": {"io.modelcontextprotocol/ui": {}}})).await;
    assert_eq!(with_cards.tools("/mcp/edge").await.last().unwrap(), "for_card");
    let card = http.mcp("/mcp", "resources/read", json!({"uri": "ui://edge/card"})).await.json();
    assert_eq!(card["result"]["contents"][0]["text"], "<p>A card</p>");
    let listed = http.mcp("/mcp/edge", "resources/list", json!({})).await.json();
    assert_eq!(listed["result"]["resources"].as_array().unwrap().len(), 1);
    assert_eq!(http.mcp("/mcp", "resources/read", json!({"uri": "no://where"})).await.json()["error"]["code"], -32002);

    let (rest, mcp) =
        (http.rest("edge", "whole", "").await, http.mcp("/mcp", "tools/call", json!({"name": "edge_whole"})).await);
    for (answer, data) in [(&rest, ""), (&mcp, "/result/structuredContent")] {
        assert!(answer.text.contains("1000000000000000000000000000001"));
        assert_eq!(answer.json().pointer(data).unwrap()["fill"].as_str().unwrap().len(), 8 << 20);
    }
    let result = &mcp.json()["result"];
    assert_eq!((&result["novel"], &result["_meta"]["own"]), (&json!([1]), &json!(true)));
    assert_eq!(http.rest("edge", "echo", r#"{"n": 9007199254740993}"#).await.text, r#"{"n": 9007199254740993}"#);

    let document = http.get("/api/openapi.json").await.json();
    let paths = document["paths"].as_object().unwrap();
    assert!(
        paths.contains_key("/api/plugins/desk/capabilities/look") && !paths.keys().any(|path| path.contains("purge"))
    );
    let follow = |schema: &Value| document.pointer(&schema["$ref"].as_str().unwrap()[1..]).unwrap();
    let echo = &paths["/api/plugins/edge/capabilities/echo"]["post"]["requestBody"]["content"]["application/json"];
    assert_eq!(follow(&follow(&echo["schema"])["properties"]["next"])["type"], "object");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cancellations_and_answers_reach_their_own_call_through_any_replica() {
    let (mesh, http) = edge(Mesh::builder(Shape::Split).fixture("conformance")).await;
    let replica = mesh.gateway_replica().await;
    let start = async |client: &Http, label: &str| {
        let params = json!({"name": "edge_wait", "arguments": {"label": label}, "_meta": {"progressToken": label}});
        let request = client.message("/mcp", json!({"id": 7, "method": "tools/call", "params": params}));
        let mut stream = request.send().await.unwrap();
        let step = next_event(&mut stream).await.unwrap();
        assert_eq!(step["params"], json!({"progressToken": label, "progress": 1.0, "message": "started"}));
        stream
    };
    let cancel = async |client: &Http| {
        let cancellation = json!({"method": "notifications/cancelled", "params": {"requestId": 7}});
        assert_eq!(Answer::to(client.message("/mcp", cancellation)).await.status, 202);
    };
    let (one, two) = (http.initialized(json!({})).await, http.initialized(json!({})).await);
    let (mut first, second) = (start(&one, "one").await, start(&two, "two").await);
    let other_key = mesh.key(KeyKind::Subject, "acme", "code:b").await;
    cancel(&two.with("authorization", &format!("Bearer {other_key}"))).await;
    cancel(&one.at(&replica)).await;
    assert_eq!(next_event(&mut first).await, None);
    eventually("the first is cancelled", async || said(&mesh, "cancelled one").await).await;
    assert!(!said(&mesh, "cancelled two").await);
    drop(second);
    eventually("closing cancels the second", async || said(&mesh, "cancelled two").await).await;

    let call = json!({"id": 1, "method": "tools/call", "params": {"name": "test_input_required_result_multi_round"}});
    assert_eq!(Answer::to(one.message("/mcp", call.clone())).await.json()["error"]["code"], -32021);
    let able = http.initialized(json!({"elicitation": {}})).await;
    let mut stream = able.message("/mcp", call).send().await.unwrap();
    let long = "long ".repeat(4000);
    for _round in 0..2 {
        let question = next_event(&mut stream).await.unwrap();
        let answer = json!({"id": question["id"], "result": {"action": "accept", "content": {"name": long}}});
        assert_eq!(Answer::to(able.at(&replica).message("/mcp", answer)).await.status, 202);
    }
    let text = next_event(&mut stream).await.unwrap()["result"]["content"][0]["text"].to_string();
    assert!(text.contains("step2") && text.contains(&long));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn headers_name_the_conversation_the_turn_and_the_session() {
    let keys = json!({"acl": "always", "claim_gate": {"tool": "save", "phrases": ["saved"]}});
    let builder = Mesh::builder(Shape::Up).mirror("desk", json!(["save"]), keys);
    let (mesh, http) =
        edge(builder.env("CAPMESH_HTTP_SESSIONS_PER_KEY", 2).env("CAPMESH_HTTP_SESSION_AGE", "1h")).await;
    let request = OpenSessionRequest {
        tenant: "acme".into(),
        subject: "code:a".into(),
        conversation_id: "chat".into(),
        ..Default::default()
    };
    let session = mesh.open(&mesh.admin_key(), request).await.unwrap();
    let verdict = async |turn: &str| {
        let request = JudgeTurnRequest { session_id: session.id.clone(), turn_id: turn.into(), answer: "saved".into() };
        session.client.clone().judge_turn(request).await.unwrap().into_inner().verdict()
    };
    let backend = mesh.http(&mesh.key(KeyKind::Backend, "acme", "").await);
    assert_eq!(backend.rest("desk", "save", "{}").await.status, 403);
    let in_session = backend.with("capmesh-session", &session.id);
    assert_eq!(in_session.with("capmesh-turn", "1").rest("desk", "save", "{}").await.status, 200);
    in_session.mcp("/mcp", "tools/call", json!({"name": "desk_save", "_meta": {"capmesh/turn_id": "2"}})).await;
    assert_eq!(
        [verdict("1").await, verdict("2").await, verdict("3").await],
        [Verdict::Ok, Verdict::Ok, Verdict::ClaimUnbacked]
    );
    assert_eq!(http.with("capmesh-session", &session.id).rest("desk", "save", "{}").await.status, 403);

    let save = async |http: &Http, chat| http.with("capmesh-conversation", chat).rest("desk", "save", "{}").await;
    let other = mesh.http(&mesh.key(KeyKind::Subject, "acme", "code:b").await);
    assert_eq!(save(&other, "chat").await.status, 403, "the conversation is another subject's");
    assert_eq!([save(&http, "chat").await.status, save(&http, "second").await.status], [200, 200]);
    let third = save(&http, "third").await;
    assert_eq!((third.status, third.header("retry-after"), &third.json()["reason"]), (503, "1", &json!("OVERLOADED")));

    let close = CloseSessionsRequest { tenant: "acme".into(), subject: "code:a".into(), ..Default::default() };
    assert_eq!(session.client.clone().close_sessions(close).await.unwrap().into_inner().closed, 3);
    assert_eq!(save(&http, "chat").await.status, 200, "a key that still holds gets a new session");
    assert_eq!(in_session.rest("desk", "save", "{}").await.json()["reason"], "SESSION_EXPIRED");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn foreign_pages_and_bad_messages_are_refused_by_name() {
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_ORIGIN", "https://app.example");
    let (mesh, http) = edge(builder.env("CAPMESH_PUBLIC_URL", "https://tools.example")).await;
    let cases = [
        ("host", "rebound.example", 403),
        ("host", "localhost.rebound.example", 403),
        ("host", "tools.example", 200),
        ("host", "localhost:1", 200),
        ("origin", "https://other.example", 403),
        ("origin", "http://app.example", 403),
        ("origin", "null", 403),
        ("origin", "https://app.example", 200),
        ("origin", &mesh.url(), 200),
    ];
    for (name, value, status) in cases {
        let http = http.with(name, value);
        let statuses = [http.rest("edge", "echo", "{}").await.status, http.mcp("/mcp", "ping", json!({})).await.status];
        assert_eq!(statuses, [status; 2], "{name}: {value}");
    }
    let preflight = Answer::to(http.with("origin", "https://app.example").request("OPTIONS", "/mcp")).await;
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (204, "https://app.example"));
    assert_eq!(http.get("/mcp").await.status, 405);

    for (body, code) in
        [("{", -32700), ("[]", -32600), ("{}", -32600), (r#"{"jsonrpc":"2.0","id":[],"method":"ping"}"#, -32600)]
    {
        let answer = Answer::to(http.request("POST", "/mcp").body(body)).await;
        assert_eq!((answer.status, &answer.json()["error"]["code"]), (400, &json!(code)), "{body}");
    }
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let stateless = http.with("mcp-protocol-version", "2026-07-28").with("mcp-method", "tools/call");
    let call = async |name| {
        stateless
            .with("mcp-name", name)
            .mcp("/mcp", "tools/call", json!({"name": "edge_echo", "_meta": meta}))
            .await
            .json()
    };
    assert_eq!(call("=?base64?ZWRnZV9lY2hv?=").await["result"]["resultType"], "complete");
    assert_eq!(call("edge_wait").await["error"]["code"], -32020);

    let latin1 =
        Answer::to(http.request("POST", "/api/plugins/edge/capabilities/echo").body(&b"{\"a\": \"\xe9\"}"[..])).await;
    assert_eq!((latin1.status, &latin1.json()["error"]), (400, &json!("invalid input")));
    let large = http.rest("edge", "echo", "x".repeat((5 << 20) + 1)).await;
    assert!(large.status == 413 && large.text.contains("5242880"), "{large:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn stdio_answers_every_request_before_it_ends() {
    let (mesh, _) = edge(Mesh::builder(Shape::Up)).await;
    let call = |id, name| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": {"label": "x"}}});
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    let input = mesh.home().join("input");
    fs::write(&input, format!("{}\n{cancel}\n{}\n\n{}", call(1, "wait"), "x".repeat(11 << 20), call(2, "echo")))
        .unwrap();
    let mut command = mesh.command();
    command.args(["mcp", "--tenant", "acme", "--capability", "edge", "--state-dir"]).arg(mesh.state_dir());
    command.stdin(fs::File::open(input).unwrap());
    let output = Output::of(command).await.success();
    let lines: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len(), 2, "{output}");
    assert!(lines[0]["error"]["message"].as_str().unwrap().contains("over the limit"));
    assert_eq!((&lines[1]["id"], &lines[1]["result"]["content"][0]["text"]), (&json!(2), &json!(r#"{"label": "x"}"#)));
    assert!(mesh.cli(&["mcp", "--tenant", "nope"]).await.failure().contains("no tenant `nope`"));
}

/// Runs `install` once for each `name`, which holds the version, in a directory of that name.
pub fn installed(name: &str, install: &str) -> std::path::PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&dir).unwrap();
    let lock = fs::File::create(dir.join("lock")).unwrap();
    lock.lock().unwrap();
    if !dir.join("done").exists() {
        let output =
            Command::new("sh").args(["-ec", &format!("{install}; touch done")]).current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    dir
}

async fn lists_and_calls_in_both_eras(mut client: Command) {
    let mesh = edge(Mesh::builder(Shape::Up).fixture("conformance")).await.0;
    client.arg(format!("{}/mcp", mesh.url())).arg(&*BINARY);
    client.env("CAPMESH_SERVER", mesh.address(Service::Registry));
    client.env("CAPMESH_KEY", mesh.key(KeyKind::Subject, "acme", "code:a").await);
    let seen = |version| json!({"version": version, "listed": true, "echoed": {"word": "größe"}, "first_step": 0, "answered": true});
    assert_eq!(
        Output::of(client).await.json(),
        json!(["2025-11-25", "2025-11-25", "2026-07-28", "2026-07-28"].map(seen))
    );
}

/// An interpreter that has it.
pub fn official_python_client() -> Command {
    let dir = installed("mcp-python-2.4.1", "/usr/bin/python3 -m venv .; bin/pip install -q mcp==2.4.1");
    Command::new(dir.join("bin/python"))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_official_python_client_lists_and_calls() {
    let mut client = official_python_client();
    client.arg(fixture("clients/client.py"));
    lists_and_calls_in_both_eras(client).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_official_typescript_client_lists_and_calls() {
    let dir = installed("mcp-typescript-2.6.0", "npm install --no-audit --prefix . @modelcontextprotocol/client@2.6.0");
    fs::copy(fixture("clients/client.mjs"), dir.join("client.mjs")).unwrap();
    let mut client = Command::new("node");
    client.arg(dir.join("client.mjs"));
    lists_and_calls_in_both_eras(client).await;
}
