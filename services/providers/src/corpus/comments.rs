//! What an author wrote for nobody to read: `%% this %%`, `<!-- this -->` and `[//]: # (this)`.

use std::{ops::Range, sync::LazyLock};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::Regex;

/// Each costs a pass over the rest of the note. Beyond them, code no longer keeps what looks like a comment.
const MAX_PASSES: usize = 32;

/// A comment that is never closed runs to the end of the note.
static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s:%%.*?(?:%%|\z)|<!--.*?(?:-->|\z))|(?m:^\[[^\]\n]*\]: *(?:#|<>) .*)").expect("it is valid")
});
static OPENING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"%%|<!--|(?m:^\[[^\]\n]*\]: *(?:#|<>) )").expect("it is valid"));

pub fn opens(markdown: &str) -> bool {
    OPENING.find(markdown.trim_start()).is_some_and(|found| found.start() == 0)
}

/// Fenced and inline code is left as it is.
pub fn strip(markdown: &str) -> String {
    let (mut kept, mut copied, mut from) = (String::new(), 0, 0);
    let (mut code, mut passes) = (code_in(markdown, 0), 1);
    while let Some(opening) = OPENING.find_at(markdown, from) {
        let next = code.partition_point(|range| range.end <= opening.start());
        if let Some(range) = code.get(next).filter(|range| range.contains(&opening.start())) {
            from = range.end;
            continue;
        }
        let Some(comment) = COMMENT.find_at(markdown, opening.start()) else { break };
        kept.push_str(&markdown[copied..comment.start()]);
        (copied, from) = (comment.end(), comment.end());
        // A backtick or fence in the comment has been paired with one after it.
        if comment.as_str().contains('`') || comment.as_str().contains("~~~") {
            passes += 1;
            code = if passes <= MAX_PASSES { code_in(markdown, from) } else { Vec::new() };
        }
    }
    kept + &markdown[copied..]
}

/// In order.
fn code_in(markdown: &str, from: usize) -> Vec<Range<usize>> {
    let is_code =
        |event: &Event| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))));
    let events = Parser::new(&markdown[from..]).into_offset_iter();
    events.filter(|(event, _)| is_code(event)).map(|(_, range)| from + range.start..from + range.end).collect()
}
