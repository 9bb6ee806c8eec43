//! bwrap's options for a [`Plan`]. This file starts nothing.

use std::{
    ffi::{OsStr, OsString},
    net::IpAddr,
    os::fd::RawFd,
    path::{Path, PathBuf},
};

use super::{Mount, Network, Plan, bytes, root::Shown};
use crate::folders::entries;

const SCRATCH_MB: u64 = 64;
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Links into /usr on most systems, directories on the rest.
const BESIDE_USR: [&str; 5] = ["/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/// What programs need of /etc to load, to tell file types, and to check certificates.
const ETC: [&str; 9] = [
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/mime.types",
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
];
/// The folders of /etc without which a distribution's Java or Chromium does not start. `java` has a version after it.
const ETC_FOR_PROGRAMS: [&str; 4] = ["java", "crypto-policies", "chromium.d", "fonts"];
pub const RESOLVER: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

/// The descriptors that bwrap inherits.
pub struct Descriptors {
    /// bwrap writes the sandbox's process id here.
    pub info: RawFd,
    /// The command starts when a byte comes from here.
    pub gate: RawFd,
    pub filters: Vec<RawFd>,
    pub files: Vec<(&'static str, RawFd)>,
}

/// The directories beside /usr, and those for programs in /etc, that this machine has. A link has its target.
pub fn system_layout() -> Vec<(PathBuf, Option<PathBuf>)> {
    let beside = BESIDE_USR.into_iter().map(PathBuf::from).filter(|dir| dir.exists());
    let is_for_programs = |dir: &PathBuf| {
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        dir.is_dir() && ETC_FOR_PROGRAMS.contains(&if name.starts_with("java-") { "java" } else { &name })
    };
    let etc = entries(Path::new("/etc")).filter(is_for_programs).map(|dir| (dir, None));
    beside.map(|dir| (dir.clone(), dir.read_link().ok())).chain(etc).collect()
}

/// The plan's own files, and those that stand in for the machine's.
pub fn files(plan: &Plan) -> Vec<(&'static str, String)> {
    let users = [("/etc/passwd", "sandbox:x:1000:1000::/tmp:/bin/sh\n"), ("/etc/group", "sandbox:x:1000:\n")];
    let hosts = (plan.network != Network::Host).then(|| ("/etc/hosts", hosts(plan)));
    users.iter().chain(&plan.files).map(|(path, text)| (*path, (*text).to_owned())).chain(hosts).collect()
}

fn hosts(plan: &Plan) -> String {
    let mut lines = vec!["127.0.0.1 localhost sandbox\n".to_owned()];
    // Some clients try only the first address of a name.
    if plan.doors.iter().all(|door| door.host != "localhost") {
        lines.push("::1 localhost\n".into());
    }
    let named = plan.doors.iter().filter(|door| door.host != "localhost" && door.host.parse::<IpAddr>().is_err());
    lines.extend(named.map(|door| format!("{} {}\n", door.address.ip(), door.host)));
    lines.concat()
}

#[derive(Default)]
struct Options(Vec<OsString>);

impl Options {
    fn words(&mut self, words: &str) -> &mut Self {
        self.0.extend(words.split(' ').map(OsString::from));
        self
    }

    fn value(&mut self, value: impl AsRef<OsStr>) -> &mut Self {
        self.0.push(value.as_ref().to_owned());
        self
    }

    /// `scratch` makes a folder in memory.
    fn mount(&mut self, mount: &Mount, scratch: &str) -> &mut Self {
        match mount {
            Mount::ReadOnly { source, target } => self.words("--ro-bind").value(source).value(target),
            Mount::Writable { source, target } => self.words("--bind").value(source).value(target),
            Mount::Scratch { target } => self.words(scratch).value(target),
            Mount::Layered { source, target, shown } => {
                shown.iter().fold(self.words(scratch).value(target), |options, shown| match shown {
                    Shown::ReadOnly(name) => {
                        options.words("--ro-bind").value(source.join(name)).value(target.join(name))
                    }
                    Shown::EmptyFolder(name) => options.words("--dir").value(target.join(name)),
                    Shown::Link(name, link) => options.words("--symlink").value(link).value(target.join(name)),
                })
            }
        }
    }

    fn system(&mut self, layout: &[(PathBuf, Option<PathBuf>)]) -> &mut Self {
        self.words("--ro-bind /usr /usr");
        for (dir, link) in layout {
            match link {
                Some(target) => self.words("--symlink").value(target).value(dir),
                // It may have been uninstalled since.
                None => self.words("--ro-bind-try").value(dir).value(dir),
            };
        }
        self.if_present(&ETC)
    }

    fn if_present(&mut self, paths: &[&str]) -> &mut Self {
        paths.iter().fold(self, |options, path| options.words("--ro-bind-try").value(path).value(path))
    }
}

pub fn options(plan: &Plan, layout: &[(PathBuf, Option<PathBuf>)], descriptors: &Descriptors) -> Vec<OsString> {
    let mut options = Options::default();
    options.words("--unshare-user --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try");
    if plan.network != Network::Host {
        options.words("--unshare-net");
    }
    options.words("--disable-userns --cap-drop ALL --uid 1000 --gid 1000 --hostname sandbox");
    options.words("--new-session --die-with-parent");
    options.words(&format!("--info-fd {} --block-fd {}", descriptors.info, descriptors.gate));
    for filter in &descriptors.filters {
        options.words(&format!("--add-seccomp-fd {filter}"));
    }

    let scratch = format!("--size {} --tmpfs", bytes(plan.scratch_mb.unwrap_or(SCRATCH_MB)));
    let (at_root, below): (Vec<_>, Vec<_>) = plan.mounts.iter().partition(|mount| mount.target() == "/");
    let own_root = at_root.last();
    match own_root {
        Some(root) => options.mount(root, &scratch),
        None => options.system(layout),
    };
    if plan.network == Network::Host {
        options.if_present(&RESOLVER).if_present(if own_root.is_some() { &[] } else { &["/etc/nsswitch.conf"] });
    }
    // A root of its own cannot be written to, and has mount points for these.
    let place = if own_root.is_some() { "--ro-bind-data" } else { "--file" };
    for (path, file) in &descriptors.files {
        options.words(&format!("--perms 0444 {place} {file}")).value(path);
    }
    options.words("--proc /proc --dev /dev").words(&scratch).words("/dev/shm").words(&scratch).words("/tmp");
    if own_root.is_none() {
        options.words("--dir /plugin");
    }
    for mount in below {
        options.mount(mount, &scratch);
    }
    // These are tmpfs mounts without a size.
    options.words(if own_root.is_some() { "--remount-ro /dev" } else { "--remount-ro /dev --remount-ro /" });
    let usual_cwd = Path::new(if own_root.is_some() { "/" } else { "/plugin" });
    options.words("--chdir").value(plan.cwd.as_deref().unwrap_or(usual_cwd));

    let usual = [("PATH", PATH), ("HOME", "/tmp"), ("LANG", "C.UTF-8")];
    let given = plan.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    for (name, value) in usual.into_iter().filter(|(name, _)| !plan.env.contains_key(*name)).chain(given) {
        options.words("--setenv").value(name).value(value);
    }
    options.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(plan: &Plan) -> String {
        let layout = [("/bin".into(), Some("usr/bin".into())), ("/lib".into(), None)];
        let descriptors = Descriptors { info: 3, gate: 4, filters: vec![5, 6], files: vec![("/etc/passwd", 7)] };
        options(plan, &layout, &descriptors).join(OsStr::new(" ")).into_string().unwrap()
    }

    #[test]
    fn the_options_are_these_and_no_more() {
        let plan = Plan {
            env: [("HOME".into(), "/state".into())].into(),
            mounts: vec![
                Mount::read_only("/package", "/plugin"),
                Mount::Writable { source: "/kept".into(), target: "/state".into() },
                Mount::Scratch { target: "/workspace".into() },
            ],
            ..Plan::default()
        };
        let etc = ETC.map(|path| format!("--ro-bind-try {path} {path}")).join(" ");
        let expected = [
            "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try --unshare-net",
            "--disable-userns --cap-drop ALL --uid 1000 --gid 1000 --hostname sandbox --new-session --die-with-parent",
            "--info-fd 3 --block-fd 4 --add-seccomp-fd 5 --add-seccomp-fd 6",
            "--ro-bind /usr /usr --symlink usr/bin /bin --ro-bind-try /lib /lib",
            &etc,
            "--perms 0444 --file 7 /etc/passwd --proc /proc --dev /dev",
            "--size 67108864 --tmpfs /dev/shm --size 67108864 --tmpfs /tmp --dir /plugin",
            "--ro-bind /package /plugin --bind /kept /state --size 67108864 --tmpfs /workspace",
            "--remount-ro /dev --remount-ro / --chdir /plugin",
            "--setenv PATH /usr/local/bin:/usr/bin:/bin --setenv LANG C.UTF-8 --setenv HOME /state",
        ];
        assert_eq!(words(&plan), expected.join(" "));
    }

    #[test]
    fn a_root_of_its_own_has_nothing_of_the_machine_s() {
        let shown =
            vec![Shown::ReadOnly("a".into()), Shown::EmptyFolder("b".into()), Shown::Link("c".into(), "/x".into())];
        let layered = Mount::Layered { source: "/package/app".into(), target: "/app".into(), shown };
        let mounts = vec![Mount::read_only("/package", "/"), layered];
        let expected = [
            "--add-seccomp-fd 6 --ro-bind /package / --perms 0444 --ro-bind-data 7 /etc/passwd --proc /proc --dev /dev",
            "--size 67108864 --tmpfs /dev/shm --size 67108864 --tmpfs /tmp --size 67108864 --tmpfs /app",
            "--ro-bind /package/app/a /app/a --dir /app/b --symlink /x /app/c --remount-ro /dev --chdir /app --setenv",
        ];
        let found = words(&Plan { mounts, cwd: Some("/app".into()), ..Plan::default() });
        assert!(found.contains(&expected.join(" ")), "{found}");
    }

    #[test]
    fn only_the_host_s_network_brings_its_resolver() {
        let with = |network| words(&Plan { network, ..Plan::default() });
        assert_eq!(with(Network::Proxied), with(Network::None));
        assert!(!with(Network::Host).contains("--unshare-net") && with(Network::Host).contains("/etc/resolv.conf"));
    }
}
