//! The server as the host sees it: JSON-RPC lines in and out.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::UnixListener;

use crate::{Call, Card, Code, Error, NoArguments, Result, Server, Tool};

struct Client(BufReader<DuplexStream>);

impl Client {
    async fn of(server: Server) -> Self {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (input, output) = tokio::io::split(far);
        tokio::spawn(server.serve(input, output));
        let mut client = Self(BufReader::new(near));
        let info = json!({"name": "test", "version": "1"});
        client
            .ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}))
            .await;
        client.send(json!({"method": "notifications/initialized"})).await;
        client
    }

    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.0.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn next(&mut self) -> Value {
        let mut line = String::new();
        let bound = std::time::Duration::from_secs(60);
        tokio::time::timeout(bound, self.0.read_line(&mut line)).await.expect("no answer").unwrap();
        serde_json::from_str(&line).unwrap()
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"id": 1, "method": method, "params": params})).await;
        self.next().await["result"].take()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Pick {
    /// How to end.
    ending: Ending,
}

#[derive(Deserialize, JsonSchema)]
enum Ending {
    Fine,
    Conflict,
    Missing,
    Panic,
}

async fn end(_: Call, pick: Pick) -> Result<Value> {
    match pick.ending {
        Ending::Fine => Ok(json!({"ok": true})),
        Ending::Conflict => Err(Error::conflict("taken", "Somebody has it.")),
        Ending::Missing => Err(Error::not_found("No such thing.")),
        Ending::Panic => panic!("on purpose"),
    }
}

fn serving(tool: Tool) -> Server {
    Server::new("test", "1").tool(tool)
}

#[tokio::test]
async fn a_tool_is_listed_with_its_schema_hints_and_card() {
    let card = Card::from_html("ui://test/card.html", "<p>Hello");
    let mut client = Client::of(serving(Tool::new("end", "Ends.", end).read_only().long_running().card(card))).await;
    let tool = client.ask("tools/list", json!({})).await["tools"][0].take();
    let ending =
        json!({"description": "How to end.", "type": "string", "enum": ["Fine", "Conflict", "Missing", "Panic"]});
    assert_eq!(
        tool["inputSchema"],
        json!({"type": "object", "properties": {"ending": ending}, "required": ["ending"]})
    );
    assert_eq!(tool["annotations"], json!({"readOnlyHint": true}));
    let uri = "ui://test/card.html";
    assert_eq!(tool["_meta"], json!({"long_running": true, "ui": {"resourceUri": uri}, "ui_resource": uri}));
    let read = client.ask("resources/read", json!({"uri": uri})).await;
    assert_eq!(read["contents"], json!([{"uri": uri, "mimeType": "text/html;profile=mcp-app", "text": "<p>Hello"}]));
}

#[tokio::test]
async fn every_ending_is_structured_content_and_the_same_text() {
    let mut client = Client::of(serving(Tool::new("end", "Ends.", end))).await;
    for (ending, key, value, is_error) in [
        ("Fine", "ok", json!(true), false),
        ("Conflict", "conflict", json!("taken"), false),
        ("Missing", "error", json!("not_found"), true),
        ("Panic", "error", json!("internal"), true),
        ("Unheard of", "error", json!("invalid_args"), true),
    ] {
        let result = client.ask("tools/call", json!({"name": "end", "arguments": {"ending": ending}})).await;
        assert_eq!((&result["structuredContent"][key], &result["isError"]), (&value, &json!(is_error)), "{ending}");
        assert_eq!(result["content"], json!([{"type": "text", "text": result["structuredContent"].to_string()}]));
    }
}

#[tokio::test]
async fn a_cancelled_call_still_answers() {
    async fn wait(call: Call, _: NoArguments) -> Result<()> {
        call.progress(1.0, Some(2.0), "waiting").await;
        call.unless_cancelled(std::future::pending::<Result<()>>()).await
    }
    let mut client = Client::of(serving(Tool::new("wait", "Waits.", wait))).await;
    client
        .send(json!({"id": 7, "method": "tools/call", "params": {"name": "wait", "_meta": {"progressToken": 3}}}))
        .await;
    assert_eq!(client.next().await["params"]["message"], "waiting");
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": 7}})).await;
    let answer = client.next().await;
    assert_eq!((&answer["id"], &answer["result"]["structuredContent"]["error"]), (&json!(7), &json!("cancelled")));
}

#[tokio::test]
async fn host_ops_carry_the_call_token_and_fail_with_typed_codes() {
    async fn keep(call: Call, _: NoArguments) -> Result<Value> {
        let things = call.host().collection("things");
        let id = things.insert(json!({"by": call.session().subject()})).await?;
        assert_eq!(things.insert(json!({})).await.unwrap_err().code, Code::QuotaExhausted);
        assert_eq!(things.count(json!({})).await.unwrap_err().code, Code::Other("odd".into()));
        assert_eq!(call.host().op::<Vec<String>>("pair", json!({})).await?, ["invalid", "not an error"]);
        assert_eq!(things.count(json!({})).await.unwrap_err().code, Code::Unavailable);
        Ok(json!({"id": id}))
    }
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("host");
    let listener = UnixListener::bind(&socket).unwrap();
    let host = tokio::spawn(async move {
        let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
        let mut requests = Vec::new();
        for reply in [
            json!({"id": "1"}),
            json!({"error": "", "code": "quota_exhausted"}),
            json!({"error": "", "code": "odd", "more": 1}),
            json!(["invalid", "not an error"]),
        ] {
            requests.push(serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()).unwrap());
            lines.get_mut().write_all(format!("{reply}\n").as_bytes()).await.unwrap();
        }
        requests
    });
    let mut client = Client::of(serving(Tool::new("keep", "Keeps.", keep)).host_socket(socket)).await;
    let session = json!({"subject_kind": "code", "subject_id": "x", "call_token": "t"});
    let result = client.ask("tools/call", json!({"name": "keep", "_meta": {"capmesh/session": session}})).await;
    assert_eq!(result["structuredContent"], json!({"id": "1"}));
    let first = json!({"op": "capstore.insert", "call_token": "t", "collection": "things", "doc": {"by": "code:x"}});
    assert_eq!(host.await.unwrap()[0], first);
}
