//! Prints how many tools are strict in each dialect. PATH is a JSON object that maps each server to its MCP tools.
//!
//!     cargo run -p capmesh-dialect --example coverage -- PATH [--schemas]
//!
//! With `--schemas` it prints each converted schema instead, one JSON object a line, for other programs to check.

use std::error::Error;

use capmesh_dialect::{Dialect, convert};
use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (path, print_schemas) = match &arguments[..] {
        [path] => (path, false),
        [path, flag] if flag == "--schemas" => (path, true),
        _ => return Err("usage: coverage PATH [--schemas]".into()),
    };
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let servers: serde_json::Map<String, Value> = serde_json::from_str(&text)?;
    let tools: Vec<&Value> = servers.values().filter_map(Value::as_array).flatten().collect();
    if tools.is_empty() {
        return Err(format!("{path} has no tools").into());
    }
    for dialect in [Dialect::OpenAi, Dialect::Anthropic, Dialect::Gemini] {
        let (mut loose, mut with_text, mut before, mut after) = (Vec::new(), 0, 0, 0);
        for tool in &tools {
            let converted = convert(&tool["inputSchema"], dialect);
            let own = tool["inputSchema"].to_string();
            let texts = |schema: &str| schema.matches("JSON text of ").count();
            with_text += usize::from(texts(&converted.schema) > texts(&own));
            (before, after) = (before + own.len(), after + converted.schema.len());
            loose.extend((!converted.strict).then(|| tool["name"].as_str().unwrap_or_default()));
            if print_schemas {
                let schema: Value = serde_json::from_str(&converted.schema)?;
                let (dialect, strict) = (format!("{dialect:?}"), converted.strict);
                println!("{}", json!({"dialect": dialect, "tool": tool, "strict": strict, "schema": schema}));
            }
        }
        if !print_schemas {
            let (all, strict) = (tools.len(), tools.len() - loose.len());
            println!("{dialect:?}: {strict} of {all} strict ({:.1}%)", 100.0 * strict as f64 / all as f64);
            println!("  with a JSON-text argument: {with_text}");
            println!("  bytes of schemas: {after}, from {before}");
            println!("  not strict: {loose:?}");
        }
    }
    Ok(())
}
