//! Front matter is meant to be YAML. Agents also take much that is not, so published skills have it.

use capmesh_manifest::{Document, Field, Finding};

/// Each agent adds keys of its own, which are ignored.
const KEYS: [&str; 3] = ["name", "description", "allowed-tools"];

/// `lines_before` keeps the line numbers of findings those of the file.
pub fn parse(lines: &[&str], lines_before: usize, max_bytes: usize) -> Result<Document, Finding> {
    let parse = |yaml: String| Document::parse(("\n".repeat(lines_before) + &yaml).as_bytes(), max_bytes);
    let sound = parse(lines.join("\n")).ok().filter(|document| has(document, "description"));
    sound.map_or_else(|| parse(mended(lines)), Ok)
}

pub fn is_text(field: &Field) -> bool {
    !field.is_list() && !field.is_mapping()
}

/// YAML with the same number of lines, and only the last entry of each of [`KEYS`].
fn mended(lines: &[&str]) -> String {
    let first = lines.iter().find(|line| !line.trim().is_empty()).unwrap_or(&"");
    let indent = &first[..first.len() - first.trim_start().len()];
    let lines = lines.iter().map(|line| line.strip_prefix(indent).unwrap_or(line));
    let lines = Vec::from_iter(lines.map(|line| if line.starts_with('#') { "" } else { line }));
    let entries = Vec::from_iter(lines.chunk_by(|_, next| key(next).is_none()));
    let mut yaml = Vec::from_iter(entries.iter().map(|entry| "\n".repeat(entry.len() - 1)));
    for name in KEYS {
        if let Some(at) = entries.iter().rposition(|entry| key(entry[0]) == Some(name)) {
            let written = entries[at].join("\n");
            let is_yaml = Document::parse(written.as_bytes(), written.len()).is_ok_and(|entry| has(&entry, name));
            yaml[at] = if is_yaml { written } else { as_text(name, &written) + &yaml[at] };
        }
    }
    yaml.join("\n")
}

/// `None` for a line that continues the entry before it.
fn key(line: &str) -> Option<&str> {
    let (key, value) = line.split_once(':').filter(|_| !line.starts_with([' ', '\t', '-']))?;
    let key = key.trim_end().trim_matches(['"', '\'']);
    (value.is_empty() || value.starts_with([' ', '\t']) || KEYS.contains(&key)).then_some(key)
}

/// A description in brackets, or with a colon, is valid YAML but no text.
fn has(document: &Document, key: &str) -> bool {
    let field = document.root().get(key);
    field.is_set() && (key != "description" || is_text(&field))
}

/// The entry on one line, with all that follows its key as its text.
fn as_text(key: &str, entry: &str) -> String {
    let value = entry.split_once(':').map_or("", |(_, value)| value.trim());
    let is_block_mark = |line: &str| matches!(line.trim_end().trim_end_matches(['-', '+']), "|" | ">");
    let block = value.split_once('\n').filter(|(first, _)| is_block_mark(first)).map(|(_, rest)| rest);
    let quoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    format!("{key}: {}", serde_json::Value::from(block.or(quoted).unwrap_or(value)))
}
