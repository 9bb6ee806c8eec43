//! Advice on installing a program, which never names a package that is too old for capmesh.

use std::process::Command;

/// A program that capmesh needs.
pub struct Needed {
    /// Debian's name.
    pub package: &'static str,
    pub oldest: &'static [u32],
    /// The first releases whose package will do.
    pub releases: &'static str,
    /// Where any other system gets one.
    pub source: &'static str,
}

impl Needed {
    pub fn accepts(&self, version: &str) -> bool {
        let numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok());
        numbers.collect::<Vec<u32>>().as_slice() >= self.oldest
    }

    /// `has_old` says that a version which will not do is installed. Blocks while it asks apt.
    pub fn advice(&self, has_old: bool) -> String {
        let Self { package, releases, source, .. } = self;
        let oldest = self.oldest.iter().map(ToString::to_string).collect::<Vec<_>>().join(".");
        let elsewhere = format!("Get {oldest} or newer from {source}, or move to {releases} or later.");
        match self.offered() {
            Some(version) if self.accepts(&version) => format!("Run `apt install {package}`, which gives {version}."),
            Some(version) => format!("This system's package is {version}, which is too old. {elsewhere}"),
            None if has_old => elsewhere,
            None => {
                format!("On {releases} or later: `apt install {package}`. Elsewhere get {oldest} or newer: {source}")
            }
        }
    }

    /// The version that apt would install, without its epoch.
    fn offered(&self) -> Option<String> {
        let policy = Command::new("apt-cache").args(["policy", self.package]).env("LC_ALL", "C").output().ok()?;
        let policy = String::from_utf8_lossy(&policy.stdout);
        let version = policy.lines().find_map(|line| line.trim().strip_prefix("Candidate: "))?;
        version.rsplit(':').next().filter(|version| *version != "(none)").map(Into::into)
    }
}
