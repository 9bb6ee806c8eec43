//! Installing from PyPI, into a virtual environment.

use std::{collections::BTreeMap, env, path::Path, process::Command};

use anyhow::Context;
use serde_json::json;

use super::{
    arguments::Argument,
    installer::{Installer, Runtime, Site, ask},
    package::{Origin, Package},
};

/// Of the user's configuration, only the way to the index.
const SETTINGS: [&str; 9] = [
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "trusted-host",
    "proxy",
    "cert",
    "timeout",
    "default-timeout",
];
const PYTHON: &str = "/plugin/venv/bin/python";
const DESCRIBE: &str = include_str!("pypi_describe.py");
const PLAN: &str = include_str!("pypi_plan.py");

/// Gives the package's description, and the folder of its programs.
pub async fn install(
    package: &Package,
    args: &[Argument],
    installer: &mut Installer<'_>,
) -> anyhow::Result<(String, &'static str)> {
    let given = match installer.site {
        Site::Supervisor(workshop) => [("index-url", workshop.shared.settings.pypi_index.to_string())].into(),
        Site::Operator | Site::Tenant => settings(&installer.runtime),
    };
    for (key, value) in given {
        if key == "cert" {
            installer.certificates("PIP_CERT", &value)?;
            continue;
        }
        let places = value.split_whitespace().map(|place| Path::new(place.trim_start_matches("file://")));
        installer.mounts.extend(places.filter(|place| place.is_absolute() && place.is_dir()).map(Path::to_owned));
        installer.env.insert(variable(key), value);
    }
    let python = installer.runtime.program.display().to_string();
    let made = installer.run(&[&python, "-m", "venv", "/plugin/venv"]).await;
    made.context("cannot make a virtual environment (Debian and Ubuntu need the package python3-venv)")?;

    let mut pip = vec![PYTHON, "-m", "pip", "--disable-pip-version-check", "--no-input", "--no-cache-dir", "install"];
    let requirement = format!("{}{}", package.name, package.wanted);
    let project = package.project().map(|project| format!("/plugin/{project}"));
    if let Some(project) = &project {
        let script = args.iter().filter_map(|arg| arg.text.split(':').next()).find(|file| file.ends_with(".py"));
        let plan = json!({
            "folder": project,
            "extras": package.wanted,
            "script": script,
            "with": package.with,
            "local": matches!(package.origin, Origin::Path(_)),
        });
        installer.run(&[PYTHON, "-Ic", PLAN, &plan.to_string()]).await?;
        pip.extend(["-r", "/plugin/requirements.txt", "-c", "/plugin/constraints.txt"]);
    } else {
        pip.push(&requirement);
    }
    pip.extend(package.with.iter().map(String::as_str));
    installer.run(&pip).await?;
    installer.run(&[PYTHON, "-Ic", DESCRIBE, project.as_ref().unwrap_or(&package.name)]).await?;
    Ok(("installed.json".into(), "venv/bin"))
}

/// In pip's own order: `global`, then `install`, then the environment. A Python without pip has only the last.
fn settings(runtime: &Runtime) -> BTreeMap<&'static str, String> {
    let listed = ask(Command::new(&runtime.program).args(["-Im", "pip", "config", "list"])).unwrap_or_default();
    let in_file = |section: &str, key: &str| {
        let quoted = listed.lines().find_map(|line| line.strip_prefix(&format!("{section}.{key}=")))?;
        Some(quoted.trim_matches(['\'', '"']).replace("\\n", " ").trim().to_owned())
    };
    let value =
        |key| env::var(variable(key)).ok().or_else(|| in_file("install", key)).or_else(|| in_file("global", key));
    SETTINGS.into_iter().filter_map(|key| Some((key, value(key)?))).collect()
}

fn variable(key: &str) -> String {
    format!("PIP_{}", key.to_uppercase().replace('-', "_"))
}
