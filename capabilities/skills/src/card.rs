//! `SKILL.md`: YAML front matter, then instructions.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use capmesh_manifest::Field;
use deunicode::deunicode;
use serde_json::Value;

use crate::front_matter;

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
        let document = front_matter::parse(&lines[line..line + length], line, MAX_BYTES);
        let document = document.map_err(|finding| anyhow!(finding.render(file)))?;
        let root = document.root();
        let (name, description) = (name(&root.get("name"), folder), description(&root.get("description")));
        let allowed_tools = allowed_tools(&root.get("allowed-tools"));
        let findings: Vec<_> = document.take_findings().iter().map(|finding| finding.render(file)).collect();
        ensure!(findings.is_empty(), "{}", findings.join("\n"));
        Ok(Self { name, description, allowed_tools, text: text.trim().to_owned() + "\n" })
    }
}

/// A title such as `Box Helper` gives `box-helper`. Without a title that gives one, the skill goes by its folder.
/// If neither is ASCII, the title is transliterated.
fn name(field: &Field, folder: &str) -> String {
    let plain = |title: &str| {
        let words = title.split(|each: char| !each.is_alphanumeric()).filter(|word| !word.is_empty());
        let name = Vec::from_iter(words).join("-").to_lowercase();
        Some(name).filter(|name| (1..=MAX_NAME_CHARS).contains(&name.len()) && name.is_ascii())
    };
    let title = front_matter::is_text(field).then(|| field.text()).flatten();
    let names = || title.into_iter().chain([folder]);
    names().find_map(plain).or_else(|| names().find_map(|name| plain(&deunicode(name)))).unwrap_or_else(|| {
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

/// The specification parts them with spaces. Commas, lists and mappings are common too. They grant nothing, so no
/// skill is refused for them, and those beyond the limits are left out.
fn allowed_tools(field: &Field) -> Vec<String> {
    let written = match field.json() {
        Value::Array(items) => Vec::from_iter(items.iter().filter_map(Value::as_str)).join(" "),
        Value::Object(tools) => {
            Vec::from_iter(tools.into_iter().filter(|(_, is_on)| *is_on != false).map(|(name, _)| name)).join(" ")
        }
        other => other.as_str().unwrap_or_default().into(),
    };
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
        let fits = tools.len() < MAX_TOOLS && (1..=MAX_TOOL_BYTES).contains(&tool.len());
        if fits && !tools.iter().any(|other| other == tool) {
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
    fn a_description_that_is_no_yaml_text_is_read_as_it_is_written() {
        for (front, expected) in [
            ("description: old\nversion: 1\nversion: 2\ndescription: new", "new"),
            (
                "description: See\nhttps://a.example and\n# a comment\nmore.\nwhen to use: x",
                "See https://a.example and more.",
            ),
            ("description: [Does a thing, well]", "[Does a thing, well]"),
            ("description:\n  Use when: asked", "Use when: asked"),
            ("description: \"Use for \"x\" things\"", "Use for \"x\" things"),
            ("description: |-\n  a: b\n c", "a: b c"),
            ("description: >\n  a\n  b\nmetadata:\n\tauthor: me", "a b"),
            ("  version: 1\n  \"description\": Use when: x", "Use when: x"),
            ("description:Does it", "Does it"),
            ("description:\u{a0}Use when: x", "Use when: x"),
        ] {
            let card = Card::parse("f", format!("---\n{front}\n---").as_bytes(), "a");
            assert_eq!(card.unwrap().description, expected, "{front}");
        }
    }

    #[test]
    fn no_skill_is_refused_for_its_tools() {
        let tools = |written: &str| {
            let text = format!("---\ndescription: b\nallowed-tools: {written}\n---");
            Card::parse("f", text.as_bytes(), "a").unwrap().allowed_tools
        };
        assert_eq!(tools("{bash: true, edit: false}"), ["bash"]);
        assert_eq!(tools(&format!("[{{a: b}}, '', {}, Read]", "x".repeat(97))), ["Read"]);
        assert_eq!(tools(&Vec::from_iter((0..80).map(|n| format!("t{n}"))).join(" ")).len(), MAX_TOOLS);
    }

    #[test]
    fn a_name_in_another_script_is_transliterated() {
        for (title, expected) in [("翻译", "fan-yi"), ("Café Größe", "cafe-grosse"), ("Перевод", "perevod")]
        {
            let text = format!("---\nname: {title}\ndescription: b\n---");
            assert_eq!(Card::parse("f", text.as_bytes(), title).unwrap().name, expected);
        }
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
            ("---\ndescription: b\nname: '?'\n---", "f:3: error: name: must be"),
            ("---\nhint: a: b\n  c\nname: a\ndescription:\n---", "f:5: error: description: is missing"),
        ] {
            let said = Card::parse("f", text.as_bytes(), "").unwrap_err().to_string();
            assert!(said.contains(cause), "{said}");
        }
    }
}
