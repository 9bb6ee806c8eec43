//! JSON from outside arrives with every digit and key that it was sent with, or is refused.

use capmesh_platform::{cipher::sha256_hex, client};
use capmesh_proto::registry::v1::{
    CallToolRequest, CallToolResponse, ForwardRequest, GetPromptRequest, StreamEventsRequest,
    event_service_client::EventServiceClient,
};
use tonic::Status;

use crate::{errand::Admin, harness::*};

const WIDE: &str = "18446744073709551617";
const ODD: &str = r#"{"n":[18446744073709551617,0.1234567890123456789012]}"#;
/// Answers with the line that it got and logs it. `op` sends its `line` to the host, and answers with the reply.
const SERVER: &str = r#"
import json, os, socket, sys
rules = {"low": {"maximum": 2**64 - 1}, "hundred": {"maximum": 100}, "whole": {"type": "integer"}, "one": {"const": 2**64}}
schemas = {"echo": {"properties": rules}, "even": {"properties": {"n": {"multipleOf": 2}}}, "op": {}, "hear": {}}
for line in sys.stdin:
    message = json.loads(line)
    params, result = message.get("params", {}), {}
    if message["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
    elif message["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object", **more}} for name, more in schemas.items()]}
    elif message["method"] in ["tools/call", "prompts/get"]:
        print(params["name"], json.dumps(line.split('"arguments":')[1][:400]).replace("\\", ""), file=sys.stderr, flush=True)
        if params["name"] == "op":
            host = socket.socket(socket.AF_UNIX)
            host.connect(os.environ["CAPMESH_HOST_SOCKET"])
            host.sendall(params["arguments"]["line"].encode() + b"\n")
            line = host.makefile().readline()
        result = {"content": [], "structuredContent": {"line": line, "parsed": params["arguments"]}}
    if "id" in message:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"#;

async fn start() -> (Mesh, Session) {
    let ops =
        ["events.publish", "audit.record", "items.put", "items.get", "items.list", "capstore.insert", "capstore.query"];
    let manifest = |id: &str, events: Value| {
        let manifest = json!({"id": id, "title": id, "acl": "always", "events": events,
            "config": [{"key": "n", "label": "N", "type": "int"}],
            "transport": {"kind": "sandbox_stdio", "command": "python3", "args": ["-IS", "/plugin/server.py"],
                          "sandbox": {"host_ops": ops}}});
        manifest.to_string()
    };
    let hears = json!({"publishes": ["said"], "subscribes": [{"source": "x", "type": "said", "tool": "hear"}]});
    let builder = Mesh::builder(Shape::Up).gateway();
    let builder = builder.capability("x", &manifest("x", json!({"publishes": ["said"]})), &[("server.py", SERVER)]);
    let mesh = crate::unruly::start(builder.capability("y", &manifest("y", hears), &[("server.py", SERVER)])).await;
    let session = mesh.session("acme", "user:a").await;
    (mesh, session)
}

async fn call(session: &Session, tool: &str, arguments: &str, key: &str) -> Result<CallToolResponse, Status> {
    let (arguments_json, idempotency_key) = (arguments.into(), key.into());
    session.send(CallToolRequest { arguments_json, idempotency_key, ..session.request(tool, Value::Null) }).await
}

#[track_caller]
fn line(result_json: &str) -> String {
    capmesh_platform::json::parse(result_json).unwrap()["structuredContent"]["line"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn arguments_arrive_as_they_were_sent_and_as_they_were_checked() {
    let (mesh, mut session) = start().await;
    for sent in [ODD, r#"{"whole":-123456789012345678901234567890}"#] {
        let response = call(&session, "x_echo", sent, "").await.unwrap();
        assert_eq!(response.outcome(), Outcome::Succeeded);
        assert!(line(&response.result_json).contains(sent), "{}", response.result_json);
    }
    // As a double, each of the first five fits its schema.
    for (tool, sent) in [
        ("x_echo", r#"{"hundred":100.00000000000000000001}"#),
        ("x_echo", r#"{"whole":1.00000000000000000001}"#),
        ("x_echo", r#"{"whole":100000000000000000000.5}"#),
        ("x_echo", r#"{"one":18446744073709551617}"#),
        ("x_even", r#"{"n":18446744073709551617}"#),
        ("x_echo", r#"{"z":{"$serde_json::private::RawValue":"[1]"}}"#),
        ("x_echo", r#"{"low":18446744073709551616}"#),
        ("x_echo", r#"{"hundred":101,"hundred":1,"n":18446744073709551617}"#),
    ] {
        assert_eq!(reason(call(&session, tool, sent, "").await), Reason::InvalidInput, "{sent}");
    }
    let repeated = call(&session, "x_echo", r#"{"hundred":101,"hundred":1}"#, "").await.unwrap();
    assert!(line(&repeated.result_json).contains(r#"{"hundred":1}"#));

    let (session_id, capability_id) = (session.id.clone(), "x".to_owned());
    let request = GetPromptRequest { session_id, capability_id, name: "p".into(), arguments_json: ODD.into() };
    assert!(line(&session.client.get_prompt(request.clone()).await.unwrap().get_ref().result_json).contains(ODD));
    let (GetPromptRequest { session_id, capability_id, .. }, method) = (request, "prompts/get".into());
    let request = ForwardRequest {
        session_id,
        capability_id,
        method,
        params_json: format!(r#"{{"name":"p","arguments":{ODD}}}"#),
    };
    assert!(line(&session.client.forward(request).await.unwrap().get_ref().result_json).contains(ODD));

    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:a").await);
    assert!(http.rest("x", "echo", ODD).await.text.contains(&ODD.replace('"', "\\\"")));
    let ping = format!(r#"{{"jsonrpc":"2.0","id":{WIDE},"method":"ping"}}"#);
    let refusal = Answer::to(http.message("/mcp", json!({})).body(ping)).await;
    assert_eq!(refusal.json()["error"]["code"], -32600);
}

#[tokio::test]
async fn a_key_tells_wide_numbers_apart_and_still_knows_the_first_release_s_fingerprints() {
    let (mesh, session) = start().await;
    call(&session, "x_echo", &format!(r#"{{"a":1,"n":{WIDE}}}"#), "k").await.unwrap();
    assert!(call(&session, "x_echo", &format!(r#"{{"n": {WIDE}, "a": 1}}"#), "k").await.unwrap().replayed);
    let other = call(&session, "x_echo", r#"{"a":1,"n":18446744073709551618}"#, "k").await;
    assert_eq!(reason(other), Reason::IdempotencyMismatch);

    let database = mesh.database().await;
    for (sent, as_released) in [
        (r#"{"b":0.5,"a":1}"#, json!({"a": 1, "b": 0.5})),
        (r#"{"n":18446744073709551617}"#, json!({"n": 18446744073709551617.0})),
    ] {
        let fingerprint = sha256_hex(json!(["user:a", null, as_released]).to_string());
        let store = sqlx::query("UPDATE capmesh_registry.idempotency_keys SET fingerprint = $1");
        store.bind(fingerprint).execute(&database).await.unwrap();
        assert!(call(&session, "x_echo", sent, "k").await.unwrap().replayed, "{sent}");
    }
}

#[tokio::test]
async fn events_items_records_and_audit_keep_every_digit_and_a_setting_refuses_them() {
    let (mesh, _) = start().await;
    let owner = mesh.owner_session("acme").await;
    let op = async |fields: String| {
        let response = owner.call("x_op", json!({"line": format!("{{{fields}}}")})).await.unwrap();
        let reply = line(&response.result_json);
        assert!(!reply.contains("\"error\""), "{fields}: {reply}");
        reply
    };
    op(format!(r#""op":"events.publish","type":"said","payload":{ODD}"#)).await;
    let request = StreamEventsRequest { tenant: "acme".into(), follow: true, cursor: "0".into(), ..Default::default() };
    let mut events = client!(EventServiceClient, mesh.link(Service::Registry, &mesh.admin_key()));
    let published = events.stream_events(request).await.unwrap().into_inner().message().await.unwrap().unwrap();
    assert_eq!(published.event.unwrap().payload_json, ODD);
    crate::unruly::logged(&mesh, "y", ODD).await;

    op(format!(r#""op":"items.put","name":"i","description":"d","meta":{ODD}"#)).await;
    for read in [r#""op":"items.get","name":"i""#, r#""op":"items.list""#] {
        assert!(op(read.into()).await.contains(ODD), "{read}");
    }
    op(format!(r#""op":"audit.record","action":"a","target":"t","detail":{ODD}"#)).await;
    assert!(mesh.audit_text().await.replace('\\', "").contains(ODD));
    op(format!(r#""op":"capstore.insert","collection":"c","doc":{ODD}"#)).await;
    assert!(
        op(r#""op":"capstore.query","collection":"c","filter":{}"#.into())
            .await
            .replace(' ', "")
            .contains(&ODD[1..ODD.len() - 1])
    );

    let admin = Admin::new(&mesh, "acme", "x");
    admin.set("", json!({"n": 5})).await.unwrap();
    for value in [
        json!(18446744073709551617.0),
        capmesh_platform::json::parse(r#"{"$serde_json::private::RawValue":"5"}"#).unwrap(),
    ] {
        assert_eq!(reason(admin.set("", json!({"n": value})).await), Reason::InvalidInput);
    }
}
