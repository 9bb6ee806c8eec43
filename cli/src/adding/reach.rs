//! The flags that say what a server gets.

use std::path::{self, PathBuf};

use anyhow::Context;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "What the server gets")]
pub struct Reach {
    /// A host that it may reach, such as api.example.com, *.example.com:8443 or tcp://db.example.com:5432; may be
    /// repeated [default: only a database whose URL it is given]
    #[arg(long, value_name = "HOST")]
    pub egress: Vec<String>,
    /// The whole network, this machine's own services included
    #[arg(long, conflicts_with_all = ["egress", "tenant"])]
    pub allow_net: bool,
    /// A path of this machine that it may read, for every tenant; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "tenant", value_parser = existing)]
    pub mount: Vec<PathBuf>,
    /// A directory /state for each tenant, which is its home and outlives it
    #[arg(long)]
    pub state: bool,
    /// A directory /workspace for each conversation
    #[arg(long)]
    pub workspace: bool,
    /// The conversation's files in /files, where it can also write new ones
    #[arg(long)]
    pub files: bool,
    /// Who shares a process and a /state [default: tenant; subject for servers that keep a person's own data]
    #[arg(long, value_enum)]
    pub isolation: Option<Isolation>,
    /// The longest that a call may take [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u16).range(1..=i64::from(Reach::MAX_TIMEOUT_S)))]
    pub timeout: Option<u16>,
    /// Who sees its tools [default: role_granted]
    #[arg(long, value_parser = ["role_granted", "always"])]
    pub acl: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Isolation {
    Tenant,
    Subject,
}

impl Reach {
    /// As long as MCP clients usually wait, which is what other people's servers count on.
    pub const TIMEOUT_S: u16 = 60;
    pub const MAX_TIMEOUT_S: u16 = 600;

    /// Whether a flag is given that only a sandbox can honour.
    pub fn needs_sandbox(&self) -> bool {
        let folders = self.state || self.workspace || !self.mount.is_empty();
        folders || self.allow_net || !self.egress.is_empty() || self.isolation.is_some()
    }
}

fn existing(text: &str) -> anyhow::Result<PathBuf> {
    let path = path::absolute(text)?;
    let real = path.canonicalize().context("it cannot be opened")?;
    Ok(if path.components().any(|part| part == path::Component::ParentDir) { real } else { path })
}
