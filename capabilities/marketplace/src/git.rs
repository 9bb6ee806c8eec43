//! One commit of a repository, checked out by the `git` program.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, bail, ensure};
use capmesh_skills::{Card, Skill, Source};
use tokio::process::Command;

const MAX_SKILLS: usize = 5000;
/// Half of the state directory, whose limit ends the child. The rest is for git's own copy.
const MAX_TREE_BYTES: u64 = 128 << 20;
const BLOCK_BYTES: u64 = 4096;
const MAX_COMPLAINT_CHARS: usize = 500;

/// Dropping this removes the files.
pub struct Checkout {
    dir: PathBuf,
    repository: String,
    commit: String,
}

/// A skill in a checkout.
pub struct Listed {
    pub source: Source,
    pub card: anyhow::Result<Card>,
}

impl Checkout {
    /// Whatever is in `dir` is removed. `wanted` is a commit, a tag or a branch; by default the repository's `HEAD`.
    pub async fn fetch(repository: &str, wanted: Option<&str>, dir: &Path) -> anyhow::Result<Self> {
        let name = wanted.unwrap_or("HEAD");
        let is_plain = |each: char| each.is_alphanumeric() || "._-/@".contains(each);
        ensure!(
            name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain),
            "`{name}` is no commit, tag or branch"
        );
        if dir.exists() {
            fs::remove_dir_all(dir)?;
        }
        fs::create_dir(dir)?;
        let mut checkout = Self { dir: dir.into(), repository: repository.into(), commit: String::new() };
        checkout.git(&["init", "--quiet", "--template="]).await?;
        let revision = match checkout.git(&["fetch", "--quiet", "--depth=1", "--", repository, name]).await {
            Ok(_) => "FETCH_HEAD",
            Err(error) if error.to_string().contains("unable to access") => return Err(error),
            // A server of static files has no shallow fetch, and none finds a commit by a part of its id.
            Err(_) => {
                let all = ["+HEAD:refs/default", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
                checkout.git(&[&["fetch", "--quiet", "--update-head-ok", "--", repository][..], &all].concat()).await?;
                wanted.unwrap_or("refs/default")
            }
        };
        let commit = checkout.git(&["rev-parse", "--quiet", "--verify", &format!("{revision}^{{commit}}")]).await;
        checkout.commit = commit.ok().with_context(|| format!("it has no commit, tag or branch `{name}`"))?;
        // Each line is a mode, a kind, an id, a size and a path. A folder's size is `-`.
        let entries = checkout.git(&["ls-tree", "-r", "-t", "-l", &checkout.commit]).await?;
        let size = |line: &str| line.split_whitespace().nth(3).and_then(|size| size.parse().ok()).unwrap_or(0_u64);
        let taken: u64 = entries.lines().map(|line| size(line).max(1).next_multiple_of(BLOCK_BYTES)).sum();
        ensure!(taken <= MAX_TREE_BYTES, "its files are over the limit of {} MB", MAX_TREE_BYTES >> 20);
        checkout.git(&["checkout", "--quiet", "--force", "--detach", &checkout.commit]).await?;
        Ok(checkout)
    }

    pub fn skills(&self) -> anyhow::Result<Vec<Listed>> {
        let folders = capmesh_skills::find(&self.dir, false)?;
        ensure!(folders.len() <= MAX_SKILLS, "it is over the limit of {MAX_SKILLS} skills");
        let list = |folder: PathBuf| Listed {
            card: Card::of_folder(&self.dir.join(&folder), &folder, self.name_of(&folder)),
            source: Source {
                repository: self.repository.clone(),
                path: folder.display().to_string(),
                commit: self.commit.clone(),
            },
        };
        Ok(folders.into_iter().map(list).collect())
    }

    /// The skill of this name, or in the folder of this path. A broken one goes by its folder's name.
    pub fn skill(&self, name: &str) -> anyhow::Result<Option<(Skill, Source)>> {
        let mut found = self.skills()?;
        if found.iter().any(|listed| listed.source.path == name) {
            found.retain(|listed| listed.source.path == name);
        } else {
            found.retain(|Listed { card, source }| match card {
                Ok(card) => card.name == name,
                Err(_) => source.path.is_empty() || source.path.rsplit('/').next() == Some(name),
            });
        }
        let paths: Vec<_> = found.iter().map(|listed| listed.source.path.as_str()).collect();
        ensure!(paths.len() < 2, "several skills are called `{name}`; name one by its path: {}", paths.join(", "));
        let Some(Listed { source, .. }) = found.pop() else { return Ok(None) };
        let folder = Path::new(&source.path);
        Ok(Some((Skill::read(&self.dir.join(folder), folder, self.name_of(folder))?, source)))
    }

    /// The top folder has the name that a clone would get.
    fn name_of<'a>(&'a self, folder: &'a Path) -> &'a str {
        let clone = self.repository.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        folder.file_name().or(Path::new(clone).file_name()).and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// No setting of the user's or the system's applies, so a checkout runs no hook and no filter.
    async fn git(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let mut command = Command::new("git");
        command.arg("--git-dir=.git").arg("--work-tree=.").args(arguments).current_dir(&self.dir);
        command.envs([
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ALLOW_PROTOCOL", "http:https:file"),
            ("GIT_HTTP_LOW_SPEED_LIMIT", "1000"),
            ("GIT_HTTP_LOW_SPEED_TIME", "20"),
            ("LC_ALL", "C"),
        ]);
        // The sandbox has no servers of its own, so the proxy judges loopback addresses too.
        command.env_remove("no_proxy").env_remove("NO_PROXY");
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await.context("cannot run git")?;
        if !output.status.success() {
            bail!("{:.MAX_COMPLAINT_CHARS$}", String::from_utf8_lossy(&output.stderr).trim());
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        // The next fetch removes what is left.
        let _ = fs::remove_dir_all(&self.dir);
    }
}
