//! What the owner does with notes: put, delete and list them, with no scope.

use std::collections::{BTreeMap, HashMap};

use capmesh_platform::{cipher::sha256_hex, database::Sql, identity::Scope, page::Page, time::timestamp};
use capmesh_proto::providers::v1::{Note as Listed, NoteSource, PutNotesResponse};
use sqlx::{Acquire, FromRow, PgConnection, postgres::PgRow};
use uuid::Uuid;

use super::{front_matter::FrontMatter, names, note, note::Note};
use crate::{
    Providers,
    fault::{Fault, at_most, computed},
};

const MAX_NOTES: usize = 20_000;
const MAX_TENANT_BYTES: usize = 256 << 20;
/// Part of each digest. Raise it when notes are read differently, and the next import indexes them again.
const INDEX_FORMAT: u32 = 2;
const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
const TOO_MANY_WORDS: &str = "it has too many different words to index; split it";

pub async fn put(providers: &Providers, tenant: &Scope, sources: Vec<NoteSource>) -> Result<PutNotesResponse, Fault> {
    let _slot = super::slot(providers, tenant).await?;
    let (notes, problems) = computed(move || read(sources)).await?;
    let mut outcome = PutNotesResponse { problems, ..Default::default() };
    let mut transaction = providers.exclusive(tenant, "corpus").await?;
    let known = sqlx::query_as("SELECT path, digest FROM notes WHERE tenant = $1 AND path = ANY($2)");
    let known = known.bind(tenant).bind(notes.keys().collect::<Vec<_>>()).fetch_all(&mut *transaction).await?;
    let known: HashMap<String, String> = known.into_iter().collect();
    for (path, (note, digest)) in &notes {
        if known.get(path) == Some(digest) {
            outcome.unchanged += 1;
            continue;
        }
        let mut savepoint = transaction.begin().await?;
        match store(&mut savepoint, tenant, note, digest).await {
            Ok(()) => {
                savepoint.commit().await?;
                *(if known.contains_key(path) { &mut outcome.updated } else { &mut outcome.created }) += 1;
            }
            Err(error) if has_too_many_words(&error) => {
                savepoint.rollback().await?;
                outcome.problems.insert(path.clone(), TOO_MANY_WORDS.into());
            }
            Err(error) => return Err(error.into()),
        }
    }
    // The refused version may be the one that hides the note. Without its digest, any readable one is stored anew.
    let refused: Vec<_> = outcome.problems.keys().filter_map(|path| names::checked_path(path).ok()).collect();
    let withhold = sqlx::query("UPDATE notes SET withheld = true, digest = '' WHERE tenant = $1 AND path = ANY($2)");
    withhold.bind(tenant).bind(refused).execute(&mut *transaction).await?;
    check_size(&mut transaction, tenant).await?;
    transaction.commit().await?;
    Ok(outcome)
}

/// Without a digest, so that the next import of its file replaces it.
pub async fn put_one(locked: &mut PgConnection, tenant: &Scope, note: &Note) -> Result<(), Fault> {
    match store(locked, tenant, note, "").await {
        Err(error) if has_too_many_words(&error) => {
            return Err(Fault::OverLimit(format!("the note is refused: {TOO_MANY_WORDS}")));
        }
        stored => stored?,
    }
    check_size(locked, tenant).await
}

fn has_too_many_words(error: &sqlx::Error) -> bool {
    error.as_database_error().and_then(|error| error.code()).as_deref() == Some(PROGRAM_LIMIT_EXCEEDED)
}

async fn check_size(connection: &mut PgConnection, tenant: &Scope) -> Result<(), Fault> {
    let size = sqlx::query_as("SELECT count(*), coalesce(sum(octet_length(body)), 0) FROM notes WHERE tenant = $1");
    let (count, bytes): (i64, i64) = size.bind(tenant).fetch_one(connection).await?;
    at_most("the corpus", count as usize, MAX_NOTES, "notes")?;
    at_most("the corpus", bytes as usize, MAX_TENANT_BYTES, "bytes")
}

/// By path: each note with its digest, and each problem.
fn read(sources: Vec<NoteSource>) -> (BTreeMap<String, (Note, String)>, BTreeMap<String, String>) {
    let (mut notes, mut problems) = (BTreeMap::new(), BTreeMap::new());
    for NoteSource { path, markdown, genre, problem } in sources {
        let genre_given = Some(genre.clone()).filter(|genre| !genre.is_empty());
        let defaults = FrontMatter { genre: genre_given, ..Default::default() };
        let parsed = if problem.is_empty() { note::parse(&path, &markdown, defaults) } else { Err(problem) };
        match parsed {
            Ok(note) if notes.contains_key(&note.path) => drop(problems.insert(path, "the path is given twice".into())),
            Ok(note) => {
                let digest = sha256_hex(format!("{INDEX_FORMAT} {} {markdown}", note.genre));
                notes.insert(note.path.clone(), (note, digest));
            }
            Err(problem) => drop(problems.insert(path, problem)),
        }
    }
    (notes, problems)
}

async fn store(connection: &mut PgConnection, tenant: &Scope, note: &Note, digest: &str) -> sqlx::Result<()> {
    let search = note.words.tsvector(&mut *connection).await?;
    sqlx::query(
        "INSERT INTO notes VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13::tsvector, $14)
         ON CONFLICT (tenant, path) DO UPDATE SET genre = $4, title = $5, summary = $6, published = $7, aliases = $8,
             links = $9, lead = $10, headings = $11, body = $12, search = excluded.search, digest = $14, updated_at = now(),
             withheld = false",
    )
    .params((tenant, &note.path))
    // Random, since an ordered id would tell a reader where notes out of scope lie between two others.
    .bind(Uuid::new_v4())
    .bind(&note.genre)
    .bind(&note.title)
    .bind(&note.summary)
    .bind(note.published)
    .bind(&note.aliases)
    .bind(&note.links)
    .bind(&note.lead)
    .bind(&note.headings)
    .bind(&note.body)
    .bind(search)
    .bind(digest)
    .execute(connection)
    .await
    .map(drop)
}

pub async fn delete(providers: &Providers, tenant: &Scope, paths: &[String]) -> sqlx::Result<u64> {
    let paths: Vec<_> = paths.iter().map(|path| names::composed(path)).collect();
    let query = sqlx::query("DELETE FROM notes WHERE tenant = $1 AND path = ANY($2)").bind(tenant).bind(paths);
    Ok(query.execute(&providers.pool).await?.rows_affected())
}

pub async fn list(providers: &Providers, tenant: &Scope, under: &str, page: &Page) -> sqlx::Result<Vec<Listed>> {
    sqlx::query(
        "SELECT path, genre, title, summary, published AND NOT withheld AS published, updated_at FROM notes
         WHERE tenant = $1 AND ($2 = '' OR starts_with(path, $2 || '/')) AND path > $3 ORDER BY path LIMIT $4",
    )
    .params((tenant, names::bare_path(under), &page.after, page.limit()))
    .try_map(|row: PgRow| {
        let (path, genre, title, summary, published, updated_at) = FromRow::from_row(&row)?;
        Ok(Listed { path, genre, title, summary, published, updated_at: timestamp(updated_at) })
    })
    .fetch_all(&providers.pool)
    .await
}
