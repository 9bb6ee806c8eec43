//! A Git repository, in the spellings of npm, pip and GitHub.

use std::{fmt, path::Path, process::Stdio, sync::LazyLock};

use anyhow::{Context, ensure};
use regex::Regex;
use tokio::{process::Command, time::timeout};

use super::{installer::TIME_LIMIT, package::is_made_of};

const FORGES: [(&str, &str); 3] = [("github", "github.com"), ("gitlab", "gitlab.com"), ("bitbucket", "bitbucket.org")];

static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let parts = r"(?x)^
        (?: (?<scheme>(?:https?|ssh|git|file)://) (?<login>[^/\s]*@)? (?<host>(?:[\w\[][\w.:\[\]-]*)?/)
          | (?<scp>git@\w[\w-]*: | \w[\w.-]*@\w[\w-]*\.[\w.-]+:) )
        (?<path>[\w.~/%+][\w.~/%+-]*?) /? (?:@(?<revision>.+))? $";
    Regex::new(parts).expect("a literal pattern")
});

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    /// Without a password or a token.
    url: String,
    /// `user:token@`, for the clone alone.
    login: String,
    pub revision: Option<String>,
    pub subdirectory: Option<String>,
}

impl Repository {
    /// `None` also for a URL that could be a remote server's.
    pub fn parse(text: &str) -> Option<Self> {
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        let expanded = expand(text);
        let parts = ADDRESS.captures(expanded.trim_start_matches("git+"))?;
        let part = |name| parts.name(name).map_or("", |found| found.as_str());
        let (mut path, mut revision, mut subdirectory) = (part("path"), part("revision"), "");

        let is_github = part("host") == "github.com/";
        if let Some((repository, inside)) = path.split_once("/tree/").filter(|_| is_github) {
            (path, (revision, subdirectory)) = (repository, inside.split_once('/').unwrap_or((inside, "")));
        }
        let is_web = part("scheme").starts_with("http");
        let is_marked =
            expanded.starts_with("git+") || path.ends_with(".git") || is_github && path.split('/').count() == 2;
        for item in fragment.split('&').filter(|item| !item.is_empty()) {
            match item.split_once('=') {
                Some(("subdirectory", dir)) => subdirectory = dir.trim_matches('/'),
                Some(("egg", _)) => {}
                _ => revision = item,
            }
        }
        let is_sound = |text: &str| is_made_of(text, "._-/+@") && !text.starts_with('-') && !text.contains("..");
        // Over SSH the user is part of the address, and no secret.
        let is_secret = is_web || part("login").contains(':');
        let (login, user) = if is_secret { (part("login"), "") } else { ("", part("login")) };
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        ((is_marked || !is_web) && is_sound(revision) && is_sound(subdirectory)).then(|| Self {
            url: [part("scheme"), user, part("host"), part("scp"), path].concat(),
            login: login.into(),
            revision: given(revision),
            subdirectory: given(subdirectory),
        })
    }

    pub fn name(&self) -> &str {
        let path = self.subdirectory.as_ref().unwrap_or(&self.url);
        path.rsplit(['/', ':']).next().unwrap_or_default().trim_end_matches(".git")
    }

    /// Whether pip can clone it in the sandbox, which has none of the user's logins.
    pub fn is_open(&self) -> bool {
        self.login.is_empty() && ["https://", "http://", "git://"].iter().any(|scheme| self.url.starts_with(scheme))
    }

    /// Gives the commit. The user's own git does this, so their logins work, and install scripts never see them.
    pub async fn clone_into(&self, folder: &Path) -> anyhow::Result<String> {
        std::fs::create_dir(folder)?;
        let git = async |args: &[&str]| self.git(folder, args).await;
        let url = self.url.replacen("://", &format!("://{}", self.login), 1);
        let clone = ["clone", "--quiet", "--no-checkout", "--filter=blob:none", "--origin=origin", "--", &url, "."];
        git(&clone).await.context("cannot clone it")?;
        let revision = self.revision.as_deref().unwrap_or("HEAD");
        let commit_of = async |name: &str| git(&["rev-parse", "--verify", &format!("{name}^{{commit}}")]).await;
        let commit = match commit_of(revision).await {
            Ok(commit) => commit,
            // Another branch than the default, or a pull request.
            Err(_) => {
                let fetched = git(&["fetch", "--quiet", "origin", revision]).await;
                fetched.with_context(|| format!("it has no branch, tag or commit `{revision}`"))?;
                commit_of("FETCH_HEAD").await?
            }
        };
        git(&["checkout", "--quiet", "--detach", &commit]).await?;
        // Build tools ask git for the version, so .git stays. A partial clone may name the URL in several keys.
        let config = folder.join(".git/config");
        std::fs::write(&config, std::fs::read_to_string(&config)?.replace(&url, &self.url))?;
        Ok(commit)
    }

    async fn git(&self, folder: &Path, args: &[&str]) -> anyhow::Result<String> {
        let mut command = Command::new("git");
        command.args(args).current_dir(folder).env("GIT_TERMINAL_PROMPT", "0").stdin(Stdio::null()).kill_on_drop(true);
        // Inside a hook, these name the user's own repository.
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        let output = timeout(TIME_LIMIT, command.output()).await.context("git took too long")?;
        let output = output.context("cannot run git: install it")?;
        let complaint = String::from_utf8_lossy(&output.stderr).replace(&format!("://{}", self.login), "://");
        ensure!(output.status.success(), "{}", complaint.trim());
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }
}

/// Spells out `github:owner/name`, and npm's `git+ssh://git@host:owner/name`, which is no URL.
fn expand(text: &str) -> String {
    let (start, rest) = text.split_once(':').unwrap_or_default();
    if let Some((_, host)) = FORGES.iter().find(|(forge, _)| *forge == start) {
        let (path, revision) = rest.split_at(rest.find('@').unwrap_or(rest.len()));
        return format!("https://{host}/{}.git{revision}", path.trim_end_matches(".git"));
    }
    let has_path_for_port = |rest: &&str| {
        rest.split('/')
            .next()
            .and_then(|host| host.split_once(':'))
            .is_some_and(|(_, port)| port.parse::<u16>().is_err())
    };
    text.strip_prefix("git+ssh://").filter(has_path_for_port).unwrap_or(text).into()
}

impl fmt::Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "git+{}", self.url)?;
        self.revision.iter().try_for_each(|revision| write!(formatter, "@{revision}"))?;
        self.subdirectory.iter().try_for_each(|dir| write!(formatter, "#subdirectory={dir}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_one_that_parses_again_and_holds_no_token() {
        for (text, expected) in [
            ("github:a/b#v1", "git+https://github.com/a/b.git@v1"),
            ("https://github.com/a/b/", "git+https://github.com/a/b"),
            ("https://github.com/a/b/tree/main/src/c", "git+https://github.com/a/b@main#subdirectory=src/c"),
            ("https://tiger@example.com/a.git", "git+https://example.com/a.git"),
            ("git+https://example.com/a@fix/x#egg=a&subdirectory=c", "git+https://example.com/a@fix/x#subdirectory=c"),
            ("git+ssh://git@example.com:22/a.git@v1", "git+ssh://git@example.com:22/a.git@v1"),
            ("git+ssh://git@example.com:a/b.git#v1", "git+git@example.com:a/b.git@v1"),
            ("git+file:///srv/a", "git+file:///srv/a"),
        ] {
            assert_eq!(Repository::parse(text).unwrap().to_string(), expected);
            assert_eq!(Repository::parse(expected).unwrap().to_string(), expected);
        }
        for text in [
            "https://example.com/mcp",
            "git+ext::sh",
            "github:a/b#--upload-pack=x",
            "github:a/b#subdirectory=../c",
            "github:a/b#semver:^1",
        ] {
            assert_eq!(Repository::parse(text), None, "{text}");
        }
    }
}
