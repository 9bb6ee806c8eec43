//! bwrap's options for a [`Plan`]. This file starts nothing.

use std::{
    ffi::{OsStr, OsString},
    os::fd::RawFd,
    path::{Path, PathBuf},
};

use super::{Mount, Network, Plan, bytes};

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
const ETC_FOR_NETWORK: [&str; 3] = ["/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf"];

/// The descriptors that bwrap inherits.
pub struct Descriptors {
    /// bwrap writes the sandbox's process id here.
    pub info: RawFd,
    /// The command starts when a byte comes from here.
    pub gate: RawFd,
    pub filters: Vec<RawFd>,
    pub files: Vec<(&'static str, RawFd)>,
}

/// The directories beside /usr that this machine has, each with its target if it is a link.
pub fn system_layout() -> Vec<(&'static str, Option<PathBuf>)> {
    BESIDE_USR
        .into_iter()
        .filter(|dir| Path::new(dir).exists())
        .map(|dir| (dir, std::fs::read_link(dir).ok()))
        .collect()
}

/// The plan's own files, and those that stand in for the machine's.
pub fn files(plan: &Plan) -> Vec<(&'static str, &'static str)> {
    let mut files = vec![("/etc/passwd", "sandbox:x:1000:1000::/tmp:/bin/sh\n"), ("/etc/group", "sandbox:x:1000:\n")];
    if plan.network != Network::Host {
        files.push(("/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"));
    }
    files.extend(&plan.files);
    files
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
}

pub fn options(plan: &Plan, layout: &[(&str, Option<PathBuf>)], descriptors: &Descriptors) -> Vec<OsString> {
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

    options.words("--ro-bind /usr /usr");
    for (dir, link) in layout {
        match link {
            Some(target) => options.words("--symlink").value(target).value(dir),
            None => options.words("--ro-bind").value(dir).value(dir),
        };
    }
    let for_network = if plan.network == Network::Host { ETC_FOR_NETWORK.as_slice() } else { &[] };
    for path in ETC.iter().chain(for_network) {
        options.words("--ro-bind-try").value(path).value(path);
    }
    for (path, file) in &descriptors.files {
        options.words(&format!("--perms 0444 --file {file}")).value(path);
    }
    let scratch = format!("--size {} --tmpfs", bytes(plan.scratch_mb.unwrap_or(SCRATCH_MB)));
    options.words("--proc /proc --dev /dev").words(&scratch).words("/dev/shm").words(&scratch).words("/tmp");
    options.words("--dir /plugin");
    for mount in &plan.mounts {
        match mount {
            Mount::ReadOnly { source, target } => options.words("--ro-bind").value(source).value(target),
            Mount::Writable { source, target } => options.words("--bind").value(source).value(target),
            Mount::Scratch { target } => options.words(&scratch).value(target),
        };
    }
    // Both are tmpfs mounts without a size.
    options.words("--remount-ro /dev --remount-ro / --chdir /plugin");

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
        let layout = [("/bin", Some("usr/bin".into())), ("/lib", None)];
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
            "--ro-bind /usr /usr --symlink usr/bin /bin --ro-bind /lib /lib",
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
    fn only_the_host_s_network_brings_its_resolver() {
        let with = |network| words(&Plan { network, ..Plan::default() });
        assert_eq!(with(Network::Proxied), with(Network::None));
        assert!(!with(Network::Host).contains("--unshare-net") && with(Network::Host).contains("/etc/resolv.conf"));
    }
}
