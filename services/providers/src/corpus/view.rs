//! The notes that one call may see.
//!
//! Scope is applied here and nowhere else. Every op starts from a [`View`] and asks the database only for ids that it
//! holds, so a note out of scope has no part in any link, count, rank, page or error.

use std::collections::HashMap;

use capmesh_platform::{
    database::Sql,
    pool::{Pool, Transaction},
};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Serialize;
use uuid::Uuid;

use super::names::{self, folder_of, key};
use crate::{fault::Fault, verbs::Call};

/// Serialises as the ops' row.
#[derive(Serialize, sqlx::FromRow)]
pub struct Row {
    #[serde(skip)]
    pub id: Uuid,
    pub path: String,
    pub title: String,
    pub genre: String,
    pub summary: String,
    #[serde(skip)]
    aliases: Vec<String>,
}

/// In the order of their paths.
pub struct View(Vec<Row>);

impl View {
    /// The transaction is a snapshot, so a note that leaves the scope during the call is not read in its new state.
    pub async fn open(pool: &Pool, call: &Call) -> Result<(Self, Transaction), Fault> {
        let scope = call.context.corpus_scope.clone().unwrap_or_default();
        let globs = if call.context.owner {
            None
        } else {
            Some((globs(&scope.granted, str::to_owned)?, globs(&scope.denied, str::to_lowercase)?))
        };
        let mut snapshot = pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let mut rows: Vec<Row> = sqlx::query_as(
            "SELECT id, path, title, genre, summary, aliases FROM notes
             WHERE tenant = $1 AND (published OR NOT $2) AND (NOT withheld OR $3) ORDER BY path",
        )
        .params((&call.tenant, scope.published_only && !call.context.owner, call.context.owner))
        .fetch_all(&mut *snapshot)
        .await?;
        if let Some((granted, denied)) = globs {
            rows.retain(|row| {
                let uri = format!("{}://{}", row.genre, row.path);
                granted.is_match(&uri) && !denies(&denied, row)
            });
        }
        Ok((Self(rows), snapshot))
    }

    pub fn rows(&self) -> &[Row] {
        &self.0
    }

    pub fn ids(&self) -> Vec<Uuid> {
        self.0.iter().map(|row| row.id).collect()
    }

    pub fn at(&self, path: &str) -> Option<&Row> {
        self.0.binary_search_by(|row| row.path.as_str().cmp(path)).ok().map(|index| &self.0[index])
    }

    /// The note at a path as a model may write it.
    pub fn find(&self, written: &str) -> Result<&Row, Fault> {
        let path = names::bare_path(written);
        let found = self.at(written).or_else(|| self.at(&path)).or_else(|| self.at(path.strip_suffix(".md")?));
        found.ok_or_else(|| Fault::NotFound("there is no note at this path".into()))
    }

    pub fn names(&self) -> Names<'_> {
        let mut names = HashMap::<_, Vec<_>>::new();
        for row in &self.0 {
            for (name, fit) in row.names() {
                names.entry(name).or_default().push((fit, row));
            }
        }
        Names(names)
    }
}

/// How a name fits a note, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Path,
    EndOfPath,
    Title,
    Alias,
}

impl Row {
    /// Every key by which a link can mean this note.
    pub fn names(&self) -> Vec<(String, Fit)> {
        let path = key(&self.path);
        let mut names = vec![(format!("/{path}"), Fit::Path), (path.clone(), Fit::Path)];
        names.extend(path.match_indices('/').map(|(at, _)| (path[at + 1..].to_owned(), Fit::EndOfPath)));
        names.push((key(&self.title), Fit::Title));
        names.extend(self.aliases.iter().map(|alias| (key(alias), Fit::Alias)));
        names
    }
}

pub struct Names<'a>(HashMap<String, Vec<(Fit, &'a Row)>>);

impl<'a> Names<'a> {
    /// Every note that a key may mean, best first.
    pub fn candidates(&self, key: &str) -> Vec<&'a Row> {
        let mut found = self.0.get(key).cloned().unwrap_or_default();
        // A note's names are adjacent here, its best one first.
        found.dedup_by_key(|(_, row)| row.id);
        found.sort_by_key(|(fit, _)| *fit);
        found.into_iter().map(|(_, row)| row).collect()
    }

    /// Where a link in `from` leads. Among equal fits, a note in the same folder wins, then the shortest path.
    pub fn follow(&self, from: &Row, key: &str) -> Option<&'a Row> {
        let is_elsewhere = |row: &Row| folder_of(&row.path) != folder_of(&from.path);
        let best = self.0.get(key)?.iter().min_by_key(|(fit, row)| (*fit, is_elsewhere(row), row.path.len()));
        best.map(|(_, row)| *row).filter(|row| row.id != from.id)
    }

    /// Each note that `from`'s links lead to, once.
    pub fn outgoing(&self, from: &Row, links: &[String]) -> Vec<&'a Row> {
        let mut seen = std::collections::HashSet::new();
        links.iter().filter_map(|link| self.follow(from, link)).filter(|row| seen.insert(row.id)).collect()
    }
}

/// A denial errs on the side of hiding: in any case, it may name the note, its file, or a folder above it.
fn denies(denied: &GlobSet, row: &Row) -> bool {
    if denied.is_empty() {
        return false;
    }
    let uri = format!("{}://{}", row.genre, row.path).to_lowercase();
    let mut folders = uri.match_indices('/').skip(2).map(|(at, _)| &uri[..at]);
    folders.any(|folder| denied.is_match(folder))
        || ["", ".md", ".markdown"].iter().any(|extension| denied.is_match(format!("{uri}{extension}")))
}

/// A glob that cannot be read closes the corpus, since it may be the one that denies.
fn globs(patterns: &[String], spelled: fn(&str) -> String) -> Result<GlobSet, Fault> {
    let unreadable = |error| Fault::NotConfigured(format!("a role's corpus_scope is wrong: {error}"));
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        set.add(
            GlobBuilder::new(&spelled(&names::composed(pattern)))
                .literal_separator(true)
                .build()
                .map_err(unreadable)?,
        );
    }
    set.build().map_err(unreadable)
}
