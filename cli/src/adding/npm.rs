//! Installing from npm.

use std::process::Command;

use anyhow::Context;
use serde_json::{Map, Value};

use super::{
    installer::{Installer, ask},
    package::Package,
};

/// Of the user's configuration, only the way to the registry. Install scripts can read it, so tokens stay out.
const SETTINGS: [&str; 6] = ["registry", "proxy", "https-proxy", "noproxy", "strict-ssl", "ca"];

/// Gives the package's description, and the folder of its programs in the sandbox.
pub async fn install(package: &Package, installer: &mut Installer) -> anyhow::Result<(String, &'static str)> {
    let npm = installer.runtime.program.with_file_name("npm");
    let listed = ask(Command::new(&npm).args(["config", "list", "--json"]).envs(installer.runtime.path_variable()))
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
    let (npm, wanted) = (npm.display().to_string(), format!("{}{}", package.name, package.wanted));
    let options = "--prefix=/plugin --save-exact --no-audit --no-fund --no-update-notifier --foreground-scripts";
    let command: Vec<_> = [&npm, "install", &wanted].into_iter().chain(options.split(' ')).collect();
    installer.run(&command).await?;
    Ok((format!("node_modules/{}/package.json", package.name), "/plugin/node_modules/.bin"))
}
