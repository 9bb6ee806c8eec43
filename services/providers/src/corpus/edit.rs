//! `corpus_put` and `corpus_delete`: one note, in an owner session.

use capmesh_platform::database::Sql;
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::PgExecutor;

use super::{front_matter::FrontMatter, names, note, shelf};
use crate::{
    Providers,
    fault::{Fault, computed},
    verbs::Call,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Put {
    path: String,
    text: String,
    published: Option<bool>,
}

#[derive(Deserialize)]
pub struct Delete {
    path: String,
}

#[derive(sqlx::FromRow)]
struct Stored {
    path: String,
    genre: String,
    published: bool,
    title: String,
    heading: Option<String>,
    summary: String,
    lead: String,
    aliases: Vec<String>,
}

impl Stored {
    /// Reading gives a note without this, so a text that was read, changed and put back would lose it.
    fn front_matter(self) -> FrontMatter {
        let Self { path, genre, published, title, heading, summary, lead, aliases } = self;
        FrontMatter {
            title: Some(title).filter(|title| Some(title) != heading.as_ref() && title != names::last_step(&path)),
            summary: Some(summary).filter(|summary| *summary != note::clipped(&lead, note::SUMMARY_CHARS)),
            genre: Some(genre),
            published: Some(published),
            aliases,
            tags: Vec::new(),
        }
    }
}

pub async fn put(providers: &Providers, call: &Call, Put { path, text, published }: Put) -> Result<Value, Fault> {
    let refused = |problem| Fault::Invalid(format!("the note is refused: {problem}"));
    // The genre decides who may read the note, so a URI's is not passed over.
    let in_uri = path.split_once("://").map(|(genre, _)| note::scheme(genre)).transpose().map_err(refused)?;
    check_may_write(call)?;
    let _slot = super::slot(providers, &call.tenant).await?;
    // Locked before the old note is read, so that what is kept of it cannot undo another change.
    let mut transaction = providers.exclusive(&call.tenant, "corpus").await?;
    let (path, old) = note_to_change(&mut *transaction, call, &path).await?;
    let (created, mut kept) = (old.is_none(), old.map(Stored::front_matter).unwrap_or_default());
    kept.genre = in_uri.clone().or(kept.genre);
    let mut note = computed(move || note::parse(&path, &text, kept)).await?.map_err(refused)?;
    if let Some(genre) = in_uri.filter(|genre| *genre != note.genre) {
        return Err(refused(format!("its path has the genre `{genre}`, and its front matter `{}`", note.genre)));
    }
    note.published = published.unwrap_or(note.published);
    shelf::put_one(&mut transaction, &call.tenant, &note).await?;
    transaction.commit().await?;
    Ok(
        json!({"path": note.path, "title": note.title, "genre": note.genre, "published": note.published, "created": created}),
    )
}

pub async fn delete(providers: &Providers, call: &Call, Delete { path }: Delete) -> Result<Value, Fault> {
    check_may_write(call)?;
    let (path, _) = note_to_change(&providers.pool, call, &path).await?;
    match shelf::delete(providers, &call.tenant, std::slice::from_ref(&path)).await? {
        0 => Err(Fault::NotFound("there is no note at this path".into())),
        _ => Ok(json!({"path": path, "deleted": true})),
    }
}

fn check_may_write(call: &Call) -> Result<(), Fault> {
    if call.context.owner && !call.context.read_only {
        return Ok(());
    }
    Err(Fault::Forbidden("a note can be changed only in an owner session, by a call that may write".into()))
}

/// The note that `corpus_read` gives for this spelling, or else the path of a new one.
async fn note_to_change(
    on: impl PgExecutor<'_>,
    call: &Call,
    written: &str,
) -> Result<(String, Option<Stored>), Fault> {
    let bare = names::bare_path(written);
    let path = names::checked_path(bare.strip_suffix(".md").unwrap_or(&bare)).map_err(Fault::Invalid)?;
    let spellings = Vec::from_iter([written, &bare, &path].into_iter().flat_map(names::checked_path));
    let old = sqlx::query_as(
        "SELECT path, genre, published AND NOT withheld AS published, title, headings[1] AS heading, summary, lead, aliases
         FROM notes WHERE tenant = $1 AND path = ANY($2) ORDER BY length(path) DESC LIMIT 1",
    );
    let old: Option<Stored> = old.optional(on, (&call.tenant, &spellings)).await?;
    Ok((old.as_ref().map_or(path, |old| old.path.clone()), old))
}
