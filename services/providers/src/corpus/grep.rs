//! `corpus_grep`. The `regex` crate runs in linear time, whatever the pattern.

use std::time::{Duration, Instant};

use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::PgConnection;

use super::view::View;
use crate::fault::{Fault, at_most, computed};

const MAX_PATTERN_BYTES: usize = 1000;
const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_NOTES: usize = 50;
const MAX_LINES: usize = 20;
const SHOWN_BEFORE_BYTES: usize = 200;
const SHOWN_BYTES: usize = 600;
const BATCH: usize = 50;
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct Grep {
    pattern: String,
    #[serde(default)]
    fixed: bool,
    #[serde(default)]
    case_sensitive: bool,
    /// How many matching notes to skip.
    #[serde(default)]
    offset: usize,
}

pub async fn grep(view: &View, database: &mut PgConnection, asked: Grep) -> Result<Value, Fault> {
    at_most("pattern", asked.pattern.len(), MAX_PATTERN_BYTES, "bytes")?;
    if asked.pattern.is_empty() {
        return Err(Fault::Invalid("pattern is empty".into()));
    }
    let pattern = if asked.fixed { regex::escape(&asked.pattern) } else { asked.pattern };
    let regex =
        RegexBuilder::new(&pattern).case_insensitive(!asked.case_sensitive).size_limit(MAX_COMPILED_BYTES).build();
    let regex = regex.map_err(|error| Fault::Invalid(format!("pattern: {error}\nSet `fixed` to find plain text.")))?;
    let deadline = Instant::now() + TIME_LIMIT;
    let (mut found, mut seen) = (Vec::<Value>::new(), 0);
    for rows in view.rows().chunks(BATCH) {
        let bodies = sqlx::query_scalar::<_, String>("SELECT body FROM notes WHERE id = ANY($1) ORDER BY path");
        let bodies = bodies.bind(rows.iter().map(|row| row.id).collect::<Vec<_>>()).fetch_all(&mut *database).await?;
        let regex = regex.clone();
        let scan =
            move || bodies.iter().map(|body| matching_lines(&regex, body, deadline)).collect::<Result<Vec<_>, _>>();
        for (row, (matches, lines)) in rows.iter().zip(computed(scan).await??).filter(|(_, (matches, _))| *matches > 0)
        {
            if let Some(last) = found.get_mut(MAX_NOTES - 1) {
                last["more"] = format!("More notes match. Ask again with offset {seen}, or narrow the pattern.").into();
                return Ok(found.into());
            }
            seen += 1;
            if seen > asked.offset {
                found.push(json!({"path": row.path, "title": row.title, "genre": row.genre, "matches": matches, "lines": lines}));
            }
        }
    }
    Ok(found.into())
}

/// How many lines match, and the first of them.
fn matching_lines(regex: &Regex, body: &str, deadline: Instant) -> Result<(usize, Vec<Value>), Fault> {
    let (mut count, mut shown) = (0, Vec::new());
    for (index, line) in body.lines().enumerate() {
        if Instant::now() > deadline {
            return Err(Fault::OverLimit(format!("the pattern needs more than the limit of {TIME_LIMIT:?}")));
        }
        let Some(hit) = regex.find(line) else { continue };
        count += 1;
        if shown.len() < MAX_LINES {
            let start = if line.len() <= SHOWN_BYTES { 0 } else { hit.start().saturating_sub(SHOWN_BEFORE_BYTES) };
            let text = &line[line.floor_char_boundary(start)..line.floor_char_boundary(start + SHOWN_BYTES)];
            shown.push(json!({"line": index + 1, "text": text}));
        }
    }
    Ok((count, shown))
}
