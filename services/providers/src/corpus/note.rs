//! Reads a Markdown note: its front matter, outline and links.

use std::collections::HashSet;

use capmesh_manifest::{Document, Finding};
use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use super::{names, words};

const MAX_BYTES: usize = 512 << 10;
const MAX_FRONT_MATTER_BYTES: usize = 64 << 10;
const MAX_LINKS: usize = 5000;
const MAX_LINK_BYTES: usize = 1100;
const MAX_HEADINGS: usize = 100;
const MAX_ALIASES: usize = 32;
const TITLE_CHARS: usize = 200;
const SUMMARY_CHARS: usize = 240;
const LEAD_CHARS: usize = 600;
const DEFAULT_GENRE: &str = "wiki";

pub struct Note {
    pub path: String,
    pub genre: String,
    pub title: String,
    pub summary: String,
    pub published: bool,
    pub aliases: Vec<String>,
    pub links: Vec<String>,
    pub lead: String,
    pub headings: Vec<String>,
    pub body: String,
    pub words: words::Index,
}

#[derive(Default)]
struct FrontMatter {
    title: Option<String>,
    summary: Option<String>,
    genre: Option<String>,
    published: bool,
    aliases: Vec<String>,
    tags: Vec<String>,
}

#[derive(Default)]
struct Outline {
    title: Option<String>,
    lead: String,
    headings: Vec<String>,
    links: Vec<String>,
    /// What a reader sees, without markup.
    text: String,
}

pub fn parse(path: &str, markdown: &str, default_genre: &str) -> Result<Note, String> {
    let path = names::checked_path(path)?;
    if markdown.len() > MAX_BYTES {
        return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
    }
    if markdown.contains('\0') {
        return Err("it is not text; save it as UTF-8".into());
    }
    let markdown = markdown.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let (front, body) = split(&markdown)?;
    let genre = front.genre.as_deref().unwrap_or(if default_genre.is_empty() { DEFAULT_GENRE } else { default_genre });
    let genre = genre.trim().to_lowercase();
    if !(1..=32).contains(&genre.len())
        || !genre.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        return Err("a genre is 1 to 32 of a-z 0-9 _ -".into());
    }
    let outline = outline(&path, body);
    if outline.links.len() > MAX_LINKS || front.aliases.len() > MAX_ALIASES {
        return Err(format!("it is over the limit of {MAX_LINKS} links or {MAX_ALIASES} aliases"));
    }
    let title = clipped(front.title.or(outline.title).as_deref().unwrap_or(names::last_step(&path)), TITLE_CHARS);
    let named = format!("{title} {}", front.aliases.join(" "));
    let described = [&path, &front.tags.join(" "), &outline.headings.join(" "), front.summary.as_deref().unwrap_or("")];
    Ok(Note {
        words: words::Index::of(&named, &described.join(" "), &outline.text),
        summary: clipped(front.summary.as_ref().unwrap_or(&outline.lead), SUMMARY_CHARS),
        published: front.published,
        aliases: front.aliases.iter().map(|alias| clipped(alias, TITLE_CHARS)).collect(),
        links: outline.links,
        lead: clipped(&outline.lead, LEAD_CHARS),
        headings: outline.headings.iter().take(MAX_HEADINGS).map(|heading| clipped(heading, TITLE_CHARS)).collect(),
        body: body.trim_start_matches('\n').trim_end().to_owned(),
        path,
        genre,
        title,
    })
}

/// Front matter decides who may read a note, so a block that cannot be read refuses the note instead of becoming text.
fn split(markdown: &str) -> Result<(FrontMatter, &str), String> {
    let start = markdown.len() - markdown.trim_start().len();
    let mut lines = markdown[start..].split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| line.trim_end() == "---") else {
        return Ok((FrontMatter::default(), markdown));
    };
    let mut end = start + opening.len();
    for line in lines {
        if ["---", "..."].contains(&line.trim_end()) {
            // With its opening line, which YAML allows, so that line numbers are the file's.
            let yaml = "\n".repeat(markdown[..start].matches('\n').count()) + &markdown[start..end];
            return Ok((front_matter(&yaml).map_err(describe)?, &markdown[end + line.len()..]));
        }
        end += line.len();
    }
    Err("its front matter has no closing --- line".into())
}

fn front_matter(yaml: &str) -> Result<FrontMatter, Finding> {
    let document = Document::parse(yaml.as_bytes(), MAX_FRONT_MATTER_BYTES)?;
    let root = document.root();
    let entries = root.entries();
    let field = |keys: &[&str]| {
        let named = |key: &&str| entries.iter().find(|(name, field)| name.eq_ignore_ascii_case(key) && field.is_set());
        keys.iter().find_map(named).map(|(_, field)| field)
    };
    let text = |keys: &[&str]| field(keys)?.text().filter(|text| !text.trim().is_empty()).map(str::to_owned);
    let list = |keys: &[&str]| match field(keys) {
        Some(field) if field.is_list() => field.items().iter().filter_map(|item| item.text()).map(Into::into).collect(),
        _ => text(keys).into_iter().collect(),
    };
    let front = FrontMatter {
        title: text(&["title"]),
        summary: text(&["summary", "description"]),
        genre: text(&["genre"]),
        published: field(&["published", "publish"]).and_then(|field| field.flag()).unwrap_or(false),
        aliases: list(&["aliases", "alias"]),
        tags: list(&["tags"]),
    };
    document.take_findings().into_iter().next().map_or(Ok(front), Err)
}

fn describe(finding: Finding) -> String {
    let key = if finding.key.is_empty() { String::new() } else { format!("{}: ", finding.key) };
    format!("front matter, line {}: {key}{}", finding.line, finding.message)
}

fn outline(path: &str, body: &str) -> Outline {
    let mut outline = Outline::default();
    let mut block_start = 0;
    let options = Options::ENABLE_WIKILINKS | Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    for event in Parser::new_ext(body, options) {
        match event {
            Event::Start(Tag::Heading { .. } | Tag::Paragraph | Tag::Item) => {
                outline.text.push(' ');
                block_start = outline.text.len();
            }
            Event::End(TagEnd::Heading(level)) => {
                let heading = outline.text[block_start..].to_owned();
                if level == HeadingLevel::H1 && outline.headings.is_empty() && !heading.trim().is_empty() {
                    outline.title = Some(heading.clone());
                }
                outline.headings.push(heading);
                outline.text.push(' ');
            }
            Event::End(TagEnd::Paragraph | TagEnd::Item) if outline.lead.is_empty() => {
                outline.lead = outline.text[block_start..].trim().to_owned();
                outline.text.push(' ');
            }
            Event::Start(Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. }) => {
                outline.links.extend(link(path, link_type, &dest_url));
            }
            Event::Text(text) | Event::Code(text) | Event::Html(text) => outline.text.push_str(&text),
            Event::Start(Tag::Emphasis | Tag::Strong)
            | Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link) => {}
            _ => outline.text.push(' '),
        }
    }
    let mut seen = HashSet::new();
    outline.links.retain(|link| (1..=MAX_LINK_BYTES).contains(&link.len()) && seen.insert(link.clone()));
    outline
}

fn link(from: &str, kind: LinkType, target: &str) -> Option<String> {
    if matches!(kind, LinkType::WikiLink { .. }) {
        let is_relative = target.starts_with("./") || target.starts_with("../");
        return if is_relative { names::relative_key(from, target) } else { Some(names::link_key(target)) };
    }
    let file = percent_decode_str(target.split('#').next()?).decode_utf8().ok()?;
    let is_note = !file.contains([':', '\0']) && (file.ends_with(".md") || file.ends_with(".markdown"));
    is_note.then(|| names::relative_key(from, &file))?
}

/// On one line, and cut to `chars`.
pub fn clipped(text: &str, chars: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_come_from_prose_and_not_from_code() {
        let body = "[[Plan#Goals|the plan]] ![[b/Chart]] [up](../Caf%C3%A9.md#x) [[./near]] [web](https://x.example/a.md)\n\n\
                    `[[inline]]` [[plan]]\n\n```\n[[fenced]]\n```\n\n| a |\n|---|\n| [[Cell\\|label]] |";
        assert_eq!(parse("a/b/note", body, "").unwrap().links, ["plan", "b/chart", "/a/café", "/a/b/near", "cell"]);
    }

    #[test]
    fn the_title_and_summary_come_from_front_matter_or_else_from_the_text() {
        let described = |markdown| parse("a/file", markdown, "").map(|note| (note.title, note.summary)).unwrap();
        assert_eq!(described("---\ntitle: 1.10\ndescription: Why\n---\n# Head\nLead"), ("1.10".into(), "Why".into()));
        assert_eq!(
            described("---\n---\n# The *head*\n\nOne\n**two**.\n\nMore"),
            ("The head".into(), "One two.".into())
        );
        assert_eq!(described("## Sub\n- first\n- second"), ("file".into(), "first".into()));
    }

    #[test]
    fn front_matter_that_cannot_be_read_refuses_the_note() {
        let problem = |markdown| parse("a", markdown, "").err().unwrap();
        assert_eq!(
            problem("\n---\ntitle: a\npublished: maybe\n---\n"),
            "front matter, line 4: published: must be true or false"
        );
        assert!(problem("---\ngenre: private\nText").contains("no closing ---"));
        assert!(problem("---\ngenre: a://b\n---\n").contains("a genre is"));
    }
}
