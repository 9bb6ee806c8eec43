//! What well-known servers need to be of use in a sandbox. The user's own flags win.

use std::path::Path;

use super::{Recipe, Server};

const PLAYWRIGHT: &str = "@playwright/mcp";
const CHROMIUM: &str = "/usr/bin/chromium";
/// Chromium does not read the variables that name the sandbox's proxy.
const PROXY: &str = "http://127.0.0.1:3128";

#[derive(Default)]
pub struct Known {
    pub env: &'static [(&'static str, &'static str)],
    pub limits: &'static [(&'static str, u64)],
    pub state: bool,
    /// It keeps one person's data, which the tenant's other subjects must not read.
    pub per_subject: bool,
    /// Its arguments are the folders that it may use.
    pub takes_folders: bool,
}

impl Known {
    pub fn of(server: &Server) -> Self {
        match server.name().unwrap_or_default() {
            "@modelcontextprotocol/server-memory" | "mcp/memory" => Self {
                env: &[("MEMORY_FILE_PATH", "/state/memory.jsonl")],
                state: true,
                per_subject: true,
                ..Self::default()
            },
            "@modelcontextprotocol/server-filesystem" | "mcp/filesystem" => {
                Self { takes_folders: true, ..Self::default() }
            }
            // A mounted repository belongs to another user, which git otherwise refuses.
            "mcp-server-git" | "mcp/git" => Self {
                env: &[("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "safe.directory"), ("GIT_CONFIG_VALUE_0", "*")],
                ..Self::default()
            },
            // A browser holds a person's logins. Its own sandbox cannot start inside ours.
            PLAYWRIGHT => Self {
                env: &[("PLAYWRIGHT_MCP_HEADLESS", "true"), ("PLAYWRIGHT_MCP_SANDBOX", "false")],
                limits: &[("memory_mb", 2048), ("processes", 512)],
                per_subject: true,
                ..Self::default()
            },
            _ => Self::default(),
        }
    }
}

/// The variables of [`Known`], and those that depend on the rest of the recipe.
pub fn variables(recipe: &Recipe) -> Vec<(&'static str, &'static str)> {
    let mut env = Known::of(&recipe.server).env.to_vec();
    if recipe.server.name() == Some(PLAYWRIGHT) {
        env.extend((!mentions(recipe, "user-data-dir")).then_some(("PLAYWRIGHT_MCP_ISOLATED", "true")));
        env.extend(needs_chromium(recipe).then_some(("PLAYWRIGHT_MCP_EXECUTABLE_PATH", CHROMIUM)));
        env.extend((!recipe.reach.egress.is_empty()).then_some(("PLAYWRIGHT_MCP_PROXY_SERVER", PROXY)));
    }
    env
}

/// What the server needs of this machine, and does not find.
pub fn lack(recipe: &Recipe) -> Option<String> {
    let is_missing = needs_chromium(recipe) && !Path::new(CHROMIUM).exists();
    is_missing.then(|| format!("it needs {CHROMIUM}; on Debian, run `apt install chromium`"))
}

fn needs_chromium(recipe: &Recipe) -> bool {
    let other_browsers = ["executable-path", "cdp-endpoint", "firefox", "webkit"];
    recipe.server.name() == Some(PLAYWRIGHT) && !other_browsers.iter().any(|other| mentions(recipe, other))
}

/// In an argument or a variable.
fn mentions(recipe: &Recipe, word: &str) -> bool {
    let variables = recipe.plain.keys().chain(recipe.plain.values()).chain(recipe.secrets.keys());
    let mut texts = recipe.args.iter().map(|arg| &arg.text).chain(variables);
    texts.any(|text| text.to_lowercase().replace('_', "-").contains(word))
}
