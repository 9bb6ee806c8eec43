//! Reads a Markdown note: its outline and links, and what its front matter says.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use super::{comments, front_matter, front_matter::FrontMatter, names, words};

const MAX_BYTES: usize = 512 << 10;
const MAX_LINKS: usize = 5000;
const MAX_LINK_BYTES: usize = 1100;
const MAX_HEADINGS: usize = 100;
const MAX_ALIASES: usize = 32;
const GENRE_CHARS: usize = 64;
const TITLE_CHARS: usize = 200;
pub const SUMMARY_CHARS: usize = 240;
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
struct Outline {
    title: Option<String>,
    lead: String,
    headings: Vec<String>,
    links: Vec<String>,
    /// What a reader sees, without markup.
    text: String,
}

/// `defaults` stands in for front matter that is not there. Its `genre` and `published` also fill the gaps of any that is.
pub fn parse(path: &str, markdown: &str, defaults: FrontMatter) -> Result<Note, String> {
    let path = names::checked_path(path)?;
    if markdown.len() > MAX_BYTES {
        return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
    }
    if markdown.contains('\0') {
        return Err("it is not text; save it as UTF-8".into());
    }
    let markdown = markdown.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // A comment above the front matter must not turn it into text.
    let markdown = if comments::opens(&markdown) { comments::strip(&markdown) } else { markdown };
    let (front, body) = front_matter::split(&markdown)?;
    let front = if body.len() == markdown.len() {
        defaults
    } else {
        FrontMatter {
            genre: front.genre.or(defaults.genre),
            published: front.published.or(defaults.published),
            ..front
        }
    };
    let body = &comments::strip(body);
    let genre = scheme(front.genre.as_deref().unwrap_or(DEFAULT_GENRE))?;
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
        published: front.published.unwrap_or(false),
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

/// A genre as the scheme of a URI: `Science Fiction` is `science-fiction`.
pub fn scheme(genre: &str) -> Result<String, String> {
    let genre = names::key(genre);
    let words = genre.split(|c: char| c.is_whitespace() || c.is_control() || c.is_ascii_punctuation() && c != '_');
    let scheme = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if (1..=GENRE_CHARS).contains(&scheme.chars().count()) {
        return Ok(scheme);
    }
    Err(format!("a genre is words of 1 to {GENRE_CHARS} characters in all"))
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
        assert_eq!(
            parse("a/b/note", body, FrontMatter::default()).unwrap().links,
            ["plan", "b/chart", "/a/café", "/a/b/near", "cell"]
        );
    }

    #[test]
    fn the_title_and_summary_come_from_front_matter_or_else_from_the_text() {
        let described = |markdown| {
            parse("a/file", markdown, FrontMatter::default()).map(|note| (note.title, note.summary)).unwrap()
        };
        assert_eq!(described("---\ntitle: 1.10\ndescription: Why\n---\n# Head\nLead"), ("1.10".into(), "Why".into()));
        assert_eq!(
            described("---\n---\n# The *head*\n\nOne\n**two**.\n\nMore"),
            ("The head".into(), "One two.".into())
        );
        assert_eq!(described("## Sub\n- first\n- second"), ("file".into(), "first".into()));
    }

    #[test]
    fn front_matter_that_cannot_be_read_refuses_the_note() {
        let problem = |markdown| parse("a", markdown, FrontMatter::default()).err().unwrap();
        assert_eq!(
            problem("\n---\ntitle: a\npublished: maybe\n---\n"),
            "front matter, line 4: published: must be true or false"
        );
        assert!(problem("---\ngenre: private\nText").contains("no closing ---"));
        assert!(problem("---\ngenre: '?'\n---\n").contains("a genre is"));
        assert!(problem("---\ngenre: {{genre}}\n---\n").contains("front matter"));
        assert!(problem("---\ndate: {{date}}\n  genre: private\n---\n").contains("front matter"));
        assert!(problem("+++\ngenre = 'private'\n+++\n").contains("write it as YAML"));
    }
}
