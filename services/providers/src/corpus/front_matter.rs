//! A note's YAML front matter. It decides who may read the note, so `genre` and `published` are never guessed at.

use std::sync::LazyLock;

use capmesh_manifest::{Document, Finding};
use regex::Regex;

const MAX_BYTES: usize = 64 << 10;

/// A line that is `key: value` or `- value`.
static ENTRY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^( *(?:- +|\w[\w -]*: +))(\S.*)$").expect("it is valid"));

#[derive(Default)]
pub struct FrontMatter {
    pub title: Option<String>,
    pub summary: Option<String>,
    pub genre: Option<String>,
    pub published: Option<bool>,
    pub aliases: Vec<String>,
    pub tags: Vec<String>,
}

/// Also gives the text below it. A block that cannot be read refuses the note instead of becoming text.
pub fn split(markdown: &str) -> Result<(FrontMatter, &str), String> {
    let start = markdown.len() - markdown.trim_start().len();
    let mut lines = markdown[start..].split_inclusive('\n');
    let opening = lines.next().unwrap_or_default();
    match opening.trim_end() {
        "---" => {}
        "+++" | "---toml" | "---json" | "---yaml" => {
            return Err("its front matter cannot be read; write it as YAML between two --- lines".into());
        }
        _ => return Ok((FrontMatter::default(), markdown)),
    }
    let mut end = start + opening.len();
    for line in lines {
        if ["---", "..."].contains(&line.trim_end()) {
            // With its opening line, which YAML allows, so that line numbers are the file's.
            let yaml = "\n".repeat(markdown[..start].matches('\n').count()) + &markdown[start..end];
            return Ok((read(&yaml).map_err(describe)?, &markdown[end + line.len()..]));
        }
        end += line.len();
    }
    Err("its front matter has no closing --- line".into())
}

fn read(yaml: &str) -> Result<FrontMatter, Finding> {
    let document = match parse(yaml) {
        Err(_) if yaml.len() <= MAX_BYTES => parse(&yaml.lines().map(quoted_if_need_be).collect::<String>()),
        parsed => parsed,
    }?;
    let root = document.root();
    let entries = root.entries();
    let field = |keys: &[&str]| {
        let named = |key: &&str| entries.iter().find(|(name, field)| name.eq_ignore_ascii_case(key) && field.is_set());
        keys.iter().find_map(named).map(|(_, field)| field)
    };
    let text = |keys: &[&str]| field(keys)?.text().filter(|text| !text.trim().is_empty()).map(str::to_owned);
    let list = |keys: &[&str]| -> Vec<String> {
        match field(keys) {
            Some(field) if field.is_list() => {
                field.items().iter().filter_map(|item| item.text()).map(Into::into).collect()
            }
            _ => text(keys).into_iter().collect(),
        }
    };
    let mut genres = list(&["genre"]);
    if let Some(field) = field(&["genre"]).filter(|_| genres.len() > 1) {
        field.error("must be one genre, since it decides who may read the note");
    }
    let published = field(&["published", "publish"]).and_then(|field| field.flag());
    if let Some(finding) = document.take_findings().into_iter().next() {
        return Err(finding);
    }
    // These only describe the note, so one of the wrong type is left out.
    Ok(FrontMatter {
        title: text(&["title"]),
        summary: text(&["summary", "description"]),
        aliases: list(&["aliases", "alias"]),
        tags: list(&["tags"]),
        genre: genres.pop(),
        published,
    })
}

fn parse(yaml: &str) -> Result<Document, Finding> {
    Document::parse(yaml.as_bytes(), MAX_BYTES)
}

/// Editors and templates leave values that are not YAML, such as `date: {{date}}` or `title: Dune: a review`.
fn quoted_if_need_be(line: &str) -> String {
    match ENTRY.captures(line).map(|found| found.extract()) {
        Some((_, [key, value])) if !key.to_lowercase().starts_with("genre:") && parse(line).is_err() => {
            format!("{key}'{}'\n", value.trim_end().replace('\'', "''"))
        }
        _ => format!("{line}\n"),
    }
}

fn describe(finding: Finding) -> String {
    let key = if finding.key.is_empty() { String::new() } else { format!("{}: ", finding.key) };
    format!("front matter, line {}: {key}{}", finding.line, finding.message)
}
