//! What a Java virtual machine must be told, since it reads neither the sandbox's limits nor the usual variables.

use capmesh_manifest::Process;

use crate::sandbox::{Network, PROXY_ADDRESS, Plan};

const VARIABLE: &str = "JAVA_TOOL_OPTIONS";

/// Does nothing for a server that shows no sign of Java. The manifest's own options come last, and so win.
pub fn announce(process: &Process, plan: &mut Plan) {
    let is_java = plan.command.iter().any(|word| word == "java" || word.ends_with("/java") || word.ends_with(".jar"));
    if !is_java && !process.env.contains_key("JAVA_HOME") {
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
