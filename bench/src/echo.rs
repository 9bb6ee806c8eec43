//! A stdio MCP server that is fast enough for the host to be what is measured.

use std::{
    io::{BufRead, BufReader, BufWriter, Write, stdin, stdout},
    os::unix::net::UnixStream,
};

use serde_json::{Value, json};

pub type Host = BufReader<UnixStream>;

/// `result` answers a request, or gives `None` for an unknown method.
pub fn serve(result: fn(&Value, Option<&mut Host>) -> Option<Value>) {
    let mut host =
        std::env::var("CAPMESH_HOST_SOCKET").ok().map(|path| BufReader::new(UnixStream::connect(path).unwrap()));
    let (mut input, mut output, mut line) = (BufReader::new(stdin()), BufWriter::new(stdout()), String::new());
    while input.read_line(&mut line).unwrap() > 0 {
        let request: Value = serde_json::from_str(&line).unwrap();
        line.clear();
        if let Some(id) = request.get("id") {
            let reply = match result(&request, host.as_mut()) {
                Some(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
                None => json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no such method"}}),
            };
            writeln!(output, "{reply}").unwrap();
        }
        if input.buffer().is_empty() {
            output.flush().unwrap();
        }
    }
}

/// The tool `echo` gives its `message` back. Where there is a host socket, it stores the message first.
/// `TOOLS` in the environment is the number of further tools.
pub fn result(request: &Value, host: Option<&mut Host>) -> Option<Value> {
    let params = &request["params"];
    Some(match request["method"].as_str()? {
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }),
        "ping" => json!({}),
        "tools/list" => {
            let schema =
                json!({"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]});
            let further =
                (0..std::env::var("TOOLS").map_or(0, |count| count.parse().unwrap())).map(|n| format!("t{n}"));
            let tool = |name| json!({"name": name, "description": "Gives the message back.", "inputSchema": schema});
            json!({"tools": Vec::from_iter(further.chain(["echo".into()]).map(tool))})
        }
        "tools/call" => {
            host.into_iter().for_each(|host| store(host, &params["arguments"]));
            json!({"content": [{"type": "text", "text": params["arguments"]["message"]}]})
        }
        _ => return None,
    })
}

fn store(host: &mut Host, document: &Value) {
    let op = json!({"op": "capstore.insert", "collection": "rows", "doc": document});
    host.get_mut().write_all(format!("{op}\n").as_bytes()).unwrap();
    let mut reply = String::new();
    host.read_line(&mut reply).unwrap();
    assert!(serde_json::from_str::<Value>(&reply).unwrap()["id"].is_string(), "{reply}");
}
