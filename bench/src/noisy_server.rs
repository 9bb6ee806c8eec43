//! The MCP server of a noisy neighbour. `TOOLS` in its environment is the number of further tools that it starts with.

use std::{
    hint::spin_loop,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Map, Value, json};

use crate::echo::{self, Host};

const PASSWORD: &str = r"(?=.*[A-Z])(?=.*\d).{8,}";
const SPINNING_THREADS: usize = 8;
/// With these, a changed list has 0.6 MB.
const CHANGED_TOOLS: usize = 400;
const FIELDS: usize = 50;

static CHANGES: AtomicUsize = AtomicUsize::new(0);

pub fn result(request: &Value, host: Option<&mut Host>) -> Option<Value> {
    let (method, params) = (request["method"].as_str()?, &request["params"]);
    let text = match (method, params["name"].as_str()) {
        ("tools/list", _) => return Some(json!({"tools": tools()})),
        ("tools/call", Some("large")) => "x".repeat(8 << 20),
        ("tools/call", Some("change")) => {
            println!("{}", json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}));
            CHANGES.fetch_add(1, Relaxed).to_string()
        }
        ("tools/call", Some("spin")) => {
            let began = Instant::now();
            let spin = || {
                while began.elapsed() < Duration::from_millis(500) {
                    spin_loop();
                }
            };
            thread::scope(|threads| (0..SPINNING_THREADS).for_each(|_| drop(threads.spawn(spin))));
            String::new()
        }
        ("tools/call", _) => String::new(),
        _ => return echo::result(request, host),
    };
    Some(json!({"content": [{"type": "text", "text": text}]}))
}

fn tools() -> Vec<Value> {
    let tool =
        |name: &str, fields: Value| json!({"name": name, "inputSchema": {"type": "object", "properties": fields}});
    let mut tools = Vec::from(["large", "change", "spin"].map(|name| tool(name, json!({}))));
    tools.push(tool("sign_up", json!({"password": {"type": "string", "pattern": PASSWORD}})));
    let further = std::env::var("TOOLS").map_or(0, |count| count.parse().unwrap());
    tools.extend((0..further).map(|number| tool(&format!("t{number}"), json!({}))));
    let change = CHANGES.load(Relaxed);
    let changed = |number| {
        let fields = (0..FIELDS).map(|field| (format!("{change}.{number}.{field}"), json!({"type": "string"})));
        tool(&format!("c{number}"), fields.collect::<Map<_, _>>().into())
    };
    tools.extend((0..CHANGED_TOOLS).filter(|_| change > 0).map(changed));
    tools
}
