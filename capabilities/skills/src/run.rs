//! `skill_run_script`.

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_sdk::{Call, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use crate::{Skill, card, load, turn};

const MEMORY_MB: u64 = 256;

/// Calls that hold a skill and have no room for it yet.
static LOADING: Semaphore = Semaphore::const_new(2);
/// In MiB of files. The host keeps a request until it has answered, and has 32 MiB for those of one child, in base64.
static ROOM: Semaphore = Semaphore::const_new(20);

#[derive(Deserialize, JsonSchema)]
pub struct Run {
    /// The skill's name.
    #[schemars(length(min = 1, max = 64))]
    name: String,
    /// The script's path in the skill, such as scripts/convert.py.
    #[schemars(length(min = 1, max = 512))]
    script: String,
    /// The script gets this as JSON in the variable ARGS. A list is also its command line.
    args: Option<Arguments>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Arguments {
    Named(Map<String, Value>),
    Listed(Vec<Value>),
}

pub async fn run(call: Call, Run { name, script, args }: Run) -> Result<Value> {
    let loading = turn(&call, &LOADING, 1).await?;
    let mut skill = load(&call, &name).await?;
    let mut command = command(&mut skill, script.trim_start_matches("./"))?;
    let bytes: usize = skill.files.values().map(|file| file.bytes.len()).sum();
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
        "env": {"ARGS": args.to_string()},
        "files": files,
        "timeout_s": call.host().setting::<u64>("script_timeout_s").await?,
        "memory_mb": MEMORY_MB,
    });
    Ok(call.host().op("sandbox.run", job).await?)
}

/// Also readies the script, which a shell cannot read as Windows saves it.
fn command(skill: &mut Skill, script: &str) -> Result<Vec<String>> {
    let paths = [script.to_owned(), format!("scripts/{script}")];
    let Some((path, file)) = skill.files.iter_mut().find(|(path, _)| paths.contains(path)) else {
        let scripts: Vec<_> = skill.files.keys().filter(|path| interpreter(path).is_some()).take(20).collect();
        let name = &skill.card.name;
        return Err(Error::not_found(format!("`{name}` has no script `{script}`; it has {}", json!(scripts))));
    };
    let (interpreter, text) = (interpreter(path), card::text(&file.bytes));
    if interpreter.is_none() && !text.as_ref().is_some_and(|text| text.starts_with("#!")) {
        return Err(Error::invalid_args(format!("`{path}` is not a Python, Bash or JavaScript script")));
    }
    if let Some(text) = text {
        (file.bytes, file.executable) = (text.into(), true);
    }
    let program = interpreter.into_iter().flat_map(|words| words.split(' ')).map(str::to_owned);
    Ok(program.chain([format!("/plugin/{path}")]).collect())
}

/// Python writes unbuffered, so that a script which is stopped keeps what it has printed.
fn interpreter(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1 {
        "py" => Some("python3 -u"),
        "sh" | "bash" => Some("bash"),
        "js" | "mjs" | "cjs" => Some("node"),
        _ => None,
    }
}
