//! Installing from npm.

use std::{path::Path, process::Command};

use anyhow::{Context, ensure};
use serde_json::{Map, Value};

use super::{
    installer::{Installer, Site, ask},
    package::{Origin, Package},
};

/// Of the user's configuration, only the way to the registry. Install scripts can read it, so tokens stay out.
const SETTINGS: [&str; 6] = ["registry", "proxy", "https-proxy", "noproxy", "strict-ssl", "ca"];
const QUIET: [&str; 4] = ["--no-audit", "--no-fund", "--no-update-notifier", "--foreground-scripts"];

/// Gives the package's description, and the folder of its programs.
pub async fn install(package: &Package, installer: &mut Installer<'_>) -> anyhow::Result<(String, &'static str)> {
    let npm = installer.runtime.program.with_file_name("npm");
    match installer.site {
        Site::Supervisor(workshop) => {
            installer.env.insert("npm_config_registry".into(), workshop.shared.settings.npm_registry.to_string());
        }
        Site::Operator | Site::Tenant => adopt_settings(&npm, installer)?,
    }
    let npm = npm.display().to_string();
    let (name, wanted) = match package.project() {
        None => (package.name.clone(), format!("{}{}", package.name, package.wanted)),
        Some(project) => (build(&npm, &project, installer).await?, format!("/plugin/{project}")),
    };
    // `--install-links` packs a folder as npm would publish it, instead of linking to it.
    let mut command = vec![&npm, "install", "--prefix=/plugin", "--save-exact", "--install-links", &wanted];
    command.extend(QUIET.into_iter().chain(package.with.iter().map(String::as_str)));
    installer.run(&command).await?;
    Ok((format!("node_modules/{name}/package.json"), "node_modules/.bin"))
}

fn adopt_settings(npm: &Path, installer: &mut Installer) -> anyhow::Result<()> {
    let listed = ask(Command::new(npm).args(["config", "list", "--json"]).envs(installer.runtime.path_variable()))
        .with_context(|| format!("cannot run {}: install npm", npm.display()))?;
    let settings: Map<String, Value> = serde_json::from_str(&listed).context("cannot read npm's configuration")?;
    for (key, value) in settings {
        let value = match value {
            Value::String(text) => text,
            Value::Bool(flag) => flag.to_string(),
            // npm's own spelling of a list in a variable.
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n\n"),
            _ => continue,
        };
        if key == "cafile" {
            installer.certificates("npm_config_cafile", &value)?;
        } else if SETTINGS.contains(&key.as_str()) || (key.starts_with('@') && key.ends_with(":registry")) {
            // A `ca` that npm has read from `cafile` is too long for a variable.
            if !value.is_empty() && value.len() < 64 << 10 {
                installer.env.insert(format!("npm_config_{key}"), value);
            }
        }
    }
    Ok(())
}

/// Builds a project whose programs are not among its sources, as TypeScript's are not. Gives its name.
async fn build(npm: &str, project: &str, installer: &Installer<'_>) -> anyhow::Result<String> {
    let description = installer.read_json(&format!("{project}/package.json")).context("cannot read package.json")?;
    let name = description["name"].as_str().and_then(Package::npm).filter(|named| named.origin == Origin::Index);
    let name = name.context("its package.json has no valid `name`")?.name;
    let programs: Vec<_> = match &description["bin"] {
        Value::Object(programs) => programs.values().filter_map(Value::as_str).collect(),
        one => one.as_str().into_iter().collect(),
    };
    ensure!(!programs.is_empty(), "its package.json has no `bin`, so it names no program to run");
    let is_built = || programs.iter().all(|file| installer.folder.join(project).join(file).exists());
    let prefix = format!("--prefix=/plugin/{project}");
    // Packing runs `prepare`, which needs the tools too.
    if !is_built() || description["scripts"]["prepare"].is_string() {
        installer.run(&[&[npm, "install", &prefix, "--include=dev"][..], &QUIET].concat()).await?;
    }
    if !is_built() {
        installer.run(&[npm, "run", &prefix, "--if-present", "build"]).await?;
    }
    ensure!(is_built(), "neither its `prepare` nor its `build` script makes {}", programs.join(", "));
    Ok(name)
}
