//! What well-known servers need to be of use in a sandbox. The user's own flags win.

use std::{path::Path, sync::LazyLock};

use super::{Recipe, Server};

const PLAYWRIGHT: &str = "@playwright/mcp";
/// These bring their own browser.
const PLAYWRIGHT_IMAGES: [&str; 2] = ["playwright/mcp", "mcp/playwright"];
/// Most actions leave a file in the working directory, which holds 64 MB. Past this many bytes, the oldest go.
const PLAYWRIGHT_OUTPUT: &str = "32000000";
const CHROMIUM: &str = "/usr/bin/chromium";
/// Chromium does not read the variables that name the sandbox's proxy.
static PROXY: LazyLock<String> = LazyLock::new(|| format!("http://{}", capmesh_manifest::PROXY_ADDRESS));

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
            _ if is_playwright(server) => Self {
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
    if is_playwright(&recipe.server) {
        let limit = ("PLAYWRIGHT_MCP_OUTPUT_MAX_SIZE", PLAYWRIGHT_OUTPUT);
        env.extend((!mentions(recipe, "output-dir")).then_some(limit));
        env.extend((!mentions(recipe, "user-data-dir")).then_some(("PLAYWRIGHT_MCP_ISOLATED", "true")));
        env.extend(needs_chromium(recipe).then_some(("PLAYWRIGHT_MCP_EXECUTABLE_PATH", CHROMIUM)));
        env.extend((!recipe.reach.egress.is_empty()).then_some(("PLAYWRIGHT_MCP_PROXY_SERVER", PROXY.as_str())));
    }
    env
}

/// What the server needs, and does not get.
pub fn lack(recipe: &Recipe) -> Vec<String> {
    let mut lack = Vec::new();
    if needs_chromium(recipe) && !Path::new(CHROMIUM).exists() {
        lack.push(format!("it needs {CHROMIUM}; on Debian, run `apt install chromium`"));
    }
    if is_playwright(&recipe.server) && recipe.reach.egress.is_empty() && !recipe.reach.allow_net {
        lack.push("its browser reaches no site; name each with --egress".into());
    }
    lack
}

fn is_playwright(server: &Server) -> bool {
    server.name().is_some_and(|name| name == PLAYWRIGHT || PLAYWRIGHT_IMAGES.contains(&name))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adding::{Container, Draft, Reach};

    #[test]
    fn playwright_s_image_gets_the_package_s_limits_and_proxy_and_keeps_its_own_browser() {
        let recipe = |egress: &[&str]| {
            let server = Server::Container(Container::new("mcr.microsoft.com/playwright/mcp".parse().unwrap()));
            let reach = Reach { egress: egress.iter().map(ToString::to_string).collect(), ..Reach::default() };
            Draft::new("browser".into(), server, reach).recipe
        };
        let online = recipe(&["example.com"]);
        let manifest = online.manifest(None).unwrap();
        for line in ["memory_mb: 2048", "isolation: subject", "http://127.0.0.1:3128", PLAYWRIGHT_OUTPUT] {
            assert!(manifest.contains(line), "{line} in {manifest}");
        }
        assert!(!manifest.contains(CHROMIUM) && lack(&online).is_empty());
        assert!(lack(&recipe(&[])).concat().contains("--egress"));
    }
}
