//! What holds for any lines from an MCP server, while two requests wait.

use std::{collections::BTreeMap, sync::Arc};

use capmesh_manifest::Manifest;
use capmesh_platform::{capability::Declared, json::parse};
use capmesh_proto::{common::v1::Origin, supervisor::v1::Target};
use futures::FutureExt;

use super::*;
use crate::spec::Spec;

const SECRET: &str = "hunter2";

fn connection() -> (Arc<Connection>, mpsc::Receiver<Outgoing>) {
    let capability = Declared::new(Origin::Managed, "", "fuzz".into(), Manifest::default()).unwrap().wire();
    let target = Target { capability, redact: vec![SECRET.into()], ..Target::default() };
    Connection::new(Journal::new(Arc::default(), Spec::describing(Some(target), "acme".into()).unwrap().into()))
}

/// A line settles a request only if it is a response to that request, and its result arrives as it was written.
fn check_reply(reply: Reply, id: u64, line: &str) {
    let message: BTreeMap<String, &RawValue> = serde_json::from_str(line).expect("a response is an object");
    let field = |name: &str| message.get(name).map(|value| value.get()).filter(|text| *text != "null");
    assert_eq!(field("id").and_then(|id| id.trim_matches('"').parse().ok()), Some(id));
    assert_eq!(field("method"), None, "the server's own request is taken for a response");
    match reply {
        Reply::Result(result) => assert_eq!((Some(result.get()), None), (field("result"), field("error"))),
        Reply::Error(_) => assert!(field("error").is_some()),
        Reply::Lost(_) => assert!(field("error").is_none() && field("result").is_none_or(|it| !it.starts_with('{'))),
    }
}

/// The input as a call's arguments, if it is JSON, leaves on one line and means the same.
fn check_sending(text: &str) {
    let Ok(arguments) = RawValue::from_string(text.into()) else { return };
    let (connection, mut queue) = connection();
    let _request = connection.request(
        "m",
        Params { verbatim: [("arguments".into(), arguments)].into(), ..Params::default() },
        None,
    );
    let line = queue.try_recv().unwrap().text;
    assert!(!line.contains(['\n', '\r']), "{line}");
    if let Ok((sent, given)) =
        serde_json::from_str::<Value>(&line).map(|sent| (sent, serde_json::from_str::<Value>(text)))
    {
        assert_eq!(sent["params"]["arguments"], given.unwrap());
    }
}

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    check_sending(&text);
    let (connection, _queue) = connection();
    let (sink, mut progress) = mpsc::channel(1);
    let mut open =
        vec![connection.request("a", Params::default(), Some(sink)), connection.request("b", Params::default(), None)];
    for line in text.split_inclusive('\n') {
        let answered = connection.receive(line).now_or_never().expect("nothing blocks the reader");
        let waited = open.len();
        open.retain_mut(|request| request.reply.try_recv().map(|reply| check_reply(reply, request.id, line)).is_err());
        assert_eq!(waited - open.len(), usize::from(answered), "a line settles one request, if it says so");
        if let Ok(Progress { message, .. }) = progress.try_recv() {
            assert!(message.len() <= MAX_PROGRESS_BYTES && !message.contains(SECRET), "{message}");
        }
    }
    connection.close(Fault::crashed("the end"));
    assert!(open.iter_mut().all(|request| matches!(request.reply.try_recv(), Ok(Reply::Lost(_)))), "a request hangs");
    open.len() < 2
}

#[test]
fn fuzz_mcp_from_server() {
    let seeds: &[&[u8]] = &[
        br#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":100,"message":"is hunter2"}}
            {"jsonrpc":"2.0","id":100,"result":{"content":[],"n":123456789012345678901234567890}}
            {"jsonrpc":"2.0","id":100,"result":{}}"#,
        br#"{"jsonrpc":"2.0","id":"101","error":{"code":-32601,"message":"no"}}"#,
        br#"{"jsonrpc":"2.0","id":100,"method":"ping"}
            {"jsonrpc":"2.0","id":1,"result":{}}"#,
        br#"{"jsonrpc":"2.0","id":101,"result":7}"#,
        br#"["2.0",100,null,null,{},null]"#,
        b"Listening on stdio\r\n{\r\n\"a\": [1.10, \"\\n\"]\n}",
    ];
    let words = &["100", "101", "99", "id", "method", "result", "error", "null", "{}", "[]", "\n", "\\u0068", SECRET];
    capmesh_fuzz::Target { seeds, words, cases: 3000 }.run(check);
}

#[tokio::test]
async fn a_probe_that_is_refused_without_its_id_is_followed_by_initialize_at_once() {
    let (connection, mut queue) = connection();
    let mut opening = connection.open(None, &[]).boxed();
    assert!(futures::poll!(&mut opening).is_pending());
    assert!(connection.receive(r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"no"}}"#).await);
    assert!(futures::poll!(&mut opening).is_pending());
    let sent = [(); 2].map(|()| parse(&queue.try_recv().unwrap().text).unwrap()["method"].take());
    assert_eq!(sent, ["server/discover", "initialize"]);
}
