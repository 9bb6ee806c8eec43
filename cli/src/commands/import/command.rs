//! An entry's command line: which tool starts the server, and what that tool is given.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

use super::{docker, file, npx, uv, words::Words};
use crate::adding::{Server, placeholders::is_placeholder};

const INSTALLED: &str = "it runs a program that is installed on its own machine; give its package, repository or image \
    to `capmesh add`, or put it in a folder with a manifest (`capmesh new` makes one)";

pub struct Command {
    /// Once the server is known, its arguments are left.
    pub words: Words,
    pub env: BTreeMap<String, String>,
    /// Where relative paths start. `None` for a server.json, whose author may not name this machine's files.
    pub folder: Option<PathBuf>,
    pub remarks: Vec<String>,
}

impl Command {
    pub fn server(&mut self) -> anyhow::Result<Server> {
        loop {
            let word = self.words.word().context("`command` is empty")?;
            if let Some((name, value)) = word.split_once('=').filter(|(name, _)| !name.contains(['/', '\\'])) {
                self.env.insert(name.into(), value.into());
                continue;
            }
            let words = &mut self.words;
            let program = program(&word);
            words.skip(options_without_effect(&program));
            match program.as_str() {
                "env" | "exec" | "sudo" => {}
                "wsl" => {
                    while words.take_any("-d --distribution -u --user") {
                        words.word();
                    }
                    words.skip("-e --exec --");
                }
                "python" | "python3" | "py" if words.take("-m") => {
                    let module = words.word().filter(|module| module == "uv" || module == "pipx");
                    *words = Words::new([module.context(INSTALLED)?].into_iter().chain(words.rest()));
                }
                "cmd" if words.take_any("/c /C /k") => {
                    let rest = words.rest();
                    *words = Words::new(if let [line] = &rest[..] { split(line)? } else { rest });
                }
                "sh" | "bash" | "zsh" if words.take_any("-c -lc -ic -lic -ilc") => {
                    let script = words.word().unwrap_or_default();
                    ensure!(
                        !script.contains(['&', '|', ';', '`', '\n', '<', '>']),
                        "its shell script is more than one command"
                    );
                    *words = Words::new(split(&script)?);
                }
                "npx" | "bunx" | "pnpx" => return npx::read(self),
                "npm" | "pnpm" | "yarn" | "bun" if words.take_any("exec dlx x") => {
                    return npx::read(self);
                }
                "mcp-remote" => return npx::named("mcp-remote"),
                "uv" => return uv::read(self, None),
                "uvx" => return uv::read(self, Some(uv::Verb::Tool)),
                "pipx" if words.take("run") => return uv::read(self, Some(uv::Verb::Tool)),
                "docker" | "podman" | "nerdctl" => return docker::read(self),
                _ => bail!(INSTALLED),
            }
        }
    }

    /// A file or folder of this machine that `option` names.
    pub fn path(&self, option: &str, text: &str) -> anyhow::Result<PathBuf> {
        let folder = self.folder.as_ref().with_context(|| format!("{option} names a file of this machine"))?;
        let path = folder.join(at_home(text));
        match path.canonicalize() {
            Err(_) if is_placeholder(text) => bail!("{option} has a placeholder for a path; write the real one"),
            found => found.with_context(|| format!("{option}: cannot open {}", path.display())),
        }
    }

    /// A `.env` file. The entry's own variables win.
    pub fn read_dotenv(&mut self, option: &str, path: &str) -> anyhow::Result<()> {
        let text = file::read_text(&self.path(option, path)?)?;
        for (at, pair) in dotenvy::from_read_iter(text.as_bytes()).enumerate() {
            // The parser's own error quotes the line.
            let (name, value) = pair.ok().with_context(|| format!("{path}: variable {} is not NAME=VALUE", at + 1))?;
            self.env.entry(name).or_insert(value);
        }
        Ok(())
    }
}

/// Those that may stand between a program and the word that says what it is to run.
fn options_without_effect(program: &str) -> &'static str {
    match program {
        "cmd" => "/d /D /s /S /q /Q",
        "sh" | "bash" | "zsh" => "-l --login -i",
        "npm" | "pnpm" | "yarn" | "bun" => "-s --silent -y --yes",
        "sudo" => "-E -n",
        _ => "",
    }
}

/// Splits a line as a shell does, but keeps the backslashes of Windows' paths.
pub fn split(line: &str) -> anyhow::Result<Vec<String>> {
    let line = if line.contains(":\\") { line.replace('\\', "\\\\") } else { line.into() };
    shlex::split(&line).context("its command has a quote that is not closed")
}

pub fn at_home(text: &str) -> PathBuf {
    Path::new(text).strip_prefix("~").ok().zip(env::home_dir()).map_or(text.into(), |(below, home)| home.join(below))
}

pub fn is_path(text: &str) -> bool {
    text.starts_with(['/', '.', '~', '$']) || text.contains('\\') || text.get(1..3) == Some(":/")
}

/// `npx` for `C:\Program Files\nodejs\npx.cmd`.
pub fn program(command: &str) -> String {
    let name = command.trim().rsplit(['/', '\\']).next().unwrap_or_default().to_lowercase();
    name.trim_end_matches(".cmd").trim_end_matches(".exe").into()
}
