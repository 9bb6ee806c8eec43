//! `corpus_put` and `corpus_delete`: one note, in an owner session.

use capmesh_platform::database::Sql;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{names, note, shelf};
use crate::{
    Providers,
    fault::{Fault, computed},
    verbs::Call,
};

#[derive(Deserialize)]
pub struct Put {
    path: String,
    text: String,
    published: Option<bool>,
}

#[derive(Deserialize)]
pub struct Delete {
    path: String,
}

/// Reading gives a note without its front matter. So where the new text is silent, those who could read it stay the same.
pub async fn put(providers: &Providers, call: &Call, Put { path, text, published }: Put) -> Result<Value, Fault> {
    let path = path_to_change(call, &path)?;
    let old = sqlx::query_as("SELECT genre, published AND NOT withheld FROM notes WHERE tenant = $1 AND path = $2");
    let old: Option<(String, bool)> = old.optional(&providers.pool, (&call.tenant, &path)).await?;
    let (created, (genre, was_published)) = (old.is_none(), old.unwrap_or_default());
    let _slot = super::slot(providers, &call.tenant).await?;
    let note = computed(move || note::parse(&path, &text, &genre, was_published)).await?;
    let mut note = note.map_err(|problem| Fault::Invalid(format!("the note is refused: {problem}")))?;
    note.published = published.unwrap_or(note.published);
    shelf::put_one(providers, &call.tenant, &note).await?;
    Ok(
        json!({"path": note.path, "title": note.title, "genre": note.genre, "published": note.published, "created": created}),
    )
}

pub async fn delete(providers: &Providers, call: &Call, Delete { path }: Delete) -> Result<Value, Fault> {
    let path = path_to_change(call, &path)?;
    match shelf::delete(providers, &call.tenant, std::slice::from_ref(&path)).await? {
        0 => Err(Fault::NotFound("there is no note at this path".into())),
        _ => Ok(json!({"path": path, "deleted": true})),
    }
}

fn path_to_change(call: &Call, written: &str) -> Result<String, Fault> {
    if !call.context.owner || call.context.read_only {
        return Err(Fault::Forbidden(
            "a note can be changed only in an owner session, by a call that may write".into(),
        ));
    }
    let path = names::bare_path(written);
    names::checked_path(path.strip_suffix(".md").unwrap_or(&path)).map_err(Fault::Invalid)
}
