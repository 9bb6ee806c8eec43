//! Loads the built-ins and the operator's directory: at start-up, on request, and again while any is in trouble.

use std::{collections::HashMap, io, path::PathBuf, sync::Arc, time::Duration};

use capmesh_platform::{
    NotReady,
    capability::origin_name,
    database::{Sql, db_error},
    error::{Reason, fail, internal},
    identity::Scope,
    pool::Transaction,
};
use capmesh_proto::{
    common::v1::{Capability, Origin},
    supervisor::v1::RetireRequest,
};
use futures::{StreamExt, stream};
use sqlx::PgExecutor;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::spawn_blocking,
    time::sleep,
};
use tonic::Status;

use super::{
    Catalogue,
    admit::{Candidate, Rejected, Slot, Trouble},
};
use crate::Result;

const PARALLEL: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// While a service is away, as when the mesh is still starting.
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

type Waiter = oneshot::Sender<Result<()>>;

/// What is left to do of one reading of the directory.
struct Reading {
    candidates: Vec<Candidate>,
    /// The mesh's count of reloads then. A later reload, through any replica, outdates the reading.
    reloads: i64,
}

pub struct Loader {
    pub(super) builtins: Vec<Candidate>,
    pub(super) dir: Option<PathBuf>,
    pub(super) requests: mpsc::Receiver<Waiter>,
    pub(super) loaded: watch::Sender<bool>,
    pub(super) not_ready: Option<NotReady>,
}

impl Loader {
    pub async fn run(mut self, catalogue: Arc<Catalogue>) {
        // `None` until the directory has been read.
        let mut pending: Option<Reading> = None;
        let (mut waiter, mut pause): (Option<Waiter>, _) = (None, FIRST_PAUSE);
        loop {
            let round = round(&catalogue, &self.builtins, self.dir.clone(), waiter.is_some(), &mut pending);
            // A request need not wait for a retry, which may hang on a server for a while.
            let outcome = tokio::select! {
                outcome = round => outcome,
                Some(request) = self.requests.recv(), if waiter.is_none() && self.not_ready.is_none() => {
                    (pending, waiter, pause) = (None, Some(request), FIRST_PAUSE);
                    continue;
                }
            };
            match &outcome {
                Ok(()) => {
                    self.loaded.send_replace(true);
                    self.not_ready = None;
                }
                Err(cause) => {
                    tracing::warn!(cause = cause.message(), "capabilities are not all loaded; trying again");
                    pause = pause.min(OUTAGE_PAUSE);
                }
            }
            if let Some(waiter) = waiter.take() {
                let _ = waiter.send(outcome);
            }
            tokio::select! {
                () = sleep(pause), if pending.as_ref().is_none_or(|pending| !pending.candidates.is_empty()) => {
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                request = self.requests.recv() => {
                    let Some(request) = request else { return };
                    (pending, waiter, pause) = (None, Some(request), FIRST_PAUSE);
                }
            }
        }
    }
}

/// `Ok` once every capability has a verdict. Those worth another try stay in `pending`.
async fn round(
    catalogue: &Catalogue,
    builtins: &[Candidate],
    dir: Option<PathBuf>,
    asked: bool,
    pending: &mut Option<Reading>,
) -> Result<()> {
    if asked {
        sqlx::query("UPDATE reloads SET count = count + 1").execute(&catalogue.pool).await.map_err(db_error)?;
    }
    loop {
        let (candidates, read_at) = match pending {
            Some(reading) => (reading.candidates.clone(), reading.reloads),
            None => scan(catalogue, builtins, dir.clone()).await.map(|read| (read.candidates, read.reloads))?,
        };
        let settling = stream::iter(candidates)
            .map(|candidate| async move { (settle(catalogue, &candidate, read_at).await, candidate) });
        let mut settled: Vec<_> = settling.buffer_unordered(PARALLEL).collect().await;
        if reloads(&catalogue.pool).await? != read_at {
            *pending = None;
            continue;
        }
        settled.retain(|(again, _)| !matches!(again, Ok(false)));
        let outage = settled.iter().find_map(|(again, _)| again.clone().err());
        let candidates = settled.into_iter().map(|(_, candidate)| candidate).collect();
        *pending = Some(Reading { candidates, reloads: read_at });
        return outage.map_or(Ok(()), Err);
    }
}

async fn reloads(database: impl PgExecutor<'_>) -> Result<i64> {
    sqlx::query_scalar("SELECT count FROM reloads").fetch_one(database).await.map_err(db_error)
}

/// An outdated reading must not be published over what another replica has read since.
async fn begin_unless_reloaded(catalogue: &Catalogue, read_at: i64) -> Result<Option<Transaction>> {
    let mut transaction = catalogue.begin_change(&Scope::shared()).await?;
    Ok((reloads(&mut *transaction).await? == read_at).then_some(transaction))
}

/// Publishes what reading alone can tell, and removes what is gone. Its data stays.
async fn scan(catalogue: &Catalogue, builtins: &[Candidate], dir: Option<PathBuf>) -> Result<Reading> {
    let reloads = reloads(&catalogue.pool).await?;
    // A replica without a directory serves what the others have published.
    let origins: &[Origin] = if dir.is_some() { &[Origin::Builtin, Origin::Managed] } else { &[Origin::Builtin] };
    let folders = spawn_blocking(move || dir.map_or(Ok(Vec::new()), read_folders)).await.map_err(internal)?;
    let folders = folders
        .map_err(|error| fail(Reason::CheckFailed, format!("cannot read the capabilities directory: {error}")))?;
    let Some(mut transaction) = begin_unless_reloaded(catalogue, reloads).await? else {
        return Ok(Reading { candidates: Vec::new(), reloads });
    };
    let rows: Vec<(String, String, String, bool)> =
        sqlx::query_as("SELECT origin, source, id, resolved FROM capabilities WHERE tenant = ''")
            .fetch_all(&mut *transaction)
            .await
            .map_err(db_error)?;
    let serving = |slot: &Slot, id: &str| {
        rows.iter().any(|row| (&*row.0, &row.1, &*row.2, row.3) == (origin_name(slot.origin), &slot.source, id, true))
    };

    let mut found: Vec<_> = builtins.iter().map(|each| (each.slot.clone(), Ok(each.clone()))).chain(folders).collect();
    // Of two folders with one id, the one that serves it now keeps it.
    found.sort_by_key(|(slot, read)| {
        (slot.origin, !read.as_ref().is_ok_and(|each| serving(slot, &each.declared.key.id)))
    });
    let mut holders = HashMap::new();
    let mut candidates = Vec::new();
    for (slot, read) in &found {
        match read {
            Ok(candidate) => {
                let id = &candidate.declared.key.id;
                if let Some(first) = holders.get(id) {
                    let problem = format!("the folder `{}` has the id `{id}`, which {first} has already", slot.source);
                    tracing::error!(capability = id, problem, "refused");
                    slot.refuse(&mut *transaction, id, &problem).await?;
                    continue;
                }
                let is_builtin = slot.origin == Origin::Builtin;
                holders
                    .insert(id, if is_builtin { "a built-in".into() } else { format!("the folder `{}`", slot.source) });
                if !serving(slot, id) {
                    candidate.publish(&mut *transaction, false, "").await?;
                }
                candidates.push(candidate.clone());
            }
            Err(Rejected { id, problem }) => {
                tracing::error!(folder = slot.source, problem, "refused");
                if !slot.keep_old(&mut *transaction, id.as_deref(), "", problem).await? {
                    slot.refuse(&mut *transaction, id.as_ref().unwrap_or(&slot.source), problem).await?;
                }
            }
        }
    }
    let mut gone = Vec::new();
    for origin in origins {
        let sources: Vec<_> =
            found.iter().filter(|(slot, _)| slot.origin == *origin).map(|(slot, _)| &slot.source).collect();
        let ids: Vec<String> = sqlx::query_scalar(
            "DELETE FROM capabilities WHERE tenant = '' AND origin = $1 AND source <> ALL($2) RETURNING id",
        )
        .all(&mut *transaction, (origin_name(*origin), sources))
        .await?;
        let ids = ids.into_iter().filter(|id| !holders.contains_key(id));
        gone.extend(ids.map(|id| Capability { origin: (*origin).into(), id, ..Capability::default() }));
    }
    catalogue.commit_change(&Scope::shared(), transaction).await?;
    for capability in gone {
        // Idle eviction ends its children anyway.
        let _ = catalogue.peers.retire(RetireRequest { capability: Some(capability), ..Default::default() }).await;
    }
    Ok(Reading { candidates, reloads })
}

/// Every folder with a manifest, by name. Hidden ones are work in progress.
fn read_folders(dir: PathBuf) -> io::Result<Vec<(Slot, Result<Candidate, Rejected>)>> {
    let mut paths = dir.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    let folders = paths.iter().filter(|path| path.is_dir()).filter_map(|path| {
        let source = path.file_name()?.to_string_lossy().into_owned();
        if source.starts_with('.') {
            return None;
        }
        if path.join("manifest.yaml").try_exists().is_ok_and(|exists| !exists) {
            tracing::warn!(folder = source, "skipped: it has no manifest.yaml");
            return None;
        }
        let read = Candidate::read(path, &source, None);
        Some((Slot { origin: Origin::Managed, tenant: String::new(), source }, read))
    });
    Ok(folders.collect())
}

/// Gives the candidate its verdict, and says whether to try it again.
async fn settle(catalogue: &Catalogue, candidate: &Candidate, reloads: i64) -> Result<bool, Status> {
    let (slot, id, version) = (&candidate.slot, &candidate.declared.key.id, candidate.declared.version());
    let tried = async {
        catalogue.admit(&Scope::default(), candidate).await?;
        catalogue.try_upgrade(candidate).await
    };
    let (problem, again) = match tried.await {
        Ok(()) => (None, false),
        Err(Trouble::Refused(problem)) => (Some(problem), false),
        Err(Trouble::Unavailable(problem)) => (Some(problem), true),
        Err(Trouble::Outage(cause)) => return Err(cause),
    };
    let Some(mut transaction) = begin_unless_reloaded(catalogue, reloads).await? else { return Ok(true) };
    match &problem {
        None => candidate.publish(&mut *transaction, true, "").await?,
        Some(problem) => {
            tracing::error!(capability = id, problem, "{}", if again { "unavailable" } else { "refused" });
            // An old built-in's code is no longer there.
            if slot.origin == Origin::Builtin || !slot.keep_old(&mut *transaction, Some(id), version, problem).await? {
                if again {
                    candidate.publish(&mut *transaction, true, problem).await?;
                } else {
                    slot.refuse(&mut *transaction, id, problem).await?;
                }
            }
        }
    }
    catalogue.commit_change(&Scope::shared(), transaction).await?;
    if problem.is_none() {
        candidate.log_warnings();
        catalogue.retire_others(&candidate.declared).await;
    }
    Ok(again)
}
