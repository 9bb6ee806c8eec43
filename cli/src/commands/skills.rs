//! `capmesh skills`: the owner's tools of `skills` and `marketplace`, as commands.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use capmesh_marketplace::Checkout;
use capmesh_platform::{Link, time::wire_duration};
use capmesh_proto::registry::v1::{
    CloseSessionRequest, OpenSessionRequest, Outcome, StreamToolCallRequest,
    session_service_client::SessionServiceClient,
};
use capmesh_skills::{SKILL_FILE, Skill, Source};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{LONGEST_CALL, call};
use crate::{client::Connection, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// May be left out with a key of one tenant
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT", global = true)]
    tenant: Option<String>,
    /// Print the tools' results as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install a skill's folder, all skills below a folder, or a skill of a git repository
    Add(Add),
    /// List the installed skills
    List,
    /// Remove a skill
    Remove { name: String },
    /// Search git repositories for skills
    Search {
        #[arg(value_name = "WORD")]
        words: Vec<String>,
        /// A git URL, or OWNER/NAME on GitHub [default: the marketplace's `repositories`]
        #[arg(long, value_name = "REPOSITORY")]
        from: Option<String>,
    },
}

#[derive(clap::Args)]
struct Add {
    /// A folder, or else the name of a skill in the marketplace
    #[arg(value_name = "DIR|NAME")]
    skill: String,
    /// A git URL, OWNER/NAME on GitHub, or a repository on this machine [default: the marketplace's `repositories`]
    #[arg(long, value_name = "REPOSITORY")]
    from: Option<String>,
    /// A commit, tag or branch of the repository [default: its newest]
    #[arg(long, value_name = "REVISION")]
    commit: Option<String>,
    /// Replace another skill of the same name. Its grants stay
    #[arg(long)]
    replace: bool,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    description: String,
    source: Option<Source>,
    connectors: Vec<String>,
    unconnected: Vec<String>,
}

pub async fn run(Args { action, tenant, json, connection }: Args) -> anyhow::Result<()> {
    let mut unreadable = 0;
    let calls = match &action {
        Action::Add(add) => add.calls(&mut unreadable).await?,
        Action::List => vec![("skills", "skills.list", json!({}))],
        Action::Remove { name } => vec![("skills", "skills.remove", json!({"name": name}))],
        Action::Search { words, from } => {
            vec![("marketplace", "marketplace.search", json!({"query": words.join(" "), "repository": from}))]
        }
    };
    let mut sessions = connection.sessions()?;
    let (tenant, ttl) = (tenant.unwrap_or_default(), wire_duration(LONGEST_CALL));
    let request = OpenSessionRequest { tenant, owner: true, ttl, ..Default::default() };
    let session_id = sessions.open_session(request).await?.into_inner().session_id;
    let done = async {
        let (total, mut failed) = (calls.len() + unreadable, unreadable);
        for each in calls {
            let in_marketplace = each.1 == "marketplace.install";
            match (succeed(&mut sessions, &session_id, each).await, &action) {
                (Ok(result), _) if json => output::line(result)?,
                (Ok(result), _) => print(&action, &result)?,
                (Err(error), _) if total > 1 => {
                    output::note(format!("{error:#}"));
                    failed += 1;
                }
                (Err(error), Action::Add(Add { skill, from: None, .. })) if in_marketplace => {
                    bail!("there is no folder `{skill}`, and the marketplace says: {error:#}")
                }
                (Err(error), _) => return Err(error),
            }
        }
        ensure!(failed == 0, "{failed} of {total} skills were not installed");
        Ok(())
    };
    let done = done.await;
    // It expires by itself, and a failure here must not hide the result.
    let _ = sessions.close_session(CloseSessionRequest { session_id }).await;
    done
}

/// A capability, its tool, and the arguments.
type ToolCall = (&'static str, &'static str, Value);

impl Add {
    /// A local skill that is broken is named, counted in `unreadable`, and left out.
    async fn calls(&self, unreadable: &mut usize) -> anyhow::Result<Vec<ToolCall>> {
        let Self { skill: name, from, commit, replace } = self;
        let add = |skill: &Skill, source: Option<Source>| {
            let arguments =
                json!({"archive": skill.pack()?, "folder": skill.card.name, "replace": replace, "source": source});
            anyhow::Ok(("skills", "skills.add", arguments))
        };
        let local = from.as_deref().map(|from| Path::new(from.strip_prefix("file://").unwrap_or(from)));
        if let Some(repository) = local.filter(|path| path.is_dir()) {
            // The sandbox sees none of this machine's folders.
            let (repository, scratch) = (repository.canonicalize()?.display().to_string(), tempfile::tempdir()?);
            let checkout = Checkout::fetch(&repository, commit.as_deref(), &scratch.path().join("checkout")).await;
            let found = checkout.and_then(|checkout| checkout.skill(name)).with_context(|| repository.clone())?;
            let (skill, source) = found.with_context(|| format!("{repository} has no skill `{name}`"))?;
            return Ok(vec![add(&skill, Some(source))?]);
        }
        ensure!(
            !name.contains("://"),
            "write `capmesh skills add NAME --from URL`; `skills search --from URL` has the names"
        );
        if from.is_some() || commit.is_some() || !(name.contains(['/', '.']) || Path::new(name).exists()) {
            let arguments = json!({"name": name, "repository": from, "commit": commit, "replace": replace});
            return Ok(vec![("marketplace", "marketplace.install", arguments)]);
        }
        let (read, mut calls) = (read_all(Path::new(name))?, Vec::new());
        for skill in read {
            match skill.and_then(|skill| add(&skill, None)) {
                Ok(call) => calls.push(call),
                Err(error) => {
                    output::note(format!("{error:#}"));
                    *unreadable += 1;
                }
            }
        }
        Ok(calls)
    }
}

fn read_all(given: &Path) -> anyhow::Result<Vec<anyhow::Result<Skill>>> {
    let root = if given.ends_with(SKILL_FILE) { Path::new(".").join(given.with_file_name("")) } else { given.into() };
    let folders = capmesh_skills::find(&root, true).with_context(|| format!("cannot read {}", root.display()))?;
    ensure!(!folders.is_empty(), "there is no {SKILL_FILE} in or below {}", root.display());
    let mut seen = HashMap::<String, PathBuf>::new();
    let read = |dir: PathBuf| {
        // The path may end in `.` or `..`.
        let named = if dir.file_name().is_some() { dir.clone() } else { dir.canonicalize()? };
        let skill = Skill::read(&dir, &dir, &named.file_name().unwrap_or_default().to_string_lossy())?;
        let first = seen.entry(skill.card.name.clone()).or_insert_with(|| dir.clone());
        ensure!(*first == dir, "{} is left out, since {} is `{}` too", dir.display(), first.display(), skill.card.name);
        Ok(skill)
    };
    Ok(folders.iter().map(|folder| root.join(folder)).map(read).collect())
}

async fn succeed(
    sessions: &mut SessionServiceClient<Link>,
    session_id: &str,
    (capability_id, tool, arguments): ToolCall,
) -> anyhow::Result<Value> {
    let request = StreamToolCallRequest {
        session_id: session_id.into(),
        capability_id: capability_id.into(),
        tool: tool.into(),
        arguments_json: arguments.to_string(),
        ..Default::default()
    };
    let response = call(sessions, request).await?;
    let data = serde_json::from_str::<Value>(&response.result_json)?["structuredContent"].take();
    if response.outcome() != Outcome::Succeeded {
        bail!("{}", data["detail"].as_str().unwrap_or(&response.result_json).replace("`replace`", "--replace"));
    }
    Ok(data)
}

fn print(action: &Action, result: &Value) -> anyhow::Result<()> {
    match action {
        Action::Remove { name } => output::line(format!("Removed {name}"))?,
        Action::Add(_) => {
            let row = Row::deserialize(result)?;
            let verb = if result["replaced"] == true { "Replaced" } else { "Installed" };
            let from = row.source.as_ref().map(|_| format!(" from {}", row.origin())).unwrap_or_default();
            output::line(format!("{verb} {0}{from}. A role gets it with `capabilities: [skills/{0}]`", row.name))?;
            if !row.connectors.is_empty() {
                output::line(format!("Its tools need: {}", row.needs()))?;
            }
        }
        Action::List | Action::Search { .. } => {
            let problems = result["problems"].as_array().into_iter().flatten().filter_map(Value::as_str);
            problems.for_each(|problem| output::note(format!("warning: {problem}")));
            let rows = Vec::<Row>::deserialize(&result["skills"])?;
            if let Some(total) = result["total"].as_u64().filter(|total| *total > rows.len() as u64) {
                output::note(format!("These are the first {} of {total}", rows.len()));
            }
            let cells = |row: &Row| [row.name.clone(), row.origin(), row.needs(), row.description.clone()];
            output::table(["NAME", "SOURCE", "CONNECTORS", "DESCRIPTION"], rows.iter().map(cells))?;
        }
    }
    Ok(())
}

impl Row {
    fn origin(&self) -> String {
        self.source.as_ref().map_or("a folder".into(), |source| format!("{}#{:.12}", source.repository, source.commit))
    }

    fn needs(&self) -> String {
        let state = |name| if self.unconnected.contains(name) { " (not connected)" } else { "" };
        self.connectors.iter().map(|name| format!("{name}{}", state(name))).collect::<Vec<_>>().join(", ")
    }
}
