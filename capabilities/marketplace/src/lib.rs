//! The `marketplace` built-in: finds skills in git repositories, and hands one to `skills`. It is a capability of its
//! own so that the one which visitors call has no network.

mod git;

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use capmesh_sdk::{Call, Error, Result, Server, Tool};
use capmesh_skills::{Card, row};
pub use git::Checkout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

pub const MANIFEST: &str = include_str!("../manifest.yaml");

/// The child takes one call at a time, so one place is enough.
const CHECKOUT_DIR: &str = "/state/checkout";
const MAX_RESULTS: usize = 50;
const MAX_REPOSITORIES: usize = 16;

pub fn server() -> Server {
    Server::new("marketplace", env!("CARGO_PKG_VERSION"))
        .tool(Tool::new("marketplace_search", "Search git repositories for skills.", search).read_only())
        .tool(Tool::new("marketplace_install", "Install a skill from a git repository, as of one commit.", install))
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// Words of a skill's name or description. Empty finds all.
    #[serde(default)]
    #[schemars(length(max = 256))]
    query: String,
    /// A git URL, or OWNER/NAME on GitHub. By default, the repositories of the tenant's settings.
    #[schemars(length(max = 480))]
    repository: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Install {
    /// The skill's name, or its path in the repository.
    #[schemars(length(min = 1, max = 512))]
    name: String,
    /// A git URL, or OWNER/NAME on GitHub. By default, the first repository of the tenant's settings that has it.
    #[schemars(length(max = 480))]
    repository: Option<String>,
    /// The commit that a search gave, or a tag or a branch. By default, the newest.
    #[schemars(length(max = 256))]
    commit: Option<String>,
    /// Replace another skill of the same name.
    #[serde(default)]
    replace: bool,
}

async fn search(call: Call, Search { query, repository }: Search) -> Result<Value> {
    let query = query.to_lowercase();
    let (mut hits, mut problems, mut answered) = (Vec::new(), Vec::new(), false);
    for repository in repositories(&call, repository).await? {
        let listed = async { Result::<_>::Ok(fetch(&repository, None).await.and_then(|checkout| checkout.skills())) };
        match call.unless_cancelled(listed).await? {
            Ok(listed) => {
                answered = true;
                for git::Listed { card, source } in listed {
                    match card {
                        Ok(card) => hits.push((score(&card, &query), Card { text: String::new(), ..card }, source)),
                        Err(error) => problems.push(format!("{}: {error:#}", source.repository)),
                    }
                }
            }
            Err(error) => problems.insert(0, format!("{error:#}")),
        }
    }
    if !answered {
        return Err(Error::failed("unreachable", problems.join("\n")));
    }
    hits.retain(|(score, ..)| *score > 0 || query.trim().is_empty());
    hits.sort_by_key(|(score, ..)| std::cmp::Reverse(*score));
    let (total, mut skills) = (hits.len(), Vec::new());
    for (_, card, source) in hits.into_iter().take(MAX_RESULTS) {
        skills.push(row(&call, &card.name, &card.description, &card.allowed_tools, Some(&source)).await?);
    }
    problems.truncate(MAX_RESULTS);
    Ok(json!({"skills": skills, "total": total, "problems": problems}))
}

/// A word counts more in the name than in the description.
fn score(card: &Card, query: &str) -> usize {
    let description = card.description.to_lowercase();
    let worth = |word| 3 * usize::from(card.name.contains(word)) + 2 * usize::from(description.contains(word));
    query.split_whitespace().map(worth).sum()
}

async fn install(call: Call, Install { name, repository, commit, replace }: Install) -> Result<Value> {
    for repository in repositories(&call, repository).await? {
        // A repository that fails ends the search: the next might have another skill of this name.
        let failed = |error: anyhow::Error| Error::failed("unreachable", format!("{error:#}"));
        let checkout =
            call.unless_cancelled(async { fetch(&repository, commit.as_deref()).await.map_err(failed) }).await?;
        let invalid = |error: anyhow::Error| Error::invalid_args(format!("{error:#}"));
        if let Some((skill, source)) = checkout.skill(&name).map_err(invalid)? {
            let archive = skill.pack().map_err(invalid)?;
            let arguments =
                json!({"archive": archive, "folder": skill.card.name, "replace": replace, "source": source});
            return call.host().invoke("skills/skills_add", arguments).await?.data();
        }
    }
    Err(Error::not_found(format!("no repository has a skill `{name}`")))
}

async fn repositories(call: &Call, given: Option<String>) -> Result<Vec<String>> {
    let all = match given {
        Some(repository) => vec![repository],
        None => call.host().setting("repositories").await?,
    };
    if !(1..=MAX_REPOSITORIES).contains(&all.len()) {
        let detail = format!(
            "name a repository, or list 1 to {MAX_REPOSITORIES} in the setting `repositories` of `marketplace`"
        );
        return Err(Error::failed("not_configured", detail));
    }
    Ok(all)
}

async fn fetch(written: &str, commit: Option<&str>) -> anyhow::Result<Checkout> {
    let (url, usual) = address(written)?;
    let fetched = Checkout::fetch(url.as_str(), commit.or(usual), Path::new(CHECKOUT_DIR)).await;
    // The sandbox has no proxy, and so no name server, while `hosts` is empty.
    let is_barred = |said: &str| said.contains("403") || said.contains("resolve host");
    fetched.map_err(|error| match format!("{error:#}") {
        said if is_barred(&said) => anyhow!(
            "{url}: {said}; its host must be in the setting `hosts` of `marketplace`, and a private one in --allow-private"
        ),
        said if said.contains("could not read Username") => anyhow!("{url}: it does not exist, or is not public"),
        said => anyhow!("{url}: {said}"),
    })
}

/// With what follows a `#`. An error leaves the text out, since it may hold a token.
fn address(written: &str) -> anyhow::Result<(Url, Option<&str>)> {
    let (place, revision) = written.split_once('#').map_or((written, None), |(place, after)| (place, Some(after)));
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
    let url = match place.trim().split_once('/') {
        Some((owner, name)) if is_name(owner) && !owner.contains('.') && is_name(name) => {
            Url::parse(&format!("https://github.com/{owner}/{name}"))
        }
        _ => Url::parse(place),
    };
    let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("a repository is an http or https URL, or OWNER/NAME on GitHub")?;
    ensure!(url.username().is_empty() && url.password().is_none(), "a repository's URL cannot hold credentials");
    Ok((url, revision))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_a_web_address_or_a_name_on_github() {
        let read = |text| address(text).ok().map(|(url, revision)| (url.to_string(), revision));
        assert_eq!(read("acme/skills#v1"), Some(("https://github.com/acme/skills".into(), Some("v1"))));
        assert_eq!(read("http://git.example/a.git"), Some(("http://git.example/a.git".into(), None)));
        for text in ["/state", "../x", "file:///x", "ext::sh", "git@git.example:a/b", "https://me:token@git.example/a"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
