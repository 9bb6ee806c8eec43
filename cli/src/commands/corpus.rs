//! `capmesh corpus`: import, list and delete a tenant's notes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use capmesh_platform::{Link, client};
use capmesh_proto::providers::v1::{
    DeleteNotesRequest, ListNotesRequest, ListNotesResponse, Note, NoteSource, PutNotesRequest,
    corpus_service_client::CorpusServiceClient,
};
use unicode_normalization::UnicodeNormalization;
use walkdir::{DirEntry, WalkDir};

use super::connectors::TenantProviders;
use crate::{
    client::{Actions, pages},
    input,
    output::{self, Format},
};

/// Twice the limit on a note's text, which UTF-16 may double.
const MAX_FILE_BYTES: usize = 1 << 20;
const BATCH_NOTES: usize = 100;
const BATCH_BYTES: usize = 1 << 20;
const DELETE_BATCH: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Import a folder of Markdown files. Safe to repeat. Exits with 1 if any file could not be read
    Import(Import),
    /// List the notes
    List {
        /// Only those in this folder of the corpus
        #[arg(long, value_name = "PATH")]
        under: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Delete notes by path
    Delete {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Import {
    folder: PathBuf,
    /// Put the notes in this folder of the corpus. --prune then reaches no other
    #[arg(long, value_name = "PATH")]
    under: Option<String>,
    /// The genre of notes whose front matter names none [default: wiki]
    #[arg(long, value_name = "GENRE")]
    genre: Option<String>,
    /// Delete the notes that have no file in the folder
    #[arg(long)]
    prune: bool,
}

struct Corpus {
    service: CorpusServiceClient<Link>,
    tenant: String,
}

pub async fn run(Actions { action, via }: Actions<Action, TenantProviders>) -> anyhow::Result<()> {
    let service = client!(CorpusServiceClient, via.providers.link()?);
    let mut corpus = Corpus { service, tenant: via.tenant.unwrap_or_default() };
    match action {
        Action::Import(import) => corpus.import(import).await,
        Action::List { under, format } => {
            let list = corpus.list(&under.unwrap_or_default()).await?;
            let row = |note: Note| [format!("{}://{}", note.genre, note.path), note.published.to_string(), note.title];
            format.print(list, |list| output::table(["URI", "PUBLISHED", "TITLE"], list.notes.into_iter().map(row)))
        }
        Action::Delete { paths } => {
            let bare = |path: &String| path.split_once("://").map_or(path.as_str(), |(_, path)| path).to_owned();
            let deleted = corpus.delete(&paths.iter().map(bare).collect::<Vec<_>>()).await?;
            output::line(format!("{deleted} deleted"))?;
            ensure!(deleted as usize == paths.len(), "not every path holds a note; see `capmesh corpus list`");
            Ok(())
        }
    }
}

impl Corpus {
    async fn import(&mut self, import: Import) -> anyhow::Result<()> {
        let under = import.under.as_deref().unwrap_or_default().trim_matches('/');
        let files = find(&import.folder, under)?;
        // A mistyped or unmounted folder must not empty the corpus.
        ensure!(!files.is_empty(), "{} holds no .md files", import.folder.display());
        let (mut created, mut updated, mut unchanged, mut failed) = (0, 0, 0, 0);
        let mut skip = |file: &Path, problem: String| {
            output::note(format!("{}: {problem}", file.display()));
            failed += 1;
        };
        let (mut notes, mut bytes) = (Vec::new(), 0);
        for (done, (path, file)) in (1..).zip(&files) {
            let (markdown, problem) = match read(file) {
                Ok(markdown) => (markdown, String::new()),
                Err(problem) => (String::new(), format!("{problem:#}")),
            };
            bytes += markdown.len();
            let genre = import.genre.clone().unwrap_or_default();
            notes.push(NoteSource { path: path.clone(), markdown, genre, problem });
            if notes.len() == BATCH_NOTES || bytes >= BATCH_BYTES || done == files.len() {
                let request = PutNotesRequest { tenant: self.tenant.clone(), notes: std::mem::take(&mut notes) };
                let stored = self.service.put_notes(request).await?.into_inner();
                for (path, problem) in stored.problems {
                    skip(files.get(&path).map_or(Path::new(&path), PathBuf::as_path), problem);
                }
                created += stored.created;
                updated += stored.updated;
                unchanged += stored.unchanged;
                bytes = 0;
                output::note(format!("{done}/{} files", files.len()));
            }
        }
        let known = if import.prune { self.list(under).await?.notes } else { Vec::new() };
        let gone: Vec<_> = known.into_iter().map(|note| note.path).filter(|path| !files.contains_key(path)).collect();
        let deleted = self.delete(&gone).await?;
        output::line(format!("{created} created, {updated} updated, {unchanged} unchanged, {deleted} deleted"))?;
        ensure!(failed == 0, "{failed} not imported; an earlier version of each is kept, and hidden from visitors");
        Ok(())
    }

    async fn list(&mut self, under: &str) -> anyhow::Result<ListNotesResponse> {
        let Self { service, tenant } = self;
        let request =
            |page_token| ListNotesRequest { tenant: tenant.clone(), under: under.into(), page_size: 1000, page_token };
        let fetch = async |token| service.list_notes(request(token)).await;
        Ok(pages(usize::MAX, fetch, |page| (&mut page.notes, &mut page.next_page_token)).await?)
    }

    async fn delete(&mut self, paths: &[String]) -> anyhow::Result<u32> {
        let mut deleted = 0;
        for paths in paths.chunks(DELETE_BATCH) {
            let request = DeleteNotesRequest { tenant: self.tenant.clone(), paths: paths.to_vec() };
            deleted += self.service.delete_notes(request).await?.into_inner().deleted;
        }
        Ok(deleted)
    }
}

/// Each note's path, spelled as the server stores it, and its file.
fn find(folder: &Path, under: &str) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry?;
        let extension = entry.path().extension().unwrap_or_default().to_ascii_lowercase();
        // A link could bring in a file from outside the folder.
        if entry.path_is_symlink() && entry.depth() > 0 {
            output::note(format!("{}: a symbolic link, which is not followed", entry.path().display()));
        } else if entry.file_type().is_file() && (extension == "md" || extension == "markdown") {
            let path = Path::new(under).join(entry.path().strip_prefix(folder)?.with_extension(""));
            let path = path.to_str().with_context(|| format!("{}: its name is not UTF-8", entry.path().display()))?;
            if let Some(earlier) = files.insert(path.nfc().collect(), entry.path().to_owned()) {
                bail!("{} and {} would be one note", earlier.display(), entry.path().display());
            }
        }
    }
    Ok(files)
}

fn read(file: &Path) -> anyhow::Result<String> {
    let (_, bytes) = input::read(file, MAX_FILE_BYTES)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "the file is over the limit of {MAX_FILE_BYTES} bytes");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}
