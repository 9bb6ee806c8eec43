//! `corpus_list`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    names,
    view::{Row, View},
};

pub const PAGE_ROWS: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct List {
    path: String,
    page: usize,
    /// Only the next level.
    children: bool,
}

/// Servers with the `older_conventions` walk the tree level by level, and count pages from 0.
pub fn list(view: &View, asked: List, older_conventions: bool) -> Value {
    let folder = names::bare_path(&asked.path);
    let skipped = asked.page.saturating_sub(usize::from(!older_conventions)).saturating_mul(PAGE_ROWS);
    let rows = view.rows().iter().filter(|row| names::is_within(&row.path, &folder));
    if !asked.children && !older_conventions {
        return json!(rows.skip(skipped).take(PAGE_ROWS).collect::<Vec<_>>());
    }
    let shown = |(path, below): (&str, usize)| {
        // A folder need not be a note itself.
        let folder = || json!({"path": path, "title": names::last_step(path), "genre": "", "summary": ""});
        let mut row = view.at(path).map_or_else(folder, |row| json!(row));
        row["below"] = below.into();
        row
    };
    children(rows, &folder).into_iter().skip(skipped).take(PAGE_ROWS).map(shown).collect()
}

/// Each with the number of notes below it.
fn children<'a>(rows: impl Iterator<Item = &'a Row>, folder: &str) -> BTreeMap<&'a str, usize> {
    let (mut children, start) = (BTreeMap::new(), if folder.is_empty() { 0 } else { folder.len() + 1 });
    for Row { path, .. } in rows.filter(|row| row.path != folder) {
        let end = path[start..].find('/').map_or(path.len(), |at| start + at);
        *children.entry(&path[..end]).or_default() += usize::from(end < path.len());
    }
    children
}
