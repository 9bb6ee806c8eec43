//! The text of a long result, and the parts of it that fit a limit.

use regex::RegexBuilder;
use serde_json::{Value, value::RawValue};

/// Bytes on each side of a match.
const CONTEXT: usize = 120;

/// What a model would read of an MCP result.
pub fn text_of(result_json: &str) -> String {
    #[derive(Default, serde::Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Shown<'a> {
        #[serde(borrow)]
        content: Vec<&'a RawValue>,
        #[serde(borrow)]
        structured_content: Option<&'a RawValue>,
    }
    let Ok(Shown { content, structured_content }) = serde_json::from_str(result_json) else {
        return result_json.into();
    };
    let part = |part: &&RawValue| {
        let part = capmesh_platform::json::parse(part.get()).unwrap_or_default();
        let inner = if part["resource"].is_object() { &part["resource"] } else { &part };
        let facts = [&part["type"], &inner["mimeType"], &inner["uri"]].into_iter().filter_map(Value::as_str);
        inner["text"].as_str().map_or_else(|| format!("[{}, not shown]", Vec::from_iter(facts).join(" ")), Into::into)
    };
    let mut parts = Vec::from_iter(content.iter().map(part));
    // A server should repeat its structured content as text, but some only sum it up there.
    let structured = structured_content.map(RawValue::get);
    let structured = structured.filter(|json| json.len() > 2 * parts.iter().map(String::len).sum::<usize>());
    // Written anew, so that a letter which the server has escaped can be read and searched for.
    parts.extend(structured.map(|json| capmesh_platform::json::map_strings(json, str::to_owned)));
    parts.join("\n")
}

/// As much of its start as takes `room` bytes in a JSON string.
pub fn start(text: &str, room: usize) -> &str {
    let mut used = 0;
    let is_over = |each: char| {
        used += match each {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => 6,
            _ => each.len_utf8(),
        };
        used > room
    };
    text.find(is_over).map_or(text, |end| &text[..end])
}

/// The text from `offset` on, with a last line that says where to go on.
pub fn page(text: &str, offset: usize, room: usize) -> String {
    let from = text.floor_char_boundary(offset);
    let (page, all) = (start(&text[from..], room), text.len());
    match from + page.len() {
        to if to < all => format!("{page}\n[Bytes {from} to {to} of {all}. Go on with offset {to}.]"),
        to => format!("{page}\n[Bytes {from} to {to} of {all}. That is the end.]"),
    }
}

/// The places from `offset` on that have `query`, in any case. The error says why that cannot be searched for.
pub fn matches(text: &str, offset: usize, query: &str, mut room: usize) -> Result<String, String> {
    let pattern =
        RegexBuilder::new(&regex::escape(query)).case_insensitive(true).build().map_err(|it| it.to_string())?;
    let (mut lines, mut at) = (String::new(), text.floor_char_boundary(offset));
    while let Some(found) = pattern.find_at(text, at) {
        let from = text.floor_char_boundary(found.start().saturating_sub(CONTEXT));
        let to = text.floor_char_boundary(found.end() + CONTEXT);
        let line = format!("[At byte {from}] {}\n", &text[from..to]);
        let fitting = start(&line, room);
        if fitting.len() < line.len() && !lines.is_empty() {
            return Ok(format!("{lines}[There are more. Go on with offset {}.]", found.start()));
        }
        room = room.saturating_sub(Value::from(fitting).to_string().len());
        lines += fitting;
        // A further match within this excerpt has been shown, unless it reaches past its end.
        at = text.floor_char_boundary(to.saturating_sub(found.len()).max(found.end()));
    }
    Ok(if lines.is_empty() { "[The text is not there.]".into() } else { lines + "[There are no more.]" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pages_join_to_the_whole_text_and_each_fits() {
        let text = "plain \"quoted\" größe 报告 🙂\n\u{1}".repeat(50);
        let (mut joined, mut pages) = (String::new(), 0);
        while joined.len() < text.len() {
            let shown = page(&text, joined.len(), 100);
            let (content, _) = shown.rsplit_once("\n[").unwrap();
            assert!(Value::from(content).to_string().len() <= 102 && !content.is_empty());
            (joined, pages) = (joined + content, pages + 1);
        }
        assert!(joined == text && pages > 10);
        assert!(page(&text, usize::MAX, 100).ends_with("That is the end.]"));
    }

    #[test]
    fn a_search_finds_every_place_across_its_pages() {
        let text: String = (0..20).map(|number| format!("{} Größe.{number}!", "ä".repeat(200))).collect();
        let (mut offset, mut all) = (0, String::new());
        loop {
            let found = matches(&text, offset, "GRÖßE.", 700).unwrap();
            all += &found;
            let Some((_, next)) = found.rsplit_once("offset ") else { break };
            offset = next.trim_end_matches(".]").parse().unwrap();
        }
        assert!((0..20).all(|number| all.matches(&format!("Größe.{number}!")).count() == 1), "{all}");
        assert_eq!(matches(&text, 0, "Gr.ße", 700).unwrap(), "[The text is not there.]");
    }

    #[test]
    fn the_text_has_what_is_not_repeated_and_no_base64() {
        let image = json!({"type": "image", "mimeType": "image/png", "data": "AAAA"});
        let rows = json!({"rows": ["x".repeat(100)]});
        let summed_up = json!({"content": [{"type": "text", "text": "1 row"}, image], "structuredContent": rows});
        assert_eq!(text_of(&summed_up.to_string()), format!("1 row\n[image image/png, not shown]\n{rows}"));
        assert_eq!(text_of(r#"{"structuredContent": {"d": "\u00c4rger"}}"#), r#"{"d": "Ärger"}"#);
        let repeated = json!({"content": [{"type": "text", "text": rows.to_string()}], "structuredContent": rows});
        assert_eq!(text_of(&repeated.to_string()), rows.to_string());
    }
}
