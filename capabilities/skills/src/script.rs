//! Finds the script that a model means, and starts it as its author's machine would.

use std::path::Path;

use capmesh_sdk::{Error, Result};
use serde_json::json;

use crate::{Skill, card, skill::File};

/// Where the sandbox has the skill.
pub const ROOT: &str = "/plugin";
/// A hidden folder, so that no skill has it. It comes last in `PATH`.
pub const FALLBACK_PROGRAMS: &str = ".bin";
/// Most systems have only `python3`, and most instructions say `python`.
const PYTHON: &str = "#!/bin/sh\nexec python3 \"$@\"\n";

/// Scripts run each other, so all of them get what git, a zip file or Windows has taken from them.
pub fn prepare(skill: &mut Skill) {
    for (path, file) in &mut skill.files {
        let has_shebang = file.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file.bytes).starts_with(b"#!");
        if (has_shebang || interpreter(path).is_some())
            && let Some(text) = card::text(&file.bytes)
        {
            (file.bytes, file.executable) = (with_local_program(text).into(), true);
        }
    }
    skill.files.insert(format!("{FALLBACK_PROGRAMS}/python"), File { bytes: PYTHON.into(), executable: true });
}

/// A `#!` line may name a place that only its author has, such as /opt/homebrew/bin/python3.
fn with_local_program(text: String) -> String {
    let Some(line) = text.strip_prefix("#!").map(|rest| rest.trim_start_matches(' ')) else { return text };
    let program = line.split(char::is_whitespace).next().unwrap_or_default();
    match program.rsplit_once('/') {
        // This process sees the same system as the script will.
        Some((dir, _)) if !Path::new(program).exists() => format!("#!/usr/bin/env -S {}", &line[dir.len() + 1..]),
        _ => text,
    }
}

/// The program and its first arguments, for a prepared skill.
pub fn command(skill: &Skill, script: &str) -> Result<Vec<String>> {
    let (script, mut as_module) = script.strip_prefix("-m ").map_or((script, false), |module| (module.trim(), true));
    let found = if as_module { None } else { by_path(skill, script) };
    as_module |= found.is_none();
    let Some((path, file)) = found.or_else(|| by_module(skill, script)) else {
        let scripts: Vec<_> = skill.files.keys().filter(|path| interpreter(path).is_some()).take(20).collect();
        let hint = if script.contains(' ') { "; give only its path, and its arguments in `args`" } else { "" };
        let name = &skill.card.name;
        return Err(Error::not_found(format!("`{name}` has no script `{script}`{hint}; it has {}", json!(scripts))));
    };
    let interpreter = interpreter(path);
    if interpreter.is_none() && !file.bytes.starts_with(b"#!") {
        return Err(Error::invalid_args(format!(
            "`{path}` is not a script: it has no known extension and no `#!` line"
        )));
    }
    let program = interpreter.into_iter().map(str::to_owned);
    let is_in_package = || file.bytes.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"from ."));
    Ok(match path.strip_suffix(".py") {
        Some(module) if as_module || is_in_package() => {
            program.chain(["-m".into(), module.replace('/', ".")]).collect()
        }
        _ => program.chain([format!("{ROOT}/{path}")]).collect(),
    })
}

/// Instructions put the skill's folder before a path in many ways: `{baseDir}/`, `$SKILL_DIR/`, `~/.claude/skills/x/`.
fn by_path<'a>(skill: &'a Skill, script: &str) -> Option<(&'a String, &'a File)> {
    let is_folder = |before: &str| {
        let last = before.rsplit('/').next().unwrap_or_default();
        [".", ROOT].contains(&before) || last == skill.card.name || last.starts_with(['$', '{', '<'])
    };
    let below = script.match_indices('/').filter(|(at, _)| is_folder(&script[..*at])).map(|(at, _)| &script[at + 1..]);
    let paths = [script].into_iter().chain(below).flat_map(|path| [path.to_owned(), format!("scripts/{path}")]);
    let paths = Vec::from_iter(paths);
    let without_extension = paths.iter().map(|path| format!("{path}.py"));
    paths.iter().cloned().chain(without_extension).find_map(|path| skill.files.get_key_value(&path))
}

/// As in `python -m scripts.package_skill`.
fn by_module<'a>(skill: &'a Skill, module: &str) -> Option<(&'a String, &'a File)> {
    let path = module.replace('.', "/");
    [".py", "/__main__.py"].iter().find_map(|end| skill.files.get_key_value(&format!("{path}{end}")))
}

fn interpreter(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1 {
        "py" => Some("python3"),
        "sh" | "bash" => Some("bash"),
        "js" | "mjs" | "cjs" => Some("node"),
        _ => None,
    }
}
