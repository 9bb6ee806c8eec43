//! Why a sandbox cannot start on this machine, and how to mend it.

use std::path::Path;

use super::{DEFAULT_CHILD_UID, Needed, Sandbox, cgroup, spawn::find_bwrap};

const BUBBLEWRAP: Needed = Needed {
    package: "bubblewrap",
    // The first with `--disable-userns`.
    oldest: &[0, 8],
    releases: "Debian 12, Ubuntu 24.04",
    source: "https://github.com/containers/bubblewrap/releases",
};
const APPARMOR: &str = "AppArmor keeps user namespaces from programs without a profile. Write \
    `profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` to /etc/apparmor.d/bwrap, below a line \
    `abi <abi/4.0>,`, and run `apparmor_parser -r /etc/apparmor.d/bwrap`.";
const CONTAINER: &str = "Run the container as a user other than root, with `--security-opt seccomp=unconfined \
    --security-opt systempaths=unconfined`, and on a host with AppArmor `--security-opt apparmor=unconfined`.";
const OTHERWISE: &str = "capmesh needs Linux 5.14 or newer, with seccomp and unprivileged user namespaces. Under \
    systemd, leave out RestrictNamespaces, ProtectKernelTunables and SystemCallFilter. Root also needs CAP_SYS_ADMIN; \
    an ordinary user needs no capability.";
/// A kernel setting, the value that keeps sandboxes from starting, and the remedy.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("user/max_user_namespaces", "0", "Allow user namespaces: `sysctl -w user.max_user_namespaces=16384`."),
    ("kernel/unprivileged_userns_clone", "0", "Allow user namespaces: `sysctl -w kernel.unprivileged_userns_clone=1`."),
    ("kernel/apparmor_restrict_unprivileged_userns", "1", APPARMOR),
];

#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    /// What was looked at: "bubblewrap", "sandbox", "limits" or "processor".
    pub check: &'static str,
    /// False if no local server can run until this is mended.
    pub ok: bool,
    pub detail: String,
    /// What to do about it, or to do better.
    pub remedy: Option<String>,
}

impl Finding {
    fn good(check: &'static str, detail: impl ToString) -> Self {
        Self { check, ok: true, detail: detail.to_string(), remedy: None }
    }

    fn bad(check: &'static str, detail: impl ToString, remedy: &str) -> Self {
        Self { check, ok: false, detail: detail.to_string(), remedy: Some(remedy.to_owned()) }
    }
}

/// Starts a real sandbox as the current user. Stops at the first finding that is not `ok`.
pub async fn doctor() -> Vec<Finding> {
    let mut findings = vec![bubblewrap().await];
    if findings.iter().all(|finding| finding.ok) {
        findings.push(trial().await);
    }
    if findings.iter().all(|finding| finding.ok) {
        findings.extend([limits(), processor()]);
    }
    findings
}

async fn bubblewrap() -> Finding {
    let bad = |detail: String, has_old| Finding::bad("bubblewrap", detail, &BUBBLEWRAP.advice(has_old));
    let Some(bwrap) = find_bwrap() else {
        return bad("there is no `bwrap` on the PATH".into(), false);
    };
    let version = match tokio::process::Command::new(&bwrap).arg("--version").output().await {
        Ok(output) => String::from_utf8_lossy(&output.stdout).trim().to_owned(),
        Err(error) => return bad(format!("cannot run {}: {error}", bwrap.display()), false),
    };
    match BUBBLEWRAP.accepts(&version) {
        true => Finding::good("bubblewrap", format!("{version} at {}", bwrap.display())),
        false => bad(format!("{} is too old: {version}", bwrap.display()), true),
    }
}

async fn trial() -> Finding {
    let tried = async {
        let sandbox = Sandbox::new(DEFAULT_CHILD_UID)?;
        sandbox.try_out().await.map(|()| sandbox.other_user)
    };
    match tried.await {
        Ok(Some(uid)) => Finding::good("sandbox", format!("a sandbox starts, with seccomp, as uid {uid}")),
        Ok(None) => Finding::good("sandbox", "a sandbox starts, with seccomp, as this user"),
        Err(cause) => Finding::bad("sandbox", format!("{cause:#}"), remedy()),
    }
}

fn remedy() -> &'static str {
    let setting = |name: &str| std::fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
    let switch = SWITCHES.iter().find(|(name, blocking, _)| setting(name).trim() == *blocking);
    let contained = ["/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"]
        .map(Path::new)
        .iter()
        .any(|mark| mark.exists());
    switch.map_or(if contained { CONTAINER } else { OTHERWISE }, |(_, _, remedy)| remedy)
}

fn limits() -> Finding {
    match cgroup::delegated() {
        Some(dir) => Finding::good("limits", format!("memory is limited by cgroups below {}", dir.display())),
        None => Finding {
            remedy: Some(
                "For an exact limit, run capmesh in a systemd unit with `Delegate=yes`, or give it `--cgroup`.".into(),
            ),
            ..Finding::good("limits", "no cgroup v2 is delegated, so memory is limited by resource limits and a watch")
        },
    }
}

fn processor() -> Finding {
    match cgroup::delegated().filter(|dir| cgroup::has_controllers(dir, &["cpu"])).or_else(cgroup::own_v1) {
        Some(dir) => {
            Finding::good("processor", format!("tenants get equal shares, by cgroups below {}", dir.display()))
        }
        None => Finding {
            remedy: Some("For equal shares, delegate a cgroup with the cpu controller to capmesh.".into()),
            ..Finding::good("processor", "without a cgroup, children only run at a lower priority than the host")
        },
    }
}
