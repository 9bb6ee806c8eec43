//! `skill_run_script`.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_manifest::FILES_PATH;
use capmesh_sdk::{Call, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use crate::{
    load,
    script::{self, FALLBACK_PROGRAMS, ROOT},
    skill::File,
    turn,
};

const MEMORY_MB: u64 = 256;
/// A folder of their own, so that none of them takes the place of a module that a script imports.
const INPUTS: &str = "inputs";
const MAX_INPUTS: usize = 100;
/// Of `stdin` and `inputs` together.
const MAX_INPUT_BYTES: usize = 1 << 20;

/// Calls that hold a skill and have no room for it yet.
static LOADING: Semaphore = Semaphore::const_new(2);
/// In MiB of files. The host keeps a request until it has answered, and has 32 MiB for those of one child, in base64.
static ROOM: Semaphore = Semaphore::const_new(20);

#[derive(Deserialize, JsonSchema)]
pub struct Run {
    /// The skill's name.
    #[schemars(length(min = 1, max = 64))]
    name: String,
    /// The script's path in the skill, such as scripts/convert.py, or a Python module, such as scripts.convert.
    #[schemars(length(min = 1, max = 512))]
    script: String,
    /// A list is the script's command line, such as ["--format", "json", "/files/a.csv"]. A list or an object is also
    /// JSON in the variable ARGS.
    args: Option<Arguments>,
    /// Its standard input.
    stdin: Option<String>,
    /// Text files for this run, by name. The script finds `a.json` as inputs/a.json.
    inputs: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Arguments {
    Named(Map<String, Value>),
    Listed(Vec<Value>),
}

pub async fn run(call: Call, Run { name, script, args, stdin, inputs }: Run) -> Result<Value> {
    let (stdin, inputs) = (stdin.unwrap_or_default(), inputs.unwrap_or_default());
    let input_bytes = stdin.len() + inputs.iter().map(|(name, text)| name.len() + text.len()).sum::<usize>();
    if input_bytes > MAX_INPUT_BYTES || inputs.len() > MAX_INPUTS {
        let limit = format!("{} MiB in {MAX_INPUTS} files", MAX_INPUT_BYTES >> 20);
        return Err(Error::invalid_args(format!("`stdin` and `inputs` are over the limit of {limit}")));
    }
    let loading = turn(&call, &LOADING, 1).await?;
    let mut skill = load(&call, &name).await?;
    script::prepare(&mut skill);
    let mut command = script::command(&skill, script.trim())?;
    for (name, text) in inputs {
        let path = format!("{INPUTS}/{}", name.strip_prefix(&format!("{INPUTS}/")).unwrap_or(&name));
        if skill.files.insert(path.clone(), File { bytes: text.into(), executable: false }).is_some() {
            return Err(Error::invalid_args(format!("there is a file `{path:.200}` already")));
        }
    }
    // JSON writes a byte of `stdin` as up to six.
    let bytes = 6 * stdin.len() + skill.files.values().map(|file| file.bytes.len()).sum::<usize>();
    let _room = turn(&call, &ROOM, 1 + (bytes >> 20) as u32).await?;
    drop(loading);
    let args = args.map_or(json!({}), |args| json!(args));
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    command.extend(args.as_array().into_iter().flatten().map(word));
    let files = skill.files.iter().map(
        |(path, file)| json!({"path": path, "base64": BASE64_STANDARD.encode(&file.bytes), "executable": file.executable}),
    );
    let files: Vec<_> = files.collect();
    drop(skill);
    let job = json!({
        "command": command,
        "env": environment(&args),
        "files": files,
        "stdin": stdin,
        "writable": true,
        "conversation_files": names_files(&args),
        "timeout_s": call.host().setting::<u64>("script_timeout_s").await?,
        "memory_mb": MEMORY_MB,
    });
    Ok(call.host().op("sandbox.run", job).await?)
}

fn environment(args: &Value) -> Value {
    json!({
        "ARGS": args.to_string(),
        "PATH": format!("/usr/local/bin:/usr/bin:/bin:{ROOT}/{FALLBACK_PROGRAMS}"),
        "SKILL_DIR": ROOT,
        "CLAUDE_SKILL_DIR": ROOT,
        "PYTHONPATH": ROOT,
        "PYTHONDONTWRITEBYTECODE": "1",
        // So that a script which is stopped keeps what it has printed.
        "PYTHONUNBUFFERED": "1",
    })
}

/// Only a run that names the conversation's folder gets it, and waits for it to be copied.
fn names_files(args: &Value) -> bool {
    match args {
        Value::String(text) => text.split(['=', ',']).any(|path| std::path::Path::new(path).starts_with(FILES_PATH)),
        Value::Array(items) => items.iter().any(names_files),
        Value::Object(fields) => fields.values().any(names_files),
        _ => false,
    }
}
