//! What a Java virtual machine must be told, since it reads neither the sandbox's limits nor the usual variables.

use std::path::Path;

use capmesh_manifest::Process;
use walkdir::WalkDir;

use crate::sandbox::{Mount, Network, PROXY_ADDRESS, Plan};

const VARIABLE: &str = "JAVA_TOOL_OPTIONS";
/// Of the entries that are searched for a jar, at each start.
const MAX_SEARCHED: usize = 1000;

/// Does nothing for a server that shows no sign of Java. The manifest's own options come last, and so win.
pub fn announce(process: &Process, plan: &mut Plan) {
    // A word may be a shell's whole script.
    let mut words = plan.command.iter().flat_map(|word| word.split([' ', '\'', '"']));
    let is_named = words.any(|word| word == "java" || word.ends_with("/java") || word.ends_with(".jar"));
    if !is_named && !process.env.contains_key("JAVA_HOME") && !has_jar(process, plan) {
        return;
    }
    // Otherwise it sizes its heap by the machine's memory, and is ended before it first collects garbage.
    let mut options = vec![format!("-XX:MaxRAM={}m -XX:MaxRAMPercentage=50.0", plan.limits.memory_mb)];
    let home = plan.env.get("HOME").filter(|_| !process.env.contains_key("HOME"));
    options.extend(home.map(|home| format!("-Duser.home={home}")));
    if plan.network == Network::Proxied {
        let (host, port) = (PROXY_ADDRESS.ip(), PROXY_ADDRESS.port());
        options.extend(["http", "https"].map(|kind| format!("-D{kind}.proxyHost={host} -D{kind}.proxyPort={port}")));
        // Java adds all of loopback to any list but an empty one, and the manifest may mean the host's loopback.
        if plan.env.get("no_proxy").is_none_or(|direct| direct.split(',').count() < 2) {
            options.push("-Dhttp.nonProxyHosts=".into());
        }
    }
    options.extend(plan.env.remove(VARIABLE));
    plan.env.insert(VARIABLE.into(), options.join(" "));
}

/// Gradle and Maven ship a start script, with the jars beside it or in `lib`. The plan's `cwd` passes through no link.
fn has_jar(process: &Process, plan: &Plan) -> bool {
    plan.mounts.iter().any(|mount| match mount {
        Mount::ReadOnly { source, target } if target == process.sandbox.package_path() => {
            let start = source.join(process.cwd_in_package().unwrap_or(Path::new("")));
            let entries = WalkDir::new(start).max_depth(2).into_iter().take(MAX_SEARCHED);
            entries.flatten().any(|entry| entry.path().extension().is_some_and(|ending| ending == "jar"))
        }
        _ => false,
    })
}
