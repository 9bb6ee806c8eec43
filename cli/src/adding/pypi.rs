//! Installing from PyPI, into a virtual environment.

use std::{collections::BTreeMap, env, path::Path, process::Command};

use anyhow::Context;

use super::{
    installer::{Installer, Runtime, ask},
    package::Package,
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
/// Writes the version and the programs as package.json has them.
const DESCRIBE: &str = "
import importlib.metadata, json, sys
found = importlib.metadata.distribution(sys.argv[1])
programs = {each.name: each.value for each in found.entry_points if each.group == 'console_scripts'}
with open('/plugin/installed.json', 'w') as file:
    json.dump({'name': sys.argv[1], 'version': found.version, 'bin': programs}, file)
";

/// Gives the package's description, and the folder of its programs in the sandbox.
pub async fn install(package: &Package, installer: &mut Installer) -> anyhow::Result<(String, &'static str)> {
    for (key, value) in settings(&installer.runtime) {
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
    let pip = [PYTHON, "-m", "pip", "--disable-pip-version-check", "--no-input", "--no-cache-dir"];
    installer.run(&[&pip[..], &["install", &format!("{}{}", package.name, package.wanted)]].concat()).await?;
    installer.run(&[PYTHON, "-Ic", DESCRIBE, &package.name]).await?;
    Ok(("installed.json".into(), "/plugin/venv/bin"))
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
