//! `npx`, and its likes in pnpm, Yarn and Bun.

use anyhow::{Context, bail, ensure};

use super::{
    command::{Command, is_path},
    words::is_among,
};
use crate::adding::{Package, Registry, Server, placeholders::is_placeholder, requirements};

const WITHOUT_EFFECT: &str = "-y --yes -q --quiet -s --silent --bun --no-install --ignore-existing --prefer-online \
    --prefer-offline --no-update-notifier --no-fund --no-audit";

pub fn read(command: &mut Command) -> anyhow::Result<Server> {
    let mut packages = Vec::new();
    while let Some(option) = command.words.option() {
        match option.as_str() {
            "-p" | "--package" => packages.push(command.words.value(&option)?),
            "--loglevel" | "--cache" => drop(command.words.value(&option)?),
            "--node-options" => drop(command.env.insert("NODE_OPTIONS".into(), command.words.value(&option)?)),
            "--registry" => ensure!(
                command.words.value(&option)?.trim_end_matches('/') == "https://registry.npmjs.org",
                "it comes from another registry; remove --registry, and name that one in npm_config_registry"
            ),
            _ if is_among(&option, WITHOUT_EFFECT) => {}
            _ => bail!("the option {option} has no counterpart; use `capmesh add`"),
        }
    }
    let first = command.words.word().context("it names no package")?;
    command.words.take("--");
    let Some((main, others)) = packages.split_first() else {
        return Ok(Server::package(package(command, &first)?, None));
    };
    let mut package = package(command, main)?;
    for other in others {
        package
            .with
            .extend(requirements(package.registry, other).context("only its first --package can be a path or a URL")?);
    }
    Ok(Server::package(package, Some(first)))
}

pub fn named(text: &str) -> anyhow::Result<Server> {
    Ok(Server::package(Package::npm(text).context("it names no package")?, None))
}

fn package(command: &Command, text: &str) -> anyhow::Result<Package> {
    if is_path(text) {
        let path = command.path("its package", text)?;
        ensure!(path.join("package.json").is_file(), "{} has no package.json", path.display());
        return Ok(Package::at_path(Registry::Npm, &path));
    }
    let text = text.strip_prefix("npm:").unwrap_or(text);
    // To npm, `owner/name` is a repository on GitHub.
    let found = Package::npm(text).or_else(|| Package::npm(&format!("github:{text}")).filter(|_| text.contains('/')));
    let found = found.context("its package is neither a name in the registry nor a Git repository")?;
    ensure!(!text.contains("${") && !is_placeholder(&found.name), "its package is a placeholder; write the real one");
    Ok(found)
}
