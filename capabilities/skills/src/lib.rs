//! The `skills` built-in. Each skill is one of the host's items, so the host lists it in the prompt and hands it over
//! only in a session that is granted it.

mod card;
mod front_matter;
mod manage;
mod run;
mod script;
mod skill;

use capmesh_sdk::{Call, Code, Error, Result, Server, Tool};
pub use card::{Card, SKILL_FILE};
pub use manage::{Source, row};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
pub use skill::{Skill, find};
use tokio::sync::{Semaphore, SemaphorePermit};

pub const MANIFEST: &str = include_str!("../manifest.yaml");

const INSTRUCTIONS: &str = "A skill holds instructions for one kind of task. When a task fits a skill's description, \
    read the skill with skill_use first, and follow it. Your skills, if you have any:";
const USE: &str = "Read a skill's instructions and the names of its files, or one of those files.";
const RUN: &str = "Run one of a skill's scripts once, without network, in a copy of the skill's folder. The result \
    shows the files that it wrote there, which are not kept. Paths in `args` below /files are the conversation's files: \
    read uploads from there, and write there what the user or a later run needs.";
const MAX_FILE_BYTES: usize = 1 << 20;

/// Each reader holds a whole skill in memory.
static READING: Semaphore = Semaphore::const_new(2);

pub fn server() -> Server {
    let reader = |name| Tool::new(name, USE, read).read_only().open_world(false);
    let runner = |name| Tool::new(name, RUN, run::run).destructive(false).open_world(false);
    Server::new("skills", env!("CARGO_PKG_VERSION"))
        .instructions(INSTRUCTIONS)
        .tool(reader("skill_use"))
        .tool(runner("skill_run_script"))
        .tool(reader("owner_use"))
        .tool(runner("owner_run_script"))
        .tool(Tool::new("skills_add", "Install a skill from an archive.", manage::add).idempotent())
        .tool(Tool::new("skills_list", "List the installed skills.", manage::list).read_only())
        .tool(Tool::new("skills_remove", "Remove a skill.", manage::remove))
}

#[derive(Deserialize, JsonSchema)]
struct Read {
    /// The skill's name.
    #[schemars(length(min = 1, max = 64))]
    name: String,
    /// A text file of the skill, such as references/api.md. Without it, the instructions.
    #[schemars(length(max = 512))]
    file: Option<String>,
}

async fn read(call: Call, Read { name, file }: Read) -> Result<Value> {
    let _reading = turn(&call, &READING, 1).await?;
    let skill = load(&call, &name).await?;
    let Some(file) = file.filter(|file| !file.is_empty()) else {
        let files: Vec<_> = skill.files.keys().filter(|path| *path != SKILL_FILE).collect();
        return Ok(json!({"skill_md": skill.card.text, "files": files}));
    };
    let found = skill.files.get(file.trim_start_matches("./"));
    let bytes = &found.ok_or_else(|| Error::not_found(format!("`{name}` has no file `{file}`")))?.bytes;
    let content = Some(bytes).filter(|bytes| bytes.len() <= MAX_FILE_BYTES).and_then(|bytes| card::text(bytes));
    let content = content.ok_or_else(|| Error::invalid_args(format!("`{file}` is not text of at most 1 MiB")))?;
    Ok(json!({"file": file, "content": content}))
}

/// Waits no longer than the call lasts.
async fn turn(call: &Call, places: &'static Semaphore, count: u32) -> Result<SemaphorePermit<'static>> {
    let closed = |_| Error::failed("internal", "the queue is closed");
    call.unless_cancelled(async { places.acquire_many(count).await.map_err(closed) }).await
}

async fn load(call: &Call, name: &str) -> Result<Skill> {
    let item = call.host().items().get::<Value>(name).await.map_err(|error| match error.code {
        Code::NotFound => Error::not_found(format!("there is no skill `{name}`")),
        _ => error.into(),
    })?;
    Skill::unpack(&item.content, name).map_err(|error| Error::failed("internal", format!("{error:#}")))
}
