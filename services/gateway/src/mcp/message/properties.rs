//! What holds for any message from an MCP client.

use capmesh_fuzz::Target;

use super::*;

/// The response as a client reads it from a line.
fn answered(id: &Value, result: Result<Object, Error>) -> Object {
    let line = Outgoing::response(id, result).into_line();
    assert!(!line.contains(['\n', '\r']), "{line}");
    let response = Object::parse(&line).unwrap();
    assert!(response.text("result").is_some() != response.text("error").is_some(), "{line}");
    response
}

fn check_request(request: Request, sent: &Object) {
    assert_eq!(Some(&request.method), sent.get("method").as_ref());
    match request.stateless(None) {
        Ok(Some(_)) => assert!(request.version().is_some()),
        Ok(None) => assert_ne!(request.version().as_deref(), Some(STATELESS)),
        Err(error) => assert!([UNSUPPORTED_VERSION, INVALID_PARAMS].contains(&error.code), "{error:?}"),
    }
    if let Some(arguments) = request.params.text("arguments") {
        assert!(sent.text("params").unwrap().contains(arguments), "the arguments were rewritten");
    }
    let response = answered(&request.id, Ok(request.params));
    assert_eq!(response.get::<Value>("id"), sent.get("id"));
    // Read as doubles, two different integers can be equal.
    if let Some(integer) = sent.text("id").and_then(|id| id.parse::<i128>().ok()).filter(|id| *id != 0) {
        assert_eq!(response.text("id"), Some(&*integer.to_string()), "the client cannot match this response");
    }
}

fn check(input: &[u8]) -> bool {
    let parsed = match Incoming::parse(input) {
        Ok(parsed) => parsed,
        Err(error) => {
            let is_json = serde_json::from_slice::<Value>(input).is_ok();
            assert!(error.code == INVALID_REQUEST || (error.code == PARSE_ERROR && !is_json), "{error:?}");
            answered(&Value::Null, Err(error));
            return false;
        }
    };
    let sent: Object = serde_json::from_slice(input).unwrap();
    assert_eq!(sent.get::<String>("jsonrpc").as_deref(), Some("2.0"));
    match parsed {
        Incoming::Request(request) => check_request(request, &sent),
        Incoming::Cancelled(_) | Incoming::Ignored => assert_eq!(sent.text("id"), None, "a request gets no response"),
        Incoming::Answer(..) => assert_eq!(sent.get::<String>("method"), None),
    }
    true
}

#[test]
fn fuzz_mcp_from_client() {
    let seeds: &[&[u8]] = &[
        br#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"t","arguments":{"n":1.10,
            "big":123456789012345678901234567890}}}"#,
        br#"{"jsonrpc":"2.0","id":"a","method":"server/discover","params":{"_meta":{
            "io.modelcontextprotocol/protocolVersion":"2026-07-28",
            "io.modelcontextprotocol/clientCapabilities":{"elicitation":{"url":{}}}}}}"#,
        br#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}}"#,
        br#"{"jsonrpc":"2.0","id":1,"result":{"action":"accept"}}"#,
        br#"{"jsonrpc":"2.0","id":-1.5,"method":"ping"}"#,
        br#"{"jsonrpc":"2.0","id":1e999,"method":"ping"}"#,
        br#"{"jsonrpc":"2.0","id":18446744073709551617,"method":"ping"}"#,
        br#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#,
    ];
    let values = ["null", "true", "[]", "{}", "1e999", "18446744073709551616", "\\ud800", "\\u0000", "\r\n", "\"", ","];
    let words = [&VERSIONS[..], &values, &["id", "method", "params", "result", "error", "initialize", "_meta"]];
    Target { seeds, words: &words.concat(), cases: 10_000 }.run(check);
}
