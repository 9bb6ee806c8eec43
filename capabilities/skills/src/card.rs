//! `SKILL.md`: YAML front matter, then instructions.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use capmesh_manifest::{Document, Field};

pub const SKILL_FILE: &str = "SKILL.md";
/// Agents on file systems that ignore case find these too.
pub(crate) const SKILL_FILES: [&str; 3] = [SKILL_FILE, "skill.md", "Skill.md"];
const MAX_BYTES: usize = 512 << 10;
const MAX_NAME_CHARS: usize = 64;
/// Room for the specification's 1024 characters in any script. Some published skills have more.
const MAX_DESCRIPTION_BYTES: usize = 4 << 10;
const MAX_TOOLS: usize = 64;
const MAX_TOOL_BYTES: usize = 96;

#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub name: String,
    /// On one line.
    pub description: String,
    /// The tools' bare names: `Bash` for `Bash(git:*)`, and `find` for `mcp__server__find`.
    pub allowed_tools: Vec<String>,
    /// The whole file.
    pub text: String,
}

/// UTF-8, or UTF-16 with a byte order mark, with its lines ended by `\n`.
pub(crate) fn text(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed && !text.contains('\0')).then(|| text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The folder's `SKILL.md`.
pub(crate) fn file_in(dir: &Path) -> Option<PathBuf> {
    SKILL_FILES.iter().map(|name| dir.join(name)).find(|path| path.is_file())
}

impl Card {
    /// Reads the card of a skill's folder, whose name is `folder`. Errors call that folder `shown`.
    pub fn of_folder(dir: &Path, shown: &Path, folder: &str) -> anyhow::Result<Self> {
        let (path, file) = (file_in(dir).unwrap_or(dir.join(SKILL_FILE)), shown.join(SKILL_FILE).display().to_string());
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|opened| opened.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.with_context(|| format!("cannot read {file}"))?;
        Self::parse(&file, &bytes, folder)
    }

    /// Keys that capmesh has no use for are ignored, since each agent adds its own.
    pub fn parse(file: &str, bytes: &[u8], folder: &str) -> anyhow::Result<Self> {
        ensure!(bytes.len() <= MAX_BYTES, "{file}: the file is over the limit of {} KiB", MAX_BYTES >> 10);
        let text = text(bytes).with_context(|| format!("{file}: this is not UTF-8 text; save the file as UTF-8"))?;
        let lines: Vec<_> = text.lines().collect();
        let is_fence = |line: &&str| line.trim_end() == "---";
        let start = lines.iter().position(|line| !line.trim().is_empty()).unwrap_or_default();
        let line = start + 1;
        ensure!(
            lines.get(start).is_some_and(is_fence),
            "{file}:{line}: it must start with a line of `---`, then `name` and `description`, then `---` again"
        );
        let length = lines[line..].iter().position(is_fence);
        let length = length.with_context(|| format!("{file}:{line}: no line of `---` ends the front matter"))?;
        // The blank lines keep the numbers of the others.
        let entries =
            lines[line..line + length].chunk_by(|_, next| next.is_empty() || next.starts_with([' ', '\t', '-']));
        let parse = |yaml: String| Document::parse(("\n".repeat(line) + &yaml).as_bytes(), MAX_BYTES);
        let document = parse(lines[line..line + length].join("\n"))
            .or_else(|first| parse(Vec::from_iter(entries.map(readable)).join("\n")).map_err(|_| first))
            .map_err(|finding| anyhow!(finding.render(file)))?;
        let root = document.root();
        let (name, description) = (name(&root.get("name"), folder), description(&root.get("description")));
        let allowed_tools = allowed_tools(&root.get("allowed-tools"));
        let findings: Vec<_> = document.take_findings().iter().map(|finding| finding.render(file)).collect();
        ensure!(findings.is_empty(), "{}", findings.join("\n"));
        Ok(Self { name, description, allowed_tools, text: text.trim().to_owned() + "\n" })
    }
}

/// Agents take a value that is no YAML, such as one with a bare colon, as text. It keeps its number of lines.
fn readable(entry: &[&str]) -> String {
    let written = entry.join("\n");
    match written.split_once(':') {
        Some((key, value)) if !key.contains('\n') && Document::parse(written.as_bytes(), MAX_BYTES).is_err() => {
            format!("{key}: {}{}", serde_json::Value::from(value.trim()), "\n".repeat(entry.len() - 1))
        }
        _ => written,
    }
}

/// A title such as `Box Helper` gives `box-helper`. Without a title that gives one, the skill goes by its folder.
fn name(field: &Field, folder: &str) -> String {
    let plain = |title: &str| {
        let words = title.split(|each: char| !each.is_alphanumeric()).filter(|word| !word.is_empty());
        let name = Vec::from_iter(words).join("-").to_lowercase();
        Some(name).filter(|name| (1..=MAX_NAME_CHARS).contains(&name.len()) && name.is_ascii())
    };
    let title = if field.is_list() || field.is_mapping() { None } else { field.text() };
    title.and_then(plain).or_else(|| plain(folder)).unwrap_or_else(|| {
        field.error(match title {
            Some(_) => format!("must be at most {MAX_NAME_CHARS} of a-z and 0-9, with single hyphens between words"),
            None => "is missing; write the skill's name, such as `name: pdf-forms`".into(),
        });
        String::new()
    })
}

fn description(field: &Field) -> String {
    let Some(text) = field.required_text("what the skill does, and when to use it") else { return String::new() };
    let words = text.split(|each: char| each.is_whitespace() || each.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    if !(1..=MAX_DESCRIPTION_BYTES).contains(&line.len()) {
        field.error(format!("must be 1 to {MAX_DESCRIPTION_BYTES} bytes"));
    }
    line
}

/// The specification parts them with spaces. Commas and YAML lists are common too.
fn allowed_tools(field: &Field) -> Vec<String> {
    let written = if field.is_list() { field.names().join(" ") } else { field.text().unwrap_or_default().into() };
    let mut depth = 0_usize;
    let outside_brackets = written.chars().filter(|each| {
        depth += usize::from(*each == '(');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(*each == ')'));
        is_outside
    });
    let bare: String = outside_brackets.collect();
    let mut tools: Vec<String> = Vec::new();
    for word in bare.split(|each: char| each == ',' || each.is_whitespace() || each.is_control()) {
        let tool = word.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")).map_or(word, |(_, tool)| tool);
        if tools.len() > MAX_TOOLS || tool.len() > MAX_TOOL_BYTES {
            field.error(format!("is over the limit of {MAX_TOOLS} tools of {MAX_TOOL_BYTES} bytes each"));
            break;
        }
        if !tool.is_empty() && !tools.iter().any(|other| other == tool) {
            tools.push(tool.into());
        }
    }
    tools
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "---\nname: a-1\ndescription: >\n  Größe\n  counts.\nallowed-tools: Bash(git add:*) x, mcp__s__y\n---\n# A\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = Card::parse("f", CLEAN.as_bytes(), "").unwrap();
        assert_eq!((&*clean.name, &*clean.description, &*clean.text), ("a-1", "Größe counts.", CLEAN));
        assert_eq!(clean.allowed_tools, ["Bash", "x", "y"]);
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [format!("\u{feff}\n{CLEAN}").into_bytes(), CLEAN.replace('\n', "\r\n").into_bytes(), utf16] {
            assert_eq!(Card::parse("f", &bytes, "").unwrap(), clean);
        }
    }

    #[test]
    fn front_matter_that_agents_take_is_read() {
        let valid = "---\nname: &s a\ndescription: *s\nallowed-tools: [\n  x\n]\n---";
        assert_eq!(Card::parse("f", valid.as_bytes(), "").unwrap().description, "a");
        let text = "---\nname: Box_Helper 2\nargument-hint: [a] [b]\ndescription: Use when: asked,\n  or: \"told\".\nallowed-tools:\n- x\n---";
        let Card { name, description, allowed_tools, .. } = Card::parse("f", text.as_bytes(), "").unwrap();
        assert_eq!(
            (&*name, &*description, &*allowed_tools[0]),
            ("box-helper-2", "Use when: asked, or: \"told\".", "x")
        );
    }

    #[test]
    fn a_skill_without_a_usable_name_goes_by_its_folder() {
        for name in ["", "name:\n", "name: 翻译\n", "name: [TODO]\n", &format!("name: {}\n", "a".repeat(65))] {
            let text = format!("---\n{name}description: b\n---");
            assert_eq!(Card::parse("f", text.as_bytes(), "My_Tool").unwrap().name, "my-tool", "{name}");
        }
    }

    #[test]
    fn an_error_has_the_line_and_the_cause() {
        for (text, cause) in [
            ("", "f:1: it must start with"),
            ("\n---\nname: a", "f:2: no line of `---`"),
            ("---\nname: a\n---", "description: is missing"),
            ("---\ndescription: b\nname: Größe\n---", "f:3: error: name: must be"),
        ] {
            let said = Card::parse("f", text.as_bytes(), "").unwrap_err().to_string();
            assert!(said.contains(cause), "{said}");
        }
    }
}
